"""Tells a document's format from its bytes, and reads those that one library or plain JSON covers."""

import ctypes
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any
from zipfile import BadZipFile, ZipFile

from herma import HermaError
from herma.tools.documents import MAX_TEXT_BYTES, MAX_UNPACKED_BYTES, folded

OUTPUT_CHARACTERS = 4000
ENCRYPTED = "it is encrypted. Save a copy without the password."
_PICTURE = re.compile(r"(?i)(^Pictures|/media)/.*\.(png|jpe?g|gif|svg|tiff?|bmp|webp|[ew]mf)$")
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1f\xad]")


def read(data: bytes) -> bytes:
    text = bytearray()
    for part in _parts(data):
        part = _CONTROLS.sub("", unicodedata.normalize("NFC", "\n".join(part.splitlines())))
        text += f"{folded(part)}\n".encode(errors="replace")
        if len(text) > MAX_TEXT_BYTES:
            raise HermaError(f"its text is over the limit of {MAX_TEXT_BYTES >> 20} MiB. Split it, or use `python`.")
    if not text.strip():
        raise HermaError("it holds no text. It may be empty, or only pictures.")
    return bytes(text)


def table_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


def _parts(data: bytes) -> Iterator[str]:
    if data.startswith(b"PK"):
        return _package(data)
    if data.startswith(b"\xd0\xcf\x11\xe0"):  # Office's container before 2007, and since then for encrypted files
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise HermaError(ENCRYPTED)
        if any(name.encode("utf-16-le") in data for name in ("WordDocument", "PowerPoint Document")):
            raise HermaError("it has Office's format from before 2007. Save it as .docx, .pptx or PDF.")
        from herma.tools.documents import sheets

        return sheets.read(data, sheets.of_xls(data))
    if re.match(rb"(\xef\xbb\xbf|\xff\xfe)?\s*{", data):
        return _notebook(json.loads(data))
    if b"%PDF-" in data[:1024]:
        return _pdf(data)
    raise HermaError("it is damaged, or is not a PDF, an Office or OpenDocument file, or a notebook.")


def _package(data: bytes) -> Iterator[str]:
    try:
        package = ZipFile(io.BytesIO(data))
    except BadZipFile:
        raise HermaError("it is damaged: its end is missing or garbled. Get the file again.") from None
    if (size := sum(part.file_size for part in package.infolist())) > MAX_UNPACKED_BYTES:
        raise HermaError(f"it unpacks to {size >> 20:,} MiB, which is over the limit of {MAX_UNPACKED_BYTES >> 20}.")
    package.NameToInfo = {name.replace("\\", "/"): part for name, part in package.NameToInfo.items()}  # as .NET zips
    has_text = False
    for part in _unpacked(package, data):
        has_text = has_text or bool(part.strip())
        yield part
    if has_text and (count := sum(1 for name in package.namelist() if _PICTURE.search(name))):
        yield f"[The file also holds pictures, which are left out: {count}. It is a ZIP archive, so `unzip` gets them.]"


def _unpacked(package: ZipFile, data: bytes) -> Iterator[str]:
    from herma.tools.documents import office, parts, sheets

    names = package.NameToInfo
    if "META-INF/manifest.xml" in names:
        if b"encryption-data" in package.read("META-INF/manifest.xml"):
            raise HermaError(ENCRYPTED)
        is_sheet = b"spreadsheet" in package.read("mimetype")
        return sheets.read(data, sheets.of_ods(package)) if is_sheet else office.open_document(package)
    kind, main = parts.main_part(package)
    if kind == "workbook":
        return sheets.read(data, sheets.of_xlsx(package, main))
    if kind in ("document", "presentation"):
        return office.word(package, main) if kind == "document" else office.slides(package, main)
    raise HermaError("it is an archive, not a document. Unpack it with `shell`.")


def _pdf(data: bytes) -> Iterator[str]:
    import pypdfium2
    from pypdfium2 import raw

    try:
        pdf = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise HermaError(ENCRYPTED) from None
        raise
    pdf.init_forms()
    has_text = False
    for number in range(len(pdf)):
        page = pdf[number]
        text = re.sub("[\x02\ufffe]", "-\n", _text_on(words := page.get_textpage())).strip()
        has_text |= bool(text)
        yield f"## Page {number + 1} of {len(pdf)}\n{text or '[No text here: the page is blank or scanned.]'}"
        yield from _invisible(page, words)
        yield from _annotations(pdf, page)
        page.close()
    if not has_text:
        raise HermaError("it has no text, as it is scanned or blank. Run OCR on it, such as `ocrmypdf`.")


def _text_on(page: Any) -> str:
    """PDFium gives raised digits like any others, so that 10² would read as 102."""
    cuts = set()
    for before, after in pairwise(map(page.get_rect, range(page.count_rects()))):
        (_, base, end, top), (left, bottom, _, high) = before, after
        height = top - base
        if abs(left - end) < height / 2 and base + height / 3 < bottom < top < high:
            index = page.get_index(left, (bottom + high) / 2, height / 4, height / 4)
            if index and re.fullmatch(r"\d[-−\d]", page.get_text_range(index - 1, 2)):
                cuts.add(index)
    if not cuts:
        return str(page.get_text_bounded())
    return "^".join(page.get_text_range(a, b - a) for a, b in pairwise([0, *sorted(cuts), page.count_chars()]))


def _invisible(page: Any, words: Any) -> Iterator[str]:
    from pypdfium2 import raw

    def inside(parent: object, count: Any, get: Any) -> Iterator[object]:
        for each in (get(parent, index) for index in range(count(parent))):
            if (kind := raw.FPDFPageObj_GetType(each)) == raw.FPDF_PAGEOBJ_TEXT:
                yield each
            elif kind == raw.FPDF_PAGEOBJ_FORM:
                yield from inside(each, raw.FPDFFormObj_CountObjects, raw.FPDFFormObj_GetObject)

    texts = list(inside(page.raw, raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject))
    unseen = [each for each in texts if raw.FPDFTextObj_GetTextRenderMode(each) == raw.FPDF_TEXTRENDERMODE_INVISIBLE]
    if len(unseen) > len(texts) / 2 and len(unseen) > 1:
        yield "[Most or all of this page's text is hidden, as when OCR has laid it over a scan.]"
    elif text := " ".join(filter(None, (_string(raw.FPDFTextObj_GetText, each, words) for each in unseen))):
        yield f"[hidden, of the text above]: {text}"


def _string(getter: Any, *of: object) -> str:
    buffer = (ctypes.c_ushort * (getter(*of, None, 0) // 2))()
    getter(*of, buffer, ctypes.sizeof(buffer))
    return bytes(buffer).decode("utf-16-le", "replace").strip("\0 ")


def _annotations(pdf: Any, page: Any) -> Iterator[str]:
    """What was typed into a form or a comment is no part of the page's own text."""
    from pypdfium2 import raw

    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        kind = raw.FPDFAnnot_GetSubtype(note := raw.FPDFPage_GetAnnot(page, index))
        hidden = "hidden " * bool(
            raw.FPDFAnnot_GetFlags(note) & (raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW)
        )
        if kind == raw.FPDF_ANNOT_WIDGET and pdf.formenv:
            if value := _string(raw.FPDFAnnot_GetFormFieldValue, pdf.formenv, note):
                yield f"[{hidden}field {_string(raw.FPDFAnnot_GetFormFieldName, pdf.formenv, note)}]: {value}"
        elif kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP) and (
            comment := _string(raw.FPDFAnnot_GetStringValue, note, b"Contents")
        ):
            yield f"[{hidden}comment]: {comment}"
        raw.FPDFPage_CloseAnnot(note)


def _notebook(notebook: dict[str, Any]) -> Iterator[str]:
    if "cells" not in notebook:
        raise HermaError("it is JSON, but not a notebook of format 4. Look at it with `shell`.")
    for number, cell in enumerate(notebook["cells"], 1):
        yield f"## Cell {number}: {cell['cell_type']}\n{''.join(cell['source'])}"
        for output in cell.get("outputs", ()):
            shown = output.get("data", {})
            text = "".join(output.get("text") or shown.get("text/markdown") or shown.get("text/plain") or "")
            if re.fullmatch(r"(<[\w.]+( object)?( at \w+)?>)?", text):  # such as a styled table, which has only a name
                markup = "".join(shown.get("text/latex") or shown.get("text/html") or text)
                text = re.sub(r"(?s)<(style|script)\b.*?(</\1>|$)|(?<=<t[dhr])\s[^<>]*", "", markup)
            if output["output_type"] == "error":
                text = "\n".join([f"{output['ename']}: {output['evalue']}", *output["traceback"]])
            if len(text := _COLOURS.sub("", text)) > OUTPUT_CHARACTERS:
                half = OUTPUT_CHARACTERS // 2
                text = f"{text[:half]}\n[{len(text) - 2 * half:,} characters are left out]\n{text[-half:]}"
            others = ", ".join(kind for kind in shown if kind.startswith("image/") or not text)
            yield f"### Output{f' ({others}, not shown)' if others else ''}\n{text}"
