"""Why a command's result in the sandbox may differ from what the owner would get outside it."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from herma.tools.private import OPEN_DOTFILES

LEAVE = 'If it must, ask for backend="local".'
UNSEEN = re.compile(r"no such file|permission denied|not a regular file|ENOENT|EACCES", re.IGNORECASE)

_OFFLINE = re.compile(
    r"network is unreachable|failure in name resolution|could(n't| not) resolve (host|proxy)|name or service not known"
    r"|nodename nor servname|temporary failure resolving|EAI_AGAIN|ENETUNREACH|ENOTFOUND|dns error|dial tcp: lookup"
    r"|UnknownHostException|\(from versions: none\)",
    re.IGNORECASE,
)
_NOT_CACHED = re.compile(
    r"ENOTCACHED|by GOPROXY=off|offline mode (and the artifact|\(--)|because the network was disabled"
)
_NO_KEYS = re.compile(
    r"gpg failed to sign|Permission denied \(publickey|Host key verification failed|could not read Username for"
)
_REFUSED = re.compile(r"connection refused|ECONNREFUSED|failed to connect to (localhost|127\.0\.0\.1)", re.IGNORECASE)
_READ_ONLY = re.compile(
    r"read-only file system|EROFS|\.git\b.*resource busy" + "|operation not permitted" * (sys.platform == "darwin"),
    re.IGNORECASE,
)
_NO_SOCKETS = re.compile(r"address family not supported|EAFNOSUPPORT|connect to the Docker daemon", re.IGNORECASE)

_PROGRAM = re.compile(
    r"(?:^|[;&|(!\n])[ \t]*+(?:(?:if|then|else|do|while|until|time|\w++=[^\s;&|(!]*+) ++)*+([\w-]++)(?![^\s;|)])"
)
_INSTALLS = re.compile(r"\b(?:(?:go|cargo) (?:un)?install|uv tool (?!run)\w+|pnpm \w+ (?:-g|--global))\b")
_LIST_PROCESSES = {"ps", "pgrep", "pkill", "pidof", "killall", "top", "lsof", "ss", "netstat"}
_LIST_FILES = {"ls", "find", "fd", "tree", "du", "grep", "rg", "tar", "zip", "cp", "rsync"}
_SHARED_SETTINGS = {"npm": ("npx", "pnpm", "yarn", "bun"), "m2": ("mvn",), "kube": ("kubectl", "helm")}
_READ_NO_SETTINGS = ("bash", "zsh", "env")  # as commands use them
_IN_ANY_REPOSITORY = "git -C"

Missed = Mapping[str, Sequence[Path]]
"""For a program's name, the hidden paths that it would read if they exist."""


def about_output(output: str, *, has_network: bool) -> str:
    if not has_network and _OFFLINE.search(output):
        return "The sandbox has no network. Run it again with `shell` and network=true."
    if not has_network and _REFUSED.search(output):
        return "The sandbox has a loopback of its own. A server that was started outside it needs network=true."
    if _NOT_CACHED.search(output):
        return "The sandbox has package caches of its own. Fill them once, with network=true and no offline option."
    if _NO_KEYS.search(output):
        return 'The sandbox hides the keys that sign and log in. This needs backend="local".'
    if _READ_ONLY.search(output):
        return (
            "The sandbox writes only to the project and $TMPDIR, and not to what later runs on the host, "
            f"such as git's hooks and config or editors' settings. {LEAVE}"
        )
    return f"The sandbox cannot use local sockets. {LEAVE}" if _NO_SOCKETS.search(output) else ""


def about_command(command: str, output: str, missed: Missed, user_home: str) -> str:
    """Most programs say nothing of settings that are not there, and nor does a listing."""
    programs = dict.fromkeys(_PROGRAM.findall(command))
    if not _LIST_PROCESSES.isdisjoint(programs):
        return 'The sandbox sees only its own processes. The machine\'s need backend="local".'
    if _INSTALLS.search(command):
        return 'The sandbox installs programs for its own use only. To do it for the user, ask for backend="local".'
    home = rf'(?<![\w=])(?:~|\$HOME|\$\{{HOME\}}|{re.escape(user_home)})"?'
    rests = re.findall(home + r"""(/\.config\b|/\.[^/\s;|)"']*+(?!/)|/?(?![^\s;|)]))""", command)
    rests = [rest for rest in rests if not re.search(OPEN_DOTFILES, rest)]
    if any(rest.startswith("/.") or not _LIST_FILES.isdisjoint(programs) for rest in rests):
        return 'The sandbox hides credentials, most dotfiles in ~ and most of ~/.config. They need backend="local".'
    for program in programs:
        named = (path for path in missed.get(_IN_ANY_REPOSITORY, ()) if program == "git" and path.name in output)
        if path := next(filter(os.path.exists, (*named, *missed.get(program, ()))), None):
            return f'The sandbox keeps {path} from {program}. If that matters, ask for backend="local".'
    return ""


def missed_by_programs(hidden: Sequence[Path], project: Path, user_home: Path) -> Missed:
    """Settings are named after their program, as ~/.npmrc, ~/.config/gh and ~/.gradle/gradle.properties are."""
    missed: dict[str, list[Path]] = {}
    for path in hidden:
        is_in_dot_folder = path.parent.parent == user_home and re.match(r"\.(?!config$)", path.parent.name)
        name = (path.parent if is_in_dot_folder else path).name.lstrip(".").partition(".")[0].removesuffix("rc")
        if name not in _READ_NO_SETTINGS:
            for program in (name, *_SHARED_SETTINGS.get(name, ())):
                missed.setdefault(program, []).append(path)
    # Cargo's own folder is moved, so it finds the owner's settings only above the project.
    missed["cargo"] = [] if project.is_relative_to(user_home) else [user_home / ".cargo/config.toml"]
    # Git takes a hidden file for a deleted one.
    above = {project, *project.parents}
    folders = above.union(hidden, *(path.parents for path in hidden))
    tops = {top for top in folders if os.path.isfile(top / ".git/HEAD")}
    missed[_IN_ANY_REPOSITORY] = [path for path in hidden if not tops.isdisjoint((path, *path.parents))]
    own = max(tops & above, default=project)
    missed["git"] = [path for path in missed[_IN_ANY_REPOSITORY] if path.is_relative_to(own)]
    return missed
