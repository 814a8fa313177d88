"""`herma backend`."""

import asyncio
import re
import sys
from argparse import Namespace
from typing import Any

from herma import HermaError
from herma.clients.tables import table
from herma.server.dial import dial
from herma.server.home import Home


def add(arguments: Namespace) -> None:
    from herma.server import config
    from herma.server.commands.config import typed
    from herma.server.config_edit import change_settings
    from herma.tools.execution.machines import BUILT_IN, make_backend

    home, name = Home(), arguments.name
    if name in BUILT_IN or name in config.Settings(home).current().backends:
        raise HermaError(f"There is a backend {name} already. Change it with `herma config set backends.{name}.KEY`.")
    settings: dict[str, Any] = {}
    for key, text in _pairs(arguments.settings):
        value: Any = text if config.is_secret((key,), text) else typed(text)
        for part in reversed(key.split(".")):
            value = {part: value}
        settings = config.merge(settings, value)
    settings = {"kind": "", **settings} | {"kind": arguments.kind}
    make_backend(name, settings, home.path)
    change_settings(home, dict(config.leaves(settings, ("backends", name))))
    print(f"Added {name}. Try it with `herma backend test {name}`.")


def show(arguments: Namespace) -> None:
    rows = [
        [each["name"], each["kind"], each["state"], each.get("problem") or ("default" if each["default"] else "")]
        for each in asyncio.run(dial("cli").read("herma://backends"))
    ]
    print(table(["name", "kind", "state", ""], rows))


def test(arguments: Namespace) -> None:
    def show_progress(event: dict[str, Any]) -> None:
        print(event["text"], end="", file=sys.stderr)

    tested = asyncio.run(dial("cli").call("backend_test", {"name": arguments.name}, on_event=show_progress))
    for step, seconds in tested["seconds"].items():
        print(f"ok  {step:<16} {seconds * 1000:,.0f} ms")


def remove(arguments: Namespace) -> None:
    done = asyncio.run(dial("cli").call("backend_remove", {"name": arguments.name, "destroy": arguments.destroy}))
    kept = ". Its folder is yours, so the files there are kept." if arguments.destroy else ". Its files are kept."
    print(f"Removed {arguments.name}" + (", with its files." if done["with_files"] else kept))
    for host in done["left"]:
        print(f"{host} could not be reached. Delete ~/.local/state/herma there: it may hold shells' variables.")


def _pairs(words: list[str]) -> list[tuple[str, str]]:
    pairs, rest = [], iter(words)
    for word in rest:
        key, has_value, value = word.partition("=")
        given = value if has_value else next(rest, None) if key.startswith("--") else None
        if given is None or not re.fullmatch(r"(--)?\w[\w.-]*", key):
            raise HermaError("Write each setting as key=value or --key value.")
        pairs.append((key.removeprefix("--").replace("-", "_"), given))
    return pairs
