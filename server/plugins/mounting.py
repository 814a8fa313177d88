"""A plugin's tool as one of Herma's own, under the same policy."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice
from typing import Any

from mcp import types

from herma.resources.approvals import Question
from herma.resources.disk import replace_file
from herma.resources.rules import Rule
from herma.resources.tasks import Task
from herma.server.plugins.connection import Connection
from herma.tools.backends.base import digest
from herma.tools.tasks import wait_for
from herma.tools.tool import OUTSIDE, PICTURES, Arguments, Call, Picture, Tool, start_of

MAX_DESCRIPTION_CHARACTERS, MAX_RESULT_CHARACTERS = 1500, 2_000_000
COMPARED_VALUES = 100
Connect = Callable[[], Awaitable[Connection]]


def prefix_of(plugin: str) -> str:
    return re.sub(r"\W", "_", plugin) + "__"


def place_of(plugin: str) -> str:
    """What its rules and audit lines have in place of a backend."""
    return f"plugin {plugin}"


def mount(plugin: str, connect: Connect, tools: list[types.Tool]) -> list[Tool]:
    """Names become identifiers, for scripts. Those that would then be alike get an ending that tells them apart."""
    plain = {tool.name: re.sub(r"[^A-Za-z0-9_]", "_", tool.name) for tool in tools}
    counts = Counter(plain.values())
    names = {
        own: f"{name}_{digest(own)[:6]}" if counts[name] > 1 and name != own else name for own, name in plain.items()
    }
    return [_mounted(plugin, connect, tool, prefix_of(plugin) + names[tool.name]) for tool in tools]


def _mounted(plugin: str, connect: Connect, listed: types.Tool, name: str) -> Tool:
    source = place_of(plugin)
    only_reads = bool(listed.annotations and listed.annotations.read_only_hint)

    async def function(call: Call, /, **arguments: Any) -> dict[str, Any]:
        pictures: list[Picture] = []

        async def work(task: Task) -> None:
            result = await (await connect()).call(listed.name, arguments)
            text = start_of(_text_of(result), MAX_RESULT_CHARACTERS)
            task.output, task.outside = call.store.mask(text), source
            task.note = "The plugin reports an error." if result.is_error else ""
            images = [part for part in result.content if isinstance(part, types.ImageContent)]
            pictures.extend({"mime": image.mime_type, "data": image.data} for image in images)
            if pictures and task.is_stored:  # the call has returned, so `task` must bring them
                await asyncio.to_thread(replace_file, call.store.tasks.output_path(task), json.dumps(pictures).encode())
            task.is_stored |= len(task.output) > call.caller.page_bytes

        task = call.store.tasks.start(call.caller, "plugin", name, work)
        task.parent = call.caller.turn
        if unfinished := await wait_for(call, task):
            return dict(unfinished)
        end = call.caller.page_bytes
        result: dict[str, Any] = {OUTSIDE: source, "error" if task.note else "text": task.output[:end]}
        if len(task.output) > end:
            result["note"] = f'Read on with task(id="{task.id}", offset={end}).'
        return result | {PICTURES: pictures} if pictures else result

    async def ask(call: Call, arguments: Arguments) -> Question:
        text = f"Call {listed.name} of the plugin {plugin}?\n{start_of(json.dumps(arguments, ensure_ascii=False))}"
        return Question(text, source, (Rule(source, "command", listed.name),))

    function.__name__, function.__doc__ = name, (listed.description or listed.title or "")[:MAX_DESCRIPTION_CHARACTERS]
    return Tool(
        function,
        "exec",  # it runs as the owner, with the owner's keys
        "reads" if only_reads else "changes",
        open_world=True,
        asks=None if only_reads else ask,
        remembered="call only",
        is_rare=True,
        schema={"type": "object", "properties": {}} | listed.input_schema,
    )


def _text_of(result: types.CallToolResult) -> str:
    parts = []
    for part in result.content:
        if isinstance(part, types.TextContent):
            parts.append(part.text)
        elif isinstance(part, types.EmbeddedResource):
            parts.append(getattr(part.resource, "text", f"[The binary resource {part.resource.uri} is left out.]"))
        elif isinstance(part, types.ResourceLink):
            parts.append(f"{part.name}: {part.uri}")
        elif isinstance(part, types.AudioContent):
            parts.append("[A sound is left out.]")
    text, data = "\n".join(parts), result.structured_content
    values = islice(_values_in(data), COMPARED_VALUES)
    # A server should give its data as text too, but some only sum it up there.
    is_prose = all(part.type == "text" for part in result.content) and not text.startswith(("{", "["))
    if data is not None and is_prose and not (text and all(value in text for value in values)):
        return "\n".join([*parts, json.dumps(data, ensure_ascii=False)])
    return text


def _values_in(data: object) -> Iterator[str]:
    if isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _values_in(each)
    elif type(data) in (str, int, float):
        yield str(data)
