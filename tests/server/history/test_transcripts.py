"""The sessions of Claude Code and Codex: imported by command, and followed after `herma connect --capture`."""

import json
import time
from uuid import uuid4

import pexpect
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from herma.resources.database import iso_time
from herma.server.importers.batches import batches
from herma.server.importers.sessions import SESSIONS
from support.herma import COMMAND, linear, wait_until
from support.history import append, exported, snapshot_of, texts


def claude(role, content, age=0, **more):
    about = {"uuid": str(uuid4()), "cwd": "/srv/app", "timestamp": iso_time(time.time() + 1 - age)}
    return {"type": role, "message": {"role": role, "content": content}, **about, **more}


def claude_call(key, name="Bash"):
    return claude("assistant", [{"type": "tool_use", "id": key, "name": name, "input": {"command": "make"}}])


def claude_result(key, text):
    return claude("user", [{"type": "tool_result", "tool_use_id": key, "content": [{"type": "text", "text": text}]}])


def codex(kind, **payload):
    item = {"type": kind, "id": str(uuid4()), **payload}
    return {"type": "response_item", "timestamp": iso_time(time.time() + 1), "payload": item}


def codex_says(role, *parts, **more):
    return codex("message", role=role, content=[{"type": "input_text", "text": part} for part in parts], **more)


CODEX_START = {"type": "session_meta", "payload": {"id": "t1", "cwd": "/srv/app", "source": "cli"}}


def summary(herma, source="claude-code"):
    records = exported(herma, project="/srv/app", source=source)
    return [(each["role"], each.get("action"), each["text"]) for each in records]


def wait_for(herma, text):
    wait_until(lambda: herma.rows("SELECT 1 FROM entries WHERE text = ?", text))


def test_claude_code_sessions_come_in_without_what_the_host_or_herma_added(herma):
    folder = herma.user_home / ".claude/projects/-srv-app"
    records = [
        {"type": "future-record"},
        [],
        {"type": "user", "message": 5},
        claude("user", "A skill's text.", isMeta=True),
        claude("user", "A summary.", isCompactSummary=True),
        claude("user", "<system-reminder>\nRules.\n</system-reminder>\nFix <b>the</b> build."),
        claude("assistant", [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "On it."}]),
        *(claude_call("a"), claude_call("b", "mcp__herma__memory_search")),
        *(claude_result("b", "An old memory."), claude_result("a", "Built.")),
        claude("attachment", "", attachment={"type": "hook_additional_context", "content": ["Injected."]}),
        claude("attachment", "", attachment={"type": "queued_command", "prompt": "And the docs."}),
    ]
    append(folder / "s1.jsonl", *records)
    append(folder / "s2-fork.jsonl", *records)
    append(folder / "s3/subagents/agent-1.jsonl", claude("user", "A brief.", isSidechain=True))
    before = snapshot_of(folder)
    herma.run("import", "claude-code")
    assert summary(herma) == [
        ("user", None, "Fix <b>the</b> build."),
        ("assistant", None, "On it."),
        ("tool", "Bash command=make", "Built."),
        ("user", None, "And the docs."),
        ("assistant", None, "A brief."),
    ]
    assert "Imported 0 messages" in herma.run("import", "claude-code", folder / "s1.jsonl").stdout
    assert snapshot_of(folder) == before


def test_codex_sessions_come_in_without_what_the_host_or_herma_added(herma):
    assert "Found no session of Codex" in herma.fail("import", "codex")
    kinds = {"content_item_kinds": ["future.instructions", "user.text"]}
    append(
        herma.user_home / ".codex/sessions/2026/05/14/rollout-1.jsonl",
        CODEX_START,
        codex_says("developer", "Permissions."),
        codex_says("user", "# AGENTS.md instructions\nRules.", "<environment_context>bash</environment_context>"),
        codex_says("user", "Injected.", "Fix the build.", internal_chat_message_metadata_passthrough=kinds),
        {"type": "event_msg", "payload": {"type": "user_message", "message": "Fix the build."}},
        codex("function_call", call_id="a", name="exec_command", arguments='{"cmd": "make"}'),
        codex("function_call", call_id="b", namespace="mcp__herma", name="memory_search", arguments="{}"),
        codex("custom_tool_call", call_id="c", name="apply_patch", input="+fix"),
        *(codex("function_call_output", call_id=key, output=f"Result {key}.") for key in "ab"),
        codex("custom_tool_call_output", call_id="c", output="Patched."),
        codex_says("assistant", "Done."),
    )
    herma.run("import", "codex")
    assert summary(herma, "codex") == [
        ("user", None, "Fix the build."),
        ("tool", "exec_command cmd=make", "Result a."),
        ("tool", "apply_patch input=+fix", "Patched."),
        ("assistant", None, "Done."),
    ]
    assert len(texts(herma, source="codex", conversation="t1")) == 4


def test_a_session_is_forgotten_with_its_subagents(herma, tmp_path):
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "top", "depth": 1}}}
    deeper = {"subagent": {"thread_spawn": {"parent_thread_id": "below"}}}
    for name, origin in (("top", "cli"), ("below", source), ("a-level-down", deeper), ("topmost", "cli")):
        start = {"type": "session_meta", "payload": {"id": name, "cwd": "/srv/family", "source": origin}}
        append(tmp_path / f"codex/{name}.jsonl", start, codex_says("user", name))
    append(tmp_path / "claude/root.jsonl", claude("user", "root", cwd="/srv/family"))
    brief = claude("user", "A brief.", cwd="/srv/family", isSidechain=True, sessionId="root")
    append(tmp_path / "claude/root/subagents/agent-2.jsonl", brief)
    for host, folder, name, count in (("codex", "codex", "top", 3), ("claude-code", "claude", "root", 2)):
        herma.run("import", host, tmp_path / folder)
        assert herma.call("memory_forget", id=name)["messages"] == count
    assert texts(herma, project="/srv/family") == ["topmost"]


WORDS = "type message content role payload text id name input call_id output tool_use_id attachment prompt timestamp"
KINDS = "user assistant attachment queued_command tool_use tool_result response_item message function_call <skill>"
STRANGE = st.recursive(
    st.sampled_from([*KINDS.split(), None, 1, True]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS.split()), inner, max_size=5),
    max_leaves=8,
)
ODD = st.builds(claude, st.sampled_from(["user", "assistant"]), STRANGE) | st.builds(
    codex, st.sampled_from(KINDS.split()), role=STRANGE, content=STRANGE, call_id=STRANGE, name=STRANGE
)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(records=st.lists(STRANGE | ODD, max_size=5))
def test_strange_records_are_passed_over(tmp_path_factory, records):
    (file := tmp_path_factory.getbasetemp() / "strange.jsonl").unlink(missing_ok=True)
    append(file, *records, claude("user", "Kept."), codex_says("user", "Kept."))
    for session in SESSIONS.values():
        *_, last = batches(session(file).messages(print), str)
        assert "Kept." in last


@linear
def test_tags_that_are_never_closed_stay_and_take_linear_time(tmp_path):
    typed = "<skill>" * 100_000
    file = append(tmp_path / "s.jsonl", claude("user", f"{typed}<system-reminder>Rules.</system-reminder>"))
    assert [message.text for message in SESSIONS["claude-code"](file).messages(print)] == [typed]


def test_new_words_flow_in_across_half_lines_and_restarts_and_forgotten_ones_stay_out(fresh):
    file = append(fresh.user_home / ".claude/projects/p/s.jsonl", claude("user", "Before the consent.", age=60))
    fresh.run("connect", "claude-code", "--capture")
    append(file, claude("user", "Regrettable words."), claude_call("a"))
    result = json.dumps(claude_result("a", "Built.")) + "\n"
    file.write_text(file.read_text() + result[:40])
    fresh.call("usage")  # starts the daemon
    wait_for(fresh, "Regrettable words.")
    assert texts(fresh) == ["Regrettable words."]
    fresh.call("memory_forget", id=fresh.call("memory_search", query="regrettable")["hits"][0]["id"])

    fresh.kill()
    file.write_text(file.read_text() + result[40:])
    fresh.call("usage")
    wait_for(fresh, "Built.")
    assert summary(fresh) == [("tool", "Bash command=make", "Built.")]
    rewritten = file.with_name("draft")
    rewritten.write_text(file.read_text())
    append(rewritten, claude("assistant", "Done.")).replace(file)
    wait_for(fresh, "Done.")
    assert texts(fresh) == ["Built.", "Done."]


def test_a_line_over_the_limit_is_named_and_the_rest_is_kept(fresh):
    fresh.run("connect", "claude-code", "--capture")
    records = claude("user", "Before."), claude("user", "x" * 2**25), claude("user", "After.")
    file = append(fresh.user_home / ".claude/projects/p/s.jsonl", *records)
    told = f"the line at byte {len(json.dumps(records[0])) + 1} of {file}: it is over the limit of 32 MiB"
    assert told in fresh.run("import", "claude-code").stderr
    wait_until(lambda: fresh.rows("SELECT 1 FROM outbox WHERE instr(text, ?)", told))
    assert texts(fresh) == ["Before.", "After."]


def test_a_torn_line_is_named_once_and_the_rest_is_kept(fresh):
    fresh.run("connect", "claude-code", "--capture")
    file = append(fresh.user_home / ".claude/projects/p/s.jsonl", claude_call("a"))
    told = f"the line at byte {file.stat().st_size} of {file}: it is not JSON"
    file.write_text(file.read_text() + json.dumps(claude_result("a", "Built."))[:40] + "\n \r\n")
    fresh.call("usage")  # starts the daemon
    for text in ("Go on.", "And on.", "Stop."):
        append(file, claude("user", text))
        wait_for(fresh, text)
    assert fresh.rows("SELECT instr(text, ?) > 0 FROM outbox", told) == [(1,)]
    assert told in fresh.run("import", "claude-code").stderr


def test_only_hosts_with_consent_are_read(fresh):
    assert "--capture" in fresh.run("connect", "claude-code", input="y\n").stdout
    assert not (fresh.user_home / ".claude/CLAUDE.md").exists()
    fresh.run("connect", "claude-code", "--capture")
    fresh.run("connect", "codex", "--capture")
    session = append(fresh.user_home / ".codex/sessions/r.jsonl", CODEX_START, codex_says("user", "One."))
    fresh.call("usage")  # starts the daemon
    wait_for(fresh, "One.")
    fresh.run("connect", "claude-code", "--no-capture")
    append(fresh.user_home / ".claude/projects/p/s.jsonl", claude("user", "Private."))
    append(session, codex_says("user", "Two."))
    wait_for(fresh, "Two.")
    assert texts(fresh) == texts(fresh, conversation="t1", project="/srv/app") == ["One.", "Two."]
    assert "claude-code and codex" in fresh.fail("connect", "cursor", "--capture")


@pytest.mark.parametrize("answer", ["y", ""])
def test_a_terminal_is_asked(fresh, answer):
    with pexpect.spawn(COMMAND, ["connect", "codex"], env=fresh.env) as terminal:
        terminal.expect_exact("[y/N]")
        terminal.sendline(answer)
        terminal.expect(pexpect.EOF)
    assert (fresh.home / "transcripts.json").exists() == (fresh.user_home / ".codex/AGENTS.md").exists() == bool(answer)


@pytest.mark.parametrize("own", [b"\xef\xbb\xbf# Mine\r\nUse tabs.\r\n", b"No line end", None])
def test_remove_leaves_the_rules_as_they_were(fresh, own):
    rules = fresh.user_home / ".codex" / ("AGENTS.override.md" if own else "AGENTS.md")
    rules.parent.mkdir()
    if own:
        rules.write_bytes(own)
    fresh.run("connect", "codex", "--capture")
    fresh.run("connect", "codex")
    assert rules.read_bytes().startswith(own or b"") and rules.read_text().count("## Herma") == 1
    fresh.run("connect", "codex", "--remove")
    assert (rules.read_bytes() if rules.exists() else None) == own
    assert json.loads((fresh.home / "transcripts.json").read_text()) == {}
