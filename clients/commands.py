"""The slash commands, defined once for every chat client. A command returns what to show, and shows nothing."""

import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from difflib import get_close_matches
from itertools import takewhile
from typing import Literal
from urllib.parse import quote

from herma import HermaError
from herma.clients.jobs import jobs_table
from herma.clients.link import Json, Link
from herma.clients.tables import table, usage_table

LISTED_CONVERSATIONS = 10
RECALLED_MESSAGES = 4
GO_ON = "Go on from where you stopped."


def _new_id() -> str:
    return os.urandom(5).hex()


@dataclass
class Chat:
    """One person's place in Herma."""

    link: Link
    commands: Mapping[str, "Command"]
    conversation: str = field(default_factory=_new_id)
    agent: str = ""
    """Who of the roster answers, if not Herma itself."""
    unconfirmed: str = ""
    """The last message, if sending it failed with no sign that it arrived."""
    speaks: bool = False
    """Whether replies also come as voice memos."""

    async def transcript(self, conversation: str) -> list[Json]:
        return list(await self.link.read(f"herma://conversations/{quote(conversation, safe='')}"))


@dataclass(frozen=True)
class Outcome:
    text: str = ""
    """Plain text to show."""
    messages: Sequence[Json] = ()
    """Earlier messages to show, each with a `role` and a `text`."""
    send: str = ""
    """A message to send, as if it had been typed."""
    draft: str = ""
    """A message to offer for editing."""


Run = Callable[[Chat, str], Awaitable[Outcome]]


@dataclass(frozen=True)
class Command:
    run: Run
    description: str
    argument: str = ""
    running_turn: Literal["goes on", "is stopped", "must end first"] = "goes on"


def parse(text: str, commands: Mapping[str, Command]) -> tuple[str, str] | None:
    """A command's name and argument, or None for a message, which may well start with a path."""
    if not (found := re.fullmatch(r"/([\w?-]{0,40})(?:\s+(.*))?", text, re.DOTALL)):
        return None
    name, argument = found[1].lower(), (found[2] or "").strip()
    if name in commands:
        if argument and not commands[name].argument:
            raise HermaError(f"/{name} takes no argument. To send this as a message, put it in quotes.")
        return name, argument
    if name and os.path.exists(f"/{found[1]}"):
        return None
    close = [each for each in commands if name and each.startswith(name)] or get_close_matches(name, commands, n=1)
    advice = f"Did you mean /{' or /'.join(close)}?" if close else "/help lists the commands."
    raise HermaError(f"There is no command /{name}. {advice}")


async def new(chat: Chat, argument: str) -> Outcome:
    chat.conversation, chat.unconfirmed = _new_id(), ""
    return Outcome("Started a new conversation.")


async def resume(chat: Chat, wanted: str) -> Outcome:
    recent = await chat.link.read("herma://conversations")
    if not wanted:
        rows = [[each["id"], _when(each["updated"]), each["title"][:48]] for each in recent[:LISTED_CONVERSATIONS]]
        if not rows:
            return Outcome("There are no conversations yet.")
        return Outcome(f"{table(['id', 'last used', 'about'], rows)}\n/resume ID goes on with one.")
    begin_alike = [each["id"] for each in recent if each["id"].startswith(wanted)]
    if len(begin_alike) > 1 and wanted not in begin_alike:
        raise HermaError(f"Several ids start with {wanted!r}: {', '.join(begin_alike[:LISTED_CONVERSATIONS])}.")
    conversation = begin_alike[0] if len(begin_alike) == 1 else wanted
    spoken = [each for each in await chat.transcript(conversation) if each["role"] in ("user", "assistant")]
    chat.conversation, chat.unconfirmed = conversation, ""
    return Outcome(f"Resumed conversation {conversation}.", messages=spoken[-RECALLED_MESSAGES:])


async def resume_at_start(chat: Chat, wanted: str) -> Outcome:
    """Like /resume, but with no id it takes the last conversation that was not captured from an editor."""
    recent = await chat.link.read("herma://conversations")
    own = (each["id"] for each in recent if each["source"] not in ("claude-code", "codex"))
    return await resume(chat, wanted or next(own, ""))


async def retry(chat: Chat, argument: str) -> Outcome:
    """A turn that broke off after its tools had run goes on, since starting it again would repeat them."""
    steps = list(takewhile(lambda each: each["role"] != "user", await _newest_first(chat)))
    has_run_tools = not chat.unconfirmed and any(each["role"] == "tool" for each in steps)
    return Outcome(send=GO_ON if has_run_tools and not _is_answer(steps[0]) else await _take_back(chat))


def _is_answer(message: Json) -> bool:
    return not (message["role"] == "tool" or message.get("has_calls") or message["text"].endswith("[stopped here]"))


async def undo(chat: Chat, argument: str) -> Outcome:
    return Outcome("Took back your last message. What its tools did stays done.", draft=await _take_back(chat))


async def rollback(chat: Chat, argument: str) -> Outcome:
    result = await chat.link.call("conversation_rollback", {"conversation": chat.conversation})
    lines = [f"{verb.capitalize()} {name}" for verb in ("restored", "removed", "left") for name in result[verb]]
    return Outcome("\n".join(lines) or "The file tools have changed nothing that can be rolled back.")


async def _take_back(chat: Chat) -> str:
    # Undoing a message that never arrived would take back the one before it.
    message, last = chat.unconfirmed, (await _newest_first(chat))[:1]
    if not message or any((each["role"], each["text"]) == ("user", message) for each in last):
        message = (await chat.link.call("conversation_undo", {"conversation": chat.conversation}))["message"]
    chat.unconfirmed = ""
    return message


async def _newest_first(chat: Chat) -> list[Json]:
    with suppress(HermaError):  # the conversation was never made, or cannot be read
        return (await chat.transcript(chat.conversation))[::-1]
    return []


async def model(chat: Chat, name: str) -> Outcome:
    if name:
        return Outcome(f"The model is now {(await chat.link.call('model_set', {'model': name}))['model']}.")
    if current := (await chat.link.call("model_get"))["model"]:
        return Outcome(f"The model is {current}. /model PROVIDER/MODEL switches it.")
    return Outcome("No model is set. Run `herma model` on the machine where Herma runs.")


async def search(chat: Chat, query: str) -> Outcome:
    if not query:
        raise HermaError("Say what to look for, as in /search backup schedule.")
    found = [
        f"{_when(hit['time'])}  {hit['role']}  {hit.get('conversation', '')}\n  {' '.join(hit['text'].split())[:230]}"
        for hit in (await chat.link.call("memory_search", {"query": query}))["hits"]
    ]
    return Outcome("\n".join(found) or "Nothing was found.")


async def learn(chat: Chat, focus: str) -> Outcome:
    return Outcome((await chat.link.call("skill_learn", {"conversation": chat.conversation, "focus": focus}))["text"])


async def usage(chat: Chat, days: str) -> Outcome:
    return Outcome(usage_table((await chat.link.call("usage", {"days": days} if days else {}))["usage"]))


async def jobs(chat: Chat, argument: str) -> Outcome:
    return Outcome(jobs_table((await chat.link.call("cron_list"))["jobs"]))


async def stop(chat: Chat, argument: str) -> Outcome:
    result = await chat.link.call("conversation_stop", {"conversation": chat.conversation})
    return Outcome("Stopped." if result["stopped"] else "Nothing is running.")


async def agent(chat: Chat, name: str) -> Outcome:
    names = ["herma", *(each["name"] for each in await chat.link.read("herma://agents"))]
    if not name:
        return Outcome(f"There are: {', '.join(names)}. /agent NAME has one answer here.")
    if not (found := [each for each in names if _letters(each) == _letters(name)]):
        raise HermaError(f"There is no agent {name!r}. There are: {', '.join(names)}.")
    chat.agent = found[0]
    return Outcome(f"From now on {found[0]} answers here.")


async def voice(chat: Chat, wanted: str) -> Outcome:
    if wanted.lower() not in ("on", "off", ""):
        raise HermaError("Say /voice on or /voice off.")
    chat.speaks = wanted.lower() == "on" if wanted else not chat.speaks
    return Outcome("Replies now also come as voice memos." if chat.speaks else "Replies now come as text only.")


async def show_help(chat: Chat, argument: str) -> Outcome:
    rows = [[f"/{name} {command.argument}", command.description] for name, command in chat.commands.items()]
    return Outcome(table(rows[0], rows[1:]))


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _when(iso_time: str) -> str:
    return f"{datetime.fromisoformat(iso_time).astimezone():%Y-%m-%d %H:%M}"


COMMANDS = {
    "new": Command(new, "Start a new conversation", running_turn="must end first"),
    "resume": Command(resume, "List conversations, or go on with one", "[ID]", running_turn="must end first"),
    "retry": Command(retry, "Try the last message again, or finish its turn", running_turn="is stopped"),
    "undo": Command(undo, "Take back your last message", running_turn="is stopped"),
    "rollback": Command(rollback, "Undo the last turn's file changes", running_turn="is stopped"),
    "model": Command(model, "Show or switch the model", "[NAME]"),
    "search": Command(search, "Search memory and past conversations", "WORDS"),
    "learn": Command(learn, "Make a skill of this conversation", "[WHAT]", running_turn="must end first"),
    "usage": Command(usage, "Show tokens and cost", "[DAYS]"),
    "jobs": Command(jobs, "List the scheduled jobs"),
    "stop": Command(stop, "Stop the running turn"),
    "help": Command(show_help, "List the commands"),
}
CHAT_COMMANDS = COMMANDS | {
    "agent": Command(agent, "List the agents, or have one answer here", "[NAME]"),
    "voice": Command(voice, "Also answer by voice, or stop that", "[on|off]"),
}
"""Those of the chat apps."""
