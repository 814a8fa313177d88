import asyncio
import json
import signal
from functools import partial

import anyio
import pytest

from herma import HermaError
from support.herma import is_alive, until, use, wait_until
from support.model import Gate, calls, delta, fails, runs, says, stream


def roles(request):
    return [message["role"] for message in request.messages[1:]]


def test_a_turn_runs_calls_and_prints_only_the_reply(herma, model):
    model.script(runs("echo $((6 * 7))"), says("It is 42."))
    done = herma.run("ask", "--yes", "What", "is", "it?")
    assert (done.stdout, done.stderr) == ("It is 42.\n", "")
    assert roles(model.requests[1]) == ["user", "assistant", "tool"]
    assert model.requests[1].last == "output:\n42\nexit_code: 0"


def test_ask_takes_standard_input(herma, model):
    model.script(says("ok"))
    herma.run("ask", "Explain:", "-", input="a log line")
    assert model.requests[0].last.startswith("Explain: a log line")


@pytest.mark.parametrize("arguments", [("ask", "-"), ()])
def test_input_without_end_is_refused(herma, arguments):
    with open("/dev/zero") as endless, herma.start(*arguments, stdin=endless) as asking:
        assert b"limit of 1,000,000 bytes" in asking.communicate(timeout=20)[1]


async def test_a_reply_streams_and_stays_in_the_conversation_when_it_is_stopped(link, model):
    gate, seen = Gate(), asyncio.Queue()
    model.script(stream(delta(content="Option 1: tea. "), gate), says("Tea it is."))
    turn = asyncio.create_task(link.chat("Give me options", "cut", on_event=seen.put_nowait))
    assert (await seen.get())["text"] == "Option 1: tea. "
    await link.call("conversation_stop", {"conversation": "cut"})
    assert await turn is None
    gate.opened.set()
    await link.chat("Go with option 1", "cut")
    assert model.requests[1].messages[2]["content"] == "Option 1: tea. [stopped here]"


def test_independent_calls_run_side_by_side(ask, model):
    def meet(mine, other):
        return "shell", {
            "command": f"touch {mine}; until [ -e {other} ]; do sleep 0.01; done; echo {mine}",
            "timeout": 20,
        }

    model.script(calls(meet("a", "b"), meet("b", "a")), says("met"))
    ask()
    assert [message["content"] for message in model.requests[1].messages[-2:]] == [
        f"output:\n{name}\nexit_code: 0" for name in "ab"
    ]


def test_a_quick_command_ends_before_the_next_starts(herma, ask, model):
    (herma.project / "sub").mkdir()
    model.script(runs("true"), calls(("shell", {"command": "cd sub"}), ("shell", {"command": "pwd"})), says("ok"))
    ask()
    assert f"{herma.project}/sub" in model.requests[2].last


def test_a_write_and_then_a_command_keep_their_order(herma, ask, model):
    write = ("file_write", {"path": "x", "content": "written " * 100_000 + "end"})
    model.script(calls(write, ("shell", {"command": "tail -c 3 x"})), says("ok"))
    herma.use_model(model, provider="context_window = 1000000")
    ask()
    assert "end" in model.requests[1].last


def test_a_failed_call_goes_back_to_the_model(ask, model):
    model.script(calls(("file_read", {"path": "missing"}), ("invented", {})), says("sorry"))
    assert ask() == "sorry"
    assert "No such file" in model.requests[1].messages[-2]["content"]
    assert "no tool 'invented'" in model.requests[1].last


@pytest.mark.parametrize("first_step", [runs("touch cats"), says("About cats.")], ids=["tool", "answer"])
async def test_a_message_steers_the_running_turn(herma, link, model, first_step):
    gate = Gate()
    model.script(gate.before(first_step), says("About dogs."), says("ok"))
    name = f"steered-{id(first_step)}"
    first = asyncio.create_task(link.chat("Write about cats", name, yes=True))
    await until(gate.reached.is_set)
    second = asyncio.create_task(link.chat("Make it dogs", name))
    await until(lambda: herma.rows("SELECT 1 FROM inbox"))
    gate.opened.set()
    assert (await first).endswith("About dogs.") and (await second).endswith("About dogs.")
    assert model.requests[1].last.startswith("Make it dogs")
    assert not (herma.project / "cats").exists()
    await link.chat("thanks", name)
    assert model.requests[2].messages[: len(model.requests[1].messages)] == model.requests[1].messages


async def test_messages_sent_at_once_each_reach_the_model_once(herma, model):
    model.otherwise = lambda request: says("ok")
    async with herma.editor() as editor, anyio.create_task_group() as group:
        for number in range(20):
            group.start_soon(lambda n=number: use(editor, "chat", message=f"note {n}.", conversation="crowd"))
            await anyio.sleep(0.002)
    said = [message["content"].split("\n")[0] for message in model.requests[-1].messages if message["role"] == "user"]
    assert sorted(said) == sorted(f"note {number}." for number in range(20))


def test_ctrl_c_stops_the_turn_and_its_command(herma, ask, model):
    pid = herma.project / "pid"
    model.script(runs("sleep 60 & echo $! > pid; wait"), says("back"))
    hear_it = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a job in the background inherits "ignore"
    with herma.start("ask", "--yes", "--conversation", "stopped", "go", preexec_fn=hear_it) as asking:
        wait_until(lambda: pid.exists() and pid.read_text())
        asking.send_signal(signal.SIGINT)
        assert asking.wait(20) == 130
    assert not is_alive(int(pid.read_text()))
    assert ask("next", "stopped") == "back"
    assert roles(model.requests[1]) == ["user", "assistant", "tool", "user"]


async def test_a_long_turn_returns_a_task_that_can_be_followed_or_cancelled(herma, model):
    herma.use_model(model, rest="[limits]\ncall_seconds = 0.3")
    gate, never = Gate(), Gate()
    model.script(gate.before(says("finally")), never.before(says("never")))
    async with herma.editor() as editor:
        slow = await use(editor, "chat", message="go")
        assert slow["state"] == "running"
        gate.opened.set()
        while (status := await use(editor, "task", id=slow["task"], action="wait"))["state"] == "running":
            pass
        assert (status["state"], status["output"]) == ("done", "finally")
        stuck = await use(editor, "chat", message="again")
        assert (await use(editor, "task", id=stuck["task"], action="cancel"))["state"] == "cancelled"
    never.opened.set()


def test_ask_outlasts_the_limit_of_one_call(herma, model):
    herma.use_model(model, rest="[limits]\ncall_seconds = 0.2")

    def wait_for_it(request):
        if "state: running" not in request.last:
            return says(request.last)
        return calls(("task", {"id": request.last.split('id="')[1].split('"')[0], "action": "wait"}))

    model.script(runs("sleep 0.7; echo slow"))
    model.otherwise = wait_for_it
    assert "slow" in herma.run("ask", "--yes", "go").stdout


@pytest.mark.parametrize("cycle", [["echo same"], ["echo a", "echo b"], ["seq 5000"]])
def test_a_model_that_repeats_itself_is_stopped(ask, model, cycle):
    model.otherwise = lambda request: runs(cycle[len(model.requests) % len(cycle)])
    with pytest.raises(HermaError, match="kept repeating shell with the same result"):
        ask()
    assert len(model.requests) == len(cycle) + 3


def test_repeating_a_call_that_makes_progress_is_fine(ask, model):
    model.script(*[runs("echo x >> log; wc -l < log") for _ in range(8)], says("done"))
    assert ask() == "done"


def test_a_turn_stops_at_its_step_limit(herma, ask, model):
    herma.use_model(model, rest="[limits]\nsteps = 3")
    model.otherwise = lambda request: runs(f"echo {len(model.requests)}")
    with pytest.raises(HermaError, match="limit of 3 steps"):
        ask()
    assert len(model.requests) == 3


def test_after_a_crash_the_conversation_goes_on_from_its_last_step(herma, model):
    waits = "echo ran >> log; for try in $(seq 600); do [ -e over ] || sleep 0.1; done"
    model.script(runs("echo first-result"), runs(waits), says("carried on"))
    with herma.start("ask", "--yes", "--conversation", "c", "the task") as asking:
        wait_until((herma.project / "log").exists)
        with herma.start("ask", "--conversation", "c", "a late remark"):
            wait_until(lambda: herma.rows("SELECT 1 FROM inbox"))
            herma.kill()
        assert asking.wait(20) == 1
    (herma.project / "over").touch()
    assert herma.run("ask", "--conversation", "c", "go on").stdout.strip() == "carried on"
    history = [message["content"] for message in model.requests[2].messages[1:]]
    assert roles(model.requests[2]) == ["user", "assistant", "tool", "assistant", "tool", "user", "user"]
    assert "first-result" in history[2]
    assert "may or may not have taken effect" in history[4]
    assert history[5].startswith("a late remark")
    assert (herma.project / "log").read_text() == "ran\n"


def test_undo_takes_back_the_last_exchange(ask, link, model):
    model.script(says("one"), runs("true"), says("two"), says("three"))
    ask("first", "undone")
    ask("second", "undone")
    assert asyncio.run(link.call("conversation_undo", {"conversation": "undone"})) == {"message": "second"}
    ask("third", "undone")
    assert roles(model.requests[-1]) == ["user", "assistant", "user"]
    for _ in range(2):
        asyncio.run(link.call("conversation_undo", {"conversation": "undone"}))
    assert "undone" not in [each["id"] for each in asyncio.run(link.read("herma://conversations"))]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "No model is set. Run `herma model`"),
        ("model = oops", "config.toml is not valid TOML"),
        ('modle = "a/b"', "Did you mean `model`?"),
        ('model = "nowhere/b"', "providers.nowhere.base_url"),
        (None, "key"),
    ],
)
def test_a_turn_that_cannot_run_says_why_and_keeps_the_message(herma, link, model, config, cause):
    model.script(fails(401, "Incorrect API key provided"))
    if config is not None:
        herma.configure(config)
    message = f"precious words {len(cause)}"
    done = herma.run("ask", message, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr
    assert message in json.dumps(asyncio.run(link.call("memory_search", {"query": message})))


def test_retry_goes_on_from_the_last_step_of_a_broken_turn(herma, model):
    (herma.project / "notes").write_text("first result")
    model.script(calls(("file_read", {"path": "notes"})), fails(401, "Incorrect API key"), says("finished"))
    assert herma.run(input="the task\n/retry\n", check=False).stdout == "finished\n"
    assert roles(model.requests[2]) == ["user", "assistant", "tool", "user"]


@pytest.mark.parametrize("ending", ["call", "words", "answer"])
def test_retry_repeats_a_turns_tools_only_if_it_had_answered(herma, model, ending):
    gate, sleep = Gate(), runs("touch begun; exec sleep 60")
    sleep.parts.insert(0, delta(content="Now the slow part."))
    last = {"call": sleep, "words": stream(delta(content="Half"), gate), "answer": says("Done.")}[ending]
    model.script(runs("echo once"), last, says("finished"))
    with herma.start("ask", "--yes", "--conversation", name := f"ends-in-{ending}", "go") as asking:
        wait_until(lambda: (herma.project / "begun").exists() or gate.reached.is_set() or asking.poll() is not None)
        herma.call("conversation_stop", conversation=name)
        asking.communicate(timeout=20)
    gate.opened.set()
    herma.run("--resume", name, input="/retry\n")
    assert ("tool" in roles(model.requests[2])) == (ending != "answer")


def test_resume_passes_over_jobs_and_captured_sessions(herma, model):
    model.script(says("ok"))
    herma.ask("--conversation", "my-own", "go")
    sources = ["claude-code", "codex", *["cron"] * 60]
    lines = [{"conversation": f"other-{at}", "source": each, "text": "hi"} for at, each in enumerate(sources)]
    (file := herma.project / "others.jsonl").write_text("\n".join(map(json.dumps, lines)))
    herma.run("import", "jsonl", file)
    model.script(says("ok"))
    herma.run("--resume", input="more\n")
    assert model.requests[1].messages[1]["content"].startswith("go")


def test_ask_says_when_it_leaves_piped_input_unread(herma, model):
    model.script(says("ok"))
    assert "Put -" in herma.run("ask", "Explain", input="a log line").stderr


def test_a_pasted_request_address_works_as_the_base_url(herma, ask, model):
    herma.configure(f'model = "local/m"\n[providers.local]\nbase_url = "{model.url}/chat/completions"')
    model.script(says("ok"))
    ask("hi")
    assert model.requests[0].path == "/v1/chat/completions"


def test_a_conversation_continued_elsewhere_says_where_it_works(herma, ask, model, tmp_path):
    model.otherwise = lambda request: says("ok")
    ask("hi", "placed")
    assert str(herma.project) in herma.run("ask", "--conversation", "placed", "again", cwd=tmp_path).stderr


def test_the_model_gets_a_pasted_key_for_one_turn_and_never_hermas_own(herma, ask, model):
    own, pasted = "own-key-4f9a7c1e", "ghp_" + "a1" * 18
    herma.use_model(model, provider=f'api_key = "{own}"')
    (herma.project / ".env").write_text(f"KEY={own}")
    model.script(calls(("file_read", {"path": ".env"})), says("ok"), says("ok"))
    ask(f"Put {pasted} in .env", "keys")
    ask("and now?", "keys")
    assert [pasted.encode() in request.raw for request in model.requests] == [True, True, False]
    assert not any(own.encode() in request.raw for request in model.requests)


@pytest.mark.parametrize("stand_in", ["lm-studio", "sk-no-key-required", "not-needed"])
async def test_a_stand_in_key_is_no_secret(herma, link, model, stand_in):
    herma.use_model(model, provider=f'api_key = "{stand_in}"')
    saved = await link.call("memory_save", {"text": f"Models are in ~/.cache/{stand_in}"})
    assert stand_in in (await link.call("memory_read", saved))["text"]
