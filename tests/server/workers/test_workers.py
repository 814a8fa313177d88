import json
import re
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest
from PIL import Image
from temporalio.client import Client

from herma import HermaError
from herma.server.dial import dial
from support.batch import obey, records, replies, reply_of, require_sandbox, steps, write_prompts
from support.herma import Herma, Person, remote, until, use, wait_until
from support.jobs import add, run_once
from support.model import Answer, Gate, ScriptedModel, calls, runs, says
from support.workers import Worker, temporal

IMPATIENT = "lost_seconds = 3"
EYES = '[media]\nvision_model = "other/eyes"'


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory):
    require_sandbox()
    folder, model = tmp_path_factory.mktemp("cluster"), ScriptedModel()
    with ExitStack() as stack:
        stack.callback(model.close)
        address, server = stack.enter_context(temporal()), Herma(folder / "server", home=folder / "one/user/beside")
        url = stack.enter_context(server.serving())
        token = server.token("workers", "worker")
        workers = [Worker(folder / name, url, token, address, model, "--slots", "2") for name in ("one", "two")]
        for worker in workers:
            stack.callback(worker.end)
            worker.wait_until_ready()
        yield SimpleNamespace(server=server, workers=workers, model=model, address=address, url=url, token=token)


@pytest.fixture
def office(_cluster, tmp_path):
    """The server, with whichever workers an earlier test has left."""

    def configure(more=""):
        rest = f'[workers]\ntemporal = "{_cluster.address}"\n{more}'
        _cluster.server.use_model(_cluster.model, top='backend = "sandbox"', rest=rest)

    _cluster.configure, _cluster.server.project, _cluster.model.otherwise = configure, tmp_path, obey
    _cluster.model.requests.clear()
    configure()
    return _cluster


@pytest.fixture
def cluster(office):
    for worker in office.workers:
        if worker.process.poll() is not None:
            worker.end()
            worker.begin()
            worker.wait_until_ready()
    return office


def sleepers(seconds):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", seconds]]


def kill_sender(cluster, request):
    [victim] = [worker for worker in cluster.workers if worker.has_sent(request)]
    victim.process.kill()
    victim.process.wait()
    return victim


async def test_a_subagent_works_on_a_workers_backend_with_the_servers_memory_and_skills(cluster):
    server = cluster.server
    server.call("memory_save", text="The boat is called Marigold.")
    script = "print(str(memory_search('boat')).upper())"
    goal = steps(
        ["memory_search", {"query": "boat"}],
        ["skill_read", {"name": "find-breaking-commit"}],
        ["run_python", {"code": script}],
        ["delegate", {"goals": [steps("echo nested $HOME")]}],
        "echo $HOME | tee report.txt",
    )

    def run_its_script(request):
        place = re.search("(?m)^folder: (.*)", request.messages[5]["content"])
        return runs(f"ls {place[1]}/scripts/bisect.sh")

    cluster.model.otherwise = lambda request: (run_its_script if len(request.messages) == 12 else obey)(request)
    async with server.editor() as editor:
        [result] = (await use(editor, "delegate", goals=[goal]))["results"]
    said = cluster.model.requests[-1].messages
    results = [message["content"] for message in said if message["role"] == "tool"]
    [worker] = [worker for worker in cluster.workers if worker.has_sent(cluster.model.requests[0])]
    assert "Marigold" in results[0] and "bisect" in results[1]
    assert f"{worker.home}/sandboxes" in results[5] and "exit_code: 0" in results[5]
    assert not [*worker.home.glob("**/bisect.sh"), *server.home.glob("**/bisect.sh")]
    assert "MARIGOLD" in results[2] and "nested /" in results[3] and str(worker.user_home) in results[4]
    assert (result["status"], result["files"]) == ("done", ["report.txt"]) and "on the worker" in result["note"]
    assert all(any(worker.has_sent(request) for worker in cluster.workers) for request in cluster.model.requests)
    stored = "SELECT count(*) FROM entries e JOIN conversations c ON c.id = conversation WHERE name = ?"
    assert server.rows(stored, result["conversation"]) == [(14,)] and not worker.rows("SELECT * FROM entries")


async def test_a_subagent_has_no_more_rights_than_its_starter_and_its_spending_counts(cluster):
    server = cluster.server
    goal = steps("echo ran", ["memory_search", {"query": "boat"}], ["memory_save", {"text": "x"}])
    async with remote(cluster.url, server.token("talker", "chat")) as talker:
        [result] = (await use(talker, "delegate", goals=[goal]))["results"]
        assert [f"needs the `{scope}` scope" in result["summary"] for scope in ("exec", "read", "write")] == [True] * 3
        spent = "SELECT count(*) FROM usage WHERE source = 'subagent'"
        [(before,)] = server.rows(spent)
        [result] = (await use(talker, "delegate", goals=[goal], max_tokens=200))["results"]
    assert result["status"] == "failed" and "cap of 200 tokens" in result["note"]
    assert server.rows(spent) == [(before + 2,)]


@pytest.mark.parametrize("allow", [True, False])
async def test_a_question_on_a_worker_is_put_to_the_owner(cluster, allow):
    goal = steps(["shell", {"command": "touch made", "backend": "local"}])
    async with cluster.server.editor(elicitation_callback=(owner := Person(allow))) as editor:
        await use(editor, "delegate", goals=[goal])
    [question] = owner.questions
    assert question.startswith("On the worker") and "touch made" in question
    assert (cluster.server.project / "made").exists() == allow


async def test_a_job_runs_there_with_what_it_was_allowed(cluster):
    prompt = steps(*(["shell", {"command": line, "backend": "local"}] for line in ("echo yes", "touch no")))
    async with cluster.server.editor() as editor:
        state, result = await run_once(cluster.server, editor, await add(editor, prompt=prompt, allow=["echo"]))
        assert state == "done" and "output:\nyes" in result and "`allow` does not cover it: On the worker" in result
        cluster.configure("[limits]\nunattended_daily_tokens = 1")
        assert (await run_once(cluster.server, editor, await add(editor, prompt="hi")))[0] == "capped"


def test_a_picture_that_a_second_model_describes_there_counts_on_the_server(cluster):
    Image.new("RGB", (4, 4)).save(cluster.server.project / "a.png")
    settings = {path: path.read_text() for path in (worker.home / "config.toml" for worker in cluster.workers)}
    for path, text in settings.items():
        path.write_text(f'{text}\nvision = false\n[providers.other]\nbase_url = "{cluster.model.url}"\n{EYES}')
    cluster.model.script(calls(("file_read", {"path": "a.png"})), says("It is black."), says("Black."))
    try:
        cluster.server.call("delegate", goals=["Look"])
    finally:
        for path, text in settings.items():
            path.write_text(text)
    assert cluster.server.rows("SELECT source FROM usage WHERE model = 'other/eyes'") == [("vision",)]


def test_a_long_item_or_subagent_is_summarised_there(cluster):
    def answer(request):
        if "You keep the notes" in request.messages[0]["content"]:
            return says("Notes.")
        is_summarised = "Notes." in request.messages[1]["content"]
        return says("Done.") if is_summarised else runs(f"seq 3000; echo {len(request.messages)}", prompt=120_000)

    cluster.model.otherwise = answer
    assert cluster.server.call("delegate", goals=["count"])["results"][0]["summary"] == "Done."
    assert cluster.server.rows("SELECT count(*) FROM entries WHERE role = 'summary'") == [(1,)]
    cluster.server.run("batch", write_prompts(cluster.server, "count"))
    [record] = records(cluster.server)
    assert (record["messages"][1]["content"], reply_of(record)) == ("count", "Done.")


async def test_cancelling_reaches_the_workers(cluster):
    server = cluster.server
    cluster.configure("[limits]\ncall_seconds = 0.1")
    with server.start("batch", write_prompts(server, *[steps("sleep 901")] * 6)) as batch:
        try:
            await until(lambda: len(sleepers("901")) == 4)
            async with server.editor() as editor:  # with every slot for items taken
                started = await use(editor, "delegate", goals=[steps("echo part > out.txt", "sleep 902")])
                await until(lambda: sleepers("902"))
                ended = await use(editor, "task", id=started["task"], action="cancel")
        finally:
            batch.kill()
    [result] = json.loads(ended["output"])["results"]
    assert (result["status"], result["files"], sleepers("902")) == ("cancelled", ["out.txt"], [])
    await until(lambda: not sleepers("901") and not any(each.status()["tasks"] for each in [server, *cluster.workers]))
    assert not records(server)


async def test_the_token_alone_gives_nothing_and_temporal_holds_no_key_or_prompt(cluster):
    cluster.server.run("batch", write_prompts(cluster.server, "A private matter"))
    link = dial("worker", cluster.url, cluster.token)
    with pytest.raises(HermaError, match="needs the `read` scope"):
        await link.call("memory_search", {"query": "boat"})
    with pytest.raises(HermaError, match="called off"):
        await link.call("worker_call", {"key": "made up", "verb": "tool", "given": {"name": "memory_search"}})
    client = await Client.connect(cluster.address)
    histories = [
        b"".join(event.SerializeToString() for event in history.events)
        async for history in client.list_workflows().map_histories()
    ]
    secrets = [cluster.token, "private matter", "Marigold", *(worker.key for worker in cluster.workers)]
    assert histories and all(b'"ticket":' in history for history in histories)
    assert not [secret for secret in secrets if secret.encode() in b"".join(histories)]


def test_no_work_can_read_the_home_of_a_server_beside_its_worker(cluster):
    all_slots = threading.Barrier(4, timeout=60)
    cluster.model.script(*[lambda request: Answer([all_slots.wait, *obey(request).parts])] * 4)
    said = replies(cluster.server, *[steps(f"ls {cluster.server.home}")] * 4)
    assert any(map(cluster.workers[0].has_sent, cluster.model.requests)) and "herma.db" not in str(said)
    cluster.workers[1].end()
    on_local = ["file_read", {"path": f"{cluster.server.home}/config.toml", "backend": "local"}]
    [result] = cluster.server.call("delegate", goals=[steps(f"ls {cluster.server.home}", on_local)])["results"]
    assert cluster.workers[0].has_sent(cluster.model.requests[-1]) and "herma.db" not in result["summary"]
    assert "Denied" in result["summary"] and "base_url" not in result["summary"]


def test_a_worker_is_killed_in_mid_batch_and_every_item_is_in_the_output_once(cluster):
    held, gate = [], Gate()
    cluster.configure(IMPATIENT)

    def answer(request):
        if len(request.messages) > 2 and len(cluster.model.requests) > 8 and not gate.opened.is_set():
            held.append(request)
            return gate.before(obey(request))
        return obey(request)

    cluster.model.otherwise = answer
    prompts = write_prompts(cluster.server, *(steps(f"echo {number} >> log; cat log") for number in range(16)))
    with cluster.server.start("batch", prompts, "--check", "test $(cat log) = $HERMA_PROMPT_ID") as batch:
        wait_until(lambda: len(held) == 4)
        assert all(sum(map(worker.has_sent, held)) == 2 for worker in cluster.workers)
        kill_sender(cluster, held[0])
        gate.opened.set()
        assert "Completed: 16" in batch.communicate(timeout=60)[0].decode()
    assert [
        (each["id"], reply_of(each), each["reward"], len(each["messages"])) for each in records(cluster.server)
    ] == [(str(number), f"output:\n{number}\nexit_code: 0", 1, 5) for number in range(16)]
    assert len(cluster.model.requests) == 2 * (16 + 2)


@pytest.fixture(scope="module")
def far(_cluster, tmp_path_factory):
    """The only worker. Under the paths of its `project` and of the server's workspace, it sees other files."""
    folder, workspace = tmp_path_factory.mktemp("apart"), _cluster.server.home / "workspace"
    project, other = folder / "work", folder / "other"
    for each in (project, other):
        each.mkdir()
        (each / "whose").write_text(f"of {each.name}")
    workspace.mkdir(exist_ok=True)
    for worker in _cluster.workers:
        worker.end()
    apart = ["bwrap", "--dev-bind", "/", "/", "--bind", other, project, "--bind", other, workspace]
    token = _cluster.server.token("far", "worker")
    far = Worker(folder / "far", _cluster.url, token, _cluster.address, _cluster.model, launcher=apart)
    try:
        far.wait_until_ready()
        far.project = project
        yield far
    finally:
        far.run("stop")
        far.end()


def test_work_never_runs_on_a_workers_other_files_of_the_same_path(office, far):
    server, workspace = office.server, office.server.home / "workspace"

    def look():
        [result] = server.call("delegate", goals=[steps(["file_read", {"path": "whose"}])])["results"]
        is_far = far.has_sent(office.model.requests[-1])
        assert ("on the worker" in result.get("note", "")) == is_far
        return result["summary"], is_far

    server.project = far.project
    said, is_far = look()
    assert "of work" in said and not is_far and len(list(server.project.iterdir())) == 1
    server.project = server.user_home  # which is no project
    said, is_far = look()
    assert "of other" not in said and is_far and not list((far.home / "workspace").iterdir())
    (workspace / "whose").write_text("of the server")
    said, is_far = look()
    assert "of the server" in said and not is_far
    assert f"does not share {workspace}" in (server.home / "logs/herma.log").read_text()


def test_a_worker_that_is_badly_set_up_or_has_lost_its_token_spoils_no_batch(office, far):
    server, prompts = office.server, write_prompts(office.server, "a")
    far.configure("")
    assert re.search("On the worker .*: The provider 'local' is not known", server.fail("batch", prompts))
    server.run("token", "revoke", "far")
    with server.start("batch", prompts) as batch:
        try:
            wait_until(lambda: "takes no work" in (far.home / "logs/herma.log").read_text())
            office.workers[0].begin()
            batch.communicate(timeout=60)
        finally:
            batch.kill()
    assert [each["completed"] for each in records(server)] == [True]


async def test_what_may_have_had_outside_effects_is_reported_and_not_run_again(office):
    server, model, gate = office.server, office.model, Gate()
    min(office.workers, key=lambda worker: worker.process.poll() is None).end()  # one is left
    office.configure(IMPATIENT)
    model.otherwise = gate.before(says("too late"))

    def kill_when_both_wait():
        wait_until(lambda: len(model.requests) == 2)
        victim = kill_sender(office, model.requests[0])
        gate.opened.set()
        victim.end()
        victim.begin()

    threading.Thread(target=kill_when_both_wait).start()
    with server.start("batch", write_prompts(server, "post it"), "--network") as batch:
        async with server.editor() as editor:
            state, result = await run_once(server, editor, await add(editor, prompt="send it"))
        batch.communicate()
    [record] = records(server)
    assert (state, record["completed"], len(model.requests)) == ("failed", False, 2)
    assert "was lost" in result and "not run again" in result and "not run again" in record["error"]

    for worker in office.workers:
        worker.end()
    office.configure("lost_seconds = 2")
    [result] = server.call("delegate", goals=["anybody?"])["results"]
    assert "No worker took it within 2 s" in result["note"] and len(model.requests) == 2


def test_a_wrong_set_up_is_named(_cluster, fresh):
    start = ["worker", "--url", _cluster.url, "--temporal"]
    assert "needs --url" in fresh.fail("worker")
    assert "HOST:PORT" in fresh.fail(*start, "http://x", "--token", _cluster.token)
    assert "`worker` scope" in fresh.fail(*start, _cluster.address, "--token", _cluster.server.token("reader"))
    assert "HERMA_HOME of its own" in _cluster.server.fail(*start, _cluster.address, "--token", _cluster.token)
    fresh.use_model(_cluster.model, rest=f'[workers]\ntemporal = "{_cluster.address}"')
    assert "Run `herma serve`" in fresh.fail("batch", write_prompts(fresh, "hi"))
