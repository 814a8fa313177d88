"""Plain text as Markdown that shows it unchanged."""

import re

ESCAPE = "\\\u2063"
"""A backslash alone cannot serve, as a model's paths, patterns and maths are full of them."""


def literal(text: str) -> str:
    return re.sub(r"[*_`~\[<\u2063]|(?<!\w)[#>+-]|(?<=\d)[.)](?!\S)", lambda mark: ESCAPE + mark[0], text)


def fenced(text: str) -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+", f"` {text}")))
    return f"{fence}\n{text.rstrip()}\n{fence}"


def verbatim(text: str) -> str:
    """As code, if it has columns or indents to keep."""
    return fenced(text) if "  " in text or "\t" in text else literal(text)
