"""One platform's bridge: it carries messages between an adapter and the daemon, and outlasts the failures of both."""

import asyncio
import base64
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from herma import HermaError
from herma.clients.bridges.adapter import (
    MAX_CHARACTERS,
    MAX_FILE_BYTES,
    QUOTED_CHARACTERS,
    Adapter,
    Attachment,
    Incoming,
    Translation,
)
from herma.clients.bridges.backlog import Backlog
from herma.clients.bridges.calling import Calls
from herma.clients.bridges.crew import Crew
from herma.clients.bridges.errors import RateLimited, Refused
from herma.clients.bridges.sending import Sender
from herma.clients.commands import CHAT_COMMANDS
from herma.clients.link import Json, Link

logger = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, LONGEST_WAIT_FOR_DAEMON = 0.25, 60, 5
PULL_SECONDS, PARTING_SECONDS = 30, 3
PIECE_BYTES = 2**20
STORED_AT_ONCE = 5  # even the longest then fit one request
DOWNLOAD_TRIES, DOWNLOAD_SECONDS = 3, 120


class Bridge:
    """Its public methods are the adapter's `Host`."""

    def __init__(
        self, platform: str, adapter: Adapter[Any], link: Link, mask: Callable[[str], str], folder: Path
    ) -> None:
        self.platform, self.folder, adapter.host = platform, folder, self
        self.heard: dict[str, float] = {}
        self.is_connected = asyncio.Event()
        """Set from the first connection on."""
        self.report = {"account": "", "link": "", "problem": ""}
        self._adapter, self._link, self._mask = adapter, link, mask
        self._crew, self._calls = Crew(), Calls(adapter, mask)
        self._sender = Sender(platform, self._calls, self._daemon, self._crew)
        self._receiving, self._backlog = asyncio.Lock(), Backlog(platform, self._calls, folder / "bookmark")
        self._catching_up: asyncio.Task[None] | None = None
        self._sending: dict[asyncio.Task[None], str] = {}
        self._pause = FIRST_PAUSE_SECONDS
        self._complaint = ""

    async def run(self) -> None:
        """Until it is cancelled. What is being sent may then finish, as it would otherwise be sent again."""
        pulling = self._crew.start(self._empty_outbox())
        try:
            await asyncio.wait([pulling, self._crew.start(self._listen()), self._crew.start(self._watch())])
        finally:
            pulling.cancel()
            await asyncio.wait([pulling, *self._sending], timeout=PARTING_SECONDS)
            await self._crew.stop()

    async def receive(self, *messages: Incoming | None) -> None:
        fields = [_storable(message) for message in messages if message]
        async with self._receiving:
            # Neither discord.py nor Bolt keeps its events' tasks, and one that waits for the daemon would be collected.
            self._receiver = asyncio.current_task()
            for start in range(0, len(fields), STORED_AT_ONCE):
                some = fields[start : start + STORED_AT_ONCE]
                heard = (await self._daemon("bridge_receive", platform=self.platform, messages=some))["heard"]
                self.heard |= heard
                self._sender.note_overtaken(heard)

    async def receive_event(self, chat: str, moment: float, translate: Translation) -> None:
        await self._backlog.pass_on(chat, moment, translate)

    async def receive_request(self, request: Incoming) -> None:
        await self._backlog.pass_on_request(request)

    def catch_up(self, account: str) -> None:
        if self._catching_up:
            self._catching_up.cancel()
        self._backlog.open()
        self._catching_up = self._crew.start(self._read_backlog())
        self.connected(account)

    async def undelivered(self, address: str, cause: str) -> None:
        await self._daemon("bridge_receive", platform=self.platform, messages=[], undelivered={address: cause})

    def connected(self, account: str, pairing_link: str = "") -> None:
        self._pause = FIRST_PAUSE_SECONDS
        if self._tell({"account": account, "link": pairing_link, "problem": ""}):
            logger.info("%s: connected as %s", self.platform, account)
        self.is_connected.set()

    def troubled(self, problem: str) -> None:
        if self._tell(self.report | {"problem": self._mask(problem)}):
            logger.warning("%s: %s", self.platform, self.report["problem"])

    async def _listen(self) -> None:
        if not self._adapter.has_queue:
            await self._backlog.mark()  # a first run may be killed with a message in hand
        while True:
            try:
                with self._calls.explained():
                    await self._adapter.listen()
                    raise HermaError("the connection has ended")
            except HermaError as error:
                self.troubled(str(error))
                self._pause = LONGEST_PAUSE_SECONDS if isinstance(error, Refused) else self._pause
                await asyncio.sleep(error.seconds if isinstance(error, RateLimited) else self._pause)
                self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)

    async def _read_backlog(self) -> None:
        await self._known_chats()
        house = (await self._daemon("bridge_status"))["platforms"].get(self.platform, {})
        await self._backlog.close([each for each in [house.get("owner"), *house.get("guests", ())] if each])

    async def _known_chats(self) -> dict[str, Json]:
        chats: dict[str, Json] = (await self._daemon("bridge_chats", platform=self.platform))["chats"]
        self.heard |= {address: max(chat["heard"], self.heard.get(address, 0)) for address, chat in chats.items()}
        return chats

    def _tell(self, report: dict[str, str]) -> bool:
        async def tell() -> None:
            with suppress(HermaError, OSError):  # the next look at the board carries it too
                await self._link.call("bridge_watch", {"platform": self.platform, **self.report})

        if is_news := report != self.report:
            self.report = report
            self._crew.start(tell())
        return is_news

    async def _daemon(self, tool: str, **arguments: Any) -> Json:
        """Tries until the daemon answers. Each of these calls can be repeated without harm."""
        pause = FIRST_PAUSE_SECONDS
        while True:
            try:
                result = await self._link.call(tool, arguments | (self.report if tool == "bridge_watch" else {}))
            except (HermaError, OSError) as error:
                if pause > FIRST_PAUSE_SECONDS and str(error) != self._complaint:  # once is only a restart
                    self._complaint = str(error)
                    logger.warning("%s: waiting for Herma. %s", self.platform, error)
                await asyncio.sleep(pause)
                pause = min(2 * pause, LONGEST_WAIT_FOR_DAEMON)
            else:
                self._complaint = self._complaint if pause == FIRST_PAUSE_SECONDS else ""
                return result

    async def _empty_outbox(self) -> None:
        await self.is_connected.wait()
        self._crew.start(self._offer_menu())
        self._sender.take_over(await self._known_chats())
        while True:
            held = list(self._sending.values())
            pulled = await self._daemon("outbox_pull", platform=self.platform, wait=PULL_SECONDS, holding=held)
            for letter in pulled["messages"]:
                self._sending[task := self._crew.start(self._deliver(letter))] = letter["id"]
                task.add_done_callback(self._sending.pop)

    async def _deliver(self, letter: Json) -> None:
        async with self._receiving:  # the message that has let this one go is noted first
            pass
        await self._sender.deliver(letter)

    async def _offer_menu(self) -> None:
        try:
            with self._calls.explained():
                await self._adapter.set_menu({name: command.description for name, command in CHAT_COMMANDS.items()})
        except HermaError as error:
            logger.warning("%s: the command menu was not set: %s", self.platform, error)

    async def _watch(self) -> None:
        edition, fetched = "", set[str]()
        while True:
            board = await self._daemon("bridge_watch", platform=self.platform, seen=edition)
            self._sender.show(board["drafts"])
            for key in board["wanted"].keys() - fetched:
                self._crew.start(self._fetch(key, Attachment(**board["wanted"][key])))
            edition, fetched = board["edition"], set(board["wanted"])

    async def _fetch(self, key: str, attachment: Attachment) -> None:
        await self.is_connected.wait()
        for attempt in range(1, DOWNLOAD_TRIES + 1):
            try:
                with self._calls.explained():
                    data = await asyncio.wait_for(self._adapter.download(attachment), DOWNLOAD_SECONDS)
                break
            except HermaError as error:
                if attempt == DOWNLOAD_TRIES or isinstance(error, Refused):
                    await self._daemon("bridge_file", id=key, error=str(error))
                    return
                await asyncio.sleep(attempt)
        data = data[: MAX_FILE_BYTES + 1]
        for offset in [*range(0, len(data), PIECE_BYTES), len(data)]:
            piece = base64.b64encode(data[offset : offset + PIECE_BYTES]).decode()
            await self._daemon("bridge_file", id=key, offset=offset, data=piece)


def _storable(message: Incoming) -> Json:
    """One that the daemon could never take, with half a character or no end, would hold up all the others."""
    clipped = {"text": message.text[: MAX_CHARACTERS + 1], "quoted": message.quoted[:QUOTED_CHARACTERS]}
    return dict(json.loads(json.dumps(asdict(message) | clipped, ensure_ascii=False).encode(errors="replace")))
