"""`herma connect`."""

import sys
from argparse import Namespace
from pathlib import Path

from herma import HermaError
from herma.clients.tables import table
from herma.server.home import Home
from herma.server.hosts import capture, state_of
from herma.server.hosts.entries import local_entry, remote_entry, with_additions
from herma.server.hosts.file import Entry, HostFile, read_exactly
from herma.server.hosts.table import HOSTS, Capture, Host, find_host
from herma.server.instructions import INSTRUCTIONS


def connect(arguments: Namespace) -> None:
    if arguments.rules:
        return print(_rules())
    if not arguments.host:
        if arguments.print or arguments.remove or arguments.url or arguments.capture is not None:
            raise HermaError(f"Name the host: {', '.join(host.name for host in HOSTS)}.")
        return _list_hosts()
    host = find_host(arguments.host)
    if arguments.capture and (arguments.url or not host.capture):
        raise HermaError("--capture works for claude-code and codex, with the Herma of this machine.")
    if arguments.remove:
        return _remove(host)
    if arguments.url:
        from herma.server.dial import mcp_url, require_token  # importing asyncio would double the command's time

        entry = remote_entry(host, mcp_url(arguments.url), require_token(arguments.token))
    else:
        entry = local_entry(host)
    if arguments.print:
        return print(HostFile(Path(host.filename), host.section).example(entry), end="")
    _add(host, entry, has_token=bool(arguments.url))
    if host.capture and not arguments.url and _consents(host, host.capture(), arguments.capture):
        return _start_capture(host, host.capture())
    if arguments.capture is False:
        _end_capture(host)
    if host.name in capture.consents(Home()):
        return print("Its sessions still flow into the Herma of this machine. `--no-capture` ends that.")
    if host.capture and not arguments.url:
        print(f"Herma does not read its sessions. `herma connect {host.name} --capture` makes it.")
    return print(f"If it overlooks Herma's memory, add the output of `herma connect --rules` to {host.rules}.")


def _add(host: Host, entry: Entry, *, has_token: bool) -> None:
    file = host.file()
    if file.change(with_additions(host, entry, file.entry or {}), private=has_token):
        print(f"Connected {host.title} in {file.path}. Restart it to load Herma.")
    else:
        print(f"{host.title} is already connected in {file.path}.")


def _consents(host: Host, places: Capture, flag: bool | None) -> bool:
    if flag is not None:
        return flag
    if (given := capture.consents(Home()).get(host.name)) and given["folder"] == str(places.transcripts):
        return True
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    print(f"Herma can remember your {host.title} sessions from now on: messages, tool calls and their output.")
    print(f"It would read {places.transcripts}, and add a few lines to {_rules_file(places)}.")
    print("Do that? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _rules_file(places: Capture) -> Path:
    return next((path for path in places.rules if read_exactly(path).strip()), places.rules[-1])


def _start_capture(host: Host, places: Capture) -> None:
    capture.add_rules(rules := _rules_file(places), _rules())
    capture.set_consent(Home(), host.name, places.transcripts)
    print(f"New sessions in {places.transcripts} flow into Herma, and {rules} tells {host.title} to consult it.")
    print(f"For the earlier ones, run `herma import {host.name}`.")


def _end_capture(host: Host) -> None:
    if capture.set_consent(Home(), host.name, None):
        print(f"Herma no longer reads {host.title}'s sessions. What it has read stays in memory.")
    for path in host.capture().rules if host.capture else ():
        if capture.remove_rules(path):
            print(f"Removed Herma's lines from {path}.")


def _remove(host: Host) -> None:
    _end_capture(host)
    file = host.file()
    print(f"Removed Herma from {file.path}." if file.change(None) else f"Herma is not in {file.path}.")


def _list_hosts() -> None:
    print(table(["host", "connected", "file"], [[host.name, *state_of(host)] for host in HOSTS]))
    print("\nAdd Herma to one with `herma connect HOST`.")


def _rules() -> str:
    # The blank line keeps the heading whole when this is appended to a file.
    return f"\n## Herma (the MCP server `herma`)\n\n{INSTRUCTIONS}"
