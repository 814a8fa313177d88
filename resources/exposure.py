"""What a turn has read that strangers may have written, and where it may go without asking all the same."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from herma.resources.database import Database

MARKS = "exposure"
MOST_ADDRESSES = 2000
_ADDRESS = re.compile(r"https?://([^\s<>\"`\[\]]+)", re.IGNORECASE)
_TYPED_ADDRESS = re.compile(r"(?<![\w.-])([\w-]+(?:\.[\w-]+)+[^\s<>\"`\[\]]*)")
_PUNCTUATION = re.compile(r"[/.,;:!?)'*]{1,4}$")


@dataclass
class Exposure:
    """Its marks are stored with the messages, so they last for just as long as the model sees those."""

    history: list[dict[str, Any]]
    unstored: dict[str, Any] = field(default_factory=dict)
    """The marks that go with the next message."""

    @property
    def source(self) -> str:
        """Where the latest outside content came from, if there is any."""
        return next((marks["source"] for marks in reversed(self._marks()) if "source" in marks), "")

    def allows(self, place: str) -> bool:
        return any(place in marks.get("places", ()) for marks in self._marks())

    def add(self, source: str = "", places: Iterable[str] = ()) -> None:
        if source:
            self.unstored["source"] = source[:200]
        if places := sorted({*places, *self.unstored.get("places", ())}):
            self.unstored["places"] = places

    def inherit(self, parent: "Exposure") -> None:
        self.add(parent.source, (place for marks in parent._marks() for place in marks.get("places", ())))

    def take(self) -> dict[str, Any]:
        """To be added to a message."""
        marks, self.unstored = self.unstored, {}
        return {MARKS: marks} if marks else {}

    def _marks(self) -> list[dict[str, Any]]:
        return [*(message[MARKS] for message in self.history if MARKS in message), self.unstored]


class Planted:
    """The sites and plugins that may keep a steered model's words, and show them to any later conversation."""

    def __init__(self, database: Database) -> None:
        self._places: set[str] = set()
        self._database = database

    def __contains__(self, name: str) -> bool:
        return place_of(name) in self._places

    async def load(self) -> None:
        self._places = {place for (place,) in await self._database.rows("SELECT place FROM planted")}

    async def add(self, name: str) -> None:
        if name not in self:
            await self._database.execute("INSERT OR IGNORE INTO planted VALUES (?)", place_of(name))
            self._places.add(place_of(name))


def place_of(name: str) -> str:
    """A digest, so that forgetting has no second copy of an address to find."""
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:12]


def address_of(url: str) -> str:
    host, slash, rest = re.sub(r"(?i)^https?://", "", url.strip()).partition("/")
    return place_of(_PUNCTUATION.sub("", host.lower().removeprefix("www.") + slash + rest))


def host_of(url: str) -> str:
    return re.split(r"[/?#]", re.sub(r"(?i)^[a-z]+://", "", url.strip()))[0].lower()


def links_to(host: str, text: str) -> str:
    return " ".join(found[0] for found in _ADDRESS.finditer(text) if host_of(found[1]) == host)


def addresses_in(text: str, *, is_typed: bool = False) -> set[str]:
    """People leave the scheme out. Each is stored with its message, so a flood of them is cut short."""
    patterns = (_ADDRESS, _TYPED_ADDRESS) if is_typed else (_ADDRESS,)
    found = [match[1] for pattern in patterns for match in islice(pattern.finditer(text), MOST_ADDRESSES)]
    return set(map(address_of, {form for url in found for form in (url, url.partition("#")[0])}))
