"""What the judge in `guard.py` lets a command do with a path. It runs inside the sandbox: standard library only.

Paths are whole, and have no links but for their last name.
"""

import errno
import fcntl
import os
import re
import stat
from collections.abc import Sequence

COVERED_FOLDERS = (stat.S_IFDIR, stat.S_IFDIR | 0o111)
SETTINGS = ("config", "config.worktree", "commondir")
# A submodule's name may hold slashes, so any folder under `modules` could become one's.
_NAMED_AS_GIT_FOLDER = re.compile(r"/\.git(/(modules|worktrees)(/(?!(refs|logs|objects)/)[^/]+)*)?$")
# For any other scheme, and for `name::`, git runs a helper program.
_PLAIN_URL = r"(https?|ssh|git|file)://|\w[\w.-]*(@|:[\w~])|\.{0,2}/"
_PLAIN_LINE = re.compile(
    rf'\[(core|user|init|extensions|pull|push|fetch|(remote|branch) "[\w./+@-]+")\]|(push)?url = ({_PLAIN_URL})[^\\]*|'
    r"(repositoryformatversion|filemode|bare|logallrefupdates|symlinks|ignorecase|precomposeunicode|objectformat"
    r"|refstorage|autocrlf|eol|quotepath|rebase|ff|default|autosetupremote|prune|mirror"
    r"|name|email|defaultbranch|fetch|merge|tagopt) = [^\\]*|remote = [\w.-]+|",
    re.IGNORECASE,
)


class Rules:
    """The arguments are named as in `Boundary`. With any `watched`, calls that read are judged too."""

    def __init__(self, roots: Sequence[str], kept: Sequence[str], watched: Sequence[str]) -> None:
        self.watched = watched
        self._roots = _folders(roots)
        self._kept = _folders([*kept, *watched])
        self._own_repositories = _folders([f"{root}/.git" for root in roots])

    def uncovered(self) -> tuple[str, ...]:
        """The hidden paths that the host has made or replaced since they were last covered, each ending in a slash."""
        return _folders([os.path.realpath(path) for path in self.watched if _is_uncovered(path)])

    def allow(self, action: str, paths: Sequence[str]) -> bool:
        """The action is write, mkdir, link, rename or remove. With two paths, the second is the new name."""
        if any(self._is_kept(action, path) for path in paths):
            return False
        if not (inside := [path for path in paths if path.startswith(self._roots)]):
            return True
        if action == "remove":  # a clone inside the project may go
            return not (paths[0].startswith(self._own_repositories) and _git_obeys(paths[0]))
        if any(map(_completes_an_unsafe_repository, inside)):
            return False
        if action == "mkdir":
            return True
        if action == "rename" and paths[1].endswith("/config") and paths[0] == f"{paths[1]}.lock":  # git's own way
            return not _git_obeys(paths[1]) or _is_plain_config(paths[0])
        if any(map(_git_obeys, inside)):
            return False
        # A folder, or a link to one, would bring along what was never judged under this name.
        return not (any(map(_NAMED_AS_GIT_FOLDER.search, inside)) and _may_bring_a_folder(action, paths))

    def _is_kept(self, action: str, path: str) -> bool:
        """To move or link a folder is to change all that lies in it."""
        is_above = action in ("link", "rename") and any(kept.startswith(f"{path}/") for kept in self._kept)
        return is_above or f"{path}/".startswith(self._kept)


def _folders(paths: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{path}/" for path in paths)


def _is_uncovered(path: str) -> bool:
    """A file is covered with /dev/null, and a folder with one that cannot be listed."""
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return not stat.S_ISCHR(mode) and mode not in COVERED_FOLDERS


def _may_bring_a_folder(action: str, paths: Sequence[str]) -> bool:
    return action == "link" or (action == "rename" and any(os.path.isdir(p) or os.path.islink(p) for p in paths))


def _git_obeys(path: str) -> bool:
    """Whether it can make git run a program."""
    folder, _, name = path.rpartition("/")
    if name == ".git" or (name in (*SETTINGS, "hooks") and _is_git_folder(folder)):
        return True
    above_hooks = (path[: found.start()] for found in re.finditer("/hooks(?=/)", path))
    return not name.endswith(".sample") and any(map(_is_git_folder, above_hooks))


def _is_git_folder(folder: str) -> bool:
    return bool(_NAMED_AS_GIT_FOLDER.search(folder)) or _is_repository(folder)


def _is_repository(folder: str, once_it_has: str = "") -> bool:
    """Git tells a bare one by what it holds, whatever its name."""

    def has(name: str) -> bool:
        return name == once_it_has or os.path.lexists(f"{folder}/{name}")

    return has("HEAD") and (has("objects") or has("commondir"))


def _completes_an_unsafe_repository(path: str) -> bool:
    """Hooks and settings may have been written while the folder was an ordinary one."""
    folder, _, name = path.rpartition("/")
    if name not in ("HEAD", "objects", "commondir") or _is_repository(folder) or not _is_repository(folder, name):
        return False
    hooks, settings = f"{folder}/hooks", (f"{folder}/{each}" for each in SETTINGS)
    has_hooks = os.path.isdir(hooks) and not all(hook.endswith(".sample") for hook in os.listdir(hooks))
    has_settings = any(os.path.lexists(p) and not (p.endswith("/config") and _is_plain_config(p)) for p in settings)
    return name == "commondir" or os.path.islink(hooks) or has_hooks or has_settings


def _is_plain_config(path: str) -> bool:
    """Also that it cannot be changed afterwards, under another name or through a descriptor."""
    if not os.path.isfile(path) or os.path.islink(path) or os.stat(path).st_nlink > 1:
        return False
    with open(path, errors="replace", newline="\n") as lines:
        try:
            fcntl.fcntl(lines, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            if error.errno == errno.EAGAIN:  # it is open for writing; other errors mean a disk without leases
                return False
        return all(_PLAIN_LINE.fullmatch(line.strip()) for line in lines)
