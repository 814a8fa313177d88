"""`herma import hermes`."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from support.history import exported, snapshot_of, texts

SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE sessions (id, source, parent_session_id, title, cwd, started_at, end_reason);
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY, session_id, role, content, tool_calls, tool_call_id, tool_name, timestamp,
        active DEFAULT 1, compacted DEFAULT 0
    );
"""
SUMMARY = "[CONTEXT COMPACTION] What came before, in short."


class Hermes:
    def __init__(self, folder):
        self.folder = folder
        (folder / "memories").mkdir(parents=True)
        self.db = sqlite3.connect(folder / "state.db", isolation_level=None)
        self.db.executescript(SCHEMA)
        self.clock = 1_780_000_000

    def session(self, name, source="cli", parent=None, end=None):
        self.db.execute("INSERT INTO sessions VALUES (?, ?, ?, 'TLS', '/srv', 1, ?)", (name, source, parent, end))
        self.name = name

    def add(self, role, content, **more):
        self.clock += 1
        row = {"session_id": self.name, "role": role, "content": content, "timestamp": self.clock, **more}
        self.db.execute(
            f"INSERT INTO messages ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()]
        )

    def say(self, *contents):
        for content in contents:
            self.add("user", content)

    def compact(self, *kept):
        self.db.execute("UPDATE messages SET active = 0, compacted = 1 WHERE active AND session_id = ?", (self.name,))
        self.say(*kept)


@pytest.fixture
def hermes(herma):
    hermes = Hermes(herma.user_home / ".hermes")
    with closing(hermes.db):
        yield hermes
    shutil.rmtree(hermes.folder)


def test_history_facts_and_persona_come_in_once(herma, hermes):
    hermes.session("s1")
    parts = [{"type": "text", "text": "See this."}, {"type": "image_url", "image_url": {"url": "data:..."}}]
    hermes.say("\0json:" + json.dumps(parts))
    hermes.add("user", "Taken back.", active=0)
    call = {"id": "k", "function": {"name": "terminal", "arguments": '{"command": "ls"}'}}
    hermes.add("assistant", None, tool_calls=json.dumps([call]))
    hermes.add("tool", json.dumps({"output": "a\nzebra"}), tool_call_id="k", tool_name="terminal")
    call["function"]["arguments"] = '{"command": "herma call memory_search -"}'
    hermes.add("assistant", None, tool_calls=json.dumps([call]))
    hermes.add("tool", "What Herma knew.", tool_call_id="k", tool_name="terminal")
    hermes.session("nightly", "cron")
    hermes.add("assistant", "Disk is fine.")
    (hermes.folder / "memories/MEMORY.md").write_bytes("Staging is Debian.\r\n§\r\nTwo\r\nlines.".encode())
    (hermes.folder / "memories/USER.md").write_text("Name is Zoë.")
    (hermes.folder / "SOUL.md").write_text("Be brief.")

    assert "3 messages and 3 facts" in herma.run("import", "hermes").stdout
    asked, ran = exported(herma, conversation="s1", source="hermes", project="/srv")
    assert (asked["text"], asked["title"], ran["action"]) == ("See this.", "TLS", "terminal command=ls")
    assert herma.call("memory_search", query="zebra")["hits"][0]["role"] == "tool"
    assert texts(herma, source="cron") == ["Disk is fine."]
    assert texts(herma, kind="memory") == ["Staging is Debian.", "Two\nlines."]
    assert "Name is Zoë." in (herma.home / "USER.md").read_text()
    assert (herma.home / "SOUL.md").read_text() == "Be brief.\n"

    old = herma.call("memory_search", query="staging", roles=["fact"])["hits"][0]["id"]
    herma.call("memory_save", text="Staging is Alpine.", replaces=old)
    (herma.home / "SOUL.md").write_text("My own.")
    assert "Imported 0 messages." in herma.run("import", "hermes").stdout
    assert (herma.home / "SOUL.md").read_text() == "My own."


def test_what_compaction_wrote_again_is_dropped_and_real_repeats_stay(herma, hermes):
    hermes.session("long", end="compression")
    hermes.say("start", "ok", "ok", "b", "c")
    herma.run("import", "hermes")
    hermes.compact("start", SUMMARY, "b", "c")
    hermes.say("ok", "d")
    hermes.compact("start", SUMMARY, "d")
    hermes.say("e")
    hermes.session("longer", parent="long")
    hermes.say("start", SUMMARY, "e", "f")
    herma.run("import", "hermes")
    kept = [each["text"] for each in exported(herma) if each.get("conversation", "").startswith("long")]
    assert kept == ["start", "ok", "ok", "b", "c", "ok", "d", "e", "f"]


def test_subagents_are_named_after_their_parents_and_forgotten_with_the_top_session(herma, hermes):
    for name, source, parent in (("p", "cli", None), ("q", "subagent", "p"), ("r", "subagent", "q"), ("s", "cli", "p")):
        hermes.session(name, source, parent)
        hermes.say("A family matter.")
    herma.run("import", "hermes")
    assert [each["conversation"] for each in exported(herma, text="A family matter.")] == ["p", "p/q", "q/r", "s"]
    assert herma.call("memory_forget", id="p")["messages"] == 3
    assert [each["conversation"] for each in exported(herma, text="A family matter.")] == ["s"]


@pytest.mark.parametrize("state", ["live", "closed", "crashed", "copied without its index"])
def test_the_source_stays_untouched(herma, hermes, tmp_path, state):
    hermes.session(state)
    hermes.say("Only in the log so far.")
    folder = hermes.folder
    if state == "closed":
        hermes.db.close()
    elif state != "live":
        ignore = shutil.ignore_patterns("*-shm") if state != "crashed" else None
        folder = shutil.copytree(folder, tmp_path / "a copy?", ignore=ignore)
    before = snapshot_of(folder)
    folder.chmod(0o500)
    herma.run("import", "hermes", folder)
    folder.chmod(0o700)
    assert texts(herma, conversation=state) == ["Only in the log so far."]
    assert snapshot_of(folder) == before


def test_a_wrong_folder_or_database_is_named(herma, tmp_path):
    assert "has no state.db" in herma.fail("import", "hermes", tmp_path)
    (tmp_path / "state.db").write_text("not a database, " * 20)
    assert "state.db as the history" in herma.fail("import", "hermes", tmp_path)
