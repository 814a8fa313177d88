import random

import pytest

from herma.tools import editing
from support.herma import refusal, use


@pytest.fixture
async def editor(herma):
    async with herma.editor() as editor:
        yield editor


async def test_one_endless_line_is_cut_and_says_so(editor, herma):
    (herma.project / "min.js").write_text("x" * 100_000 + "\nnext\n")
    page = await use(editor, "file_read", path="min.js")
    assert len(page["text"]) < 10_000
    assert "Line 1 is cut" in page["note"]
    assert await use(editor, "file_read", path="min.js", line=2) == {"text": "next\n"}


SAVED = [
    (b"a\nb\nc\n", b"a\nB\nC\n"),
    (b"a\r\nb\r\nc\r\n", b"a\r\nB\r\nC\r\n"),
    (b"a\rb\rc\r", b"a\rB\rC\r"),
    (b"a\n\nb\r\nc\n", b"a\n\nB\r\nC\n"),
    (b"\xef\xbb\xbfb\nc", b"\xef\xbb\xbfB\nC"),
    (b"caf\xe9\nb\nc\n", b"caf\xe9\nB\nC\n"),
    *(("\ufeffé\r\nb\r\nc".encode(wide), "\ufeffé\r\nB\r\nC".encode(wide)) for wide in ("utf-16-le", "utf-16-be")),
]


async def test_an_edit_changes_nothing_else(editor, herma):
    for before, after in SAVED:
        (herma.project / "f").write_bytes(before)
        result = await use(editor, "file_edit", path="f", old="b\nc", new="B\nC")
        assert (herma.project / "f").read_bytes() == after
        assert result["diff"].endswith("+C")
    assert await use(editor, "file_read", path="f", line=2) == {"text": "B\r\nC"}


def test_an_edit_is_a_plain_replacement_whatever_the_line_ends():
    chance = random.Random(10)
    for _ in range(3000):
        text = "".join(chance.choices(["a", "b", "\n", "\r\n"], k=12))
        old, new = ("".join(chance.choices("ab\n", k=chance.randint(least, 3))) for least in (1, 0))
        if old != new and old in (flat := text.replace("\r\n", "\n")):
            after = editing.edit("f", text.encode(), old, new, True)[0].decode()
            assert after.replace("\r\n", "\n") == flat.replace(old, new)
            if "\n" not in old + new:
                assert after == text.replace(old, new)


async def test_letters_of_an_unknown_encoding_are_neither_lost_nor_mixed_with_utf8(editor, herma):
    (herma.project / "f").write_bytes(b"caf\xe9 noir\n")
    seen = (await use(editor, "file_read", path="f"))["text"]
    assert "not UTF-8" in await refusal(editor, "file_write", path="f", content=seen + "more")
    assert "not UTF-8" in await refusal(editor, "file_edit", path="f", old="noir", new="crème")
    assert (herma.project / "f").read_bytes() == b"caf\xe9 noir\n"


async def test_a_refused_edit_says_where_to_look(editor, herma):
    (herma.project / "f").write_text("x\n\ttotal = 1\nx")
    assert "occurs 2 times in f, at lines 1, 3." in await refusal(editor, "file_edit", path="f", old="x", new="y")
    assert "does not occur" in await refusal(editor, "file_edit", path="f", old="z", new="y")
    assert "line 2:\n\ttotal = 1" in await refusal(editor, "file_edit", path="f", old="  total = 1", new="y")
    await use(editor, "file_edit", path="f", old="x", new="y", all=True)
    assert (herma.project / "f").read_text() == "y\n\ttotal = 1\ny"
    (herma.project / "f").write_text("}\n}\n}\n")
    assert "overlap" in await refusal(editor, "file_edit", path="f", old="}\n}", new="}\nx\n}")
    assert f"as far as {herma.project}." in await refusal(editor, "file_read", path="no/such/file")


async def test_an_edit_that_cannot_work_says_why(editor, herma):
    for saved, old, new, why in (
        (b"a\r\nb\r\n", "\r\n", "\n", "line ends"),
        (b"a\r\nb\r\n", "\r", "", "line ends"),
        (b"a\rb\r", "\r", "\n", "line ends"),
        (b"a\n", "a", "a", "the same"),
        (b"two \xe9", "two \ufffd", "x", "not UTF-8"),
        (b"two \xe9", "two \xe9", "x", "not UTF-8"),
        ("cafe\u0301".encode(), "caf\xe9", "x", "NFD"),
        ("caf\xe9".encode(), "cafe\u0301", "x", "NFD"),
    ):
        (herma.project / "f").write_bytes(saved)
        assert why in await refusal(editor, "file_edit", path="f", old=old, new=new, all=True)


async def test_what_is_past_a_limit_is_refused(editor, herma):
    (herma.project / "f").write_text("x" * 100_001 + "y" * 100_000)
    assert "100,000 replacements" in await refusal(editor, "file_edit", path="f", old="x", new="z", all=True)
    assert "32 MiB" in await refusal(editor, "file_edit", path="f", old="y", new="z" * 100_000, all=True)
    await use(editor, "file_edit", path="f", old="y", new="z", all=True)
    assert "No such file" in await refusal(editor, "file_read", path="x/" * 2000)
    assert "ends before" in await refusal(editor, "file_read", path="f", line=2**64 + 1)


async def test_a_path_that_only_a_shell_would_expand_makes_no_folder(editor, herma):
    for path in ("$HOME/x", "${TMPDIR}/x", "~ana/x", "file:///tmp/x"):
        assert "is not expanded" in await refusal(editor, "file_write", path=path, content="x")
    for path in ("./$id/x", "$id.tsx"):
        await use(editor, "file_write", path=path, content="x")
    assert sorted(each.name for each in herma.project.iterdir()) == ["$id", "$id.tsx"]
