"""Errors, a missing model, remote use and pipes."""

import os
import time

from support.model import Gate, delta, fails, runs, says, stream


def user_messages(request):
    return [message["content"].split("\n")[0] for message in request.messages if message["role"] == "user"]


def test_a_wrong_key_is_one_line_and_retry_sends_the_message_once(terminal, model):
    model.script(fails(401, "Incorrect API key"), says("Now it works."))
    terminal.send("hello")
    terminal.rests_after("/retry tries again.")
    assert terminal.text.count("✗") == 1
    terminal.send("/retry")
    terminal.rests_after("Now it works.")
    assert user_messages(model.requests[-1]) == ["hello"]


def test_a_bad_config_can_be_mended_without_leaving(herma, model, open_terminal):
    herma.configure("model = ")
    model.script(says("Mended."))
    terminal = open_terminal(herma)
    terminal.rests_after("✗")
    terminal.send("hello")
    terminal.rests_after("/retry")
    herma.use_model(model)
    terminal.send("/retry")
    terminal.rests_after("Mended.")
    assert user_messages(model.requests[-1]) == ["hello"]


def test_the_chat_outlives_a_daemon_killed_in_mid_turn(terminal, model, herma):
    model.script(stream(delta(content="Half"), Gate()), says("Whole."))
    terminal.send("hello")
    terminal.sees("Half")
    herma.kill()
    terminal.rests_after("The connection to Herma was lost")
    terminal.send("/retry")
    terminal.rests_after("Whole.")
    assert user_messages(model.requests[-1]) == ["hello"]


def test_only_a_message_starts_a_stopped_daemon_and_typing_goes_on_meanwhile(herma, model, open_terminal):
    model.script(says("Back."))
    terminal = open_terminal(herma)
    terminal.rests_after("The model is")
    herma.run("stop")
    time.sleep(2.2)  # past the chat's next look at the inbox
    assert not herma.status()["running"]
    log = herma.home / "logs/start.log"
    log.unlink()
    os.mkfifo(log)  # the start hangs until this has a reader
    terminal.send("hello")
    terminal.sees("Waiting")
    terminal.press("still typing")
    terminal.sees("❯ still typing")
    log.rename(held := log.with_name("held"))
    log.touch()
    with held.open():
        terminal.sees("Back.")


def test_a_remote_chat_names_what_is_missing_and_retries_a_message_that_never_arrived(fresh, model, open_terminal):
    model.script(runs("echo far''away"), says("One."), says("Two."))
    with fresh.serving() as url:
        terminal = open_terminal(fresh, "--url", url, "--token", fresh.token("phone", "chat"))
        terminal.rests_after("Run `herma model` on the machine where Herma runs.")
        terminal.send("/search cats")
        terminal.rests_after("needs the `read` scope")
        fresh.use_model(model)
        terminal = open_terminal(fresh, "--url", url, "--token", fresh.token("laptop", "all"))
        terminal.send("first")
        terminal.is_asked()
        terminal.send("y")
        terminal.rests_after("faraway One.")
    terminal.send("second")
    terminal.rests_after("Cannot reach")
    with fresh.serving("--port", url.rpartition(":")[2]):
        terminal.send("/retry")
        terminal.rests_after("Two.")
    assert user_messages(model.requests[-1]) == ["first", "second"]


def test_with_no_model_the_picker_leads_to_a_first_reply(herma, model, open_terminal):
    herma.configure(f'[providers.local]\nbase_url = "{model.url}"')
    model.pages["/v1/models"] = {"data": [{"id": "scripted"}]}
    model.script(says("Hello."))
    terminal = open_terminal(herma, first="No model is set yet.")  # the picker may come before the prompt is seen
    terminal.sees("Provider (")
    terminal.waits_for_a_line()
    terminal.press("\x03")
    terminal.rests_after("/model opens the list again.")
    terminal.send("/model")
    terminal.sees("Provider (", times=2)
    terminal.send("local")
    terminal.sees("Model (")
    terminal.send("scripted")
    terminal.rests_after("The model is now local/scripted.")
    terminal.send("hi")
    terminal.rests_after("Hello.")


def test_without_a_terminal_lines_go_in_and_replies_come_out(herma, model):
    model.script(says("**One**\x1b[2J"), runs("touch made"), says("Two"))
    done = herma.run(input="first\n\n/nope\nsecond\n/quit\nthird\n", check=False)
    assert (done.stdout, done.returncode) == ("**One**\nTwo\n", 1)
    assert "There is no command /nope" in done.stderr
    assert "nobody is here to ask" in done.stderr
    assert user_messages(model.requests[-1]) == ["first", "second"]
    assert not (herma.project / "made").exists()
