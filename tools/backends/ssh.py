"""Another machine, reached as `ssh` would reach it."""

import asyncio
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import asyncssh
from pydantic import AliasChoices, Field

from herma import HermaError
from herma.resources.programs import trusted_first
from herma.tools.backends.base import BASH, Backend, Options, Place, Process, Report, Wish, digest
from herma.tools.backends.local import READ_BYTES

KEEPALIVE_SECONDS = 15
MAX_JUMPS = 8
# Plain words, which mean the same to sh, fish and csh as login shells.
START = " ".join(["exec", *BASH])
# A relative one would mean the daemon's folder, not the one where it was typed.
WholePath = Annotated[str, Field(pattern=r"^(/|~/|$)", description="start it with / or ~/")]


class SshOptions(Options):
    host: str = Field(min_length=1)
    port: int | None = Field(default=None, ge=1, le=65535)
    user: str = ""
    identity_file: WholePath = Field(default="", validation_alias=AliasChoices("identity_file", "key", "key_file"))
    known_hosts: WholePath = ""
    jump: str = ""
    folder: str = Field(default="~", pattern=r"^(/|~$|~/)", description="start it with / or ~/")
    connect_timeout: float = Field(default=10, gt=0)


class Ssh(Backend[SshOptions]):
    options_type = SshOptions
    is_isolated = False
    is_borrowed = True

    def __init__(self, name: str, options: SshOptions, home: Path) -> None:
        super().__init__(name, options, home)
        self.address = digest(options.host, options.port, options.user)
        self._connections: list[asyncssh.SSHClientConnection] = []

    def place(self, wish: Wish) -> Place:
        return Place(self.options.folder, "~/.local/state/herma")

    async def start_bash(self, wish: Wish, report: Report) -> Process:
        seconds = self.options.connect_timeout
        self._connections = [connection for connection in self._connections if not connection.is_closed()]
        for connection in self._connections:
            try:
                return await asyncio.wait_for(_start(connection), seconds / 2)
            except asyncssh.ChannelOpenError:  # sshd allows ten sessions on a connection, by default
                continue
            except (asyncssh.Error, OSError):
                connection.abort()
        try:
            async with asyncio.timeout(seconds):
                self._connections.append(await self._connect(self.options.host, self._own_settings(), wish.env))
                return await _start(self._connections[-1])
        except (asyncssh.Error, OSError, ValueError) as error:
            cause = f"no answer within {seconds:g} s" if isinstance(error, TimeoutError) else str(error).rstrip(".")
            raise HermaError(
                f"The backend {self.name} cannot reach {self.options.host}, so nothing was run: {cause}. "
                "Check that `ssh` logs in there without asking anything."
            ) from error

    async def hibernate(self) -> None:
        while self._connections:
            self._connections.pop().close()

    def _own_settings(self) -> dict[str, Any]:
        options = self.options
        settings: dict[str, Any] = {"port": options.port, "username": options.user, "tunnel": options.jump}
        if options.identity_file:  # one with a passphrase is left to the agent
            settings |= {"client_keys": [Path(options.identity_file).expanduser()], "ignore_encrypted": True}
        return {name: value for name, value in settings.items() if value}

    async def _connect(
        self, address: str, settings: dict[str, Any], env: Mapping[str, str], jumps: int = 0
    ) -> asyncssh.SSHClientConnection:
        """Jump hosts are reached here too, since asyncssh would give them the daemon's agent, not the caller's."""
        if jumps > MAX_JUMPS:
            raise ValueError("its jump hosts form a loop")
        settings = _parse(address) | settings
        if self.options.known_hosts:
            settings["known_hosts"] = str(Path(self.options.known_hosts).expanduser())
        found = await asyncssh.SSHClientConnectionOptions.construct(config=(), **settings)  # (): ~/.ssh/config
        if found.config.get("IdentityAgent", "SSH_AUTH_SOCK") == "SSH_AUTH_SOCK":
            settings["agent_path"] = env.get("SSH_AUTH_SOCK", "")
        if found.known_hosts is None:  # `UserKnownHostsFile none` would let any key pass
            settings["known_hosts"] = ([], [], [])
        if found.proxy_command:  # or it would inherit the daemon's keys
            passed = {**env, "PATH": trusted_first(env.get("PATH", ""))}
            settings["proxy_command"] = ["/usr/bin/env", "-i", *map("=".join, passed.items()), *found.proxy_command]
        jump = None
        if isinstance(found.tunnel, str):
            earlier, _, last = found.tunnel.rpartition(",")
            jump = await self._connect(last.strip(), {"tunnel": earlier} if earlier else {}, env, jumps + 1)
            settings["tunnel"] = jump
        try:
            connection = await _log_in(settings, found)
        except BaseException:
            if jump:
                jump.close()
            raise
        if jump:
            connection.set_tunnel(jump)  # closes it afterwards
        return connection


def _parse(address: str) -> dict[str, Any]:
    user, _, host = address.removeprefix("ssh://").rpartition("@")
    port = None
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):(\d+)", host):
        host, port = with_port[1], int(with_port[2])
    return {name: value for name, value in {"host": host.strip("[]"), "port": port, "username": user}.items() if value}


async def _log_in(settings: dict[str, Any], found: asyncssh.SSHClientConnectionOptions) -> asyncssh.SSHClientConnection:
    keepalive = found.keepalive_interval or KEEPALIVE_SECONDS
    try:
        return await asyncssh.connect(**settings, keepalive_interval=keepalive)
    except (asyncssh.HostKeyNotVerifiable, asyncssh.KeyExchangeFailed) as error:
        if "host key" not in error.reason.lower():
            raise
        entry = found.host_key_alias or (found.host if found.port == 22 else f"[{found.host}]:{found.port}")
        file = settings.get("known_hosts")
        login, forget = ["ssh", "-p", str(found.port), settings["host"]], ["ssh-keygen", "-R", entry]
        if isinstance(file, str):
            login[1:1], forget[1:1] = ["-o", f"UserKnownHostsFile={file}"], ["-f", file]
        raise HermaError(
            f"The host key of {entry} is unknown or has changed, so nothing was run. Check its fingerprint and accept "
            f"it with `{shlex.join(login)}`. If you know why it changed, first run `{shlex.join(forget)}`."
        ) from error
    except asyncssh.PermissionDenied as error:
        raise HermaError(
            f"{found.host} refused the login of {found.username}, so nothing was run. "
            "Add the key to your agent with `ssh-add`, or set the backend's `user` and `identity_file`."
        ) from error


async def _start(connection: asyncssh.SSHClientConnection) -> Process:
    process: asyncssh.SSHClientProcess[bytes] = await connection.create_process(
        START, encoding=None, stderr=asyncssh.STDOUT, request_pty=False, send_env=[], x11_forwarding=False
    )
    return _Channel(process)


class _Channel:
    def __init__(self, process: asyncssh.SSHClientProcess[bytes]) -> None:
        self._process = process

    async def read(self) -> bytes:
        with suppress(asyncssh.Error, OSError):
            return await self._process.stdout.read(READ_BYTES)
        return b""

    async def write(self, data: bytes) -> None:
        try:
            self._process.stdin.write(data)
            await self._process.stdin.drain()
        except asyncssh.Error as error:
            raise ConnectionError(error.reason) from error

    async def close(self) -> None:
        self._process.close()
