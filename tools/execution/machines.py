"""The backends in use: which one a call means, its places and shells, and putting it to sleep when it is idle."""

import asyncio
import contextvars
import json
import logging
import os
import pkgutil
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from herma import HermaError
from herma.tools.backends import KINDS
from herma.tools.backends.base import Backend, Process, Report, Wish
from herma.tools.execution.control import Control
from herma.tools.execution.shell import Shell

logger = logging.getLogger(__name__)

Table = Mapping[str, Any]
BUILT_IN = ("local", "sandbox")
MAX_PLACES = 16
MAX_PARKED_SHELLS = 32
STOP_SECONDS = 15  # `herma stop` kills the daemon after 20
_COPY, _HOST = "copy", "host"


@dataclass(frozen=True)
class BackendSettings:
    tables: Mapping[str, Table]
    default: str
    doubt: str = ""
    """The config's mistake, if it may keep Herma from knowing what a sandbox must hide."""


def make_backend(name: str, table: Table, home: Path) -> Backend[Any]:
    options = dict(table)
    backend_type: type[Backend[Any]] = _load(name, kind := options.pop("kind", name))
    try:
        return backend_type(name, backend_type.options_type(**options), home)
    except ValidationError as error:
        problem, fields = error.errors()[0], backend_type.options_type.model_fields
        key = ".".join(map(str, ["backends", name, *problem["loc"]]))
        advice = getattr(fields.get(key.rpartition(".")[2]), "description", None)
        reason, known = advice or problem["msg"].removeprefix("Value error, "), ", ".join(fields) or "none"
        raise HermaError(f"`{key}` is not valid: {reason}. The settings of {kind} are: {known}.") from None


def _load(name: str, kind: str) -> Any:
    if kind in KINDS:
        return pkgutil.resolve_name(f"herma.tools.backends.{KINDS[kind]}")
    added = entry_points(group="herma.backends")
    if kind not in added.names:
        raise HermaError(f"`backends.{name}.kind` must be one of: {', '.join([*KINDS, *added.names])}.")
    try:
        return added[kind].load()
    except Exception as error:
        raise HermaError(f"The package that adds the backend {kind} cannot be loaded: {error!r}.") from error


class Machine:
    def __init__(self, backend: Backend[Any], table: Table) -> None:
        self.backend = backend
        self.table = table
        self.state_prefix = f"shell-{backend.label}-{backend.address}"
        """How the files of its shells' state start. Other backends and homes may share their folder."""
        self.doubt = ""
        self.users = 0
        self.commands: set[str] = set()
        """The ids of the tasks that run there. Those that have ended are dropped when the next one starts."""
        self.has_jobs = False
        """Set when the daemon leaves background commands running there."""
        self.earlier: list[Machine] = []
        """Those that it replaced when its settings changed. They go on with what they run, and sleep when it does."""
        self.successor: Machine | None = None
        self.parked: dict[str, Shell] = {}
        """Idle shells, by the name of their state."""
        self._controls: dict[str, Control] = {}
        self._last_use = time.monotonic()
        self._changing = asyncio.Lock()
        self._dozing: asyncio.Task[None] | None = None
        self._tidying: asyncio.Task[object] | None = None
        # It outlasts a crash, so that the next daemon knows what may still be running up a bill.
        self._awake = backend.home / "backends" / f"{backend.name}.awake"

    @property
    def is_awake(self) -> bool:
        return self._awake.exists()

    @property
    def is_busy(self) -> bool:
        return any(machine.users for machine in (self, *self.earlier))

    def require_ready(self, wish: Wish) -> None:
        """For new work. Without its project, a command would run in another folder, and a write would be lost."""
        if self.backend.is_here and not os.path.isdir(wish.project):
            raise HermaError(f"The project {wish.project} is gone, so nothing was done. Open it where it is now.")
        if self.doubt and self.backend.is_here and self.backend.is_isolated:
            raise HermaError(f"Nothing was done, as what the sandbox must hide is not known. {self.doubt}")

    @contextmanager
    def kept_awake(self) -> Iterator[None]:
        self.users += 1
        try:
            yield
        finally:
            self.users -= 1
            (self.successor or self).start_idling()

    @asynccontextmanager
    async def using(self, wish: Wish, report: Report = lambda line: None) -> AsyncIterator[Control]:
        with self.kept_awake():
            await self.backend.refresh(wish)
            place = self.backend.place(wish)
            if place.key not in self._controls and len(self._controls) >= MAX_PLACES and self.users == 1:
                await self.let_go()
            control = self._controls.get(place.key) or Control(self.backend.name, place, is_here=self.backend.is_here)
            self._controls[place.key] = control
            # A lost link is made again with the newest caller's variables, such as its SSH agent.
            control.start_bash = partial(self._start_bash, wish, place.room, report)
            await control.open()
            yield control

    def note_copy(self, prefix: str) -> None:
        """Of something that is put in its scratch folder, so that erasing that wakes no other backend."""
        self.backend.record(f"{prefix}{_COPY}").touch()

    def copies(self) -> dict[str, Path]:
        """Their prefixes and records."""
        return self._records(_COPY)

    def hosts(self) -> dict[str, Path]:
        """The addresses where it has left something, and records of the settings that reached them."""
        return self._records(_HOST)

    def _records(self, kind: str) -> dict[str, Path]:
        records = self.backend.home.glob(f"backends/*{kind}")
        return {each.suffix[1 : -len(kind)]: each for each in records if each.stem == self.backend.name}

    async def leave_earlier_hosts(self, wish: Wish) -> list[str]:
        """Erase what it left where its settings used to lead. Returns those hosts that could not be reached."""
        earlier = {
            path: json.loads(path.read_text()) for at, path in self.hosts().items() if at != self.backend.address
        }
        for record, table in earlier.items():
            with suppress(HermaError):
                old = Machine(make_backend(self.backend.name, table, self.backend.home), table)
                control = Control(old.backend.name, old.backend.place(wish), is_here=False)
                control.start_bash = partial(old.backend.start_bash, wish, lambda line: None)
                try:
                    await control.request("erase_scratch", old.state_prefix, *self.copies())
                    record.unlink(missing_ok=True)
                finally:
                    await control.close()
                    await old.backend.hibernate()
        return [table["host"] for record, table in earlier.items() if record.exists()]

    async def _tidy_up(self, wish: Wish) -> None:
        while any(machine.users for machine in self.earlier):  # their shells would save their state again
            await asyncio.sleep(1)
        if not self.successor and (left := await self.leave_earlier_hosts(wish)):
            logger.warning("The backend %s could not erase its shells' state on %s", self.backend.name, ", ".join(left))

    async def erase(self, wish: Wish, *prefixes: str) -> None:
        """Delete what is in its scratch folder under names that start so."""
        async with self.using(wish) as control:
            await control.request("erase_scratch", *prefixes)
        for prefix in prefixes:
            self.backend.record(f"{prefix}{_COPY}").unlink(missing_ok=True)

    async def park(self, state: str, shell: Shell) -> None:
        self.parked[state] = shell
        if len(self.parked) > MAX_PARKED_SHELLS:
            await self.parked.pop(next(iter(self.parked))).close()

    def replace(self, old: "Machine") -> None:
        self.earlier = [*old.earlier, old]
        for machine in self.earlier:
            machine.successor, machine.earlier = self, []
        self.start_idling()

    def start_idling(self) -> None:
        self._last_use = time.monotonic()
        if not self._dozing or self._dozing.done():
            self._dozing = asyncio.create_task(self._hibernate_when_idle(), context=contextvars.Context())

    async def hibernate(self) -> None:
        async with self._changing:
            if self.is_busy:
                return
            await self.let_go()
            if self.is_awake:
                await self.backend.hibernate()
                while self.earlier:  # it may be of another kind, or on another host
                    with suppress(HermaError):  # or it was replaced because it never worked
                        await self.earlier.pop().backend.hibernate()
                self._awake.unlink(missing_ok=True)

    async def discard(self) -> None:
        await self.let_go()
        if self._dozing:
            self._dozing.cancel()
        for record in (self._awake, self.backend.record(f"{self.backend.address}{_HOST}")):
            record.unlink(missing_ok=True)
        await self.backend.destroy()

    async def let_go(self) -> None:
        links: list[Shell | Control] = [*self.parked.values(), *self._controls.values()]
        self.parked, self._controls = {}, {}
        await asyncio.gather(*(link.close() for link in links), *(machine.let_go() for machine in self.earlier))

    async def _start_bash(self, wish: Wish, room: str, report: Report) -> Process:
        async with self._changing:
            self.backend.record("awake").touch()
            process = await self.backend.start_bash(replace(wish, room=room), report)
        if not self._tidying:  # only once the new settings work, so that a typing mistake costs nothing
            if self.backend.address:
                self.backend.record(f"{self.backend.address}{_HOST}").write_text(json.dumps(dict(self.table)))
            self._tidying = asyncio.create_task(self._tidy_up(wish), context=contextvars.Context())
        return process

    async def _hibernate_when_idle(self) -> None:
        while self.is_awake and not self.is_busy and not self.successor:  # the last user to leave starts this again
            if (left := self._last_use + self.backend.options.idle_seconds - time.monotonic()) > 0:
                await asyncio.sleep(left)
                continue
            try:
                await self.hibernate()
            except Exception:
                logger.exception("The backend %s did not hibernate, and will be tried again", self.backend.name)
                self._last_use = time.monotonic()


class Machines:
    def __init__(self, home: Path, settings: Callable[[], BackendSettings]) -> None:
        self._home = home
        self.settings = settings
        self._machines: dict[str, Machine] = {}
        self.lent: dict[str, Machine] = {}
        """Throwaway ones, by names that only their borrowers are told."""

    def names(self) -> list[str]:
        return list(dict.fromkeys([*BUILT_IN, *self.settings().tables]))

    def get(self, name: str) -> Machine:
        """The empty name means the default. An unknown one is never taken for another."""
        if name in self.lent:
            return self.lent[name]
        settings = self.settings()
        name = name or settings.default
        if name not in BUILT_IN and name not in settings.tables:
            raise HermaError(f"There is no backend {name!r}, so nothing was run. There are: {', '.join(self.names())}.")
        table, known = settings.tables.get(name, {}), self._machines.get(name)
        if not known or known.table != table:
            self._machines[name] = Machine(make_backend(name, table, self._home), table)
            if known:
                self._machines[name].replace(known)
        self._machines[name].doubt = settings.doubt
        return self._machines[name]

    async def erase_copies(self, wish: Wish, prefix: str) -> list[str]:
        """Returns the backends that still have one, as they were removed or cannot be reached."""
        records = sorted(self._home.glob(f"backends/*.{prefix}{_COPY}"))
        for record in records:
            with suppress(HermaError):
                await (machine := self.get(record.stem)).leave_earlier_hosts(wish)
                await machine.erase(wish, prefix)
        return [record.stem for record in records if record.exists()]

    def named_as_hidden(self, wish: Wish) -> list[Path]:
        """By any sandbox. Reading these on `local` would get round it, so the planner asks first."""
        hiding = (name for name, table in self.settings().tables.items() if "hidden" in table)
        return [path for name in hiding for path in self.get(name).backend.named_as_hidden(wish)]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        for marker in self._home.glob("backends/*.awake"):
            with suppress(HermaError):
                self.get(marker.stem).start_idling()
        yield
        await asyncio.gather(*map(_leave, self._machines.values()))


async def _leave(machine: Machine) -> None:
    await machine.let_go()
    if any(each.backend.is_billed for each in (machine, *machine.earlier)) and not machine.has_jobs:
        try:
            await asyncio.wait_for(machine.hibernate(), STOP_SECONDS)
        except Exception:
            logger.exception("The backend %s is still awake", machine.backend.name)
