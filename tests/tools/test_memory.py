import json
import sqlite3
from contextlib import closing, suppress

import anyio
import psutil
import pytest

from support.herma import refusal, use
from support.memory import found
from support.model import calls, runs, says


@pytest.fixture
async def editor(herma):
    async with herma.editor() as editor:
        yield editor


async def test_a_fact_is_found_by_a_plain_question(editor):
    await use(editor, "memory_save", text="Backups run nightly on nas-02")
    assert (await found(editor, "Where does the backup run?"))[0] == "Backups run nightly on nas-02"


async def test_a_replaced_fact_stays_as_history(editor):
    old = await use(editor, "memory_save", text="My employer is Acme")
    new = await use(editor, "memory_save", text="My employer is Bolt", replaces=old["id"])
    assert [text for text in await found(editor, "employer") if "employer" in text] == ["My employer is Bolt"]
    assert new["id"] in (await use(editor, "memory_read", **old))["note"]
    assert "already replaced" in await refusal(editor, "memory_save", text="x", replaces=old["id"])


async def test_any_text_is_a_valid_query(editor):
    text = 'TODO: call nas-03 v3.1 at host:8080 about a+b and the "stray quote'
    await use(editor, "memory_save", text=text)
    for query in ("nas-03", "TODO: call", "v3.1", "host:8080", "a+b", '"stray', "NEAR(call", "call OR *"):
        assert text in await found(editor, query), query


async def test_only_the_daemon_holds_the_database_and_doctor_names_its_version(editor, herma):
    await use(editor, "shell", command="sleep 5 & true")
    daemon = psutil.Process(herma.status()["pid"])
    others = {*psutil.Process().children(recursive=True), *daemon.children(recursive=True)} - {daemon}

    def handles(process):
        with suppress(psutil.NoSuchProcess):
            return [file.mode for file in process.open_files() if file.path == str(herma.home / "herma.db")]

    assert handles(daemon) and len(others) > 1 and not any(map(handles, others))
    assert f"SQLite {sqlite3.sqlite_version}, journal mode wal, one writer" in herma.run("doctor", check=False).stdout


async def test_turns_and_tool_calls_are_stored_and_can_be_read_in_context(editor, herma, model):
    model.script(runs("echo $((6000 + 7))-marmalade"), says("It was the aardvark setting"))
    herma.ask("--yes", "Why does the zeppelin build fail?")
    await use(editor, "shell", command="echo $((8000 + 1))-direct")
    assert "8001-direct" in (await found(editor, "8001"))[0]
    assert "shell command=echo" in (await found(editor, "6007"))[0]
    hit = (await use(editor, "memory_search", query="zeppelin"))["hits"][0]
    around = (await use(editor, "memory_read", id=hit["id"]))["around"]
    assert [message["role"] for message in around] == ["tool", "assistant"]
    assert around[-1]["text"] == "It was the aardvark setting"


async def test_memory_does_not_index_itself(editor, herma, model):
    await use(editor, "memory_save", text="The wombat sleeps")
    model.script(calls(("memory_search", {"query": "wombat"})), says("ok"))
    herma.ask("look")
    await found(editor, "wombat")
    assert await found(editor, "wombat", roles=["fact", "tool"], limit=1) == ["The wombat sleeps"]
    assert sum("wombat" in text for text in await found(editor, "wombat", limit=50)) == 1
    assert len(herma.rows("SELECT 1 FROM entries WHERE author = 'memory_search' AND action LIKE '%wombat%'")) >= 2


async def test_a_turns_search_gives_no_place_to_the_message_that_it_answers(editor, herma, model):
    question = "Where does the numbat hide?"
    await use(editor, "memory_save", text="The numbat has a hollow log")
    model.script(calls(("memory_search", {"query": question, "limit": 1})), says("ok"))
    herma.ask(question)
    result = model.requests[-1].last
    assert "hollow log" in result and question not in result

    [later] = (await use(editor, "memory_search", query=question, limit=1))["hits"]
    assert later["text"] == question and f"{later['id']}, the message" in result


async def test_a_search_without_hits_names_each_filter_that_it_was_given(editor):
    await use(editor, "memory_save", text="The numbat has a hollow log")
    missed = await use(editor, "memory_search", query="numbat", source="local", roles=["fact"], after="2020-01-01")
    assert missed["hits"] == []
    assert "with after=2020-01-01 and source=local and roles=fact were searched" in missed["note"]
    assert "note" not in await use(editor, "memory_search", query="numbat", roles=["fact"])


def test_one_note_on_a_search_does_not_replace_another(herma, model):
    model.script(calls(("memory_search", {"query": "quokka", "roles": ["user"]})), says("ok"))
    herma.ask("quokka")
    result = model.requests[-1].last
    assert "the message that you are answering" in result and "roles=user were searched" in result


async def test_a_long_text_is_read_in_pages_and_hits_stay_small(editor):
    text = "天気 filler " * 1500 + "needle at the end"
    for number in range(50):
        saved = await use(editor, "memory_save", text=f"{number} {text}")
    result = await use(editor, "memory_search", query="needle", limit=50)
    assert all("needle" in hit["text"] for hit in result["hits"][:10])
    assert len(json.dumps(result, ensure_ascii=False).encode()) < 10_000
    read, page = "", {"note": "Read on"}
    while "note" in page:
        page = await use(editor, "memory_read", id=saved["id"], offset=len(read))
        read += page["text"]
    assert read == f"49 {text}"


async def test_known_secrets_are_masked_before_they_are_stored(editor, herma, model):
    herma.use_model(model, provider='api_key = "sk-very-secret-key"')
    await use(editor, "shell", command="echo the key is sk-very-secret-key")
    await use(editor, "memory_save", text="the key is sk-very-secret-key")
    assert "the key is [secret]" in await found(editor, "key")
    assert not any(b"sk-very-secret-key" in path.read_bytes() for path in herma.home.glob("herma.db*"))


async def test_what_several_editors_saved_survives_a_kill(fresh):
    async def save(window):
        async with fresh.editor() as editor:
            for number in range(25):
                await use(editor, "memory_save", text=f"window {window} note {number}")

    async with anyio.create_task_group() as group:
        for window in range(4):
            group.start_soon(save, window)
    fresh.kill()
    fresh.call("memory_search", query="note")
    assert fresh.rows("SELECT count(*) FROM entries WHERE role = 'fact'") == [(100,)]


def test_a_database_from_a_newer_version_is_refused_unharmed(fresh):
    fresh.home.mkdir()
    with closing(sqlite3.connect(fresh.home / "herma.db")) as db:
        db.execute("PRAGMA user_version = 999")
    before = (fresh.home / "herma.db").read_bytes()
    assert "newer Herma" in fresh.fail("call", "memory_search", '{"query": "x"}')
    assert (fresh.home / "herma.db").read_bytes() == before
