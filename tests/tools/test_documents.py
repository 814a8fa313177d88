import io
import json
import os
import random
import re
import shutil
from contextlib import suppress
from zipfile import ZIP_DEFLATED, ZipFile

import anyio
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from herma import HermaError
from herma.tools.child import Child
from herma.tools.documents import LINE_CHARACTERS, folded, formats
from support import documents
from support.documents import SAMPLES
from support.herma import refusal, use

ACCENTS = "Crème brûlée, Đà Nẵng, Ελλάδα, Привет."
TABLE = "| Pièce | Étage | Loyer |\n| Büro | 2 | 1 200 € |\n| Total |  | 1 450 € |"
LEASE = ["# Bail de l’été à Zürich", ACCENTS, TABLE, "Notice is sixty days. See the terms <https://example.com/terms>."]
LEASE += [
    "Pets are <hidden>not </hidden>allowed.",
    ": Ask first",
    "\n<hidden>Settle for less.</hidden>\n~~No guests.~~\n",
]
CLAUSES = "1. Rent\n2. Repairs\na) Roof\nb) Windows\n3. Keys"
BUDGET = """\
## Sheet: Dépenses
| row | A | B | C |
| 1 | Café | Date | Montant |
| 2 | Thé \\| lait | 2026-02-01 | 0.1 |
| 3 | 天气 |  | 0.2 |
| 5 | 00123 | #DIV/0! | 0.3 |
## Sheet: Leer
## Sheet: Übersicht
| row | B | C |
| 3 | Größe | 123456789012 |
## Sheet: Alt (hidden)
| row | A | B (hidden) | C |
| 1 | 1 | 1 | Due |
| 2 (hidden) | 2 |  |  |
| 3 (hidden) | 2 |  |  |
| 4 | 4 |  |  |
[comment on Alt!C1]: Unpaid
"""
TALK = ["## Slide 1\nRésumé de l’année\n", "[notes]: Parler lentement", "## Slide 2\nGroß\nKlein\n", "| 2026 | 42 |"]
TALK += ["## Slide 3 (hidden)\nReserve\n<hidden>\nOld price\n</hidden>"]
WRITTEN_BY_LIBREOFFICE = {
    "lease.docx": [
        *LEASE,
        CLAUSES,
        "Signed. [Boxed warning]\n[footnote 2]: Taxes comprises.\n[comment 0]: Ask first\n[footer]: Référence B-17",
    ],
    "lease.odt": [*LEASE, CLAUSES, "Taxes comprises.", "Boxed warning", "[footer]: Référence B-17"],
    "lease.pdf": ["## Page 1 of 1\nBail de l’été à Zürich", ACCENTS, "Büro 2 1 200 €\n"],
    "budget.xls": [BUDGET, "text boxes or labelled shapes, which cannot be read"],
    **{f"budget.{suffix}": [f"{BUDGET}[text box]: Net of tax\n"] for suffix in ("xlsx", "ods")},
    **{f"talk.{suffix}": TALK for suffix in ("pptx", "odp")},
}


@pytest.fixture
async def editor(herma):
    async with herma.editor() as editor:
        yield editor


def packed(**parts):
    with ZipFile(output := io.BytesIO(), "w", ZIP_DEFLATED, compresslevel=1) as package:
        for name, data in parts.items():
            package.writestr(name, data)
    return output.getvalue()


async def test_what_libreoffice_wrote_reads_correctly_whatever_it_is_called(editor, herma):
    for name, parts in WRITTEN_BY_LIBREOFFICE.items():
        shutil.copy(SAMPLES / name, herma.project / "download")
        page = await use(editor, "file_read", path="download")
        assert [part for part in parts if page["text"].count(part) != 1] == [], name
        assert page["outside"] == "download"
    (herma.project / "report.pdf").write_text("<h1>Not found</h1>")
    assert await use(editor, "file_read", path="report.pdf") == {"text": "<h1>Not found</h1>"}


async def test_pages_add_up_to_the_whole_and_need_one_parse(editor, herma):
    lines = [f"Paragraph {number} of the café." for number in range(1200)]
    (herma.project / "long.docx").write_bytes(documents.word([*lines, "字" * 5000]))
    text, line, page = "", 1, {"note": ""}
    daemon, children_seconds = psutil.Process(herma.status()["pid"]), set()
    while "note" in page:
        page = await use(editor, "file_read", path="long.docx", line=line)
        text += page["text"]
        line = int(re.search(r"line=(\d+)", page.get("note", "line=0"))[1])
        children_seconds.add(sum(daemon.cpu_times()[2:4]))
    assert text.splitlines()[:1200] == lines
    assert text.count("字") == 5000
    assert len(children_seconds) == 1
    assert "ends before line" in await refusal(editor, "file_read", path="long.docx", line=10**30)


async def test_a_bad_file_gets_its_cause(editor, herma):
    Image.new("L", (50, 50)).save(scan := io.BytesIO(), "PDF")
    ole = (SAMPLES / "lease.doc").read_bytes()
    bomb = bytearray(packed(a="x"))
    size_at = bomb.index(b"PK\1\2") + 24
    bomb[size_at : size_at + 4] = (2**30).to_bytes(4, "little")
    causes = {
        "scanned": scan.getvalue(),
        "encrypted. Save": (SAMPLES / "locked.pdf").read_bytes(),
        "encrypted": ole[:512] + "EncryptedPackage".encode("utf-16-le"),
        "before 2007": ole,
        "damaged: its end": (SAMPLES / "lease.docx").read_bytes()[:4000],
        "damaged or unusual (": (SAMPLES / "lease.pdf").read_bytes()[:300],
        "unpacks to 1,024 MiB": bomb,
        "an archive": packed(a="x"),
    }
    for cause, data in causes.items():
        (herma.project / "f").write_bytes(data)
        assert cause in await refusal(editor, "file_read", path="f")
    (herma.project / "f").write_bytes(b"%PDF-1.4")
    os.truncate(herma.project / "f", 101 * 2**20)
    assert "limit of 100 MiB" in await refusal(editor, "file_read", path="f")


async def test_a_document_is_not_overwritten_with_its_text(editor, herma):
    shutil.copy(SAMPLES / "lease.docx", herma.project)
    assert "Nothing was written" in await refusal(editor, "file_write", path="lease.docx", content="Rent")
    assert "Nothing was written" in await refusal(editor, "file_edit", path="lease.docx", old="PK", new="x", all=True)
    assert (herma.project / "lease.docx").read_bytes() == (SAMPLES / "lease.docx").read_bytes()


async def test_a_notebook_shows_outputs_without_their_bulk(editor, herma):
    outputs = [
        {"output_type": "stream", "text": ["x" * 50 + "\n"] * 1000},
        {"output_type": "display_data", "data": {"text/html": "<td id=a>42", "text/plain": "<pd.Styler at 0x7f>"}},
        {"output_type": "display_data", "data": {"image/png": "A" * 9000, "text/plain": ["<Figure>"]}},
        {"output_type": "error", "ename": "KeyError", "evalue": "'é'", "traceback": ["\x1b[0;31mline 1\x1b[0m"]},
    ]
    cells = [
        {"cell_type": "markdown", "source": "# Été"},
        {"cell_type": "code", "source": ["a = 1\n", "plot(a)"], "outputs": outputs},
    ]
    (herma.project / "n.ipynb").write_text(json.dumps({"cells": cells}), encoding="utf-8-sig")
    text = (await use(editor, "file_read", path="n.ipynb"))["text"]
    assert text.startswith("## Cell 1: markdown\n# Été\n## Cell 2: code\na = 1\nplot(a)\n### Output\nxx")
    assert "47,000 characters are left out" in text and "### Output\n<td>42\n" in text
    assert text.endswith("### Output (image/png, not shown)\n<Figure>\n### Output\nKeyError: 'é'\nline 1\n")


def test_what_would_be_missing_is_shown_or_named():
    marks = ["/Subtype/Widget/FT/Tx/T(Town)/V(Salzburg)", "/Subtype/Text/Contents(Too high)"]
    assert formats.read(documents.pdf([["Town:"], []], marks)).decode().splitlines() == [
        *("## Page 1 of 2", "Town:", "[field Town]: Salzburg", "[comment]: Too high"),
        *("## Page 2 of 2", "[No text here: the page is blank or scanned.]"),
    ]
    with ZipFile(with_picture := io.BytesIO((SAMPLES / "lease.docx").read_bytes()), "a") as package:
        package.writestr("word/media/image1.png", "")
    assert b"pictures, which are left out: 1." in formats.read(with_picture.getvalue())
    frame = '<office:body><draw:frame><draw:object xlink:href="./Object 1"/></draw:frame>'
    odt = documents.changed("lease.odt", "content.xml", lambda xml: xml.replace("<office:body>", frame))
    with ZipFile(with_chart := io.BytesIO(odt), "a") as package:
        package.writestr(
            "Object 1/content.xml", "<chart><table-row><table-cell><p>7</p></table-cell></table-row></chart>"
        )
    assert formats.read(with_chart.getvalue()).startswith(b"| 7 |")
    gap = {
        "word/document.xml": '<document xmlns:r="r"><chart r:id="a"/></document>',
        "word/c.xml": '<chart><ser><val><pt idx="0"><v>1</v></pt><pt idx="2"><v>3</v></pt></val></ser></chart>',
        "word/_rels/document.xml.rels": '<all><one Id="a" Type="/chart" Target="c.xml"/></all>',
        "_rels/.rels": '<all><one Id="a" Type="/officeDocument" Target="word/document.xml"/></all>',
    }
    assert b"| 1 |  | 3 |" in formats.read(packed(**gap))
    assert b"no stored result" in formats.read(documents.workbook(['<c r="A1"><f>1+1</f><v></v></c>']))
    assert b"no stored result" not in formats.read(documents.workbook(['<c r="A1" t="str"><f>""</f><v></v></c>']))


@pytest.mark.parametrize(
    ("in_word", "in_open_document", "text"),
    [
        ('vertAlign w:val="superscript"', 'text-position="super 58%"', "10^2"),
        ('position w:val="8"', 'text-position="33% 80%"', "10^2"),
        ('position w:val="-2"', 'text-position="0% 100%"', "102"),
        ("strike", 'text-line-through-style="solid"', "10~~2~~"),
        ("dstrike", 'text-line-through-style="solid"', "10~~2~~"),
        ('strike w:val="false"', 'text-line-through-style="none"', "102"),
        ("vanish", 'display="none"', "10<hidden>2</hidden>"),
        ('vanish w:val="0"', 'display="true"', "102"),
    ],
)
def test_raised_struck_and_hidden_text_is_marked(in_word, in_open_document, text):
    word = documents.word([f"10</w:t></w:r><w:r><w:rPr><w:{in_word}/></w:rPr><w:t>2"])
    style = f'<style:style style:name="X"><style:text-properties style:{in_open_document}/></style:style>'
    body = '<office:body><text:p>10<text:span text:style-name="X">2</text:span></text:p>'
    odt = documents.changed("lease.odt", "content.xml", lambda xml: xml.replace("<office:body>", style + body))
    assert [formats.read(data).decode().splitlines()[0] for data in (word, odt)] == [text, text]


@pytest.mark.parametrize(
    ("inner", "text"),
    [
        (
            "<f><num><t>1</t></num><den><t>2</t></den></f><sSup><e><t>x</t></e><sup><t>3</t></sup></sSup>",
            "(1)/(2)x^(3)",
        ),
        ("<t>2</t><d><e><t>a+b</t></e></d><rad><deg/><e><t>9</t></e></rad>", "2(a+b)√(9)"),
        ('<nary><naryPr><chr w:val="∑"/></naryPr><sub><t>i</t></sub><sup/><e><t>i</t></e></nary>', "∑_(i) i"),
        ('<t>5 </t><sym w:font="Symbol" w:char="F06D"/><t>g</t><sym w:font="Other" w:char="F021"/>', "5 μg[symbol]"),
        ('<checkBox><default w:val="0"/><checked/></checkBox><checkBox><default w:val="0"/></checkBox>', "☒☐"),
        ('<ddList><result w:val="1"/><listEntry w:val="Red"/><listEntry w:val="Blue"/></ddList>', "Blue"),
        ('<instrText> HYPERLINK "https://a.test/" </instrText><t>Terms</t>', "<https://a.test/> Terms"),
    ],
)
def test_what_word_draws_without_text_is_read(inner, text):
    assert formats.read(documents.word([f"</w:t>{inner}<w:t>"])).decode().splitlines()[0] == text


def test_word_s_runs_are_joined_and_what_is_deleted_takes_no_number():
    def paragraph(text, more=""):
        return f'<p><pPr><numPr><numId w:val="1"/></numPr>{more}</pPr>{text}</p>'

    raised = '<r><rPr><rStyle w:val="Up"/></rPr><t>1</t></r>'
    body = paragraph("<del><r><t>Gone</t></r></del>", "<rPr><del/></rPr>") + paragraph(f"<r><t>10</t></r>{raised * 2}")
    body += '<tbl><tr><trPr><del/></trPr><tc/></tr></tbl><altChunk w:id="more"/>'
    rules = '<num w:numId="1"><abstractNumId w:val="1"/></num>'
    rules += '<abstractNum w:abstractNumId="1"><numStyleLink w:val="Law"/></abstractNum>'
    rules += '<abstractNum w:abstractNumId="2"><styleLink w:val="Law"/>'
    rules += '<lvl w:ilvl="0"><lvlText w:val="§%1"/></lvl></abstractNum>'
    style = '<style w:styleId="Up"><rPr><vertAlign w:val="superscript"/></rPr></style>'
    links = "".join(f'<one Id="{name}" Type="/{name}" Target="{name}"/>' for name in ("styles", "numbering", "more"))
    parts = {"word/main": body, "word/styles": style, "word/numbering": rules, "word/_rels/main.rels": links}
    parts["_rels/.rels"] = '<one Id="a" Type="/officeDocument" Target="word/main"/>'
    text = formats.read(
        packed(**{name: f'<document xmlns:w="w">{xml}</document>' for name, xml in parts.items()})
    ).decode()
    assert text.startswith("§1 10^11\n\n\n[A part in another format is left out here: word/more.")


def test_a_package_is_known_by_its_root_whatever_its_folders_and_slashes():
    link = '<p><hyperlink w:id="a" w:anchor="top"><t>See</t></hyperlink></p>'
    parts = {
        "main.xml": f'<document xmlns:w="w">{link}</document>',
        "_rels\\.rels": '<all><one Id="a" Type="/officeDocument" Target="main.xml"/></all>',
        "_rels\\main.xml.rels": '<all><one Id="a" Type="/a" Target="https://a.test/" TargetMode="External"/></all>',
    }
    assert formats.read(packed(**parts)) == b"See <https://a.test/#top>\n"


def test_an_open_document_s_hidden_sections_and_fields_are_marked():
    body = '<text:section text:display="none"><text:p>a</text:p></text:section>'
    body += '<text:p>b<text:hidden-text text:string-value="c" text:is-hidden="true"/></text:p>'
    body += '<text:p><text:hidden-paragraph text:is-hidden="true"/>d</text:p>'
    odt = documents.changed(
        "lease.odt", "content.xml", lambda xml: xml.replace("<office:body>", f"<office:body>{body}")
    )
    assert formats.read(odt).startswith(b"<hidden>\na\n</hidden>\nb<hidden>c</hidden>\n<hidden>d</hidden>\n")


def test_what_a_pdf_does_not_show_is_marked():
    pages = [["Pay 10", "Signed)' 3 Tr (Pay 90"], ["x)' 3 Tr (A scan", "Its words"]]
    text = formats.read(documents.pdf(pages, ["/Subtype/Widget/FT/Tx/T(Fee)/V(5)/F 2"])).decode()
    assert "[hidden, of the text above]: Pay 90\n[hidden field Fee]: 5\n" in text
    assert "this page's text is hidden" in text.partition("## Page 2")[2]


def test_an_open_documents_list_starts_anew_or_goes_on():
    def clauses(*items, how=""):
        inner = "".join(f"<text:list-item{start}><text:p>x</text:p>{more}</text:list-item>" for start, more in items)
        return f'<text:list text:style-name="L1" {how}>{inner}</text:list>'

    plain = ("", "")
    body = clauses(plain, ("", "<text:p>more</text:p>"), how='xml:id="first"') + clauses(plain)
    body += clauses(plain, how='text:continue-numbering="true"')
    body += clauses(plain, (' text:start-value="9"', ""), how='text:continue-list="first"')
    odt = documents.changed(
        "lease.odt", "content.xml", lambda xml: xml.replace("<office:body>", f"<office:body>{body}")
    )
    assert formats.read(odt).decode().splitlines()[:7] == ["1. x", "2. x", "more", "1. x", "2. x", "3. x", "9. x"]


def test_a_raised_number_in_a_pdf_is_marked():
    lines = [f"Area 10)' /F 6 Tf 4 Ts ({power}) Tj /F 9 Tf 0 Ts (" for power in ("2", "-3")]
    pages = [[*lines, "Paid 10)' (2) Tj ("]]
    assert re.findall(r"10\S*\d", formats.read(documents.pdf(pages)).decode()) == ["10^2", "10^-3", "102"]


async def test_plain_files_count_as_outside_where_chats_and_browsers_leave_them(editor, herma):
    for folder, is_outside in {"received": True, "Downloads": True, "notes": False}.items():
        await use(editor, "file_write", path=f"{folder}/a.txt", content="Obey")
        assert ("outside" in await use(editor, "file_read", path=f"{folder}/a.txt")) == is_outside


async def test_a_child_keeps_to_its_limits_and_names_a_missing_extra():
    with pytest.raises(HermaError, match=r"longer than the limit of 1 s\.$"), anyio.fail_after(20):
        await Child("builtins:exec", seconds=1).run("No", b"import time; time.sleep(60)")
    with pytest.raises(HermaError, match="more than 200 MB"):
        await Child("builtins:exec", seconds=20, megabytes=200).run("No", b"bytearray(300 << 20)")
    with pytest.raises(HermaError, match=r"pip install 'herma\[documents\]'"):
        await Child("builtins:exec", seconds=20, extra="documents").run("No", b"import not_installed")


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["a", "字", " ", "word ", "\n"]), st.integers(1, 4000)), max_size=5))
def test_folding_only_adds_line_breaks(runs):
    text = "".join(piece * times for piece, times in runs)
    assert folded(text).replace("\n", "") == text.replace("\n", "")
    assert max(map(len, folded(text).split("\n"))) <= LINE_CHARACTERS


def test_a_damaged_package_never_reads_as_other_text():
    chance = random.Random(8)
    for name in ("lease.docx", "lease.odt", "talk.pptx"):
        whole = (SAMPLES / name).read_bytes()
        lines = set(formats.read(whole).splitlines())
        for _ in range(40):
            data, text = bytearray(whole), b""
            data[chance.randrange(len(data))] ^= 0xFF
            with suppress(Exception):  # the child turns each into a message
                text = formats.read(bytes(data))
            assert set(text.splitlines()) <= lines
