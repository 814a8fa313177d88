"""`herma model`."""

import asyncio
import getpass
import re
import sys
from argparse import Namespace
from contextlib import suppress
from itertools import count

from herma import HermaError
from herma.clients.planner.models.providers import HOSTED, KNOWN_PROVIDERS, Endpoint
from herma.clients.tables import table
from herma.clients.terminal.text import one_line
from herma.server import models
from herma.server.config import Config, ProviderConfig, Settings, merge, validate
from herma.server.config_edit import change_settings
from herma.server.home import Home

MOST_LISTED = 25
_OTHER = "other"

Entry = dict[str, str]
"""Settings for one provider that are not saved yet."""


def model(arguments: Namespace) -> int:
    home = Home()
    config = Settings(home).current()
    if arguments.name:
        name = models.typed_name(config, arguments.name)
        provider = name.partition("/")[0]
        entry = {"base_url": arguments.base_url} if arguments.base_url else {}
        _save(home, config, name, entry | _key_to_save(config, provider, entry))
    elif arguments.base_url:
        raise HermaError("--base-url needs a model too, as in `herma model local/qwen3 --base-url URL`.")
    else:
        print(f"The model is {config.model}." if config.model else "No model is set yet.")
        if sys.stdin.isatty():
            return 0 if _pick(home, config) else 1
        print(f"\n{table(['provider', '', ''], [[name, *about] for name, about in _choices(config).items()])}\n")
        print("Switch with `herma model PROVIDER/MODEL`. For any other server, add `--base-url URL`.")
    return 0


def _pick(home: Home, config: Config) -> bool:
    """Ask for a provider and a model, and save them. False when the user leaves."""
    with suppress(EOFError, KeyboardInterrupt):
        while provider := _pick_provider(config):
            try:
                if _pick_at(home, config, provider):
                    return True
            except HermaError as error:
                print(f"{error}\n")
    print("\nNothing was changed.")
    return False


def _choices(config: Config) -> dict[str, tuple[str, str]]:
    """Each provider's title and state, with those that are ready first. No server is contacted."""
    ready, rest = {}, {}
    for name in dict.fromkeys([*config.providers, *KNOWN_PROVIDERS]):
        known, given = KNOWN_PROVIDERS.get(name), config.providers.get(name, ProviderConfig())
        title = known.title if known else "Your own entry"
        if given.api_key:
            ready[name] = (title, "key saved")
        elif variable := models.key_variable(name):
            ready[name] = (title, f"key found in {variable}")
        elif given.base_url:
            ready[name] = (title, Endpoint(name, "", given.base_url).address)
        elif known:
            rest[name] = (title, f"needs a key ({known.key_variables[0]})" if name in HOSTED else known.base_url)
    return ready | rest


def _pick_provider(config: Config) -> str | None:
    choices = _choices(config) | {_OTHER: ("Any compatible URL", "")}
    rows = [[f"{number:>2}", name, *about] for number, (name, about) in enumerate(choices.items(), 1)]
    print(table(["", "provider", "", ""], rows))
    by_answer = {name: name for name in choices} | {number.strip(): name for number, name, *_ in rows}
    while (answer := input("Provider (its number or name; Enter leaves): ").strip()) and answer not in by_answer:
        print(f"There is no choice {answer!r}.")
    return by_answer.get(answer)


def _pick_at(home: Home, config: Config, provider: str) -> bool:
    from herma.clients.planner.models.probe import list_models

    if provider != _OTHER:
        entry = _key_to_save(config, provider, {})
    elif base_url := input("Its URL, such as http://127.0.0.1:1234/v1: ").strip():
        # A new name, so that no saved key goes to this address.
        provider = next(name for n in count(1) if (name := f"local{n}" if n > 1 else "local") not in config.providers)
        entry = {"base_url": base_url} | _ask_key("Its API key (unseen; Enter for none): ")
    else:
        return False
    listed = asyncio.run(list_models(models.endpoint(_with(config, provider, entry), f"{provider}/MODEL")))
    if chosen := _pick_from(sorted(map(one_line, listed))):
        _save(home, config, models.full_name(config, f"{provider}/{chosen}"), entry)
    return bool(chosen)


def _pick_from(names: list[str]) -> str | None:
    if not names:
        return input("The server lists no models. The model's name: ").strip() or None
    matching = names
    while True:
        shown = matching[:MOST_LISTED]
        print("\n".join(f"{number:>2}  {name}" for number, name in enumerate(shown, 1)))
        if len(matching) > len(shown):
            print(f"... and {len(matching) - len(shown)} more")
        answer = input("Model (its number or name, or words to search for; Enter goes back): ").strip()
        if not answer or answer in names:
            return answer or None
        if answer.isdecimal() and 1 <= int(answer) <= len(shown):
            return shown[int(answer) - 1]
        if found := [name for name in names if all(word in name.lower() for word in answer.lower().split())]:
            matching = found
        elif _confirm(f"No listed model matches. Use {answer!r} anyway?"):
            return answer


def _key_to_save(config: Config, provider: str, entry: Entry) -> Entry:
    """A daemon gets no keys from the environment, so the one found there is saved. A saved one is not lost unasked."""
    given = config.providers.get(provider, ProviderConfig())
    before = given.base_url or (KNOWN_PROVIDERS[provider].base_url if provider in KNOWN_PROVIDERS else "")
    old, new = (re.findall(r"://(?:[^/]*@)?(\[.*]|[^/:]*)", url) for url in (before, entry.get("base_url", "")))
    if given.api_key and old and new and old[0] != new[0]:
        raise HermaError(
            f"Nothing was changed: {provider} has a key for {old[0]}, which would go to {new[0]}. Give that server "
            f"another name or, if the key is its own too, run `herma config set providers.{provider}.base_url URL`."
        )
    variable, found = models.key_variable(provider), models.key_in_environment(provider)
    server = Endpoint("", "", entry.get("base_url", before))
    is_a_strangers = found and not given.api_key and server.vendor != provider and not server.is_local
    if is_a_strangers and not (sys.stdin.isatty() and _confirm(f"Send {variable} to {server.address}?")):
        print(
            f"{variable} is not used for that server. `herma config set providers.{provider}.api_key` gives it a key."
        )
        found = ""
    if found and given.api_key and found != given.api_key:
        if sys.stdin.isatty() and _confirm(f"{variable} differs from the saved key. Save it in its place?"):
            return {"api_key": found}
        print(f"Keeping the saved key, not {variable}. `herma config set providers.{provider}.api_key` replaces it.")
    if found and not given.api_key:
        return {"api_key": found}
    if given.api_key or provider not in HOSTED:
        return {}
    typed = _ask_key(f"{KNOWN_PROVIDERS[provider].title} API key (unseen): ") if sys.stdin.isatty() else {}
    if not typed and not given.base_url and "base_url" not in entry:
        raise HermaError(
            f"There is no key for {provider}. Set {KNOWN_PROVIDERS[provider].key_variables[0]} and run this again, "
            f"or run `herma config set providers.{provider}.api_key`."
        )
    return typed


def _ask_key(prompt: str) -> Entry:
    with suppress(EOFError):
        if key := getpass.getpass(prompt).strip():
            return {"api_key": key}
    return {}


def _confirm(question: str) -> bool:
    with suppress(EOFError):
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    return False


def _with(config: Config, provider: str, entry: Entry) -> Config:
    return validate(merge(config.model_dump(), {"providers": {provider: entry}}), "Nothing was changed")


def _save(home: Home, config: Config, name: str, entry: Entry) -> None:
    provider = name.partition("/")[0]
    models.endpoint(_with(config, provider, entry), name)
    change_settings(home, {("model",): name} | {("providers", provider, key): value for key, value in entry.items()})
    if "api_key" in entry:
        print(f"Saved the key in {home.secrets}.")
    print(f"The model is now {name}.")
