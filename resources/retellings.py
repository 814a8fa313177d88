"""Telling that a reply draws on a text although it does not quote it."""

import re

HAD_FORGOTTEN = "had_forgotten"
"""Marks a request that came with a line from memory which has since been forgotten."""
_DETAIL = re.compile(r"(?<=[\w,] )([^\W\d_a-z]\w{2,})|((?<![\w.+-])[\w.+-]++@[\w.-]*\w|\d[\d.:/-]{2,}\d)")


def details_in(text: str) -> list[str]:
    """The names within its sentences, its addresses, and its numbers of some length."""
    return [word or other for word, other in _DETAIL.findall(text) if not word[:1].islower()]
