"""OpenAI's Chat Completions API, as the many servers that copy it speak it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from herma.clients.planner.models.calls import RawCall, arguments_text, portable_id
from herma.clients.planner.models.failures import Refusal
from herma.clients.planner.models.messages import Json, Message, Request, merged
from herma.clients.planner.models.wire import CACHE_MARK, Wire, tokens

# Google's stated stand-in, for a call that another model made.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_FINISHES = {"model_length": "length", "max_tokens": "length"}
_FAILED_FINISHES = ("error", "abort", "insufficient_system_resource")


@dataclass
class ChatCompletions(Wire):
    path = "/chat/completions"
    reads_text_calls = True

    _reasoning_field: str = "reasoning"
    _details: list[tuple[Json, list[str]]] = field(default_factory=list)
    _extra_content: Any = None
    _by_index: dict[int | None, RawCall] = field(default_factory=dict)
    _by_id: dict[tuple[int | None, str], RawCall] = field(default_factory=dict)

    def shape(self, request: Request) -> Json:
        dialect, sent_ids = self.dialect, dict[str, str]()
        messages = [{"role": "system", "content": request.system}]
        messages += [self._message(message, sent_ids) for message in _with_pictures_moved(request.messages)]
        if dialect.alternating_roles:
            messages = _alternating(messages)
        messages = list(map(_in_parts, messages))
        if dialect.cache_marks:
            _mark_for_cache(messages)
        body: Json = {"messages": messages}
        if request.tools:
            body["tools"] = [{"type": "function", "function": vars(tool)} for tool in request.tools]
            if dialect.reasoning_off:
                body["reasoning_effort"] = "none"
        if dialect.asks_for_usage:
            body["stream_options"] = {"include_usage": True}
        return body

    def _message(self, message: Message, sent_ids: dict[str, str]) -> Json:
        shaped = {"role": message["role"], "content": message["content"]}
        if message["role"] == "user":
            shaped["pictures"] = message.get("pictures", ())
        if message["role"] == "tool":
            shaped["tool_call_id"] = sent_ids[message["tool_call_id"]]
        if message["role"] != "assistant":
            return shaped
        dialect, is_own = self.dialect, self.is_own(message)
        if is_own:
            shaped |= {key: message[key] for key in ("reasoning_details", "extra_content") if message.get(key)}
        if dialect.reasoning_content == "always":
            shaped["reasoning_content"] = message.get("reasoning_content") or message.get("reasoning") or " "
        elif dialect.reasoning_content == "own" and is_own and "reasoning_content" in message:
            shaped["reasoning_content"] = message["reasoning_content"]
        for position, call in enumerate(message.get("tool_calls", ())):
            keeps_id = is_own and not dialect.short_ids
            sent_ids[call["id"]] = call["id"] if keeps_id else portable_id(call["id"], is_short=dialect.short_ids)
            function = {"name": call["name"], "arguments": arguments_text(call)}
            sent = {"id": sent_ids[call["id"]], "type": "function", "function": function}
            if is_own and "extra_content" in call:
                sent["extra_content"] = call["extra_content"]
            elif dialect.signed_calls and position == 0:
                sent["extra_content"] = _NO_SIGNATURE
            shaped.setdefault("tool_calls", []).append(sent)
        return shaped

    def take(self, event: Json) -> str:
        groq = event.get("x_groq") or {}
        if counts := event.get("usage") or groq.get("usage"):
            self._count(counts)
        choice = (event.get("choices") or [{}])[0]
        finish = choice.get("finish_reason")
        if error := event.get("error") or choice.get("error") or groq.get("error"):
            raise Refusal(json.dumps({"error": error}))
        if event.get("object") == "error":
            raise Refusal(json.dumps(event))
        if finish in _FAILED_FINISHES or "MALFORMED" in (finish or ""):
            raise Refusal(f"the reply stopped with the reason {finish}")
        if finish:
            self.finish = _FINISHES.get(finish, finish)
        delta = choice.get("delta") or choice.get("message") or {}  # a message, from a server that does not stream
        if thought := delta.get("reasoning_content") or delta.get("reasoning"):
            self._reasoning_field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
            self.reasoning.append(str(thought))
        for fragment in delta.get("reasoning_details") or ():
            self._add_detail(fragment)
        self._extra_content = delta.get("extra_content") or self._extra_content
        for part in delta.get("tool_calls") or ():
            self._add_to_call(part)
        text = delta.get("content") or delta.get("refusal") or ""
        if not isinstance(text, str):  # Mistral's reasoning models send typed parts
            self.reasoning += [inner.get("text", "") for part in text for inner in part.get("thinking", ())]
            text = "".join(part.get("text", "") for part in text)
        if text:
            self.text.append(text)
        return text

    def _count(self, counts: Json) -> None:
        usage, details = self.counted, counts.get("prompt_tokens_details") or {}
        prompt, total, cost = (
            tokens(counts.get("prompt_tokens")),
            tokens(counts.get("total_tokens")),
            counts.get("cost"),
        )
        usage.cached = tokens(details.get("cached_tokens") or counts.get("prompt_cache_hit_tokens"))
        usage.cache_written = tokens(details.get("cache_write_tokens"))
        usage.fresh = max(prompt - usage.cached, usage.cache_written)
        usage.output = max(tokens(counts.get("completion_tokens")), total - prompt)  # Gemini's thinking is in the total
        usage.cost = cost if isinstance(cost, int | float) and 0 <= cost < 1e6 else None

    def _add_to_call(self, part: Json) -> None:
        """Neither the index nor the id can be trusted alone to say which call a fragment belongs to."""
        function, index, call_id = part.get("function") or {}, part.get("index"), str(part.get("id") or "")
        name, piece = str(function.get("name") or ""), function.get("arguments")
        piece = piece if isinstance(piece, str) else "" if piece is None else json.dumps(piece)
        call = self._by_id.get((index, call_id)) or self._by_index.get(index)
        if call is None and self.calls and piece and not name and not piece.lstrip().startswith("{"):
            call = self.calls[-1]
        if call is None or _starts_another(call, call_id, name, piece):
            self.calls.append(call := RawCall())
        self._by_index[index] = call
        if call_id:
            self._by_id[index, call_id] = call
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name
        call.extra_content = part.get("extra_content") or call.extra_content
        if piece:
            call.pieces.append(piece)

    def _add_detail(self, fragment: Json) -> None:
        """OpenRouter streams each reasoning block in fragments, and wants it back whole."""
        last = self._details[-1][0] if self._details else {}
        is_same = all(last.get(key) == fragment.get(key) for key in ("type", "index"))
        if not (self._details and is_same and "data" not in fragment and not last.get("signature")):
            self._details.append((dict(fragment), []))
        block, pieces = self._details[-1]
        block.update({key: value for key, value in fragment.items() if value})
        pieces.append(fragment.get("text") or fragment.get("summary") or "")

    def keepsakes(self) -> Json:
        details = [
            block | {key: "".join(pieces) for key in ("text", "summary") if key in block}
            for block, pieces in self._details
        ]
        reasoning = {self._reasoning_field: "".join(self.reasoning), "reasoning_details": details}
        return reasoning | {"extra_content": self._extra_content}


def _starts_another(call: RawCall, call_id: str, name: str, piece: str) -> bool:
    if not name or not call.name:
        return False
    has_new_id = bool(call_id and call.id and call_id != call.id)
    if name != call.name:
        return has_new_id or bool(call.pieces) or piece.startswith("{")  # otherwise the name itself comes in pieces
    return has_new_id and piece.lstrip()[:1] in ("", "{")


def _with_pictures_moved(messages: list[Message]) -> Iterator[Message]:
    """Only a user's message can hold pictures, and none may stand between the results of one reply."""
    for role, run in groupby(messages, lambda message: message["role"]):
        yield from (together := list(run))
        if role == "tool" and (results := [result for result in together if result.get("pictures")]):
            sources = ", ".join(result["name"] for result in results)
            text = f"[These pictures are from the results above ({sources}), in order. The user did not send them.]"
            yield {"role": "user", "content": text, "pictures": [each for at in results for each in at["pictures"]]}


def _in_parts(message: Json) -> Json:
    urls = [f"data:{picture['mime']};base64,{picture['data']}" for picture in message.pop("pictures", ())]
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return message | {"content": [*parts, {"type": "text", "text": message["content"]}]} if parts else message


def _alternating(messages: list[Json]) -> list[Json]:
    result = messages[:1]
    for message in messages[1:]:
        if message["role"] == result[-1]["role"] == "user":
            message = merged(result.pop(), message)
        elif message["role"] == "user" and result[-1]["role"] == "tool":
            result.append({"role": "assistant", "content": "(paused)"})
        result.append(message)
    return result


def _mark_for_cache(messages: list[Json]) -> None:
    """Claude caches only up to a mark: here the system prompt, where the last request ended, and the end."""
    replies = [position for position, message in enumerate(messages) if message["role"] == "assistant"]
    for position in {0, replies[-1] - 1 if replies else 0, len(messages) - 1}:
        if content := messages[position]["content"]:
            *first, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
            messages[position]["content"] = [*first, last | CACHE_MARK]
