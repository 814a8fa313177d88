"""Where servers differ: what is known beforehand, and what their refusals teach."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from herma.clients.planner.models.failures import Refusal
from herma.clients.planner.models.providers import Endpoint

CLAUDE_OUTPUT_TOKENS = 32_000  # its API has no default


@dataclass(frozen=True)
class Dialect:
    output_limit: int | None = None
    output_field: str = "max_tokens"
    asks_for_usage: bool = True
    reasoning_content: Literal["own", "always", "never"] = "own"
    """Which assistant messages carry it. With `own`, a model gets back what it sent itself."""
    text_calls: bool = False
    cache_marks: bool = False
    short_ids: bool = False
    alternating_roles: bool = False
    signed_calls: bool = False
    reasoning_off: bool = False
    # These two hold for one request only.
    affordable: int | None = None
    drops_thinking: bool = False

    @classmethod
    def of(cls, endpoint: Endpoint) -> Self:
        model = endpoint.model.lower()
        is_hermes = endpoint.vendor == "nous" and "hermes" in model
        is_claude = endpoint.api == "anthropic"
        return cls(
            output_limit=endpoint.max_output_tokens or (CLAUDE_OUTPUT_TOKENS if is_claude else None),
            cache_marks=endpoint.vendor in ("openrouter", "nous") and "claude" in model,
            text_calls=endpoint.tool_calls == "text" if endpoint.tool_calls else is_hermes,
            **({} if is_claude else _KNOWN.get(endpoint.vendor, {})),
        )

    def after(self, refusal: Refusal, endpoint: Endpoint) -> Self:
        """The dialect that the refusal asks for, or the same one."""
        if not self.affordable and (size := re.search(r"can only afford (\d{1,9})", refusal.text)):
            return replace(self, affordable=int(size[1]))
        if refusal.status not in (400, 404, 422, 500):
            return self
        if most := re.search(r"max_tokens: \d+ > (\d{1,9})|supports at most (\d{1,9}) completion tokens", refusal.text):
            return replace(self, output_limit=int(most[1] or most[2]))
        changes = next((lesson for sign, lesson in _LESSONS if re.search(sign, refusal.text, re.I)), {})
        return self if "text_calls" in changes and endpoint.tool_calls == "native" else replace(self, **changes)

    def losses_since(self, earlier: Self) -> str:
        """What the user should know about a change."""
        if self.text_calls and not earlier.text_calls:
            return "has no tool calling, so its tools are described in the prompt"
        if self.reasoning_off and not earlier.reasoning_off:
            return "takes tools on this API only with its reasoning turned off"
        return ""


_KNOWN: dict[str, dict[str, Any]] = {
    "openai": {"output_field": "max_completion_tokens"},
    "gemini": {"signed_calls": True},
    "deepseek": {"reasoning_content": "always"},
    "mistral": {"reasoning_content": "never", "asks_for_usage": False, "short_ids": True, "alternating_roles": True},
    "cerebras": {"reasoning_content": "never", "output_field": "max_completion_tokens"},
    "groq": {"reasoning_content": "never", "output_field": "max_completion_tokens"},
}

_LESSONS: list[tuple[str, dict[str, Any]]] = [
    (
        r"reasoning_content.{0,80}(passed back|missing|required)|missing.{0,20}reasoning_content",
        {"reasoning_content": "always"},
    ),
    (r"reasoning_content", {"reasoning_content": "never"}),
    (r"invalid .?signature.? in .?thinking|thinking.{0,60}cannot be modified", {"drops_thinking": True}),
    (r"stream_options", {"asks_for_usage": False}),
    (r"use .max_completion_tokens", {"output_field": "max_completion_tokens"}),
    (r"reasoning_effort to .none", {"reasoning_off": True}),
    (r"missing a .?thought_signature", {"signed_calls": True}),
    (r"tool call id.{0,100}length of 9", {"short_ids": True}),
    (r"roles must alternate|unexpected role .user. after role .tool", {"alternating_roles": True}),
    (r"not support tools|support tool use|requires --jinja|--enable-auto-tool-choice", {"text_calls": True}),
]
