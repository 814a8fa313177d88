"""Files in a place. They go through the place's own shell, so its limits hold for them too, links included."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from herma import HermaError
from herma.tools.backends.base import Wish
from herma.tools.execution.control import Control, Refused
from herma.tools.execution.machines import Machine

MAX_WHOLE_BYTES = 32 * 2**20
BLOCK_BYTES = 2**20
MISSING = 2


class File:
    def __init__(self, control: Control, path: str) -> None:
        self._control = control
        self.path = path
        self.lock = control.changing_files
        """Hold it from reading to writing, so that two edits apply in order and neither is lost."""

    async def from_line(self, line: int, size: int) -> bytes:
        """Of a folder, its listing."""
        return await self._control.request("read_page", self.path, min(line, 2**62), size)

    async def count_lines(self) -> int | None:
        """None for a folder, and for a file so large that it would take long."""
        with suppress(Refused):
            return int(await self._control.request("count_lines", self.path, MAX_WHOLE_BYTES))
        return None

    async def read(self) -> bytes | None:
        """None if there is no such file."""
        try:
            return await self._control.request("read_whole", self.path, MAX_WHOLE_BYTES)
        except Refused as refusal:
            if refusal.code == MISSING:
                return None
            raise

    async def stamp(self, most: int) -> bytes:
        """It changes when the content does. Refuses a file of more than `most` bytes."""
        return await self._control.request("stamp_file", self.path, most)

    async def read_in_blocks(self, most: int) -> bytes:
        """For a large file: other requests get their turn in between."""
        blocks: list[bytes] = []
        while len(blocks) * BLOCK_BYTES <= most and (not blocks or len(blocks[-1]) == BLOCK_BYTES):
            blocks.append(await self._control.request("read_block", self.path, len(blocks), BLOCK_BYTES))
        return await asyncio.to_thread(b"".join, blocks)

    async def write(self, data: bytes) -> str:
        """Returns the whole path."""
        return (await self._control.request("write_whole", self.path, data=data)).decode(errors="replace")

    async def remove(self) -> None:
        await self._control.request("remove_file", self.path)


@asynccontextmanager
async def opened(machine: Machine, wish: Wish, path: str) -> AsyncIterator[File]:
    if "\0" in path:
        raise HermaError("A path cannot hold a null character.")
    if unexpanded := re.match(r"(\$\{?\w+\}?|~\w[\w.-]*|file:)/", path):  # or a write would make a folder named $HOME
        raise HermaError(f"`{unexpanded[1]}` is not expanded here. Give the path itself, or start it with ./ or ~/.")
    machine.require_ready(wish)
    async with machine.using(wish) as control:
        try:
            yield File(control, path)
        except Refused as refusal:
            problem = f"{path}: {refusal}"
            raise HermaError(f"{problem}. {machine.backend.explain(wish, problem)}".strip()) from None
