import anyio
import pytest
from mcp import types
from prompt_toolkit.history import FileHistory

from support.herma import Person, refusal, until, use
from support.history import import_records
from support.memory import current_facts, files_holding, found, save
from support.model import Gate, calls, runs, says
from support.past import bring_in, talk

FACT = "The vault phrase is quokkaberry"


@pytest.fixture
def person():
    return Person(allow=True)


@pytest.fixture
async def editor(fresh, model, person):
    fresh.use_model(model)
    model.otherwise = lambda request: says("ok")
    async with fresh.editor(elicitation_callback=person) as editor:
        yield editor


async def chat(editor, message, conversation="main"):
    return await use(editor, "chat", message=message, conversation=conversation)


async def id_of(editor, query, role):
    return (await use(editor, "memory_search", query=query, roles=[role]))["hits"][0]["id"]


def assert_clean_and_valid(request):
    assert b"quokka" not in request.raw
    messages = request.messages[1:]
    assert messages[0]["role"] == "user"
    asked = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    assert asked == [message["tool_call_id"] for message in messages if message["role"] == "tool"]


async def test_a_fact_leaves_every_file_with_its_history_and_its_recall(editor, fresh, model):
    await save(editor, "The shed is green")
    old = await save(editor, "The vault phrase is quokkanut")
    model.script(calls(("memory_save", {"text": FACT, "replaces": old})))
    await chat(editor, f"Remember: {FACT}")
    fact = await id_of(editor, "quokkaberry", "fact")
    looks = calls(("memory_search", {"query": "quokkaberry"}), ("memory_read", {"id": fact}))
    asks = calls(("tool_call", {"name": "memory_ask", "arguments": '{"question": "Is it quokkaberry?"}'}))
    model.script(looks, asks, says("Yes, quokkaberry"), says(f"Found it. {FACT}"))
    await chat(editor, "What is the vault phrase?", "other")
    await use(editor, "shell", command=f"seq 3000; cat {fresh.home}/MEMORY.md; seq 3000")
    assert len(files_holding(fresh, "quokka")) >= 3

    result = await use(editor, "memory_forget", id=fact)
    assert result["facts"] == 2 and "backups" in result["note"]
    assert files_holding(fresh, "quokka") == []
    assert "Nothing in memory" in await refusal(editor, "memory_read", id=old)
    assert current_facts(fresh) == ["The shed is green"]
    for conversation in ("main", "other"):
        await chat(editor, "Go on", conversation)
        assert_clean_and_valid(model.requests[-1])
        assert b"The shed is green" in model.requests[-1].raw


async def test_forgetting_an_old_version_keeps_the_current_one(editor, fresh):
    old = await save(editor, FACT)
    new = await save(editor, "There is no vault", replaces=old)
    await use(editor, "memory_forget", id=old)
    assert files_holding(fresh, "quokka") == []
    assert "note" not in await use(editor, "memory_read", id=new)


async def test_a_message_takes_its_title_task_and_summary_along(editor, fresh, model):
    fresh.use_model(model, provider="context_window = 8000")
    model.script(says("long " * 2000), says("ok", prompt=7500), says("Notes: a quokka came up"))
    for message in (f"{FACT},\n" + "and so on " * 40, "Talk of giraffes", "three"):
        await chat(editor, message)
        FileHistory(fresh.home / "history").store_string(message)  # as the terminal does
    assert b"a quokka came up" in model.requests[-1].raw
    await use(editor, "memory_forget", id=await id_of(editor, "quokkaberry", "user"))
    assert files_holding(fresh, "quokka") == []
    await chat(editor, "four")
    assert_clean_and_valid(model.requests[-1])
    assert "Talk of giraffes" in await found(editor, "giraffes")
    assert list(FileHistory(fresh.home / "history").load_history_strings()) == ["three", "Talk of giraffes"]


async def test_a_command_takes_its_arguments_output_and_approval_along(editor, fresh, model, person):
    model.script(runs("seq 3000; echo quokkaberry; seq 3000; rm -f /nowhere/quokka"))
    await chat(editor, "Run it")
    assert "quokka" in person.questions[0]
    await use(editor, "memory_forget", id=await id_of(editor, "quokkaberry", "tool"))
    assert files_holding(fresh, "quokka") == []
    await chat(editor, "Go on")
    assert_clean_and_valid(model.requests[-1])


async def test_no_kind_of_entry_leaves_its_words_in_the_home(editor, fresh, model):
    async def leaves_nothing(id_or_name):
        await use(editor, "memory_forget", id=id_or_name)
        assert files_holding(fresh, "quokka") == []

    for tool, arguments in (
        ("shell", {"command": "echo quokka; sleep 600", "background": True}),
        ("shell", {"command": f"echo quokka\n{'true; ' * 500}"}),
        ("run_python", {"code": "print('quokka')"}),
        ("run_python", {"code": "print('quokka')\n" + "pass\n" * 500}),
        ("file_write", {"path": "note.txt", "content": "quokka"}),
    ):
        await use(editor, tool, **arguments)
        await leaves_nothing(await id_of(editor, "quokka", "tool"))
    fact = await save(editor, "Our pets\x01:\na quokka")
    model.script(runs(f"cat {fresh.home}/MEMORY.md"))
    await chat(editor, "Show my notes")
    assert "quokka" in model.requests[-1].last
    await leaves_nothing(fact)
    await chat(editor, "My quokka")
    fresh.call("conversation_undo", conversation="main")
    await chat(editor, "My quokka")
    await leaves_nothing(await id_of(editor, "quokka", "user"))
    import_records(fresh, {"conversation": "pets", "title": "The quokka", "text": "Hello"})
    await use(editor, "memory_search", query="quokka")
    await leaves_nothing("pets")


async def test_a_command_takes_its_rule_and_its_shells_variables_along(fresh, model):
    async def always(context, params):
        return types.ElicitResult(action="accept", content={"allow": True, "always": True})

    fresh.use_model(model)
    model.script(runs("mkdir kept"), says("ok"), runs("rm -f 'quokka.txt'"), says("ok"))
    async with fresh.editor(elicitation_callback=always) as editor, fresh.editor() as other:
        await chat(editor, "Make a folder")
        await chat(editor, "Tidy up")
        await use(editor, "shell", command="set -o noclobber; export PHRASE=quokkaberry")
        await use(other, "shell", command="export COLOUR=teal")
        assert "quokka" in fresh.run("rule", "list").stdout
        assert any(name.startswith("shell-") for name in files_holding(fresh, "quokkaberry"))
        await use(editor, "memory_forget", id=await id_of(editor, "rm quokka.txt", "tool"))
        result = await use(editor, "memory_forget", id=await id_of(editor, "quokkaberry", "tool"))
        assert "shell that had it was reset" in result["note"]
        assert files_holding(fresh, "quokka") == []
        assert (await use(editor, "shell", command='echo "[$PHRASE]"'))["output"] == "[]\n"
        assert (await use(other, "shell", command="echo $COLOUR"))["output"] == "teal\n"
    assert fresh.rows("SELECT subject FROM rules") == [("mkdir",)]


async def test_every_message_of_a_long_conversation_leaves_those_that_recalled_it(editor, fresh, model):
    filler = (f"user: A long and idle remark, number {number} of many" for number in range(80))
    bring_in(fresh, talk("long", *filler, "user: Our marsupial is Bob the quokka"))
    model.script(says("You said: Our marsupial is Bob the quokka"))
    await chat(editor, "Which marsupial is Bob?")
    assert "quokka" in model.requests[0].last
    await use(editor, "memory_forget", id="long")
    assert files_holding(fresh, "quokka") == []


async def test_a_conversation_is_forgotten_by_name(editor, fresh, model, person):
    model.script(runs("seq 3000; echo quokkaberry"), says("A quokka, indeed"))
    await chat(editor, FACT, "private")
    model.script(calls(("memory_search", {"query": "vault phrase"})), calls(("memory_forget", {"id": "private"})))
    await chat(editor, "Erase the talk of the vault phrase")
    assert "quokka" in person.questions[-1]
    assert "messages: 4" in model.requests[-1].last
    assert_clean_and_valid(model.requests[-1])
    assert files_holding(fresh, "quokka") == []
    assert "Nothing in memory" in await refusal(editor, "memory_forget", id="private")


@pytest.mark.parametrize("by", ["client", "planner"])
async def test_a_conversation_takes_its_name_subagents_commands_and_letters_along(editor, fresh, model, by):
    name = "quokka-plans"
    model.script(
        calls(("delegate", {"goals": ["Count each quokka"]})),
        runs("echo one quokka"),
        says("There is one quokka"),
        calls(("shell", {"command": "echo quokka; sleep 600", "background": True})),
        calls(("send_message", {"to": "inbox", "text": "The quokka is counted"})),
        calls(("cron_add", {"when": "every day at 9", "text": "Stretch"})),
    )
    await chat(editor, "Take a census", name)
    assert fresh.rows("SELECT origin FROM jobs") == [(name,)] and fresh.rows("SELECT 1 FROM outbox")
    FileHistory(fresh.home / "history").store_string(f"/resume {name}")
    await use(editor, "memory_search", query=name)
    if by == "client":
        await use(editor, "memory_forget", id=name)
    else:
        model.script(calls(("tool_call", {"name": "memory_forget", "arguments": f'{{"id": "conversation:{name}"}}'})))
        await chat(editor, "Erase that talk")
        assert_clean_and_valid(model.requests[-1])
    await use(editor, "shell", command="true")  # whatever was still to be written goes first
    assert files_holding(fresh, "quokka") == []


async def test_a_common_name_takes_nothing_else_along(editor, fresh, model):
    model.script(calls(("tool_call", {"name": "memory_forget", "arguments": '{"id": "network"}'})))
    await chat(editor, "Erase the network talk", "other")
    await use(editor, "memory_search", query="work hours")
    import_records(fresh, {"conversation": "work/2026", "source": "codex", "text": "Budget"})
    others = fresh.rows("SELECT * FROM entries")
    for name in ("a", "work"):
        await chat(editor, "Hi", name)
        await use(editor, "memory_forget", id=name)
    assert fresh.rows("SELECT * FROM entries LIMIT ?", len(others)) == others


async def test_a_name_that_holds_a_key_is_refused_and_not_stored(editor, fresh):
    key = "ghp_" + "quokka" * 6
    assert "password or key" in await refusal(editor, "chat", message="Hi", conversation=f"deploy {key}")
    await use(editor, "shell", command="true")  # whatever was still to be written goes first
    assert files_holding(fresh, key) == []


async def test_the_planner_must_ask_and_then_no_longer_sees_it(editor, fresh, model, person):
    fact = await save(editor, FACT)
    for person.allow in (False, True):
        assert current_facts(fresh) == [FACT]
        model.script(calls(("memory_forget", {"id": fact})))
        await chat(editor, "Forget the phrase")
    assert person.questions == [f"Forget {fact} for good?\n{FACT}"] * 2
    assert_clean_and_valid(model.requests[-1])
    assert files_holding(fresh, "quokka") == []


async def test_a_running_turn_does_not_bring_it_back(editor, fresh, model):
    fact, gate = await save(editor, FACT), Gate()
    model.script(gate.before(calls(("memory_save", {"text": FACT}))))
    async with anyio.create_task_group() as group:
        group.start_soon(chat, editor, "Tidy your notes")
        await until(gate.reached.is_set)
        group.start_soon(chat, editor, f"Also: {FACT}")
        await until(lambda: fresh.rows("SELECT 1 FROM inbox"))
        await use(editor, "memory_forget", id=fact)
        gate.opened.set()
    assert files_holding(fresh, "quokka") == []
