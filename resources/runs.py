"""A job's runs.

A time is claimed in the commit that moves the job on, and a result is queued in the commit that ends its run. So a
crash can neither double a run nor lose its message.
"""

import json
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from herma import HermaError
from herma.resources import old_runs
from herma.resources.database import Database, iso_time
from herma.resources.inbox import INBOX
from herma.resources.jobs import Job
from herma.resources.outbox import Letter, Outbox, shown
from herma.resources.schedule import Schedule

CLAIMED_AT_ONCE = 100
LATE_SECONDS = 60
MOST_COUNTED = 100
FAILURES_TO_PAUSE = 3
OUTAGE_SECONDS = 6 * 3600
QUIET_SECONDS = 12 * 3600
CORRECTION_SECONDS = 3 * 3600
"""A clock that is set back by less repeats no run. One that is set back by more was wrong."""
_CUT_SHORT = "Herma stopped during this run, so it may have done a part of its work. It was not run again."


@dataclass(frozen=True)
class Outcome:
    state: Literal["done", "silent", "failed", "capped", "cancelled", "interrupted"]
    result: str = ""
    outside: str = ""
    """Where the run read what strangers may have written."""
    may_be_outage: bool = False


@dataclass(frozen=True)
class Run:
    id: int
    job: Job
    conversation: str
    last: Outcome | None
    """What the job last reported."""


class Runs:
    def __init__(self, database: Database, outbox: Outbox, mask: Callable[[str], str]) -> None:
        self._database = database
        self._outbox = outbox
        self._mask = mask

    async def claim_due(self, now: float, most: int = CLAIMED_AT_ONCE) -> list[Run]:
        """The runs to start. A reminder has no work to do, so it ends in the same commit."""

        def claim(db: sqlite3.Connection) -> list[Run]:
            soonest = "SELECT * FROM jobs WHERE next <= ? ORDER BY next LIMIT ?"
            due = db.execute(soonest, (now, min(most, CLAIMED_AT_ONCE)))
            return [run for row in due.fetchall() if (run := self._claim(db, Job.from_row(row), now))]

        return await self._database.write(claim)

    async def claim_extra(self, job: Job) -> Run | None:
        """A run outside the schedule."""

        def claim(db: sqlite3.Connection) -> Run | None:
            _require_standing(db, job)
            if db.execute("SELECT 1 FROM runs WHERE job = ? AND ended IS NULL", (job.id,)).fetchone():
                raise HermaError(f"The job {job.title} is running, and never overlaps itself. Wait for its end.")
            return self._open(db, job, now := time.time(), now, missed=0)

        return await self._database.write(claim)

    async def follow_clock_back(self, now: float) -> None:
        """A job that was last run or changed far in the future would otherwise be silent until then."""

        def plan_again(db: sqlite3.Connection) -> None:
            ahead = db.execute(
                "SELECT id, schedule FROM jobs WHERE next > ?1"
                " AND (signed > ?1 OR (SELECT started FROM runs WHERE job = jobs.id ORDER BY id DESC LIMIT 1) > ?1)",
                (now + CORRECTION_SECONDS,),
            )
            for job, schedule in ahead.fetchall():
                with suppress(HermaError):  # an unreadable schedule is reported when it falls due
                    if following := _catch_up(schedule, now, now)[0]:
                        db.execute("UPDATE jobs SET next = min(next, ?) WHERE id = ?", (following, job))

        await self._database.write(plan_again)

    async def finish(self, run: Run, outcome: Outcome) -> None:
        """An open run would keep its job from ever running again, so this waits out a full disk."""
        await self._database.insist(lambda db: self._finish(db, run.id, outcome, time.time()))

    async def count_as_read(self, run: Run) -> None:
        """Its result has been shown, so the inbox need not show it again."""
        await self._database.execute(
            "UPDATE outbox SET state = 'delivered', attempts = 1 WHERE run = ? AND platform = ?", run.id, INBOX
        )

    async def recover(self) -> None:
        def report(db: sqlite3.Connection) -> None:
            for (number,) in db.execute("SELECT id FROM runs WHERE ended IS NULL").fetchall():
                self._finish(db, number, Outcome("interrupted", _CUT_SHORT), time.time())

        await self._database.write(report)

    async def history(self, job: Job, limit: int) -> list[dict[str, Any]]:
        """Newest first, each with how its delivery stands."""
        rows = await self._database.rows(
            "SELECT r.*, o.state AS delivery, o.target, o.attempts, o.error FROM runs r"
            " LEFT JOIN outbox o ON o.id = (SELECT min(id) FROM outbox WHERE run = r.id)"
            " WHERE r.job = ? ORDER BY r.id DESC LIMIT ?",
            job.id,
            limit,
        )
        plain = ("state", "missed", "skipped", "conversation", "delivery", "attempts", "error", "outside")
        return [
            {"id": row["id"], "result": row["result"]}
            | {key: iso_time(row[key]) for key in ("due", "started", "ended") if row[key]}
            | {key: row[key] for key in plain if row[key]}
            | ({"to": shown(row["target"])} if row["target"] else {})
            for row in rows
        ]

    async def latest_states(self, jobs: list[str]) -> dict[str, str]:
        latest = "SELECT (SELECT max(id) FROM runs WHERE job = value) FROM json_each(?)"
        rows = await self._database.rows(f"SELECT job, state FROM runs WHERE id IN ({latest})", json.dumps(jobs))
        return {row["job"]: row["state"] for row in rows}

    async def drop_old(self) -> None:
        await self._database.write(old_runs.drop_jobs_long_over)
        for job in await self._database.read(old_runs.jobs_with_many):
            while await self._database.write(partial(old_runs.drop_some, job)):
                pass

    def _claim(self, db: sqlite3.Connection, job: Job, now: float) -> Run | None:
        assert job.next is not None
        try:
            _require_standing(db, job)
            following, missed = _catch_up(job.schedule, job.next, now)
        except HermaError as error:
            self._pause(db, job, str(error))
            return None
        db.execute("UPDATE jobs SET next = ? WHERE id = ?", (following, job.id))
        skipping = "UPDATE runs SET skipped = skipped + ? WHERE job = ? AND ended IS NULL"
        if db.execute(skipping, (1 + missed, job.id)).rowcount:
            return None
        return self._open(db, job, job.next, now, missed)

    def _open(self, db: sqlite3.Connection, job: Job, due: float, now: float, missed: int) -> Run | None:
        opening = "INSERT INTO runs (job, due, started, state, missed) VALUES (?, ?, ?, 'running', ?) RETURNING id"
        number = db.execute(opening, (job.id, due, now, missed)).fetchall()[0][0]
        if job.kind == "text":
            self._finish(db, number, Outcome("done", job.body), now)
            return None
        # A command's runs share a shell until the job is changed. Each prompt starts with a fresh context.
        conversation = f"{job.id}-{number}" if job.kind == "prompt" else f"{job.id}-{int(job.signed * 1000):x}"
        db.execute("UPDATE runs SET conversation = ? WHERE id = ?", (conversation, number))
        reported = "SELECT state, result, outside FROM runs WHERE job = ? AND state = 'done' ORDER BY id DESC LIMIT 1"
        last = db.execute(reported, (job.id,)).fetchone()
        return Run(number, job, conversation, last and Outcome(*last))

    def _finish(self, db: sqlite3.Connection, number: int, outcome: Outcome, now: float) -> None:
        state, result = outcome.state, self._mask(outcome.result)
        closed = db.execute(
            "UPDATE runs SET ended = ?, state = ?, result = ?, outside = ? WHERE id = ? AND ended IS NULL RETURNING *",
            (now, state, result, self._mask(outcome.outside), number),
        ).fetchall()
        if not closed:
            return  # the job was deleted
        run = closed[0]
        job = Job.from_row(db.execute("SELECT * FROM jobs WHERE id = ?", (run["job"],)).fetchone())
        _count_failures(db, job, state, now)
        if state == "failed" and _has_failed_enough(db, job, outcome, now):
            notice = self._pause(db, job, f"It failed {job.failures + 1} times in a row.", result)
            if job.deliver != INBOX:  # whoever reads its results there would take the silence for no news
                self._post(db, job, job.deliver, notice, run)
        elif _is_news(db, job, state, now):
            text = result if state in ("done", "interrupted") else f"The run failed. {result}"
            skipped = f"Runs skipped while this one was still going: {run['skipped']}." if run["skipped"] else ""
            remarks = f"{_lateness(run)} {skipped}".strip()
            self._post(db, job, job.deliver, f"{text}\n\n({remarks})" if remarks else text, run)
        elif state == "silent" and (late := _lateness(run)):
            self._post(db, job, INBOX, f"{late} It had no news.", run)

    def _pause(self, db: sqlite3.Connection, job: Job, cause: str, details: str = "") -> str:
        db.execute("UPDATE jobs SET next = NULL, paused = ? WHERE id = ?", (cause, job.id))
        text = f"This job is now paused. {cause} `herma cron resume {job.id}` starts it again.\n{details}".strip()
        self._post(db, job, INBOX, text, None)
        return text

    def _post(self, db: sqlite3.Connection, job: Job, target: str, text: str, run: sqlite3.Row | None) -> None:
        number, extra = (run["id"], {"outside": run["outside"]}) if run else (None, {})
        title = job.name if run and job.kind == "text" else job.title  # a reminder speaks for itself
        self._outbox.post(db, Letter(target, text, title, job.caller, job.origin, job.id, number, extra))


def _require_standing(db: sqlite3.Connection, job: Job) -> None:
    """A revoked token's jobs lose its name, so a new token of that name does not bring them back."""
    kind, _, name = job.caller.partition(":")
    if kind == "token" and not db.execute("SELECT 1 FROM tokens WHERE name = ?", (name,)).fetchone():
        raise HermaError(f"The token {name.split()[0]}, whose job it is, was revoked.")


def _count_failures(db: sqlite3.Connection, job: Job, state: str, now: float) -> None:
    if state == "failed":
        since = min(job.failing_since, now) if job.failures else now
        db.execute("UPDATE jobs SET failures = failures + 1, failing_since = ? WHERE id = ?", (since, job.id))
    elif state in ("done", "silent"):
        db.execute("UPDATE jobs SET failures = 0 WHERE id = ?", (job.id,))


def _has_failed_enough(db: sqlite3.Connection, job: Job, outcome: Outcome, now: float) -> bool:
    """A job that has worked before waits out an outage."""
    if not job.next or job.failures + 1 < FAILURES_TO_PAUSE:
        return False
    has_worked = db.execute("SELECT 1 FROM runs WHERE job = ? AND state IN ('done', 'silent')", (job.id,)).fetchone()
    return not (has_worked and outcome.may_be_outage and now < job.failing_since + OUTAGE_SECONDS)


def _is_news(db: sqlite3.Connection, job: Job, state: str, now: float) -> bool:
    """Trouble that goes on is not told again for some hours."""
    if job.next and (state == "capped" or (state == "failed" and job.failures)):
        told = "SELECT 1 FROM runs r JOIN outbox o ON o.run = r.id WHERE r.job = ? AND r.state = ? AND ended > ?"
        return not db.execute(told, (job.id, state, now - QUIET_SECONDS)).fetchone()
    return state not in ("silent", "cancelled")


def _catch_up(stored: str, due: float, now: float) -> tuple[float | None, int]:
    """The schedule's first time after `now`, and how many lie between `due` and that."""
    schedule, moment, missed = Schedule.load(stored), datetime.fromtimestamp(due, UTC), 0
    while (following := schedule.next_after(moment)) and following.timestamp() <= now:
        missed += 1
        moment = following if missed < MOST_COUNTED else datetime.fromtimestamp(now, UTC)
    return following.timestamp() if following else None, missed


def _lateness(run: sqlite3.Row) -> str:
    if not run["missed"] and run["started"] < run["due"] + LATE_SECONDS:
        return ""
    minutes = int(run["started"] - run["due"]) // 60
    delay = f"{minutes // 60} h {minutes % 60} min" if minutes else f"{run['started'] - run['due']:.0f} s"
    count = f"{run['missed']}{' or more' * (run['missed'] == MOST_COUNTED)}"
    missed = f" Later runs that were missed: {count}." if run["missed"] else ""
    return f"This ran {delay.removeprefix('0 h ')} late, as Herma was off or asleep.{missed}"
