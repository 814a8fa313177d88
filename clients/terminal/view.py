"""What the chat looks like: finished lines, which go to the scrollback once, and live ones, which are redrawn."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.text import Text

from herma.clients.link import Json
from herma.clients.terminal.text import harmless, last_lines, one_line

if TYPE_CHECKING:
    from herma.clients.terminal.markdown import MarkdownStream

PROMPT = "❯ "
LIVE_OUTPUT_LINES = 4
KEPT_OUTPUT_CHARACTERS = 4000


@dataclass
class _Call:
    title: str
    output: str = ""


class View:
    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False)
        self._finished: list[str] = []
        self._calls: dict[str, _Call] = {}
        self._preview: list[str] = []
        self._previewed_width = 0
        self._has_new_text = False
        self._streamed: list[str] = []

    @cached_property
    def _stream(self) -> "MarkdownStream":
        from herma.clients.terminal.markdown import MarkdownStream  # slow to import, and the first prompt needs none

        return MarkdownStream()

    def say(self, text: str, style: str = "") -> None:
        self._print(Text(harmless(text), style))

    def error(self, text: str) -> None:
        self.say(f"✗ {one_line(text)}", "red")

    def user(self, message: str) -> None:
        self.say(PROMPT + message.replace("\n", "\n  "), "bold cyan")

    def reply(self, text: str) -> None:
        self._stream.add(text)
        self._end_text()

    def on_event(self, event: Json) -> None:
        match event["type"]:
            case "text":
                self._stream.add(event["text"])
                self._streamed.append(event["text"])
                self._has_new_text = True
            case "notice" | "denied":
                if event.get("discards_text"):
                    self._stream.take_rest()
                self._end_text()
                self.say(("Denied: " if event["type"] == "denied" else "") + event["text"], "yellow")
            case "changed":
                self._end_text()
                self.say(f"{event['text']} /rollback undoes that.", "dim")
            case "call":
                self._end_text()
                self._calls[event["id"]] = _Call(re.sub(r" \w+=", " ", one_line(event["text"]), count=1))
            case "output" if call := self._calls.get(event["id"]):
                call.output = (call.output + event["text"])[-KEPT_OUTPUT_CHARACTERS:]
            case "result" if call := self._calls.pop(event["id"], None):
                self._end_call(call, *_summary(event["text"], failed=event["failed"]))

    def end_turn(self, reply: str | None) -> None:
        self._end_text()
        for call in self._calls.values():
            self._end_call(call, "did not finish", True)
        # The server keeps only so many events, and a resumed turn has shown its first ones elsewhere.
        if reply and not _is_within(reply, "".join(self._streamed)):
            if self._streamed:
                self.say("A part of the reply was not shown. Here is all of it.", "yellow")
            self.reply(reply)
        self._calls.clear()
        self._streamed.clear()

    def take_finished(self) -> str:
        """What to add to the scrollback. It is called once a frame, so many small pieces cost one rendering."""
        if self._has_new_text or (self._preview and self._previewed_width != self._console.width):
            self._print(*self._stream.take_finished())
            self._preview = [line for block in self._stream.preview() for line in self._lines(block)]
            self._has_new_text, self._previewed_width = False, self._console.width
        finished, self._finished = self._finished, []
        return "".join(f"{line}\n" for line in finished)

    def live(self) -> list[str]:
        """At most half a screen, because what scrolls off the top cannot be redrawn."""
        room = max(self._console.height // 2, 2)
        lines = list(self._preview)
        for call in self._calls.values():
            count = min(LIVE_OUTPUT_LINES, room // len(self._calls) - 1)
            output = last_lines(call.output, count) if count > 0 else []
            lines += self._lines(_rows(Text.assemble(("● ", "yellow"), call.title), output))
        return lines if len(lines) <= room else ["…", *lines[1 - room :]]

    def _end_text(self) -> None:
        self._print(*self._stream.take_rest())
        self._preview = []

    def _end_call(self, call: _Call, summary: str, failed: bool) -> None:
        title = Text.assemble(("✗ ", "red") if failed else ("✓ ", "green"), call.title)
        self._print(_rows(title, [summary] if summary else []))

    def _print(self, *blocks: RenderableType) -> None:
        for block in blocks:
            self._finished += [*self._lines(block, getattr(block, "width", 0)), ""]

    def _lines(self, block: RenderableType, least_width: int = 0) -> list[str]:
        """Without Rich's padding, which a narrower window would wrap."""
        options = self._console.options.update_width(max(self._console.width, least_width))
        rows = self._console.render_lines(block, options, pad=False)
        with self._console.capture() as captured:
            self._console.print(Segments(part for row in rows for part in _trimmed(row)), crop=False)
        return captured.get().strip("\n").split("\n")


def _trimmed(row: list[Segment]) -> list[Segment]:
    while row and not row[-1].text.strip():
        row.pop()
    return [*row[:-1], *(last._replace(text=last.text.rstrip()) for last in row[-1:]), Segment.line()]


def _is_within(reply: str, streamed: str) -> bool:
    """Whether the reply's characters all came, in order. Remarks before tool calls may lie between them."""
    remaining = iter(streamed)
    return all(character in remaining for character in reply if not character.isspace())


def _rows(title: Text, details: list[str]) -> Text:
    rows = [title, *(Text(f"  {line}", "dim") for line in details)]
    return Text("\n", no_wrap=True, overflow="ellipsis").join(rows)


def _summary(result: str, *, failed: bool) -> tuple[str, bool]:
    """One line on a tool's result, and whether it went wrong."""
    if failed:
        return one_line(result.removeprefix("error: ")).partition(". ")[0], True
    if ran := re.fullmatch(r"(?:output:\s)?(.*)\nexit_code: (-?\d+)(?:\nnote:.*)?", result, re.DOTALL):
        status = [f"exit {ran[2]}"] if ran[2] != "0" else []
        return ": ".join(status + last_lines(ran[1], 1)), bool(status)
    text = re.search(r"^[- ]*text:\s+(.+)", result, re.MULTILINE)  # it tells more than the ids and times before it
    return one_line(text[1] if text else result), False
