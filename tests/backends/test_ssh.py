import math
import shutil
import socket
import sys
import threading
from contextlib import suppress

import anyio
import pytest

from support.box import Box, set_options
from support.checkers import run
from support.herma import until, use
from support.services import is_listening, make_key, require, scratch_folder, serving, sshd

PIPE = """
import os, select, socket, sys
open(sys.argv[1], "w").write(repr(os.environ))
link = socket.create_connection(("127.0.0.1", int(sys.argv[2])))
while True:
    for ready in select.select([0, link], [], [])[0]:
        data = (os.read(0, 65536) if ready == 0 else link.recv(65536)) or sys.exit()
        link.sendall(data) if ready == 0 else os.write(1, data)
"""


class Link:
    """A TCP proxy that can be cut, or can stop passing anything on without saying so."""

    def __init__(self, port):
        self.is_up = True
        self.bytes_left = math.inf
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._ends, self._muted = [], set()
        threading.Thread(target=self._accept, args=[port], daemon=True).start()

    def cut(self):
        self.is_up = False
        while self._ends:
            with self._ends.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def mute(self):
        self._muted.update(self._ends)

    def close(self):
        self._ends.append(self._listener)
        self.cut()

    def _accept(self, port):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if not self.is_up:
                    near.close()
                    continue
                self._ends += (ends := [near, socket.create_connection(("127.0.0.1", port))])
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                self.bytes_left -= len(data)
                if self.bytes_left < 0:
                    self.cut()
                elif source not in self._muted:
                    target.sendall(data)


@pytest.fixture(scope="module")
def server():
    with sshd() as server:
        yield server


@pytest.fixture(scope="module", autouse=True)
def _daemon_with_a_key(_module_herma):
    """One that is started on demand would not inherit it."""
    _module_herma.env["OPENAI_API_KEY"] = "sk-leaked"
    with _module_herma.serving():
        yield


@pytest.fixture
async def box(server, herma, request):
    name = request.node.originalname[5:35]
    shutil.rmtree(herma.user_home / ".ssh", ignore_errors=True)
    (herma.user_home / ".ssh").mkdir()
    set_options(herma, name, **server.options)
    async with herma.editor() as editor:
        yield Box(herma, name, editor)


@pytest.fixture
def link(server, box):
    link, known_hosts = Link(server.port), box.herma.project / "known_hosts"
    known_hosts.write_text(server.known_hosts.read_text().replace(f":{server.port} ", f":{link.port} "))
    set_options(box.herma, box.name, port=link.port, known_hosts=str(known_hosts))
    yield link
    link.close()


def use_config(box, server, text):
    """The backend is then only the name `far`."""
    shutil.copy(server.known_hosts, box.herma.user_home / ".ssh/known_hosts")
    (box.herma.user_home / ".ssh/config").write_text(f"{text}\nHost *\nHostName 127.0.0.1\nPort {server.port}\n")
    set_options(box.herma, box.name, **dict.fromkeys(server.options) | {"kind": "ssh", "host": "root@far"})


async def test_config_jump_hosts_and_the_callers_agent_are_used(server, box):
    use_config(box, server, "Host far\nProxyJump gate,root@inner\nHost gate\nUser root")
    assert "ssh-add" in await box.refusal("shell", command="true")
    with scratch_folder() as folder:
        agent = str(folder / "agent")
        with serving([require("ssh-agent"), "-D", "-a", agent], folder / "log", lambda: is_listening(agent)):
            run(require("ssh-add"), server.key, env={"SSH_AUTH_SOCK": agent})
            logins = (server.home.parent / "log").read_text().count("Accepted publickey")
            async with box.herma.editor(env={"SSH_AUTH_SOCK": agent}) as editor:
                assert await Box(box.herma, box.name, editor).output("pwd") == f"{server.home}\n"
    assert (server.home.parent / "log").read_text().count("Accepted publickey") == logins + 3


async def test_a_proxy_command_gets_no_keys(server, box):
    (pipe := box.herma.project / "pipe.py").write_text(PIPE)
    seen = box.herma.project / "seen"
    use_config(box, server, f"IdentityFile {server.key}\nProxyCommand {sys.executable} {pipe} {seen} %p")
    assert await box.output("echo ran") == "ran\n"
    assert "PATH" in seen.read_text()
    assert "leaked" not in seen.read_text()


async def test_an_unknown_or_changed_key_is_refused_with_the_fix(server, box):
    known_hosts = box.herma.project / "known_hosts"
    set_options(box.herma, box.name, known_hosts=str(known_hosts))
    for entries in ("", f"[127.0.0.1]:{server.port} {make_key(box.herma.project / 'other')}"):
        known_hosts.write_text(entries)
        said = await box.refusal("shell", command="touch ran")
        assert f"ssh-keygen -f {known_hosts} -R '[127.0.0.1]:{server.port}'" in said
    use_config(box, server, f"IdentityFile {server.key}\nUserKnownHostsFile none\nStrictHostKeyChecking no")
    assert "unknown or has changed" in await box.refusal("shell", command="touch ran")
    assert not (server.home / "ran").exists()


async def test_a_background_command_survives_a_dropped_link(server, box, link):
    await box.run("export kept=yes")
    command = "echo early; until [ -e go ]; do sleep 0.02; done; echo late; touch ended; exit 3"
    job = (await box.run(command, background=True))["task"]
    await box.first_output(job)
    link.cut()
    (server.home / "go").touch()
    await until((server.home / "ended").exists)
    with anyio.fail_after(20):
        while "cannot be watched" not in (await box.task(job))["note"]:
            await anyio.sleep(0.02)
    link.is_up = True
    assert await box.task(job, "wait") == {"id": job, "state": "done", "output": "early\nlate\n", "exit_code": 3}
    assert await box.output("echo $kept") == "yes\n"


async def test_a_foreground_command_ends_with_the_link_and_says_so(server, box, link):
    pid = server.home / "pid"

    async def cut():
        await until(lambda: pid.exists() and pid.read_text())
        link.cut()

    async with anyio.create_task_group() as group:
        group.start_soon(cut)
        assert "may have run in part" in await box.refusal("shell", command="sleep 60 & echo $! >pid; wait")
    link.is_up = True
    assert await box.has_ended(pid.read_text().strip())


async def test_a_write_that_is_cut_short_leaves_the_old_file(server, box, link):
    await box.run("mkdir cut; echo old >cut/file")
    link.bytes_left = 200_000
    assert "was lost" in await box.refusal("file_write", path="cut/file", content="new\n" * 200_000)
    await until(lambda: len(list((server.home / "cut").iterdir())) == 1)
    assert (server.home / "cut/file").read_text() == "old\n"


@pytest.mark.timeout(40)  # without them, the link would be given up only later
async def test_keepalives_notice_a_silent_link(box, link):
    (box.herma.user_home / ".ssh/config").write_text("ServerAliveInterval 1\nServerAliveCountMax 1\n")
    job = (await box.run("echo early; sleep 0.5; echo late", background=True))["task"]
    link.mute()
    assert (await box.task(job, "wait"))["output"] == "early\nlate\n"


async def test_more_shells_than_a_connection_allows_under_a_login_that_talks(box):
    codes = []

    async def meet(number):
        command = f"touch at{number}; until [ $(ls at* | wc -l) = 4 ]; do sleep 0.05; done"
        codes.append((await box.run(command, timeout=20))["exit_code"])

    with sshd("MaxSessions 2", """ForceCommand echo Welcome; exec sh -c "$SSH_ORIGINAL_COMMAND" """) as server:
        set_options(box.herma, box.name, **server.options, folder="~/new folder")
        async with anyio.create_task_group() as group:
            for number in range(4):
                group.start_soon(meet, number)
        assert codes == [0] * 4
        assert await box.output("pwd") == f"{server.home}/new folder\n"


async def test_removing_it_takes_its_shells_state_and_spares_that_of_others(server, box, link):
    def kept():
        return "".join(each.read_text() for each in server.home.glob(".local/state/herma/shell-*"))

    set_options(box.herma, "twin", **server.options)
    await box.run("export KEY=of-the-first")
    await use(box.editor, "shell", backend="twin", command="export KEY=of-the-twin")
    assert "of-the-twin" in kept()
    assert "reached" not in box.herma.run("backend", "remove", "twin").stdout
    assert "of-the-twin" not in kept() and "of-the-first" in kept()
    link.cut()
    assert "Delete ~/.local/state/herma there" in box.herma.run("backend", "remove", box.name).stdout


async def test_its_shells_state_leaves_a_host_once_another_works_in_its_place(server, box):
    def is_kept_on(host, word):
        return any(word in each.read_text() for each in host.home.glob(".local/state/herma/shell-*"))

    await box.run("export KEY=of-the-old")
    set_options(box.herma, box.name, user="nobody-there")
    await box.refusal("shell", command="true")
    assert is_kept_on(server, "of-the-old")
    with sshd() as other:
        set_options(box.herma, box.name, **{"user": None, **other.options})
        await box.run("export KEY=of-the-new")
        await until(lambda: len(list(box.herma.home.glob(f"backends/{box.name}.*host"))) == 1)
        assert not is_kept_on(server, "of-the-old") and is_kept_on(other, "of-the-new")
        set_options(box.herma, box.name, **server.options)
        assert "reached" not in box.herma.run("backend", "remove", box.name).stdout
        assert not is_kept_on(other, "of-the-new")


async def test_an_absent_or_silent_host_is_an_error_and_nothing_runs_here(box):
    command = f"touch {box.herma.project}/ran"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        set_options(box.herma, box.name, port=silent.getsockname()[1], connect_timeout=0.5)
        assert "no answer within 0.5 s" in await box.refusal("shell", command=command)
    assert "cannot reach 127.0.0.1" in await box.refusal("shell", command=command)
    assert not (box.herma.project / "ran").exists()
