"""Noticing that the host has changed what a sandbox rebuilds or covers, and having the sandbox mended."""

import json
import logging
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from herma.tools.backends.sandbox import walls
from herma.tools.backends.sandbox.boundary import Boundary

logger = logging.getLogger(__name__)

CLOCK_TICK_SECONDS = 1


class View:
    """The rebuilt folders' entries and the watched paths at one moment."""

    def __init__(self, boundary: Boundary) -> None:
        self._folders = [str(folder) for folder in walls.rebuilt_folders(boundary)]
        self._hidden = {str(path) for path in boundary.hidden}
        self._entries = self._list()
        self._stamps: list[float] = []
        self._watched = {path: _version(path) for path in boundary.watched}

    def has_changed(self) -> bool:
        """Not by what is hidden, nor by what came and went, as shells' histories and their locks do."""
        if any(_version(path) != version for path, version in self._watched.items()):
            return True
        with suppress(OSError):
            stamps = [os.stat(folder).st_ctime for folder in self._folders]
            if stamps == self._stamps:
                return False
            is_settled = max(stamps) < time.time() - CLOCK_TICK_SECONDS  # or the next change may get the same stamp
            if self._list() == self._entries:
                self._stamps = stamps if is_settled else []
                return False
        return True

    def _list(self) -> int | None:
        """A mount keeps a file's number from being used again. Nothing keeps a link's."""
        with suppress(OSError):
            found = (each for folder in self._folders for each in os.scandir(folder))
            entries = (each for each in found if each.path not in self._hidden or each.is_symlink())
            return hash(frozenset((e.path, os.readlink(e) if e.is_symlink() else e.inode()) for e in entries))
        return None


def _version(path: Path) -> tuple[int, int] | None:
    """A replaced file's number may be used again at once."""
    with suppress(OSError):
        return (status := path.stat()).st_ino, status.st_ctime_ns
    return None


def mend(boundary: Boundary, door: Path) -> bool:
    """False if that sandbox runs and is still behind."""
    # Any may be in sight by now: a new link can make a credential of what lies in a folder that is shown whole.
    hidden = walls.coverable([*boundary.watched, *boundary.hidden], boundary)
    plan = json.dumps({"home": _plan_for_home(boundary), "hidden": hidden}, default=str)
    command = [str(walls.PYTHON), "-ISB", str(walls.SPAWNER.with_name("mend.py")), door.name]
    done = subprocess.run(command, input=plan, text=True, capture_output=True, cwd=door.parent, env={})
    if done.returncode:
        problem = done.stderr.strip().rpartition("\n")[2]
        logger.warning("A sandbox could not follow a change on the host, so later calls get a new one: %s", problem)
    return not done.returncode


def _plan_for_home(boundary: Boundary) -> list[object]:
    """The arguments of `Home` in mend.py, or none if it is not rebuilt."""
    wanted = walls.listed_one_by_one(boundary)
    if boundary.user_home not in wanted:
        return []
    wanted |= {root: ["--bind-try"] for root in boundary.roots if root in wanted and not root.is_symlink()}
    # What is hidden or has mounts of its own, and the folders that hold it, stay as they are unless they are gone.
    tops = [*boundary.hidden, *boundary.covered, *boundary.git_folders, boundary.roots[0]]
    rebuilt = {path for path, how in wanted.items() if how[0] in ("--dir", "--tmpfs")}
    fixed = {path for top in tops for path in (top, *top.parents)} - rebuilt
    mounts = {str(path): how for path, how in wanted.items() if path not in fixed}
    return [boundary.user_home, mounts, [path for path in fixed if os.path.lexists(path)]]
