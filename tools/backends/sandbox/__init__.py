"""This machine, behind a boundary: bubblewrap on Linux, Seatbelt on macOS."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, StringConstraints

from herma import HermaError
from herma.resources import posix
from herma.resources.programs import SYSTEM_PATH
from herma.tools.backends.base import BASH, Backend, Options, Place, Process, Report, Wish, digest
from herma.tools.backends.local import READ_BYTES, SocketProcess, find_bash, remove_folder
from herma.tools.backends.sandbox import boundary as paths
from herma.tools.backends.sandbox import notes, walls
from herma.tools.backends.sandbox.spawner import LENGTH_BYTES
from herma.tools.backends.sandbox.view import View, mend
from herma.tools.private import credentials, is_under, moved_credentials, real, settings

START_SECONDS = 20
IS_MAC = sys.platform == "darwin"
CACHES = """XDG_CACHE_HOME PIP_CACHE_DIR UV_CACHE_DIR UV_TOOL_DIR npm_config_cache PNPM_HOME YARN_CACHE_FOLDER
    BUN_INSTALL_CACHE_DIR CARGO_HOME GOPATH GOMODCACHE GOCACHE GRADLE_USER_HOME MAVEN_USER_HOME"""
HOST_ONLY = ("SSH_AUTH_SOCK", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "DOCKER_HOST", "WSL_INTEROP")

_OneOrMore = BeforeValidator(lambda paths: [paths] if isinstance(paths, str) else paths)
WholePath = Annotated[str, StringConstraints(pattern=r"^(/|~/)")]


def _plain_path(path: str) -> str:
    if not path.strip("./ ") or re.search(r"[*?$]|^~[^/]|^[^/~].*,|[ ,][~/.]", path):
        raise ValueError('list each path by itself and with no pattern, as in [".env", "~/tax"]')
    return path


class SandboxOptions(Options):
    writable: Annotated[tuple[WholePath, ...], _OneOrMore] = ()
    readable: Annotated[tuple[WholePath, ...], _OneOrMore] = ()
    hidden: Annotated[tuple[Annotated[str, AfterValidator(_plain_path)], ...], _OneOrMore] = ()
    """Whole paths, or paths in whichever project is at hand."""
    sockets: bool = False


def _whole(paths: Sequence[str]) -> list[Path]:
    return [real(Path(path).expanduser()) for path in paths]


def identity(path: Path) -> int:
    """What was deleted and made again is not the one that a running sandbox has mounted."""
    try:
        return path.stat().st_ino
    except OSError:
        return 0


def is_available() -> bool:
    return not _obstacle()


@cache
def _obstacle() -> str:
    """Why there can be no sandbox here. Only trying tells: user namespaces or seccomp may be switched off."""
    if not (program := _program()):
        return "bubblewrap is not installed"
    wall = (
        ["-p", walls.SEATBELT]
        if IS_MAC
        else [*walls.APART.split(), *walls.DEVICES.split(), "--perms", "0111", "--tmpfs", "/sys"]
    )
    command = [program, *wall, *_spawner([], [], [], sockets=False), "probe"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env={}, timeout=START_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return _last_line(done.stderr) if done.returncode else ""


def _program() -> str | None:
    return shutil.which("sandbox-exec" if IS_MAC else "bwrap", path=SYSTEM_PATH)


def _spawner(*rules: Sequence[Path], sockets: bool) -> list[str]:
    """With the arguments of `Rules`."""
    return [str(walls.PYTHON), "-ISB", str(walls.SPAWNER), json.dumps([rules, sockets], default=str)]


def _last_line(said: bytes) -> str:
    return said.decode(errors="replace").strip().rpartition("\n")[2] or "it ended without a word"


class Sandbox(Backend[SandboxOptions]):
    options_type = SandboxOptions
    is_here = True

    def __init__(self, name: str, options: SandboxOptions, home: Path) -> None:
        super().__init__(name, options, home)
        self.covered: tuple[str, ...] = ()
        """More files to hide, from the next start on."""
        self._settings = digest(options.model_dump(exclude={"idle_seconds"}))
        self._given_up = Counter[tuple[Path, bool]]()
        """How many sandboxes could not be mended, for each project with and without the network."""
        self._doors: set[Path] = set()
        self._views: dict[Path, View] = {}
        self._missed: dict[Path | None, notes.Missed] = {}
        self._user_home = str(Path.home())
        self._mending = threading.Lock()

    def has_network(self, wish: Wish) -> bool:
        return wish.network

    def place(self, wish: Wish) -> Place:
        room = wish.room or self._room(wish)
        key = f"{wish.project} {room} {sorted(wish.env.items())}"
        return Place(str(wish.project), str(self._folder(wish) / "shells"), key, room)

    async def start_bash(self, wish: Wish, report: Report) -> Process:
        if obstacle := await asyncio.to_thread(_obstacle):
            raise HermaError(
                f"There is no sandbox on this machine, so nothing was run: {obstacle}. "
                'Install bubblewrap and allow user namespaces, or use backend="local".'
            )
        self._doors.add(door := self._door(wish, self._room(wish)))
        request = json.dumps([[find_bash(wish.env), *BASH[1:]], self._environment(wish)]).encode()
        try:
            async with asyncio.timeout(START_SECONDS):
                # An earlier sandbox is never started again. Once it has ended, today's has the files that it left.
                for running in dict.fromkeys([self._door(wish, wish.room) if wish.room else door, door]):
                    if process := await _knock(running, request):
                        return process
                await self._launch(wish, door)
                if process := await _knock(door, request):
                    return process
            problem = _last_line(door.with_suffix(".log").read_bytes())
        except OSError as error:
            problem = str(error) or f"it took over {START_SECONDS} s"
        raise HermaError(f"The sandbox did not start, so nothing was run: {problem}")

    async def refresh(self, wish: Wish) -> None:
        def stale_door() -> Path | None:
            """A door without a view is an earlier daemon's."""
            door = self._door(wish, room := self._room(wish))
            is_behind = self._views[door].has_changed() if door in self._views else door.exists()
            return door if is_behind and wish.room in ("", room) else None

        def catch_up() -> None:
            with self._mending:
                while door := stale_door():  # another call may just have seen to it
                    view = View(boundary := self._boundary(wish))
                    if mend(boundary, door):
                        self._views[door] = view
                        return
                    self._views.pop(door, None)
                    self._given_up[wish.project, wish.network] += 1

        if not IS_MAC and stale_door():
            await asyncio.to_thread(catch_up)

    async def end_all(self) -> bool:
        """Kill whatever runs in its sandboxes. True if only their files now tell them from new ones."""
        are_clean = True
        for door in list(self._doors):
            answered = None
            with suppress(OSError):
                answered = await asyncio.wait_for(_knock(door, b"[[], {}]"), START_SECONDS)
            if answered:
                await answered.close()
            are_clean &= bool(answered)
        return are_clean

    async def destroy(self) -> None:
        """Sandboxes that still run end once their logs are gone."""
        await self.end_all()
        await asyncio.to_thread(remove_folder, self.home / "sandboxes" / self.name)

    def explain(self, wish: Wish, output: str) -> str:
        if note := notes.about_output(output, has_network=wish.network):
            return note
        unseen = self._unseen(wish, "\n".join(line for line in output.splitlines() if notes.UNSEEN.search(line)))
        return f"The sandbox hides {unseen}. {notes.LEAVE}" if unseen else ""

    def blind_spot(self, command: str, project: Path | None = None, output: str = "") -> str:
        return notes.about_command(command, output, self._missed.get(project, {}), self._user_home)

    def locate(self, wish: Wish, path: str) -> str:
        written, shared = Path(os.path.normpath(path)), [wish.project, self.home, *map(Path, self.options.writable)]
        if IS_MAC or not written.is_relative_to(walls.TMP) or is_under(written, shared):
            return ""
        return (
            f"This /tmp is the sandbox's own. Outside it, the file is {self._folder(wish) / written.relative_to('/')}."
        )

    def _unseen(self, wish: Wish, failures: str) -> Path | None:
        """A path named there that the sandbox hides, and that a command on the host would have found."""
        names = re.findall(r"(?<![\w.:/])~?/[^\s:'\"`\u2019]+", failures)[:20]
        found = [path for name in names if os.path.exists(path := Path(os.path.normpath(os.path.expanduser(name))))]
        found = [path for path in found if not is_under(path, [self._folder(wish), self.home / "skills"])]
        hidden = self._hidden(wish) if found else []
        for path in found:
            if is_under(real(path), [place for place in hidden if not wish.project.is_relative_to(place)]):
                return path
            is_bound = is_under(path, [wish.project, *([] if is_under(path, hidden) else [Path.home()])])
            if not is_bound and is_under(path, hidden if IS_MAC else [*hidden, walls.TMP, *walls.SOCKET_FOLDERS]):
                return path
        return None

    def _folder(self, wish: Wish) -> Path:
        """Commands reach only the folders inside it."""
        return self.home / "sandboxes" / self.name / digest(str(wish.project))

    def _room(self, wish: Wish) -> str:
        """The name of the sandbox that new commands go to. A client with more to hide cannot share another's."""
        moved = [path for path in moved_credentials(wish.env) if not is_under(Path(path), walls.SOCKET_FOLDERS)]
        given_up = self._given_up[wish.project, wish.network]
        return digest(identity(wish.project), wish.network, self._settings, given_up, moved)

    def _door(self, wish: Wish, room: str) -> Path:
        return self._folder(wish) / f"{room}.sock"

    def _hidden(self, wish: Wish) -> list[Path]:
        env, project = {**os.environ, **wish.env}, real(wish.project)
        readable, writable = _whole(self.options.readable), _whole(self.options.writable)
        on_path = (Path(folder) for folder in env.get("PATH", "").split(":") if os.path.isabs(folder))
        in_use = [*paths.global_git_files(Path.home(), env), *on_path]
        found = (
            path for path in map(Path, settings(env, in_use)) if not (path in writable or is_under(path, [project]))
        )
        usual = (path for path in (*map(real, credentials(env)), *found) if path not in readable)
        return [*map(real, [self.home, *self.named_as_hidden(wish)]), *usual]

    def named_as_hidden(self, wish: Wish) -> list[Path]:
        """A link is named as well as what it leads to, since an editor may put a file in its place."""
        named = (wish.project / Path(path).expanduser() for path in self.options.hidden)
        return [each for path in named for each in (real(path.parent) / path.name, real(path))]

    def _environment(self, wish: Wish) -> dict[str, str]:
        folder = self._folder(wish)
        env = {name: value for name, value in wish.env.items() if name not in HOST_ONLY}
        env |= {name: str(folder / "cache" / name.lower()) for name in CACHES.split()}
        own, owners = f"{env['MAVEN_USER_HOME']}/repository", f"{self._user_home}/.m2/repository"
        if " " not in own + owners:  # Maven splits at each space, and would not even start
            env["MAVEN_OPTS"] = f"-Dmaven.repo.local.tail={owners} -Dmaven.repo.local={own}"
        env["UV_LINK_MODE"] = "copy"  # or each install warns that the cache is on another mount
        # What was just installed comes before the owner's older copy. fnm puts a link in /run on PATH.
        installed = [f"{env['GOPATH']}/bin", f"{env['CARGO_HOME']}/bin", env["PNPM_HOME"]]
        usual, apart = env.get("PATH", SYSTEM_PATH).split(":"), [walls.TMP, *walls.SOCKET_FOLDERS]
        env["PATH"] = ":".join(installed + [str(real(each)) if is_under(Path(each), apart) else each for each in usual])
        env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"  # a rebuilt folder may lie between the project and its .git
        is_tmp_free = not IS_MAC and wish.project != walls.TMP
        return env | dict.fromkeys(["TMPDIR", "XDG_RUNTIME_DIR"], str(walls.TMP if is_tmp_free else folder / "tmp"))

    def _boundary(self, wish: Wish) -> paths.Boundary:
        folder, project, user_home = self._folder(wish), real(wish.project), real(Path.home())
        paths.check_project(project, user_home, self.home, hidden := self._hidden(wish))
        own, skills = [folder / name for name in ("shells", "cache", "tmp")], self.home / "skills"
        for path in (*own, skills):
            path.mkdir(parents=True, exist_ok=True)
        shared = [path for path in paths.shared_repository(project) if not is_under(path, hidden)]
        repositories = [found for top in (project / ".git", *shared) for found in paths.git_folders(top)]
        boundary = paths.Boundary(
            user_home=user_home,
            temp=folder / "tmp",
            own=own,
            roots=[project, *shared, *_whole(self.options.writable)],
            kept=paths.kept_paths(project, repositories),
            git_folders=repositories,
            hidden=hidden,
            shown=[skills, *_whole(self.options.readable)],
            network=wish.network,
            sockets=self.options.sockets,
            covered=[real(Path(path)) for path in self.covered],
        )
        named = self.named_as_hidden(wish)
        unasked = [path for path in hidden if path not in (self.home, *named)]
        self._missed[wish.project] = notes.missed_by_programs(unasked, project, user_home)
        return replace(boundary, watched=walls.in_sight([*hidden, *named], boundary))

    async def _launch(self, wish: Wish, door: Path) -> None:
        def prepare() -> tuple[View, list[str]]:
            view = View(boundary := self._boundary(wish))
            wall = ["-p", walls.seatbelt(boundary, door)] if IS_MAC else walls.bubblewrap(boundary)
            kept = [path for path in boundary.kept if is_under(path, boundary.roots)]
            # Judging reads costs time, which a credential that merely links to another disk is not worth.
            judged = [path for path in boundary.watched if is_under(path, boundary.roots + self.named_as_hidden(wish))]
            spawner = _spawner(boundary.roots, kept, judged, sockets=boundary.sockets)
            return view, [str(_program()), *wall, *spawner]

        self._views[door], words = await asyncio.to_thread(prepare)
        door.unlink(missing_ok=True)
        with posix.local_socket() as listener, door.with_suffix(".log").open("wb") as log:
            with _address(door) as address:
                listener.bind(address)
            listener.listen()
            await asyncio.create_subprocess_exec(
                *words, stdin=listener.fileno(), stdout=log, stderr=log, env={}, cwd="/", start_new_session=True
            )


async def _knock(door: Path, request: bytes) -> Process | None:
    """A new bash, unless no sandbox listens there or it was just leaving."""
    with suppress(FileNotFoundError, ConnectionError), _address(door) as address:
        process = SocketProcess(*(ends := await asyncio.open_unix_connection(address, limit=READ_BYTES)))
        is_started = False
        try:
            await process.write(len(request).to_bytes(LENGTH_BYTES) + request)
            is_started = bool(await ends[0].read(1))
        finally:
            if not is_started:
                await process.close()
        return process if is_started else None
    return None


@contextmanager
def _address(door: Path) -> Iterator[str]:
    """A socket's path must be short, however deep Herma's home lies."""
    folder = os.open(door.parent, os.O_RDONLY)
    try:
        yield str(door) if IS_MAC else f"/proc/self/fd/{folder}/{door.name}"
    finally:
        os.close(folder)
