import json
import os
import tomllib

import pytest

from support.model import says

DESIGNED = """\
model = "local/qwen3"   # mine
timezone = "Europe/Berlin"
[providers.local]
base_url = "{url}"
api_key = "sk-in-the-config"
[backends.box]
kind = "docker"
[gateway.telegram]
token = "123456:bot-token"
owner = 1234567
"""


def test_status_and_stop_start_nothing(fresh):
    assert fresh.status() == {"running": False, "pid": None, "healthy": False, "home": str(fresh.home)}
    assert "not running" in fresh.run("status").stdout
    assert "not running" in fresh.run("stop").stdout
    assert not fresh.home.exists()


def test_stop_ends_the_daemon_but_not_a_background_command(fresh):
    job = fresh.call("shell", command="read line; echo got $line", backend="local", background=True)["task"]
    status = fresh.status()
    assert status["healthy"]
    assert str(status["pid"]) in fresh.run("stop").stdout
    assert not fresh.status()["running"]
    fresh.call("task", id=job, action="input", text="it")
    assert fresh.call("task", id=job, action="wait")["output"] == "got it\n"


def test_a_stale_lock_never_gets_another_process_killed(fresh):
    fresh.home.mkdir()
    (fresh.home / "daemon.lock").write_text(f"{os.getpid()} on-demand")
    assert "not running" in fresh.run("stop").stdout


def test_a_home_that_cannot_be_made_is_named(fresh):
    (fresh.project / "file").touch()
    assert "Set HERMA_HOME" in fresh.fail("call", "memory_search", env={"HERMA_HOME": "file/home"})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["shell", "{command: ls}"], "not JSON"),
        (["shell", "[]"], "one JSON object"),
        (["nope"], "There are: memory_search"),
    ],
)
def test_call_names_what_is_wrong(herma, arguments, cause):
    assert cause in herma.fail("call", *arguments)


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text, lambda text: text.replace("\n", "\r\n")])
def test_the_config_works_as_editors_save_it(herma, model, save):
    (herma.home / "config.toml").write_bytes(save(DESIGNED.format(url=model.url)).encode())
    model.script(says("ok"))
    assert herma.ask("hi") == "ok"
    assert model.requests[0].headers["authorization"] == "Bearer sk-in-the-config"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model = “a/b”", "line 1"),
        ('model = "gpt"', "PROVIDER/MODEL"),
        ('timezone = "Berlin"', "such as Europe/Berlin"),
        ('[providers.a]\nbase-url = "http://x"', "Did you mean `base_url`?"),
        ('[providers.a]\nbase_url = "localhost:80"', "whole address"),
        ('[providers.a]\nmodel = "a/b"', "above the first [section]"),
        ('[limits]\nsteps = "many"', "`limits.steps` is not valid"),
        ("[limits]\nzzz = 1", "Use one of: steps"),
        pytest.param("a = " + "[" * 5000 + "]" * 5000, "too deeply", id="deep arrays"),
        pytest.param("a." * 5000 + "a = 1", "too deeply", id="deep keys"),
        pytest.param("# note\n" * 50_000, "limit of 250,000 characters", id="long"),
    ],
)
def test_a_bad_config_gets_one_line_and_memory_still_works(herma, text, cause):
    herma.configure(text, backend=None)
    assert cause in herma.fail("config")
    assert "id" in herma.call("memory_save", text="saved all the same")
    assert cause in herma.status()["problems"][0]


@pytest.mark.parametrize("command", [("stop",), ("skills", "list"), ("gateway", "pair", "telegram")])
def test_a_command_for_this_machine_does_not_overlook_a_url(herma, command):
    assert "takes no --url" in herma.fail("--url", "http://127.0.0.1:1", *command)


@pytest.mark.parametrize("option", [("--url", ""), ("--token", "herma_0")])
def test_a_command_for_another_machine_never_runs_here(herma, option):
    assert "needs --url" in herma.fail(*option, "call", "shell", '{"command": "true"}')


def test_serve_refuses_a_bad_config(fresh):
    fresh.configure("model = ")
    assert "not valid TOML" in fresh.fail("serve", "--port", "0")


def test_config_set_keeps_comments_and_types(fresh):
    fresh.configure(DESIGNED.format(url="http://127.0.0.1:1/v1"))
    for key, value in [
        ("model", "local/other"),
        ("limits.steps", "7"),
        ("fallback_models", "groq/b, ollama/d"),
        ("summary_model", "groq/1"),
        ("gateway.signal.account", "+15550100"),
        ("skills.folders", "~/My Skills"),
    ]:
        fresh.run("config", "set", key, value)
    text = (fresh.home / "config.toml").read_text()
    assert 'model = "local/other"   # mine' in text
    assert tomllib.loads(text).items() >= {"limits": {"steps": 7}, "fallback_models": ["groq/b", "ollama/d"]}.items()
    assert 'account = "+15550100"' in text and 'folders = ["~/My Skills"]' in text
    assert fresh.run("config", "get", "limits").stdout.startswith("limits.steps = 7\n")
    for mistyped in (("backend", "sandbx"), ("backends.sandbx.hidden", ".env")):
        assert "There is no backend" in fresh.fail("config", "set", *mistyped)
    for mistyped in (("fallback_models", "openai/a, antropic/b"), ("summary_model", "antropic/b")):
        assert "provider 'antropic' is not known" in fresh.fail("config", "set", *mistyped)
    fresh.run("config", "set", "fallback_models", "openai/a, anthropic/b")
    fresh.run("config", "unset", "limits.steps")
    assert fresh.run("config", "get", "limits.steps").stdout == "100\n"
    assert "Did you mean `model`" in fresh.fail("config", "set", "modle", "a/b")
    assert "is not set" in fresh.fail("config", "unset", "nothing")


def test_a_secret_goes_to_its_own_file_and_is_never_shown(fresh):
    fresh.configure(DESIGNED.format(url="http://127.0.0.1:1/v1"))
    fresh.run("config", "set", "providers.local.api_key", input="sk-the-new-key\n")
    secrets = fresh.home / "secrets.toml"
    assert secrets.stat().st_mode & 0o777 == 0o600
    assert "sk-" not in (fresh.home / "config.toml").read_text()
    shown = fresh.run("config").stdout + fresh.run("config", "get", "providers.local.api_key").stdout
    assert "sk-" not in shown
    assert "bot-token" not in shown
    assert "Give the real one" in fresh.fail("config", "set", "providers.local.api_key", "[secret]")
    assert tomllib.loads(secrets.read_text()) == {"providers": {"local": {"api_key": "sk-the-new-key"}}}
    fresh.run("config", "set", "providers.local.base_url", "http://me:sk-password@127.0.0.1:1/v1")
    assert "sk-" not in fresh.run("config").stdout + (fresh.home / "config.toml").read_text()
    fresh.run("config", "set", "providers.local.models.qwen3.5:8b.vision", "true")
    assert '[providers.local.models."qwen3.5:8b"]\nvision = true' in (fresh.home / "config.toml").read_text()


def test_settings_changed_at_once_all_land(fresh):
    setters = [
        fresh.start("config", "set", f"providers.p{number}.base_url", "http://127.0.0.1:1") for number in range(5)
    ]
    for setter in setters:
        setter.communicate()
    assert len(tomllib.loads((fresh.home / "config.toml").read_text())["providers"]) == 5


def test_a_switch_of_model_takes_effect_at_once(herma, model):
    model.otherwise = lambda request: says(request.body["model"])
    assert herma.ask("hi") == "scripted"
    assert json.loads(herma.run("call", "model_set", '{"model": "local/second"}').stdout) == {"model": "local/second"}
    assert herma.ask("hi") == "second"
