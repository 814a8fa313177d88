"""Making, running and changing jobs."""

import json
import sys
import time
from datetime import datetime

import psutil
import pytest
from benchmarks.jobs import database_wakeups

from herma.clients.jobs import jobs_table
from support.herma import refusal, until, use, wait_until
from support.jobs import NEVER, add, alter, ended, run_once, told
from support.model import Gate, calls, fails, runs, says


async def test_a_reminder_fires_with_no_model_call_and_says_that_a_reboot_stops_it(editor, herma, model):
    made = await use(editor, "cron_add", when="in 1 second", text="Stretch!", name="th\u00e9")
    assert "reboot" in made["note"] and "herma service install" in made["note"]
    assert await ended(herma, made["id"]) == [("done", "Stretch!")]
    ((delay,),) = herma.rows("SELECT started - due FROM runs WHERE job = ?", made["id"])
    assert 0 <= delay < 1 and not model.requests
    listed = await use(editor, "cron_list")
    assert listed["jobs"][0]["state"] == "over" and "Stretch!" in listed["note"]
    assert "note" not in await use(editor, "cron_list")

    # Its name is free again, and then taken, however the accent is saved.
    newer = await add(editor, text="More tea", name="The\u0301")
    assert f'cron_update(id="{newer}")' in await refusal(
        editor, "cron_add", when=NEVER, text="Yet more", name="TH\u00e9"
    )
    assert (await use(editor, "cron_update", id="the\u0301", action="pause"))["id"] == newer


@pytest.mark.parametrize("when", ["0 9 * * 0", "0 9 * * 7"])
async def test_both_numbers_for_sunday_in_the_jobs_own_zone(editor, when):
    made = await use(editor, "cron_add", when=when, text="Rest", timezone="Asia/Tokyo")
    assert "Sunday" in made["when"] and "Asia/Tokyo" in made["when"]
    assert [f"{datetime.fromisoformat(each):%a %H:%M %z}" for each in made["next"]] == ["Sun 09:00 +0900"] * 3
    moved = await use(editor, "cron_update", id=made["id"], when="every day at 7:00")
    assert moved["next"][0].endswith("T07:00:00+09:00")
    assert " 07:00:00 " in jobs_table((await use(editor, "cron_list"))["jobs"])


async def test_what_could_not_work_is_refused_with_the_cause(editor, herma):
    for arguments, cause in [
        ({}, "Give one of"),
        ({"text": " "}, "Give one of"),
        ({"text": "a", "command": "b"}, "Give one of"),
        ({"text": "a", "when": "2020-01-01T09:00"}, "past"),
        ({"text": "a", "timezone": "Mars/Base"}, "no time zone"),
        ({"text": "a", "deliver": "telegram:123"}, "no [gateway.telegram] table"),
        ({"text": "a", "deliver": "the team"}, "Give `inbox`"),
        ({"text": "a", "deliver": "http://"}, "not a webhook's URL"),
        ({"text": "a", "deliver": "http://127.0.0.1/[secret]"}, "hidden part"),
        ({"text": "a", "model": "local/x"}, "takes no `model`"),
        ({"text": "a", "allow": ["all"]}, "takes no `allow`"),
        ({"command": "echo [secret]"}, "hidden key"),
        ({"command": "echo it's late"}, "not valid bash: line 1: unexpected EOF while looking for matching `'"),
        ({"command": "if true; then date"}, "unexpected end of file"),
        ({"command": "cat <<END\nnever closed"}, "wanted `END'"),
        ({"command": "a", "backend": "moon"}, "no backend 'moon'"),
        ({"command": "a", "folder": "gone"}, "no folder"),
        ({"prompt": "a" * 50_001}, "at most 50,000 characters"),
        ({"prompt": "a", "allow": ["ls"] * 50_000}, "at most 50 items"),
        ({"prompt": "a", "agent": "nobody"}, "nobody"),
        ({"prompt": "a", "allow": ["python3"]}, "cannot be allowed as a prefix"),
        ({"prompt": "a", "allow": ["systemctl restart nginx"]}, "only be allowed as `systemctl restart`,"),
        ({"prompt": "a", "allow": ["ls, cat"]}, "looks like a list"),
    ]:
        assert cause in await refusal(editor, "cron_add", **{"when": NEVER} | arguments)
    assert not herma.rows("SELECT * FROM jobs")


async def test_a_command_starts_afresh_in_its_folder_and_is_quiet_with_no_output(editor, herma):
    (herma.project / "sub").mkdir()
    job = await add(editor, command="cd sub && cat news 2>/dev/null; true # no news is fine")
    assert await run_once(herma, editor, job) == ("silent", "")
    (herma.project / "sub/news").write_text("Đà Nẵng ★\n")
    assert await run_once(herma, editor, job) == ("done", "Đà Nẵng ★")
    assert told(herma, job) == ["Đà Nẵng ★"]
    assert "local/cron" in herma.run("audit").stdout
    assert not herma.rows("SELECT 1 FROM entries WHERE text LIKE '%no news is fine%'")


async def test_a_run_leaves_no_command_behind_nor_do_its_subagents(editor, herma, model):
    serving = calls(("shell", {"command": "sleep 60", "background": True}))
    model.script(serving, calls(("delegate", {"goals": ["Serve"]})), serving, says("Serving."), says("Both are up."))
    assert await run_once(herma, editor, await add(editor, prompt="Serve", allow=["all"])) == ("done", "Both are up.")
    assert herma.rows("SELECT state FROM tasks WHERE title = 'sleep 60'") == [("cancelled",)] * 2


async def test_a_command_may_outlast_a_call_but_not_its_timeout(editor, herma, model):
    herma.use_model(model, rest="[limits]\ncall_seconds = 0.1")
    job = await add(editor, command="sleep 0.3; echo late")
    assert await run_once(herma, editor, job) == ("done", "late")
    await use(editor, "cron_update", id=job, command="echo begun; sleep 60", timeout=0.3)
    state, result = await run_once(herma, editor, job)
    assert state == "failed" and "timed out" in result and "begun" in result


async def test_a_prompt_has_memory_its_model_and_its_last_result_and_can_stay_silent(editor, herma, model):
    await use(editor, "memory_save", text="The user keeps bees", kind="user")
    job = await add(editor, prompt="Check the hive sensor", model="local/other")
    model.script(says("It is 35 degrees."), says("NO_NEWS"), says("I read it: as before.\n\n**NO_NEWS**"))
    states = [(await run_once(herma, editor, job))[0] for _ in range(3)]
    assert states == ["done", "silent", "silent"] and told(herma, job) == ["It is 35 degrees."]
    first, _, third = model.requests
    assert first.body["model"] == "other" and "keeps bees" in first.last
    assert len(third.messages) == 2 and "It is 35 degrees." in third.last
    assert third.last.count("This is a scheduled run") == 1 and "Skills that may fit" not in third.last
    assert herma.rows("SELECT DISTINCT source FROM conversations WHERE name LIKE ?", f"{job}%") == [("cron",)]


async def test_a_running_job_can_list_the_jobs_but_not_schedule_one(editor, herma, model):
    listing = ("tool_call", {"name": "cron_list"})
    model.script(calls(listing, ("cron_add", {"when": "in 1 hour", "text": "again"})), says("Done."))
    job = await add(editor, "in 1 second", prompt="Multiply")
    assert await ended(herma, job) == [("done", "Done.")]
    listed, refused = (message["content"] for message in model.requests[1].messages[-2:])
    assert "last_run: running" in listed and "A job cannot schedule" in refused
    assert "cron_add" not in json.dumps(model.requests[0].body["tools"])
    assert len(herma.rows("SELECT * FROM jobs")) == len(herma.rows("SELECT * FROM runs")) == 1


async def test_a_slow_job_neither_overlaps_itself_nor_delays_another(editor, herma, model):
    model.script((gate := Gate()).before(says("At last.")))
    model.otherwise = lambda request: says("NO_NEWS")
    slow = await add(editor, "every 1 second", prompt="Think")
    await until(gate.reached.is_set)
    await ended(herma, await add(editor, "in 1 second", command="echo quick"))
    await until(lambda: herma.rows("SELECT 1 FROM runs WHERE job = ? AND skipped", slow))
    assert "never overlaps" in await refusal(editor, "cron_update", id=slow, action="run")
    assert len(model.requests) == 1
    gate.opened.set()
    await ended(herma, slow)
    assert "Runs skipped while this one was still going" in told(herma, slow)[0]


async def test_a_job_that_keeps_failing_on_auth_pauses_and_says_so_once(editor, herma, model):
    model.otherwise = lambda request: fails(401, "Incorrect API key")
    job = await add(editor, prompt="Report")
    for _ in range(3):
        assert (await run_once(herma, editor, job))[0] == "failed"
    first, pause = told(herma, job)
    assert "API key" in first and "now paused" in pause and "API key" in pause
    assert herma.rows("SELECT next FROM jobs") == [(None,)]
    resumed = await use(editor, "cron_update", id=job, action="resume")
    assert resumed["state"] == "scheduled" and herma.rows("SELECT failures FROM jobs") == [(0,)]


async def test_a_job_that_has_worked_waits_out_an_outage_but_not_an_empty_account(editor, herma, model):
    command, prompt, unpaid = [await add(editor, **{kind: "cat up"}) for kind in ("command", "prompt", "prompt")]
    (up := herma.project / "up").touch()
    model.otherwise = says("NO_NEWS")
    assert [(await run_once(herma, editor, job))[0] for job in (command, prompt, unpaid)] == ["silent"] * 3
    up.unlink()

    async def pauses(job, failures):
        assert [(await run_once(herma, editor, job))[0] for _ in range(failures)] == ["failed"] * failures
        return "now paused" in told(herma, job)[-1]

    model.otherwise = fails(503, "Down", {"Retry-After": "0"})
    assert not await pauses(command, 4) and not await pauses(prompt, 3) and len(told(herma, command)) == 1
    model.otherwise = fails(402, "Insufficient credits")
    assert await pauses(unpaid, 3)
    alter(herma, "UPDATE jobs SET failing_since = failing_since - 6 * 3600")
    assert await pauses(command, 1)


async def test_a_pause_is_also_told_where_the_results_go(editor, herma, receiver):
    job = await add(editor, command="exit 3", deliver=receiver.url)
    for _ in range(3):
        await run_once(herma, editor, job)
    await until(lambda: len(receiver.texts) == 2)
    assert "now paused" in receiver.texts[1] and herma.run("inbox", "--all").stdout.count(f"resume {job}") == 1


async def test_a_twin_or_a_missing_backend_or_skill_is_told_at_once(editor, herma, model):
    herma.use_model(model, rest='[agents.far]\nbackend = "box"')
    first, second = [await use(editor, "cron_add", when=NEVER, prompt="Report", agent="far") for _ in range(2)]
    assert "the backend box" in first["note"] and "does the same" not in first["note"]
    assert f"{first['id']} does the same" in second["note"]
    assert "no skill 'tpyo'" in (await use(editor, "cron_update", id=first["id"], skills=["Tpyo"]))["note"]
    assert "does the same" not in (await use(editor, "cron_add", when=NEVER, text="Report"))["note"]


async def test_the_daily_cap_stops_a_job_before_the_model_but_does_not_pause_it(editor, herma, model):
    herma.use_model(model, rest="[limits]\nunattended_daily_tokens = 0")
    job = await add(editor, prompt="Report")
    assert [(await run_once(herma, editor, job))[0] for _ in range(3)] == ["capped"] * 3
    (message,) = told(herma, job)
    assert "cap of 0 tokens" in message and not model.requests
    assert (await use(editor, "cron_list"))["jobs"][0]["state"] == "scheduled"


async def test_a_run_that_repeats_itself_or_hangs_is_stopped_and_says_why(editor, herma, model):
    model.otherwise = lambda request: runs("true")
    job = await add(editor, prompt="Loop", allow=["true"])
    assert "kept repeating" in (await run_once(herma, editor, job))[1]
    model.script((gate := Gate()).before(says("Too late.")))
    await use(editor, "cron_update", id=job, timeout=0.2)
    assert "stopped after 0.2 s" in (await run_once(herma, editor, job))[1]
    gate.opened.set()
    assert herma.status()["tasks"] == 0


async def test_a_prompt_job_with_no_model_says_so_at_once(editor, herma):
    herma.configure("")
    assert "No model is set" in (await use(editor, "cron_add", when=NEVER, prompt="Report"))["note"]
    assert "No model is set" in await refusal(editor, "delegate", goals=["Report"])


async def test_an_agent_does_a_job_and_a_subagent_of_it_cannot_schedule(editor, herma, model):
    herma.use_model(model, rest='[agents.scout]\nrole = "You watch the coast."\nmodel = "small"')
    job = await add(editor, prompt="Look out", agent="scout")
    planning = calls(("cron_add", {"when": NEVER, "text": "More"}))
    model.script(calls(("delegate", {"goals": ["Plan"]})), planning, says("Refused."), says("All clear."))
    assert await run_once(herma, editor, job) == ("done", "All clear.")
    assert model.requests[0].body["model"] == "small" and b"watch the coast" in model.requests[0].raw
    assert model.requests[2].last.startswith("error:") and len(herma.rows("SELECT * FROM jobs")) == 1


async def test_cancelling_its_task_or_deleting_a_job_ends_its_run(editor, herma):
    job = await add(editor, command="touch begun; sleep 60")
    task = (await use(editor, "cron_update", id=job, action="run", background=True))["task"]
    await until((begun := herma.project / "begun").exists)
    await use(editor, "task", id=task, action="cancel")
    assert await ended(herma, job) == [("cancelled", "")]
    begun.unlink()
    await use(editor, "cron_update", id=job, action="run", background=True)
    await until(begun.exists)
    await use(editor, "cron_update", id=job, action="delete")
    await until(lambda: herma.status()["tasks"] == 0)
    assert not told(herma, job) and "no job" in await refusal(editor, "cron_list", id=job)


async def test_the_command_line_and_the_resources(editor, herma):
    options = ("--command", "echo 42", "--name", "answer", "--timeout", "90")
    made = herma.run("cron", "add", "every", "weekday", "at 9", *options).stdout
    assert "is scheduled" in made and "Next: " in made
    job = made.split()[0]
    assert herma.run("cron", "run", "answer").stdout == f"{job}: The run ended as `done`.\n42\n"
    (hit, *_) = herma.call("memory_search", query="result of the answer job")["hits"]
    assert hit["text"].endswith("42")
    assert "unread" in (history := herma.run("cron", "history", "answer").stdout) and "timeout: 90" in history
    assert "answer\n42" in herma.run("inbox").stdout and "Nothing is unread" in herma.run("inbox").stdout
    herma.run("cron", "pause", job)
    assert "is paused" in herma.run("cron", "edit", job, "--when", "every 2 hours").stdout
    assert herma.run("cron").stdout.splitlines()[1].split()[:4] == [job, "paused", "done", "answer"]
    assert json.loads(herma.run("cron", "--json").stdout) == json.loads(herma.run("cron", "list", "--json").stdout)

    async def read(uri):
        return json.loads((await editor.read_resource(uri)).contents[0].text)

    assert [each["id"] for each in (await read("herma://jobs"))["jobs"]] == [job]
    (run,) = await read(f"herma://jobs/{job}/runs")
    assert (run["state"], run["delivery"], run["result"]) == ("done", "delivered", "42")
    assert (await read("herma://inbox"))[-1]["text"] == "42"
    failing = await add(editor, command="exit 3")
    assert herma.run("cron", "run", failing, check=False).returncode == 1
    await use(editor, "cron_update", id=failing, action="delete")


@pytest.mark.skipif(sys.platform != "linux", reason="It counts the wake-ups of threads.")
def test_an_idle_daemon_leaves_its_database_alone(fresh, model):
    fresh.use_model(model, rest='[memory]\nencoder = "off"\nquiet_seconds = 0.1')
    fresh.call("cron_add", when=NEVER, text="Later")
    daemon = psutil.Process(fresh.status()["pid"])

    def rests_for_a_second():
        before = database_wakeups(daemon)
        time.sleep(1.1)
        return database_wakeups(daemon) == before

    wait_until(rests_for_a_second, 60)


async def test_cron_add_and_delegate_are_small_enough_for_every_request(editor, model):
    model.script(says("Hello."))
    await use(editor, "chat", message="Hi")
    sizes = {each["function"]["name"]: len(json.dumps(each["function"])) for each in model.requests[0].body["tools"]}
    assert sizes["cron_add"] <= 800 and sizes["delegate"] <= 600


async def test_an_editor_that_runs_a_job_gets_its_result_once(editor):
    job = (await use(editor, "cron_add", when=NEVER, command="echo plums; exit 3"))["id"]
    ran = await use(editor, "cron_update", id=job, action="run")
    assert "plums" in ran["result"] and ran["note"].startswith("The run ended as `failed`.")
    assert "plums" not in ran["note"] + (await use(editor, "cron_update", id=job, action="delete")).get("note", "")
