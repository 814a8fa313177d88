"""The daemon's side of the encoder. In a process of its own, loading it stalls no call and its crash ends none."""

import asyncio
import logging
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from herma import HermaError

logger = logging.getLogger(__name__)

QUERY_SECONDS = 2
BATCH_SECONDS = 600
_TUNING = {
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # a query reads all the weights, which is quicker from huge pages
    "OPENBLAS_NUM_THREADS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


class Encoder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.identity = ""
        """Names the weights: vectors from two identities cannot be compared."""
        self._process: asyncio.subprocess.Process | None = None
        self._last_query: tuple[str, Any] = ("", None)
        self._one_batch = threading.Lock()

    async def load(self, folder: Path, env: Mapping[str, str], on_download: Callable[[], None]) -> None:
        (queries, their_queries), (texts, their_texts) = Pipe(), Pipe()
        with their_queries, their_texts:
            handed = (their_queries.fileno(), their_texts.fileno())
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-X", "utf8", "-m", f"{__package__}.worker", self.name, folder),
                *map(str, handed),
                stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL,
                pass_fds=handed, env={**env, **_TUNING},
                process_group=0,  # in a session of its own, Linux would ignore its low priority
            )  # fmt: skip
        try:
            while (said := await asyncio.to_thread(queries.recv)) is None:
                on_download()
        except EOFError:
            said = HermaError(f"Cannot load the encoder {self.name}: its process ended.")
        if isinstance(said, HermaError):
            raise said
        self.identity, self._queries, self._texts = said, _Channel(queries), _Channel(texts)

    def start_query(self, text: str) -> Callable[[], Any]:
        """Blocks, so it is for the search thread. The function that it returns gives the vector, or None."""
        asked, vector = self._last_query
        if asked == text and vector is not None:  # recall and skills ask about the same message
            return lambda: vector

        def wait() -> Any:
            self._last_query = text, self._queries.receive(QUERY_SECONDS)
            return self._last_query[1]

        self._queries.send(text)
        return wait

    async def encode(self, texts: list[str]) -> Any:
        def exchange() -> Any:
            with self._one_batch:
                self._texts.send(texts)
                return self._texts.receive(BATCH_SECONDS)

        if (vectors := await asyncio.to_thread(exchange)) is None:
            raise HermaError(f"The encoder {self.name} stopped working.")
        return vectors

    @property
    def has_ended(self) -> bool:
        return bool(self._process and self._process.returncode is not None)

    async def close(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()


class _Channel:
    """Requests are numbered, so that a late reply is never taken for the next one's."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._number = 0

    def send(self, request: object) -> None:
        self._number += 1
        with suppress(OSError):  # `receive` then finds it closed
            self._connection.send((self._number, request))

    def receive(self, seconds: float) -> Any:
        with suppress(EOFError, OSError):
            while self._connection.poll(seconds):
                number, reply = self._connection.recv()
                if number == self._number:
                    return reply
        logger.warning("The encoder did not answer")
        return None
