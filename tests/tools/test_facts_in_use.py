"""Facts and forgetting, as an untidy home meets them."""

import pytest

from support.memory import files_holding
from support.model import calls, says
from support.past import ago, bring_in, refs, talk


def test_a_heading_or_lead_in_goes_with_its_facts(fresh, model):
    fresh.use_model(model)
    model.script(says("ok"))
    user = fresh.home / "USER.md"
    user.write_text("# User\n## Allergies\n- peanuts\n## Favourite food\n- sushi\n\nNever do these:\n- force-push\n")
    fresh.call("memory_save", text="Works at night", kind="user")
    assert refs(fresh, "What allergies do I have?") == ["Allergies:\npeanuts"]
    user.write_text(user.read_text().replace("Favourite food", "Dislikes"))
    fresh.ask("hi")
    profile = {line.partition("] ")[2] for line in model.requests[0].last.splitlines() if line.startswith("[f")}
    assert profile == {
        "Allergies: peanuts",
        "Dislikes: sushi",
        "Dislikes: Never do these: force-push",
        "Works at night",
    }


def test_forgetting_an_edited_line_takes_its_earlier_wording_along(herma):
    herma.call("memory_save", text="The safe code is 4471-zebra, in the bedrom")
    memory = herma.home / "MEMORY.md"
    memory.write_text(memory.read_text().replace("bedrom", "bedroom"))
    herma.call("memory_forget", id=herma.call("memory_search", query="safe code")["hits"][0]["id"])
    assert files_holding(herma, "4471-zebra") == []


def test_forgetting_a_short_message_leaves_other_conversations_alone(herma):
    bring_in(herma, talk("one", "user: docker compose up"), talk("two", "assistant: Run docker compose up -d first"))
    hits = {hit["ref"]: hit["id"] for hit in herma.call("memory_search", query="docker compose")["hits"]}
    herma.call("memory_forget", id=hits["one:1"])
    assert herma.call("memory_read", id=hits["two:1"])["text"] == "Run docker compose up -d first"


def test_forgetting_a_conversation_takes_its_facts_and_what_was_repeated_from_it(fresh, model):
    fresh.use_model(model)
    told = "Zorbix pays me 91,500 a year"
    model.script(
        calls(("memory_save", {"text": "Salary at Zorbix: 91,500"})), says("Noted."), says(f"You said: {told}")
    )
    fresh.ask("--conversation", "pay", told)
    fresh.ask("What does Zorbix pay me a year?")
    assert fresh.call("memory_forget", id="pay")["facts"] == 1
    assert files_holding(fresh, "91,500") == []


def test_a_name_that_is_also_an_id_is_not_guessed(fresh):
    bring_in(fresh, talk("first", "user: keep me"), talk("m1", "user: drop me"))
    assert "conversation:m1" in fresh.fail("call", "memory_forget", '{"id": "m1"}')
    fresh.call("memory_forget", id="conversation:m1")
    assert (refs(fresh, "keep"), refs(fresh, "drop")) == (["first:1"], [])


def test_an_earlier_export_does_not_bring_back_what_was_forgotten(herma):
    fact = herma.call("memory_save", text="My passport number is X9981")
    export = herma.run("export", "jsonl").stdout
    herma.call("memory_forget", **fact)
    herma.run("import", "jsonl", "-", input=export)
    assert refs(herma, "X9981") == []


def test_a_projects_fact_is_labelled_and_not_recalled_elsewhere(herma, model, tmp_path):
    herma.call("memory_save", text="Deploy with make ship", scope="project")
    model.script(says("ok"))
    herma.run("ask", "How do I deploy?", cwd=tmp_path)
    assert "make ship" not in model.requests[0].last
    assert herma.call("memory_search", query="deploy ship")["hits"][0]["project"] == str(herma.project)


def test_a_project_that_is_copied_from_the_file_counts_as_it_does_there(herma):
    herma.call("memory_save", text="Lint with ocelot <!-- project: /srv/shop -->")
    hit = herma.call("memory_search", query="ocelot")["hits"][0]
    assert (hit["text"], hit["project"]) == ("Lint with ocelot", "/srv/shop")


def test_a_fact_can_move_to_the_other_file(herma):
    herma.call("memory_save", text="Speaks Basque")
    herma.call("memory_save", text="Speaks Basque", kind="user")
    assert ["Basque" in (herma.home / name).read_text() for name in ("MEMORY.md", "USER.md")] == [False, True]


def test_a_question_about_now_gets_the_newest_answer(herma):
    bring_in(
        herma,
        talk("then", "user: which port should staging use", "assistant: Staging uses port 8080.", time=ago(days=300)),
        talk("later", "user: that one clashes", "assistant: I moved staging to port 9090.", time=ago(days=20)),
    )
    assert refs(herma, "Which port does staging use now?")[0] == "later:2"


@pytest.mark.parametrize(
    "message", ["¿Qué es lo que hace un compilador?", "Das ist nicht gut", "Can you write a poem?"]
)
def test_small_words_in_common_recall_nothing(herma, model, message):
    lines = [
        "lo que me dijo el dentista es que hace falta un empaste",
        "das ist nicht steuerfrei",
        "redis write timeout",
    ]
    bring_in(herma, *(talk(f"other{number}", f"user: {line}") for number, line in enumerate(lines)))
    model.script(says("ok"))
    herma.ask(message)
    assert "From memory" not in model.requests[0].last
