"""`herma service`, with real daemons and the real systemd-analyze, but a stand-in for the service manager."""

import json
import plistlib
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.herma import COMMAND, Herma, is_alive, skip_or_fail, wait_until

STAND_IN = Path(__file__).parents[1] / "support/service_manager.py"


@pytest.fixture
def managed(tmp_path):
    herma = Herma(tmp_path)
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("systemctl", "loginctl", "launchctl"):
        (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{STAND_IN}" {name} "$@"\n')
        (programs / name).chmod(0o755)
    herma.env["PATH"] = f"{programs}:{herma.env['PATH']}"
    yield herma
    herma.run("stop")


def preceded_by(statement):
    """A launcher that runs a statement inside `herma`, before its command."""
    imports = "import sys, herma.server.commands.service, herma.server.cli as cli"
    return [sys.executable, "-c", f"{imports}; {statement}; sys.argv.pop(0); sys.exit(cli.run(sys.argv[1:]))"]


def unit_pid(herma):
    return json.loads(herma.run("service", "status", "--json").stdout)["units"][0]["pid"]


def lock_of(herma):
    return (herma.home / "daemon.lock").read_text()


def test_the_service_takes_turns_with_other_daemons(managed):
    managed.call("memory_search", query="anything")
    on_demand = managed.status()["pid"]
    assert "starts whenever this machine does" in managed.run("service", "install").stdout
    assert "enable-linger" in (managed.user_home / "calls").read_text()
    pid = unit_pid(managed)
    wait_until(lambda: lock_of(managed) == f"{pid} service" and not is_alive(on_demand))
    assert psutil.Process(pid).net_connections("inet") == []

    managed.run("stop")
    assert (unit_pid(managed), managed.status()["running"]) == (None, False)

    managed.call("memory_search", query="anything")
    assert "standing by for when the on-demand daemon" in managed.run("service", "status").stdout
    managed.kill()
    pid = unit_pid(managed)
    wait_until(lambda: managed.status()["pid"] == pid)

    with managed.serving():
        wait_until(lambda: not is_alive(pid))
    managed.run("service", "install", "--serve", "--port", "0")
    assert "no longer listens on a port" in managed.run("service", "install").stdout
    assert "is put back" in managed.fail("service", "install", "--serve", env={"FAILING": "start"})
    assert '"service" "run"' in next(managed.user_home.rglob("*.service")).read_text()
    assert "Removed" in managed.run("service", "remove").stdout
    assert "not installed" in managed.run("service", "status").stdout


def test_launchd_gets_an_agent_that_is_kept_alive(managed):
    managed.launcher = preceded_by("sys.platform = 'darwin'")
    assert "whenever you log in" in managed.run("service", "install").stdout
    [file] = managed.user_home.glob("Library/LaunchAgents/*.plist")
    agent, pid = plistlib.loads(file.read_bytes()), unit_pid(managed)
    assert (agent["KeepAlive"], agent["ProgramArguments"]) == (True, [COMMAND, "service", "run"])
    assert lock_of(managed) == f"{pid} service"
    managed.run("service", "remove")
    wait_until(lambda: not is_alive(pid))
    assert not file.exists()


def test_systemd_accepts_a_unit_with_unusual_paths(managed, tmp_path):
    if not shutil.which("systemd-analyze"):
        skip_or_fail("systemd-analyze is not installed")
    odd = tmp_path / """ü $HOME %h "a" 'b' \\n"""
    odd.mkdir()
    (odd / "herma").symlink_to(COMMAND)
    environment = managed.env | {"HERMA_HOME": str(odd / "home"), "XDG_RUNTIME_DIR": str(tmp_path)}
    unit = tmp_path / "herma.service"
    unit.write_bytes(subprocess.check_output([odd / "herma", "service", "install", "--print"], env=environment))
    assert r'''/ü $$HOME %%h \"a\" 'b' \\n/herma" "service" "run"''' in unit.read_text()
    assert r'''/ü $HOME %%h \"a\" 'b' \\n/home"''' in unit.read_text()
    checked = subprocess.run(["systemd-analyze", "--user", "verify", unit], env=environment, capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, b"")


def test_a_unit_has_the_path_and_no_secret_and_printing_changes_nothing(managed):
    variables = {
        "OPENAI_API_KEY": "hunter2",
        "HF_TOKEN": "hunter2",
        "HF_ENDPOINT": "https://me:hunter2@mirror.example",
        "https_proxy": "me:hunter2@proxy.example:3128",
        "SSH_AUTH_SOCK": "/tmp/hunter2",
        "PATH": f"{managed.env['PATH']}:.:/opt/my tools",
    }
    done = managed.run("service", "install", "--print", env=variables)
    assert f'Environment="PATH={managed.env["PATH"]}:/opt/my tools"' in done.stdout
    assert "hunter2" not in done.stdout + done.stderr
    assert "https_proxy is left out" in done.stderr
    assert not managed.home.exists() and not any(managed.user_home.iterdir())


def test_a_port_is_opened_only_when_asked_for(managed):
    unit = managed.run("service", "install", "--print", "--serve", "--port", "9000", "--tls-cert", "c.pem").stdout
    assert f'"serve" "--host=127.0.0.1" "--port=9000" "--tls-cert={managed.project}/c.pem"' in unit


def test_each_home_has_its_own_units(managed):
    homes = ("", "/srv/a", "/srv/b")
    files = [managed.run("service", "install", "--print", env={"HERMA_HOME": home}).stderr for home in homes]
    assert len(set(files)) == 3 and files[0].endswith("/herma-daemon.service\n")


@pytest.mark.parametrize(("config", "units"), [("", 1), ("[gateway.x]", 2)])
def test_the_gateway_gets_a_unit_once_it_has_a_table(managed, config, units):
    managed.configure(config)
    assert managed.run("service", "install", "--print").stdout.count("ExecStart=") == units


@pytest.mark.parametrize(("failing", "message"), [("show-environment", "service run`"), ("start", "Access denied")])
def test_a_failed_install_says_why_and_leaves_no_unit(managed, failing, message):
    assert message in managed.fail("service", "install", env={"FAILING": failing})
    assert list(managed.user_home.rglob("*.service")) == []
