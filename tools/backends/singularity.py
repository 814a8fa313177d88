"""An Apptainer or Singularity instance that sees none of this machine's files, with a lasting overlay."""

import asyncio
import os
import shutil
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from herma import HermaError
from herma.resources import posix, programs
from herma.tools.backends.base import BASH, Process, Report, Wish, digest
from herma.tools.backends.container import WORKSPACE, Container, ContainerOptions
from herma.tools.backends.local import remove_folder, start_here

START_SECONDS, BUILD_SECONDS = 60, 3600
RIGHTS = ["--no-privs"] if posix.user_id() == 0 else []


class SingularityOptions(ContainerOptions):
    image: str = "docker://python:3.13-bookworm"
    program: str = ""
    network: bool = True
    gpu: bool = False
    fakeroot: bool = False
    memory: str = ""
    cpus: float | None = Field(default=None, gt=0)


class Singularity(Container[SingularityOptions]):
    options_type = SingularityOptions

    @property
    def _files(self) -> Path:
        return self.home / "backends" / self.label

    async def start_bash(self, wish: Wish, report: Report) -> Process:
        settings, program = self._last_start()
        if self._is_outdated(wish, settings) or not await self._is_running(program):
            program = await self._start(wish.env, report)
        self._started_for.add(wish.room)
        joining = ["exec", *RIGHTS, "--cleanenv", "--pwd", WORKSPACE, f"instance://{self.label}"]
        return await start_here([program, *joining, *BASH], self._env(program))

    async def hibernate(self) -> None:
        if await self._is_running(program := self._last_start()[1]):
            await self._run(program, "instance", "stop", "--timeout", "2", self.label)

    async def destroy(self) -> None:
        await self.hibernate()
        await asyncio.to_thread(remove_folder, self._files)

    def _last_start(self) -> tuple[str, str]:
        """The instance's settings and program, for a later daemon, whose PATH may differ."""
        started = self._files / "started"
        settings, _, program = (started.read_text() if started.exists() else "").partition(" ")
        return settings, program

    async def _is_running(self, program: str) -> bool:
        return os.path.exists(program) and self.label in await self._run(program, "instance", "list")

    async def _start(self, env: Mapping[str, str], report: Report) -> str:
        options = self.options
        names = [os.path.expanduser(options.program)] if options.program else ["apptainer", "singularity"]
        env = {**env, "PATH": programs.trusted(env.get("PATH", ""))}
        if not (program := next(filter(None, (shutil.which(name, path=env["PATH"]) for name in names)), None)):
            raise HermaError(
                f"The backend {self.name} needs {' or '.join(names)}, so nothing was run. "
                f"Install Apptainer, or set `backends.{self.name}.program` to its whole path."
            )
        workspace = self._shared_folder() or self._files / "workspace"
        # Changes to one image would corrupt another.
        overlay, temporary = self._files / f"overlay-{digest(options.image)}", self._files / "temporary"
        for folder in (workspace, overlay, temporary):
            folder.mkdir(parents=True, exist_ok=True)
        flags = [*RIGHTS, "--containall", "--no-mount", "home,cwd,hostfs", "--overlay", str(overlay)]
        flags += ["--workdir", str(temporary), "--bind", f"{workspace}:{WORKSPACE}"]
        flags += [] if options.network else ["--net", "--network", "none"]
        switches = {"--nv": options.gpu, "--fakeroot": options.fakeroot}
        flags += [flag for flag, is_on in switches.items() if is_on]
        flags += [f"--{name}={limit}" for name, limit in (("memory", options.memory), ("cpus", options.cpus)) if limit]
        image = await self._image(program, env, report)
        await self.hibernate()  # only now, so that a mistyped option does not end what runs in the old instance
        (self._files / "started").write_text(f"{self._settings} {program}")
        await self._run(program, "instance", "start", *flags, str(image), self.label)
        return program

    async def _image(self, program: str, env: Mapping[str, str], report: Report) -> Path:
        source = self.options.image
        if source.startswith(("/", "~")):
            if not os.path.exists(os.path.expanduser(source)):
                raise HermaError(f"`backends.{self.name}.image` is {source}, which does not exist.")
            return Path(source).expanduser()
        if source.endswith(".sif") and "://" not in source:
            raise HermaError(f"`backends.{self.name}.image` must be a whole path, and {source} is not.")
        image = self._files / f"{digest(source)}.sif"
        if not image.exists():
            report(f"Pulling {source}")
            is_address = "://" in source or source.partition(":")[0].endswith(("-archive", "-daemon"))
            draft, address = image.with_suffix(".part"), source if is_address else f"docker://{source}"
            # The caller's own config folder holds its registry logins, and mksquashfs may lie beside the program.
            env = {**env, "PATH": f"{env['PATH']}:{self._env(program)['PATH']}"}
            await self._run(program, "build", "--force", str(draft), address, env=env, report=report)
            draft.replace(image)
        return image

    def _env(self, program: str) -> dict[str, str]:
        """The same for every caller, since the list of instances is kept in the config folder."""
        config = str(self._files / "config")
        path = f"{Path(program).parent}:{programs.SYSTEM_PATH}"
        # With limits, systemd is asked for a cgroup.
        bus = {name: os.environ[name] for name in ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS") if name in os.environ}
        folders = {"HOME": str(Path.home()), "APPTAINER_CONFIGDIR": config, "SINGULARITY_CONFIGDIR": config}
        return {"PATH": path, **folders, **bus}

    async def _run(self, *command: str, env: Mapping[str, str] | None = None, report: Report | None = None) -> str:
        seconds, lines = BUILD_SECONDS if report else START_SECONDS, deque[str](maxlen=20)
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env=env or self._env(command[0]),
            cwd="/",
            start_new_session=True,
        )
        assert process.stdout
        try:
            async with asyncio.timeout(seconds):
                async for line in process.stdout:
                    lines.append(line.decode(errors="replace").strip())
                    if report:
                        report(lines[-1])
                if await process.wait() == 0:
                    return "\n".join(lines)
        except TimeoutError:
            lines.append(f"It did not finish within {seconds} s.")
        finally:
            if process.returncode is None:
                process.kill()
        raise HermaError(f"{Path(command[0]).name} failed for the backend {self.name}: {' '.join(lines)[-800:]}")
