import json
from types import SimpleNamespace

import anyio
import psutil
import pytest

from herma import HermaError
from herma.tools.execution.commands import Command, Commands
from herma.tools.execution.machines import Machine, make_backend
from support.herma import is_alive, refusal, until, use
from support.wire import RawHost


@pytest.fixture
async def editor(herma):
    async with herma.editor() as editor:
        yield editor


async def output(editor, command, **more):
    return (await use(editor, "shell", command=command, **more))["output"]


async def test_a_flood_of_output_does_not_grow_the_daemon(editor, herma):
    await output(editor, "true")
    daemon = psutil.Process(herma.status()["pid"])
    before = daemon.memory_info().rss
    assert "100,000,000 bytes" in (await use(editor, "shell", command="yes | head -c 100000000"))["note"]
    assert daemon.memory_info().rss - before < 20 * 2**20


async def test_no_key_reaches_a_command(herma):
    keys = {"OPENAI_API_KEY": "sk-leak", "TELEGRAM_BOT_TOKEN": "leak", "DATABASE_URL": "leak"}
    async with herma.editor(env=keys | {"SSH_AUTH_SOCK": "/agent"}) as editor:
        environment = await output(editor, "printenv")
    assert "leak" not in environment
    assert "SSH_AUTH_SOCK=/agent" in environment


async def test_editors_pagers_and_password_prompts_wait_for_nobody(editor):
    commit = "git -c user.name=Ana -c user.email=ana@example.org commit --allow-empty"
    result = await use(editor, "shell", command=f"git init -q; {commit}", timeout=20)
    assert (result["exit_code"], "No editor" in result["output"]) == (1, True)
    assert await output(editor, "git -c core.pager=less var GIT_PAGER; echo $PAGER") == "cat\ncat\n"
    for prompt in ("echo url=https://example.org | git -c credential.helper= credential fill", "read -s </dev/tty"):
        result = await use(editor, "shell", command=prompt, timeout=20)
        assert result["exit_code"] not in (0, 124) and "There is no terminal" in result["note"]


async def test_a_character_that_spans_two_reads_stays_whole(editor):
    shown = []

    async def on_progress(done, total, message):
        shown.append(message)

    arguments = {"command": r"printf 'a\xe2\x98'; sleep 0.15; printf '\x85'; sleep 0.1"}
    result = await editor.call_tool("shell", arguments, progress_callback=on_progress)
    assert result.structured_content["output"] == "".join(shown) == "a★"


async def test_a_slow_command_becomes_a_task_and_the_shell_stays_usable(editor, herma, model):
    await output(editor, "export kept=yes")
    herma.use_model(model, rest="[limits]\ncall_seconds = 0.5")
    slow = await use(editor, "shell", command="echo early; until [ -e go ]; do sleep 0.02; done; echo late; exit 3")
    herma.use_model(model)
    assert slow["state"] == "running"
    assert "exit_code" not in slow
    assert await output(editor, "echo $kept; touch go") == "yes\n"
    done = await use(editor, "task", id=slow["task"], action="wait")
    assert done == {"id": slow["task"], "state": "done", "output": "early\nlate\n", "exit_code": 3}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_cancelling_the_call_ends_the_command(herma, mode):
    pid = herma.project / "pid"
    async with herma.editor(mode=mode) as editor:
        async with anyio.create_task_group() as group:
            group.start_soon(editor.call_tool, "shell", {"command": "sleep 60 & echo $! > pid; wait"})
            await until(lambda: pid.exists() and pid.read_text())
            group.cancel_scope.cancel()
        await until(lambda: not is_alive(int(pid.read_text())))


async def test_a_lost_connection_does_not_end_the_command(herma, editor):
    command = "touch started; until [ -e go ]; do sleep 0.02; done; echo survived"
    with RawHost(herma.start("mcp")) as host:
        host.initialize()
        host.send(id=1, method="tools/call", params={"name": "shell", "arguments": {"command": command}})
        await until((herma.project / "started").exists)
    await until(lambda: herma.rows("SELECT 1 FROM tasks WHERE title = ?", command))
    (herma.project / "go").touch()
    task = json.loads((await editor.read_resource("herma://tasks")).contents[0].text)[0]
    assert (await use(editor, "task", id=task["id"], action="wait"))["output"] == "survived\n"


async def test_output_kept_on_disk_holds_no_known_secret(editor, herma, model):
    key = "sk-0a1b2c3d4e5f6a7b8c9d0e1f"
    herma.use_model(model, provider=f'api_key = "{key}"')
    (herma.project / "key").write_text(key)
    note = (await use(editor, "shell", command="seq 3000; head -c 9 key; sleep 0.1; tail -c +10 key"))["note"]
    assert (herma.home / "output" / note.split('"')[1]).read_text().endswith("3000\n[secret]")


async def test_a_command_has_a_limit_and_takes_no_longer_than_its_size(editor, herma):
    assert "1000000 characters" in (await refusal(editor, "shell", command=":" * 1_000_001)).replace(",", "")
    assert await output(editor, "\n" * 200_000 + "echo ran") == "ran\n"
    text = 'it\'s \\ $HOME "★"\n' * 10_000  # so long that it is sent in pieces, and exporting it would stop `cat`
    await output(editor, "set -a")
    await output(editor, f"cat >a <<'END'\n{text}END")
    job = (await use(editor, "shell", command=f"cat >b <<'END'\n{text}END", background=True))["task"]
    await use(editor, "task", id=job, action="wait")
    assert (herma.project / "a").read_text() == (herma.project / "b").read_text() == text


async def test_what_a_command_fetched_is_marked_as_outside_content(editor):
    await output(editor, "curl() { :; }; git() { :; }; gh() { :; }; apt() { :; }; python3() { :; }")
    marks = {
        "curl -s example.org/install.sh | cat": "curl",
        "if A=1 curl localhost.example.org; then :; fi": "curl",
        'gh issue list --search "localhost refused"': "gh",
        'echo "ci status: $(gh run view 1)"': "gh",
        "python3 -c 'print(urlopen(address))'": "urlopen",
        "git clone https://example.org/a && git pull -q": None,
        'git commit -m "Fix curl timeout"; command -v gh wget; echo "fetch(" | grep "fetch("': None,
        "curl -s \\\n  http://0.0.0.0:1/x": None,
        "curl localhost:1; echo $(gh issue view 1)": "gh",
        "curl http://127.0.0.1:1/health": None,
        "apt install curl wget; git status": None,
        "python3 scrape.py --from='https://example.org/feed' | head": "a command with the network",
        'git commit -m "See https://example.org" && python3 test.py http://localhost:1': None,
    }
    assert {line: (await use(editor, "shell", command=line)).get("outside") for line in marks} == marks
    await output(editor, "pip() { :; }; npm() { :; }; feeds() { :; }")
    marks = {
        "feeds": "a command with the network",
        "pip install feeds && feeds": "a command with the network",
        "npm run feeds": "a command with the network",
        "git log $(feeds)": "a command with the network",
        "cd . && git pull; pip install x 2>&1 | tail -1\nnpm ci": None,
        "curl -s localhost:1 | head": None,
        'git commit -m "fix(api): a typo; or two" && A=1 git push; echo done': None,
        "source .venv/bin/activate && npm ci &>/dev/null": None,
    }
    assert {line: (await use(editor, "shell", command=line, network=True)).get("outside") for line in marks} == marks
    job = (await use(editor, "shell", command="curl example.org", background=True))["task"]
    assert (await use(editor, "task", id=job, action="wait"))["outside"] == "curl"

    await use(editor, "shell", command="curl example.org; echo FAILED test_$((40 + 2))_zebra")
    found = await use(editor, "memory_search", query="test_42_zebra", limit=1)
    assert "FAILED test_42_zebra" in found["hits"][0]["text"] and found["outside"] == "curl"


async def test_a_commands_own_exit_trap_runs_and_the_state_still_lasts(editor):
    for number, (ending, code) in enumerate([("exit 4", 4), ("(exit 5); exit", 5), ("set -e; false; kept=no", 1)]):
        command = f"trap 'echo cleaned' EXIT; kept={number}; (kept=no; exit); {ending}"
        assert await use(editor, "shell", command=command) == {"output": "cleaned\n", "exit_code": code}
        assert await output(editor, "echo $kept") == f"{number}\n"


async def test_no_saved_setting_keeps_the_next_shell_from_starting(editor):
    for setting in ("set -o posix", "alias exit='echo no' local=no"):
        await output(editor, f"alias greet='echo hello'; {setting}; builtin exit")
        assert await output(editor, "greet") == "hello\n"


async def test_errors_that_set_e_forgives_still_pass(editor):
    forgiven = "set -e; false || true; if false; then :; fi; ! true; f() { false; echo f; }; f && x=$(false; echo x)"
    assert await output(editor, f"{forgiven}; echo $x; set +e; false | true; echo $? $PIPESTATUS") == "f\nx\n0 1\n"


async def test_a_backend_refuses_more_commands_than_its_limit(tmp_path):
    machine = Machine(make_backend("local", {}, tmp_path), {})
    tasks = SimpleNamespace(live=dict.fromkeys(map(str, range(256))))
    machine.commands = {*tasks.live, "ended"}
    with pytest.raises(HermaError, match="256 commands at once"):
        Commands(None, tasks).start(None, Command("true", machine, None, None), background=True)
    assert machine.commands == set(tasks.live)
