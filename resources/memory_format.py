"""The text of MEMORY.md and USER.md: facts, and around them the layout, which is the user's."""

import hashlib
import os
import re
from bisect import bisect
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

_BULLET = re.compile(r"([ \t]*)(?:[-*+•–]|\d{1,5}[.)])(?:[ \t\xa0]+|$)")
_LAYOUT = re.compile(r"#{1,6}(?:\s.*)?|§|-{3,}|\*{3,}|_{3,}|={3,}|")
_HEADING = re.compile(r"(#{1,6})\s+(.*)|(.*)[\r\n]={3,}")
_LEAD_IN = re.compile(r".*:\**|\*\*[^*]*\*\*", re.S)
_FRONT_MATTER = re.compile(r"---[ \t]*(?:\r\n?|\n)\w[^:\r\n]*:(?=\s).*?[\r\n]---[ \t]*(?:\r\n?|\n|\Z)", re.S)
OWN_HEADING = "Saved by Herma"
LONGEST_LABEL = 300
_MERE_TITLES = {OWN_HEADING.lower(), "memory", "memory.md", "user", "user.md", "facts", "notes"}


class Block(NamedTuple):
    source: str
    """As it stands in the file."""
    fact: str = ""
    """Empty for layout."""
    heading: str = ""
    """What a fact stands under, as "sushi" means one thing under Allergies and another under Favourites."""
    lead_in: int = 0
    """The same number for a lead-in and its items."""


def _blocks(text: str) -> Iterator[Block]:
    """A fact is a list item with what is indented under it, or a paragraph. The sources add up to `text`."""
    if properties := _FRONT_MATTER.match(text):
        yield Block(properties[0])
        text = text[properties.end() :]
    lines = re.findall(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+", text)
    fences = [at for at, line in enumerate(lines) if line.rstrip() == "```"]
    start = 0
    while start < len(lines):
        end, fact = _block_at(lines, start, fences)
        yield Block("".join(lines[start:end]), fact.strip())
        start = end


def read(text: str) -> tuple[list[Block], str]:
    """The blocks with their headings, and what a line at the end of the file would stand under."""
    blocks, headings, lead_in = [*_blocks(text), Block("")], dict[int, str](), ""
    filled = [at for at, block in enumerate(blocks) if _has_words(block)]
    number = 0
    for at, after in pairwise([*filled, -1]):
        block, following = blocks[at], blocks[after]
        is_item = bool(_BULLET.match(block.source))
        may_lead_in = _may_lead_in(block)
        if heading := _HEADING.fullmatch(block.source.strip()):
            level, title = len(heading[1] or "#"), (heading[2] or heading[3] or "").strip("#*: \r")[:LONGEST_LABEL]
            headings = {above: name for above, name in headings.items() if above < level and title != OWN_HEADING}
            headings[level], lead_in = "" if title.lower() in _MERE_TITLES else title, ""
        elif may_lead_in and _BULLET.match(following.source):
            number += 1
            lead_in = block.fact.strip("*: ")
            blocks[at] = Block(block.source, lead_in=number if lead_in else 0)
        else:
            lead_in = lead_in if is_item else ""
            label = _label(*headings.values(), lead_in) if block.fact else ""
            blocks[at] = Block(block.source, block.fact, label, number if lead_in else 0)
    return blocks[:-1], _label(*headings.values(), lead_in or (block.fact if filled and may_lead_in else ""))


def _may_lead_in(block: Block) -> bool:
    return not _BULLET.match(block.source) and len(block.fact) <= LONGEST_LABEL and bool(_LEAD_IN.fullmatch(block.fact))


def rewritten(changes: list[tuple[Block, str]], line_end: str) -> str:
    """Each block as the text beside it, so that the other facts mean what they did. A lead-in goes with its list."""
    lists = {block.lead_in for block, text in changes if _BULLET.match(text)}
    texts, is_led, after_paragraph = [], False, False
    for block, text in changes:
        if not text or (block.lead_in and block.lead_in not in lists):
            continue
        is_item = bool(_BULLET.match(text))
        is_paragraph = bool(block.fact or block.lead_in) and not is_item and not _is_comment(text)
        if is_item and is_led and not block.lead_in:
            texts.append(f"---{line_end}")
        elif is_paragraph and after_paragraph:
            texts.append(line_end)
        if _has_words(block):
            is_led = bool(block.lead_in) or (not is_item and _may_lead_in(block))
        after_paragraph = is_paragraph
        texts.append(text)
    text = "".join(texts)
    is_mistakable = _FRONT_MATTER.match(text) and not _FRONT_MATTER.match(changes[0][0].source)
    return line_end + text if is_mistakable else text  # a rule that moves to the top must not hide what follows


def _is_comment(source: str) -> bool:
    return source.lstrip().startswith("<!--")


def _has_words(block: Block) -> bool:
    return bool(block.fact or (block.source.strip() and not _is_comment(block.source)))


def _label(*titles: str) -> str:
    return "".join(f"{title}: " for title in titles if title).strip()


def bullet(fact: str) -> str:
    first, *rest = re.split(r"\r\n?|\n", fact)
    return "".join([f"- {first}\n", *(f"  {line}\n" if line else "\n" for line in rest)])


def heading_for(label: str) -> str:
    """What puts the lines after it under that label, whatever came before."""
    return f"\n# {' '.join(label.split()).removesuffix(':')}\n" if label else f"\n## {OWN_HEADING}\n"


def reads_back(label: str) -> bool:
    """An imported one may not, nor may a very long one."""
    return read(heading_for(label))[1] == label


def with_project(text: str, project: str) -> str:
    return f"{text} <!-- project: {project} -->" if project else text


def split_project(fact: str) -> tuple[str, str]:
    text, _, project = fact.rpartition("<!-- project: ")
    is_marked = text.strip() and project.endswith(" -->") and "\n" not in project
    return (text.strip(), folder(project.removesuffix(" -->"))) if is_marked else (fact, "")


def folder(typed: str) -> str:
    """A project as callers spell it: `~/shop/` is `/home/ana/shop`."""
    return os.path.normpath(os.path.expanduser(typed)) if typed.startswith(("/", "~/")) else typed


def digest(fact: str) -> int:
    """Equal for facts that differ only in spacing, so that wrapping a line anew changes nothing."""
    return int.from_bytes(hashlib.blake2b(" ".join(fact.split()).encode(), digest_size=7).digest())


def line_key(words: int, heading: str) -> int:
    """The same words under two headings are two lines."""
    return digest(f"{words} {heading}") if heading else words


def _block_at(lines: list[str], start: int, fences: list[int]) -> tuple[int, str]:
    first = lines[start].rstrip()
    if _LAYOUT.fullmatch(first.lstrip()):
        return start + 1, ""
    if _is_comment(first):
        return _comment(lines, start)
    if marker := _BULLET.match(first):
        end = _end_of_item(lines, start, len(marker[1]))
        rest = [line[min(_indent(line), marker.end()) :].rstrip() for line in lines[start + 1 : end]]
        return end, "\n".join([first[marker.end() :], *rest])
    end = _end_of_paragraph(lines, start, fences)
    if end == start + 1 < len(lines) and lines[end].startswith("==="):  # an underlined heading
        return end + 1, ""
    return end, "\n".join(line.rstrip() for line in lines[start:end])


def _comment(lines: list[str], start: int) -> tuple[int, str]:
    """One that is never closed covers a single line, or it would hide every fact that is added later."""
    for at in range(start, len(lines)):
        if at > start and "<!--" in lines[at]:
            break
        if "-->" in lines[at]:
            return at + 1, lines[at].rpartition("-->")[2]
    return start + 1, ""


def _end_of_item(lines: list[str], start: int, indent: int) -> int:
    end = start + 1
    for at in range(end, len(lines)):
        if lines[at].strip():
            if _indent(lines[at]) <= indent:
                break
            end = at + 1
    return end


def _end_of_paragraph(lines: list[str], start: int, fences: list[int]) -> int:
    at = start
    while at < len(lines):
        line = lines[at].strip()
        if line.startswith("```"):
            at = fences[bisect(fences, at)] if fences and fences[-1] > at else at
        elif at > start and (_LAYOUT.fullmatch(line) or _BULLET.match(line) or line.startswith("<!--")):
            break
        elif at == start + 1 and _LEAD_IN.fullmatch(line) and _LEAD_IN.fullmatch(lines[start].strip()):
            break  # the list between two lead-ins was deleted
        at += 1
    return at


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))
