"""The terminal chat: it decides what each line and key does."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from prompt_toolkit.application import run_in_terminal

from herma import HermaError, __version__
from herma.clients import commands
from herma.clients.commands import COMMANDS, Chat, Command, Outcome
from herma.clients.link import Link
from herma.clients.terminal.completion import CommandCompleter
from herma.clients.terminal.history import PrivateHistory
from herma.clients.terminal.news import watch_news
from herma.clients.terminal.screen import Screen
from herma.clients.terminal.turns import Turns
from herma.clients.terminal.view import View

LEAVE_SECONDS = 3
KEYS = "Enter sends, and steers a running turn. Alt-Enter or Ctrl-J adds a line.\nCtrl-C stops the turn. Ctrl-D leaves."


@dataclass(frozen=True)
class Local:
    """What only the daemon's own machine can do. Both functions block, so they run in a thread."""

    start_daemon: Callable[[], object]
    """The link itself starts none, so that a chat which is only open does not undo `herma stop`."""
    pick_model: Callable[[], object]


class Terminal:
    def __init__(self, link: Link, history: PrivateHistory, local: Local | None, agent: str = "") -> None:
        own = {
            "model": replace(COMMANDS["model"], run=self._model),
            "help": replace(COMMANDS["help"], run=self._help),
            "quit": Command(self._quit, "Leave"),
        }
        self._chat = Chat(link, COMMANDS | own, agent=agent)
        self._local = local
        self._view = View()
        self._screen = Screen(self._view, self, CommandCompleter(self._chat), history)
        self._turns = Turns(self._chat, self._view, self._screen.ask)
        self._in_order = asyncio.Lock()
        self._jobs: set[asyncio.Task[None]] = set()
        self._stopping: asyncio.Task[None] | None = None
        self._used: set[str] = set()

    async def run(self, resume: str | None) -> None:
        self._view.say(f"Herma {__version__} · /help lists the commands", "dim")
        news = asyncio.create_task(watch_news(self._chat, self._turns.background, self.activity, self._announce))
        await self._screen.app.run_async(pre_run=lambda: self._queue(self._open(resume)))
        news.cancel()
        with suppress(HermaError, TimeoutError):
            await asyncio.wait_for(self._turns.stop(), LEAVE_SECONDS)
        self._turns.abandon()
        if self._chat.conversation in self._used:
            self._view.say(f"To go on: herma --resume {self._chat.conversation}", "dim")
        self._screen.flush()

    def activity(self) -> str:
        if self._stopping and not self._stopping.done():
            return "Stopping"
        return "Working" if self._turns.is_running else "Waiting" if self._jobs else ""

    def submit(self, text: str) -> None:
        self._view.user(text)
        if text == "/stop" and self._turns.is_running:
            self.interrupt()
        else:
            self._queue(self._obey(text))

    def interrupt(self) -> None:
        for job in self._jobs:
            job.cancel()
        if self._stopping and self._stopping.cancel():
            self._turns.abandon()
        elif self._turns.is_running:
            self._stopping = asyncio.create_task(self._reporting(self._turns.stop()))

    def leave(self) -> None:
        if not self._screen.app.is_done:
            self._screen.app.exit()

    def _announce(self, heading: str, text: str) -> None:
        self._view.say(heading, "yellow")
        self._view.reply(text)
        self._screen.app.invalidate()

    def _queue(self, work: Coroutine[Any, Any, None]) -> None:
        async def in_order() -> None:
            async with self._in_order:
                await self._reporting(work)

        self._jobs.add(job := asyncio.create_task(in_order()))
        job.add_done_callback(self._jobs.discard)
        job.add_done_callback(lambda _: work.close())  # it may be cancelled before its turn

    async def _reporting(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except (HermaError, OSError) as error:
            self._view.error(str(error))

    async def _wake(self) -> None:
        if self._local:
            await asyncio.to_thread(self._local.start_daemon)

    async def _open(self, resume: str | None) -> None:
        await self._wake()
        if resume is not None:
            await self._reporting(self._carry_out(commands.resume_at_start, resume))
        if name := (await self._chat.link.call("model_get"))["model"]:
            self._view.say(f"The model is {name}.", "dim")
        else:
            await self._carry_out(self._model, "")

    async def _obey(self, text: str) -> None:
        if self._stopping:  # or the stop might end the turn that this line starts
            await asyncio.wait([self._stopping])
        parsed = commands.parse(text, self._chat.commands)
        if not parsed or parsed[0] not in ("help", "quit"):
            self._chat.unconfirmed = self._chat.unconfirmed if parsed else text  # for /retry, if no daemon can start
            await self._wake()
        if not parsed:
            return self._send(text)
        name, argument = parsed
        command = self._chat.commands[name]
        if command.running_turn == "must end first" and self._turns.is_running:
            raise HermaError(f"A turn is running. Stop it with Ctrl-C, or let it end, before /{name}.")
        if command.running_turn == "is stopped":
            await self._turns.stop()
        return await self._carry_out(command.run, argument)

    async def _carry_out(self, run: commands.Run, argument: str) -> None:
        outcome = await run(self._chat, argument)
        for message in outcome.messages:
            (self._view.user if message["role"] == "user" else self._view.reply)(message["text"])
        if outcome.text:
            self._view.say(outcome.text)
        if outcome.draft:
            self._screen.offer(outcome.draft)
        if outcome.send:
            self._view.user(outcome.send)
            self._send(outcome.send)
        if outcome.messages:
            self._used.add(self._chat.conversation)
            await self._turns.rejoin()

    def _send(self, message: str) -> None:
        self._used.add(self._chat.conversation)
        self._turns.send(message)

    async def _model(self, chat: Chat, name: str) -> Outcome:
        if name or not self._local or self._turns.is_running:
            return await commands.model(chat, name)
        self._screen.flush()
        await run_in_terminal(self._local.pick_model, in_executor=True)
        is_set = (await chat.link.call("model_get"))["model"]
        return Outcome("" if is_set else "Chat needs a model. /model opens the list again.")

    async def _help(self, chat: Chat, argument: str) -> Outcome:
        return Outcome(f"{(await commands.show_help(chat, argument)).text}\n\n{KEYS}")

    async def _quit(self, chat: Chat, argument: str) -> Outcome:
        self.leave()
        return Outcome()
