"""Other MCP servers' tools, behind `tool_search` and `tool_call`."""

import json
import os
import re
import signal

import pytest
from PIL import Image

from support.crew import by_goal, requests_of
from support.herma import Person, is_alive, refusal, remote, use, wait_until
from support.model import calls, says
from support.plugins import mounted, rare


@pytest.fixture
def shop(herma, model):
    herma.use_model(model, rest=mounted("many") + '[plugins.gone]\ncommand = "no-such-program"')
    herma.run("plugin", "list", "--check")
    return herma


def test_two_hundred_tools_add_little_and_can_be_found(herma, model):
    model.script(
        says("Hello"),
        calls(("tool_search", {"query": "remove a coupon"})),
        rare("shop__delete_coupon", text="x"),
        says("Gone"),
    )
    herma.run("plugin", "list")
    herma.ask("hi")
    herma.use_model(model, rest=mounted("many"))
    assert "204" in herma.run("plugin", "list", "--check").stdout
    herma.ask("--yes", "hi")
    assert 0 < len(model.requests[1].raw) - len(model.requests[0].raw) < 1000
    assert "Plugins, through tool_search: shop" in model.requests[1].last
    assert (
        model.requests[2].last.startswith("tools:\n- name: shop__delete_coupon") and len(model.requests[2].last) < 2500
    )
    assert model.requests[3].last == "outside: plugin shop\ntext: x"
    for query, name in {
        "download invoices": "export_invoice",
        "find the recipe": "search_recipe",
        "shop__say": "say",
    }.items():
        assert herma.call("tool_search", query=query)["tools"][0]["name"] == f"shop__{name}"
    assert herma.call("tool_search", query="shop__*")["others"].count("shop__") == 204


def test_tools_whose_names_differ_only_in_punctuation_stay_apart(herma, model):
    herma.use_model(model, rest=mounted("alike"))
    herma.run("plugin", "list", "--check")
    names = set(re.findall(r"shop__a_b\w*", str(herma.call("tool_search", query="shop__*"))))
    assert {herma.call(name)["text"] for name in names} == {"a_b", "a-b", "a.b"}
    assert herma.call("shop__a_b")["text"] == "a_b"


async def test_an_editor_calls_them_and_its_list_stays_the_same(shop):
    Image.new("RGB", (8, 8)).save(picture := shop.project / "cake.png", dpi=(72, 72))
    picture.write_bytes(picture.read_bytes().replace(b"pHYs\0", b"pHYs\1"))  # a wrong checksum, which browsers let pass
    async with shop.editor() as editor:
        assert not [tool for tool in (await editor.list_tools()).tools if "__" in tool.name]
        assert (await use(editor, "tool_call", name="shop__place_order", arguments={"item": "tea"}))[
            "text"
        ] == "ordered tea"
        assert (await use(editor, "shop__place_order", item="cake"))["text"] == 'Ordered.\n{"orders": [{"id": 7041}]}'
        assert "out of stock" in await refusal(editor, "shop__place_order", item="unicorn")
        assert (await editor.call_tool("shop__place_order", {"item": str(picture)})).content[1].type == "image"
        long = await use(editor, "shop__say", text="abcd", times=2500)
        task, offset = long["note"].split('"')[1], len(long["text"])
        rest = await use(editor, "task", id=task, offset=offset)
        assert (long["text"] + rest["output"], rest["outside"]) == ("abcd" * 2500, "plugin shop")


async def test_the_planner_its_subagents_and_its_scripts_are_under_the_same_policy(shop, model):
    script = calls(("run_python", {"code": "print(shop__place_order(item='jam').text)"}))
    child = [rare("shop__say", text="hi"), rare("shop__place_order", item="tea")]
    by_goal(model, parent=[calls(("delegate", {"goals": ["child"]})), script], child=child)
    async with shop.editor(elicitation_callback=(person := Person(allow=True))) as editor:
        await use(editor, "chat", message="parent")
    assert [question for question in person.questions if "plugin shop?" in question] == [
        f'Call place-order of the plugin shop?\n{{"item": "{item}"}}' for item in ("tea", "jam")
    ]
    assert "ordered jam\n" in requests_of(model, "parent")[-1].last
    shop.ask("child")
    assert "Denied" in model.requests[-1].last


async def test_a_token_needs_exec(shop):
    token = shop.token("no-exec", "read,write,chat,cron")
    with shop.serving() as url:
        async with remote(url, token) as client:
            assert "`exec` scope" in await refusal(client, "shop__say", text="hi")
            assert "shop" not in str(await use(client, "tool_search", query="repeat a text"))


def test_a_dead_plugin_breaks_nothing_and_is_started_again(shop):
    problems = {each["name"]: each["problem"] for each in json.loads(shop.run("plugin", "list", "--json").stdout)}
    assert "No such file" in problems["gone"] and problems["shop"] == ""
    assert "may or may not" in shop.fail("call", "shop__place_order", '{"item": "crash"}')
    os.kill(int(shop.call("shop__variable", name="pid")["text"]), signal.SIGKILL)
    pid = int(shop.call("shop__variable", name="pid")["text"])
    shop.kill()
    wait_until(lambda: not is_alive(pid))
    assert shop.call("tool_search", query="buy")["tools"][0]["name"] == "shop__place_order"


def test_a_result_and_a_log_are_bounded(shop):
    task = shop.call("shop__say", text="abcd", times=500_001)["note"].split('"')[1]
    assert shop.call("task", id=task, offset=1_999_998)["output"] == "cd\n[4 more characters]"
    os.truncate(log := shop.home / "logs/plugin-shop.log", 2**21)
    wait_until(lambda: log.stat().st_size < 2**20)


async def test_a_slow_call_becomes_a_task(herma, model):
    herma.use_model(model, rest=mounted("many") + "[limits]\ncall_seconds = 0.2")
    herma.run("plugin", "list", "--check")
    Image.new("RGB", (8, 8)).save(picture := herma.project / "cake.png")
    task, drawing = (herma.call("shop__place_order", item=each, seconds=2)["task"] for each in ("tea", str(picture)))
    wait_until(lambda: herma.call("task", id=task, action="wait")["output"] == "ordered tea")
    wait_until(lambda: herma.call("task", id=drawing, action="wait")["state"] == "done")
    async with herma.editor() as editor:
        assert (await editor.call_tool("task", {"id": drawing})).content[1].type == "image"
