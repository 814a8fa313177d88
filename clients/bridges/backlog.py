"""What was written while no connection got events, on a platform that keeps no queue.

It is read in the background, however much it is. A live message waits only for what its own chat has missed.
"""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from herma import HermaError
from herma.clients.bridges.adapter import Incoming, Translation
from herma.clients.bridges.calling import Calls
from herma.clients.bridges.errors import RateLimited, Refused

logger = logging.getLogger(__name__)

REPEATS_DROPPED_SECONDS = 7 * 86400
"""The daemon knows a repeat for at least so long."""
BATCH, FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 100, 0.25, 60
TICK_SECONDS = 0.001  # of the coarsest clock, Discord's
LATE_SECONDS = 600
"""An event may come after later ones. Slack's last try is after five minutes."""
_ROOMS = "the list of channels"
T = TypeVar("T")


@dataclass
class _Gap:
    since: float
    began: float = field(default_factory=time.time)
    read: set[str] = field(default_factory=set)


class Backlog:
    def __init__(self, platform: str, calls: Calls, bookmark: Path) -> None:
        self._platform, self._calls, self._adapter, self._host = platform, calls, calls.adapter, calls.adapter.host
        self._bookmark, self._saving, self._saved = bookmark, asyncio.Lock(), (0.0, 0, True)
        self._until, self._is_new = time.time(), True  # another program may have answered what came before
        self._passed: dict[str, float] = {}
        """The later messages that have been passed on, each id with its time. One that was turned away must not be
        answered once its writer or its chat is let in."""
        with suppress(OSError, ValueError, TypeError):  # there is none yet
            self._until, self._passed, self._is_new = json.loads(bookmark.read_text())
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._gap: _Gap | None = None
        self._has_begun = asyncio.Event()
        self._unstored: dict[object, float] = {}
        """The moment before each live message. One that fails or is cancelled stays, for the next gap to cover."""
        self._requests: list[Incoming] = []

    async def pass_on(self, chat: str, moment: float, translate: Translation) -> None:
        self._unstored[key := object()] = moment - TICK_SECONDS
        async with self._live_turn_in(chat):
            if message := await translate():
                await self._store(message)
                self._passed[message.id] = moment
        self._unstored.pop(key, None)
        self._until = max(self._until, moment - LATE_SECONDS)
        await self.mark()

    async def pass_on_request(self, request: Incoming) -> None:
        self._requests.append(request)
        try:
            async with self._live_turn_in(request.chat):
                await self._store(request)
        finally:
            self._requests.remove(request)

    def open(self) -> None:
        """The bookmark stays until `close` has ended, so a kill or yet another connection loses nothing."""
        self._gap, self._unstored = _Gap(self._read_until()), {}

    async def close(self, let_in: list[str]) -> None:
        gap = self._gap
        assert gap
        if self._is_new and self._host.heard:  # a gateway has run elsewhere
            gap.since = min(gap.since, max(self._host.heard.values()) - LATE_SECONDS)
        self._is_new = False
        await self.mark()
        self._has_begun.set()
        rooms = [await self._insist(each, partial(self._calls.resolve, each)) for each in let_in]
        rooms += await self._insist(_ROOMS, partial(self._adapter.rooms, gap.since)) or []
        rooms += [address.partition(":")[0] for address in self._host.heard]
        for step in (self._read_in_turn, self._read_threads):
            for room in dict.fromkeys(filter(None, rooms)):
                await step(gap, room)
        self._gap = None
        await self.mark()
        logger.info("%s: caught up", self._platform)

    @asynccontextmanager
    async def _live_turn_in(self, chat: str) -> AsyncIterator[None]:
        """Both locks are fair, so a chat's events keep their order."""
        await self.mark()  # an event that comes late takes the bookmark back
        async with self._turn_in(chat):
            await self._has_begun.wait()
            yield

    async def _store(self, message: Incoming) -> None:
        starts_its_thread = message.chat.rpartition(":")[2] == message.id
        if self._gap and not starts_its_thread:
            await self._read(self._gap, message.chat)
        await self._host.receive(message)

    async def _read_threads(self, gap: _Gap, room: str) -> None:
        async def search() -> None:
            async for thread in self._adapter.threads(room, gap.since):
                await self._read_in_turn(gap, thread)

        await self._insist(room, search)

    async def _read_in_turn(self, gap: _Gap, chat: str) -> None:
        async with self._turn_in(chat):
            await self._read(gap, chat)

    async def _read(self, gap: _Gap, chat: str) -> None:
        async def read() -> None:
            batch = list[Incoming]()
            async for message in self._adapter.history(chat, gap.since):
                if not message:
                    continue
                # What was written since it began may be missing from a chat that was read early.
                self._until = max(self._until, min(message.time, gap.began))
                if message.id not in self._passed and self._is_safe_to_repeat(message):
                    batch.append(message)
                if len(batch) == BATCH:
                    await self._store_missed(gap, chat, batch)
                    batch = []
            if batch:
                await self._store_missed(gap, chat, batch)

        if chat not in gap.read:
            await self._insist(chat, read)
            gap.read.add(chat)

    def _is_safe_to_repeat(self, message: Incoming) -> bool:
        """A bookmark that was left far behind, as by a gateway that has since run elsewhere, repeats no turn."""
        return message.time > min(time.time() - REPEATS_DROPPED_SECONDS, self._host.heard.get(message.chat, 0))

    async def _store_missed(self, gap: _Gap, chat: str, batch: list[Incoming]) -> None:
        """A history has no requests, and a /stop that waits for it must not end what was written afterwards."""
        earlier = [each for each in self._requests if each.chat == chat and each.time < batch[-1].time]
        await self._host.receive(*sorted(batch + earlier, key=lambda each: each.time))
        self._passed |= {each.id: each.time for each in batch if each.time > gap.began}

    def _turn_in(self, chat: str) -> asyncio.Lock:
        return self._turns.setdefault(chat, asyncio.Lock())

    async def _insist(self, what: str, reading: Callable[[], Awaitable[T]]) -> T | None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            try:
                with self._calls.explained():
                    return await reading()
            except HermaError as error:
                if not isinstance(error, Refused) or what == _ROOMS or what in self._host.heard:
                    logger.warning("%s: cannot catch up on %s: %s", self._platform, what, error)
                if isinstance(error, Refused):  # it was deleted, or the bot may not see it
                    return None
                await asyncio.sleep(error.seconds if isinstance(error, RateLimited) else pause)
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    def _read_until(self) -> float:
        """All until then has been read, by the platform's clock."""
        return min(self._until, self._gap.since if self._gap else self._until, *self._unstored.values())

    async def mark(self) -> None:
        def save(text: str) -> None:
            self._bookmark.parent.mkdir(parents=True, exist_ok=True)
            self._bookmark.with_suffix(".new").write_text(text)
            self._bookmark.with_suffix(".new").replace(self._bookmark)

        async with self._saving:
            if (until := self._read_until(), len(self._passed), self._is_new) == self._saved:
                return  # one save serves a whole burst
            self._passed = {key: moment for key, moment in self._passed.items() if moment > until}
            saving = until, len(self._passed), self._is_new
            with suppress(OSError):  # more is then read again, and the daemon drops the repeats
                await asyncio.to_thread(save, json.dumps([until, self._passed, self._is_new]))
            self._saved = saving
