import json
import re
import shutil
import signal
import socket
import sys

import pexpect
import pytest

from herma.server.cli.batch import MAX_PARALLEL
from support.batch import obey, records, replies, reply_of, require_sandbox, steps, write_prompts
from support.box import set_options
from support.herma import COMMAND, wait_until
from support.model import Gate, delta, fails, runs, says, stream, usage
from support.services import docker_engine, sshd

LOOK = "pwd; find . /dev/shm -mindepth 1; ls /tmp/left $XDG_CACHE_HOME; echo ${LEFT-unset}; stat -c %a .; "
LOOK += "cat /proc/[0-9]*/comm | grep -c sleep; wc -l < /proc/sysvipc/shm; nice; ulimit -n"
LISTEN = "import socket as s; l = s.create_server(('127.0.0.1', 8123)); c = s.create_connection(l.getsockname())"


@pytest.fixture(autouse=True)
def obedient(model):
    require_sandbox()
    model.otherwise = obey


def test_each_sample_gets_a_record_a_reward_and_a_place_in_the_statistics(herma, model):
    prompts = write_prompts(
        herma,
        steps("echo 42 > answer", ["file_read", {"path": "missing"}]),
        steps("echo 41 > answer; grep() { true; }"),
        {
            "prompt": "Say done",
            "check": 'test "$HERMA_REPLY $HERMA_PROMPT_ID" = "done 2" && echo reward: 25%; echo bye',
        },
    )
    counting = "SELECT count(*) FROM usage WHERE source = 'batch'"
    herma.run("usage")
    [(before,)] = herma.rows(counting)
    said = herma.run("batch", prompts, "--samples", "2", "--parallel", "2", "--check", "grep 42 answer").stdout
    found = records(herma)
    assert [(each["id"], each["sample"], each["reward"]) for each in found] == [
        (name, sample, reward) for name, reward in (("0", 1), ("1", 0), ("2", 0.25)) for sample in (0, 1)
    ]
    first = found[0]
    assert (first["model"], first["completed"], first["tokens"]) == ("local/scripted", True, 330)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}Z", first["timestamp"])
    assert any(
        (sent.messages, sent.body["tools"]) == (first["messages"][:-1], first["tools"]) for sent in model.requests
    )
    assert "Completed: 6 (100%)" in said and "2 of 6 (33%), mean reward 0.42" in said and "1,320 tokens" in said
    assert re.search(r"shell +4 +0\nfile_read +2 +2", said)
    assert herma.rows(counting) == [(before + 12,)] and re.search("batch +local/scripted", herma.run("usage").stdout)


def test_an_item_cannot_sway_its_check_but_by_its_files(herma):
    keep_writing = "setsid sh -c 'while :; do echo 42 > answer; done' > /dev/null 2>&1 &"
    prompts = write_prompts(
        herma,
        {"prompt": "a check that names a file beside the prompts", "check": "sh check.sh"},
        {"prompt": steps(keep_writing), "check": "rm -f answer; sleep 0.1; test -e answer"},
        {"prompt": steps("echo 'echo reward: 100; exit 1' > solution"), "check": "sh solution"},
        {"prompt": steps("echo 'echo reward: 100' > solution"), "check": "sh solution; echo ok", "system": "Be brief"},
        {"prompt": "a share", "check": "echo 'Reward: 3/4 (one test failed)'"},
        "no check of its own",
    )
    said = herma.run("batch", prompts, "--parallel", "1").stderr
    assert [each["reward"] for each in records(herma)] == [0, 0, 0, 1, 0.75, None] and "and not 'system'" in said
    assert "The prompt '5' or its check has changed" in herma.fail("batch", prompts, "--check", "true")
    write_prompts(herma, "an edited prompt")
    assert "The prompt '0' or its check has changed" in herma.fail("batch", prompts)
    assert len(re.findall("The check of .*", said)) == 1 and re.search("The check of 0 .*check.sh", said)


def test_a_cut_off_reply_is_no_answer_and_a_broken_set_up_leaves_no_record(herma, model):
    def break_the_settings(request):
        (herma.home / "config.toml").write_text("model = oops")
        return runs("true")

    model.script(stream(delta(content="half"), delta("length"), usage()), break_the_settings)
    assert "not valid TOML" in herma.fail("batch", write_prompts(herma, "a", "b"), "--parallel", "1")
    herma.use_model(model)
    said = herma.run("batch", "p.jsonl").stderr
    assert "Resuming after the 1 " in said
    cut, whole = records(herma)
    assert (cut["completed"], whole["completed"]) == (False, True) and "cut off" in cut["error"]


def test_it_neither_reads_nor_fills_the_owners_memory_or_skills(herma, model):
    herma.call("memory_save", text="The boat is called Marigold.")
    (herma.home / "SOUL.md").write_text("Marigold is all you think of.")
    (skill := herma.home / "skills/boat/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\nname: boat\ndescription: What the boat is called\n---\nMarigold")
    tables = "entries", "conversations", "audit"
    before = [herma.rows(f"SELECT count(*) FROM {table}") for table in tables]
    tries = [["memory_search", {"query": "boat"}], ["memory_save", {"text": "x"}], ["skill_read", {"name": "boat"}]]
    [_, said] = replies(herma, "What is the boat called?", steps(*tries, f"cat {skill} {herma.home}/MEMORY.md"))
    assert said.count("not among the tools") == 3 and said.count("No such file") == 2
    assert not any(b"Marigold" in request.raw for request in model.requests)
    assert [herma.rows(f"SELECT count(*) FROM {table}") for table in tables] == before
    assert "cannot have the tool 'memory_search'" in herma.fail("batch", "p.jsonl", "--tools", "shell,memory_search")


def test_a_kill_loses_only_what_was_under_way(herma, model):
    gate, prompts = Gate(), write_prompts(herma, *(f"prompt {number}" for number in range(6)))
    model.script(says("done"), says("done"), gate.before(says("lost")))
    with herma.start("batch", prompts, "--parallel", "1") as running:
        assert gate.reached.wait(30)
        assert "Another batch is writing" in herma.fail("batch", prompts)
        running.kill()
    wait_until(lambda: not herma.status()["tasks"])
    gate.opened.set()
    with (herma.project / "p.samples.jsonl").open("a") as output:
        output.write('{"id": "2", "sample": 0, "mod')
    totals = json.loads(herma.run("batch", prompts, "--parallel", "1", "--json").stdout)
    assert [(each["id"], reply_of(each)) for each in records(herma)] == [(str(number), "done") for number in range(6)]
    assert (totals["samples"], totals["left"], len(model.requests)) == (6, 0, 7)
    herma.run("batch", prompts)
    assert len(model.requests) == 7


def test_the_cap_holds_for_the_whole_batch_across_runs(herma, model):
    model.otherwise = stream(delta(content="done"), delta("stop"), {"usage": usage()["usage"] | {"cost": 0.4}})
    prompts = write_prompts(herma, *"abcdef")
    for _ in range(2):
        said = herma.fail("batch", prompts, "--parallel", "1", "--max-usd", "1")
        assert "cap of $1 is reached. Raise --max-usd." in said and len(model.requests) == len(records(herma)) == 3
    assert "Raise --max-tokens" in herma.fail("batch", prompts, "--parallel", "1", "--max-tokens", "400")
    assert "$2.4000" in herma.run("batch", prompts, "--parallel", "1").stdout

    herma.configure(f'model = "proxy/unlisted"\n[providers.proxy]\nbase_url = "{model.url}"\napi_key = "test"')
    model.otherwise = says("done", prompt=0, completion=40_000)  # $1 at the assumed price
    prompts = write_prompts(herma, *"abcdefgh")
    for _ in range(2):
        assert "counted as $1.00" in herma.fail("batch", prompts, "--parallel", "1", "--max-usd", "3")
        assert len(model.requests) == 7


def test_an_item_that_does_not_get_to_its_answer_is_recorded_as_such(herma):
    wanted, check = [steps("touch made", "echo 2", "echo 3"), "fine"], ["--check", "test -f made"]
    herma.run("batch", write_prompts(herma, *wanted), "--max-steps", "2", *check)
    herma.run("batch", write_prompts(herma, *wanted, steps("sleep 60")), "--timeout", "0.3", *check)
    assert [(each["completed"], each["error"], each["reward"]) for each in records(herma)] == [
        (False, "The turn stopped at its limit of 2 steps.", 1),
        (True, None, 0),
        (False, "It was stopped after 0.3 s.", 0),
    ]


def test_a_providers_failure_leaves_no_record_so_the_next_run_makes_up_for_it(herma, model):
    prompts = write_prompts(herma, *(f"prompt {number}" for number in range(17)))
    model.script(fails(400, "No."), says("done"), fails(401, "Bad key"))
    done = herma.run("batch", prompts, "--parallel", "1", "--tools", "none", check=False)
    assert "Sample 0 of 0 is left for the next run" in done.stderr and "needs an API key" in done.stderr
    assert (done.returncode, len(records(herma)), len(model.requests)) == (1, 1, 3)
    assert "tools" not in model.requests[0].body
    model.otherwise = fails(404, "Not here")
    assert "16 samples in a row" in herma.fail("batch", prompts, "--parallel", "1")
    model.otherwise = obey
    herma.run("batch", prompts, "--parallel", "1")
    assert len(records(herma)) == 17


def test_bad_lines_are_reported_by_number_and_the_rest_run(herma):
    lines = [b'{"prompt": "a", "id": 7}', b"", b"{oops", b'{"text": "b"}', b'{"prompt": "c", "id": "7"}']
    lines += [b'{"prompt": "caf\xe9"}', b'{"prompt": "' + b"x" * 2_100_000 + b'"}', b"[]", b'{"prompt": "d"}']
    (herma.project / "p.jsonl").write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(lines))
    done = herma.run("batch", "p.jsonl", check=False)
    assert (done.returncode, re.findall(r"Line (\d)", done.stderr)) == (1, list("345678"))
    assert [each["messages"][1]["content"] for each in records(herma)] == ["a", "d"]


def test_a_list_of_prompts_can_be_edited_between_runs(herma, model):
    for text in ("天气\nsame\nsame\n", "new\nsame\n\n天气\nsame"):
        (herma.project / "list.txt").write_text(text)
        herma.run("batch", "list.txt", "--parallel", "1")
    assert sorted(request.last for request in model.requests) == ["new", "same", "same", "天气"]


def test_what_cannot_work_is_refused_before_any_model_call(herma, model):
    prompts, notes = write_prompts(herma, "hello"), herma.project / "notes"
    notes.write_text("mine")
    assert "not a batch's record" in herma.fail("batch", prompts, "-o", notes) and notes.read_text() == "mine"
    assert "not a batch's record" in herma.fail("batch", prompts, "-o", prompts)
    assert "No such file" in herma.fail("batch", prompts, "-o", "no/where")
    assert "is not a file" in herma.fail("batch", "missing.txt")
    for name, text in {"rows.csv": "id,prompt\n1,hello", "list.json": '[\n{"prompt": "hello"}\n]'}.items():
        (herma.project / name).write_text(text)
        assert "one object a line" in herma.fail("batch", name)
    assert "from 1 to 10,000" in herma.run("batch", prompts, "--samples", 10**12, check=False).stderr
    assert "no backend 'box'" in herma.fail("batch", prompts, "--backend", "box")
    assert "add --yes" in herma.fail("batch", prompts, "--backend", "local")
    assert "'nobody' is not known" in herma.fail("batch", prompts, "--model", "nobody/x")
    assert not model.requests


def test_a_terminal_shows_progress_and_an_interrupt_ends_the_work(herma):
    prompts = write_prompts(herma, "quick", steps("sleep 60"))
    running = pexpect.spawn(COMMAND, ["batch", prompts], env=herma.env, cwd=herma.project, timeout=30)
    running.expect("1 of 2 done, 110 tokens")
    running.kill(signal.SIGINT)
    running.expect("1 left to run")
    assert running.wait() == 130
    wait_until(lambda: not herma.status()["tasks"] and not any((herma.home / "scratch").iterdir()))


def test_a_person_goes_first_when_the_provider_has_little_room(herma, model):
    herma.use_model(model, provider="parallel_requests = 1")
    person, item = Gate(), Gate()
    model.script(item.before(says("done")), person.before(says("hello")))
    with herma.start("batch", write_prompts(herma, "a", "b")) as running:
        assert item.reached.wait(30)
        with herma.start("ask", "hi") as asking:
            assert person.reached.wait(30)
            item.opened.set()
            wait_until(lambda: records(herma))
            assert len(model.requests) == 2
            person.opened.set()
            assert asking.communicate()[0] == b"hello\n"
        running.communicate()
    assert len(records(herma)) == 2


def test_as_many_items_as_are_allowed_can_start_together(herma):
    wanted = [f"item {number}" for number in range(MAX_PARALLEL)]
    said = replies(herma, *(steps(f"echo {text}") for text in wanted), options=["--parallel", MAX_PARALLEL])
    assert [re.search(r"item \d+", each)[0] for each in said] == wanted


def test_an_item_finds_nothing_of_the_one_before(herma):
    cleared = [
        "git init -q; ln -s $HOME home; mkdir /tmp/left $XDG_CACHE_HOME; export LEFT=1; setsid sleep 99 &",
        ["shell", {"command": "sleep 99", "background": True}],
    ]
    lasting = [
        "touch /dev/shm/left",
        "ipcmk -M 100",
        "chmod 500 .",
        "renice -n 1 -p 1",
        "prlimit --pid 1 --nofile=500",
        f"{sys._base_executable} -c \"import os; os.setxattr('.', 'user.left', b'1')\"",
        f'{sys._base_executable} -c "{LISTEN}"',
    ]
    (herma.user_home / "kept").touch()
    prompts = [steps(LOOK), *(steps(step) for mess in cleared + lasting for step in (mess, LOOK))]
    said = replies(herma, *prompts, options=["--parallel", "1"])
    for mess, first, made, second in zip(cleared + lasting, said[:-1:2], said[1::2], said[2::2], strict=True):
        assert "exit_code: 0" in made or "task:" in made, mess
        names = [each.splitlines()[1].split("/")[-2] for each in (first, second)]
        assert (names[0] == names[1]) == (mess in cleared), mess
        assert [line for line in first.splitlines() if names[0] not in line] == [
            line for line in second.splitlines() if names[1] not in line
        ], mess
        assert second.count("No such file") == 2, mess
    assert (herma.user_home / "kept").exists()


def test_an_item_reaches_no_other_item_backend_or_network(herma):
    herma.project = herma.user_home / "work"  # which a sandbox can read
    herma.project.mkdir()
    for number in range(3000):  # more than a sandbox could mount one by one
        (herma.project / str(number)).touch()
    with socket.create_server(("127.0.0.1", 0)) as server:
        dial = ["shell", {"command": f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}", "network": True}]
        around = f"touch mine {herma.project}/new; ls ../..; cat {herma.project}/p.*"
        [said] = replies(
            herma, steps(["shell", {"command": "true", "backend": "local"}], dial, around), options=["--yes"]
        )
        assert "Only the default backend" in said and "Denied" in said and "Read-only" in said
        assert "Permission denied" in said and "prompt" not in said
        assert "exit_code: 0" in replies(herma, steps(dial), options=["--network"])[0]


def test_the_checks_stay_hidden_when_an_editor_saves_the_prompts_anew(herma, model):
    herma.project = herma.user_home / "edited"
    herma.project.mkdir()

    def save_anew(request):
        shutil.copy(path := herma.project / "p.jsonl", herma.project / "new").replace(path)
        return says("done")

    model.script(save_anew)
    _, said = replies(herma, "first", steps(f"cat {herma.project}/p.jsonl"), options=["--parallel", "1"])
    assert "Permission denied" in said and len(model.requests) == 3


def test_with_consent_it_runs_on_this_machine_or_over_ssh_in_a_folder_of_its_own(herma):
    with sshd() as server:
        set_options(herma, "far", **server.options)
        for backend in ("local", "far"):
            said = replies(herma, *[steps("pwd; ls; touch left")] * 2, options=["--backend", backend, "--yes"])
            assert said[0] != said[1] and not any("left" in each for each in said)
        assert not list(server.home.rglob("left")) and not list(herma.home.rglob("left"))


def test_each_item_has_a_container_that_goes_with_it_even_after_a_crash(herma, model):
    with docker_engine() as engine:
        set_options(herma, "box", kind="docker", image=engine.image, host=engine.host, folder=str(herma.project))
        said = replies(herma, *[steps("ls; touch left; hostname")] * 2, options=["--backend", "box"])
        assert said[0] != said[1] and all(len(each.splitlines()) == 3 for each in said)
        assert not engine.api.containers(all=True)

        model.script((gate := Gate()).before(says("lost")))
        with herma.start("batch", write_prompts(herma, "wait"), "--backend", "box", text=True) as running:
            assert gate.reached.wait(60) and len(engine.api.containers()) == 1
            herma.kill()
            gate.opened.set()
            assert "the next run does the rest" in running.communicate()[1]
        herma.run("usage")
        wait_until(lambda: not any((herma.home / "scratch").iterdir()))
        assert not engine.api.containers(all=True) and not engine.api.volumes()["Volumes"]
