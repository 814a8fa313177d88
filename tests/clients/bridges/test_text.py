"""Plain text stays as it is on its way through Markdown, and a file's name becomes harmless."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from herma.clients.bridges.markup import render
from herma.clients.bridges.text import ESCAPE, fenced, verbatim
from herma.resources.received import safe_name

PIECES = [
    *"*_`~#>|-+=[]()<>!&\\:@.1a \n",
    "```",
    "    ",
    "&amp;",
    "https://a.b/c_d",
    "<b>",
    "é😀",
    ESCAPE,
    "$$",
    "https://a.b/(c_d)",
]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_character_is_lost_or_becomes_a_mark(middle):
    text = f"a{middle}z"
    assert [part.text for part in render(fenced(text), "telegram")] == [text]
    assert render(verbatim(text), "telegram")[0].text.split() == text.split()


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"./\\-_ $`\0\né", "..", "x" * 120, "日" * 50]), max_size=8).map("".join))
def test_any_file_name_becomes_a_plain_one(name):
    assert re.fullmatch(r"\w[\w.-]*", safe := safe_name(name)) and len(safe.encode()) < 200
