"""`herma import`. This process reads and masks while the daemon writes, so that each has a core."""

import asyncio
import os
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from zoneinfo import ZoneInfo

from herma import HermaError
from herma.resources.disk import replace_file
from herma.server.commands import skills
from herma.server.config import Settings, read_text
from herma.server.dial import dial
from herma.server.home import Home
from herma.server.hosts.table import find_host
from herma.server.importers import Message, hermes_jobs
from herma.server.importers.batches import batches
from herma.server.importers.hermes import read_facts, read_history, read_persona
from herma.server.importers.jsonl import read_jsonl
from herma.server.importers.sessions import SESSIONS, session_files


def jsonl(arguments: Namespace) -> None:
    run, name = _Import(), arguments.file
    zone = run.settings.current().timezone
    try:
        with open(0 if name == "-" else name, encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = read_jsonl(file, ZoneInfo(zone) if zone else None, lambda line, why: run.skip(f"line {line}", why))
            run.send(lines)
    except OSError as error:
        raise HermaError(f"Cannot read {name}: {error.strerror}.") from error
    if run.skipped and not run.counts:
        raise HermaError(f"Nothing was imported, as no line of {name} could be read.")
    run.finish("bad line")


def hermes(arguments: Namespace) -> None:
    folder = Path(arguments.dir or os.environ.get("HERMES_HOME") or "~/.hermes").expanduser()
    history, facts, persona = folder / "state.db", list(read_facts(folder)), read_persona(folder)
    if not (facts or persona or any(path.exists() for path in (history, folder / "skills", folder / hermes_jobs.FILE))):
        raise HermaError(f"{folder} has no state.db, memories, skills or jobs. Name the home of Hermes Agent.")
    run = _Import()
    if persona:
        _adopt_persona(run.settings.mask(persona), folder)
    run.send(chain(facts, read_history(history) if history.exists() else ()))
    run.finish()
    skills.bring_in(folder / "skills")
    _adopt_jobs(folder)


def _adopt_jobs(folder: Path) -> None:
    link, added = dial("cli"), 0
    for number, job in enumerate(hermes_jobs.read_jobs(folder), 1):
        name = f"job {number}" + (f", {job['name']!r}" if isinstance(job, dict) and job.get("name") else "")
        try:
            arguments, remarks = hermes_jobs.translate(job, folder)
            result = asyncio.run(link.call("cron_import", arguments))
        except HermaError as error:
            print(f"Skipped {name}: {error}", file=sys.stderr)
            continue
        added += result["added"]
        if result["added"] and (remark := " ".join([*remarks, result["note"]]).strip()):
            print(f"About {name}: {remark}", file=sys.stderr)
    if added:
        print(f"Imported {_count(added, 'job')}, paused. `herma cron` lists them; `herma cron resume ID` starts one.")


def _adopt_persona(persona: str, folder: Path) -> None:
    home = Home()
    home.create()
    if not (own := read_text(soul := home.path / "SOUL.md").strip()):
        replace_file(soul, f"{persona}\n".encode())
        print(f"The persona is now in {soul}.")
    elif persona not in own:
        print(f"Kept your {soul}. The persona in {folder / 'SOUL.md'} differs, so copy over what you want.")


def sessions(arguments: Namespace) -> None:
    host = find_host(arguments.host)
    assert host.capture
    path = Path(arguments.path).expanduser() if arguments.path else host.capture().transcripts
    run = _Import()

    def messages() -> Iterator[Message]:
        for file in [path] if path.is_file() else map(Path, session_files(path)):
            try:
                yield from SESSIONS[host.name](file).messages(run.skip)
            except OSError as error:
                run.skip(str(file), str(error.strerror))

    run.send(messages())
    if not run.counts:
        raise HermaError(f"Found no session of {host.title} in {path}.")
    run.finish("item")


class _Import:
    def __init__(self) -> None:
        self.settings = Settings(Home())
        self.settings.current()  # a secret that cannot be read cannot be masked
        self.skipped = 0
        self.counts: Counter[str] = Counter()
        self._link = dial("cli")
        self._clear_line = "\r\x1b[K" * sys.stderr.isatty()
        self._shown = time.monotonic()

    def send(self, messages: Iterable[Message]) -> None:
        sys.setswitchinterval(0.0001)  # or else the sender waits 5 ms for the reader after every system call
        with ThreadPoolExecutor(1) as sender:
            sending = None
            for batch in batches(messages, self.settings.mask):
                self.counts.update(sending.result() if sending else {})
                sending = sender.submit(asyncio.run, self._link.call("history_add", {"packed": batch}))
                self._show_progress()
            self.counts.update(sending.result() if sending else {})

    def skip(self, what: str, why: str) -> None:
        self.skipped += 1
        print(f"{self._clear_line}Skipped {what}: {why}.", file=sys.stderr)

    def finish(self, skipped_thing: str = "") -> None:
        messages, facts, known = (self.counts[key] for key in ("messages", "facts", "known"))
        if messages or facts:
            asyncio.run(self._link.call("memory_index", {"start": True}))
        print(self._clear_line, end="", file=sys.stderr, flush=True)
        summary = f"Imported {_count(messages, 'message')}" + (f" and {_count(facts, 'fact')}." if facts else ".")
        summary += f" Already known: {known:,}." if known else ""
        print(summary + (f" Skipped {_count(self.skipped, skipped_thing)}." if self.skipped else ""))

    def _show_progress(self) -> None:
        if time.monotonic() - self._shown > (0.1 if self._clear_line else 1):
            self._shown = time.monotonic()
            ending = "" if self._clear_line else "\n"
            print(f"{self._clear_line}{self.counts.total():,} messages read", end=ending, file=sys.stderr, flush=True)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
