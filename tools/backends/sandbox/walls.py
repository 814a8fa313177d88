"""A boundary, put into the terms of bubblewrap on Linux and of Seatbelt on macOS."""

import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from herma import HermaError
from herma.tools.backends.sandbox.boundary import Boundary, global_git_files
from herma.tools.private import OPEN_CONFIGS, OPEN_DOTFILES, is_under, real

TMP = Path("/tmp")
PYTHON = real(Path(getattr(sys, "_base_executable", sys.executable)))
SPAWNER = real(Path(__file__)).with_name("spawner.py")
APART = "--unshare-all --unshare-user --as-pid-1 --new-session --cap-drop ALL --chdir / --ro-bind / / --proc /proc"
DEVICES = "--dev /dev --tmpfs /dev/shm --remount-ro /dev"
SOCKET_FOLDERS = [Path(name) for name in ("/run", "/var/run", "/var/tmp", "/mnt/wslg")]
NEEDED = ("/etc/resolv.conf", "/run/current-system", "/run/opengl-driver")

SEATBELT = """(version 1)
(deny default)
(allow process-exec process-fork file-read* sysctl-read ipc-posix-sem ipc-posix-shm pseudo-tty user-preference-read)
(deny process-info*)
(allow signal process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow file-write-data file-ioctl (regex #"^/dev/(null|zero|ptmx|dtracehelper|fd/[0-9]+)$"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.bsd.dirhelper"))"""
SEATBELT_NETWORK = """(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.networkd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd"))"""


def bubblewrap(boundary: Boundary) -> list[str]:
    """The arguments that come before the command."""
    covered = {*map(real, SOCKET_FOLDERS), *boundary.hidden, *boundary.covered}
    covered = {path for path in covered if os.path.exists(path) and path != TMP}
    mounts = listed_one_by_one(boundary) | {TMP: ["--bind", str(boundary.temp)]}
    sealed = [path for path, how in mounts.items() if how == ["--tmpfs"]]
    needed = [boundary.user_home, real(Path(sys.base_prefix)), SPAWNER.parent, *map(Path, NEEDED)]
    for path in [*needed, *map(real, needed), *boundary.shown]:
        if is_under(path, [TMP, *covered]) and not is_under(path, boundary.roots):
            mounts.setdefault(path, ["--ro-bind-try", str(path)])
    kept = [
        path
        for path in boundary.kept
        if is_under(path, boundary.roots) and os.path.exists(path) and not path.is_symlink()
    ]
    # A mount point cannot be renamed, so nothing can be moved aside along with a folder above it.
    above = [folder for path in (*kept, *covered) for folder in path.parents if is_under(folder, boundary.roots)]
    secret = [path for path in covered if not any(root.is_relative_to(path) for root in boundary.roots)]
    for path in (*above, *boundary.git_folders):
        if not is_under(path, [*secret, *kept]) and is_under(path, boundary.roots):
            mounts[path] = ["--bind", str(path)]
    mounts |= {path: ["--bind-try", str(path)] for path in (*boundary.roots, *boundary.own)}
    mounts |= {path: ["--ro-bind", str(path)] for path in kept if not is_under(path, secret)}
    rebuilt, holding_mounts = set(rebuilt_folders(boundary)), {folder for path in mounts for folder in path.parents}
    for path in covered:
        if path.parent in rebuilt and path not in holding_mounts:  # programs mind less if it is missing than if refused
            mounts.pop(path, None)
        else:
            # Git would commit the deletion of what seems to be missing, but leaves alone what it is refused.
            mode = "0000" if is_under(path, boundary.roots) and path not in holding_mounts else "0111"
            mounts[path] = ["--perms", mode, "--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull]
            sealed += [path] if path.is_dir() else []

    arguments = [*APART.split(), *DEVICES.split(), *(["--share-net"] if boundary.network else [])]
    for path in sorted(mounts, key=lambda path: path.parts):
        if is_under(path.parent, [TMP]) and real(point := boundary.temp / path.relative_to(TMP)) != point:
            raise HermaError(f"The sandbox left a link where {path} belongs. Delete {boundary.temp} and try again.")
        arguments += [*mounts[path], str(path)]
    return arguments + [word for path in sealed for word in ("--remount-ro", str(path))]


def rebuilt_folders(boundary: Boundary) -> list[Path]:
    """Those that credentials go in. They are rebuilt from their entries, so that later credentials are not seen."""
    folders = {folder for path in boundary.hidden for folder in path.parents if is_under(folder, [boundary.user_home])}
    readable = (folder for folder in sorted(folders) if os.path.isdir(folder) and os.access(folder, os.R_OK))
    return [folder for folder in readable if not is_under(folder, boundary.roots + boundary.hidden)]


def in_sight(paths: Iterable[Path], boundary: Boundary) -> list[Path]:
    """Those of the hidden paths whose folder is the host's own in the sandbox."""
    apart = [boundary.user_home, TMP, *SOCKET_FOLDERS]
    return [path for path in coverable(paths, boundary) if is_under(path, boundary.roots) or not is_under(path, apart)]


def coverable(paths: Iterable[Path], boundary: Boundary) -> list[Path]:
    """In a running sandbox, which must go on seeing its own folders."""
    needed = {folder for path in (*boundary.roots, boundary.temp) for folder in (path, *path.parents)}
    return [path for path in dict.fromkeys(paths) if path not in needed]


def listed_one_by_one(boundary: Boundary) -> dict[Path, list[str]]:
    mounts: dict[Path, list[str]] = {}
    for folder in (folders := rebuilt_folders(boundary)):
        mounts[folder] = ["--dir" if folder.parent in folders else "--tmpfs"]
        for entry in os.scandir(folder):
            if entry.is_symlink():
                with suppress(FileNotFoundError):  # locks are links that come and go
                    mounts[Path(entry)] = ["--symlink", os.readlink(entry)]
            elif entry.is_dir() or entry.is_file():
                mounts[Path(entry)] = ["--ro-bind-try", entry.path]
    return mounts


def seatbelt(boundary: Boundary, door: Path) -> str:
    """The profile. Of the rules that match, the last one counts."""

    def rule(verdict: str, kind: str, paths: Iterable[Path]) -> str:
        filters = " ".join(f"({kind} {json.dumps(str(path), ensure_ascii=False)})" for path in paths)
        return f"({verdict} {filters})" if filters else ""

    writable = [*boundary.roots, *boundary.own, boundary.temp]
    layers = [(path, "allow file-read* file-write*") for path in writable]
    layers += [(path, "allow file-read*") for path in boundary.shown]
    layers += [(path, "deny file-read* file-write*") for path in (*boundary.hidden, *boundary.covered)]
    above = {folder for path in (*boundary.kept, *boundary.hidden, *writable) for folder in path.parents}
    # No later change reaches a running profile, so it also needs the rule for settings that are not there yet.
    configs, dotfile = boundary.user_home / ".config", re.escape(f"{boundary.user_home}/.")
    is_closed = f'(regex #"^{dotfile}[^/]+$") (vnode-type REGULAR-FILE) (require-not (regex #"{OPEN_DOTFILES}"))'
    rules = [
        SEATBELT,
        SEATBELT_NETWORK if boundary.network else "",
        rule(f"deny file-read* (require-all {is_closed})", "subpath", [configs]),
        rule("allow file-read*", "subpath", [configs / name for name in OPEN_CONFIGS]),
        rule("allow file-read*", "subpath", map(real, global_git_files(boundary.user_home, os.environ))),
        rule("allow file-read-metadata", "literal", [configs]),
        *(rule(verdict, "subpath", [path]) for path, verdict in sorted(layers, key=lambda layer: layer[0].parts)),
        rule("allow file-read-metadata", "literal", sorted({folder for path in writable for folder in path.parents})),
        rule("deny file-write*", "subpath", boundary.kept),
        rule("deny file-write-unlink", "literal", sorted(above | set(writable))),
        rule("allow network-inbound", "literal", [door]),
        rule("allow network-bind network-inbound network-outbound", "subpath", [boundary.temp]),
        "(allow system-socket (socket-domain AF_UNIX))",
        "(allow network* (local unix-socket) (remote unix-socket))" if boundary.sockets else "",
        rule("deny network-outbound", "subpath", boundary.hidden) if boundary.sockets else "",
    ]
    return "\n".join(filter(None, rules))
