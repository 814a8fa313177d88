"""Brings a running sandbox's mounts up to date, so that its shells and servers go on. Standard library only.

It runs on the host, where the owner of a namespace may enter it and mount. Commands can neither see nor reach it.
"""

import ctypes
import fcntl
import json
import os
import socket
import struct
import sys
from contextlib import suppress

OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR = 428, 429, 442  # system calls, the same on every architecture
CLONE, FROM_DESCRIPTOR, NO_FOLLOW, EMPTY_PATH, RECURSIVE = 1, 4, 0x100, 0x1000, 0x8000  # their flags
READ_ONLY, NO_SETUID_OR_DEVICES = 1, 6  # a mount's attributes
NS_GET_USERNS, CLONE_NEWNS, DETACH_NO_FOLLOW = 0xB701, 0x20000, 10
ASK_FOR_MOUNTS = b'["mounts", {}]'

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _clone(path: str, flags: int, add: int, remove: int) -> int:
    """A mount of the path that is attached nowhere yet."""
    tree = _checked(_libc.syscall(OPEN_TREE, -1, os.fsencode(path), CLONE | NO_FOLLOW | flags))
    change = struct.pack("4Q", add, remove, 0, 0)
    _checked(_libc.syscall(MOUNT_SETATTR, tree, b"", EMPTY_PATH | flags, change, ctypes.c_long(len(change))))
    return tree


def _attach(tree: int, path: str) -> None:
    _checked(_libc.syscall(MOVE_MOUNT, tree, b"", -1, os.fsencode(path), FROM_DESCRIPTOR))
    os.close(tree)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


class Mounts:
    """Moves this process into a sandbox's mount namespace, so that whole paths are the sandbox's."""

    def __init__(self, inside: int) -> None:
        self._inside = inside
        _checked(_libc.setns(fcntl.ioctl(inside, NS_GET_USERNS), 0))
        _checked(_libc.unshare(CLONE_NEWNS))  # a copy of the host's, from which it may clone
        self._outside, self._host = os.open("/proc/self/ns/mnt", os.O_RDONLY), os.open("/", os.O_PATH)
        _checked(_libc.setns(inside, 0))

    def is_the_hosts(self, path: str) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.lstat(path), os.lstat(f".{path}", dir_fd=self._host))
        return False

    def clone_the_hosts(self, path: str, attributes: int) -> int:
        _checked(_libc.setns(self._outside, 0))
        try:
            return _clone(path, RECURSIVE, attributes, 0)
        finally:
            _checked(_libc.setns(self._inside, 0))

    def cover(self, path: str) -> None:
        """As bubblewrap does at the start, unless it is covered or missing."""
        if not self.is_the_hosts(path := os.path.realpath(path)):
            return
        if os.path.isdir(path):
            _checked(_libc.mount(b"tmpfs", os.fsencode(path), b"tmpfs", ctypes.c_ulong(READ_ONLY), b"mode=0000"))
        else:
            _attach(_clone(os.devnull, 0, READ_ONLY | NO_SETUID_OR_DEVICES, 0), path)


class Home:
    """The rebuilt folders. `wanted` has bubblewrap's words for each path in them, and `spared` is left as it is."""

    def __init__(self, mounts: Mounts, path: str, wanted: dict[str, list[str]], spared: list[str]) -> None:
        if mounts.is_the_hosts(path):
            raise SystemExit("the home folder was not rebuilt")
        self._mounts, self._wanted, self._spared = mounts, wanted, set(spared)
        self._path, self._device = path, os.stat(path).st_dev
        self._writable = _clone(path, 0, 0, READ_ONLY)

    def mend_all(self) -> None:
        self._mend(self._path)
        for path in sorted(self._wanted):  # a folder comes before what it holds
            if not os.path.lexists(path) and self._is_rebuilt(os.path.dirname(path)):
                self._mend(path)

    def _mend(self, path: str) -> None:
        if path in self._spared:
            return
        how = self._wanted.get(path, [""])
        if self._is_rebuilt(path):
            for name in os.listdir(path):
                self._mend(f"{path}/{name}")
            if how[0] in ("--dir", "--tmpfs") or os.listdir(path):
                return
        elif self._is_current(path, how):
            return
        name = os.path.relpath(path, self._path)
        if os.path.lexists(path):
            _libc.umount2(os.fsencode(path), DETACH_NO_FOLLOW)
            (os.rmdir if _is_folder(path) else os.unlink)(name, dir_fd=self._writable)
        with suppress(FileNotFoundError):  # it has just gone, which the next call will notice
            self._add(path, name, how)

    def _is_rebuilt(self, path: str) -> bool:
        return _is_folder(path) and os.lstat(path).st_dev == self._device

    def _is_current(self, path: str, how: list[str]) -> bool:
        return how == ["--symlink", os.readlink(path)] if os.path.islink(path) else self._mounts.is_the_hosts(path)

    def _add(self, path: str, name: str, how: list[str]) -> None:
        if how[0] == "--symlink":
            os.symlink(how[1], name, dir_fd=self._writable)
        elif how[0] == "--dir":
            os.mkdir(name, dir_fd=self._writable)
        elif how[0].endswith("bind-try"):
            tree = self._mounts.clone_the_hosts(
                path, NO_SETUID_OR_DEVICES | (0 if how == ["--bind-try"] else READ_ONLY)
            )
            (os.mkdir if os.path.isdir(tree) else os.mknod)(name, dir_fd=self._writable)
            _attach(tree, path)


def main() -> None:
    plan = json.load(sys.stdin)
    namespaces: list[int] = []
    with socket.socket(socket.AF_UNIX) as link, suppress(FileNotFoundError, ConnectionError):  # it may have ended
        link.settimeout(20)
        link.connect(sys.argv[1])
        link.sendall(len(ASK_FOR_MOUNTS).to_bytes(4) + ASK_FOR_MOUNTS)
        namespaces = socket.recv_fds(link, 1, 1)[1]
    if namespaces:
        mounts = Mounts(namespaces[0])
        if plan["home"]:
            Home(mounts, *plan["home"]).mend_all()
        for path in plan["hidden"]:
            mounts.cover(path)


if __name__ == "__main__":
    main()
