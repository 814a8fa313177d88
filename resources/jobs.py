"""Stored jobs: what each does, when, and with whose rights."""

import json
import sqlite3
import unicodedata
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self

from herma import HermaError
from herma.resources.alarm import Alarm
from herma.resources.caller import Caller
from herma.resources.database import Database
from herma.resources.inbox import INBOX

Kind = Literal["text", "command", "prompt"]
DEFAULT_TIMEOUT_SECONDS = 3600
_AS_JSON = ("skills", "grants", "scopes", "tools", "env")
_NAMED = "name = ? COLLATE NOCASE AND name != ''"


@dataclass(frozen=True)
class Job:
    id: str
    name: str = ""
    kind: Kind = "text"
    body: str = ""
    schedule: str = ""
    next: float | None = None
    paused: str = ""
    """Why, if it is."""
    failures: int = 0
    failing_since: float = 0
    deliver: str = INBOX
    origin: str = ""
    agent: str = ""
    model: str = ""
    skills: list[str] = field(default_factory=list)
    backend: str = ""
    folder: str = ""
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    grants: list[str] = field(default_factory=list)
    caller: str = "local"
    """Who last changed it. If that is a token, the job ends with it."""
    signed: float = 0
    scopes: list[str] = field(default_factory=list)
    tools: list[str] | None = None
    env: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_row(cls, row: sqlite3.Row) -> Self:
        return cls(**dict(row) | {key: json.loads(row[key]) for key in _AS_JSON})

    @property
    def title(self) -> str:
        """For its messages, which may go where its instructions should not."""
        return self.name or self.id

    @property
    def script(self) -> str:
        """Of a command. In a subshell, its `cd` does not reach the next run."""
        return f"( {self.body}\n)"

    @property
    def state(self) -> str:
        return "paused" if self.paused else "scheduled" if self.next else "over"

    def as_caller(self, conversation: str) -> Caller:
        return Caller(
            self.caller,
            frozenset(self.scopes),
            Path(self.folder),
            conversation,
            "cron",
            self.env,
            consent="nobody",
            tools=None if self.tools is None else frozenset(self.tools),
            backend=self.backend,
            grants=frozenset(self.grants),
        )


_COLUMNS = [each.name for each in fields(Job)]
_ADDING = f"INSERT OR IGNORE INTO jobs ({', '.join(_COLUMNS)}) VALUES (:{', :'.join(_COLUMNS)})"


class Jobs:
    def __init__(self, database: Database) -> None:
        self.alarm = Alarm()
        """Rings when a job's next time may have changed."""
        self._database = database

    async def add(self, job: Job) -> None:
        await self._change(_ADDING, _as_row(job))

    async def add_imported(self, job: Job) -> bool:
        """False if it was imported before. Its id is the mark that outlives it, so a deleted job stays out."""

        def add_once(db: sqlite3.Connection) -> bool:
            is_new = db.execute("INSERT OR IGNORE INTO imported VALUES (0, ?)", (job.id,)).rowcount
            return bool(is_new and db.execute(_ADDING, _as_row(job)).rowcount)

        return await self._database.write(add_once)

    async def save(self, before: Job, after: Job) -> None:
        """Only what differs is written, so an edit cannot bring back a time that was claimed meanwhile."""
        old, new = _as_row(before), _as_row(after)
        changes = ", ".join(f"{key} = :{key}" for key in new if new[key] != old[key]) or "id = id"
        saving = f"UPDATE jobs SET {changes} WHERE (id, signed, paused) = (:id, :was_signed, :was_paused)"
        if not await self._change(saving, new | {"was_signed": before.signed, "was_paused": before.paused}):
            raise HermaError(f"The job {before.id} was changed or deleted meanwhile. Look at it, and try again.")

    async def delete(self, job_id: str) -> None:
        await self._change("DELETE FROM jobs WHERE id = :id", {"id": job_id})

    async def find(self, caller: Caller, id_or_name: str) -> Job:
        """A job that is over gives up its name to a newer one."""
        id_or_name = unicodedata.normalize("NFC", id_or_name)
        found = (
            await self._seen_by(caller, "id = ?", id_or_name)
            or await self.named(caller, id_or_name)
            or await self._seen_by(caller, f"{_NAMED} ORDER BY signed DESC LIMIT 1", id_or_name)
        )
        if not found:
            raise HermaError(f"There is no job {id_or_name!r}. cron_list and `herma cron` list them.")
        if len(found) > 1:
            raise HermaError(f"Several jobs have that name. Give an id: {', '.join(job.id for job in found)}.")
        return found[0]

    async def named(self, caller: Caller, name: str) -> list[Job]:
        """Those that may yet run. Callers who cannot see each other's jobs can choose the same name."""
        return await self._seen_by(caller, f"{_NAMED} AND (next OR paused != '') LIMIT 5", name)

    async def twin_of(self, caller: Caller, job: Job) -> Job | None:
        """Another job that next does the same thing at the same time."""
        same = "(next, kind, body, folder, deliver) = (?, ?, ?, ?, ?) AND id != ? LIMIT 1"
        twins = await self._seen_by(caller, same, job.next, job.kind, job.body, job.folder, job.deliver, job.id)
        return next(iter(twins), None)

    async def page(self, caller: Caller, offset: int, limit: int) -> list[Job]:
        """The soonest first, then the paused, then those that are over."""
        order = "next IS NULL, next, paused = '', signed DESC"
        return await self._seen_by(caller, f"1 ORDER BY {order} LIMIT ? OFFSET ?", limit, offset)

    async def using_skill(self, name: str) -> list[str]:
        """The names of the jobs that may yet run with it."""
        rows = await self._database.rows(
            "SELECT * FROM jobs WHERE (next OR paused != '') AND ? IN (SELECT value FROM json_each(skills))", name
        )
        return [Job.from_row(row).title for row in rows]

    async def counts(self) -> tuple[int, int]:
        """How many are scheduled, and how many paused."""
        ((scheduled, paused),) = await self._database.rows("SELECT count(next), count(nullif(paused, '')) FROM jobs")
        return scheduled, paused

    async def next_due(self) -> float | None:
        ((soonest,),) = await self._database.rows("SELECT min(next) FROM jobs WHERE next IS NOT NULL")
        return None if soonest is None else float(soonest)

    async def _seen_by(self, caller: Caller, where: str, *values: object) -> list[Job]:
        """Without `read`, only its own."""
        if "cron" not in caller.scopes:
            caller.require("read", "Seeing jobs")
        sees_all = caller.is_owner and "read" in caller.scopes
        query = f"SELECT * FROM jobs WHERE (? OR caller = ?) AND {where}"
        rows = await self._database.rows(query, sees_all, caller.name, *values) if caller.is_owner else []
        return list(map(Job.from_row, rows))

    async def _change(self, sql: str, values: dict[str, Any]) -> bool:
        try:
            return await self._database.write(lambda db: db.execute(sql, values).rowcount > 0)
        finally:  # a cancelled write is still made
            self.alarm.ring()


def _as_row(job: Job) -> dict[str, Any]:
    return {key: json.dumps(value) if key in _AS_JSON else value for key, value in asdict(job).items()}
