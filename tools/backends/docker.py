"""A container with limits, whose workspace outlasts it."""

import asyncio
import os
import socket
import struct
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import docker
from anyio import to_thread
from docker.errors import APIError, DockerException, ImageNotFound
from pydantic import Field

from herma import HermaError
from herma.resources.programs import trusted
from herma.tools.backends.base import BASH, Process, Report, Wish
from herma.tools.backends.container import SCRATCH, WORKSPACE, Container, ContainerOptions
from herma.tools.backends.local import READ_BYTES, SocketProcess

T = TypeVar("T")
LABEL = "herma.backend"
REQUEST_SECONDS = 60
CPU_PERIOD = 100_000
SCRATCH_VOLUME = "/var/tmp"  # a new volume takes the mode of the image's folder, so any user can write to it
PACKAGE_MANAGERS_NEED = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"]


class DockerOptions(ContainerOptions):
    image: str = Field(default="python:3.13-bookworm", min_length=1)
    host: str = ""
    network: bool | str = Field(default=True, union_mode="left_to_right")
    memory: str = Field(default="4g", pattern=r"^\d+[bkmgBKMG]?$", description="write it like 8g or 512m")
    cpus: float = Field(default=2, ge=0.01)
    processes: int = Field(default=1024, ge=32)
    user: str = "0"
    connect_timeout: float = Field(default=10, gt=0)


class Docker(Container[DockerOptions]):
    options_type = DockerOptions

    def __init__(self, name: str, options: DockerOptions, home: Path) -> None:
        super().__init__(name, options, home)
        self._host = ""
        self._one_at_a_time = threading.Lock()  # a thread goes on when its caller is cancelled

    async def start_bash(self, wish: Wish, report: Report) -> Process:
        loop = asyncio.get_running_loop()

        def attach(api: Any) -> socket.socket:
            container = self._wake(api, wish, lambda line: loop.call_soon_threadsafe(report, line))
            bash = api.exec_create(container, BASH, stdin=True, user=container["Labels"]["herma.user"])
            with api.exec_start(bash, socket=True) as stream:
                link: socket.socket = stream._sock.dup()
                stream._sock.close()
            return link

        if not self._started_for:  # from then on, every caller must reach the same container
            self._host = self._choose_host(wish.env)
        link = await self._with_engine(self._host, attach, wish.env)
        return _Exec(*await asyncio.open_connection(sock=link, limit=READ_BYTES))

    async def hibernate(self) -> None:
        def stop(api: Any) -> None:
            for container in self._containers(api):
                api.stop(container, timeout=2)

        await self._with_each_engine(stop)

    async def destroy(self) -> None:
        def remove(api: Any) -> None:
            for container in self._containers(api):
                api.remove_container(container, force=True, v=True)
            for volume in api.volumes(filters={"label": f"{LABEL}={self.label}"})["Volumes"] or []:
                api.remove_volume(volume["Name"])

        await self._with_each_engine(remove)
        self.record("engines").unlink(missing_ok=True)

    def explain(self, wish: Wish, output: str) -> str:
        if "Killed" in output:
            return f"It may have passed `backends.{self.name}.memory`, which is {self.options.memory}."
        if "fork: " in output:
            return f"It may have passed `backends.{self.name}.processes`, which is {self.options.processes}."
        if self.options.network is False and any(sign in output for sign in ("unreachable", "resol", "bad address")):
            return f"The container has no network. The owner can set `backends.{self.name}.network`."
        return super().explain(wish, output)

    def _engines(self) -> list[str]:
        """All that have had its container, the latest last. A later daemon may have another DOCKER_HOST, or none."""
        return self.record("engines").read_text().splitlines() if self.record("engines").exists() else []

    async def _with_each_engine(self, work: Callable[[Any], None]) -> None:
        for host in (engines := self._engines()):
            with suppress(*([] if host == engines[-1] else [HermaError])):  # an earlier one may be gone for good
                await self._with_engine(host, work, {})

    async def _with_engine(self, host: str, work: Callable[[Any], T], env: Mapping[str, str]) -> T:
        def run() -> T:
            # Credential helpers inherit the daemon's environment, so what a command would not get is blanked.
            helpers_env = dict.fromkeys(os.environ, "") | dict(env) | {"PATH": trusted(env.get("PATH", ""))}
            try:
                with docker.APIClient(host, timeout=self.options.connect_timeout, credstore_env=helpers_env) as api:
                    api.timeout = REQUEST_SECONDS
                    with self._one_at_a_time:
                        return work(api)
            except APIError as error:
                raise HermaError(f"Docker refused the backend {self.name}: {error.explanation}") from error
            except (DockerException, OSError) as error:
                raise HermaError(
                    f"The backend {self.name} cannot reach Docker at {host}, so nothing was run. Start Docker and "
                    f"check that you may use it, or set `backends.{self.name}.host`. ({error})"
                ) from error

        return await to_thread.run_sync(run, abandon_on_cancel=True)

    def _choose_host(self, env: Mapping[str, str]) -> str:
        known = self.options.host or env.get("DOCKER_HOST") or "".join(self._engines()[-1:])
        host: str = known or docker.ContextAPI.kwargs_from_context().get("base_url", "unix:///var/run/docker.sock")
        if not host.removeprefix("http+").startswith(("unix:", "tcp:", "http:")):
            raise HermaError(f"Docker at {host} cannot be used. Forward its socket, and set `host` to unix://PATH.")
        return host

    def _containers(self, api: Any) -> list[Any]:
        """The newest first. There are two only while one replaces the other."""
        return list(api.containers(all=True, filters={"label": f"{LABEL}={self.label}"}))

    def _wake(self, api: Any, wish: Wish, report: Callable[[str], object]) -> Any:
        if not self._started_for:
            earlier = [host for host in self._engines() if host != self._host]
            self.record("engines").write_text("\n".join([*earlier, self._host]))
        found = next(iter(self._containers(api)), None)
        if not found or self._is_outdated(wish, found["Labels"].get("herma.settings")):
            found = self._create(api, report)
        elif found["State"] == "paused":
            api.unpause(found)
        elif found["State"] != "running":
            api.start(found)
        self._started_for.add(wish.room)
        return found

    def _create(self, api: Any, report: Callable[[str], object]) -> Any:
        options, folder = self.options, self._shared_folder()
        try:
            api.inspect_image(options.image)
        except ImageNotFound:
            _pull(api, options.image, report)
        mounts = [
            docker.types.Mount(target, f"{self.label}-{Path(target).name}", labels={LABEL: self.label})
            for target in (SCRATCH_VOLUME, WORKSPACE)
        ]
        if folder:
            mounts[1] = docker.types.Mount(WORKSPACE, str(folder), type="bind")
        limits = api.create_host_config(
            mounts=mounts,
            init=True,
            cap_drop=["ALL"],
            cap_add=PACKAGE_MANAGERS_NEED,
            security_opt=["no-new-privileges"],
            mem_limit=options.memory,
            memswap_limit=options.memory,
            cpu_period=CPU_PERIOD,
            cpu_quota=int(options.cpus * CPU_PERIOD),
            pids_limit=options.processes,
            network_mode="default" if options.network is True else options.network or "none",
        )
        earlier = self._containers(api)
        made = api.create_container(
            options.image,
            entrypoint=[*BASH, "-c", "while :; do sleep 86400; done"],
            user="0",  # or `chown` would have no rights
            working_dir=WORKSPACE,
            labels={LABEL: self.label, "herma.settings": self._settings, "herma.user": options.user},
            host_config=limits,
        )
        try:
            api.start(made)
            self._try_out(api, made)
        except (APIError, HermaError):  # a mistyped option must not cost the old container
            api.remove_container(made, force=True, v=True)
            raise
        for old in earlier:
            api.remove_container(old, force=True, v=True)
        api.rename(made, self.label)
        if options.user != "0":  # the volumes are root's, or the last user's
            owned = [SCRATCH, *([] if folder else [WORKSPACE])]
            api.exec_start(api.exec_create(made, ["chown", "-hR", options.user, *owned]))
        return self._containers(api)[0]

    def _try_out(self, api: Any, container: Any) -> None:
        """A container starts even if its image lacks bash or the user."""
        try:
            said = api.exec_start(trial := api.exec_create(container, [*BASH, "-c", ":"], user=self.options.user))
            if not api.exec_inspect(trial)["ExitCode"]:
                return
            cause = said.decode(errors="replace").strip()
        except APIError as error:
            cause = error.explanation
        raise HermaError(
            f"Bash does not start in {self.options.image} as the user {self.options.user}, so nothing was run. "
            f"Check `backends.{self.name}.user` and `image`. ({cause})"
        )


def _pull(api: Any, image: str, report: Callable[[str], object]) -> None:
    report(shown := f"Pulling {image}")
    layers: dict[str, int] = {}
    try:
        for event in api.pull(image, stream=True, decode=True):
            if "error" in event:
                raise DockerException(event["error"])
            if event.get("status") == "Downloading":
                layers[event["id"]] = event["progressDetail"].get("current", 0)
                if (line := f"Pulling {image}: {sum(layers.values()) // 10**7 * 10} MB") != shown:
                    report(shown := line)
    except DockerException as error:
        cause = getattr(error, "explanation", error)
        raise HermaError(f"Docker could not pull {image}, so nothing was run: {cause}") from error


class _Exec(SocketProcess):
    """Without a terminal, Docker sends output in frames: a stream's number, a length, then the bytes."""

    async def read(self) -> bytes:
        try:
            while not (size := struct.unpack(">4xI", await self._reader.readexactly(8))[0]):
                pass
            return await self._reader.readexactly(size)
        except (asyncio.IncompleteReadError, OSError):
            return b""
