"""The signs that a reply has used the owner's profile."""

import re
from collections.abc import Iterator

from herma.clients.planner.models.messages import Message
from herma.resources.retellings import details_in
from herma.resources.search.english import FACT_FILLERS, NUMBER_TERMS, SMALL_TALK, STOP_WORDS, TIME_TERMS
from herma.resources.search.terms import indexed_text
from herma.resources.traces import SHORTEST_QUOTE_BYTES

_MEMORY_STARTS = re.compile(r"\n\[(?:The user's profile|From memory|[fm]\d+\] )")
_FACT = re.compile(r"^\[f\d+\] (.*(?:\n(?!\[).*)*)", re.M)
_SENTENCE_END = re.compile(r"[.!?]\s|[\n。！？]")
_SAYS_LITTLE = STOP_WORDS | SMALL_TALK | NUMBER_TERMS | TIME_TERMS | FACT_FILLERS


def echoes(messages: list[Message]) -> Iterator[Message]:
    """The replies that hold a fact of the profile, its details or its words, before the user or a tool had given it."""
    if not (facts := [fact for message in messages for fact in _FACT.findall(message.get("context", ""))]):
        return
    texts = [(text_of(without_profile(message)), message) for message in messages]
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


def text_of(message: Message) -> str:
    arguments = [str(value) for call in message.get("tool_calls", ()) for value in call["arguments"].values()]
    return "\n".join([message["content"], message.get("context", ""), *arguments])
