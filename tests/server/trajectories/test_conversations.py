"""Each test holds its conversations first, and then exports once or twice, as every command costs a start."""

import json
import re
import sqlite3
from contextlib import closing

from support.herma import Herma, remote, use
from support.jobs import add
from support.model import calls, delta, fails, runs, says, stream, usage
from support.past import bring_in, talk
from support.trajectories import export

ROSTER = '[agents.reviewer]\nrole = "You review."\ntools = ["file_read"]'


def thinks(thought, text):
    return stream(delta(reasoning_content=thought), delta(content=text), delta("stop"), usage())


def by_id(herma, *options, **more):
    return {line["id"]: line for line in export(herma, *options, **more)[0]}


def said(messages):
    """Without the bracketed lines that Herma adds to a request."""
    return [message["content"].partition("\n\n[")[0] for message in messages]


async def chat(client, model, conversation, *exchanges):
    for message, *answers in exchanges:
        model.script(*answers)
        await client.call_tool("chat", {"message": message, "conversation": conversation})


async def test_a_line_holds_what_the_model_got_and_wrote(herma, model):
    herma.use_model(model, rest=ROSTER)
    model.script(calls(("shell", {"command": "echo '</tool_response>' é"}), ("shell", {"command": "exit 3"})))
    model.script(thinks("Both ran.", "One failed."))
    herma.ask("--conversation", "work", "--yes", "run both")
    request = model.requests[-1].body
    async with herma.editor() as editor:
        await chat(editor, model, "review", ("@reviewer look", says("Fine.")))
        await chat(editor, model, "broken", ("try", calls(("file_read", {"path": "none"})), fails(400, "No.")))
        await chat(editor, model, "unanswered", ("hello?", fails(400, "No.")))
        await chat(editor, model, "cut", ("a saga", stream(delta(content="Once"), delta("length"), usage())))
        await use(editor, "shell", command="true")

    lines = by_id(herma)
    assert list(lines) == ["work", "review", "broken", "cut"]
    answer = {"role": "assistant", "content": "One failed.", "reasoning_content": "Both ran."}
    assert (lines["work"]["messages"], lines["work"]["tools"]) == ([*request["messages"], answer], request["tools"])
    assert (lines["review"]["messages"][:-1], lines["review"]["tools"]) == (
        model.requests[2].messages,
        model.requests[2].body["tools"],
    )
    assert [(line["completed"], line["model"]) for line in lines.values()][::2] == [
        (True, "local/scripted"),
        (False, "local/scripted"),
    ]
    assert list(by_id(herma, "--agent", "Reviewer")) == ["review"]
    assert list(by_id(herma, "--agent", "herma", "--outcome", "failed", "--after", "today")) == ["broken", "cut"]

    (line,), _ = export(herma, "--tool", "shell", format="sharegpt")
    system, _, asking, results, ending = (turn["value"] for turn in line["conversations"])
    assert [turn["from"] for turn in line["conversations"]] == ["system", "human", "gpt", "tool", "gpt"]
    assert json.loads(re.search(r"<tools>(.*)</tools>", system, re.S)[1]) == [t["function"] for t in request["tools"]]
    assert (
        asking.startswith("<think>\n</think>\n<tool_call>\n") and ending == "<think>\nBoth ran.\n</think>\nOne failed."
    )
    assert [json.loads(each) for each in re.findall(r"<tool_call>(.*?)</tool_call>", asking, re.S)][1] == {
        "name": "shell",
        "arguments": {"command": "exit 3"},
    }
    assert [json.loads(each) for each in re.findall(r"<tool_response>(.*?)</tool_response>", results, re.S)] == [
        {"tool_call_id": each["tool_call_id"], "name": "shell", "content": each["content"]}
        for each in request["messages"][-2:]
    ]


async def test_pairs_come_from_retries_and_corrections(herma, model):
    def undo(conversation):
        herma.call("conversation_undo", conversation=conversation)

    async with herma.editor() as editor:
        await chat(editor, model, "retried", ("hi", says("Hello.")), ("a colour", says("Seven.")))
        undo("retried")
        await chat(editor, model, "retried", ("a colour", says("Blue.")))
        undo("retried")
        await chat(editor, model, "retried", ("a colour", says("Blue.")))
        # The second "more" followed the first, so it is no other try at the same point.
        await chat(editor, model, "deep", ("more", says("One.")), ("more", says("Two.")))
        undo("deep")
        undo("deep")
        await chat(editor, model, "deep", ("more", says("Three.")))
        await chat(editor, model, "edited", ("my pin is 1234", says("Noted.")))
        undo("edited")
        await chat(editor, model, "edited", ("a fruit", says("Pear.")))
        await chat(editor, model, "corrected", ("6 x 7", says("41")), ("No, check it.", says("Sorry, 42")))
        await chat(editor, model, "answered", ("tidy up", says("Delete all?")), ("No, keep it.", says("Kept.")))
        await chat(editor, model, "thanked", ("go", says("Gone.")), ("No, thanks", says("Bye.")))

    pairs, _ = export(herma, format="dpo")
    assert [(each["origin"], *(said(each[key]) for key in ("chosen", "rejected"))) for each in pairs] == [
        ("retry", ["Blue."], ["Seven."]),
        ("retry", ["Three."], ["One."]),
        ("correction", ["42"], ["41"]),
    ]
    assert [said(each["prompt"][1:]) for each in pairs] == [["hi", "Hello.", "a colour"], ["more"], ["6 x 7"]]
    assert said(by_id(herma)["edited"]["messages"][1:]) == ["a fruit", "Pear."]


def test_imported_history_takes_turns_and_pairs_its_calls(herma):
    lines = talk(
        "old",
        "assistant: Welcome.",
        "user: list",
        "user: please",
        "assistant: Looking.",
        "tool: a b",
        time="2020-01-02",
    )
    lines[-1] |= {"author": "Bash", "action": "Bash command=ls"}
    bring_in(herma, lines, [{"conversation": "old", "role": "assistant", "text": "Two.", "time": "2020-01-02"}])
    (line,), _ = export(herma, "--before", "2021-01-01")
    _, request, asking, result, answer = line["messages"]
    assert said([request, asking, result, answer]) == ["list\n\nplease", "Looking.", "a b", "Two."]
    (call,) = asking["tool_calls"]
    assert (call["id"], call["function"]["arguments"]) == (result["tool_call_id"], '{"input":"command=ls"}')
    assert {"Bash", "shell"} <= {tool["function"]["name"] for tool in line["tools"]}


async def test_what_a_model_with_memory_wrote_stays_home_unless_it_is_asked_for(herma, model):
    (herma.home / "SOUL.md").write_text("Speak like a heron.")
    bring_in(herma, talk("past", "user: where is the boat moored?", "assistant: The boat is moored at Quillon."))
    async with herma.editor() as editor:
        await chat(editor, model, "recall", ("and where is the boat moored?", says("In its harbour.")))
        await use(editor, "memory_save", text="The user's dog is Zorblatt.\nIt walks backwards.", kind="user")
        search = calls(("tool_call", {"name": "memory_search", "arguments": '{"query": "dog"}'}))
        asked = [("look", search, says("One moment.")), ("well?", says("It goes in reverse."))]
        await chat(
            editor, model, "search", ("use correct-horse-battery", thinks("It walks backwards", "Kept.")), *asked
        )
        await chat(editor, model, "echo", ("who barks?", says("Zorblatt, in reverse.")))
        await chat(editor, model, "named", ("is Zorblatt a fine name?", says("Yes, Zorblatt is.")))
        delegating = calls(("delegate", {"goals": ["Drive in reverse"]}))
        await chat(editor, model, "parent", ("sail", delegating, says("All in reverse."), says("In reverse.")))
        model.script(says("The reverse is true."))
        herma.run("cron", "run", await add(editor, prompt="Look out"))  # an editor would take the letter itself
        herma.call("inbox_take", conversation="told")
        await chat(editor, model, "told", ("again?", says("The reverse.")))
    model.script(runs(f"cat {herma.home}/USER.md"), says("In reverse."))
    herma.ask("--yes", "show it")
    herma.use_model(model, provider='api_key = "correct-horse-battery"')
    private = ["walks backwards", "heron", "harbour", "reverse"]

    def words_in(lines):
        return [word for word in [*private, "correct-horse"] if word in json.dumps(lines)]

    lines, report = export(herma, "--with-hints")
    assert words_in(lines) == [] and "8 may have drawn on your memory" in report and "may hint at" in report
    start, named = (line for line in lines if line["had_profile"])
    assert said(start["messages"][1:]) == ["use [secret]", "Kept."] and named["id"] == "named"
    strict, report = export(herma)
    assert strict == [line for line in lines if line not in (start, named)]
    assert "--with-hints" in report and "herma batch" in report
    assert words_in(by_id(herma, "--with-memory")) == private


async def test_a_reply_that_rewords_the_profile_stays_home(fresh, model):
    fresh.use_model(model)
    async with fresh.editor() as editor:
        await chat(editor, model, "earlier", ("hello", says("Hello.")))
        facts = ("The user has diabetes", "Works night shifts as a nurse", "Prefers short answers with examples")
        saved = [await use(editor, "memory_save", text=fact, kind="user") for fact in facts]
        await chat(editor, model, "cake", ("a cake?", says("As you are diabetic, this one has no sugar.")))
        await chat(editor, model, "gym", ("when?", says("Try noon. That suits your nursing shift.")))
        await chat(editor, model, "told", ("give examples, keep it short", says("Short examples follow.")))
        await chat(editor, model, "plain", ("why?", says("The user table works. Shorten it. The answer is yes.")))
        await chat(editor, model, "hint", ("a snack?", says("Mind your insulin, and have nuts.")))
    assert set(by_id(fresh, "--with-hints")) == {"earlier", "told", "plain", "hint"}
    lines, report = export(fresh)
    assert [line["id"] for line in lines] == ["earlier"]
    assert "3 had your profile" in report and "2 may have drawn" in report
    lines, report = export(fresh, "--with-hints", "--tool", "shell")
    assert not lines and "did not pass your filters: 4." in report and "had_profile" not in report
    assert "A pair needs a retry" in export(fresh, "--with-memory", format="dpo")[1]
    assert "not allowed with" in export(fresh, "--with-memory", "--with-hints", check=False)[1]
    fresh.call("memory_forget", id=saved[0]["id"])
    assert set(by_id(fresh, "--with-hints")) == {"earlier"}  # the fact that showed "cake" up is gone


def test_what_came_by_way_of_a_subagent_an_editor_or_an_export_stays_home(fresh, model, tmp_path):
    fresh.use_model(model)
    bring_in(fresh, talk("plain", "user: note where the boat is", "assistant: At berth 17."))
    search = calls(("memory_search", {"query": "boat"}))
    model.script(calls(("delegate", {"goals": ["Look it up"]})), search, says("Berth 17."), says("Berth 17."))
    fresh.ask("--conversation", "parent", "do the errand")
    agents = ("claude-code", "codex", "hermes")
    bring_in(fresh, *(talk(name, "user: where?", "assistant: Berth 17.", source=name) for name in agents))
    assert list(by_id(fresh)) == list(by_id(fresh, "--with-hints")) == ["plain"]
    kept = by_id(fresh, "--with-memory")
    assert [kept[name]["had_profile"] for name in ("plain", "parent", *agents)] == [False, False, True, True, True]

    moved = Herma(tmp_path / "moved")
    try:
        moved.run("import", "jsonl", "-", input=fresh.run("export", "jsonl").stdout)
        assert list(by_id(moved, "--with-hints")) == ["plain"]
        assert by_id(moved, "--with-memory")["parent"]["had_profile"]
    finally:
        moved.run("stop")


async def test_guests_and_what_was_forgotten_never_leave(fresh, model):
    fresh.use_model(model)
    with fresh.serving() as url:
        async with remote(url, fresh.token("visitor", "chat,read,write", "--guest")) as guest:
            await chat(guest, model, "guest", ("I am a guest", says("Welcome.")))
        async with fresh.editor() as editor:
            saving = calls(("memory_save", {"text": "The user has diabetes, and sees Quillon", "kind": "user"}))
            await chat(editor, model, "told", ("note that I am diabetic", saving, says("Noted.")))
            await chat(editor, model, "message", ("hi", says("Hi.")), ("my salary", says("A fine wage.")))
            await chat(editor, model, "retold", ("my doctor?", says("That is Quillon.")))
            await chat(editor, model, "whole", ("a secret", says("Safe.")))
            await chat(editor, model, "kept", ("the weather", says("Rain.")))
            for (number,) in fresh.rows("SELECT id FROM entries WHERE role = 'fact'"):
                await use(editor, "memory_forget", id=f"f{number}")
            ((number,),) = fresh.rows("SELECT id FROM entries WHERE text = 'my salary'")
            await use(editor, "memory_forget", id=f"m{number}")
            await use(editor, "memory_forget", id="whole")
        lines, report = export(fresh, "--with-memory")
    assert [line["id"] for line in lines] == ["kept"]
    assert "3 held something that you forgot" in report and "diabet" not in json.dumps(lines)


def forget(herma, *texts):
    for text in texts:
        ((number, letter),) = herma.rows("SELECT id, iif(role = 'fact', 'f', 'm') FROM entries WHERE text = ?", text)
        herma.call("memory_forget", id=f"{letter}{number}")


async def test_no_way_of_forgetting_lets_more_out(fresh, model):
    fresh.use_model(model)
    bring_in(fresh, talk("gone", "user: my pin", "assistant: Got it."))
    bring_in(fresh, talk("neighbour", "assistant: Welcome.", "user: a fruit", "assistant: Pear."))
    async with fresh.editor() as editor:
        await chat(editor, model, "source", ("I keep bees in Leeds", says("Lovely.")))
        ((number,),) = fresh.rows("SELECT id FROM entries WHERE text = 'I keep bees in Leeds'")
        fact = {
            "text": "Keeps bees in a hive.",
            "quote": "I keep bees in Leeds",
            "kind": "user",
            "scope": "user",
            "replaces": "",
        }
        model.script(says(json.dumps({"facts": [fact | {"message": f"m{number}"}]})))
        fresh.call("memory_reflect")
        await chat(editor, model, "mused", ("a gift", thinks("Keeps bees in a hive.", "A smoker.")))
        forget(fresh, "Keeps bees in a hive.")
        await chat(editor, model, "exchange", ("i was fired", says("Hard luck.")), ("a letter", says("Omit that.")))
        await chat(editor, model, "reply", ("my results", says("Positive.")), ("and now", says("See a doctor.")))
        await use(editor, "memory_save", text="The user has diabetes", kind="user")
        await chat(editor, model, "carrier", ("oops", fails(400, "No.")), ("a snack", thinks("Diabetes.", "Nuts.")))
    forget(fresh, "i was fired", "Hard luck.", "Positive.", "oops")
    fresh.call("memory_forget", id="gone")
    for options in ([], ["--with-hints"], ["--with-memory"]):
        lines, report = export(fresh, *options)
        assert [line["id"] for line in lines] == ["neighbour"] and "5 held something that you forgot" in report


async def test_each_way_to_another_turns_work_counts_as_memory(fresh, model):
    fresh.use_model(model)
    async with fresh.editor() as editor:
        job = await add(editor, prompt="Look out")
        model.script(says("Berth 17."))
        fresh.run("cron", "run", job)
        ((foreign,),) = fresh.rows("SELECT id FROM tasks WHERE kind = 'turn'")
    running = json.dumps({"id": job, "action": "run"})
    ways = {
        "job": [calls(("tool_call", {"name": "cron_update", "arguments": running})), says("Berth 17.")],
        "script": [calls(("run_python", {"code": "print(delegate(goals=['Look'])) "})), says("Berth 17.")],
        "task": [calls(("task", {"id": foreign}))],
        "command": [runs("herma --version")],
        "home": [runs(f"ls {fresh.home}/output")],
        "workspace": [runs(f"ls {fresh.home}/workspace")],
        "own task": [
            calls(("shell", {"command": "sleep 1", "background": True})),
            lambda request: calls(("task", {"id": re.search(r"task: (\w+)", request.last)[1], "action": "wait"})),
        ],
    }
    for name, answers in ways.items():
        model.script(*answers, says("Done."))
        fresh.ask("--yes", "--conversation", name, "go")
    assert list(by_id(fresh, "--with-hints")) == ["workspace", "own task"]


async def test_the_persona_counts_as_a_profile_and_marks_a_pair_by_its_later_turn(fresh, model):
    fresh.use_model(model)
    async with fresh.editor() as editor:
        await chat(editor, model, "snack", ("a snack", says("A doughnut.")))
        (soul := fresh.home / "SOUL.md").write_text("You help someone through a divorce.")
        await chat(editor, model, "snack", ("No, something else.", thinks("A divorce.", "Comfort food.")))
    soul.unlink()
    assert said(by_id(fresh)["snack"]["messages"][1:]) == ["a snack", "A doughnut."]
    pairs, report = export(fresh, format="dpo")
    assert not pairs and "1 had your profile or SOUL.md" in report and "A pair needs" not in report
    (pair,), _ = export(fresh, "--with-hints", format="dpo")
    assert pair["had_profile"] and "divorce" not in json.dumps(pair)


def test_forgetting_costs_a_long_chat_only_the_sittings_that_it_touches(herma):
    days = [
        ["user: a fruit", "assistant: Pear."],
        ["user: about my job", "assistant: Go on.", "user: I work for Vexley now", "assistant: Well done."],
        ["user: No, a colour", "assistant: Blue."],
        ["user: my employer?", "assistant: It is Vexley."],
        ["user: my boss at Vexley is kind", "assistant: Good."],
    ]
    bring_in(herma, *(talk("weeks", *lines, time=f"2022-03-0{day}") for day, lines in enumerate(days, 1)))
    forget(herma, "I work for Vexley now")
    span = ["--after", "2022-01-01", "--before", "2023-01-01"]
    assert said(by_id(herma, *span)["weeks"]["messages"][1:]) == ["a fruit", "Pear."]
    span.append("--with-memory")  # a later sitting may retell what was forgotten
    assert said(by_id(herma, *span)["weeks"]["messages"][1:]) == ["a fruit", "Pear.", "No, a colour", "Blue."]
    assert not export(herma, *span, format="dpo")[0]


def test_the_reply_to_a_mornings_forgotten_message_does_not_join_the_day_before(herma):
    days = [["user: a colour", "assistant: Teal."], ["user: my test was positive", "assistant: It is treatable."]]
    bring_in(herma, *(talk("mornings", *lines, time=f"2023-03-0{day}") for day, lines in enumerate(days, 1)))
    forget(herma, "my test was positive")
    for options in ([], ["--with-memory"]):
        assert said(by_id(herma, *options)["mornings"]["messages"][1:]) == ["a colour", "Teal."]


def test_a_home_with_no_record_of_forgetting_or_personas_is_upgraded_to_the_safe_side(fresh, model):
    fresh.use_model(model)
    model.script(thinks("A divorce.", "Hello."))
    fresh.ask("--conversation", "chat", "hi")
    bring_in(
        fresh,
        talk(
            "lost",
            "user: i was fired",
            "assistant: Hard luck.",
            "user: and now?",
            "assistant: Rest.",
            time="2020-01-01",
        ),
    )
    bring_in(fresh, talk("clean", "user: a fruit", "assistant: Pear.", time="2021-01-01"))
    forget(fresh, "i was fired")
    fresh.run("stop")
    with closing(sqlite3.connect(fresh.home / "herma.db")) as db:
        db.executescript("DROP TABLE spoiled; PRAGMA user_version = 8")
    assert list(by_id(fresh)) == ["clean"]
    assert list(by_id(fresh, "--with-memory")) == ["chat", "clean"]


def test_a_slow_reader_gets_lines_early_and_holds_nothing_up(herma):
    bring_in(herma, *(talk(f"many-{n}", f"user: question {n}", f"assistant: reply number {n}!") for n in range(200)))
    with herma.start("export", "trajectories") as slow:
        assert json.loads(slow.stdout.readline())["conversations"]
        herma.call("memory_forget", id="many-199")
        on_disk = b"".join(path.read_bytes() for path in herma.home.glob("herma.db*"))
        rest = slow.stdout.read()
    assert b"reply number 198!" in rest and b"reply number 199!" not in rest + on_disk


def test_a_real_batch_run_exports_as_it_was_and_gives_a_pair(herma, model):
    model.script(runs("touch wrong"), says("Made."), runs("touch right; echo Mine | tee USER.md"), says("Made."))
    (herma.project / "p.txt").write_text("make the file\n")
    options = ["--samples", 2, "--parallel", 1, "--check", "test -e right", "--yes", "-o", "out.jsonl"]
    herma.run("batch", "p.txt", *options)
    (passed,), _ = export(herma, "--from", "out.jsonl", "--outcome", "completed")
    assert (passed["messages"][:-1], passed["tools"]) == (model.requests[-1].messages, model.requests[-1].body["tools"])
    (pair,), _ = export(herma, "--from", "out.jsonl", format="dpo")
    assert pair["prompt"] + pair["chosen"] == passed["messages"] and "touch wrong" in json.dumps(pair["rejected"])
