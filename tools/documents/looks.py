"""The formatting that changes what a text says: unmarked, 10² would read as 102, and a hidden clause as agreed."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from herma.tools.documents.parts import Element, attribute, by, name_of, value

OFF = ("0", "false", "off", "none", "noStrike")
_RAISED = re.compile("super|[1-9]")
_IN_WORD = [f"{{*}}{name}" for name in ("pStyle", "rStyle", "vertAlign", "position", "strike", "dstrike", "vanish")]
Properties = dict[str, str]


class Look(NamedTuple):
    is_raised: bool = False
    is_struck: bool = False
    is_hidden: bool = False


class Styles:
    """Word's or OpenDocument's. Each goes on from another, and a run's own properties come last."""

    def __init__(self, *roots: Element) -> None:
        keys = ("styleId", "name")
        self._styles = {name: each for root in roots for key in keys for name, each in by(root, "style", key).items()}
        self._known: dict[str, Properties] = {"": {}}

    def chain(self, name: str) -> list[Element]:
        found: list[Element] = []
        while name and (style := self._styles.get(name)) is not None and style not in found:
            found.append(style)
            name = value(style, "basedOn") or attribute(style, "parent-style-name")
        return found

    def of(self, element: Element) -> Properties:
        own = _properties(element)
        name = own.get("rStyle") or own.get("pStyle") or attribute(element, "style-name")
        if name not in self._known:
            self._known[name] = {k: v for style in reversed(self.chain(name)) for k, v in _properties(style).items()}
        return self._known[name] | own


def _properties(element: Element) -> Properties:
    found: Properties = {}
    for group in element.iterchildren("{*}rPr", "{*}pPr", "{*}text-properties", "{*}drawing-page-properties"):
        found |= {key.rpartition("}")[2]: text for key, text in group.items()}
        for each in group.iterchildren(*_IN_WORD):
            found[name_of(each)] = attribute(each, "val") or "true"
    return found


def look_of(properties: Properties) -> Look:
    heights = (properties.get(key, "") for key in ("vertAlign", "position", "baseline", "text-position"))
    lines = (properties.get(key, "0") for key in ("strike", "dstrike", "text-line-through-style"))
    is_hidden = properties.get("vanish", "0") not in OFF or properties.get("display") == "none"
    return Look(any(map(_RAISED.match, heights)), any(line not in OFF for line in lines), is_hidden)


def is_hidden(element: Element) -> bool:
    """Of a section, a shape or a field."""
    about = element.find("*/{*}cNvPr") if element.find("{*}docPr") is None else element.find("{*}docPr")
    is_off = attribute(element, "display") in OFF or attribute(element, "is-hidden") == "true"
    return is_off or (about is not None and about.get("hidden", "0") not in OFF)


def marked(pieces: Iterable[tuple[str, Look]]) -> str:
    """Word cuts a text into runs wherever it was once edited, so those that look alike are joined first."""
    line = ""
    for look, alike in groupby((piece for piece in pieces if piece[0]), key=lambda piece: piece[1]):
        text = "".join(piece[0] for piece in alike)
        if text.strip():
            text = "^" * look.is_raised + (f"~~{text}~~" if look.is_struck else text)
            text = f"<hidden>{text}</hidden>" if look.is_hidden else text
        line += text
    return line
