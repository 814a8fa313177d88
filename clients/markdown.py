"""A model's Markdown as tokens, for the terminal and the chats. Its maths, paths and patterns lose no character."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token

from herma.clients.bridges.text import ESCAPE

MAX_NESTING = 60
MAX_LINK_CHARACTERS = 1000

_AFTER_SCHEME = r"://(?:[^\s<>`\"|\\\[\]()*\u3000-\u303f\uff00-\uffef]|\*(?!\*)|\([^\s<>()\\]*\))+(?<![.,;:!?'*~])"
URL = re.compile(f"(https?{_AFTER_SCHEME})")
_WEB_ADDRESS = re.compile(r"https?://[\w-]+\.[^\s<>]+")

# These hold what CommonMark reads as markup, though nobody means it so. In doubt, a mark is shown.
_LITERAL = re.compile(
    rf"{re.escape(ESCAPE)}(.)|\\[`\[]|(?:(?<=http)|(?<=https)){_AFTER_SCHEME}"
    r"|__(?:[a-z]\w{0,30}|[A-Z_]{2,30})__"  # __init__ and __FILE__
    r"|\*{4,}"  # a masked key or card number
    r"""|(?<=["'])\*[^\s*]{1,80}\*(?=["'])"""  # "*test*"
)
_OPENS = re.compile(
    r"(?<![0-9A-Za-z)\]}\\^/])\*\*(?!/)|(?<=/)\*\*\w|\*\*[^ -~]"  # not x**n or a/**.c
    r"|\*\*/[^*\n]{0,200}(?<!/)\*\*"  # **/new**, but not **/build/**
    r"""|(?:(?<![!-~])|(?<=[("'_~])|(?<=\*\*)|(?<=\[)(?!_))"""  # not .*a or }_i
    r"""(?:\*|_++\**)(?:[^\W_]|["'(\[`~$]|[^ -~])"""  # nor *.py
)
_CLOSES = re.compile(r"\*\*(?!\d|(?<=/..)/)|(?<![/(^\\_])\*(?![0-9A-Za-z(\\*]|[.)]\w)|_++(?![{\]])")
# CommonMark wants a space outside these, which Chinese and Japanese never have, and **Note:**this lacks.
_OPENS_AT_BRACKET = re.compile(r"\*\*[「『（《“]")
_CLOSES_AT_STOP = re.compile(r"(?<=[:：。，！？」』）》”])\*\*(?![*/])")
_NO_BLOCK = re.compile(
    r"(?<!\S)(?=>(?:\S| [-$€£]?\d(?!\d?[.)] ))"  # >5, >>> and > 5
    r"|\*(?: [\d*][\d*/,-]{0,40}){4}|_ _ _|~~~{1,200}\^)"  # a cron line, blanks, and a traceback's pointer
)
_IN_PARAGRAPH = r"(?!\n *\n|~~~)[^`]"
_DISPLAYED_MATHS = re.compile(
    rf"(?m)^ *(?:\$\$(?:(?!\$\$){_IN_PARAGRAPH})*(?:\$\$)?"
    rf"|\\\[(?:(?!\\\]){_IN_PARAGRAPH})*|\\begin(?:(?!\\end){_IN_PARAGRAPH})*)"
)
_GUARD = "\ufdd0"  # no character at all: while it stands before a mark, that mark begins no block


class _Parser(MarkdownIt):
    """Only a web address hides behind a label. A path, [a-z](x), or tg://user, which would ping, stays as it is."""

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link

    def validateLink(self, url: str) -> bool:
        return bool(_WEB_ADDRESS.fullmatch(url)) and len(url) <= MAX_LINK_CHARACTERS


def _keep_literal(state: StateInline, silent: bool) -> bool:
    if not (match := _LITERAL.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("text", "", 0).content = match[1] or match[0]
    state.pos = match.end()
    return True


def _emphasis_round_words(state: StateInline, silent: bool) -> bool:
    start, known = state.pos, len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    patterns = (_OPENS, _CLOSES, _OPENS_AT_BRACKET, _CLOSES_AT_STOP)
    opens, closes, at_bracket, at_stop = (bool(pattern.match(state.src, start)) for pattern in patterns)
    for mark in state.delimiters[known:]:
        mark.open, mark.close = (mark.open and opens) or at_bracket, (mark.close and closes) or at_stop
    return True


# HTML, such as the end of List<String>, and link definitions would vanish, as would \, &amp; and a line of =.
_PARSER = _Parser("commonmark", {"html": False, "maxNesting": MAX_NESTING})
_PARSER.enable(["strikethrough", "table"]).disable(["reference", "entity", "lheading"])
_PARSER.inline.ruler.at("escape", _keep_literal)
_PARSER.inline.ruler.at("emphasis", _emphasis_round_words)
_OUTLINER = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["reference", "lheading", "inline"])


def tokens_of(text: str) -> list[Token]:
    _unguard(tokens := _PARSER.parse(_guarded(text)))
    return tokens


def block_starts(text: str) -> list[int]:
    """The line on which each outermost block begins."""
    return [token.map[0] for token in _OUTLINER.parse(_guarded(text)) if token.level == 0 and token.map]


def _guarded(text: str) -> str:
    text = text.replace(_GUARD, "\ufffd")
    text = _DISPLAYED_MATHS.sub(lambda maths: re.sub(r"\n *(?=\S)", rf"\g<0>{_GUARD}", maths[0]), text)
    return _NO_BLOCK.sub(_GUARD, text)


def _unguard(tokens: list[Token]) -> None:
    for token in tokens:
        token.content, token.info = token.content.replace(_GUARD, ""), token.info.replace(_GUARD, "")
        _unguard(token.children or [])
