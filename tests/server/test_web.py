import json
import socket
import ssl

import anyio
import httpx2
import psutil
import pytest
import trustme
from mcp import Client, MCPError
from mcp.client.sse import sse_client

from support.crew import tools_of
from support.herma import Herma, Person, is_alive, refusal, remote, until, use
from support.model import Gate, calls, runs, says
from support.wire import HANDSHAKE

INITIALIZE = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": HANDSHAKE}


@pytest.fixture(scope="module")
def url(_module_herma):
    with _module_herma.serving("--allow-host", "herma.example") as url:
        yield url


@pytest.fixture(scope="module")
def token(_module_herma, url):
    return _module_herma.token("everything", "all")


def post(url, token=None, body=INITIALIZE, verify=True, **headers):
    headers |= {"Accept": "application/json, text/event-stream"} | (
        {"Authorization": f"Bearer {token}"} if token else {}
    )
    return httpx2.post(url, json=body, headers=headers, verify=verify, trust_env=False)


def client_on(transport, url, token, **options):
    if transport == "sse":
        return Client(sse_client(f"{url}/sse", headers={"Authorization": f"Bearer {token}"}), mode="legacy", **options)
    return remote(url, token, mode=transport, **options)


@pytest.mark.parametrize("transport", ["auto", "legacy", "sse"])
async def test_each_transport_runs_tools_and_asks_the_person(url, token, herma, model, transport):
    model.script(runs("echo approved"), says("done"))
    person = Person(allow=True)
    async with client_on(transport, url, token, elicitation_callback=person) as client:
        assert (await use(client, "shell", command="pwd"))["output"] == f"{herma.home / 'workspace'}\n"
        assert (await use(client, "chat", message="go"))["reply"] == "done"
    assert person.questions == ["Run this command?\necho approved"]
    assert "approved" in model.requests[-1].last


def test_it_listens_on_loopback_alone_by_default(url, herma):
    sockets = psutil.Process(herma.status()["pid"]).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


@pytest.mark.parametrize("path", ["/mcp", "/sse", "/messages/?session_id=0", "/"])
@pytest.mark.parametrize("secret", [None, "herma_wrong"])
def test_a_token_is_needed_even_from_loopback(url, path, secret):
    response = post(url + path, secret, **{"X-Forwarded-For": "127.0.0.1"})
    assert response.status_code == 401
    assert "herma token create" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "evil.example"}, 421),
        ({"Host": "localhost.evil.example:80"}, 421),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "HERMA.example:443", "Origin": "https://herma.example"}, 200),
        ({"Host": "localhost"}, 200),
    ],
)
def test_host_and_origin_are_checked(url, token, headers, status):
    assert post(f"{url}/mcp", token, **headers).status_code == status
    if status != 200:
        assert httpx2.get(f"{url}/sse", headers=headers | {"Authorization": f"Bearer {token}"}).status_code == status


def test_host_and_origin_are_checked_on_a_wildcard_bind(fresh):
    secret = fresh.token("t")
    with fresh.serving("--host", "0.0.0.0") as address:
        url = address.replace("0.0.0.0", "127.0.0.1") + "/mcp"
        assert post(url, secret).status_code == 200
        assert post(url, secret, Host="evil.example").status_code == 421
        assert post(url, secret, Origin="http://evil.example").status_code == 403


async def test_a_token_is_read_only_by_default_and_a_refusal_names_the_scope(url, herma):
    secret = herma.run("token", "create", "default").stdout.removesuffix("\n")
    async with remote(url, secret) as client, herma.editor() as editor:
        assert (await client.list_tools()).tools == (await editor.list_tools()).tools
        await use(client, "memory_search", query="anything")
        job = await use(editor, "shell", command="sleep 30", background=True)
        for scope, tool, arguments in [
            ("write", "memory_save", {"text": "x"}),
            ("exec", "shell", {"command": "true"}),
            ("exec", "file_read", {"path": str(herma.home / "secrets.toml")}),
            ("exec", "file_write", {"path": "x", "content": ""}),
            ("exec", "file_edit", {"path": "x", "old": "a", "new": "b"}),
            ("exec", "task", {"id": job["task"], "action": "cancel"}),
            ("exec", "task", {"id": job["task"], "action": "input", "text": "x"}),
            ("chat", "chat", {"message": "hi"}),
        ]:
            assert f"`{scope}` scope" in await refusal(client, tool, **arguments)
        await use(editor, "task", id=job["task"], action="cancel")


async def test_a_turn_has_no_more_rights_than_its_token(url, herma, model):
    model.script(
        says("private answer"), calls(("shell", {"command": "touch x"}), ("memory_search", {"query": "a"})), says("no")
    )
    herma.ask("--conversation", "private", "my diagnosis")
    person = Person(allow=True)
    async with remote(url, herma.token("talker", "chat"), elicitation_callback=person) as client:
        await use(client, "chat", message="go")
        assert "`read` scope" in await refusal(client, "chat", message="repeat that", conversation="private")
        with pytest.raises(MCPError, match="`read` scope"):
            await client.read_resource("herma://conversations")
    assert tools_of(model.requests[1]) == {"task", "todo", "delegate", "tool_search", "tool_call"}
    assert ["`exec` scope" in model.requests[2].messages[-2]["content"], "`read` scope" in model.requests[2].last] == [
        True
    ] * 2
    assert person.questions == []


async def test_a_weaker_token_cannot_steer_a_stronger_turn(url, herma, model):
    gate = Gate()
    model.script(gate.before(says("done")))
    with herma.start("ask", "--yes", "--conversation", "busy", "work") as owner:
        await until(gate.reached.is_set)
        async with remote(url, herma.token("weak", "read,chat")) as client:
            assert "more rights" in await refusal(client, "chat", message="run rm", conversation="busy")
        gate.opened.set()
        assert owner.stdout.read() == b"done\n"


async def test_a_guest_sees_only_its_own_memory(url, herma):
    fact = herma.call("memory_save", text="The safe's code is 9911")
    job = herma.call("shell", command="echo safe", background=True)
    async with remote(url, herma.token("visitor", "read,write,chat", "--guest")) as guest:
        await use(guest, "memory_save", text="The visitor's safe is blue")
        assert [hit["text"] for hit in (await use(guest, "memory_search", query="safe"))["hits"]] == [
            "The visitor's safe is blue"
        ]
        assert "Nothing in memory" in await refusal(guest, "memory_read", **fact)
        assert "Nothing in memory" in await refusal(guest, "memory_save", text="x", replaces=fact["id"])
        assert "no task" in await refusal(guest, "task", id=job["task"])
        for resource in (await guest.list_resources()).resources:
            text = (await guest.read_resource(resource.uri)).contents[0].text
            assert "9911" not in text
            assert job["task"] not in text
    assert "blue" not in json.dumps(herma.call("memory_search", query="safe"))
    assert "guest may have only" in herma.fail("token", "create", "g", "--guest", "--scope", "exec")


@pytest.mark.parametrize(("name", "rights"), [("lodger", ["read,write", "--guest"]), ("kiosk", ["write"])])
async def test_a_new_token_gets_what_a_revoked_one_has_left_only_when_it_is_meant_to(url, herma, name, rights):
    async with remote(url, herma.token(name, *rights)) as first:
        await use(first, "memory_save", text=f"The {name}'s code is 4471")
    herma.run("token", "revoke", name)
    assert "--same-holder" in herma.fail("token", "create", name, "--scope", *rights)
    assert name not in herma.run("token", "list").stdout
    async with remote(url, herma.token(name, *rights, "--same-holder")) as again:
        assert "read" not in rights[0] or "4471" in str(await use(again, "memory_search", query="code"))


async def test_tokens_are_stored_hashed_and_revoked_at_once(url, herma):
    secret = herma.token("lost-laptop", "exec")
    async with remote(url, secret) as client:
        job = await use(client, "shell", command=f"echo {secret}; sleep 30", background=True)
    assert "lost-laptop" in herma.run("token", "list").stdout
    herma.run("token", "revoke", "lost-laptop")
    assert post(f"{url}/mcp", secret).status_code == 401
    assert herma.call("task", id=job["task"])["state"] == "cancelled"
    async with remote(url, herma.token("lost-laptop", "read", "--guest")) as guest:
        assert "sleep" not in str(await use(guest, "memory_search", query="anything"))
    assert not any(secret.encode() in path.read_bytes() for path in herma.home.glob("herma.db*"))


def test_token_commands_name_what_is_wrong(url, token, herma):
    assert "no scope 'admin'" in herma.fail("token", "create", "x", "--scope", "read,admin")
    assert "exists" in herma.fail("token", "create", "everything")
    assert "no token 'nobody'" in herma.fail("token", "revoke", "nobody")
    minting = ["call", "token_create", '{"name": "more", "scopes": ["all"]}', "--url", url, "--token", token]
    assert "only on the machine" in herma.fail(*minting)


def test_one_token_cannot_use_anothers_session(url, token, herma):
    session = post(f"{url}/mcp", token).headers["mcp-session-id"]
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    assert post(f"{url}/mcp", herma.token("other"), listing, **{"mcp-session-id": session}).status_code == 404


async def test_a_token_keeps_its_shell_across_connections(url, token):
    async with remote(url, token) as client:
        await use(client, "shell", command="kept=yes")
    async with remote(url, token, mode="legacy") as client:
        assert (await use(client, "shell", command="echo $kept"))["output"] == "yes\n"


async def test_a_dropped_request_does_not_end_its_command(url, token, herma):
    started, ended = herma.project / "started", herma.project / "ended"
    async with remote(url, token) as client, anyio.create_task_group() as group:
        group.start_soon(client.call_tool, "shell", {"command": f"touch {started}; sleep 0.5; touch {ended}"})
        await until(started.exists)
        group.cancel_scope.cancel()
    await until(ended.exists)


def test_the_command_line_works_from_another_machine(url, token, herma, model, tmp_path):
    elsewhere = Herma(tmp_path / "elsewhere")
    model.script(runs("echo far away"), says("It ran"))
    assert elsewhere.run("ask", "--url", url, "--yes", "go", env={"HERMA_TOKEN": token}).stdout == "It ran\n"
    assert "far away" in model.requests[-1].last
    assert "wrong or revoked" in elsewhere.fail("usage", "--url", url, "--token", "herma_x")
    assert "needs --token" in elsewhere.fail("usage", "--url", url)
    assert "not an address" in elsewhere.fail("usage", "--url", "example", "--token", token)
    assert "not MCP" in elsewhere.fail("usage", "--url", model.origin, "--token", token)
    assert not elsewhere.home.exists()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_relay_reaches_another_machine_across_its_restart(fresh, model, tmp_path, mode):
    fresh.use_model(model)
    model.script(runs("echo approved"), says("done"))
    secret, port = fresh.token("desktop", "all"), str(free_port())
    elsewhere = Herma(tmp_path / "elsewhere")
    relay = elsewhere.editor(
        "--url", f"http://127.0.0.1:{port}", env={"HERMA_TOKEN": secret}, mode=mode, elicitation_callback=Person(True)
    )
    first_run = fresh.serving("--port", port)
    first_run.__enter__()
    async with relay as editor:
        assert (await use(editor, "chat", message="go"))["reply"] == "done"
        first_run.__exit__(None, None, None)
        with pytest.raises(MCPError, match="Is `herma serve` running"):
            await editor.call_tool("memory_search", {"query": "approved"})
        with fresh.serving("--port", port):
            assert (await use(editor, "memory_search", query="approved"))["hits"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_tls(fresh, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    secret = fresh.token("t")
    with fresh.serving("--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.pem") as url:
        assert post(f"{url}/mcp", secret, verify=ssl.create_default_context(cafile=tmp_path / "ca.pem")).is_success
        usage = ["usage", "--url", url, "--token", secret]
        assert "certificate" in fresh.fail(*usage)
        assert "No model calls" in fresh.run(*usage, env={"SSL_CERT_FILE": str(tmp_path / "ca.pem")}).stdout
    assert "Cannot load the TLS certificate" in fresh.fail("serve", "--port", "0", "--tls-cert", tmp_path / "ca.pem")


async def test_serve_takes_over_and_editors_go_on(fresh):
    async with fresh.editor(mode="legacy") as editor:
        job = await use(editor, "shell", command="sleep 2; echo finished", background=True)
        on_demand = fresh.status()["pid"]
        with fresh.serving() as url:
            await until(lambda: not is_alive(on_demand))
            assert (await use(editor, "task", id=job["task"], action="wait"))["output"] == "finished\n"
            assert fresh.status()["url"] == url
            assert "already runs" in fresh.fail("serve", "--port", "0")
        assert (await use(editor, "shell", command="echo still here"))["output"] == "still here\n"


def test_a_taken_port_leaves_the_running_daemon_alone(fresh):
    fresh.call("shell", command="true")
    pid = fresh.status()["pid"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another" in fresh.fail("serve", "--port", taken.getsockname()[1])
    assert fresh.status()["pid"] == pid


async def test_a_reading_token_gets_no_key_from_a_running_command_and_undoes_nothing(url, herma, model):
    key = "sk-0a1b2c3d4e5f6a7b8c9d0e1f"
    herma.use_model(model, provider=f'api_key = "{key}"')
    model.script(says("kept"))
    herma.ask("--conversation", "mine", "precious")
    job = herma.call("shell", command=f"echo {key}; sleep 30", background=True)["task"]
    await until(lambda: herma.call("task", id=job)["output"])
    secret = herma.token("onlooker", "read,chat")
    async with remote(url, secret) as client:
        assert (await use(client, "task", id=job))["output"] == "[secret]\n"
        assert key not in (await client.read_resource(f"herma://tasks/{job}")).contents[0].text
    herma.call("task", id=job, action="cancel")
    undo = ["call", "conversation_undo", '{"conversation": "mine"}', "--url", url, "--token", secret]
    assert "`write` scope" in herma.fail(*undo)
