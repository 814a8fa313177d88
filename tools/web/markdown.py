"""From a reply's bytes to text that a model can read. It runs in a child process.

Only menus and boxes of links are left out. The libraries that pick out an article also drop its date, warnings,
captions and corrections, and most of an index, a shop or a forum.
"""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urljoin

import html_to_markdown
from lxml import etree, html

from herma import HermaError
from herma.tools.documents.numerals import FORMATS, numeral

_NEVER_READ = ("script", "style", "template", "svg", "canvas")
_MENU_ROLES = ("navigation", "banner", "contentinfo")
_MARGINS = re.compile(r"(?i)aside|header|footer|sidebar|menu|nav|breadcrumb|share|social|related|promo|cookie")
_MARKS = ((codecs.BOM_UTF8, "utf-8-sig"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))
# As in browsers, these names stand for their larger successors.
_WIDER = {"iso8859-1": "cp1252", "ascii": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932"}
# Line numbers, and what is drawn beside its own text for screen readers, as a formula is, or a price without its point.
_NOISE = r"""//span[(@class and ancestor::pre and re:test(@class, '(^| )(linenos?|ln|line-number)( |$)')
        and re:test(., '^ *\d+[ |:.]*\Z'))
    or (@aria-hidden = 'true' and re:test(preceding-sibling::*[1]/@class, 'mathml|offscreen'))]"""
_STRUCK = "//span[contains(@style, 'line-through') or contains(concat(' ', @class, ' '), ' line-through ')]"
# Such as a table's "Included". With `|` or a second `//`, a path would take quadratic time.
_ICONS = "//*[self::svg[@aria-label or title][not(@aria-hidden = 'true')] or self::i[not(node()) and ancestor::td]]"
# lxml parses these, written out or by number, and then refuses to move the text that holds them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NUMBERED = re.compile(r"(?i)&#(?:0*+([0-9]{1,5}+)|x0*+([0-9a-f]{1,4}+));?")


def note_and_text(data: bytes, url: str, kind: str, charset: str, whole: bool) -> bytes:
    text, note = readable(data, url, kind, charset, whole)
    return f"{note}\n{text}".encode(errors="replace")


def readable(data: bytes, url: str, kind: str, charset: str, whole: bool) -> tuple[str, str]:
    """The text, and a note on it."""
    text = decoded(data, charset)
    looks_like_html = re.match(r"(?i)\s*<(!doctype html|html|head|body)", text)
    if "html" not in kind and (kind or not looks_like_html):
        return text, ""
    text = _NUMBERED.sub(_unless_control, _CONTROLS.sub("", text))
    text = re.sub(r"(?i)</(body|html)\s*>", "", text)  # browsers show what follows these, and lxml drops it
    parser = html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    if (tree := etree.fromstring(text.encode(errors="replace"), parser)) is None:
        return "", ""
    title = " ".join((tree.findtext("head/title") or "").split())
    has_scripts = tree.find(".//script") is not None
    refresh = tree.xpath("string(//meta[translate(@http-equiv, 'REFSH', 'refsh') = 'refresh']/@content)")
    _tidy(tree, url)
    size = _letters(tree)
    for plain in tree.xpath("//noscript"):  # some forums have their whole text there
        plain.tag = "div" if 2 * _letters(plain) > size > 100 else plain.tag
    main = None if whole else _main_part(tree)
    markdown = "" if main is None else _converted(main, hidden="drop")
    if len(markdown) < 100 and tree.xpath("//div[@hidden][starts-with(@id, 'S:')]"):
        markdown = ""  # React sends a placeholder first, and then the page itself, hidden until a script moves it
    note = "This is the main text. `whole` gives all of the page, with its hidden tabs." if markdown else ""
    markdown = markdown or _converted(tree, hidden="all")
    if has_scripts and size < 100:
        note = "The page has hardly any text until its scripts run. The `browser` tool runs them."
    if moved := re.search(r"""(?i)url\s*=\s*['"]?([^'"\s]{1,2000})""", refresh):
        with suppress(ValueError):
            note = f"The page leads on to {urljoin(url, moved[1])}"
    return (markdown if markdown.startswith("# ") or not title else f"# {title}\n\n{markdown}").strip(), note


def decoded(data: bytes, charset: str) -> str:
    marked = next((name for mark, name in _MARKS if data.startswith(mark)), "")
    if not (marked or charset.lower().startswith("utf-16")) and b"\0" in data[:1024]:
        raise HermaError("it is not text. The `browser` tool can download it.")
    declared = re.search(rb"""(?i)<(?:meta|\?xml)[^<>]+(?:charset|encoding)=["']?([\w-]+)""", data[:4096])
    if not marked and not charset.lower().startswith(("utf-16", "iso-2022")):
        with suppress(UnicodeError):  # text that is valid UTF-8 is that, whatever a server's default says
            return data.decode()
    for name in (marked, charset, declared and declared[1].decode()):
        with suppress(LookupError, ValueError):
            return data.decode(_WIDER.get(codecs.lookup(name or "").name, name or ""), "replace")
    return data.decode("cp1252", "replace")  # the web's default


def _unless_control(entity: re.Match[str]) -> str:
    return " " if _CONTROLS.match(chr(int(entity[1]) if entity[1] else int(entity[2], 16))) else entity[0]


def _tidy(tree: html.HtmlElement, url: str) -> None:
    with suppress(ValueError):
        url = urljoin(url, next(iter(tree.xpath("head/base/@href")), ""))
    for shadow in reversed(tree.xpath("//template[@shadowrootmode]")):
        _fill_slots(shadow)
    for table in tree.xpath("//table[not(.//table)]"):
        _restore_code(table)
    for icon in tree.xpath(_ICONS):
        label = icon.get("aria-label") or icon.findtext("title") or icon.get("title") or icon.get("class", "")
        icon.tail = f"{label} {icon.tail or ''}"
    for noise in tree.xpath(_NOISE, namespaces={"re": "http://exslt.org/regular-expressions"}):
        noise.clear(keep_tail=True)
    for path, tag in ((_STRUCK, "del"), ("//script[starts-with(@type, 'math/tex')]", "code")):
        for element in tree.xpath(path):
            element.tag = tag
    for span in tree.xpath("//span[not(ancestor::pre)]"):  # a style sheet keeps 10 and 20 from reading as 1020
        if not span.tail and (other := span.getnext()) is not None and other.tag == "span":
            span.tail = " " * ((span.text or "")[-1:].isdigit() and (other.text or "")[:1].isdigit())
    for folded in tree.xpath("//*[@hidden = 'until-found']"):
        del folded.attrib["hidden"]
    for items in tree.xpath("//ol[@reversed or li/@value or @type != '1']"):
        _number(items)
    etree.strip_elements(tree, *_NEVER_READ, "title", with_tail=False)
    for frame in tree.xpath("//frame[@src] | //iframe[@src]"):
        frame.tag, frame.text = "a", frame.get("title") or "A frame"
        frame.set("href", frame.get("src"))
    for link in tree.iter("a"):
        target = link.attrib.pop("href", "").strip()
        link.attrib.pop("title", None)
        if target and not target.lower().startswith(("#", "javascript:", "data:")):
            with suppress(ValueError):
                link.set("href", urljoin(url, target))
    for image in tree.iter("img"):  # its address costs many tokens, and its description says more
        image.tag, image.text = "span", f"{image.get('alt', '')} ".lstrip()
    for table in tree.xpath("//table[.//table or .//pre]"):  # such a table is there for the layout
        for part in (table, *table.xpath("tr | tr/* | */tr | */tr/* | tbody | thead | tfoot")):
            part.tag = "div"


def _fill_slots(shadow: html.HtmlElement) -> None:
    """A browser shows this template in place of the rest of its parent, which goes into its slots."""
    given = defaultdict[str, list[html.HtmlElement]](list)
    for each in (shadow, *shadow.itersiblings()):
        given[each.get("slot", "")] += [each] * (each is not shadow)
        if each.tail:
            given[""].append(text := html.Element("span"))
            text.text, each.tail = each.tail, None
    for slot in list(shadow.iter("slot")):
        if content := given.pop(slot.get("name", ""), None):
            slot.clear(keep_tail=True)
            slot.extend(content)
        slot.tag = "span"
    shadow.tag = "span"


def _restore_code(table: html.HtmlElement) -> None:
    """A row for each line, with its number beside it. As a table, it would lose its indents."""
    lines = []
    for *before, code in filter(len, table.iter("tr")):
        is_numbered = len(before) < 2 and not any(cell.text_content().strip("0123456789 \n") for cell in before)
        if not is_numbered or not re.search("code|line-?content", code.get("class", "")):
            return
        lines.append(code.text_content().replace("\xa0", " ").rstrip())
    if any(line.startswith((" ", "\t")) for line in lines):
        table.clear(keep_tail=True)
        table.tag, table.text = "span" if table.xpath("ancestor::pre") else "pre", "\n".join(lines)


def _number(items: html.HtmlElement) -> None:
    """The converter would count 1, 2, 3, and "clause b" would name nothing."""

    def given(text: str, usual: int) -> int:
        return int(text) if re.fullmatch(r"[0-9]{1,4}", text) else usual

    items.tag, step = "ul", -1 if "reversed" in items.attrib else 1
    number = given(items.get("start", ""), 1 if step > 0 else len(items.findall("li"))) - step
    for item in items.findall("li"):
        number = given(item.get("value", ""), number + step)
        item.text = f"({numeral(number, FORMATS.get(items.get('type', ''), ''))}) {item.text or ''}"


def _main_part(tree: html.HtmlElement) -> html.HtmlElement | None:
    """None if the page is all menus. Otherwise the tree is left without them."""
    menus = _outermost(each for each in tree.iterdescendants() if _is_menu(each))
    if _letters(tree) <= sum(map(_letters, menus)):
        return None
    for menu in menus:
        _empty(menu)
    mains = tree.xpath("//main | //*[@role='main']")
    main = mains[0] if len(mains) == 1 and _letters(mains[0]) else tree
    if not _is_mostly_links(main):  # on an index, lists of links are what the page is about
        boxes = main.iterdescendants("aside", "div", "header", "section", "ul")
        for box in _outermost(each for each in boxes if _is_margin(each)):
            _empty(box)
    return main


def _empty(element: html.HtmlElement) -> None:
    """Taking it out would copy all the text before it, each time."""
    element.clear(keep_tail=True)
    element.tag = "div"


def _is_menu(element: html.HtmlElement) -> bool:
    if element.tag == "footer":  # an article's or a quote's own holds corrections and sources
        is_menu = not element.xpath("ancestor::article | ancestor::blockquote | ancestor::main")
    else:
        is_menu = element.tag == "nav" or element.get("role") in _MENU_ROLES
    return is_menu and element.find(".//main") is None


def _is_margin(box: html.HtmlElement) -> bool:
    is_named = _MARGINS.search(f"{box.tag} {box.get('class', '')} {box.get('id', '')}")
    return bool(is_named) and _is_mostly_links(box) and not box.xpath(".//h1 | .//pre | .//table")


def _is_mostly_links(element: html.HtmlElement) -> bool:
    return 2 * sum(map(_letters, element.iter("a"))) > _letters(element)


def _outermost(elements: Iterable[html.HtmlElement]) -> list[html.HtmlElement]:
    found = set(elements)
    return [each for each in found if found.isdisjoint(each.iterancestors())]


def _letters(element: html.HtmlElement) -> int:
    return len("".join(element.text_content().split()))


def _converted(element: html.HtmlElement, hidden: str) -> str:
    options = html_to_markdown.ConversionOptions(
        extract_metadata=False,
        compact_tables=True,
        hidden_content=hidden,
        sup_symbol="<sup>",  # or 10² would read as 102
        preprocessing=html_to_markdown.PreprocessingOptions(enabled=False),
    )
    return html_to_markdown.convert(html.tostring(element, encoding="unicode", with_tail=False), options).content or ""
