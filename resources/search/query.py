"""A search as its caller means it."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from herma.resources.search import english
from herma.resources.search.dates import Period, find_period
from herma.resources.search.terms import query_terms

MAX_TERMS = 48
READ_CHARACTERS = 2000


@dataclass(frozen=True)
class Scope:
    """Where to look."""

    space: str
    near: str = ""
    """The caller's project, whose entries rank higher."""
    project: str = ""
    source: str = ""
    roles: Sequence[str] = ()
    after: float = -math.inf
    before: float = math.inf
    without: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Query:
    text: str
    terms: list[str]
    meaning: str
    """For the encoder: authors write "I" where the question has their name."""
    authors: list[list[int]]
    """For each name in the query, those who go by it."""
    period: Period | None
    now: datetime

    @property
    def is_question(self) -> bool:
        return bool(english.ASKS.search(self.text))


def shortened(text: str) -> str:
    """A long paste has its point at one end."""
    return text if len(text) <= READ_CHARACTERS else f"{text[: READ_CHARACTERS // 2]} {text[-READ_CHARACTERS // 2 :]}"


def understand(text: str, authors: Mapping[str, list[int]], now: datetime) -> Query:
    text = shortened(text)
    period = find_period(text, now)
    topic = text.replace(period.words, " ") if period and period.is_relative else text
    named: list[list[int]] = []
    meaning = unnamed = topic
    for word, following in pairwise([*re.findall(r"\w+", topic.lower()), ""]):
        name = next((name for name in (f"{word} {following}", word) if name in authors), None)
        if name and name not in english.STOP_WORDS:
            named.append(authors[name])
            mention = re.compile(rf"\b{re.escape(name)}\b(['’]s)?", re.IGNORECASE)
            meaning, unnamed = mention.sub(lambda found: "my" if found[1] else "I", meaning), mention.sub("", unnamed)
    terms = query_terms(unnamed)
    if set(terms) <= english.STOP_WORDS:  # the name or the date was all there was
        terms, meaning = query_terms(text), text
    return Query(text, terms[:MAX_TERMS], " ".join(meaning.split()), named, period, now)
