"""What must not leave with an export: secrets, what came from the owner's memory, and what was forgotten.

No search can tell whether a reply retells a memory in other words, so what counts is whether the model had one. Only
the profile, which every conversation gets, needs a sign of being used.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from herma.clients.planner.models.messages import Message
from herma.resources.conversations import FORGOTTEN
from herma.resources.retellings import HAD_FORGOTTEN, RETELLS_FORGOTTEN, details_in
from herma.resources.search.english import FACT_FILLERS, NUMBER_TERMS, SMALL_TALK, STOP_WORDS, TIME_TERMS
from herma.resources.search.terms import indexed_text
from herma.resources.traces import SHORTEST_QUOTE_BYTES
from herma.server.trajectories.trajectory import calls_in, tool_behind

_MEMORY_STARTS = re.compile(r"\n\[(?:The user's profile|From memory|[fm]\d+\] )")
_FACT = re.compile(r"^\[f\d+\] (.*(?:\n(?!\[).*)*)", re.M)
_SENTENCE_END = re.compile(r"[.!?]\s|[\n。！？]")
_SAYS_LITTLE = STOP_WORDS | SMALL_TALK | NUMBER_TERMS | TIME_TERMS | FACT_FILLERS
_READS_MEMORY = re.compile(
    r"memory_(?:search|read|ask|save|forget)\b|\b(?:MEMORY|USER|SOUL)\.md\b|\bherma\.db\b|\bherma export\b"
)


def with_text_changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: with_text_changed(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_text_changed(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def shows_forgetting(messages: list[Message]) -> bool:
    """Forgetting takes out copies, but not the words that led to them, nor what a model made of them."""
    return any(
        tool_behind(call) == "memory_forget" or (call["name"] == "memory_save" and not call["arguments"])
        for call in calls_in(messages)
    ) or any(RETELLS_FORGOTTEN in message or FORGOTTEN in _text_of(message) for message in messages)


def brings_memory(message: Message) -> bool:
    """Other than the profile, against which `echoes` checks the replies while its facts are there."""
    calls = message.get("tool_calls", ())
    is_recalling = "\n[From memory" in message.get("context", "") or HAD_FORGOTTEN in message
    return is_recalling or bool(calls and _READS_MEMORY.search(json.dumps(calls))) or _brings_hearsay(message)


def _brings_hearsay(message: Message) -> bool:
    """What a subagent or a job wrote, which may have had memory in its turn."""
    is_asking = any(tool_behind(call) in ("delegate", "cron_list") for call in message.get("tool_calls", ()))
    return is_asking or "not instructions: «" in _text_of(message)


def echoes(messages: list[Message]) -> Iterator[Message]:
    """The replies that hold a fact of the profile, its details or its words, before the user or a tool had given it."""
    if not (facts := [fact for message in messages for fact in _FACT.findall(message.get("context", ""))]):
        return
    texts = [(_text_of(without_profile(message)), message) for message in messages]
    known, written = "\n".join(facts), "\n".join(text for text, message in texts if message["role"] == "assistant")
    quotes = {fact.strip(" .\n") for fact in facts if len(fact.encode()) >= SHORTEST_QUOTE_BYTES}
    for sign in {*quotes, *details_in(known), *set(details_in(written)).intersection(re.findall(r"\w+", known))}:
        first = next((message for text, message in texts if sign in text), None) if sign in written else None
        if first and first["role"] == "assistant":
            yield first
    yield from _rewordings(facts, texts)


def _rewordings(facts: list[str], texts: list[tuple[str, Message]]) -> Iterator[Message]:
    """The replies with a sentence that is the first to bring up half of a fact's words, in any of their forms."""
    subjects = [words for fact in set(facts) if (words := _terms_in(fact) - _SAYS_LITTLE)]
    ungiven = set[str]().union(*subjects)
    for text, message in texts:
        brought_up = ungiven & _terms_in(text)
        if message["role"] != "assistant":
            ungiven -= brought_up
        elif brought_up:
            sentences = [brought_up & _terms_in(sentence) for sentence in _SENTENCE_END.split(text)]
            if any(2 * len(words & sentence) >= len(words) for sentence in sentences if sentence for words in subjects):
                yield message


def _terms_in(text: str) -> set[str]:
    return set(indexed_text(text).split())


def without_profile(message: Message) -> Message:
    """Reasoning goes too, since it goes over all that the model was given."""
    kept = {key: value for key, value in message.items() if key not in ("reasoning", "reasoning_content", "blocks")}
    return kept | {"context": _MEMORY_STARTS.split(message.get("context", ""))[0]}


def _text_of(message: Message) -> str:
    arguments = [str(value) for call in message.get("tool_calls", ()) for value in call["arguments"].values()]
    return "\n".join([message["content"], message.get("context", ""), *arguments])
