import json
import re
import threading

import anyio
import pytest

from herma.server.config import Limits
from support.crew import by_goal, requests_of, tools_of
from support.herma import Person, is_alive, refusal, until, use
from support.model import Answer, Gate, calls, fails, runs, says

pytestmark = pytest.mark.anyio


def delegates(*goals, **more):
    return calls(("delegate", {"goals": list(goals), **more}))


def writes(path):
    return calls(("file_write", {"path": path, "content": "text"}))


def test_four_run_at_once_and_the_results_keep_their_order(herma, model):
    together, lock, counts = threading.Barrier(4), threading.Lock(), {"now": 0, "most": 0}

    def wait_for_the_others():
        with lock:
            counts["now"] += 1
            counts["most"] = max(counts.values())
        together.wait(20)
        with lock:
            counts["now"] -= 1

    by_goal(model, count=[lambda request: Answer([wait_for_the_others, *says(request.last[:7]).parts])])
    results = herma.call("delegate", goals=[f"count {number}" for number in range(8)])["results"]
    assert [(each["status"], each["summary"]) for each in results] == [("done", f"count {n}") for n in range(8)]
    assert counts["most"] == 4


def test_results_that_the_planner_cuts_can_all_be_read(herma, model):
    def reads_on(request):
        return calls(("task", {"id": re.search(r'task\(id="(\w+)", offset=0\)', request.last)[1], "offset": 0}))

    herma.use_model(model, provider="context_window = 9000")
    by_goal(model, parent=[delegates(*["child"] * 4), reads_on], child=[says("word " * 1000)])
    herma.ask("parent")
    assert "are left out" in requests_of(model, "parent")[1].last
    assert '{"results": [{"goal": "child"' in requests_of(model, "parent")[2].last


def test_a_subagent_has_a_fresh_context_its_own_shell_and_the_same_prefix(herma, model):
    parent = [runs("export MINE=parent"), delegates("child see to the zebra crossing"), runs("echo $MINE")]
    by_goal(model, parent=parent, child=[runs("echo [$MINE]; export MINE=child"), says("all is well")])
    herma.ask("--yes", "parent says the zebra crossing has the code 4711")
    first, second = requests_of(model, "child")
    assert b"4711" not in first.raw
    assert "[]" in second.last
    assert (first.messages[0], first.body["tools"]) == (model.requests[0].messages[0], model.requests[0].body["tools"])
    assert "all is well" in model.requests[-2].last
    assert "parent" in model.requests[-1].last
    found = herma.call("memory_search", query="child see zebra crossing")["hits"]
    assert [hit["role"] for hit in found if "child see to" in hit["text"]] == ["tool"]
    assert "subagent" in {row["source"] for row in herma.call("usage")["usage"]}


async def test_bad_input_is_refused_before_any_model_call(herma, model):
    async with herma.editor() as client:
        assert "at least 1" in await refusal(client, "delegate", goals=[])
        assert "Goal 2 is empty" in await refusal(client, "delegate", goals=["a", " "])
        assert "at most 200000 characters" in await refusal(client, "delegate", goals=["a" * 200_001])
        assert "no agent 'ghost'" in await refusal(client, "delegate", goals=["a"], agent="ghost")
        assert "'chat', which is not among" in await refusal(client, "delegate", goals=["a"], tools=["chat"])
        assert "top of a git repository" in await refusal(client, "delegate", goals=["a"], worktree=True)
    assert not model.requests


def test_tools_only_shrink_and_depth_is_limited(herma, model):
    one = [runs("touch escaped"), delegates("two", tools=["shell"]), delegates("two")]
    by_goal(model, one=one, two=[delegates("three")])
    herma.call("delegate", goals=["one"], tools=["file_read", "delegate"])
    ones, twos = requests_of(model, "one"), requests_of(model, "two")
    assert tools_of(ones[0]) == {"file_read", "delegate", "task"}
    assert "not among the tools" in ones[1].last
    assert "'shell', which is not among" in ones[2].last
    assert tools_of(twos[0]) == {"file_read", "task"}
    assert "delegate is not among the tools" in twos[1].last


async def test_evidence_and_progress_reach_an_editor(herma, model):
    (herma.project / "old.txt").write_text("old")
    steps = [writes("a.txt"), runs("mkdir sub; cd sub; cat ../old.txt > b.txt"), says("I wrote a.txt and b.txt.")]
    by_goal(model, child=steps)
    shown = []

    async def on_progress(progress, total, message):
        shown.append(message)

    async with herma.editor(elicitation_callback=Person(allow=True)) as client:
        called = await client.call_tool("delegate", {"goals": ["child"]}, progress_callback=on_progress)
    (result,) = called.structured_content["results"]
    assert (result["status"], result["files"]) == ("done", ["a.txt", "sub/b.txt"])
    assert result["commands"] == [{"command": "mkdir sub; cd sub; cat ../old.txt > b.txt", "exit_code": 0}]
    assert any(line.startswith("[1] shell command=mkdir") for line in shown)
    assert shown[-1] == "[1] done\n"


async def test_a_claim_of_success_is_unverified_when_a_command_failed_or_the_file_is_absent(herma, model):
    scripts = {
        "failed": [runs("sh -c 'exit 3'"), runs("echo fine"), says("All tests pass.")],
        "absent": [runs("true"), says("Done! I saved the report to `out/report.md`.")],
        "idle": [says("Done.")],
        "refused": [calls(("file_edit", {"path": "nowhere", "old": "a", "new": "b"})), says("Fixed.")],
        "other": [runs("git push"), runs("git --version"), says("Pushed.")],
        "mended": [runs("grep x /dev/null"), runs("sh -c 'exit 1'"), runs("sh -c 'exit 0'"), says("They pass.")],
        "honest": [says("I wrote a Node.js plan, see https://example.com/a.md. I did not create notes.txt.")],
    }
    by_goal(model, **scripts)
    goals = [f"{name} and write summary.csv" if name == "idle" else name for name in scripts]
    async with herma.editor(elicitation_callback=Person(allow=True)) as client:
        results = (await use(client, "delegate", goals=goals))["results"]
    assert [each["status"] for each in results] == ["unverified"] * 5 + ["done"] * 2
    causes = ["ended with exit 3", "out/report.md does not exist", "summary.csv does not exist", "last call failed"]
    assert all(cause in each["note"] for cause, each in zip(causes, results, strict=False))


@pytest.mark.parametrize("start", ["export A=1 &&", "source /dev/null;", "set -u\n", "timeout 9"])
def test_a_failure_is_not_mended_by_another_command_that_starts_alike(herma, model, start):
    by_goal(model, parent=[delegates("child")], child=[runs(f"{start} false"), runs(f"{start} true"), says("Passed.")])
    herma.ask("--yes", "parent")
    assert "status: unverified" in model.requests[-1].last


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("sh -c 'echo 1 failed, 2 passed; exit 1' | tail", "unverified"),
        ("sh -c 'echo 0 failed, 2 passed' | tail", "done"),
        ("sh -c 'echo 1 error in 0.1s; exit 2'; echo $?", "unverified"),
        ("sh -c 'echo [INFO] BUILD FAILURE; exit 1' || true", "unverified"),
        ("tail <<<'1 failed yesterday' | head", "done"),
    ],
)
def test_a_hidden_exit_code_does_not_hide_failed_tests(herma, model, command, status):
    by_goal(model, parent=[delegates("child")], child=[runs(command), says("Passed.")])
    herma.ask("--yes", "parent")
    assert f"status: {status}" in model.requests[-1].last


async def test_a_timeout_or_failure_keeps_the_partial_result_and_spares_the_others(herma, model):
    slow = [runs("echo half way | tee out.txt"), runs("echo $$ > pid; exec sleep 60")]
    by_goal(model, slow=slow, broken=[writes("part.txt"), fails(400, "no more")], quick=[says("fine")])
    async with herma.editor(elicitation_callback=Person(allow=True)) as client:
        late, broken, quick = (await use(client, "delegate", goals=["slow", "broken", "quick"], timeout=5))["results"]
    assert (late["status"], sorted(late["files"])) == ("timed out", ["out.txt", "pid"])
    assert "half way" in late["summary"]
    assert "after 5 s" in late["note"]
    assert not is_alive(int((herma.project / "pid").read_text()))
    assert (broken["status"], broken["files"], quick["status"]) == ("failed", ["part.txt"], "done")
    assert "no more" in broken["note"]


@pytest.mark.parametrize(
    ("limit", "cause"), [({"max_steps": 2}, "limit of 2 steps"), ({"max_tokens": 200}, "cap of 200 tokens")]
)
def test_limits_on_steps_and_spend(herma, model, limit, cause):
    by_goal(model, child=[writes(f"{number}.txt") for number in range(5)])
    (result,) = herma.call("delegate", goals=["child"], **limit)["results"]
    assert (result["status"], result["files"], len(model.requests)) == ("failed", ["0.txt", "1.txt"], 2)
    assert cause in result["note"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_grandchilds_question_reaches_whoever_follows_the_parent(herma, model, mode):
    by_goal(model, parent=[delegates("child")], child=[delegates("grand")], grand=[runs("touch made")])
    async with herma.editor(elicitation_callback=(person := Person(allow=True)), mode=mode) as client:
        reply = await use(client, "chat", message="parent", conversation=mode)
    assert (reply["reply"], reply["conversation"]) == ("ok", mode)
    assert person.questions == ["Run this command?\ntouch made"]
    assert (herma.project / "made").exists()


def test_with_nobody_to_ask_it_is_denied_and_the_person_hears_so(herma, model):
    by_goal(model, parent=[delegates("child")], child=[runs("touch made"), says("Done.")])
    assert "denied, as nobody is here to ask" in herma.run("ask", "parent").stderr
    assert "status: unverified" in model.requests[-1].last
    assert not (herma.project / "made").exists()


async def test_stopping_the_parent_ends_every_descendant(herma, model):
    pid = herma.project / "pid"
    by_goal(
        model, parent=[delegates("child")], child=[delegates("grand")], grand=[runs("echo $$ > pid; exec sleep 60")]
    )
    with herma.start("ask", "--yes", "--conversation", "stopped", "parent") as asking:
        await until(lambda: pid.exists() and pid.read_text())
        assert herma.call("conversation_stop", conversation="stopped")["stopped"]
        asking.communicate(timeout=20)
    assert not is_alive(int(pid.read_text()))
    assert herma.status()["tasks"] == 0


async def test_an_editor_that_cancels_its_call_cancels_the_children(herma, model):
    by_goal(model, child=[(gate := Gate()).before(says("late"))])
    async with herma.editor() as client:
        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "delegate", {"goals": ["child"]})
            await until(gate.reached.is_set)
            group.cancel_scope.cancel()
        await until(lambda: herma.status()["tasks"] == 0)
    assert herma.rows("SELECT state FROM tasks ORDER BY started DESC LIMIT 2") == [("cancelled",)] * 2
    gate.opened.set()


async def test_slow_work_returns_a_task_id_and_its_end_is_told(herma, model):
    assert Limits().call_seconds <= 50  # hosts give up on a call at 60 s
    herma.use_model(model, rest="[limits]\ncall_seconds = 0.3")
    first, second = Gate(), Gate()
    by_goal(model, slow=[first.before(says("at last"))], never=[second.before(says("no"))], quick=[says("early")])
    async with herma.editor() as client:
        started = await use(client, "delegate", goals=["slow"])
        assert started["state"] == "running"
        first.opened.set()
        await until(lambda: herma.rows("SELECT 1 FROM notices WHERE text LIKE ?", f"%{started['task']}%"))
        status = await use(client, "task", id=started["task"])
        assert json.loads(status["output"])["results"][0]["summary"] == "at last"
        assert "The subagents have ended" in status["note"]

        started = await use(client, "delegate", goals=["quick", "never"])
        await until(lambda: herma.rows("SELECT 1 FROM tasks WHERE id = ? AND output LIKE '%early%'", started["task"]))
        assert "early" in (await use(client, "task", id=started["task"]))["output"]
        status = await use(client, "task", id=started["task"], action="cancel")
        assert [each["status"] for each in json.loads(status["output"])["results"]] == ["done", "cancelled"]
    second.opened.set()


def test_rollback_undoes_what_subagents_wrote_and_they_are_not_listed_as_conversations(herma, model):
    by_goal(model, parent=[delegates("child a", "child b")], child=[lambda request: writes(request.last[6])])
    herma.ask("--conversation", "undone", "parent")
    assert sorted(herma.call("conversation_rollback", conversation="undone")["removed"]) == ["a", "b"]
    assert "child" not in herma.run(input="/resume\n").stdout


def test_a_long_summary_says_where_the_rest_is(herma, model):
    by_goal(model, child=[says("word " * 2_000 + "end")])
    (result,) = herma.call("delegate", goals=["child"])["results"]
    task, offset = re.search(r'id="(\w+)", offset=(\d+)', result["note"]).groups()
    assert result["summary"] + herma.call("task", id=task, offset=offset)["output"] == "word " * 2_000 + "end"
