"""Spreadsheets. calamine reads the cells of each format, but not their comments, nor which rows are hidden."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any
from zipfile import ZipFile

import python_calamine as calamine
from lxml import etree

from herma import HermaError
from herma.tools.documents.formats import ENCRYPTED, table_row
from herma.tools.documents.numerals import column_name
from herma.tools.documents.office import text_in
from herma.tools.documents.parts import Element, attribute, name_of, related, root_of

_NOT_CALCULATED = "[Some formulas have no stored result, and show as empty. A spreadsheet program must save it once.]"
_ONLY_CELLS = "[Its comments, text boxes, and which rows and columns are hidden, cannot be read. Save it as .xlsx.]"
_NO_BOXES = "[It has text boxes or labelled shapes, which cannot be read. Save it as .xlsx.]"
_TEXT_RECORD = b"\xb6\x01\x12\x00"  # an .xls has one for each comment and each box
_NO_RESULT = re.compile(rb'(?<!t="str")><f[ >][^<]*</f>(<v ?/>|<v></v>)?</c>')  # of type str, "" is a result
_HIDES = re.compile(rb"""hidden=["'][1t]""")
_LAST_ROW = 2**20


@dataclass
class Extras:
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    comments: list[tuple[str, str]] = field(default_factory=list)
    """Each with its cell, such as C3."""
    boxes: list[str] = field(default_factory=list)
    warning: str = ""


def read(data: bytes, extras: Iterable[tuple[str, Extras]]) -> Iterator[str]:
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    except calamine.PasswordError:
        raise HermaError(ENCRYPTED) from None
    known = defaultdict(Extras, extras)
    yield from {each.warning for each in known.values()} - {""}
    for about in book.sheets_metadata:
        if about.typ != calamine.SheetTypeEnum.WorkSheet:
            continue
        sheet, more = book.get_sheet_by_name(about.name, load_merged_cells=False), known[about.name]
        yield f"## Sheet: {_label(about.name, about.visible != calamine.SheetVisibleEnum.Visible)}"
        if sheet.start and sheet.end:
            columns = range(sheet.start[1] + 1, sheet.end[1] + 2)
            yield table_row(["row", *(_label(column_name(each), each in more.hidden_columns) for each in columns)])
            rows: list[Any] = sheet.to_python(preserve_errors=True)
            for number, row in enumerate(rows, sheet.start[0] + 1):
                if any(cell != "" for cell in row):
                    yield table_row([_label(str(number), number in more.hidden_rows), *map(_cell, row)])
        yield from (f"[comment on {about.name}!{cell}]: {text}" for cell, text in more.comments)
        yield from (f"[text box]: {text}" for text in more.boxes if text)


def _label(name: str, is_hidden: bool) -> str:
    return f"{name} (hidden)" if is_hidden else name


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 2**53 else f"{value:.15g}"  # as Excel rounds
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(getattr(value, "value", value))  # an error, such as #DIV/0!, has one


def of_xlsx(package: ZipFile, main: str) -> Iterator[tuple[str, Extras]]:
    if main.endswith(".bin"):
        yield "", Extras(warning=_ONLY_CELLS)
        return
    parts = related(package, main)
    for sheet in root_of(package, main).iter("{*}sheet"):
        if (path := parts.get(attribute(sheet, "id"), ("", ""))[1]) not in package.NameToInfo:  # a macro's has no part
            continue
        cells, row = package.read(path), 0
        extras = Extras(warning=_NOT_CALCULATED * bool(_NO_RESULT.search(cells)))
        for each in _each_of(cells, "row", "col") if _HIDES.search(cells) else ():
            is_hidden = each.get("hidden") in ("1", "true")
            if name_of(each) == "row":
                extras.hidden_rows.update([row := int(each.get("r", row + 1))] * is_hidden)
            elif is_hidden:
                extras.hidden_columns.update(range(int(each.get("min")), int(each.get("max")) + 1))
        beside = {kind: part for kind, part in related(package, path).values() if part in package.NameToInfo}
        if drawing := beside.get("drawing"):
            shapes = root_of(package, drawing).iter("{*}txBody")
            extras.boxes = [text_in(package, drawing, each) for each in shapes]
        if "comments" in beside:
            comments = root_of(package, beside["comments"]).iter("{*}comment")
            extras.comments = [(each.get("ref"), "".join(each.itertext("{*}t", with_tail=False))) for each in comments]
        yield sheet.get("name"), extras


def of_ods(package: ZipFile) -> Iterator[tuple[str, Extras]]:
    content, extras, last = package.read("content.xml"), Extras(), {"rows": 0, "columns": 0}
    if not any(sign in content for sign in (b":visibility=", b":annotation", b"<draw:")):
        return
    for each in _each_of(content, "table", "table-row", "table-column", "text-box", "custom-shape"):
        if (name := name_of(each)) in ("text-box", "custom-shape"):
            extras.boxes.append(text_in(package, "content.xml", each))
            continue
        if name == "table":
            yield attribute(each, "name"), extras
            extras, last = Extras(), {"rows": 0, "columns": 0}
            continue
        kind, hidden = ("rows", extras.hidden_rows) if name == "table-row" else ("columns", extras.hidden_columns)
        first, last[kind] = last[kind] + 1, last[kind] + _repeats(each, kind)
        if attribute(each, "visibility") in ("collapse", "filter"):
            hidden.update(range(first, min(last[kind], _LAST_ROW) + 1))
        for note in each.iterfind("*/{*}annotation"):
            column = 1 + sum(_repeats(cell, "columns") for cell in note.getparent().itersiblings(preceding=True))
            extras.comments.append((f"{column_name(column)}{first}", text_in(package, "content.xml", note)))


def of_xls(data: bytes) -> Iterator[tuple[str, Extras]]:
    import xlrd

    try:
        book = xlrd.open_workbook(file_contents=data, formatting_info=True, logfile=io.StringIO(), ragged_rows=True)
    except Exception:  # noqa: BLE001 - it refuses, in many ways, sloppy files whose cells calamine has read
        yield "", Extras(warning=_ONLY_CELLS)
        return
    if data.count(_TEXT_RECORD) > sum(len(sheet.cell_note_map) for sheet in book.sheets()):
        yield "", Extras(warning=_NO_BOXES)
    for sheet in book.sheets():
        kinds = (sheet.rowinfo_map, sheet.colinfo_map)
        rows, columns = ({index + 1 for index, about in kind.items() if about.hidden} for kind in kinds)
        notes = [(f"{column_name(x + 1)}{y + 1}", note.text) for (y, x), note in sheet.cell_note_map.items()]
        yield sheet.name, Extras(rows, columns, notes)


def _repeats(element: Element, kind: str) -> int:
    return int(attribute(element, f"number-{kind}-repeated") or 1)


def _each_of(xml: bytes, *names: str) -> Iterator[Element]:
    """One at a time, as a whole sheet's tree would take ten times its size."""
    tags = [f"{{*}}{name}" for name in names]
    for _, element in etree.iterparse(io.BytesIO(xml), tag=tags, resolve_entities=False, huge_tree=True):
        yield element
        element.clear()
