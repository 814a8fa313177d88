"""Markdown as a flat list of styled runs of text, which can be cut anywhere and written in any platform's syntax."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from markdown_it.token import Token
from rich.cells import cell_len, set_cell_size

from herma.clients.markdown import MAX_NESTING, URL, tokens_of

MAX_HEAD_CHARACTERS = 200  # of a table, whose records each repeat them
PHONE_COLUMNS = 48


class Run(NamedTuple):
    text: str
    block: str = ""  # "quote" or "pre"
    bold: bool = False
    italic: bool = False
    strike: bool = False
    url: str = ""
    code: bool = False
    language: str = ""


def parse(markdown: str) -> list[Run]:
    text = re.sub(r"\r\n?", "\n", markdown.encode(errors="replace").decode())
    tokens = tokens_of(text)
    if any(token.level >= MAX_NESTING - 1 for token in tokens):  # the parser drops what lies deeper
        return [Run(text)]
    return [run for run in _blocks(tokens, text.split("\n")) if run.text]


def spoken(markdown: str) -> str:
    """Without the marks, blocks of code and links' targets, which a voice would spell out."""
    blocks = tokens_of(markdown.encode(errors="replace").decode())
    return "\n".join("".join(run.text for run in _inline(block)) for block in blocks if block.children)


def close_open_marks(markdown: str) -> str:
    """Finishes the code, link or bold text that a stream is in the middle of, so that its marks do not show."""
    head, newline, line = markdown.rpartition("\n")
    if len(re.findall(r"(?m)^[ >]*(?:```|~~~)", head)) % 2:
        return head if not line.strip("`~ ") else markdown
    line = line.rstrip("*`~ ")
    if line.lstrip().startswith("```"):
        return head
    if line.count("`") % 2:
        line += "`"
    line = re.sub(r"\[([^\[\]]*)\]\([^\s)\[]*$", r"\1", line)
    if len(re.findall(r"(?<!\w)\*\*|\*\*(?!\d)", re.sub("`[^`]*`", "", line))) % 2:
        line += "**"
    return head + newline + line


def plain(runs: list[Run]) -> str:
    return "".join(run.text for run in spell_out_links(runs))


def spell_out_links(runs: list[Run]) -> Iterator[Run]:
    """For where a link cannot have a label: its address follows in brackets."""
    for run, following in zip(runs, [*runs[1:], Run("")], strict=False):
        yield run if run.text == run.url else run._replace(url="")
        if run.url not in ("", run.text, following.url):
            yield from (Run(" (", run.block), Run(run.url, run.block, url=run.url), Run(")", run.block))


def _blocks(every: list[Token], lines: list[str]) -> Iterator[Run]:
    has_signs, tokens = any(token.markup == "+" for token in every), iter(every)  # a diff, or pros and cons
    lists: list[int] = []  # for each open one, how many items in a row were numbered 1
    quotes, marker, is_heading = 0, "", False
    previous: Run | None = None
    for token in tokens:
        runs: list[Run] = []
        match token.type:
            case "bullet_list_open" | "ordered_list_open":
                lists.append(0)
            case "bullet_list_close" | "ordered_list_close":
                lists.pop()
            case "list_item_open" if token.info:  # 2, 5, 9 stays as it is, and only 1, 1, 1 is counted up
                lists[-1] = lists[-1] + 1 if token.info == "1" else 0
                marker += f"{lists[-1] or token.info}{token.markup} "
            case "list_item_open":
                marker += f"{token.markup} " if has_signs else "• "
            case "list_item_close" if marker:  # an answer such as "42." is an empty item
                runs, marker = [Run(marker.rstrip().replace("•", token.markup))], ""
            case "blockquote_open" | "blockquote_close":
                quotes += token.nesting
            case "heading_open" | "heading_close":
                is_heading = token.nesting > 0
            case "inline":
                runs = _inline(token, is_heading)
            case "fence" | "code_block":
                info = token.info.strip()  # what is no language's name is code that came a line too soon
                language = info if re.fullmatch(r"[\w+#-]{1,20}", info, re.ASCII) else ""
                runs = [Run(f"{info.removeprefix(language)}\n{token.content}".strip("\n"), "pre", language=language)]
            case "hr":
                runs = [Run("———")]
            case "table_open":
                runs = _table(token, list(takewhile(lambda each: each.type != "table_close", tokens)), lines)
        if not any(run.text.strip() for run in runs):
            continue
        if runs[0].block != "pre":
            runs.insert(0, Run("   " * (len(lists) - bool(marker)) * (token.nesting >= 0) + marker))
        elif marker:
            runs.insert(0, Run(marker.rstrip() + "\n"))
        runs = [run._replace(block=run.block or "quote") if quotes else run for run in runs]
        if previous:
            is_apart = not token.map or not lines[token.map[0] - 1].strip(" >") or not lists
            yield Run("\n\n" if is_apart else "\n", "quote" if previous.block == runs[0].block == "quote" else "")
        yield from runs
        previous, marker = runs[-1], ""


def _inline(inline: Token, is_bold: bool = False) -> list[Run]:
    runs: list[Run] = []
    depth = Counter(strong=int(is_bold))
    link: tuple[int, str] | None = None  # where the open link's label starts, and its target
    for token in inline.children or []:
        depth[token.tag] += token.nesting
        style = Run("", bold=depth["strong"] > 0, italic=depth["em"] > 0, strike=depth["s"] > 0)
        match token.type:
            case "link_open":
                link = len(runs), str(token.attrs["href"])
            case "link_close" if link:
                runs[link[0] :], link = _link(runs[link[0] :], link[1]), None
            case "image":
                runs += [
                    Run("" if token.attrs["src"] else "!"),
                    *_link(_inline(token, is_bold), str(token.attrs["src"])),
                ]
            case "softbreak" | "hardbreak":
                runs.append(Run("\n"))
            case "code_inline":
                runs.append(style._replace(text=token.content, code=True))
            case "text":
                for index, text in enumerate(URL.split(token.content)):
                    runs.append(style._replace(text=text, url=text if index % 2 else ""))
    return [run for run in runs if run.text]


def _link(label: list[Run], target: str) -> list[Run]:
    if not target:  # handlers[0]()
        return [Run("["), *label, Run("]()")]
    if "".join(run.text for run in label).strip() in ("", target):
        return [Run(target, url=target)]
    if any(run.url for run in label):  # one address must not pass for another
        return [*label, Run(" ("), Run(target, url=target), Run(")")]
    return [run._replace(url=target) for run in label]


def _table(opening: Token, tokens: list[Token], lines: list[str]) -> list[Run]:
    """Columns in a code block if a phone can show them, or else a short record for each row."""
    rows: list[list[list[Run]]] = []
    for token in tokens:
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            for text in (each for each in token.children or [] if each.type == "text"):
                text.content = re.sub("<br ?/?>", "\n", text.content)
            rows[-1].append(_inline(token))
    head, *body = rows
    source = lines[slice(*opening.map or ())]
    drops_cells = any(len(re.split(r"(?<!\\)\|", line.strip("> ").strip("|"))) > len(head) for line in source)
    if drops_cells or sum(len(plain(title)) for title in head) > MAX_HEAD_CHARACTERS:
        return [Run("\n".join(source), "pre")]
    cells = [[plain(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if not body or sum(widths) + 2 * len(widths) <= PHONE_COLUMNS:
        cells.insert(1, ["-" * width for width in widths])
        return [Run("\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells), "pre")]
    runs = []
    for row in body:
        for title, cell in zip(head, row, strict=True):
            runs += [*(run._replace(bold=True) for run in title), Run(": " if title else ""), *cell, Run("\n")]
        runs.append(Run("\n"))
    return runs[:-2]
