"""What `everything` asks of each command.

A case gets the stage and a scale, which is how large its input is beside the usual one. It prepares, and gives a
function to time. Commands that stop the daemon, or change its settings or history, run in `stage.spare`.
"""

import asyncio
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from benchmarks import tool_cases
from support.herma import Herma, wait_until
from support.history import append
from support.plugins import SHOP
from support.skills import put_skill
from support.wire import RawHost
from support.workers import Worker, temporal

CASES = {}
HERMES_TABLES = """
    CREATE TABLE sessions (id, source, parent_session_id, title, cwd, started_at, end_reason);
    CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, role, content, tool_calls, tool_call_id, timestamp);
    CREATE INDEX by_session ON messages (session_id, timestamp);
"""


def case(*commands):
    def register(function):
        CASES.update({command: partial(function, words=command.split()) for command in commands})
        return function

    return register


def amount(usual, scale):
    return max(1, round(usual * scale))


def messages(stage, count):
    """In conversations of twenty."""
    name, roles = stage.inputs.name(), ("user", "assistant")
    return [
        {"conversation": f"{name}-{at // 20}", "role": roles[at % 2], "text": stage.inputs.words(25)}
        for at in range(count)
    ]


def add_service_manager(herma):
    (programs := herma.user_home / "bin").mkdir()
    stand_in = Path(__file__).parents[1] / "support/service_manager.py"
    for name in ("systemctl", "loginctl"):
        (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{stand_in}" {name} "$@"\n')
        (programs / name).chmod(0o755)
    herma.env["PATH"] = f"{programs}:{herma.env['PATH']}"


@case("agents", "audit", "usage", "status", "doctor", "inbox", "config", "config path", "memory index")
@case("backend list", "rule list", "token list", "plugin list", "skills list", "cron", "cron list", "gateway status")
@case("skills", "export jsonl")
def _with_no_input(stage, scale, words):
    """Only the home grows."""
    return partial(stage.herma.run, *words)


@case("export trajectories")
def _export(stage, scale, words):
    return partial(stage.herma.run, *words, "--with-hints")  # the home has facts, so the default would write little


@case("", "ask")
def _turn(stage, scale, words):
    message = stage.inputs.words(amount(40, scale))
    return partial(stage.herma.run, "ask", message) if words else partial(stage.herma.run, input=message)


@case("call")
def _call(stage, scale, words):
    return partial(stage.herma.call, "file_write", **tool_cases.file_write(stage, amount(200, scale))[0])


@case("approve", "rule remove")
def _approval(stage, scale, words):
    _, message = stage.errand("shell", {"command": stage.inputs.name()})
    with RawHost(stage.spare.start("mcp")) as host:
        host.initialize(capabilities={"elicitation": {}})
        host.request("tools/call", name="chat", arguments={"message": message})
    allow = partial(stage.spare.run, "approve", stage.spare.call("approvals")["approvals"][0]["id"], "--always")
    if words == ["approve"]:
        return allow
    allow()
    return partial(stage.spare.run, *words, stage.spare.call("rule_list")["rules"][-1]["id"])


@case("backend add", "backend test", "backend remove")
def _backend(stage, scale, words):
    add = partial(stage.spare.run, "backend", "add", name := stage.inputs.name(), "local")
    return add if words[1] == "add" else add() and partial(stage.spare.run, *words, name)


@case("token create", "token revoke")
def _token(stage, scale, words):
    create = partial(stage.herma.run, "token", "create", name := stage.inputs.name())
    return create if words[1] == "create" else create() and partial(stage.herma.run, *words, name)


@case("plugin add", "plugin remove")
def _plugin(stage, scale, words):
    stage.spare.use_model(stage.model, rest=stage.SPARE_SETTINGS)
    add = partial(stage.spare.run, "plugin", "add", name := stage.inputs.name(), "--", *SHOP, *["many"] * (scale > 1))
    return add if words[1] == "add" else add() and partial(stage.spare.run, *words, name)


@case("config get", "config set", "config unset", "model", "connect", "service status", "cron preview")
def _setting(stage, scale, words):
    given = {
        "config get": ["model"],
        "config set": ["limits.steps", stage.inputs.random.randint(100, 200)],
        "config unset": ["limits.steps"],
        "model": ["local/scripted"],
        "connect": ["cursor"],
        "cron preview": [f"every weekday at {stage.inputs.random.randint(1, 11)}am"],
    }
    if words == ["config", "unset"]:
        stage.spare.run("config", "set", *given["config set"])
    return partial(stage.spare.run, *words, *given.get(" ".join(words), []), check=words[0] != "service")


@case("gateway add")
def _gateway_add(stage, scale, words):
    return partial(stage.spare.run, *words, "telegram", *map("=".join, stage.spare_telegram.settings().items()))


@case("gateway pair")
def _gateway_pair(stage, scale, words):
    return partial(stage.herma.run, *words, "telegram", "--guest")


@case("cron add")
def _cron_add(stage, scale, words):
    return partial(stage.herma.run, *words, "in 30 days", "--text", stage.inputs.words(amount(20, scale)))


@case("cron edit", "cron pause", "cron resume", "cron run", "cron delete", "cron history")
def _job(stage, scale, words):
    job = stage.call("cron_add", when="every 30 days", text=stage.inputs.words(20))["id"]
    if words[1] == "resume":
        stage.call("cron_update", id=job, action="pause")
    change = ["--text", stage.inputs.words(amount(20, scale))] * (words[1] == "edit")
    return partial(stage.herma.run, *words, job, *change)


def _skill(stage, root, scale):
    files = {f"references__{at}_md": stage.inputs.lines(60) for at in range(amount(4, scale))}
    return put_skill(root, stage.inputs.name(), stage.inputs.words(20), stage.inputs.lines(60), **files)


@case("skills install")
def _skills_install(stage, scale, words):
    return partial(stage.herma.run, *words, _skill(stage, stage.folder / "shared", scale), "--yes")


@case("skills show", "skills export", "skills history", "skills diff", "skills undo", "skills pin", "skills remove")
@case("skills review")
def _skill_with_a_change(stage, scale, words):
    name = _skill(stage, stage.herma.home / "skills", scale).name
    stage.call("skill_save", name=name, description=stage.inputs.words(20), body=stage.inputs.lines(60))
    accept = partial(stage.herma.run, "skills", "review", name, "--accept")
    if words[1] in ("diff", "undo"):
        accept()
    return accept if words[1] == "review" else partial(stage.herma.run, *words, name)


@case("batch")
def _batch(stage, scale, words):
    return partial(stage.herma.run, *words, stage.file(stage.inputs.lines(amount(5, scale))))


@case("worker")
def _worker(stage, scale, words):
    """From its start until a waiting batch is finished. The small batch has one item."""
    client = pytest.importorskip("temporalio.client", reason="The `temporal` extra is missing.").Client
    folder, count, enter = stage.folder / stage.inputs.name(), amount(5, scale), stage.after_run.enter_context
    server, address = Herma(folder / "server"), enter(temporal())
    server.use_model(stage.model, rest=f'{stage.SPARE_SETTINGS}\n[workers]\ntemporal = "{address}"')
    url, token = enter(server.serving()), server.token("workers", "worker")
    (server.project / "prompts.txt").write_text(stage.inputs.lines(count))
    batch = stage.ending(server.start("batch", "prompts.txt", "--json", "--parallel", str(count)))

    async def queued():
        return (await (await client.connect(address)).count_workflows()).count

    def work():
        stage.after_run.callback(Worker(folder / "worker", url, token, address, stage.model).end)
        assert json.loads(batch.communicate(timeout=100)[0])["completed"] == count

    wait_until(lambda: asyncio.run(queued()) == count, 60)
    return work


@case("import jsonl", "import claude-code", "import codex")
def _import_lines(stage, scale, words):
    records, time = messages(stage, amount(1000, scale)), {"timestamp": "2026-05-04T09:12:00Z"}
    if words[1] == "claude-code":
        records = [
            {"type": each["role"], "uuid": stage.inputs.name(), "message": each | {"content": each["text"]}, **time}
            for each in records
        ]
    elif words[1] == "codex":
        said = [each | {"type": "message", "content": [each | {"type": "input_text"}]} for each in records]
        records = [{"type": "session_meta", "payload": {"id": stage.inputs.name(), "source": "cli"}}]
        records += [{"type": "response_item", "payload": payload, **time} for payload in said]
    return partial(stage.spare.run, *words, append(stage.folder / f"{stage.inputs.name()}.jsonl", *records))


@case("import hermes")
def _import_hermes(stage, scale, words):
    _skill(stage, (home := stage.folder / stage.inputs.name()) / "skills", scale)
    with closing(sqlite3.connect(home / "state.db")) as db, db:
        db.executescript(HERMES_TABLES)
        insert = "INSERT INTO messages (session_id, role, content, timestamp) VALUES (:conversation, :role, :text, 1e9)"
        db.executemany(insert, messages(stage, amount(1000, scale)))
        db.execute("INSERT INTO sessions (id, source, started_at) SELECT DISTINCT session_id, 'cli', 1e9 FROM messages")
    return partial(stage.spare.run, *words, home)


@case("backup", "restore")
def _backup(stage, scale, words):
    shutil.rmtree(folder := stage.folder / "backups", ignore_errors=True)
    folder.mkdir()
    save = partial(stage.spare.run, "backup", folder)
    return save if words == ["backup"] else save() and partial(stage.spare.run, "restore", *folder.iterdir())


@case("stop")
def _stop(stage, scale, words):
    stage.spare.call("cron_list")
    return partial(stage.spare.run, *words)


@case("service install", "service remove")
def _service(stage, scale, words):
    stage.spare.use_model(stage.model, rest=stage.SPARE_SETTINGS)
    stage.spare.run("service", "remove" if words[1] == "install" else "install", check=False)
    return partial(stage.spare.run, *words)


@case("mcp", "serve", "service run", "gateway")
def _until_ready(stage, scale, words):
    """These run until they are ended, so the time is until they first answer."""
    herma = stage.herma if words == ["mcp"] else stage.spare
    if words == ["gateway"]:
        _gateway_add(stage, scale, ["gateway", "add"])()
    elif herma is stage.spare:
        herma.run("stop")

    def start():
        process = stage.ending(herma.start(*words, *["--port", "0"] * (words == ["serve"])))
        if words == ["mcp"]:
            (host := RawHost(process)).initialize()
            assert host.request("tools/list")["result"]["tools"]
        elif words == ["service", "run"]:
            wait_until(lambda: json.loads(herma.run("status", "--json").stdout).get("pid") == process.pid)
        else:
            assert any(b"serving" in line or b"connected as" in line for line in process.stderr)

    return start
