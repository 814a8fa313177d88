import json

import pytest

from support.crew import by_goal, requests_of, tools_of
from support.herma import refusal, remote, until, use
from support.model import Gate, calls, runs, says

pytestmark = pytest.mark.anyio

CODER = {"name": "Coder", "role": "You mend café tills.", "model": "big", "skills": ["a", "b"], "backend": "local"}
REVIEWER = '[agents.code_reviewer]\nrole = "You find faults."\nmodel = "local/sharp"\ntools = ["file_read"]'


@pytest.fixture
def roster(herma, model):
    herma.use_model(model, rest=REVIEWER)
    model.otherwise = says("ok")
    (path := herma.home / "roster.json").write_text(json.dumps({"roster": [CODER]}))
    yield path
    path.unlink()


def models_of(model):
    return [request.body["model"] for request in model.requests]


def test_a_mention_holds_for_one_turn_and_a_binding_lasts(herma, model, roster):
    herma.run(input="@coder, hello\nhello\n@media is CSS\n@Code-Reviewer look\n")
    assert models_of(model) == ["big", "scripted", "scripted", "sharp"]
    assert "You mend café tills." in model.requests[0].messages[0]["content"]
    assert tools_of(model.requests[3]) == {"file_read"}
    model.requests.clear()
    herma.ask("--agent", "coder", "--conversation", "bound", "hello")
    herma.run("stop")
    herma.run("--resume", "bound", input="again\n@herma and you?\nback\n")
    herma.call("chat", conversation="bound", agent="herma", message="free")
    herma.call("chat", conversation="bound", message="still")
    herma.run("--agent", "code reviewer", input="hello\n")
    assert models_of(model) == ["big", "big", "scripted", "big", "scripted", "scripted", "sharp"]


def test_the_names_come_at_the_end_of_the_message(herma, model, roster):
    herma.ask("hi")
    assert "Agents for delegate: coder (You mend café tills.); code-reviewer" in model.requests[0].last
    assert "coder" not in json.dumps([model.requests[0].messages[0], model.requests[0].body["tools"]])


def test_agents_hand_work_to_each_other(herma, model, roster):
    handing = [
        calls(("delegate", {"goals": ["review it"], "agent": "code-reviewer"})),
        calls(("delegate", {"goals": "plain"})),
    ]
    by_goal(model, coder=handing, review=[says("Line 3 is wrong.")], plain=[says("ok")])
    herma.call("delegate", goals=["@coder mend it"])
    assert models_of(model) == ["big", "sharp", "big", "big", "big"]
    assert "Line 3 is wrong." in requests_of(model, "coder")[1].last


def test_an_agents_backend_and_tools_widen_nothing(herma, model, roster):
    herma.use_model(
        model, top='backend = "nowhere"', rest='[agents.wide]\ntools = "shell, file_read"\nbackend = "local"'
    )
    by_goal(model, wide=[runs("touch made")])
    assert "denied" in herma.run("ask", "@wide go").stderr
    assert not (herma.project / "made").exists()
    herma.ask("--yes", "@wide go")
    assert (herma.project / "made").exists()
    herma.call("delegate", goals=["@wide go"], tools=["file_read", "memory_search"])
    assert tools_of(model.requests[-1]) == {"file_read"}
    assert "wide has none of these" in herma.fail("call", "delegate", '{"goals": ["@wide go"], "tools": ["file_edit"]}')


async def test_a_message_for_another_agent_does_not_steer_the_one_at_work(herma, model, roster):
    model.script((gate := Gate()).before(says("done")))
    with herma.start("ask", "--conversation", "busy", "@coder work") as asking:
        await until(gate.reached.is_set)
        assert "Coder is still working" in herma.fail("ask", "--conversation", "busy", "@code-reviewer look")
        gate.opened.set()
        assert asking.communicate(timeout=20)[0] == b"done\n"


async def test_the_resource_lists_them_with_their_problems_and_a_token_lends_only_its_own_rights(fresh, model):
    (fresh.project / "team.json").write_text(json.dumps({"roster": [CODER | {"backend": "box"}]}))
    unfit = '[agents.far]\nmodel = "nobody/x"\n[agents.green]\nskills = ["gone"]'
    fresh.use_model(model, top=f'roster = "{fresh.project}/team.json"', rest=unfit)
    with fresh.serving() as url:
        coder, far, green = json.loads(fresh.run("agents", "--json").stdout)
        assert coder.items() >= (CODER | {"backend": "box"}).items()
        assert "no backend 'box'" in coder["problem"]
        assert "'nobody' is not known" in far["problem"] and "no skill 'gone'" in green["problem"]
        assert "@coder" in fresh.run("agents").stdout
        model.script(says("ok"))
        async with remote(url, fresh.token("guest", "read,chat", "--guest")) as client:
            assert (await client.read_resource("herma://agents")).contents[0].text == "[]"
            assert "Only the owner" in await refusal(client, "chat", message="hi", agent="coder")
            await use(client, "chat", message="@coder hi")
        by_goal(model, child=[runs("touch escaped")])
        async with remote(url, fresh.token("talker", "chat")) as client:
            await use(client, "delegate", goals=["child"])
            assert "`exec` scope" in await refusal(client, "delegate", goals=["child"], worktree=True)
        async with remote(url, fresh.token("reader", "read")) as client:
            assert "`chat` scope" in await refusal(client, "delegate", goals=["child"])
    assert b"tills" not in model.requests[0].raw
    assert "needs the `exec` scope" in model.requests[2].last


async def test_roster_files_load_as_people_save_them(herma, roster):
    text = json.dumps({"roster": [CODER]}, indent=2, ensure_ascii=False)
    loose = {"Name": " Coder ", "Role": CODER["role"], "model": "big", "skills": "a, b", "tools": None, "emoji": "x"}
    saved = [
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        ("// our team\n" + text.replace('"local"', '"local",')).encode(),
        json.dumps([loose | {"backend": "local"}]).encode(),
    ]
    async with herma.editor(cache=None) as client:
        for data in saved:
            roster.write_bytes(data)
            listed = json.loads((await client.read_resource("herma://agents")).contents[0].text)
            assert listed[0] == CODER | {"handle": "coder", "tools": None, "problem": "There is no skill 'a'."}


async def test_a_mistake_in_the_roster_is_named_and_stops_only_its_agents(herma, roster):
    mistakes = {
        '{"roster": [\n{"name": "a" "role": "b"}]}': "line 2",
        '{"agents": []}': "holds no list of agents",
        '[{"name": "a"}, {"role": "b"}]': "agent 2 has no `name`",
        '[{"name": "a b"}, {"name": "A_b"}]': "'A_b' is taken",
        '[{"name": "a", "tool": ["shell"]}]': "Did you mean `tools`?",
        '[{"name": "a", "disallowedTools": ["shell"]}]': "Give it `tools`",
        '[{"name": "a", "system_prompt": "Be brief"}]': "Give it `role`",
        '[{"name": "a", "tools": ["shel"]}]': "names 'shel'",
        '[{"name": "a", "skills": {"x": 1}}]': "`skills` is not valid",
        " " * 500_001: "over the limit",
        "[" * 100_000: "not valid JSON",
    }
    async with herma.editor() as client:
        for text, cause in mistakes.items():
            roster.write_text(text)
            assert cause in await refusal(client, "chat", message="@a hi")
        assert (await use(client, "chat", message="hi"))["reply"] == "ok"
    for command in ("status", "doctor"):
        assert "roster.json" in herma.run(command, check=False).stdout


def test_an_accent_may_be_saved_either_way(herma, roster):
    roster.write_text(json.dumps({"roster": [{"name": "Zoe\u0308"}]}))
    assert json.loads(herma.run("agents", "--json").stdout)[0]["handle"] == "zo\u00eb"
