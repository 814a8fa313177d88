"""Markdown that arrives in pieces, and slash commands."""

import re
from contextlib import suppress

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from herma import HermaError
from herma.clients.commands import CHAT_COMMANDS, parse
from herma.clients.terminal.markdown import MarkdownStream
from herma.clients.terminal.view import View

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
WORD = "@"
_marks = ["\n", "\n\n", "\r\n", " ", "    ", "- ", "1. ", "> ", "# ", "|", "|a|b|\n|-|-|\n", "`", "\n```\n", "**", "~~"]
_marks += ["[", "![", "](", ")", "]: ", "<", ">", '"', "\\", "---", "&#27;", "\x1b[2J", WORD, WORD, WORD, WORD]


def shown(text, size):
    view, lines = View(), []
    for start in range(0, len(text), size):
        view.on_event({"type": "text", "text": text[start : start + size]})
        lines.append(view.take_finished())
    view.end_turn(None)
    return re.sub(r"\x1b\[[\d;]*m", "", "".join([*lines, view.take_finished()]))


@seeded
@given(st.lists(st.sampled_from(_marks), max_size=20).map("".join), st.integers(3, 100))
@example("|a|b|\n|-|-|\n|`@ | @`|@|", 5)
@example("".join(f"{'  ' * depth}- @\n" for depth in range(14)), 100)
@example("![@](@)", 100)
@example("```sh @ @", 3)
def test_every_word_of_a_reply_is_shown_once_and_in_order(pattern, size):
    assume(not re.search(r"(```|~~~) *[^ \n]*@", pattern))  # a code block's language is not shown
    numbers = iter(range(100))
    text = re.sub(WORD, lambda _: f"w{next(numbers)}x", pattern)
    screen = shown(text, size)
    assert re.findall(r"w\d+x", re.sub(r"\s", "", screen)) == re.findall(r"w\d+x", text)
    assert "\x1b" not in screen


@pytest.mark.parametrize(
    "plain",
    [
        "2*3*4, x**2+y**2, a/*/b/*/c, a/*.py, b/*.py, __init__.py",
        r"C:\Users\me\.ssh, \\server\share, \d+\.\d+, \(x\), a\* b\*",
        "run[name](x), m[0][1](y), a &amp; b, ![a](https://a.example/b)",
        "card ****1234, phone 555-****, pin:****",
        ">5 of .*a.* or **/build/**\n$$\na\n- b\n$$",
    ],
)
def test_sums_paths_and_patterns_are_not_markup(plain):
    assert shown(f"{plain}, **bold**, *thin*.", 100).strip() == f"{plain}, bold, thin."


def test_a_list_keeps_its_numbers_and_a_diff_its_plus():
    assert shown("3. login\n7. logout\n120. pay", 5).split() == ["3", "login", "7", "logout", "120", "pay"]
    assert "+ new" in shown("- old\n+ new", 5)


@pytest.mark.parametrize("layout", ["```sh\n{}\n```\n\nThen go on.", "100. Run:\n\n     ```sh\n     {}\n     ```"])
def test_a_long_command_gets_no_line_break_that_would_be_copied_with_it(layout):
    command = f"rm -r {'some/folder ' * 30}end"
    assert command in shown(layout.format(command), 50)


@pytest.mark.parametrize("layout", ["{}", "- a\n  1. {}", "> {}"])
@pytest.mark.parametrize("link", ["{}", "[it]({})", "`{}`", "**{}**,"])
def test_a_long_address_is_not_broken_and_the_words_round_it_fit_the_window(layout, link, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    address, words = f"https://a.example/{'some_page/' * 20}?a=1", "word " * 30
    screen = shown(layout.format(f"{words}{link.format(address)} {words}"), 50)
    assert address in screen and screen.count("word") == 60
    assert max(len(line) for line in screen.splitlines() if address not in line) <= 60


LONG_BLOCKS = {
    "paragraph": ("", "some `words`, "),
    "list": ("", "- an item of a list\n"),
    "table": ("|a|b|\n|-|-|\n", "| one cell | another |\n"),
    "code": ("```\n", "print(a, line)\n\n"),
    "quote": ("", "> some quoted words\n"),
}


@pytest.mark.parametrize("kind", LONG_BLOCKS)
def test_a_long_block_is_parsed_in_proportion_and_a_frame_shows_only_its_end(kind, monkeypatch):
    (head, line), parse, sizes = LONG_BLOCKS[kind], MarkdownIt.parse, []
    monkeypatch.setattr(MarkdownIt, "parse", lambda self, text: sizes.append(len(text)) or parse(self, text))
    markdown = MarkdownStream()
    for piece in [head, *[line * 10] * 150]:
        markdown.add(piece)
        assert not markdown.take_finished()
    assert sum(sizes) < 12 * 1500 * len(line)  # parsing it all for each piece would make that 75
    sizes.clear()
    assert markdown.preview() and sum(sizes) < 2100


@seeded
@given(st.lists(st.sampled_from(["/", "new", "Search", " ", "\n", "tmp", "?", "\x00", "é", "x" * 300])).map("".join))
def test_a_line_is_a_known_command_a_message_or_a_short_refusal(text):
    with suppress(HermaError):
        if parsed := parse(text, CHAT_COMMANDS):
            name, argument = parsed
            assert name in CHAT_COMMANDS
            assert text.lower().split() == [f"/{name}", *argument.lower().split()]
        return
    assert text.startswith("/") and len(text.split()[0]) <= 41
