"""Markdown that arrives in pieces. A block is rendered for good once, when the next one begins."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import ClassVar, Self

from markdown_it.token import Token
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, ListItem, Markdown, Paragraph, TableElement
from rich.syntax import Syntax
from rich.table import Table

from herma.clients.markdown import block_starts, tokens_of
from herma.clients.terminal.text import harmless

SHORT_BLOCK_CHARACTERS = 2000
PREVIEW_LINES = 40
WIDEST_LINE = 2000
DEEPEST_LEVEL = 20
_FENCE_OR_TABLE_HEAD = re.compile(r"\s*(?:(?:```|~~~).*\n|\|.*\n.*\n)")


class MarkdownStream:
    def __init__(self) -> None:
        self._open = ""
        self._parsed_length = 0

    def add(self, text: str) -> None:
        self._open += text

    def take_finished(self) -> list[Markdown]:
        """The blocks that no later text can change."""
        # A long block is parsed again only when it has grown by an eighth, which keeps the whole cost linear.
        if SHORT_BLOCK_CHARACTERS < len(self._open) < self._parsed_length * 9 / 8:
            return []
        *lines, unfinished = re.split(r"\r\n?|\n", self._open)
        *finished, last = _blocks(lines)
        if finished:
            self._open = f"{last}\n{unfinished}"
        self._parsed_length = len(self._open)
        return list(map(_Reply, finished))

    def take_rest(self) -> list[Markdown]:
        rest, self._open, self._parsed_length = self._open, "", 0
        return [_Reply(block) for block in _blocks(re.split(r"\r\n?|\n", rest)) if block.strip()]

    def preview(self) -> list[Markdown]:
        """The block that is still being written, or the end of a long one."""
        text = self._open
        if (tail := "\n".join(text[-SHORT_BLOCK_CHARACTERS:].split("\n")[-PREVIEW_LINES:])) != text:
            head = _FENCE_OR_TABLE_HEAD.match(text[:SHORT_BLOCK_CHARACTERS])
            text = (head[0] if head else "") + (tail.partition("\n")[2].strip("\n") or tail)
        return [_Reply(text)] if text.strip() else []


def _blocks(lines: list[str]) -> list[str]:
    starts = block_starts("\n".join(lines))
    return ["\n".join(lines[start:end]) for start, end in pairwise([0, *starts[1:], len(lines)])]


def _letter_count(text: str) -> int:
    return sum(map(str.isalnum, text))


class _Code(CodeBlock):
    """In the terminal's own colours and with no margin, so that it suits any theme and copies cleanly."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True)


class _Paragraph(Paragraph):
    """It fits the window, however wide its block is. Only a longer word, such as an address, juts out."""

    indent = 0

    @classmethod
    def create(cls, markdown: Markdown, token: Token) -> Self:
        (paragraph := cls("left")).indent = 2 * token.level
        return paragraph

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        room = max(min(options.max_width, console.width - self.indent), 1)
        cuts = [at for word in re.finditer(rf"(?<![!-~])[!-~]{{{room},}}\s?", self.text.plain) for at in word.span()]
        for index, piece in enumerate(self.text.divide(cuts)):
            piece.rstrip()
            if piece:
                yield from [piece] if index % 2 else piece.wrap(console, room)


class _Heading(Heading):
    LEVEL_ALIGN: ClassVar = dict.fromkeys(Heading.LEVEL_ALIGN, "left")


class _Item(ListItem):
    """With the number that it was given, where Rich would count items 3 and 7 as 3 and 4."""

    number = ""

    @classmethod
    def create(cls, markdown: Markdown, token: Token) -> Self:
        (item := cls()).number = token.info
        return item

    def render_number(self, console: Console, options: ConsoleOptions, number: int, last_number: int) -> RenderResult:
        number = int(self.number or number)
        return super().render_number(console, options, number, max(number, last_number))


class _Table(TableElement):
    """A cell that is too narrow folds its text, where Rich would cut it."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _Reply(Markdown):
    elements: ClassVar = Markdown.elements | {
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "list_item_open": _Item,
        "paragraph_open": _Paragraph,
        "table_open": _Table,
    }

    def __init__(self, source: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = tokens_of(source := harmless(source))
        # Markdown drops a row's extra cells, as after `ls | wc`, and words beside a fence.
        # Rich makes a diff's + the same bullet as its -, and has no room for what is nested deep.
        kept = "".join(token.content + token.info.strip().partition(" ")[0] for token in self.parsed)
        is_unfit = any(token.markup == "+" or token.level > DEEPEST_LEVEL for token in self.parsed)
        if is_unfit or _letter_count(kept) < _letter_count(source):
            self.parsed = [Token("code_block", "code", 0, content=source)]
        numbered = [token for token in self.parsed if token.type == "list_item_open" and token.info]
        for token in numbered if len({token.info for token in numbered}) == 1 else ():
            token.info = ""  # 1. 1. 1. is meant to be counted
        for token in self._flatten_tokens(self.parsed):
            if token.type == "image":  # Rich would not show its address
                token.type, token.children = "text", None
                token.content = f"![{token.content}]({token.attrs['src']})"
            if token.type == "softbreak":  # in a chat, a line break is meant
                token.type = "hardbreak"
        self.width = min(max(_unbroken_widths(self.parsed), default=0), WIDEST_LINE)
        """What its code and long words need. The terminal wraps a longer line itself, and so copies it whole."""


def _unbroken_widths(tokens: list[Token]) -> Iterator[int]:
    for before, token in pairwise([Token("", "", 0), *tokens]):
        if token.type in ("fence", "code_block"):
            yield max(map(cell_len, token.content.expandtabs(4).split("\n"))) + 3 * token.level
        elif before.type == "paragraph_open":
            yield max(map(len, re.split("[^!-~]", token.content))) + 3 * token.level
