"""This machine, with the owner's rights."""

import asyncio
import os
import shutil
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from herma import HermaError
from herma.resources import programs
from herma.tools.backends.base import BASH, Backend, Options, Place, Process, Report, Wish

READ_BYTES = 2**18


class Local(Backend[Options]):
    is_isolated = False
    is_here = is_borrowed = True

    def place(self, wish: Wish) -> Place:
        return Place(str(wish.project), str(self.home / "shells"), f"{wish.project} {sorted(wish.env.items())}")

    async def start_bash(self, wish: Wish, report: Report) -> Process:
        return await start_here([find_bash(wish.env), *BASH[1:]], wish.env)


class SocketProcess:
    """A process whose input and output are the other end of a socket."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def read(self) -> bytes:
        with suppress(ConnectionError):
            return await self._reader.read(READ_BYTES)
        return b""

    async def write(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def close(self) -> None:
        self._writer.transport.abort()


def find_bash(env: Mapping[str, str]) -> str:
    if not (bash := shutil.which(BASH[0], path=programs.trusted(env.get("PATH", "")))):
        raise HermaError("Commands need bash, and it is not installed in a usual place. Install it.")
    return bash


async def start_here(command: Sequence[str], env: Mapping[str, str]) -> SocketProcess:
    """In a session of its own, so that it has no terminal and outlives the daemon's signals."""
    ours, theirs = socket.socketpair()
    with theirs:
        ends = theirs.fileno()
        await asyncio.create_subprocess_exec(
            *command, stdin=ends, stdout=ends, stderr=ends, env=env, cwd="/", start_new_session=True
        )
    return SocketProcess(*await asyncio.open_unix_connection(sock=ours, limit=READ_BYTES))


def remove_folder(folder: Path) -> None:
    """Overlays and package caches leave folders that not even their owner may change."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True, env={"PATH": os.defpath})
        shutil.rmtree(folder, ignore_errors=True)
