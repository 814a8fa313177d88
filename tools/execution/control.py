"""Herma's own shell in a place. Each request is a call of a function in `control.bash`."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable

from herma import HermaError
from herma.resources.programs import SYSTEM_PATH
from herma.resources.tasks import KEPT_OUTPUT_DAYS
from herma.tools.backends.base import Place, Process
from herma.tools.execution.stream import LinkLost, Stream, assignments, command_line, in_one_read, new_mark, script

REQUEST_SECONDS = 120


class Refused(HermaError):
    """The far side said no. Its functions return 2 for a missing file."""

    def __init__(self, code: int, said: bytes) -> None:
        super().__init__(
            re.sub(r"(?m)^(\S*bash|main): (line \d+: )?", "", said.decode(errors="replace")).strip()[-500:]
        )
        self.code = code


class Control:
    start_bash: Callable[[], Awaitable[Process]]
    """Set by whoever uses it."""

    def __init__(self, backend: str, place: Place, *, is_here: bool) -> None:
        self.backend, self.room = backend, place.room
        self.folder, self.scratch, self.running = place.folder, place.scratch, ""
        self.changing_files = asyncio.Lock()
        self._is_here = is_here
        self._stream: Stream | None = None
        self._one_at_a_time = asyncio.Lock()

    async def open(self) -> None:
        """Afterwards `folder` and `scratch` are whole paths."""
        async with self._one_at_a_time:
            await self._opened()

    async def request(self, *words: object, data: bytes | None = None) -> bytes:
        """Once sent, it is seen through even if the caller is cancelled, or the next would get its reply."""
        running = asyncio.create_task(self._request(words, data))
        running.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(running)

    async def close(self) -> None:
        if self._stream:
            await self._stream.close()

    async def _request(self, words: tuple[object, ...], data: bytes | None) -> bytes:
        async with self._one_at_a_time:
            return await self._exchange(await self._opened(), words, data)

    async def _opened(self) -> Stream:
        if self._stream and await self._stream.is_alive():
            return self._stream
        stream, running = Stream(await self.start_bash(), self.backend), f"running-{new_mark()}-"
        settings = assignments(scratch=self.scratch, folder=self.folder, running=running, kept_days=KEPT_OUTPUT_DAYS)
        settings += f" {assignments(own_path=SYSTEM_PATH if self._is_here else '')}"
        try:
            await stream.send(f"exec 217>&1; {settings}\n{in_one_read(script('control.bash'))}")
            stream.line_end = b"\0"
            await self._exchange(stream, (":",), None)  # past whatever a login prints
            paths = await self._exchange(stream, ("prepare", "here" if self._is_here else "away"), None)
        except BaseException as error:
            await stream.close()
            if isinstance(error, HermaError):
                advice = " Bash did not start there." if isinstance(error, LinkLost) else ""
                raise HermaError(f"The backend {self.backend} cannot be used.{advice} {error}") from error
            raise
        self.scratch, _, self.folder = paths.decode(errors="surrogateescape").partition("\n")
        self._stream, self.running = stream, f"{self.scratch}/{running}"
        return stream

    async def _exchange(self, stream: Stream, words: tuple[object, ...], data: bytes | None) -> bytes:
        mark, said = f"<{new_mark()}>", list[bytes]()
        call = f"{command_line(*words)} </dev/null"
        if data is not None:
            call = command_line("receive", 4 * math.ceil(len(data) / 3), len(data), *words)
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                await stream.send(f"{call} 2>&1 217>&-; echo '{mark}' $?", data or b"")
                code = int(await stream.until(mark, said.append))
        except TimeoutError:
            await stream.close()
            raise LinkLost(f"The backend {self.backend} did not answer within {REQUEST_SECONDS} s.") from None
        except LinkLost as error:
            raise LinkLost(f"{error} {Refused(1, b''.join(said)) if words == (':',) else ''}".strip()) from None
        if code:
            raise Refused(code, b"".join(said))
        return b"".join(said)
