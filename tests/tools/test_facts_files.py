import os
import random
import re

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from herma.resources import memory_format
from support.herma import linear, until, use
from support.memory import current_facts, found, listed, save, save_as_an_editor_does
from support.model import calls, says

LAYOUT = """\
# My notes
<!-- a comment
over two lines -->

## Work
* Standup is at nine
1. Deploys need two reviews
   and a green build

A plain paragraph
that wraps.
§
Entry from another agent
§

Home
====
+ Bins go out on Tuesday"""
FACTS = [
    "Standup is at nine",
    "Deploys need two reviews\nand a green build",
    "A plain paragraph\nthat wraps.",
    "Entry from another agent",
    "Bins go out on Tuesday",
]


@pytest.fixture
async def editor(fresh):
    async with fresh.editor() as editor:
        yield editor


@pytest.fixture
def notes(fresh):
    return fresh.home / "MEMORY.md"


def inbox(herma):
    """An editor's call takes the mail along, so `herma inbox` would not show it."""
    return "\n".join(text for (text,) in herma.rows("SELECT text FROM outbox WHERE target = 'inbox'"))


def without(text, word):
    return "".join(line for line in text.splitlines(keepends=True) if word not in line)


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
async def test_any_layout_is_read_and_survives(editor, fresh, notes, start, line_end):
    save_as_an_editor_does(notes, start + LAYOUT.replace("\n", line_end))
    standup = (await use(editor, "memory_search", query="standup"))["hits"][0]["id"]
    assert current_facts(fresh) == FACTS
    await save(editor, "# Two\n\n- odd\n§\nlines")
    await save(editor, "Standup is at ten", replaces=standup)
    expected = (
        LAYOUT.replace("* Standup is at nine", "- Standup is at ten")
        + "\n\n## Saved by Herma\n- # Two\n\n  - odd\n  §\n  lines\n"
    )
    assert without(notes.read_bytes().decode(), "herma edition") == start + expected.replace("\n", line_end)
    fresh.run("stop")
    fresh.call("memory_search", query="anything")
    assert current_facts(fresh) == [*FACTS[1:], "# Two\n\n- odd\n§\nlines", "Standup is at ten"]


async def test_reordering_keeps_ids_and_a_removed_line_becomes_history(editor, notes):
    ids = [await save(editor, f"The {thing} is red", scope="project") for thing in ("bike", "door", "van")]
    head, bike, door, _ = notes.read_text().splitlines(keepends=True)
    notes.write_text(head + door + bike)
    assert sorted(await found(editor, "red")) == ["The bike is red", "The door is red"]
    assert re.findall(r"\((f\d+)\)", await listed(editor)) == ids[:2]
    assert "it was removed" in (await use(editor, "memory_read", id=ids[2]))["note"]
    notes.write_text(notes.read_text().replace("bike is red", "bike is tan"))
    assert await found(editor, "bike", project=".") == ["The bike is tan"]


async def test_a_stale_buffer_neither_loses_nor_revives_a_fact(editor, fresh, notes):
    old, private, _ = [await save(editor, text) for text in ("Old address", "Private matter", "Unwanted")]
    buffer = notes.read_text()
    await save(editor, "New address", replaces=old)
    await save(editor, "Saved meanwhile")
    await use(editor, "memory_forget", id=private)
    save_as_an_editor_does(notes, without(buffer, "Unwanted") + "- Typed by hand\n")
    await listed(editor)
    assert current_facts(fresh) == ["New address", "Saved meanwhile", "Typed by hand"]
    assert notes.read_text().splitlines()[1:] == ["- New address", "- Typed by hand", "- Saved meanwhile"]


async def test_a_line_that_one_editor_adds_outlasts_another_editors_save(editor, fresh, notes):
    async def saved(text):
        notes.write_text(text)
        os.utime(notes, ns=(old_time, old_time))  # all at the same moment
        await listed(editor)
        return sorted(current_facts(fresh))

    await save(editor, "The cat is grey")
    opened, old_time = notes.read_text(), 10**18
    notes.write_text(opened + "## Allergies\n- peanuts\n")
    os.utime(notes, ns=(old_time, old_time))
    await listed(editor)
    assert notes.stat().st_mtime_ns == old_time  # or the editor would ask about a change on disk
    for _ in range(2):
        assert await saved(opened + "- Bins on Tuesday\n") == ["Bins on Tuesday", "The cat is grey", "peanuts"]
    assert await found(editor, "allergies") == ["Allergies:\npeanuts"]
    assert re.findall(r"(?s)put them back.*?- (\w+)", inbox(fresh)) == ["peanuts"]

    # One editor, which never loads the file again, still has its way with its own lines.
    opened, before = notes.read_text(), sorted(current_facts(fresh))
    for typed in (["x"], ["xylophone at ten"], ["xylophone at two"], [], ["a", "b"], ["a", "c"]):
        assert await saved(opened + "".join(f"- {line}\n" for line in typed)) == sorted(before + typed)


async def test_a_typed_line_that_a_later_save_lacks_is_deleted_and_the_user_is_told(editor, fresh, notes):
    async def saved(text, minute):
        notes.write_text(text)
        os.utime(notes, (10**9 + 60 * minute,) * 2)
        await listed(editor)
        return current_facts(fresh)[2:]

    await save(editor, "The cat is grey")
    older = notes.read_text()
    await save(editor, "The dog is brown")
    opened = notes.read_text()
    await saved(opened + "- peanuts\n", 1)
    fresh.run("stop")
    assert await saved(opened + "- Bins on Tuesday\n", 2) == ["Bins on Tuesday"]
    told = inbox(fresh)
    assert "paste them in again:\n- peanuts" in told and "Bins" not in told
    assert await saved(opened + "- Bins on Tuesday\n- peanuts\n", 3) == ["Bins on Tuesday", "peanuts"]
    assert await saved(older + "- Gym\n", 4) == ["Bins on Tuesday", "peanuts", "Gym"]  # surely another editor
    await use(editor, "memory_forget", id=(await use(editor, "memory_search", query="peanuts"))["hits"][0]["id"])
    assert inbox(fresh) == ""


async def test_neither_a_lost_edition_line_nor_a_line_on_the_same_subject_drops_a_fact(editor, fresh, notes):
    async def saved(text):
        save_as_an_editor_does(notes, text)
        os.utime(notes, (10**9,) * 2)
        await listed(editor)
        return current_facts(fresh)

    await saved("- Tea\n- Jam\n")
    assert await saved("- Tea\n- Oats\n") == ["Tea", "Jam", "Oats"]
    opened, days = notes.read_text(), ["Ana's birthday is 3 May", "Ben's birthday is 9 June"]
    await saved(f"{opened}- {days[0]}\n")
    assert (await saved(f"{opened}- {days[1]}\n"))[3:] == days


async def test_a_file_that_cannot_be_read_or_is_over_the_limit_is_left_alone(editor, notes):
    save_as_an_editor_does(notes, b" " * (16 * 2**20 + 1))
    assert "limit of 16 MiB" in (await use(editor, "memory_save", text="The dog is brown"))["note"]
    assert notes.stat().st_size == 16 * 2**20 + 1
    notes.unlink()
    notes.symlink_to(notes)
    assert "Cannot keep" in await listed(editor)
    assert await found(editor, "dog") == ["The dog is brown"] and notes.is_symlink()


PIECES = [
    "- ",
    "1. ",
    "# ",
    "  ",
    "\t",
    "\n",
    "\r\n",
    "\r",
    "§",
    "**",
    "```",
    "===",
    "<!--",
    "-->",
    ":",
    "a",
    "é",
    "\x0c",
]
TEXT = st.lists(st.sampled_from([*PIECES, "<!-- project: "]), max_size=25).map("".join)


def facts_in(text):
    return [(block.fact, block.heading) for block in memory_format.read(text)[0] if block.fact]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(TEXT, TEXT.filter(str.strip))
def test_any_text_is_kept_whole_and_any_fact_reads_back(text, fact):
    blocks, label = memory_format.read(text)
    assert "".join(block.source for block in blocks) == text
    heading = memory_format.heading_for("") if label else ""
    edition = "<!-- herma edition 000000001 -->"
    after = facts_in(f"{text}\n{edition}\n{heading}{memory_format.bullet(fact.strip())}")
    assert after[:-1] == facts_in(text)
    assert (after[-1][0].split(), after[-1][1]) == (fact.split(), "")


@linear
@pytest.mark.parametrize("piece", ["```a\n", "- <!-- project: ", "<!--\n", "a", "# a\n- b\n"])
def test_reading_a_file_takes_linear_time(piece):
    facts = facts_in(f"- First\n\n{piece * 100_000}")
    assert "First" in dict(memory_format.split_project(fact) for fact, _ in facts)


@pytest.mark.parametrize("above", ["# Allergies", "Allergies\r\n===", "**Allergies**", "**Allergies:**", "Allergies:"])
def test_each_kind_of_heading_goes_with_its_facts(above):
    assert facts_in(f"{above}\n-\xa0peanuts\n") == [("peanuts", "Allergies:")]


def test_edits_made_while_the_daemon_was_down_count(fresh, notes):
    fresh.call("memory_save", text="The cat is grey")
    fresh.run("stop")
    notes.write_text(notes.read_text().replace("grey", "black"))
    assert [hit["text"] for hit in fresh.call("memory_search", query="cat")["hits"]] == ["The cat is black"]


def test_the_files_fill_a_new_database(fresh):
    fresh.call("memory_save", text="The cat is grey")
    fresh.call("memory_save", text="The dog is grey")
    fresh.run("stop")
    for path in fresh.home.glob("herma.db*"):
        path.unlink()
    fresh.call("memory_save", text="The hen is grey")
    assert len(fresh.call("memory_search", query="grey")["hits"]) == 3
    assert (fresh.home / "MEMORY.md").read_text().count("grey") == 3


async def test_a_missing_or_emptied_file_wipes_nothing(editor, notes):
    await save(editor, "The cat is grey")
    for content in (None, "", "\n", "Written over it\n"):
        notes.unlink() if content is None else notes.write_text(content)
        assert await found(editor, "cat") == ["The cat is grey"]
        assert "The cat is grey" in notes.read_text()


async def test_a_file_that_cannot_be_decoded_is_left_alone(editor, fresh, notes):
    wanted = ["The cat is grey"]
    await save(editor, wanted[0])
    for encoding in ("latin-1", "utf-16", "utf-16-le"):
        saved, typed = f"Saved beside {encoding}", f"Café in {encoding}"
        text = notes.read_text() + f"- {typed}\n"
        notes.write_bytes(text.encode(encoding))
        assert "not UTF-8" in (await use(editor, "memory_save", text=saved))["note"]
        assert "not UTF-8" in await listed(editor)
        assert notes.read_bytes() == text.encode(encoding)
        notes.write_text(text)
        await listed(editor)
        wanted += [saved, typed]
        assert current_facts(fresh) == wanted
        assert saved in notes.read_text()


async def test_two_conversations_and_a_hand_edit_at_once(editor, fresh, model, notes):
    fresh.use_model(model)
    model.otherwise = lambda request: (
        says("ok")
        if request.messages[-1]["role"] == "tool"
        else calls(("memory_save", {"text": request.last.partition("\n")[0]}))
    )
    await save(editor, "start")

    async def talk(name):
        for number in range(10):
            await use(editor, "chat", message=f"{name} {number}.", conversation=name)

    async def edit():
        for number in range(10):
            buffer = notes.read_text()
            await anyio.sleep(0.06)
            save_as_an_editor_does(notes, f"{buffer}- hand {number}.\n")

    async with anyio.create_task_group() as group:
        group.start_soon(talk, "left")
        group.start_soon(talk, "right")
        group.start_soon(edit)
    await listed(editor)
    wanted = sorted(["start", *(f"{name} {number}." for name in ("left", "right", "hand") for number in range(10))])
    assert sorted(current_facts(fresh)) == wanted
    assert sorted(line[2:] for line in notes.read_text().splitlines()[1:]) == wanted


async def test_a_save_into_a_large_file_only_appends(editor, fresh, notes):
    save_as_an_editor_does(notes, "".join(f"- Locker {number} is free\n" for number in range(10_000)))
    first = await save(editor, "One more")
    inode = notes.stat().st_ino
    await save(editor, "And another")
    assert notes.stat().st_ino == inode and notes.read_text().endswith("- One more\n- And another\n")
    await save(editor, "One less", replaces=first)
    await until(lambda: notes.read_text().endswith("- One less\n- And another\n"))
    assert len(current_facts(fresh)) == 10_002
    save_as_an_editor_does(notes, notes.read_text() + f"- {'long ' * 399_990}\n")
    assert (await listed(editor)).startswith("> The older facts are too many")


TWINS = "## Staging\n- Postgres 15\n## Production\n- Postgres 15\n"


async def ids(editor):
    """Of the current facts, by their heading and words."""
    return dict(re.findall(r"- (.*) \((f\d+)\)", await listed(editor)))


async def test_the_same_words_under_two_headings_are_two_facts(editor, notes):
    save_as_an_editor_does(notes, TWINS)
    staging, production = (await ids(editor)).values()
    assert (await use(editor, "memory_search", query="production postgres"))["hits"][0]["id"] == production
    production = await save(editor, "Postgres 16", replaces=production)
    assert without(notes.read_text(), "edition") == "## Staging\n- Postgres 15\n## Production\n- Postgres 16\n"
    assert (await found(editor, "production postgres"))[0] == "Production:\nPostgres 16"
    await use(editor, "memory_forget", id=staging)
    assert "Postgres 15" in (await use(editor, "memory_read", id=production))["note"]
    assert without(notes.read_text(), "edition") == "## Staging\n## Production\n- Postgres 16\n"


async def test_a_heading_is_inherited_and_tells_a_new_fact_from_a_known_one(editor, notes):
    save_as_an_editor_does(notes, TWINS.replace("15", "16", 1))
    staging, old = (await ids(editor)).values()
    production = await save(editor, "Production: Postgres 16", replaces=old)
    bare = await save(editor, "Postgres 16")
    assert await save(editor, "Postgres 16", replaces=production) == production
    wanted = {"Staging: Postgres 16": staging, "Production: Postgres 16": production, "Postgres 16": bare}
    assert await ids(editor) == wanted
    assert facts_in(notes.read_text()) == [("Postgres 16", above) for above in ("Staging:", "Production:", "")]


async def test_twins_keep_their_own_ids_and_history_through_edits(editor, notes):
    save_as_an_editor_does(notes, TWINS)
    staging, production = (await ids(editor)).values()
    head = re.search("<!--.*\n", notes.read_text())[0]
    save_as_an_editor_does(notes, renamed := f"{head}## Prod\n- Postgres 15\n## Stage\n- Postgres 15\n")
    assert await ids(editor) == {"Stage: Postgres 15": staging, "Prod: Postgres 15": production}
    save_as_an_editor_does(notes, renamed.replace("15", "16"))
    now = await ids(editor)
    for old, new in ((staging, "Stage: Postgres 16"), (production, "Prod: Postgres 16")):
        assert f"{now[new]} replaced it" in (await use(editor, "memory_read", id=old))["note"]


@pytest.mark.parametrize("versions", [["16"], ["16", "17"]])
async def test_a_stale_buffer_may_type_what_another_heading_got_meanwhile(editor, notes, versions):
    save_as_an_editor_does(notes, TWINS)
    _, production = (await ids(editor)).values()
    buffer = notes.read_text()
    for version in versions:
        production = await save(editor, f"Postgres {version}", replaces=production)
    save_as_an_editor_does(notes, buffer.replace("15", "16", 1))
    assert list(await ids(editor)) == [f"Production: Postgres {version}", "Staging: Postgres 16"]


async def test_taking_a_fact_out_leaves_the_others_as_they_were(editor, notes):
    save_as_an_editor_does(notes, "Never do these:\n- smoke\n\nIn Leeds.\n\n- drink <!-- project: /srv/a/ -->\n")
    smoke, town, drink = (await ids(editor)).values()
    await save(editor, "In York.", replaces=town)
    assert await found(editor, "york") == ["In York."]
    await use(editor, "memory_forget", id=smoke)
    assert "Never" not in notes.read_text()
    assert [hit["id"] for hit in (await use(editor, "memory_search", query="drink", project="/srv/a"))["hits"]] == [
        drink
    ]


@pytest.mark.parametrize("lead_in", ["Never do these:", "**Never**"])
@pytest.mark.parametrize("rest", ["", "\nIn Leeds.\n", "Always:\n- floss\n"])
async def test_a_lead_in_whose_list_is_deleted_by_hand_is_no_fact(editor, fresh, notes, lead_in, rest):
    save_as_an_editor_does(notes, f"**No meetings on Friday**\n# Health\n{lead_in}\n- smoke\n{rest}")
    wanted = await ids(editor)
    smoke = wanted.pop(next(text for text in wanted if "smoke" in text))
    save_as_an_editor_does(notes, without(notes.read_text(), "smoke"))
    assert await ids(editor) == wanted and "**No meetings on Friday**" in wanted
    await use(editor, "memory_forget", id=smoke)
    wanted["Saved later"] = await save(editor, "Saved later")
    save_as_an_editor_does(notes, notes.read_text() + "\n")
    assert await ids(editor) == wanted and lead_in in notes.read_text()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_front_matter_is_no_fact_and_stays_on_top(editor, notes, end):
    properties = "---\ntags:\n  - herma\n- notes\ndate created: 2026-05-04\n---\n".replace("\n", end)
    notes.write_bytes(f"{properties}- Tea at four{end}".encode())
    facts = await ids(editor)
    assert list(facts) == ["Tea at four"]
    await save(editor, "Tea at five", replaces=facts["Tea at four"])
    assert list(await ids(editor)) == ["Tea at five"] and notes.read_bytes().startswith(properties.encode())


def test_no_removal_or_replacement_changes_what_another_fact_stands_under():
    chance = random.Random(1)
    shapes = ["- item {}\n"] * 3 + ["- \n", "\n", "Lead {}:\n", "Words {}.\n", "# Head {}\n", "---\n", "<!-- {} -->\n"]
    for _ in range(1000):
        blocks, _ = memory_format.read("".join(chance.choice(shapes).format(at) for at in range(7)))
        fates = [[it.source, "", memory_format.bullet(it.fact)] if it.fact else [it.source] for it in blocks]
        changes = list(zip(blocks, map(chance.choice, fates), strict=True))
        wanted = [(block.fact, block.heading) for block, text in changes if block.fact and text]
        assert facts_in(memory_format.rewritten(changes, "\n")) == wanted, changes


def test_a_fact_whose_heading_reads_back_otherwise_can_be_forgotten(fresh, notes):
    fresh.run("import", "jsonl", "-", input='{"role": "fact", "text": "peanuts", "action": "**Allergies**"}')
    fresh.call("memory_forget", id="f1")
    assert "peanuts" not in notes.read_text()


class Buffer:
    """An editor's copy of the file. A line is a list of its heading, its words and its fact's id."""

    def __init__(self, text, known):
        self.head = re.search("<!--.*\n", text)[0]
        self.lines = [[above, words, known[f"{above} {words}".strip()]] for words, above in facts_in(text)]

    def text(self):
        return self.head + "".join(f"# {above or 'Notes'}\n* {words}\n" for above, words, _ in self.lines)


@pytest.mark.parametrize("seed", [3, 4])
async def test_file_and_facts_agree_after_any_mix_of_saves_and_edits(editor, notes, seed):
    chance = random.Random(seed)
    wanted = {await save(editor, "first"): ["", "first"]}
    buffer, heirs = Buffer(notes.read_text(), await ids(editor)), {}
    for step in range(80):
        action = chance.choice(["save", "replace", "forget", "type", "type", "type", "delete", "move", "rename"])
        words, old = f"fact {step}.", chance.choice(sorted(wanted) or [""])
        if is_edit := action not in ("save", "replace", "forget"):
            chance.shuffle(buffer.lines)
            first = buffer.lines[0] if buffer.lines else ["", words, ""]
            if action == "type":  # the words of one line, under the heading of another
                line = [chance.choice([buffer.lines[-1][0] if buffer.lines else "", f"Topic {step}:"]), first[1]]
                is_taken = line in [each[:2] for each in buffer.lines] or line in wanted.values()
                wanted["typed"] = [line[0], words] if is_taken else line
                buffer.lines.append([*wanted["typed"], "typed"])
            elif action == "delete":
                wanted.pop(first[2], None)
                del buffer.lines[:1]
            for line in {"move": buffer.lines[:1], "rename": [it for it in buffer.lines if it[0] == first[0]]}.get(
                action, []
            ):
                line[0] = f"Topic {step}:"
                if (fact := heirs.get(line[2], line[2])) in wanted:
                    wanted[fact][0] = line[0]
            save_as_an_editor_does(notes, buffer.text())
        elif action == "forget" and old:
            await use(editor, "memory_forget", id=old)
            del wanted[old]
        else:
            old = old if action == "replace" else ""
            heirs[old] = await save(editor, words, replaces=old)
            wanted[heirs[old]] = [wanted.pop(old, [""])[0], words]
        known = await ids(editor)
        if typed := wanted.pop("typed", None):
            wanted[known[" ".join(typed).strip()]] = typed
        assert known == {" ".join(line).strip(): fact for fact, line in wanted.items()}
        assert sorted([above, words] for words, above in facts_in(notes.read_text())) == sorted(wanted.values())
        if is_edit:
            buffer = Buffer(notes.read_text(), known)
