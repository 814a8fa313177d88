"""`herma service install`, `remove` and `status`."""

import json
import os
import re
import shlex
import sys
import time
from argparse import Namespace
from contextlib import suppress

from herma import HermaError
from herma.resources import posix
from herma.server import launch, service
from herma.server.cli import build_parser
from herma.server.config import Settings
from herma.server.config.chats import adapters_part
from herma.server.home import Home, own_environment

_OF_THIS_LOGIN = re.compile(r"SSH_AUTH_SOCK|.*DISPLAY|DBUS_.*|TMPDIR|WSL_INTEROP|XDG_(?!.*_(HOME|DIRS)$).*")
_HOLDS_A_SECRET = re.compile(r"(?i)\w*(key|secret|password)\w*=|\w*proxy=.*@|.*://[^/]*@")


def install(arguments: Namespace) -> None:
    home = Home()
    environment = _environment(home)
    texts = {}
    for name, command in _commands(home, arguments.serve).items():
        if odd := [word for word in (*command, *environment.values()) if re.search("[\0-\x1f\ud800-\udfff]", word)]:
            raise HermaError(f"A unit cannot hold {odd[0]!r}. Use UTF-8 names with no control characters.")
        unit = service.manager()(home, name)
        texts[unit] = unit.text(command, environment)
    if arguments.print:
        for unit, text in texts.items():
            print(f"# {unit.file}", file=sys.stderr, flush=True)
            print(text, flush=True)
        return
    _require_manager(home)
    home.create()
    earlier = {unit: unit.file.read_text(encoding="utf-8") for unit in service.installed(home)}
    try:
        _replace_units(home, texts)
    except (OSError, HermaError) as error:
        with suppress(OSError, HermaError):  # a mistyped option must not cost the service that worked
            _replace_units(home, earlier)
        kept = " The earlier one is put back." if earlier else ""
        raise HermaError(f"The service was not installed: {error}{kept}") from error
    print(*(f"Installed {unit.file}" for unit in texts), _after_reboot(), sep="\n")
    if arguments.serve is None and any("--port=" in text for text in earlier.values()):
        print("It no longer listens on a port. To keep that, run this again with `--serve` and its options.")


def remove(arguments: Namespace) -> None:
    removed = [f"Removed {unit.file}" for unit in _remove_units(Home())]
    print("\n".join(removed) or "The service is not installed.")


def status(arguments: Namespace) -> None:
    home = Home()
    if installed := service.installed(home):
        _require_manager(home)
    units = [{"name": unit.unit, "file": str(unit.file), "pid": unit.pid()} for unit in installed]
    if arguments.json:
        print(json.dumps({"installed": bool(units), "manager": service.manager().name, "units": units}))
        return
    daemon = launch.holder(home)
    for unit in units:
        state = f"running (pid {unit['pid']})" if unit["pid"] else "stopped; `herma service install` starts it"
        if unit["name"] == "daemon" and unit["pid"] and daemon and daemon[0] != unit["pid"]:
            state = f"standing by for when the {daemon[1]} daemon (pid {daemon[0]}) ends"
        print(f"{unit['name']}: {state}\n  {unit['file']}")
    if not units:
        print("The service is not installed, so jobs stop at a reboot. Run `herma service install`.")
    elif service.manager() is service.Systemd and not _lingers():
        print("It stops when you log out. Run `sudo loginctl enable-linger $USER`.")


def _commands(home: Home, serve_options: list[str] | None) -> dict[str, list[str]]:
    config, parser = Settings(home).current(), build_parser()
    commands = dict(service.UNITS)
    if all(table and not adapters_part(table) for table in config.gateway.values()):  # its bridges run elsewhere
        del commands["gateway"]
    if serve_options is not None:
        serve = parser.parse_args(["serve", *serve_options])
        files = {"--tls-cert": serve.tls_cert, "--tls-key": serve.tls_key}
        commands["daemon"] = ["serve", f"--host={serve.host}", f"--port={serve.port}"]
        commands["daemon"] += [f"--allow-host={name}" for name in serve.allow_host]
        commands["daemon"] += [f"{option}={os.path.abspath(file)}" for option, file in files.items() if file]
    return {name: [_program(), *words] for name, words in commands.items()}


def _program() -> str:
    return os.path.abspath(sys.argv[0])  # not resolved, as an upgrade may move what a link points to


def _environment(home: Home) -> dict[str, str]:
    kept = {"HERMA_HOME": str(home.path), "PYTHONUTF8": "1"}
    for name, value in sorted(own_environment().items()):
        if _HOLDS_A_SECRET.match(f"{name}={value}"):
            print(f"{name} is left out, as it may hold a secret.", file=sys.stderr)
        elif not _OF_THIS_LOGIN.fullmatch(name):
            kept[name] = value
    return kept | {"PATH": os.pathsep.join(dict.fromkeys(filter(os.path.isabs, os.get_exec_path())))}


def _require_manager(home: Home) -> None:
    try:
        service.run(*service.manager().probe)
    except HermaError as error:
        command = shlex.join([f"HERMA_HOME={home.path}", _program(), "service", "run"])
        raise HermaError(
            f"There is no {service.manager().name} for this user. {error} Have a container's restart policy, another "
            f"supervisor or an @reboot line in crontab run `env {command}`. On WSL, set systemd=true under [boot] in "
            "/etc/wsl.conf. After su or sudo, log in as this user."
        ) from error


def _replace_units(home: Home, texts: dict[service.Unit, str]) -> None:
    _remove_units(home)
    for unit, text in texts.items():
        unit.file.parent.mkdir(parents=True, exist_ok=True)
        unit.file.write_text(text, encoding="utf-8")
        unit.enable()
    if texts:
        _start(home)


def _start(home: Home) -> None:
    """Start the units, and see that a daemon answers."""
    units = service.installed(home)
    if (daemon := launch.holder(home)) and daemon[1] == "on-demand":
        posix.send(daemon[0], posix.MAKE_WAY)
    for unit in units:
        unit.start()
    deadline = time.monotonic() + launch.START_SECONDS / 2
    while time.monotonic() < deadline:
        with suppress(HermaError):
            launch.connect(home, launch.opening_line("cli", "service"), start=False).close()
            if units[0].pid():
                return
        time.sleep(0.1)
    log = home.logs / "service.log" if service.manager() is service.Launchd else "`journalctl --user -e`"
    raise HermaError(f"The daemon does not start. See {log} for the cause.")


def _remove_units(home: Home) -> list[service.Unit]:
    units = service.installed(home)
    for unit in reversed(units):
        for step in (unit.stop, unit.disable):
            try:
                step()
            except HermaError as error:  # the file must go even where its manager has
                print(error, file=sys.stderr)
        unit.file.unlink(missing_ok=True)
    return units


def _after_reboot() -> str:
    if service.manager() is service.Launchd:
        return "Herma is running, and starts whenever you log in."
    with suppress(HermaError):
        if not _lingers():
            service.run("loginctl", "--no-ask-password", "enable-linger", str(posix.user_id()))
        return "Herma is running, and starts whenever this machine does."
    return "Herma is running, but only while you are logged in. Run `sudo loginctl enable-linger $USER`."


def _lingers() -> bool:
    with suppress(HermaError):
        return "yes" in service.run("loginctl", "show-user", str(posix.user_id()), "--property=Linger", "--value")
    return False
