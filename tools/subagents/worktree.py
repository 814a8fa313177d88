"""A subagent's own git worktree.

Git runs here on the host, unasked, in a repository that a model may have written to. So it runs with all that a
repository could make it execute switched off: hooks, filters, the file monitor and fetching.
"""

import asyncio
import os
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from herma import HermaError
from herma.resources.programs import SYSTEM_PATH
from herma.tools.backends.base import Backend

WORKTREES = ".herma-worktrees"
_OFF = {"core.hooksPath": os.devnull, "core.fsmonitor": "false", "submodule.recurse": "false"}
_OFF_BY_SECTION = {
    "filter": {"clean": "", "smudge": "", "process": "", "required": "false"},
    "hook": {"enabled": "false"},
}


async def require_repository(project: Path, backend: Backend[Any]) -> None:
    """A project inside a larger repository will not do, as its subagent would get to write outside it."""
    if not backend.is_here:
        raise HermaError(f"A worktree is made on this machine, which the backend {backend.name} does not see.")
    if not (project / ".git").exists():
        raise HermaError(f"A worktree needs the project to be the top of a git repository, and {project} is not.")
    if not await _git(project, "rev-list", "--max-count=1", "--ignore-missing", "HEAD", "--"):
        raise HermaError(f"A worktree starts from the last commit, and {project} has none yet.")


@dataclass
class Worktree:
    """It lies inside the project, where the parent can read it from its own sandbox."""

    project: Path
    name: str
    _base: str = ""
    _making: asyncio.Task[None] = field(init=False)
    _registering: ClassVar[asyncio.Lock] = asyncio.Lock()
    """Git trips over another worktree that is half made."""

    @property
    def folder(self) -> Path:
        return self.project / WORKTREES / self.name

    @property
    def branch(self) -> str:
        return f"herma/{self.name}"

    async def create(self) -> None:
        """It goes on when its caller is cancelled, since only a whole worktree can be removed."""
        self._making = asyncio.create_task(self._make())
        await asyncio.shield(self._making)

    async def is_made(self) -> bool:
        await asyncio.wait([self._making])
        return not self._making.exception()

    async def _make(self) -> None:
        try:
            if self.folder.parent.is_symlink():
                raise HermaError(f"{self.folder.parent} is a link, so no worktree was made there. Remove it.")
            self.folder.parent.mkdir(exist_ok=True)
            if not os.path.lexists(ignore := self.folder.with_name(".gitignore")):
                ignore.write_text("*\n")
        except OSError as error:
            raise HermaError(f"Cannot make a worktree in {self.folder.parent}: {error.strerror}.") from error
        base = self._base = (await _git(self.project, "rev-parse", "HEAD")).strip()
        async with self._registering:
            await _git(self.project, "worktree", "add", "--no-checkout", "-b", self.branch, str(self.folder), base)
        await _git(self.folder, "read-tree", "--reset", "-u", "HEAD")

    async def changed_files(self, since: str = "") -> list[str]:
        """Committed or not. By default, since the worktree was made."""
        since = since or self._base
        changed = await _git(self.folder, "diff", "--name-only", "-z", "--ignore-submodules=all", since, "--")
        new = await _git(self.folder, "ls-files", "-z", "--others", "--exclude-standard")
        return (changed + new).split("\0")[:-1]

    async def remove_if_unused(self) -> bool:
        """Only if it holds no commit and no file of its own, be that an ignored one."""
        tips = (await _git(self.folder, "rev-parse", "HEAD", self.branch)).split()
        if set(tips) != {self._base} or await _git(self.folder, "ls-files", "--others", "--directory"):
            return False
        async with self._registering:
            await _git(self.project, "worktree", "remove", "--force", str(self.folder))
            await _git(self.project, "update-ref", "-d", f"refs/heads/{self.branch}", self._base)
        return True


async def _git(folder: Path, *words: str) -> str:
    settings = dict(_OFF)
    for key in (await _run(folder, ["config", "--list", "--name-only", "-z"], settings)).split("\0"):
        if key.count(".") > 1:
            section = key.rpartition(".")[0]
            settings |= {f"{section}.{name}": off for name, off in _OFF_BY_SECTION.get(key.split(".")[0], {}).items()}
    return await _run(folder, list(words), settings)


async def _run(folder: Path, words: list[str], settings: dict[str, str]) -> str:
    if not (git := shutil.which("git", path=SYSTEM_PATH)):
        raise HermaError("A worktree needs git, which is not installed.")
    env = {
        "PATH": SYSTEM_PATH,
        "HOME": str(Path.home()),
        "GIT_ALLOW_PROTOCOL": "",
        "GIT_CONFIG_COUNT": str(len(settings)),
    }
    for at, (key, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{at}": key, f"GIT_CONFIG_VALUE_{at}": value}
    # Git before 2.31 reads no settings from those variables, and fails on this option, which came with them.
    command = [git, "--config-env=herma.path=PATH", "-C", str(folder), *words]
    pipe = subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=env
    )
    output, problem = await process.communicate()
    if process.returncode:
        raise HermaError(f"`git {words[0]}` failed in {folder}: {' '.join(os.fsdecode(problem).split())[:300]}")
    return os.fsdecode(output)
