"""From Playwright's accessibility tree to a few lines of text: what the page says, and what can be used on it."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urljoin

from herma.tools.documents.numerals import numeral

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
_ITEM = re.compile(r"\(item (-?\d{1,5}) (\S+)\)")

MARK = """() => {
    const roots = [document];
    for (const root of roots)
        roots.push(...[...root.querySelectorAll('*')].flatMap(each => each.shadowRoot ?? each.contentDocument ?? []));
    const all = selector => roots.flatMap(root => [...root.querySelectorAll(selector)]);
    const outsideControls = selector => all(selector).filter(each => !each.closest('a, button, label'));
    const blocks = outsideControls('pre:read-only:is(:not([role]), [role=figure])');
    const texts = Object.fromEntries(blocks.map((each, index) => [`(code ${index})`, each.innerText]));
    const items = outsideControls('ol').flatMap(list => {
        const own = [...list.children].filter(each => getComputedStyle(each).display === 'list-item');
        const step = list.reversed ? -1 : 1;
        let number = (list.reversed && !list.hasAttribute('start') ? own.length : list.start) - step;
        return own.map(each => [each, number = each.value || number + step, getComputedStyle(each).listStyleType]);
    });
    for (const [each, number, style] of items)
        if (/^(decimal|lower|upper)/.test(style)) each.ariaLabel = `(item ${number} ${style})`;
    blocks.forEach((each, index) => Object.assign(each, {role: 'figure', ariaLabel: `(code ${index})`}));
    all('s, strike').forEach(each => each.role ??= 'deletion');
    all('[rowspan], [colspan]').forEach(each =>
        each.rowSpan * each.colSpan > 1 && (each.ariaLabel ??= `(rows: ${each.rowSpan}, columns: ${each.colSpan})`));
    return texts;
}"""
"""Labels what the tree would not show: lists' numbers, struck-out prices, and cells that move their neighbours.
It gives the text of each <pre> by its label, as the tree keeps no line breaks or indents."""

Node = dict[str, Any] | str


class Element(NamedTuple):
    label: str
    is_link: bool
    """Whether it has an address to go to, and not only a script to run."""


def render(tree: list[Node], base: str, blocks: dict[str, str]) -> tuple[list[str], dict[str, Element]]:
    """The lines, and the elements by their references."""
    elements: dict[str, Element] = {}
    return [line for node in tree for line in _lines(node, base, blocks, elements)], elements


def _lines(node: Node, base: str, blocks: dict[str, str], elements: dict[str, Element], depth: int = 0) -> list[str]:
    if isinstance(node, str):
        return [node]
    if depth == MAX_DEPTH:
        return [f"(What is nested over {MAX_DEPTH} deep is left out. web_fetch reads it.)"]
    role, name, ref, url = node["role"], node.get("name", ""), node.get("ref"), node.get("url", "")
    if item := _ITEM.fullmatch(name):
        first, *rest = _lines(node | {"name": ""}, base, blocks, elements, depth) or [""]
        style = re.sub("-alpha|-latin", "Letter", item[2]).replace("-roman", "Roman")
        return [f"{numeral(int(item[1]), style)}. {first}", *rest]
    if text := blocks.get(name, "").rstrip():
        controls = [line for each in _controls_in(node) for line in _lines(each, base, blocks, elements, depth + 1)]
        return [f"```\n{text}\n```", *controls]
    name = "" if name in blocks else name
    inner = [node["text"]] if node.get("text") else []
    children = [
        _lines(child, node.get("baseURI", base), blocks, elements, depth + 1) for child in node.get("children", ())
    ]
    inner += [line for lines in children for line in lines]
    leads_away = role == "link" and not re.match(r"(?i)\s*(#|javascript:|$)", url)
    if ref:
        elements[ref] = Element(f"{role} {name or ' '.join(inner)[:80]!r}", leads_away)
    if _is_control(node):
        return [_control(node, inner, _address(url, base) if leads_away else "")]
    if role in _MARKED and inner:
        return [_MARKED[role].format(" ".join(inner))]
    if role == "row":
        return [" | ".join(map(" ".join, children)) or " ".join(inner) or name]
    if role in _ONE_LINE or (role == "listitem" and len(inner) < 5 and not any("\n" in line for line in inner)):
        line = " ".join([*inner, name] if name.startswith("(rows: ") else inner) or name
        return [f"{'#' * node.get('level', 0) if role == 'heading' else ''} {line}".strip()] if line else []
    if role in _REGIONS:
        return [f"{role} {name}".strip() + ":", *inner] if inner else []
    if role == "generic" and ref and (name or node.get("text")):  # a <summary>, or what a script makes a button
        first, *rest = filter(None, [name, *inner])
        return [f"{first} [{ref}]", *rest]
    return [f"({role}: {name})", *inner] if name else inner


def _is_control(node: dict[str, Any]) -> bool:
    return bool(_CONTROLS.fullmatch(node["role"])) or node.get("cursor") == "pointer"


def _controls_in(node: dict[str, Any]) -> Iterator[Node]:
    for child in node.get("children", ()):
        if not isinstance(child, str):
            yield from [child] if _is_control(child) else _controls_in(child)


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
