"""From the planner's messages to OpenAI's."""

import json
from collections.abc import Iterable
from typing import Any

from herma.clients.planner.history import for_model
from herma.clients.planner.models.calls import arguments_text
from herma.clients.planner.models.messages import Message, ToolSchema

Json = dict[str, Any]
_WIDE_WINDOW = 1_000_000


def openai_tools(schemas: Iterable[ToolSchema]) -> list[Json]:
    return [{"type": "function", "function": vars(schema)} for schema in schemas]


def as_seen(history: list[Message]) -> list[Message]:
    """What the model saw and wrote: each call is followed by exactly one result, clipped as it was for the model."""
    return for_model(history, _WIDE_WINDOW)


def openai_message(message: Message, *, has_object_arguments: bool = False) -> Json:
    shaped = {"role": message["role"], "content": message["content"]}
    if message["role"] == "tool":
        shaped["tool_call_id"] = message["tool_call_id"]
    if reasoning := reasoning_of(message):
        shaped["reasoning_content"] = reasoning
    for call in message.get("tool_calls", ()):
        text = arguments_text(call)
        arguments = json.loads(text, parse_constant=str) if has_object_arguments else text  # a NaN would spoil the line
        function = {"name": call["name"], "arguments": arguments}
        shaped.setdefault("tool_calls", []).append({"id": call["id"], "type": "function", "function": function})
    return shaped


def reasoning_of(message: Message) -> str:
    """Each provider keeps it in a place of its own."""
    thinking = "\n".join(block.get("thinking", "") for block in message.get("blocks", ()))
    return str(message.get("reasoning_content") or message.get("reasoning") or thinking).strip()
