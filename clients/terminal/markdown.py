"""Markdown that arrives in pieces. A block is rendered for good once, when the next one begins."""

import re
from itertools import pairwise
from typing import ClassVar, Self

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, ListItem, Markdown, TableElement
from rich.syntax import Syntax
from rich.table import Table

from herma.clients.terminal.text import harmless

SHORT_BLOCK_CHARACTERS = 2000
PREVIEW_LINES = 40
WIDEST_CODE = 2000
# Rich would lose HTML, as in List<String>, link definitions, pictures' addresses, backslashes and the rest of &amp;.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_PARSER.disable(["reference", "image", "escape", "entity"])
_OUTLINER = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["reference", "inline"])
_FENCE_OR_TABLE_HEAD = re.compile(r"\s*(?:(?:```|~~~).*\n|\|.*\n.*\n)")
# As in 2*3*4, src/*/tests/*/x, __init__.py, a\*b\* and run[name](x), which would lose these characters.
_NOT_MARKUP = re.compile(r"(?<=[\w/])\*{1,3}(?=[\w/(]|\.\w)|__\w{1,60}?__|\\[*_]|(?<=[\w\]])\[", re.ASCII)


def _keep_as_written(state: StateInline, silent: bool) -> bool:
    if found := _NOT_MARKUP.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else found[0]
        state.pos = found.end()
    return bool(found)


_PARSER.inline.ruler.before("emphasis", "as_written", _keep_as_written)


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
    starts = [token.map[0] for token in _OUTLINER.parse("\n".join(lines)) if token.level == 0 and token.map]
    return ["\n".join(lines[start:end]) for start, end in pairwise([0, *starts[1:], len(lines)])]


def _letter_count(text: str) -> int:
    return sum(map(str.isalnum, text))


class _Code(CodeBlock):
    """In the terminal's own colours and with no margin, so that it suits any theme and copies cleanly."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True)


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
        "table_open": _Table,
    }

    def __init__(self, source: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(source := harmless(source))
        # Markdown drops a row's extra cells, as after `ls | wc`, what is nested too deep, and words beside a fence.
        # It also makes a diff's + the same bullet as its -.
        kept = "".join(token.content + token.info.strip().partition(" ")[0] for token in self.parsed)
        if _letter_count(kept) < _letter_count(source) or any(token.markup == "+" for token in self.parsed):
            self.parsed = [Token("code_block", "code", 0, content=source)]
        numbered = [token for token in self.parsed if token.type == "list_item_open" and token.info]
        for token in numbered if len({token.info for token in numbered}) == 1 else ():
            token.info = ""  # 1. 1. 1. is meant to be counted
        for token in self._flatten_tokens(self.parsed):
            token.content = harmless(token.content)  # parsing decodes the %1B in a link
            if token.type == "softbreak":  # in a chat, a line break is meant
                token.type = "hardbreak"
        code = [(line, each.level) for each in self.parsed if each.type == "fence" for line in each.content.split("\n")]
        self.width = min(max([0, *(cell_len(line.expandtabs(4)) + 3 * level for line, level in code)]), WIDEST_CODE)
        """What its code needs to stay unbroken. The terminal wraps a longer line itself, and so copies it whole."""
