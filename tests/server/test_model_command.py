import asyncio
import os
import select
import tomllib
from contextlib import contextmanager

import pytest

from herma.clients.planner.models.failures import ModelError
from herma.clients.planner.models.probe import check_endpoint
from herma.clients.planner.models.providers import Endpoint
from support.model import fails, says

KEY = "sk-from-the-environment"


def saved(herma, name):
    path = herma.home / f"{name}.toml"
    return tomllib.loads(path.read_text()) if path.exists() else {}


def listing(*names):
    return {"data": [{"id": name} for name in names]}


@contextmanager
def on_a_terminal(herma, *arguments, status=0):
    """Gives `answer(prompt, line)`, which waits for the prompt, types, and returns what was shown before."""
    ours, theirs = os.openpty()

    def answer(prompt, line):
        shown = ""
        while prompt not in shown:
            assert select.select([ours], [], [], 30)[0], shown
            shown += os.read(ours, 65536).decode()
        os.write(ours, f"{line}\n".encode())
        return shown

    with herma.start(
        "model", *arguments, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True
    ) as command:
        try:
            yield answer
            assert command.wait(30) == status
        finally:
            command.kill()
            os.close(ours)
            os.close(theirs)


def test_a_switch_saves_the_key_and_reaches_a_running_daemon(fresh, model):
    fresh.use_model(model)
    model.otherwise = lambda request: says(request.body["model"])
    assert fresh.ask("go") == "scripted"
    done = fresh.run("model", "openrouter/maker/big", "--base-url", model.url, env={"OPENROUTER_API_KEY": KEY})
    assert fresh.ask("go") == "maker/big"
    assert model.requests[-1].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in done.stdout + str(saved(fresh, "config"))
    assert (fresh.home / "secrets.toml").stat().st_mode & 0o777 == 0o600
    assert "would go to localhost" in fresh.fail("model", "small", "--base-url", "http://localhost:1/v1")
    fresh.run("model", "small")
    assert saved(fresh, "config")["model"] == "openrouter/small"


def test_a_providers_variable_goes_to_a_strangers_server_only_when_the_user_agrees(fresh):
    fresh.env["OPENAI_API_KEY"] = KEY
    for more in (["--base-url", "https://models.example/v1"], []):
        assert "OPENAI_API_KEY is not used" in fresh.run("model", "openai/m", *more).stdout
    assert not any(KEY in file.read_text() for file in fresh.home.glob("*.toml"))
    with on_a_terminal(fresh, "openai/m") as answer:
        answer("to https://models.example/v1?", "y")
    assert saved(fresh, "secrets")["providers"]["openai"]["api_key"] == KEY


def test_a_saved_key_is_replaced_only_when_the_user_agrees(fresh):
    fresh.run("model", "gemini/pro", env={"GOOGLE_API_KEY": KEY})
    assert "would go to localhost" in fresh.fail("model", "gemini/pro", "--base-url", "http://localhost:1/v1")
    assert "ollama is a provider" in fresh.fail("model", "ollama")
    fresh.env["GEMINI_API_KEY"] = "another-key"
    assert "Keeping the saved key" in fresh.run("model", "gemini/flash").stdout
    assert saved(fresh, "secrets")["providers"]["gemini"]["api_key"] == KEY
    with on_a_terminal(fresh, "gemini/pro") as answer:
        answer("in its place?", "y")
    assert saved(fresh, "secrets")["providers"]["gemini"]["api_key"] == "another-key"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["openai/gpt"], "Set OPENAI_API_KEY"),
        (["nowhere/m"], "--base-url"),
        (["gpt"], "PROVIDER/MODEL"),
        (["box/m", "--base-url", "localhost:1"], "whole address"),
        (["box/m", "--base-url", "http://localhost:port"], "base_url` is not valid"),
        (["box/m", "--base-url", "http://[x"], "base_url` is not valid"),
        (["--base-url", "http://localhost:1"], "needs a model"),
    ],
)
def test_a_switch_that_cannot_work_changes_nothing(fresh, arguments, expected):
    assert expected in fresh.fail("model", *arguments)
    assert not saved(fresh, "config")


def test_without_a_terminal_it_lists_the_choices(fresh, model):
    fresh.use_model(model)
    shown = fresh.run("model", env={"ANTHROPIC_API_KEY": KEY}).stdout
    assert all(words in shown for words in ("local/scripted", "key found in ANTHROPIC_API_KEY", "ollama"))
    assert KEY not in shown


def test_the_picker_offers_a_found_key_and_searches_a_long_list(fresh, model):
    fresh.configure(f'[providers.openrouter]\nbase_url = "{model.url}"')
    fresh.env["OPENROUTER_API_KEY"] = KEY
    model.pages = {"/v1/key": {}, "/v1/models": listing(*(f"maker/m{n}" for n in range(300)), "nous/hermes-large")}
    with on_a_terminal(fresh) as answer:
        assert "key found in OPENROUTER_API_KEY" in answer("Provider (", "1")
        assert "276 more" in answer("Model (", "large HERMES")
        answer("Model (", "1")
    assert saved(fresh, "config")["model"] == "openrouter/nous/hermes-large"
    assert saved(fresh, "secrets")["providers"]["openrouter"]["api_key"] == KEY


def test_the_picker_takes_any_url_with_an_unseen_key(fresh, model):
    fresh.run("config", "set", "providers.local.api_key", "for-another-server")
    with on_a_terminal(fresh) as answer:
        answer("Provider (", "other")
        answer("Its URL", model.url)
        answer("API key", KEY)
        assert KEY not in answer("lists no models", "tiny")
    assert saved(fresh, "config") == {"model": "local2/tiny", "providers": {"local2": {"base_url": model.url}}}
    assert saved(fresh, "secrets")["providers"]["local2"] == {"api_key": KEY}


def test_the_picker_does_not_save_a_wrong_key(fresh, model):
    fresh.configure(f'[providers.openai]\nbase_url = "{model.url}"')
    model.pages["/v1/models"] = fails(401, "Incorrect API key provided")
    with on_a_terminal(fresh, status=1) as answer:
        answer("Provider (", "openai")
        answer("API key", KEY)
        assert "rejected the API key" in answer("Provider (", "")
    assert not saved(fresh, "secrets")


@pytest.mark.parametrize(
    ("provider", "name", "pages", "expected"),
    [
        ("gemini", "pro", {"/v1/models": listing("models/pro")}, None),
        ("anthropic", "claude", {"/v1/models": listing("claude-20260101")}, None),
        ("openai", "typo", {"/v1/models": listing("gpt")}, "does not list typo"),
        ("box", "m", {}, "lists no models"),
        ("ollama", "m", {"/v1/models": listing("m:latest")}, "is not loaded"),
        (
            "ollama",
            "m",
            {"/v1/models": listing("m"), "/api/ps": {"models": [{"name": "m", "context_length": 2048}]}},
            "2,048",
        ),
    ],
)
def test_a_check_warns_and_spends_nothing(model, provider, name, pages, expected):
    model.pages = pages
    endpoint = Endpoint(provider, name, model.url, KEY, "anthropic" if provider == "anthropic" else "openai")
    warnings = asyncio.run(check_endpoint(endpoint))
    assert [expected in warning for warning in warnings] == ([True] if expected else [])
    assert not model.requests


def test_a_check_finds_a_wrong_key_though_the_list_is_public(model):
    model.pages = {"/v1/models": listing("m"), "/v1/key": fails(401, "User not found.")}
    with pytest.raises(ModelError, match="rejected the API key"):
        asyncio.run(check_endpoint(Endpoint("openrouter", "m", model.url, KEY)))
