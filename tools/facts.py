"""The tools that change what Herma knows."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, NotRequired

from typing_extensions import TypedDict

from herma import HermaError
from herma.resources import forget
from herma.resources.conversations import FORGOTTEN
from herma.resources.fact_rows import Kind
from herma.resources.facts import FactScope
from herma.resources.secrets import MASK
from herma.skills import versions
from herma.tools.execution.commands import Command
from herma.tools.tool import Arguments, Call, Tool, about, wish_of

MAX_FACT_CHARACTERS = 20_000
RESET_SECONDS = 30
_DROP_STATE = 'builtin echo >|"$__herma_state.owner"; command rm -f "$__herma_state"; builtin exit'
_MASKED = f"A part of it looked like a password or key, and {MASK} stands in its place. Save where to find it instead."
_OUT_OF_REACH = (
    "Out of reach: the same thing in other words, such as a model's paraphrase or the message that a fact came "
    "from; other facts; skills; backups, exports and imported originals; and what a client or a model's "
    "provider has kept."
)


class Saved(TypedDict):
    id: str
    note: NotRequired[str]


class Forgotten(TypedDict):
    facts: int
    messages: int
    note: str


async def memory_save(
    call: Call,
    text: Annotated[str, about("One fact that stands on its own", max_length=MAX_FACT_CHARACTERS)],
    replaces: Annotated[str, about("The id of a fact that this outdates")] = "",
    scope: Annotated[FactScope, about("`project`: true only in this folder")] = "user",
    kind: Annotated[Kind, about("`user`: who they are or what they prefer")] = "memory",
) -> Saved:
    """Remember a lasting fact, preference or decision."""
    saved = await call.store.facts.save(call.caller, text, replaces, scope, kind)
    is_masked = call.store.mask(text) != text
    notes = " ".join(filter(None, [_MASKED * is_masked, call.store.files.problem(call.caller)]))
    return {"id": saved, "note": f"It is saved. {notes}"} if notes else {"id": saved}


async def memory_forget(call: Call, id: Annotated[str, about("A hit's id, or a conversation's name")]) -> Forgotten:
    """Erase (delete) a fact, message or conversation from memory, for good."""
    target = await forget.find(call.store, call.caller, id)
    traces, shells = await asyncio.shield(forget.forget(call.store, call.caller, target))
    rows, notes = traces.rows, [_OUT_OF_REACH]
    if traces.redacted:
        notes.insert(0, f"Its words were also cut from other messages: {len(traces.redacted)}.")
    notes += [await _reset_shell(call, shell) for shell in shells if shell.backend in call.services.machines.names()]
    if problem := call.store.files.problem(call.caller):
        notes.append(f"A file may still hold it. {problem}")
    if call.caller.is_owner and await call.store.database.rows("SELECT 1 FROM honcho_sessions LIMIT 1"):
        notes.append("Honcho is asked to delete the sessions that held it, but may keep what it concluded.")
    holding = partial(versions.holding, conversation=target.name, quotes=traces.quotes)
    if call.caller.is_owner and (skills := await call.store.database.read(holding)):
        notes.append(f"These skills may hold it: {', '.join(skills)}. `herma skills remove NAME --erase` deletes one.")
    facts = sum(row["role"] == "fact" for row in rows)
    return {"facts": facts, "messages": len(rows) - facts, "note": " ".join(dict.fromkeys(notes))}


async def _reset_shell(call: Call, shell: forget.Shell) -> str:
    """A command that held it may have left it in a variable, a function or an alias."""
    caller = replace(call.caller, name=shell.caller, conversation=shell.conversation, project=Path(shell.project))
    with suppress(HermaError):
        command = Command(_DROP_STATE, call.services.machines.get(shell.backend), wish_of(caller), RESET_SECONDS)
        task = call.services.commands.start(caller, command, background=False)
        task.conversation = FORGOTTEN  # if it is slow, it gets a row
        await call.follow(task)
        if task.exit_code == 0:
            return "The shell that had it was reset, with its folder and variables."
    return f"A shell on {shell.backend} could not be reached in time, and may still have it in a variable."


async def _ask_to_forget(call: Call, arguments: Arguments) -> str:
    target = await forget.find(call.store, call.caller, arguments["id"])
    return f"Forget {arguments['id']} for good?\n{target.preview}"


TOOLS = [
    Tool(memory_save, "write", "adds", remembered="call only"),
    Tool(memory_forget, "write", "changes", asks=_ask_to_forget, remembered="call only", is_rare=True),
]
