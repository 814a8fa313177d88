"""An empty place for one item, on a backend of its own.

Starting a sandbox costs more than all the rest of a short item. So one that can be made as new goes to the next item.
"""

import asyncio
import logging
import os
import shlex
import shutil
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from herma import HermaError
from herma.resources.caller import Caller
from herma.server.batch.item import Item
from herma.server.site import Site
from herma.tools.backends import sandbox
from herma.tools.execution.machines import BUILT_IN, BackendSettings, Machine, make_backend
from herma.tools.execution.replay import clear_away
from herma.tools.execution.stream import new_mark
from herma.tools.tool import Services, wish_of

logger = logging.getLogger(__name__)

NOT_ISOLATED = ("local", "ssh")
SPARE_SECONDS = 2  # a sandbox in which nothing runs ends after three
STARTS_AT_ONCE = 4  # on this machine. Hundreds would hold the event loop up for longer than a new sandbox waits


@dataclass(eq=False)
class _Place:
    scratch: Path
    """It stands in for Herma's home, so that no skill shows."""
    machine: Machine
    made_for: object = None
    when_new: dict[str, object] = field(default_factory=dict)
    expiry: asyncio.Task[None] | None = None

    @classmethod
    def at(cls, scratch: Path, table: dict[str, Any], made_for: object = None) -> "_Place":
        return cls(scratch, Machine(make_backend(scratch.name, table, scratch), table), made_for)


_spare: list[_Place] = []
_looking, _starting = asyncio.Lock(), asyncio.Semaphore(STARTS_AT_ONCE)


@asynccontextmanager
async def workspace(site: Site, caller: Caller, item: Item) -> AsyncIterator[Caller]:
    """Gives the caller that works there."""
    machines = site.machines
    place = _take_place(await _settings(site), site.store.home, caller, item)
    caller = replace(caller, project=place.scratch / "workspace", backend=place.scratch.name)
    if (backend := place.machine.backend).is_isolated:  # or --yes would also give it the network
        caller = replace(caller, consent="nobody")
    machines.lent[caller.backend], may_serve_again = place.machine, False
    try:
        caller.project.mkdir(parents=True, exist_ok=True)
        with place.machine.kept_awake():  # a backend that fails to start here costs no model call
            async with _starting if backend.is_here else nullcontext(), place.machine.using(wish_of(caller)):
                if not place.when_new and isinstance(backend, sandbox.Sandbox):
                    place.when_new = _contents(place.scratch)
            try:
                yield caller
            finally:
                is_clean = await end_processes(site, caller)
                if place.machine.table["kind"] == "ssh":
                    async with place.machine.using(wish_of(caller)) as control:
                        await control.request("eval", f"rm -rf {shlex.quote(control.folder)}")
                        await control.request("erase_scratch", place.machine.state_prefix)
        may_serve_again = is_clean and not item.network and await _restore_files(place)
    finally:
        del machines.lent[caller.backend]
        if may_serve_again:
            _spare.append(place)
            place.expiry = asyncio.create_task(_expire(place))
        else:
            await asyncio.shield(clear_away(place.machine, place.scratch))


async def _settings(services: Services) -> BackendSettings:
    """In a thread, since the first look tries the sandbox out. Items that start together go on one by one."""
    async with _looking:
        settings = await asyncio.to_thread(services.machines.settings)
        return replace(settings, default="sandbox") if await asyncio.to_thread(sandbox.is_available) else settings


def _take_place(settings: BackendSettings, home: Path, caller: Caller, item: Item) -> _Place:
    origin = item.backend or settings.default
    table = _throwaway(settings, origin, scratch := home / "scratch" / f"{origin}.{new_mark()}", item)
    if table["kind"] in NOT_ISOLATED and caller.consent != "given":
        raise HermaError(f"On {origin}, the model's commands run as you. Choose another --backend, or add --yes.")
    # A file that an editor has replaced is no longer hidden from a sandbox that runs.
    made_for = (table, caller.env, {path: sandbox.identity(Path(path)) for path in item.hidden})
    if place := next((each for each in reversed(_spare) if each.made_for == made_for), None):
        _spare.remove(place)
        assert place.expiry
        place.expiry.cancel()
        return place
    place = _Place.at(scratch, table, made_for)
    if isinstance(place.machine.backend, sandbox.Sandbox):
        place.machine.backend.covered = item.hidden
    if place.machine.backend.is_billed and not item.network:
        raise HermaError(f"The network of {origin} cannot be switched off. Add --network.")
    return place


async def _expire(place: _Place) -> None:
    await asyncio.sleep(SPARE_SECONDS)
    _spare.remove(place)
    await clear_away(place.machine, place.scratch)


async def end_processes(site: Site, caller: Caller) -> bool:
    """True if it is a sandbox that now differs from a new one only in its files."""
    machine = site.machines.get(caller.backend)
    await site.end_commands(caller)
    is_clean = isinstance(machine.backend, sandbox.Sandbox) and await machine.backend.end_all()
    await machine.let_go()
    return is_clean


async def _restore_files(place: _Place) -> bool:
    """With every process dead, nothing can change a path while the files are removed."""
    try:
        return await asyncio.to_thread(_contents, place.scratch, place.when_new) == place.when_new
    except (OSError, RecursionError):  # such as a folder that was made read-only
        return False


def _contents(folder: str | Path, only: dict[str, object] | None = None) -> dict[str, object]:
    """Each path under it, with what tells it from a changed one. Whatever is not among `only` is removed."""
    found: dict[str, object] = {}
    for entry in list(os.scandir(folder)):
        status = entry.stat(follow_symlinks=False)
        is_folder = stat.S_ISDIR(status.st_mode)
        if only is not None and entry.path not in only:
            (shutil.rmtree if is_folder else os.unlink)(entry.path)
            continue
        attributes = None  # such as a folder's default permissions
        with suppress(OSError, AttributeError):  # not every disk or system has them
            attributes = os.listxattr(entry.path, follow_symlinks=False)
        found[entry.path] = (status.st_ino, status.st_mode, status.st_gid, attributes, is_folder or status.st_size)
        if is_folder:
            found |= _contents(entry.path, only)
    return found


async def clear_leftovers(services: Services, left: list[Path]) -> None:
    """A daemon that was killed leaves its items' folders, and containers that may cost money."""
    settings = await _settings(services)
    for scratch in left:
        try:
            table = _throwaway(settings, scratch.stem, scratch, Item("", ""))
            await clear_away(_Place.at(scratch, table).machine, scratch)
        except HermaError as error:
            logger.error("The workspace %s of a batch item may still be there: %s", scratch.name, error)


def _throwaway(settings: BackendSettings, origin: str, scratch: Path, item: Item) -> dict[str, Any]:
    """The backend's settings, without its lasting files and shared folders."""
    if origin not in (names := dict.fromkeys([*BUILT_IN, *settings.tables])):
        raise HermaError(f"There is no backend {origin!r}, so nothing was run. There are: {', '.join(names)}.")
    table: dict[str, Any] = {"kind": origin, **settings.tables.get(origin, {})}
    match table["kind"]:
        case "sandbox":
            table |= {"writable": (), "hidden": (*table.get("hidden", ()), str(scratch.parents[1]))}
        case "docker" | "singularity":
            table |= {"folder": "", "network": item.network and table.get("network", True)}
        case "ssh":
            table["folder"] = f"~/.local/state/herma/{scratch.name}"
    return table
