"""A job as a call's arguments would leave it. What could never work is refused here."""

import asyncio
import secrets
import time
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from herma import HermaError
from herma.resources import bash
from herma.resources.caller import Caller
from herma.resources.inbox import INBOX
from herma.resources.jobs import Job, Kind
from herma.resources.outbox import WEBHOOK, platform_of
from herma.resources.schedule import Schedule, parse
from herma.resources.secrets import MASK
from herma.skills.document import slug
from herma.tools import job_rights
from herma.tools.messages import MAX_TEXT_CHARACTERS, Messages
from herma.tools.tool import Arguments, Call

KINDS: tuple[Kind, ...] = ("prompt", "text", "command")
NONE = "none"


@dataclass(frozen=True)
class Editor:
    messages: Messages
    default_zone: Callable[[], str]
    project_for: Callable[[str | None], Path]

    async def edited(self, call: Call, job: Job, given: Arguments) -> Job:
        """An empty argument changes nothing, and `none` clears a setting."""
        caller, edits = call.caller, {key: value for key, value in given.items() if value}
        names: Arguments = {key: _name(edits[key]) for key in ("name", "agent", "model", "backend") if key in edits}
        job = replace(self._with_time(_with_body(caller, job, edits), edits), **names)
        if "command" in edits and job.kind == "command":
            await asyncio.to_thread(_require_valid_bash, job)
        if "name" in edits:
            await _require_free_name(call, job)
        if "skills" in edits:
            job = replace(job, skills=[slug(skill) or skill for skill in edits["skills"] if skill != NONE])
        if "deliver" in edits:
            job = replace(job, deliver=self.messages.target(caller, edits["deliver"]))
            if platform_of(job.deliver) not in (INBOX, WEBHOOK):
                caller.require("chat", "Sending to a chat")
        if "folder" in edits:
            caller.require("exec", "Choosing a job's folder")
            job = replace(job, folder=str(self._folder(caller.project, edits["folder"])))
        job = _with_worker_checked(call, job, edits)
        if "allow" in edits:
            job = replace(job, grants=job_rights.grants_for(call, job, [g for g in edits["allow"] if g != NONE]))
            if job.grants and job.kind == "text":
                raise HermaError("A reminder only sends its text, so it takes no `allow`. Did you mean `prompt`?")
        return replace(
            job, timeout=edits.get("timeout", job.timeout), failures=0, caller=caller.name, signed=time.time()
        )

    def _with_time(self, job: Job, edits: Arguments) -> Job:
        if "when" not in edits:
            if "timezone" in edits:
                raise HermaError("A new `timezone` needs `when` too, so that no time is guessed.")
            return job
        zone = edits.get("timezone") or (Schedule.load(job.schedule).zone if job.schedule else self.default_zone())
        schedule = parse(edits["when"], zone, now := datetime.now(UTC))
        first = None if job.paused else schedule.next_after(now)
        return replace(job, schedule=schedule.dump(), next=first.timestamp() if first else None)

    def _folder(self, project: Path, wanted: str) -> Path:
        try:
            if (folder := (project / Path(wanted).expanduser()).resolve()).is_dir():
                return self.project_for(str(folder))
        except (OSError, RuntimeError, ValueError) as error:
            raise HermaError(f"Cannot use the folder {wanted}: {error}") from error
        raise HermaError(f"There is no folder {folder}.")


def blank(caller: Caller) -> Job:
    origin = caller.conversation if caller.turn or caller.source == "http" else ""  # all others have the inbox
    return Job(f"j{secrets.token_hex(5)}", deliver=caller.chat or INBOX, origin=origin, folder=str(caller.project))


def resumed(job: Job) -> Job:
    if job.next:
        return job
    if not (following := Schedule.load(job.schedule).next_after(datetime.now(UTC))):
        raise HermaError(f"The time of {job.title} has passed. Resume it with a new `when`, or run it now.")
    return replace(job, paused="", next=following.timestamp())


def _name(text: str) -> str:
    return "" if text == NONE else unicodedata.normalize("NFC", " ".join(text.split()))


async def _require_free_name(call: Call, job: Job) -> None:
    if others := [other.id for other in await call.store.jobs.named(call.caller, job.name) if other.id != job.id]:
        raise HermaError(
            f'The job {others[0]} has that name. Change it with cron_update(id="{others[0]}") or `herma cron edit`, '
            "or choose another name."
        )


def _require_valid_bash(job: Job) -> None:
    """Bash names the fault more clearly without the brackets, but a heredoc that is left open only fails in them."""
    if mistake := bash.mistake_in(job.script):
        raise HermaError(f"The command is not valid bash: {bash.mistake_in(job.body) or mistake}")


def _with_body(caller: Caller, job: Job, edits: Arguments) -> Job:
    kinds = [kind for kind in KINDS if edits.get(kind, "").strip()]
    if len(kinds) > 1 or not (kinds or job.body):
        raise HermaError("Give one of `prompt` (for the model), `text` (a reminder) and `command` (for the shell).")
    if not kinds:
        return job
    body = edits[kind := kinds[0]]
    if len(body) > MAX_TEXT_CHARACTERS:
        raise HermaError(f"A job's {kind} has at most {MAX_TEXT_CHARACTERS:,} characters. Put the rest in a file.")
    if MASK in body and MASK not in job.body:
        raise HermaError(f"{MASK} stands for a hidden key, and would be stored in its place. Write the {kind} out.")
    if "\0" in body:
        raise HermaError(f"A job's {kind} cannot hold a NUL character.")
    return job_rights.written_by(caller, replace(job, kind=kind, body=body))


def _with_worker_checked(call: Call, job: Job, edits: Arguments) -> Job:
    if job.kind == "prompt":
        backend = job_rights.runner_of(call, job).backend
        if job.backend not in ("", backend, call.caller.backend):
            raise HermaError(f"The agent {job.agent} works on {backend}, so its job cannot have another backend.")
    elif unused := sorted(edits.keys() & {"agent", "model", "skills"}):
        raise HermaError(f"Only a prompt job uses a model, so this one takes no `{unused[0]}`.")
    else:
        job = replace(job, agent="", model="", skills=[])
    if job.backend or job.kind == "command":  # a command is allowed for one place, whatever the default becomes
        return replace(job, backend=call.services.machines.get(job.backend).backend.name)
    return job
