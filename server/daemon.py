"""The daemon: builds the parts, serves them, and knows when to go."""

import asyncio
import gc
import logging
import os
import re
import socket
import time
from contextlib import AsyncExitStack, suppress
from logging.handlers import RotatingFileHandler

import herma
from herma.resources import posix, programs
from herma.resources.store import Store
from herma.resources.views import VIEWS
from herma.server.admin import Admin
from herma.server.agents import Team
from herma.server.backends import Backends
from herma.server.batch.batches import Batches
from herma.server.browsing import Web
from herma.server.config import Settings
from herma.server.door import Door
from herma.server.feature import Feature
from herma.server.gateway import Chats
from herma.server.home import COMMANDS_PATH, Home, own_environment
from herma.server.honcho import Honcho
from herma.server.jobs import Automation
from herma.server.launch import MAX_MESSAGE_BYTES
from herma.server.media import Media
from herma.server.plugins import Plugins
from herma.server.rare_tools import rare_tools
from herma.server.reflection import Reflection
from herma.server.scripts import scripts_through
from herma.server.site import Site
from herma.server.skills import Skills
from herma.server.transcripts import Follower
from herma.server.turns import Turns
from herma.server.unix import UnixDoorway
from herma.server.web import Binding, WebDoorway
from herma.server.workers import Employer, Workers
from herma.tools import chat, facts, files, history, memory, rollback, shell, tasks
from herma.tools.execution.commands import Commands
from herma.tools.planning import Questions

logger = logging.getLogger(__name__)

WATCH_SECONDS = 1
OPEN_FILES = 10_000


def run_daemon(
    home: Home, lock: int, listener: socket.socket, binding: Binding | None = None, employer: Employer | None = None
) -> None:
    """With an `employer`, it is also a worker."""
    gc.freeze()
    gc.enable()
    os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"  # huge pages round each of the index's arrays up
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Libraries look programs up too, as Docker's does its credential helpers.
    os.environ["PATH"] = programs.trusted(os.environ.setdefault(COMMANDS_PATH, os.environ.get("PATH", "")))
    posix.allow_open_files(OPEN_FILES)  # macOS starts at 256, which a few editors and shells use up
    asyncio.run(Daemon(home, lock, binding, employer).run(listener))


class Daemon:
    def __init__(self, home: Home, lock: int, binding: Binding | None, employer: Employer | None) -> None:
        self._home = home
        self._lock = lock
        self._binding = binding
        self._is_in_foreground = bool(binding or employer)
        self._installed = _installed_stamp()
        self._should_retire = False
        self._is_retiring = False
        self._stopping = asyncio.Event()
        self._site = site = Site()
        site.settings = settings = Settings(home)
        site.store = Store(
            home.database, settings.mask, lambda: settings.last_valid().memory.encoder, own_environment()
        )
        site.machines = Backends(site)
        site.commands = Commands(site.machines, site.store.tasks)
        site.turns = Turns(site)
        site.skills = Skills(site)
        site.media = Media(site)
        site.workers = Workers(site, bool(binding), employer)
        honcho, scripts, self._plugins = Honcho(site), scripts_through(site), Plugins(site)
        site.ask_honcho, site.transcribe = honcho.ask, site.media.transcribe
        self._features: list[Feature] = [
            Admin(site, binding.url if binding else None, self._problems),
            Follower(site),
            Reflection(site),
            honcho,
            site.machines,
            site.skills,
            self._plugins,
            Automation(site, scripts.connect),
            Team(site),
            site.media,
            Web(site),
            Chats(site),
            site.workers,
            Batches(site),
        ]
        families = (memory, facts, shell, files, tasks, chat, rollback, history)
        tools = [tool for family in families for tool in family.TOOLS]
        tools += Questions(lambda: settings.last_valid().limits.approval_seconds).tools() + scripts.tools()
        tools += [tool for feature in self._features for tool in feature.tools()] + rare_tools(site)
        tools += self._plugins.from_packages(tools)
        site.door = Door(site, tools, VIEWS + [view for feature in self._features for view in feature.views()])

    async def run(self, listener: socket.socket) -> None:
        _log_to(self._home, self._site.settings)
        loop = asyncio.get_running_loop()
        for ending in posix.endings():
            loop.add_signal_handler(ending, self._stopping.set)
        loop.add_signal_handler(posix.MAKE_WAY, self._retire)

        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._site.store.opened())
            await stack.enter_async_context(self._site.machines.running())
            await self._site.commands.reattach()
            await self._site.skills.load()
            stack.push_async_callback(self._plugins.close)
            await self._plugins.sync()
            loops = [loop for feature in self._features for loop in feature.loops()]
            for work in (self._follow_edits(), self._site.store.keep_tidy(), *loops):
                stack.push_async_callback(_end, asyncio.create_task(work))
            doorway = UnixDoorway(self._home, self._site.door.server, self._admits)
            stack.push_async_callback(doorway.hang_up)
            unix = await asyncio.start_unix_server(
                doorway.serve, sock=listener, limit=2 * MAX_MESSAGE_BYTES, backlog=socket.SOMAXCONN
            )
            if self._binding:
                web = WebDoorway(self._home, self._site.door.server, self._site.store.tokens, self._binding)
                await stack.enter_async_context(web.serving())
            logger.info("Herma %s started", herma.__version__)
            await self._watch()
            unix.close()
            doorway.stop_reading()
            if self._is_retiring:
                await self._let_calls_answer()
            await self._site.store.tasks.close()
            await self._let_calls_answer()

    def _problems(self) -> list[str]:
        return [problem for feature in self._features for problem in feature.problems()]

    async def _watch(self) -> None:
        while not self._stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), WATCH_SECONDS)
            self._retire_if_due()
            if not self._has_home():
                self._stopping.set()

    async def _follow_edits(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            self._site.settings.last_valid()  # so that new secrets are masked
            if self._has_home():
                await self._site.store.files.sync()
                await self._plugins.sync()

    async def _let_calls_answer(self) -> None:
        deadline = time.monotonic() + 5
        await asyncio.sleep(0.01)  # for requests that are already in a socket
        while self._site.door.calls_in_flight and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.01)  # for the last answers to reach theirs

    def _has_home(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._lock), self._home.lock.stat())
        except OSError:
            return False

    def _admits(self, client_version: str) -> bool:
        if _as_numbers(client_version) > _as_numbers(herma.__version__):
            self._should_retire = True
        self._retire_if_due()
        return not self._stopping.is_set()

    def _retire(self) -> None:
        self._should_retire = True
        self._retire_if_due()

    def _retire_if_due(self) -> None:
        """An on-demand daemon makes way for an upgrade or for `herma serve`, but never in the middle of work."""
        is_wanted_gone = self._should_retire or _installed_stamp() != self._installed
        is_busy = self._site.store.tasks.would_be_cut_short or self._site.door.calls_in_flight
        if is_wanted_gone and not (self._is_in_foreground or is_busy):
            self._is_retiring = True
            self._stopping.set()


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])


def _installed_stamp() -> int | None:
    """Changes when the package is installed again, even under the same version."""
    try:
        return os.stat(herma.__file__).st_mtime_ns
    except OSError:
        return None


def _as_numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]


def _log_to(home: Home, settings: Settings) -> None:
    class Masking(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return settings.mask(super().format(record))

    handler = RotatingFileHandler(home.logs / "herma.log", maxBytes=2**20, backupCount=2, encoding="utf-8")
    handler.setFormatter(Masking("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    logging.getLogger("herma").setLevel(logging.INFO)
