"""The backends as the owner manages them: the calls behind `herma backend`, and their resource."""

import asyncio
import re
import secrets
import time
from contextlib import suppress
from typing import Any

from herma import HermaError
from herma.resources.caller import Caller
from herma.resources.store import Store
from herma.resources.views import View
from herma.server.config import read_text
from herma.server.config_edit import change_settings
from herma.server.feature import Feature
from herma.server.site import Site
from herma.tools.execution.commands import Command
from herma.tools.execution.files import opened
from herma.tools.execution.machines import BUILT_IN, BackendSettings, Machine, Machines
from herma.tools.tool import Call, Tool, unlisted, wish_of

TEST_SECONDS = 60


class Backends(Machines, Feature):
    def __init__(self, site: Site) -> None:
        Machines.__init__(self, site.settings.home.path, self._as_configured)
        Feature.__init__(self, site)

    def _as_configured(self) -> BackendSettings:
        from herma.tools.backends import sandbox

        settings, doubt = self._site.settings, ""
        try:
            config = settings.current()
        except HermaError as error:
            config = settings.last_valid()
            with suppress(HermaError):  # it cannot be read at all
                doubt = str(error) if re.search(r"(?m)^[^#\n]*\bhidden\b", read_text(settings.home.config)) else ""
        default = config.backend or ("sandbox" if sandbox.is_available() else "local")
        return BackendSettings(config.backends, default, doubt)

    def get(self, name: str) -> Machine:
        return super().get(name or self.default())

    def default(self) -> str:
        """A mistake in the config must not move to this machine what was meant to run elsewhere."""
        try:
            self._site.settings.current()
        except HermaError as error:
            written = re.findall(r"(?m)^\s*\W?backend\W?\s*=\W*([\w-]*)", read_text(self._site.settings.home.config))
            if written and written[0] in BUILT_IN:
                return str(written[0])
            if any(name != self.settings().default for name in written):
                raise HermaError(f"Nothing was run, as the default backend is not known. {error}") from None
        return self.settings().default

    def summary(self) -> str:
        """For a model. It starts and imports nothing."""
        default, tables = "", self.settings().tables
        with suppress(HermaError):
            default = self.default()
        kinds = {name: f" ({table['kind']})" for name, table in tables.items() if table.get("kind", name) != name}
        return ", ".join(name + kinds.get(name, "") + " (default)" * (name == default) for name in self.names())

    def views(self) -> list[View]:
        return [View("herma://backends", self.backends)]

    async def backends(self, store: Store, caller: Caller) -> object:
        """Where commands can run, with the state of each place."""
        return [self._describe(name) for name in self.names()] if caller.is_owner else []

    def tools(self) -> list[Tool]:
        return unlisted("local", self.backend_test, self.backend_remove)

    async def backend_test(self, call: Call, name: str) -> dict[str, Any]:
        """Run a command twice and send a file there and back. Returns the seconds that each step took."""
        machine, wish, word = self.get(name), wish_of(call.caller), secrets.token_hex(8)
        times = [time.monotonic()]
        for _ in range(2):
            command = Command(f"echo {word}", machine, wish, TEST_SECONDS)
            task = call.services.commands.start(call.caller, command, background=False)
            await call.follow(task, owns=True)
            while not task.is_over:  # pulling an image can outlast the time that a call follows for
                await task.next_change().wait()
            if word not in task.output:
                raise HermaError(task.note or f"`echo` on {name} gave {task.output[:200]!r}.")
            times.append(time.monotonic())
        async with machine.using(wish) as control, opened(machine, wish, f"{control.scratch}/test-{word}") as file:
            await file.write(data := bytes(range(256)))
            came_back = await file.read()
            await file.remove()
        if came_back != data:
            raise HermaError(f"A file came back from {name} changed.")
        times.append(time.monotonic())
        steps = ("first command", "second command", "file round trip")
        return {"seconds": {step: times[at + 1] - times[at] for at, step in enumerate(steps)}}

    async def backend_remove(self, call: Call, name: str, destroy: bool = False) -> dict[str, Any]:
        """Hibernate a backend, and take it out of the settings."""
        if name in BUILT_IN:
            raise HermaError(f"{name} is built in, and cannot be removed.")
        machine = super().get(name)
        if name == self._site.settings.current().backend:
            raise HermaError(f"{name} is the default. First choose another: `herma config set backend NAME`.")
        if machine.is_busy:
            raise HermaError(f"Commands are running on {name}. Let them end or cancel them; herma://tasks lists them.")
        wish = wish_of(call.caller)
        left = await machine.leave_earlier_hosts(wish)
        if machine.backend.is_borrowed:
            try:
                await machine.erase(wish, machine.state_prefix, *machine.copies())
            except HermaError:  # or a host that is gone for good could never be removed
                left.append(machine.table.get("host", name))
        try:
            await machine.hibernate()
            if destroy:
                await machine.backend.destroy()
                for record in machine.copies().values():
                    record.unlink()
        except HermaError as error:
            advice = f"To drop it as it is, run `herma config unset backends.{name}`."
            raise HermaError(f"{name} was not removed, and may still be running. {error} {advice}") from error
        for record in machine.hosts().values():
            record.unlink(missing_ok=True)
        await call.store.rules.remove(rule for rule in call.store.rules.ids if rule.backend == name)
        await asyncio.to_thread(change_settings, self._site.settings.home, {("backends", name): None})
        with_files = destroy and machine.backend.is_isolated  # else they are the owner's
        return {"removed": name, "with_files": with_files, "left": left}

    def _describe(self, name: str) -> dict[str, Any]:
        settings = self.settings()
        about = {"name": name, "kind": settings.tables.get(name, {}).get("kind", name)}
        about["default"] = name == settings.default
        try:
            machine = self.get(name)
        except HermaError as error:
            return about | {"state": "unusable", "problem": str(error)}
        state = "busy" if machine.is_busy else "awake" if machine.is_awake else "asleep"
        return about | {"state": state, "isolated": machine.backend.is_isolated}
