"""The outbox: webhooks, chats as a bridge would fetch them, and the inbox."""

import json
import threading
import time

from support.herma import refusal, until, use
from support.jobs import add, alter, ended, run_once, told
from support.memory import files_holding, save
from support.model import calls, says

TELEGRAM = '[gateway.telegram]\ntoken = "123:abc"'


async def last_run(editor, job):
    return (await use(editor, "cron_list", id=job))["runs"][0]


async def test_after_a_502_only_the_send_is_retried_under_the_same_id(editor, herma, receiver):
    seen = threading.Event()
    receiver.script.extend([(502, {}), lambda: seen.wait(60) and (200, {})])
    job = await add(editor, command="echo ran >> log; echo 42", deliver=receiver.url, name="answer")
    await run_once(herma, editor, job)
    await until(lambda: herma.rows("SELECT 1 FROM outbox WHERE job = ? AND error != ''", job))
    run = await last_run(editor, job)
    assert (run["state"], run["error"]) == ("done", "HTTP 502") and run["delivery"] != "delivered"
    seen.set()
    await until(lambda: herma.rows("SELECT 1 FROM outbox WHERE job = ? AND state = 'delivered'", job))
    first, second = receiver.requests
    assert first["key"] == second["key"] == second["id"] and (second["text"], second["title"]) == ("42", "answer")
    assert (herma.project / "log").read_text() == "ran\n"
    views = [(await editor.read_resource(f"herma://{each}")).contents[0].text for each in ("jobs", "outbox")]
    shown = json.dumps([views, await use(editor, "cron_list", id=job), herma.rows("SELECT * FROM entries")])
    assert "s3cret" not in shown and "/[secret]" in shown


async def test_a_webhook_keeps_its_order_through_a_retry_after(editor, receiver):
    receiver.script.append((429, {"Retry-After": "2"}))
    for text in "abc":
        await use(editor, "send_message", text=text, to=receiver.url)
    await until(lambda: len(receiver.requests) == 4)
    assert receiver.texts == list("aabc") and receiver.requests[1]["at"] - receiver.requests[0]["at"] >= 2


async def test_a_redirect_is_not_followed_and_the_message_goes_to_the_inbox(editor, herma, receiver):
    receiver.script.append((307, {"Location": f"{receiver.url}/elsewhere"}))
    key = (await use(editor, "send_message", text="Keep me", to=receiver.url))["id"]
    await until(lambda: herma.rows("SELECT 1 FROM outbox WHERE key = ? AND state = 'failed'", key))
    ((text,),) = herma.rows("SELECT text FROM outbox WHERE platform = 'inbox' AND instr(text, 'Keep me')")
    assert "redirect" in text and "s3cret" not in text and len(receiver.requests) == 1


async def test_a_bridge_gets_one_message_of_each_chat_and_only_its_word_delivers_it(editor, herma, model):
    herma.use_model(model, rest=TELEGRAM)
    job = await add(editor, text="1. Ships\n2. Shoes", deliver="telegram:1")
    await run_once(herma, editor, job)
    for text, chat in (("later", "telegram:1"), ("other", "telegram:2:77")):
        await use(editor, "send_message", text=text, to=chat)
    digest, other = herma.call("outbox_pull", platform="telegram")["messages"]
    assert (digest["target"], other["target"]) == ("telegram:1", "telegram:2:77")
    assert not digest["title"] and not herma.call("outbox_pull", platform="telegram")["messages"]

    refused = time.time()
    herma.call("outbox_ack", platform="telegram", id=digest["id"], error="502", retry_after=1, parts_sent=1)
    assert (run := await last_run(editor, job))["state"] == "done" and run["delivery"] == "pending"
    (again,) = herma.call("outbox_pull", platform="telegram", wait=20)["messages"]
    assert (again["id"], again["parts_sent"], again["attempts"]) == (digest["id"], 1, 2) and time.time() > refused + 1
    herma.call("outbox_ack", platform="telegram", id=digest["id"], conversation="phone")
    assert (await last_run(editor, job))["delivery"] == "delivered"
    assert [each["text"] for each in herma.call("outbox_pull", platform="telegram")["messages"]] == ["later"]
    assert "not a chat platform" in herma.fail("call", "outbox_pull", '{"platform": "webhook"}')
    assert "no tool" in await refusal(editor, "outbox_pull", platform="telegram")

    model.script(says("Shoes are..."))
    herma.ask("--conversation", "phone", "More on item two")
    assert "2. Shoes" in model.requests[0].last


async def test_a_reply_in_the_conversation_that_asked_has_the_result_once(editor, herma, model):
    model.script(calls(("cron_add", {"when": "in 1 second", "text": "1. Ships 2. Shoes"})), says("Set."))
    await use(editor, "chat", message="Send me the digest", conversation="desk")
    await ended(herma, herma.rows("SELECT id FROM jobs")[0][0])
    model.script(says("Shoes are..."), says("Bye."))
    replied = await use(editor, "chat", message="More on item two", conversation="desk")
    await use(editor, "chat", message="Thanks", conversation="desk")
    assert "2. Shoes" in model.requests[2].last and "2. Shoes" in replied["note"]
    assert f"from the job `{herma.rows('SELECT id FROM jobs')[0][0]}`" in replied["note"]
    assert "Herma sent" not in model.requests[3].last


def test_a_message_that_no_bridge_confirms_comes_again_and_the_doctor_sees_it(herma):
    herma.configure('[gateway.discord]\ntoken = "abc"')
    key = herma.call("send_message", text="Hello", to="discord:1")["id"]
    herma.call("outbox_pull", platform="discord")
    alter(herma, "UPDATE outbox SET time = time - 700, next_try = next_try - 700 WHERE key = ?", key)
    assert "Messages wait for discord:1" in herma.run("doctor", check=False).stdout
    assert [each["id"] for each in herma.call("outbox_pull", platform="discord")["messages"]] == [key]


async def test_forgetting_reaches_results_messages_and_the_prompts_that_quote_them(editor, herma, model):
    fact = await save(editor, "The vault phrase is quokkaberry")
    teller = await add(editor, prompt="Tell me a secret")
    reminder = await add(editor, text="Mind: The vault phrase is quokkaberry")
    model.script(says("The vault phrase is quokkaberry."), says("The wombat is awake."), says("NO_NEWS"))
    for job in (reminder, teller, teller, teller):
        await run_once(herma, editor, job)
    await use(editor, "memory_forget", id=fact)
    assert not files_holding(herma, "quokkaberry") and files_holding(herma, "wombat")
    assert (await use(editor, "cron_list", id=reminder))["jobs"][0]["state"] == "paused"
    assert herma.rows("SELECT 1 FROM outbox WHERE instr(text, ?)", f"{reminder} is now paused")
    await use(editor, "memory_forget", id=(await use(editor, "cron_list", id=teller))["runs"][1]["conversation"])
    assert not files_holding(herma, "wombat") and told(herma, teller) == ["[forgotten]."]
