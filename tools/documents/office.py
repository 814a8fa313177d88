"""The text of Word, PowerPoint and OpenDocument files. All nest paragraphs and tables in XML, so one walk serves.

The usual libraries for them leave out text boxes, footnotes or tracked insertions without a word.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from zipfile import ZipFile

from herma.tools.documents.formats import table_row
from herma.tools.documents.looks import OFF, Look, Properties, Styles, is_hidden, look_of, marked
from herma.tools.documents.numerals import FORMATS, numeral
from herma.tools.documents.parts import Element, attribute, by, name_of, related, root_of, value

# Deleted text, a second copy for old programs, properties, and embedded files.
_LEFT_OUT = {"del", "moveFrom", "tracked-changes", "Fallback", "pPr", "rPr", "rt", "binary-data", "note-citation"}
_SPACES = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "line-break": "\n", "noBreakHyphen": "-", "s": " "}
# Unmarked, an equation's parts would run together: one half would read as 12.
_MATHS = {"num": "({})/", "den": "({})", "sup": "^({})", "sub": "_({})", "rad": "√({})", "deg": "[{}]"}
_MATHS |= {"lim": "_({})", "func": "{} ", "fName": "{} ", "mr": "[{}]"}
# These two fonts draw signs in the place of letters.
_SIGNS = {
    "Symbol": dict(zip("abgdelmpstDSW-£³±´°¹»®", "αβγδελμπστΔΣΩ−≤≥±×°≠≈→", strict=True)),
    "Wingdings": dict(zip("o¨xýþüûà", "☐☐☒☒☑✓✗→", strict=True)),
}
_SHAPES = {"drawing", "pict", "frame", "custom-shape", "g", "rect", "ellipse", "note", "annotation"}
_MAY_HIDE = {
    "section",
    "frame",
    "custom-shape",
    "g",
    "rect",
    "ellipse",
    "anchor",
    "inline",
    "sp",
    "grpSp",
    "graphicFrame",
}
_NOTES = ("footnote", "endnote", "comment")


def word(package: ZipFile, main: str) -> Iterator[str]:
    parts = dict(related(package, main).values())
    sheet, numbering = (root_of(package, parts[kind]) if kind in parts else None for kind in ("styles", "numbering"))
    styles = Styles(sheet)
    yield from _Walk(package, main, styles, _Outline(styles, numbering)).blocks(root_of(package, main))
    margins = set()
    for kind, path in related(package, main).values():
        if kind.removesuffix("s") in _NOTES:
            walk = _Walk(package, path, styles)
            for note in root_of(package, path):
                if text := walk.line(note):
                    label = filter(None, [name_of(note), attribute(note, "id"), attribute(note, "author")])
                    yield f"[{' '.join(label)}]: {text}"
        elif kind in ("header", "footer") and (text := _Walk(package, path, styles).line(root_of(package, path))):
            margins.add(f"[{kind}]: {text}")
    yield from sorted(margins)


def slides(package: ZipFile, main: str) -> Iterator[str]:
    parts = related(package, main)
    for number, entry in enumerate(root_of(package, main).iterfind("{*}sldIdLst/{*}sldId"), 1):
        slide = root_of(package, path := parts[attribute(entry, "id")][1])
        yield f"## Slide {number}{' (hidden)' if slide.get('show') in ('0', 'false') else ''}"
        yield from _Walk(package, path).blocks(slide)
        for kind, notes in related(package, path).values():
            if kind == "notesSlide":
                shapes = root_of(package, notes).iter("{*}sp")
                spoken = [shape for shape in shapes if shape.find(".//{*}ph[@type='sldNum']") is None]
                if text := " ".join(filter(None, map(_Walk(package, notes).line, spoken))):
                    yield f"[notes]: {text}"
            elif kind == "comments":
                yield from (f"[comment]: {' '.join(each.itertext())}" for each in root_of(package, notes))


def text_in(package: ZipFile, part: str, shape: Element) -> str:
    return _Walk(package, part).line(shape)


def open_document(package: ZipFile) -> Iterator[str]:
    content = root_of(package, "content.xml")
    common = root_of(package, "styles.xml") if "styles.xml" in package.NameToInfo else content
    styles = Styles(common, content)
    walk = _Walk(package, "content.xml", styles, _OpenOutline(common, content))
    body = content.find("{*}body")
    if not (pages := body.findall("*/{*}page")):
        yield from walk.blocks(body)
        margins = common.iterfind("*/{*}master-page/*")
        walk = _Walk(package, "content.xml", Styles(common))  # its automatic styles may have the content's names
        lines = ((each, walk.line(each)) for each in margins)
        yield from sorted({f"[{'hidden ' * is_hidden(each)}{name_of(each)}]: {text}" for each, text in lines if text})
    for number, page in enumerate(pages, 1):
        yield f"## Slide {number}{' (hidden)' * (styles.of(page).get('visibility') == 'hidden')}"
        yield from walk.blocks(page)


class _Outline:
    """Word stores no headings or list numbers, only the styles and rules from which they follow."""

    def __init__(self, styles: Styles, numbering: Element) -> None:
        self._styles = styles
        self._lists, self._rules = by(numbering, "num", "numId"), by(numbering, "abstractNum", "abstractNumId")
        self._linked = {value(rule, "styleLink"): key for key, rule in self._rules.items()}
        self._counts = defaultdict[str, dict[int, int]](dict)
        self._begun: set[tuple[str, int]] = set()

    def prefix(self, paragraph: Element) -> str:
        if (
            paragraph.find("{*}pPr/{*}rPr/{*}del") is not None
            or paragraph.find("{*}pPr/{*}rPr/{*}moveFrom") is not None
        ):
            return ""  # its end is deleted, so it has no number once the changes are accepted
        layers = [paragraph, *self._styles.chain(value(paragraph, "pPr/pStyle"))]
        heading, number, level = (
            next(filter(None, (value(layer, f"pPr/{path}") for layer in layers)), "")
            for path in ("outlineLvl", "numPr/numId", "numPr/ilvl")
        )
        marks = "#" * (int(heading) + 1) + " " if heading not in ("", "9") else ""
        return marks + self._label(number, int(level or 0)) if number in self._lists else marks

    def _label(self, number: str, level: int) -> str:
        rule = value(self._lists[number], "abstractNumId")
        if rule in self._rules and (list_style := value(self._rules[rule], "numStyleLink")):
            rule = self._linked.get(list_style, rule)
        levels = by(self._rules.get(rule), "lvl", "ilvl") | by(self._lists[number], "lvl", "ilvl")
        if (own := levels.get(str(level))) is None or value(own, "numFmt") == "bullet":
            return "  " * level + "- "
        counts = self._counts[rule] = {depth: count for depth, count in self._counts[rule].items() if depth <= level}
        counts[level] = counts[level] + 1 if level in counts else int(value(own, "start") or 1)
        override = by(self._lists[number], "lvlOverride", "ilvl").get(str(level))
        if override is not None and (number, level) not in self._begun:
            counts[level] = int(value(override, "startOverride") or counts[level])
            self._begun.add((number, level))
        label = value(own, "lvlText")
        for depth in range(level + 1):
            style = value(levels.get(str(depth), own), "numFmt")
            label = label.replace(f"%{depth + 1}", numeral(counts.get(depth, 1), style))
        return label and f"{label} "


class _OpenOutline:
    """Nor does OpenDocument store numbers. Its lists nest, and one may go on from an earlier one."""

    def __init__(self, common: Element, content: Element) -> None:
        self._styles = by(common, "list-style", "name") | by(content, "list-style", "name")
        self._headings = common.find("*/{*}outline-style")
        self._counts = defaultdict[object, dict[int, int]](dict)
        """By a list's element and by its id, and by a style's name for the last list that had it."""

    def prefix(self, paragraph: Element) -> str:
        level = int(attribute(paragraph, "outline-level") or 1)
        marks = "#" * level + " " if name_of(paragraph) == "h" else ""
        around = list(takewhile(lambda each: name_of(each).startswith("list"), paragraph.iterancestors()))
        if not around:
            is_counted = marks and attribute(paragraph, "is-list-header") != "true"
            return marks + self._label(self._headings, self._counts[None], level, paragraph) if is_counted else marks
        item, top = around[0], around[-1]
        style = attribute(top, "style-name")
        if top not in self._counts:
            earlier = attribute(top, "continue-list") or (attribute(top, "continue-numbering") == "true" and (style,))
            counts = self._counts[earlier] if earlier else {}
            self._counts.update(dict.fromkeys([top, attribute(top, "id"), (style,)], counts))
        if name_of(item) != "list-item" or next(item.iterchildren("{*}p", "{*}h", "{*}list")) is not paragraph:
            return marks
        label = self._label(self._styles.get(style), self._counts[top], len(around) // 2, item)
        return marks + label or "- "

    def _label(self, style: Element, counts: dict[int, int], level: int, item: Element) -> str:
        levels = {} if style is None else {int(attribute(each, "level") or 0): each for each in style}
        if (own := levels.get(level)) is None:
            return ""
        for deeper in [depth for depth in counts if depth > level]:
            del counts[deeper]
        following = counts[level] + 1 if level in counts else int(attribute(own, "start-value") or 1)
        counts[level] = int(attribute(item, "start-value") or following)
        shown = range(max(level - int(attribute(own, "display-levels") or 1), 0) + 1, level + 1)
        formats = {depth: attribute(levels.get(depth, own), "num-format") for depth in shown}
        numbers = [numeral(counts.setdefault(at, 1), FORMATS.get(kind, "")) for at, kind in formats.items() if kind]
        return f"{attribute(own, 'num-prefix')}{'.'.join(numbers)}{attribute(own, 'num-suffix')} " * bool(numbers)


class _Walk:
    def __init__(
        self, package: ZipFile, part: str, styles: Styles | None = None, outline: _Outline | _OpenOutline | None = None
    ) -> None:
        self._package, self._related = package, related(package, part)
        self._styles, self._outline = styles or Styles(), outline
        self._has_bare_text = part == "content.xml"
        """OpenDocument has text between its tags, where Office has it only in <t>."""

    def line(self, element: Element) -> str:
        return " ".join(self.blocks(element)).strip()

    def blocks(self, parent: Element) -> Iterator[str]:
        for element in parent:
            if (name := name_of(element)) in ("p", "h"):
                prefix = self._outline.prefix(element) if self._outline else ""
                properties = self._styles.of(element)
                if any(map(is_hidden, element.iterchildren("{*}hidden-paragraph"))):
                    properties["display"] = "none"
                if text := marked(self._inline(element, properties)).strip():
                    yield prefix + text
            elif name in _MAY_HIDE and is_hidden(element):
                yield from ["<hidden>", *inner, "</hidden>"] if (inner := list(self.blocks(element))) else ()
            elif name in ("notes", "annotation"):
                yield from (
                    [f"[{name.replace('annotation', 'comment')}]: {text}"] if (text := self.line(element)) else ()
                )
            elif name == "altChunk" and (target := self._related.get(attribute(element, "id"))):
                yield f"[A part in another format is left out here: {target[1]}. `unzip` gets it.]"
            elif name in ("tr", "table-row"):
                yield from [table_row(self._cells(element))] * (element.find("{*}trPr/{*}del") is None)
            elif name in ("tbl", "table"):
                yield from ("", *self.blocks(element), "")
            elif name == "chart" and (target := self._related.get(attribute(element, "id"))):
                yield from self._chart(root_of(self._package, target[1]))
            elif name == "relIds" and (target := self._related.get(attribute(element, "dm"))):  # SmartArt
                yield from self.blocks(root_of(self._package, target[1]))
            elif (
                name == "object"
                and (path := posixpath.normpath(f"{attribute(element, 'href')}/content.xml"))
                in self._package.NameToInfo
            ):  # a chart or equation
                root = root_of(self._package, path)
                yield from root.xpath("//*[local-name() = 'annotation']/text()") or self.blocks(root)
            elif name not in _LEFT_OUT:
                yield from self.blocks(element)

    def _cells(self, row: Element) -> Iterator[str]:
        """A merged cell is followed by empty ones, so that each value stays under its heading."""
        yield from [""] * int(value(row, "trPr/gridBefore") or 0)
        for element in row:
            if name_of(element) in ("tc", "table-cell", "covered-table-cell"):
                yield from [self.line(element)] * int(attribute(element, "number-columns-repeated") or 1)
                yield from [""] * (int(value(element, "tcPr/gridSpan") or 1) - 1)
            elif name_of(element) in ("sdt", "sdtContent"):
                yield from self._cells(element)

    def _inline(self, parent: Element, properties: Properties, only: Element = None) -> Iterator[tuple[str, Look]]:
        look = look_of(properties)
        level = Look(is_hidden=look.is_hidden)  # for what is no part of the text itself
        if self._has_bare_text:
            yield parent.text or "", look
        for element in parent if only is None else [only]:
            if (name := name_of(element)) == "t" or name in _SPACES:
                yield _SPACES.get(name) or element.text or "", look
            elif name in ("sym", "checkBox", "ddList", "instrText"):
                yield _shown_for(element, name), level
            elif name in ("d", "nary", "eqArr") or name in _MATHS:
                yield self._maths(element, name), level
            elif name.removesuffix("Reference") in _NOTES:
                yield f"[{name.removesuffix('Reference')} {attribute(element, 'id')}]", level
            elif name in _SHAPES:
                text = " ".join(self.blocks([element])).strip()
                yield f" [{text.replace('[comment]', 'comment', name == 'annotation')}] " if text else "", level
            elif name == "hidden-text" and is_hidden(element):
                yield attribute(element, "string-value"), Look(is_hidden=True)
            elif name not in _LEFT_OUT:
                yield from self._inline(element, properties | self._styles.of(element))
                linked = self._related.get(attribute(element, "id"), ("", ""))[1] if name == "hyperlink" else ""
                if link := attribute(element, "href") if name == "a" else linked:
                    yield f" <{'#'.join(filter(None, [link, attribute(element, 'anchor')]))}>", level
            if self._has_bare_text:
                yield element.tail or "", look

    def _maths(self, element: Element, name: str) -> str:
        parts = [text for text in (marked(self._inline(element, {}, each)) for each in element) if text]
        if name == "d":
            ends = (value(element, f"dPr/{end}Chr") or usual for end, usual in (("beg", "("), ("end", ")")))
            return ", ".join(parts).join(ends)
        if name == "nary":
            return (value(element, "naryPr/chr") or "∫") + " ".join(parts)
        return _MATHS.get(name, "{}").format((", " * (name in ("mr", "eqArr"))).join(parts)) if parts else ""

    def _chart(self, chart: Element) -> Iterator[str]:
        yield f"Chart: {self.line(chart)}"
        for series in chart.iter("{*}ser"):
            for row in dict.fromkeys(point.getparent() for point in series.iter("{*}pt", "{*}v")):
                if name_of(row) != "pt":  # a gap has no point, so each goes by its index
                    values = {int(each.get("idx", 0)): "".join(each.itertext()) for each in row.xpath("*[@idx]") or row}
                    yield table_row(values.get(at, "") for at in range(max(values) + 1))


def _shown_for(element: Element, name: str) -> str:
    """What Word draws from an element's attributes, or from a field's code."""
    if name == "checkBox":
        return "☒" if _is_on(element, "checked" if element.find("{*}checked") is not None else "default") else "☐"
    if name == "ddList":
        chosen = int(value(element, "result") or value(element, "default") or 0)
        return "".join(attribute(each, "val") for each in element.findall("{*}listEntry")[chosen : chosen + 1])
    if name == "instrText":
        return f"<{link[1]}> " if (link := re.match(r'\s*HYPERLINK\s+"([^"]+)"', element.text or "")) else ""
    if not (code := attribute(element, "char")):  # on a slide, it only names a font
        return ""
    return _SIGNS.get(attribute(element, "font"), {}).get(chr(int(code, 16) % 256), "[symbol]")


def _is_on(element: Element, name: str) -> bool:
    return element.find(f"{{*}}{name}") is not None and value(element, name) not in OFF
