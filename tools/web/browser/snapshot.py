"""From Playwright's accessibility tree to a few lines of text: what the page says, and what can be used on it."""

import json
import re
from typing import Any, NamedTuple
from urllib.parse import urljoin

LONGEST_ADDRESS = 120
MAX_DEPTH = 120  # from about 150 on, Playwright gives no snapshot at all
_CONTROLS = re.compile(
    r"button|link|textbox|searchbox|combobox|listbox|option|checkbox|radio|switch|slider|spinbutton|tab|treeitem"
    r"|menuitem\w*"
)
_ONE_LINE = ("paragraph", "cell", "gridcell", "columnheader", "rowheader", "heading", "strong", "emphasis", "code")
_MARKED = {"deletion": "~~{}~~", "superscript": "^{}"}  # or an old price would read as the price, and 10² as 10 2
_REGIONS = ("dialog", "alertdialog", "alert", "navigation", "main", "iframe")
_STATES = ("checked", "selected", "pressed", "expanded", "disabled", "invalid")

Node = dict[str, Any] | str


class Element(NamedTuple):
    label: str
    is_link: bool
    """Whether it has an address to go to, and not only a script to run."""


def render(tree: list[Node], base: str) -> tuple[list[str], dict[str, Element]]:
    """The lines, and the elements by their references."""
    elements: dict[str, Element] = {}
    return [line for node in tree for line in _lines(node, base, elements)], elements


def _lines(node: Node, base: str, elements: dict[str, Element], depth: int = 0) -> list[str]:
    if isinstance(node, str):
        return [node]
    if depth == MAX_DEPTH:
        return [f"(What is nested over {MAX_DEPTH} deep is left out. web_fetch reads it.)"]
    role, name, ref, url = node["role"], node.get("name", ""), node.get("ref"), node.get("url", "")
    inner = [node["text"]] if node.get("text") else []
    children = [_lines(child, node.get("baseURI", base), elements, depth + 1) for child in node.get("children", ())]
    inner += [line for lines in children for line in lines]
    leads_away = role == "link" and not re.match(r"(?i)\s*(#|javascript:|$)", url)
    if ref:
        elements[ref] = Element(f"{role} {name or ' '.join(inner)[:80]!r}", leads_away)
    if _CONTROLS.fullmatch(role) or node.get("cursor") == "pointer":
        return [_control(node, inner, _address(url, base) if leads_away else "")]
    if role in _MARKED and inner:
        return [_MARKED[role].format(" ".join(inner))]
    if role == "row":
        return [" | ".join(map(" ".join, children)) or " ".join(inner) or name]
    if role in _ONE_LINE or (role == "listitem" and len(inner) < 5):
        line = " ".join([*inner, name] if name.startswith("(rows: ") else inner) or name
        return [f"{'#' * node.get('level', 0) if role == 'heading' else ''} {line}".strip()] if line else []
    if role in _REGIONS:
        return [f"{role} {name}".strip() + ":", *inner] if inner else []
    if role == "generic" and ref and (name or node.get("text")):  # a <summary>, or what a script makes a button
        first, *rest = filter(None, [name, *inner])
        return [f"{first} [{ref}]", *rest]
    return [f"({role}: {name})", *inner] if name else inner


def _control(node: dict[str, Any], inner: list[str], address: str) -> str:
    name = node.get("name") or node.get("placeholder")
    words = [node.get("ref"), node["role"], name and json.dumps(name, ensure_ascii=False)]
    words += [state if node[state] is True else f"{state}={node[state]}" for state in _STATES if node.get(state)]
    words += [address, f"= {' '.join(inner)}" if inner else ""]
    return f"[{' '.join(filter(None, words))}]"


def _address(url: str, base: str) -> str:
    """Only the path, on the same site. A long one is left out, as the link can be clicked."""
    try:
        address, root = urljoin(base, url), urljoin(base, "/")
    except ValueError:
        return ""
    address = address[len(root) - 1 :] if address.startswith(root) else address
    return address if len(address) <= LONGEST_ADDRESS else ""
