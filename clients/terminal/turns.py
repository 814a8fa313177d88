"""Sending messages and following their turns."""

import asyncio
from collections import deque
from collections.abc import Awaitable
from contextlib import suppress
from typing import NamedTuple

from herma import HermaError
from herma.clients.commands import Chat
from herma.clients.link import Ask, Json
from herma.clients.terminal.view import View

LOOK_AGAIN_SECONDS = 0.1


class _Ending(NamedTuple):
    """With neither a reply nor an error, the turn was stopped."""

    reply: str | None = None
    error: str = ""


class Turns:
    """One call at a time listens to events. A steering call does not, as it would get the same ones again."""

    def __init__(self, chat: Chat, view: View, ask: Ask) -> None:
        self.background: set[str] = set()
        """The tasks of the commands that go on after their turn."""
        self._chat = chat
        self._view = view
        self._ask = ask
        self._following: asyncio.Task[None] | None = None
        self._steering: deque[tuple[str, asyncio.Task[_Ending]]] = deque()
        self._has_events = False

    @property
    def is_running(self) -> bool:
        return bool(self._following and not self._following.done())

    def send(self, message: str) -> None:
        link, conversation = self._chat.link, self._chat.conversation
        self._chat.unconfirmed = ""
        if self.is_running:
            steering = asyncio.create_task(_ending(link.chat(message, conversation, ask=self._ask)))
            self._steering.append((message, steering))
        else:
            turn = link.chat(message, conversation, agent=self._chat.agent, on_event=self._on_event, ask=self._ask)
            self._following = asyncio.create_task(self._follow(turn, message))

    async def rejoin(self) -> None:
        """Follow the conversation's turn, if one is still at work, and its background commands."""
        for each in await self._chat.link.read("herma://tasks"):
            if (each["kind"], each["conversation"], each["state"]) == ("command", self._chat.conversation, "running"):
                self.background.add(each["id"])
        if task := await self._running_task():
            self._following = asyncio.create_task(self._follow(self._rest_of(task), ""))

    async def stop(self) -> None:
        """Asks until the turn is over, because a stop can overtake the message that starts it."""
        while self._following and not self._following.done():
            await self._chat.link.call("conversation_stop", {"conversation": self._chat.conversation})
            await asyncio.wait([self._following], timeout=LOOK_AGAIN_SECONDS)

    def abandon(self) -> None:
        """Stop listening to a server that does not answer."""
        if self._following and self._following.cancel():
            while self._steering:
                self._steering.pop()[1].cancel()
            self._view.end_turn(None)
            self._view.error("Herma has not confirmed the stop, so the turn may still be running.")

    async def _follow(self, turn: Awaitable[str | None], message: str) -> None:
        shown = self._show(await _ending(turn), message)
        while self._steering:
            message, steering = self._steering[0]
            # A message that came too late to steer has started a turn of its own.
            with suppress(HermaError):  # where tasks cannot be listed, the reply is shown without its progress
                while not (await asyncio.wait([steering], timeout=LOOK_AGAIN_SECONDS))[0]:
                    if task := await self._running_task():
                        shown = self._show(await _ending(self._rest_of(task)), message)
                        break
            if (ending := await steering) != shown:
                shown = self._show(ending, message)
            self._steering.popleft()

    async def _running_task(self) -> str | None:
        for task in await self._chat.link.read("herma://tasks"):
            if (task["kind"], task["conversation"]) == ("turn", self._chat.conversation):
                return str(task["id"]) if task["state"] in ("running", "waiting") else None
        return None

    async def _rest_of(self, task: str) -> str | None:
        return await self._chat.link.follow(task, on_event=self._on_event, ask=self._ask)

    def _on_event(self, event: Json) -> None:
        self._has_events = True
        if event["type"] == "background":
            self.background.add(event["task"])
        self._view.on_event(event)

    def _show(self, ending: _Ending, message: str) -> _Ending:
        self._view.end_turn(ending.reply)
        if ending.error:
            self._chat.unconfirmed = "" if self._has_events else message
            self._view.error(f"{ending.error} /retry tries again.")
        elif ending.reply is None:
            self._view.say("Stopped.", "yellow")
        self._has_events = False
        return ending


async def _ending(turn: Awaitable[str | None]) -> _Ending:
    try:
        return _Ending(await turn)
    except (HermaError, OSError) as error:
        return _Ending(error=str(error))
