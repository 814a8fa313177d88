"""The slash commands."""

from support.model import Gate, calls, delta, says, stream


def user_messages(request):
    return [message["content"].split("\n")[0] for message in request.messages if message["role"] == "user"]


def test_commands_complete_with_descriptions(terminal):
    terminal.press("/re")
    terminal.sees("/resume List conversations, or go on with one /retry Try the last message again")
    terminal.press("\x15/he")
    terminal.sees("/help List the commands")
    terminal.send("\t")
    terminal.rests_after("Ctrl-D leaves.")
    for name in ("new", "resume", "retry", "undo", "model", "search", "usage", "stop", "help", "quit"):
        assert f"\n/{name} " in terminal.text
    terminal.send("/quit")
    assert terminal.exit_status() == 0


def test_a_path_is_a_message_and_a_typo_is_not(terminal, model):
    model.otherwise = says("Noted.")
    terminal.send("/serach cats")
    terminal.sees("Did you mean /search?")
    for number, message in enumerate(["/etc/hosts is what?", "/tmp is full", " /new"], start=1):
        terminal.send(message)
        terminal.rests_after("Noted.", times=number)
    assert user_messages(model.requests[-1]) == ["/etc/hosts is what?", "/tmp is full", " /new"]


def test_retry_undo_and_new(terminal, model):
    model.script(*map(says, ["One.", "Two.", "Three.", "Four."]))
    terminal.send("first")
    terminal.rests_after("One.")
    terminal.send("/retry")
    terminal.rests_after("Two.")
    terminal.send("/undo")
    terminal.sees("stays done. ❯ first")
    terminal.send(", edited")
    terminal.rests_after("Three.")
    terminal.send("/new\rsecond")
    terminal.rests_after("Four.")
    assert list(map(user_messages, model.requests)) == [["first"], ["first"], ["first, edited"], ["second"]]


def test_resume_lists_completes_and_recalls(terminal, model, herma):
    model.script(says("In **Oslo**."), says("By train."))
    herma.ask("--conversation", "trip/2", "Where is the meeting?")
    terminal.send("/resume")
    terminal.rests_after("Where is the meeting?")
    terminal.press("/resume tr")
    terminal.sees("trip/2 Where is the meeting?")
    terminal.send("\t")
    terminal.rests_after("❯ Where is the meeting? In Oslo. Resumed conversation trip/2.")
    terminal.send("/resume nothing")
    terminal.rests_after("There is no conversation 'nothing'.")
    terminal.send("How do I get there?")
    terminal.rests_after("By train.")
    assert user_messages(model.requests[1]) == ["Where is the meeting?", "How do I get there?"]


def test_a_closed_terminal_leaves_its_turn_to_be_resumed(terminal, model, herma, open_terminal):
    gate = Gate()
    model.script(stream(gate, delta(content="Worth the wait."), delta("stop")))
    terminal.send("a long job")
    terminal.until(gate.reached.is_set)
    terminal.process.close(force=True)
    again = open_terminal(herma, "--resume")
    again.sees("❯ a long job")
    again.sees("Working")
    again.send("/new")
    again.sees("A turn is running.")
    gate.opened.set()
    again.rests_after("Worth the wait.")


def test_model_and_usage(terminal, model):
    model.script(says("Hello."))
    terminal.send("/model nowhere/x")
    terminal.rests_after("The provider 'nowhere' is not known.")
    terminal.send("/model ollama")
    terminal.rests_after("ollama is a provider.")
    terminal.send("/model local/other\rhi")
    terminal.rests_after("Hello.")
    assert model.requests[0].body["model"] == "other"
    terminal.send("/usage 7")
    terminal.rests_after("terminal local/other 1 100")


def test_the_terminal_talks_to_an_agent_and_completes_the_others(herma, model, open_terminal):
    herma.use_model(model, rest='[agents.coder]\nmodel = "big"\n[agents.writer]\nrole = "Writes the notes"')
    model.script(says("At your service"))
    terminal = open_terminal(herma, "--agent", "coder")
    terminal.send("hello")
    terminal.rests_after("At your service")
    assert model.requests[0].body["model"] == "big"
    terminal.press("@wr")
    terminal.sees("@writer Writes the notes")


def test_always_the_end_of_a_background_command_and_rollback(herma, model, terminal):
    write = ("file_write", {"path": "made", "content": "x"})
    model.script(calls(("shell", {"command": "sleep 1", "background": True}), write), says("Started."))
    terminal.send("go")
    terminal.is_asked()
    terminal.sees("a: Always allow `sleep` on local")
    terminal.send("a")
    terminal.sees("Changed: made.")
    terminal.rests_after("Ended (exit 0): sleep 1")
    terminal.send("/rollback")
    terminal.sees("Removed made")
    assert herma.rows("SELECT subject FROM rules") == [("sleep",)]
