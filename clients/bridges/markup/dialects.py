"""How each platform wants styled text, and how much of it fits in one message."""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any

from herma.clients.bridges.adapter import Part
from herma.clients.bridges.markup.parsing import Run, plain, spell_out_links

# A word with which WhatsApp would begin a style or a block. It has no escapes, but leaves code alone.
_WHATSAPP_MARKS = re.compile(r"""(?m)(?<!\S)(?=[(\["']*+([*_~])\1*+\S.{0,300}?(?<=\S)\1(?![^\W_]))\S+|^[>*](?= )""")


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le", "replace")) // 2


@dataclass(frozen=True)
class Dialect:
    write: Callable[[list[Run]], Part]
    limit: int
    measure: Callable[[str], int] = utf16_length
    max_styles: int = 100  # Telegram ignores any more

    def fits(self, part: Part) -> bool:
        return max(map(self.measure, (part.text, part.plain))) <= self.limit and len(part.styles) <= self.max_styles


def _by_block(runs: list[Run]) -> Iterator[tuple[str, list[Run]]]:
    return ((block, list(group)) for block, group in groupby(runs, attrgetter("block")))


def _placed(runs: list[Run], offset: int = 0) -> Iterator[tuple[Run, int, int]]:
    """Each run with its offset and length in UTF-16 units."""
    for run in runs:
        yield run, offset, (length := utf16_length(run.text))
        offset += length


def _telegram(runs: list[Run]) -> Part:
    """Text and entities, so that nothing needs escaping."""
    entities: list[dict[str, Any]] = []
    offset = 0
    for block, group in _by_block(runs):
        length = sum(utf16_length(run.text) for run in group)
        if block:
            language = {"language": group[0].language} if group[0].language else {}
            entities.append({"type": "pre" if block == "pre" else "blockquote", "offset": offset, "length": length})
            entities[-1].update(language)
        for run, start, size in _placed(group, offset):
            kinds = [kind for kind, is_on in _emphasis(run, "bold", "italic", "strikethrough") if is_on]
            if run.code and not run.url:  # code can be in no other entity
                kinds = ["code"]
            entities += [{"type": kind, "offset": start, "length": size} for kind in kinds]
            if run.url not in ("", run.text):
                entities.append({"type": "text_link", "offset": start, "length": size, "url": run.url})
        offset += length
    return Part("".join(run.text for run in runs), plain(runs), entities)


def _emphasis(run: Run, *names: str) -> Iterator[tuple[str, bool]]:
    return zip(names, (run.bold, run.italic, run.strike, run.code or run.block == "pre"), strict=False)


def _signal(runs: list[Run]) -> Part:
    shown: list[Run] = []
    for block, group in _by_block(list(spell_out_links(runs))):
        if block == "quote":
            group = [Run("> "), *(run._replace(text=run.text.replace("\n", "\n> ")) for run in group)]
        shown += group
    styles = [
        f"{start}:{length}:{style}"
        for run, start, length in _placed(shown)
        for style, is_on in _emphasis(run, "BOLD", "ITALIC", "STRIKETHROUGH", "MONOSPACE")
        if is_on
    ]
    return Part("".join(run.text for run in shown), plain(runs), styles)


def _slack(runs: list[Run]) -> Part:
    """A rich text block, whose text is literal. Slack's own markup has no way to escape a star or an underscore."""

    def element(run: Run) -> dict[str, Any]:
        style = {name: True for name, is_on in _emphasis(run, "bold", "italic", "strike", "code") if is_on}
        kind = {"type": "link", "url": run.url} if run.url else {"type": "text"}
        return {**kind, "text": run.text, **({"style": style} if style and run.block != "pre" else {})}

    kinds = {"": "rich_text_section", "quote": "rich_text_quote", "pre": "rich_text_preformatted"}
    sections = [
        {"type": kinds[block], "elements": [element(run) for run in group]}
        for block, group in _by_block(runs)
        if any(run.text.strip() for run in group)
    ]
    text = html.escape(plain(runs), quote=False)  # notifications show this, and <!channel> in it would ping
    return Part(text, plain(runs), [{"type": "rich_text", "elements": sections}])


def _marked(runs: list[Run], marks: list[tuple[str, str]], write: Callable[[Run], str]) -> str:
    """Puts each style's marks round its runs, line by line and next to the words, where the apps look for them."""
    if not marks:
        return "".join(map(write, runs))
    (style, mark), text = marks[0], ""
    for is_on, group in groupby(runs, attrgetter(style)):
        inner = _marked(list(group), marks[1:], write)
        text += re.sub(r"\S(?:.*\S)?", rf"{mark}\g<0>{mark}", inner) if is_on else inner
    return text


def _in_syntax(runs: list[Run], bold: str, strike: str, write: Callable[[Run], str]) -> str:
    text = ""
    for block, group in _by_block(runs):
        inner = _marked(group, [("bold", bold), ("strike", strike), ("italic", "_")], write)
        text += "> " + inner.replace("\n", "\n> ") if block == "quote" else inner
    return text


def _unfenced(code: str) -> str:
    """Neither app can escape a backtick in code, so an invisible space keeps it from ending the block."""
    return re.sub("`(?=`|$)", "`\u200b", code) if "```" in code or code.endswith("`") else code


def _discord_run(run: Run) -> str:
    if run.block == "pre":
        return f"```{run.language}\n{_unfenced(run.text)}\n```"
    if run.url == run.text:
        return f"<{run.url}>"
    if run.code:
        text = "`` {} ``".format(run.text.replace("``", "`\u200b`\u200b")) if "`" in run.text else f"`{run.text}`"
    else:
        text = re.sub(r"[\\*_~|`\[\]<@]", r"\\\g<0>", run.text)
        text = re.sub(r"(?m)^ *(?:(?=[#>-])|\d+(?=\. ))", r"\g<0>\\", text)  # Discord would number a list anew
    return f"[{text}](<{run.url}>)" if run.url else text


def _whatsapp_run(run: Run) -> str:
    if run.block == "pre" or (run.code and "`" in run.text):
        return f"```{_unfenced(run.text)}```"
    return f"`{run.text}`" if run.code else _WHATSAPP_MARKS.sub(r"`\g<0>`", run.text)


def _discord(runs: list[Run]) -> Part:
    return Part(_in_syntax(runs, "**", "~~", _discord_run), plain(runs))


def _whatsapp(runs: list[Run]) -> Part:
    # A mark next to an address would become part of the link.
    shown = [Run(run.text, run.block) if run.url else run for run in spell_out_links(runs)]
    return Part(_in_syntax(shown, "*", "~", _whatsapp_run), plain(runs))


def _utf8_length(text: str) -> int:
    return len(text.encode())


DIALECTS = {
    "telegram": Dialect(_telegram, 4096),
    "discord": Dialect(_discord, 2000),
    "slack": Dialect(_slack, 3800, _utf8_length),  # an edit may have 4,000 bytes, with the marks that Slack adds
    "whatsapp": Dialect(_whatsapp, 4096),
    "signal": Dialect(_signal, 2000, _utf8_length),  # a longer text travels as an attachment
}
