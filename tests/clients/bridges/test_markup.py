"""Markdown as each platform gets it."""

import html
import random
import re

import pytest
import regex

from herma.clients.bridges.markup import render, unstyled
from support.herma import linear

LIMITS = {"telegram": 4096, "discord": 2000, "slack": 4000, "whatsapp": 4096, "signal": 2048}
FAMILY = "👨‍👩‍👧‍👦"
everywhere = pytest.mark.parametrize("platform", LIMITS)


def size(text, platform):
    return len(text.encode()) if platform in ("slack", "signal") else len(text.encode("utf-16-le")) // 2


def one(markdown, platform, **options):
    (part,) = render(markdown, platform, **options)
    return part


def covered(part, offset, length):
    return part.text.encode("utf-16-le")[2 * offset : 2 * (offset + length)].decode("utf-16-le")


def entities(part):
    return [(each["type"], covered(part, each["offset"], each["length"])) for each in part.styles]


def shown(part, platform):
    """The text without the platform's escapes."""
    if platform == "slack":
        return html.unescape(part.text)
    return re.sub(r"\\(\W|_)", r"\1", part.text) if platform == "discord" else part.text


SAMPLE = "# 😀 Plan\n\n**Do `it`, _now_** or ~~not~~: [docs](https://a.example/x_y)\n\n> hm\n\n```py\na*b\n```"


def test_telegram_gets_entities_in_utf16_units():
    part = one(SAMPLE, "telegram")
    assert part.text == "😀 Plan\n\nDo it, now or not: docs\n\nhm\n\na*b"
    assert entities(part) == [
        *[("bold", "😀 Plan"), ("bold", "Do "), ("code", "it"), ("bold", ", "), ("bold", "now"), ("italic", "now")],
        *[("strikethrough", "not"), ("text_link", "docs"), ("blockquote", "hm"), ("pre", "a*b")],
    ]
    assert part.styles[-1]["language"] == "py"
    assert "docs (https://a.example/x_y)" in part.plain


def test_discord_and_whatsapp_get_their_own_syntax():
    assert one(SAMPLE, "discord").text == (
        "**😀 Plan**\n\n**Do `it`, _now_** or ~~not~~: [docs](<https://a.example/x_y>)\n\n> hm\n\n```py\na*b\n```"
    )
    assert one(SAMPLE, "whatsapp").text == (
        "*😀 Plan*\n\n*Do `it`, _now_* or ~not~: docs (https://a.example/x_y)\n\n> hm\n\n```a*b```"
    )


def test_signal_gets_styles_in_utf16_units():
    part = one(SAMPLE, "signal")
    styled = [(style, covered(part, int(a), int(b))) for a, b, style in (each.split(":") for each in part.styles)]
    assert {("BOLD", "😀 Plan"), ("MONOSPACE", "it"), ("STRIKETHROUGH", "not"), ("MONOSPACE", "a*b")} <= set(styled)
    assert "docs (https://a.example/x_y)\n\n> hm" in part.text


def test_slack_gets_rich_text():
    (block,) = one(SAMPLE, "slack").styles
    section, quote, code = block["elements"]
    assert {"type": "text", "text": "it", "style": {"bold": True, "code": True}} in section["elements"]
    assert {"type": "link", "url": "https://a.example/x_y", "text": "docs"} in section["elements"]
    assert quote == {"type": "rich_text_quote", "elements": [{"type": "text", "text": "hm"}]}
    assert code == {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": "a*b"}]}


@everywhere
def test_names_addresses_and_tables_arrive_intact(platform):
    kept = ["file_name", "__init__.py", "https://a.example/_x_/y_z", "https://b.example/__a__/*/b_(c)?d=_e_"]
    kept += ["2*3*4", "x**2 + y**2", "List<String>", "a & b", r"C:\Users\_ana\.ssh", r"\\host\share"]
    kept += ["(a+b)*(c+d)*(e+f)", "COUNT(*), SUM(*)", "*.py", "test_*.py", "**/*.js", "a/**/b/**/c", "on[x](y)"]
    part = one(" and ".join(kept) + "\n\n| Name | Size |\n|---|--:|\n| a_b_c | 10 |\n| 日本 | 2 |", platform)
    for text in [*kept, "Name   Size\n-----  ----\na_b_c  10\n日本   2"]:
        assert text in shown(part, platform)


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("3. a\n   - b\n\n     c\n4. d", "3. a\n   • b\n\n      c\n4. d"),
        ("42.", "42."),
        ("2. a\n5. b\n\n2024. c", "2. a\n5. b\n\n2024. c"),
        ("1. a\n1. b\n1. c", "1. a\n2. b\n3. c"),
        ("**.env**, **/new**, **src/** and *so (it is)*.", ".env, /new, src/ and so (it is)."),
        ("```ls -l\n```", "ls -l"),
        ("[https://a.example](https://b.example)", "https://a.example (https://b.example)"),
        ("#", "#"),
        ("- ```\n  x\n  ```", "•\nx"),
        ("see [it](src/a.py) or <ana@a.example>", "see [it](src/a.py) or <ana@a.example>"),
        ("[1]: https://a.example", "[1]: https://a.example"),
        ("| a |\n|---|\n| `x|y` |", "| a |\n|---|\n| `x|y` |"),
        (f"| A | B |\n|-|-|\n| 1 | {'w' * 60} |\n| 2 | x<br>y |", f"A: 1\nB: {'w' * 60}\n\nA: 2\nB: x\ny"),
        ("> " * 200 + "deep", "> " * 200 + "deep"),
        ("> a\n>5\n\n> 1. b\n\n- > 5 GB", "a\n>5\n\n1. b\n\n• > 5 GB"),
        ("- ```\n  $$\n  >5\n  ```\n- **b**", "•\n$$\n>5\n• b"),
        ("$$\na\n$$\n- **b** costs $$\n- **c** $$", "$$\na\n$$\n• b costs $$\n• c $$"),
        (r"**C:\a\**, **$A** or **$B**, **2*3**, **COUNT(*)**, ***a***", r"C:\a\, $A or $B, 2*3, COUNT(*), a"),
        ("**a**/**b**, **H**at, (*a*), _a b_, __A b__, 是**重点**和*这*个", "a/b, Hat, (a), a b, A b, 是重点和这个"),
        ("**Date:**2024, 是**重点：**内容**「甲」**的，见：**乙**", "Date:2024, 是重点：内容「甲」的，见：乙"),
        ("a\r\nb \ud83d", "a\nb ?"),
    ],
)
def test_nothing_is_dropped(markdown, expected):
    assert one(markdown, "telegram").text == expected


AS_WRITTEN = [
    *(r"\(x\) and \[ \frac{a}{b} \]", r"$a_1 * b_2$ and $c_1*d_2$", r"a \\ b \{c\} \, 5\% \$3 \_ \| \`a\`"),
    *(r"$\hat{x}_i + \hat{y}_{j}$", "$z^* = w^*$, $a^{*}b^{*}$", r"\[a\](https://a.example)", "x**n + y**m"),
    *("$$\na\n- b\n+ c\n> d \\\\\n= e\n$$", "\\[\n- x\n\\]", "\\begin{align}\n- x &= 1\n\\end{align}", "a\n=\nb"),
    *(">5", ">= 3", "> 5 GB", ">>> 1 + 1", ">> log", "<5 & >3", "- old\n+ new", "-", "_ _ _", "~~~~^^^"),
    *(r"dir\*.txt, .\_build\.cache, %HOME%\[a]", r"C:\Program Files\(x86)\#1", "make \\\nall"),
    *(r"^\d+\.\d+\s*\(a\)\*$", ".*foo.* or (.*)-(.*)", r"[a-z](\d+) [_a-z]+[a-z_]", r"\w*\s*", "a[0]() [b](c)"),
    *("**/node_modules/**", "**/a and b/**", "*_test.go or test_*", "*.py or lib*", 'find -name "*test*"'),
    *("* * * * * ls", "*/5 * * * *", "f(*args, **kwargs)*2", "int *p = (int*)q", "__FILE__", "(___) ___-____"),
    *("&lt; &amp; &#39;", "a <br> b", "<std::vector>", "Ana <ana@a.example>"),
]


@everywhere
def test_maths_paths_patterns_and_comparisons_lose_no_character(platform):
    for text in AS_WRITTEN:
        part = one(text, platform)
        assert part.plain == text
        assert re.sub(r"`|<(?=http)|(?<=e)>(?=\))", "", shown(part, platform)) == text.replace("`", "")


def test_no_backslash_sign_or_bracket_is_ever_lost():
    chance = random.Random(2)
    pieces = [*"\\\\\\*_[](){}<>$^&;=.a1  ", "**", "\n>5", "\n=", "&lt;", "\\[", "\n$$", "`", "![", "]()"]
    for _ in range(1000):
        text = f"a{''.join(chance.choices(pieces, k=chance.randrange(14)))}z"
        assert re.sub(r"[\s*_`]", "", one(text, "telegram").text) == re.sub(r"[\s*_`]", "", text), text


def test_the_app_is_kept_from_reading_marks_of_its_own():
    assert one("> 5 of *.py or lib*, ~5 or ~6", "whatsapp").text == "`>` 5 of `*.py` or lib*, ~5 or ~6"
    assert one("2. a\n5. b", "discord").text == "2\\. a\n5\\. b"


def test_nobody_is_pinged():
    markdown = "@everyone @here <@&12> <!channel> <!subteam^S1> [you](tg://user?id=1) `<!here>`"
    assert not re.search(r"(?<!\\)[@<]", one(markdown, "discord").text.removesuffix("`<!here>`"))
    slack = one(markdown, "slack")
    assert "<" not in slack.text + unstyled(slack, "slack").text
    assert {each["type"] for each in slack.styles[0]["elements"][0]["elements"]} == {"text"}
    assert entities(one(markdown, "telegram")) == [("code", "<!here>")]


@everywhere
@pytest.mark.parametrize("character", ["😀", FAMILY, "🇩🇪", "e\u0301", "<", "_"])
def test_a_long_reply_is_split_between_characters(platform, character):
    parts = render("a" + character * 2049 * (1 + (len(character) < 3)), platform)
    texts = [shown(part, platform) for part in parts]
    assert all(size(part.text, platform) <= LIMITS[platform] for part in parts)
    found = [each for text in texts for each in regex.findall(r"\X", text)]
    assert found == ["a"] + [character] * 2049 * (1 + (len(character) < 3))


def test_each_piece_of_a_long_code_block_is_a_code_block():
    lines = [f"    x_{number} = '*' * {number}" for number in range(400)]
    markdown = "```python\n" + "\n".join(lines) + "\n```"
    pieces = [re.fullmatch("```python\n(.*)\n```", part.text, re.S)[1] for part in render(markdown, "discord")]
    assert len(pieces) > 1 and "\n".join(pieces).split("\n") == lines
    assert all(entities(part) == [("pre", part.text)] for part in render(markdown, "telegram"))


def test_a_fence_within_code_does_not_end_it():
    for platform in ("discord", "whatsapp"):
        assert one("````\n```sh\nls\n```\n````", platform).text.count("```") == 2


def test_a_long_table_head_is_not_repeated_for_each_row():
    assert len(render(f"| {'h' * 2000} |\n|-|\n" + "|a|\n" * 300, "telegram")) == 1


def test_telegram_gets_no_more_entities_than_it_shows():
    parts = render("**a** " * 250, "telegram")
    assert [len(part.styles) for part in parts] == [100, 100, 50]


@everywhere
def test_a_stream_shows_no_half_written_marks(platform):
    whole = "It is **very bold**, see `a_b` and [docs](https://a.example/x).\n\n```py\nx = 2**3\n```\nDone"
    for end in range(len(whole) + 1):
        text = one(f"{whole[:end]} …", platform, is_partial=True).plain
        assert text.endswith("…") and not re.search(r"`|(?<!2)\*\*|\]\(", text), whole[:end]
    assert render(whole, platform, is_partial=True) == render(whole, platform)


PIECES = [
    "**",
    "*",
    "_",
    "~~",
    "`",
    "\n```\n",
    "\n```py\n",
    "\n",
    "\n\n",
    "\n> ",
    "\n- ",
    "\n1. ",
    "\n# ",
    " | ",
    "\n|-|-|\n",
    "[",
]
PIECES += ["]", "<", "&", "\\", "😀", FAMILY, "日本語", "@everyone", "    ", "\t", "y" * 900, "![", "\n---\n"]


@everywhere
@pytest.mark.parametrize("seed", range(12))
def test_any_reply_fits_and_keeps_its_words_and_links_in_order(platform, seed):
    chance = random.Random(seed)
    words = [chance.choice([f"https://a.example/_{n}_/{'p' * chance.randrange(200)}z", f"w{n}w."]) for n in range(150)]
    markdown = "".join(
        "".join(chance.choices(PIECES, k=chance.randrange(4)))
        + (f" [a b]({word}) " if "/" in word and chance.random() < 0.5 else f" {word} ")
        for word in words
    )
    parts = render(markdown, platform)
    for part in parts:
        assert part.text.strip() and max(size(text, platform) for text in (part.text, part.plain)) <= LIMITS[platform]
        if platform == "telegram":
            assert all(text for _, text in entities(part))
    for texts in ([part.plain for part in parts], [part.text + str(part.styles) for part in parts]):
        assert set(re.findall(r"https://a.example/_\d+_/p*z|w\d+w\.", " ".join(texts))) == set(words)
    plain = " ".join(part.plain for part in parts)
    assert list(dict.fromkeys(re.findall(r"w\d+w\.", plain))) == [word for word in words if "/" not in word]


@linear
@pytest.mark.parametrize(
    "piece", ["word ", "**a** ", "[", "*a ", "`", "\n", "- a\n", "http://a(", "\u0301", "__a", "[a](", "\n\\[", " ~a"]
)
def test_time_grows_with_the_length_and_no_faster(piece):
    parts = render("x" + piece * (40_000 // len(piece)) + "y", "discord")
    assert parts[0].plain.startswith("x") and parts[-1].plain.endswith("y")
