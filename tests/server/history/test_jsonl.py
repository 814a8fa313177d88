"""`herma import jsonl` and `herma export jsonl`."""

import io
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from herma.resources.database import iso_time
from herma.server.importers.batches import batches
from herma.server.importers.jsonl import read_jsonl
from herma.server.importers.times import parse_time
from support.herma import Herma, use
from support.history import append, exported, import_records, texts
from support.memory import files_holding
from support.model import says

MOMENT = datetime(2026, 5, 14, 9, 12, tzinfo=UTC).timestamp()


def test_a_message_is_found_with_its_own_id_and_a_repeat_adds_nothing(herma, tmp_path):
    line = {"conversation": "ssl", "id": " D1:3 ", "author": "Ana", "time": "2026-05-04T09:12:00Z", "text": "Pin ALPN."}
    file = append(tmp_path / "h.jsonl", line)
    assert herma.run("import", "jsonl", file).stdout == "Imported 1 message.\n"
    assert herma.run("import", "jsonl", file).stdout == "Imported 0 messages. Already known: 1.\n"
    (hit,) = herma.call("memory_search", query="alpn", source="import")["hits"]
    assert (hit["ref"], hit["author"], hit["time"], hit["conversation"]) == (" D1:3 ", "Ana", line["time"], "ssl")


def test_without_ids_repeats_are_kept_and_a_grown_or_mended_file_adds_only_the_new(herma):
    ok, other = {"conversation": "bare", "text": "ok"}, {"conversation": "bare", "text": "other"}
    import_records(herma, *[ok] * 1500)
    assert "Imported 2 messages." in import_records(herma, ok, other, *[ok] * 1500).stdout
    assert sorted(texts(herma, conversation="bare")) == ["ok"] * 1501 + ["other"]


def test_the_same_ids_for_different_text_lose_nothing(herma):
    for text in ("first file", "second file", "first file"):
        import_records(herma, *({"conversation": "ids", "id": number, "text": text} for number in (0, 1)))
    assert texts(herma, conversation="ids") == ["first file"] * 2 + ["second file"] * 2


def test_bad_lines_are_named_and_the_rest_is_kept(herma, tmp_path):
    lines = [
        b'\xef\xbb\xbf{"conversation": "bad", "text": "one", "role": "Human"}',
        b"",
        b'{"conversation": "bad", "text": "cut',
        b'{"text": "no home"}',
        b'{"conversation": "bad", "text": "when?", "time": "01/02/2024"}',
        b'{"conversation": "bad", "text": "caf\xe9"}',
        b'{"a":' * 100_000,
        b'{"Conversation": "bad", "Text": "two \\ud83d", "role": " AI "}',
    ]
    (file := tmp_path / "h.jsonl").write_bytes(b"\r\n".join(lines))
    done = herma.run("import", "jsonl", file)
    causes = ["3: it is not JSON", "4: it has no `conv", "5: the time '01/02/2024'", "6: it is not UTF-8", "7: it is"]
    assert [cause for cause in causes if f"line {cause}" not in done.stderr] == []
    assert "Skipped 5 bad lines" in done.stdout
    kept = [(record["role"], record["text"]) for record in exported(herma, conversation="bad")]
    assert kept == [("user", "one"), ("assistant", "two ?")]


def test_what_is_not_json_lines_is_refused_at_once(herma, tmp_path):
    assert "not JSON Lines" in herma.fail("import", "jsonl", "-", input="a,b\n" * 5000)
    assert "over 32 MiB" in herma.fail("import", "jsonl", "/dev/zero")
    assert "No such file" in herma.fail("import", "jsonl", tmp_path / "none")
    assert "no line" in herma.fail("import", "jsonl", "-", input="[]\n")


@pytest.mark.parametrize(
    ("text", "encoding", "advice"),
    [
        *(('{"text": "a"}\r\n' * 3, encoding, "Save it as UTF-8") for encoding in ("utf-16", "utf-16-le", "utf-16-be")),
        *((json.dumps([{"text": "a"}] * 3, indent=indent), "utf-8-sig", "jq -c '.[]'") for indent in (None, 2)),
        ("\n" + json.dumps({"text": "a"}, indent=2), "utf-8", "jq -c . "),
    ],
)
def test_another_format_is_named_once_with_the_way_out(herma, tmp_path, text, encoding, advice):
    (file := tmp_path / "h.jsonl").write_bytes(text.encode(encoding))
    (said,) = herma.fail("import", "jsonl", file).splitlines()
    assert advice in said


@pytest.mark.parametrize(
    "spelling",
    [
        *(MOMENT, int(MOMENT), int(MOMENT) * 1000, str(int(MOMENT) * 10**6), "20260514091200", "20260514T091200Z"),
        *("2026-05-14T11:12:00+02:00", "2026-05-14 09:12", "2026-05-14t09:12:00.000z", "2026-05-14 09:12:00 UTC"),
        *("Thu, 14 May 2026 05:12:00 EDT", "Thu, 14 May 2026 09:12:00 +0000", "May 14, 2026 9:12 AM"),
        *("Thu May 14 2026 11:12:00 GMT+0200 (Central European Summer Time)", "2026/05/14 09:12", "14.05.2026 09:12"),
        *("14/05/2026 09:12", "5/14/2026 9:12:00 AM", "2026-05-14T11:12:00+02:00[Europe/Berlin]"),
    ],
)
def test_usual_spellings_of_a_time_agree(spelling):
    assert parse_time(spelling, UTC) == MOMENT


@pytest.mark.parametrize("spelling", ["01/02/2024", "09:12", "May 2026", "soon", 45000, "2026-05-14 09:12 IST", 1e999])
def test_a_doubtful_time_is_not_guessed(spelling):
    with pytest.raises(ValueError, match="Write it like"):
        parse_time(spelling, UTC)


TIME_PIECES = [*"0123456789-/:.,+ TZ()[]e", "2026", "May", "Thu", "GMT", "UTC", "EST", "PM", "am", "٣", "²"]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(TIME_PIECES), max_size=16).map("".join))
def test_any_time_is_one_that_can_be_shown_or_is_refused_with_advice(spelling):
    try:
        iso_time(parse_time(spelling, UTC) or 0)
    except ValueError as error:
        assert "Write it like" in str(error)


def test_a_facts_labels_cannot_spoil_its_file(herma):
    import_records(herma, {"role": "fact", "text": "peanuts", "action": "Aller\0gies:", "project": "/srv/\0a/"})
    assert "note" not in herma.call("memory_save", text="The next fact")
    assert "# Allergies\n- peanuts <!-- project: /srv/a -->" in (herma.home / "MEMORY.md").read_text()


def test_the_owners_zone_and_secrets_apply(herma, model):
    herma.use_model(model, top='timezone = "Asia/Tokyo"', provider='api_key = "hunter2hunter2"')
    line = {"conversation": "z", "time": "2026-05-14 18:12", "text": "key hunter2hunter2", "title": "hunter2hunter2"}
    import_records(herma, line | {"action": "echo hunter2hunter2"})
    (record,) = exported(herma, conversation="z")
    assert (record["time"], record["text"]) == ("2026-05-14T09:12:00Z", "key [secret]")
    labels = dict.fromkeys(("id", "author", "source", "project", "relays"), "hunter2hunter2")
    keys = ["hunter2hunter2", f"ghp_{'hunter2' * 5}"]
    import_records(herma, *({"conversation": f"key {key}", "text": "named", **labels} for key in keys))
    assert len({each["conversation"] for each in exported(herma, text="named")}) == 2
    assert [name for name in files_holding(herma, "hunter2") if name != "config.toml"] == []


@pytest.mark.parametrize("about", [{"id": "big"}, {}, {"role": "fact"}])
def test_a_long_text_is_stored_whole_in_parts_and_forgotten_as_one(herma, about):
    text = "wombat" + "-lorem" * 20_000 + "-quokka-" + "ipsum-" * 10_000 + "numbat"
    import_records(herma, *({"conversation": "long", "text": each, **about} for each in ("Stays.", text)))
    assert text in "".join(texts(herma))
    hit = herma.call("memory_search", query="quokka")["hits"][0]
    assert hit.get("ref") == about.get("id")
    forgotten = herma.call("memory_forget", id=hit["id"])
    assert forgotten["messages"] + forgotten["facts"] == 4
    assert files_holding(herma, "wombat") == files_holding(herma, "numbat") == []


def test_a_long_action_is_stored_whole(herma):
    action = f"Write {'lorem ' * 20_000}end"
    import_records(herma, {"conversation": "wrote", "role": "tool", "action": action, "text": "Done."})
    parts = exported(herma, conversation="wrote")
    assert "".join(part.get("action", "") + part["text"] for part in parts) == f"{action}\nDone."


async def test_an_imported_conversation_is_listed_and_resumed_but_never_joins_a_live_one(herma, model):
    model.otherwise = says("Hello.")
    herma.ask("--conversation", "live", "Said here.")
    said = {"text": "Plan the regatta.", "time": "2026-05-14T09:12:00Z"}
    import_records(herma, {"conversation": "old", **said}, {"conversation": "live", **said})
    async with herma.editor() as editor:
        listed = json.loads((await editor.read_resource("herma://conversations")).contents[0].text)
    about = {each["id"]: (each["title"], each["updated"]) for each in listed}
    assert about["old"] == about["live (imported)"] == (said["text"], said["time"])
    assert texts(herma, conversation="live") == ["Said here.", "Hello."]
    herma.ask("--conversation", "old", "Go on.")
    assert model.requests[-1].body["messages"][1]["content"].startswith(said["text"])


def test_an_export_gives_a_new_home_the_same_memory_and_its_own_home_nothing(fresh, model, tmp_path):
    model.otherwise = says("Ahoj\u2028světe.")
    fresh.use_model(model)
    fact = {"role": "fact", "kind": "user", "project": "/srv/app", "text": "Likes tabs.", "time": MOMENT}
    key = f"ghp_{'a' * 36}"
    original = [fact, *({"conversation": "c", "text": text} for text in ("ok", "ok", key, "long " * 11_000))]
    original.append({"conversation": key, "id": key, "text": "A name with a key"})
    with fresh.serving() as url:
        fresh.ask("Say hello.")
        fresh.call("shell", command="curl() { echo barnacle; }; curl example.org")
        old = fresh.call("memory_save", text="I work at Acme.")["id"]
        fresh.call("memory_save", text="I work at Bolt.", replaces=old)
        import_records(fresh, *original)
        guest = fresh.token("visitor", "read,write", "--guest")
        fresh.run("call", "memory_save", '{"text": "A guest said this."}', "--url", url, "--token", guest)
        dump = fresh.run("export", "jsonl").stdout
        assert "Imported 0 messages." in fresh.run("import", "jsonl", "-", input=dump).stdout
    assert "Acme" not in dump and "guest" not in dump

    other = Herma(tmp_path / "other")
    try:
        assert "9 messages and 2 facts" in other.run("import", "jsonl", "-", input=dump).stdout
        before, after = (
            sorted(json.dumps(record | {"mark": "", "title": ""}, sort_keys=True) for record in records)
            for records in (map(json.loads, dump.split("\n")[:-1]), exported(other))
        )
        assert before == after
        found = other.call("memory_search", query="barnacle")
        assert "barnacle" in found["hits"][0]["text"] and found["outside"] == "curl"
        assert "Likes tabs." in (other.home / "USER.md").read_text()
        assert "Imported 0 messages." in import_records(other, *original).stdout
        assert "Imported 0 messages." in import_records(fresh, *exported(other)).stdout
        edited = [record | {"text": "fine"} for record in exported(other, text="ok")]
        assert "Imported 2 messages." in import_records(other, *edited).stdout
    finally:
        other.run("stop")


def test_an_exports_numbers_are_not_taken_for_those_of_its_own_earlier_lines(fresh):
    same_day = {"conversation": "diary", "time": "2026-05-14"}
    lines = [{**same_day, "text": f"Line {number}", "entry": 1500 - number} for number in range(1500)]
    assert "Imported 1,500 messages.\n" in import_records(fresh, *lines).stdout


async def test_calls_are_answered_during_an_import(herma, tmp_path):
    file = append(tmp_path / "h.jsonl", *({"conversation": n // 50, "text": f"word{n} " * 9} for n in range(40_000)))
    answered = 0
    async with herma.editor() as editor:
        await use(editor, "shell", command="true")
        with herma.start("import", "jsonl", file) as importing:
            while importing.poll() is None:
                await use(editor, "shell", command="true")
                answered += 1
            assert b"Imported 40,000" in importing.stdout.read(), importing.stderr.read()
    assert answered > 10


JSON = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3)
KEYS = st.sampled_from(["conversation", "text", "id", "role", "author", "time", "action", "kind", "entry", "title"])
ODD = st.dictionaries(KEYS, JSON | st.text("0123456789-/:. TZ+")).map(
    lambda fields: json.dumps({"conversation": "odd", "text": "odd"} | fields)
)
NOISE = st.text(st.characters(exclude_characters="\r\n"))
SOUND = st.tuples(st.text(min_size=1), st.text().filter(str.strip))


@seed(3)
@settings(max_examples=100, deadline=None, database=None)
@given(st.lists(SOUND | ODD | NOISE, max_size=20), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_any_file_keeps_its_sound_lines_and_blames_only_others(items, newline, is_escaped):
    def as_line(item):
        return json.dumps({"conversation": "sound", "id": item[0], "text": item[1]}, ensure_ascii=is_escaped)

    text = newline.join(item if isinstance(item, str) else as_line(item) for item in items)
    blamed = []
    messages = list(read_jsonl(io.StringIO(text, newline=None), UTC, lambda number, _: blamed.append(number)))
    sound = [(each.ref, each.text) for each in messages if each.thread.name == "sound"]
    assert sound == [item for item in items if isinstance(item, tuple)]
    assert all(isinstance(items[number - 1], str) for number in blamed)
    runs = [run for batch in batches(messages, str) for run in json.loads(batch.encode())["runs"]]
    assert sum(len(rows) for _, _, rows in runs) == len(messages)


def test_an_undone_message_is_not_exported_as_a_title(herma):
    import_records(herma, {"conversation": "regret", "text": "My crush is a capybara"})
    herma.call("conversation_undo", conversation="regret")
    import_records(herma, {"conversation": "regret", "text": "Never mind"})
    assert [(each["text"], each.get("title")) for each in exported(herma, conversation="regret")] == [
        ("Never mind", None)
    ]
