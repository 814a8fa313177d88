"""Readers for other programs' history. Each yields `Message`s, and `batches.py` readies those for the store."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from herma.resources.imports import Thread
from herma.tools.recalling import command_recalls
from herma.tools.tool import describe_call

MAX_LINE_BYTES = 32 * 2**20


class Message(NamedTuple):
    thread: Thread
    role: str
    text: str
    time: float | None = None
    ref: str | None = None
    author: str = ""
    """For a tool's result, the tool; for a fact, its kind."""
    action: str = ""
    entry: int = 0
    """In an export, the row that it came from, so that the same home does not take it in again."""
    relays: str = ""
    """The outside content that it may repeat."""
    mark: tuple[int, int] | None = None
    """In an export, the group and mark that it was imported under, as its text, time or name may since differ."""


def subagents_name(parent: object, own: str) -> str:
    """Under that of the session that started it, if one did, with which it is then forgotten."""
    return f"{parent}/{own}" if parent and parent != own else own


def text_in(content: Any) -> str:
    """The text of a message, whether it is plain or in parts. Images and reasoning are left out."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_in, content)))
    if isinstance(content, dict):
        return text_in(content.get("text") or content.get("content") if content.get("type") != "tool_result" else "")
    return content if isinstance(content, str) else ""


def call_as_action(name: str, arguments: Any) -> str:
    """Empty for a call of Herma itself: that is stored already, and memory must not learn from its own answers."""
    with suppress(ValueError, TypeError):
        arguments = json.loads(arguments)
    if not isinstance(arguments, dict):
        arguments = {"input": arguments} if arguments else {}
    is_own = name.startswith(("mcp__herma__", "mcp_herma_", "herma__")) or arguments.get("server") == "herma"
    is_own |= command_recalls(str(arguments.get("command") or arguments.get("cmd")))
    is_own |= str(arguments.get("file_path")).endswith((".herma/MEMORY.md", ".herma/USER.md"))
    return "" if is_own or "tools.mcp__herma__" in str(arguments.get("input")) else describe_call(name, arguments)
