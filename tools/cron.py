"""The tools that schedule, list and change jobs."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NotRequired, Protocol

from typing_extensions import TypedDict

from herma import HermaError
from herma.resources import job_views
from herma.resources.approvals import Question
from herma.resources.caller import Caller
from herma.resources.job_views import Listing
from herma.resources.jobs import Job
from herma.resources.outbox import shown
from herma.resources.runs import Run
from herma.resources.tasks import Task
from herma.tools import job_rights
from herma.tools.job_edits import Editor, blank, resumed
from herma.tools.tasks import how_to_go_on
from herma.tools.tool import ANY_LENGTH, Arguments, Call, Tool, about, detail, unlisted

FindSkill = Callable[[Caller, str], Awaitable[object]]
Action = Literal["edit", "pause", "resume", "run", "delete"]
Prompt = Annotated[str, detail("What the model is to do, in a new conversation each time"), ANY_LENGTH]
Text = Annotated[str, detail("A reminder, sent as it is"), ANY_LENGTH]
Command = Annotated[str, detail("Bash, run with no model; its output is sent, if it has any"), ANY_LENGTH]
Allow = Annotated[tuple[str, ...], about("Command prefixes, network, all", max_length=50)]
Name = Annotated[str, detail("For its messages, and in place of its id", max_length=100)]
Zone = Annotated[str, detail("Of `when`, such as Europe/Berlin; default: the user's")]
Agent = Annotated[str, detail("Who of herma://agents does the prompt")]
Model = Annotated[str, detail("PROVIDER/MODEL for the prompt")]
Skills = Annotated[tuple[str, ...], detail("Skills that the prompt is always given")]
Backend = Annotated[str, detail("Where its commands run; default: yours")]
Folder = Annotated[str, detail("Its project; default: yours")]
Timeout = Annotated[float, detail("Seconds for one run; default: an hour", ge=0, le=10**7)]

_NOT_EDITS = ("self", "call", "id", "action", "background")


class Scheduled(TypedDict):
    id: str
    state: str
    when: NotRequired[str]
    next: list[str]
    deliver: NotRequired[str]
    result: NotRequired[str]
    task: NotRequired[str]
    note: NotRequired[str]
    outside: NotRequired[str]


class Scheduler(Protocol):
    async def start(self, run: Run) -> Task | None: ...
    def warning(self) -> str: ...


@dataclass(frozen=True)
class Cron:
    scheduler: Scheduler
    editor: Editor
    has_model: Callable[[], bool]
    find_skill: FindSkill

    def tools(self) -> list[Tool]:
        # No direct call is stored, since a webhook's URL is a key and the job itself is the record.
        return [
            Tool(self.cron_add, "cron", "adds", open_world=True, asks=self._ask, remembered="no"),
            Tool(cron_list, None, "reads", remembered="no", is_rare=True),
            Tool(self.cron_update, "cron", "changes", open_world=True, asks=self._ask, remembered="no", is_rare=True),
            *unlisted("local", self.cron_import),
        ]

    async def cron_add(
        self,
        call: Call,
        when: Annotated[str, about("English, cron or ISO", min_length=1)],
        prompt: Prompt = "",
        text: Text = "",
        command: Command = "",
        deliver: Annotated[str, about("slack:#x or URL")] = "",
        allow: Allow = (),
        name: Name = "",
        timezone: Zone = "",
        agent: Agent = "",
        model: Model = "",
        skills: Skills = (),
        backend: Backend = "",
        folder: Folder = "",
        timeout: Timeout = 0,
    ) -> Scheduled:
        """Schedule one prompt, reminder text or command."""
        job = await self.editor.edited(call, blank(call.caller), locals())
        await call.store.jobs.add(job)
        return _scheduled(job, await self._warnings(call, job))

    async def cron_update(
        self,
        call: Call,
        id: Annotated[str, about("A job's id or name")],
        action: Annotated[Action, about("`run` tries it now, once, and gives its result")] = "edit",
        when: Annotated[str, about("English, cron or ISO")] = "",
        prompt: Prompt = "",
        text: Text = "",
        command: Command = "",
        deliver: Annotated[str, about("`inbox`, a chat such as slack:#team, or a webhook's URL")] = "",
        allow: Allow = (),
        name: Name = "",
        timezone: Zone = "",
        agent: Agent = "",
        model: Model = "",
        skills: Skills = (),
        backend: Backend = "",
        folder: Folder = "",
        timeout: Timeout = 0,
        background: Annotated[bool, about("For `run`: return a task id at once")] = False,
    ) -> Scheduled:
        """Edit, pause, resume, run or delete (cancel, remove) a scheduled job or reminder.
        What is left out stays, and `none` clears it."""
        before, job = await self._updated(call, locals())
        if action == "run":
            return await self._run_now(call, job, background=background)
        if action == "delete":
            await call.store.jobs.delete(job.id)
            tasks = call.store.tasks
            runs = [task for task in tasks.live.values() if (task.kind, task.conversation) == ("run", job.id)]
            await asyncio.gather(*map(tasks.cancel, runs))
            return {"id": job.id, "state": "deleted", "next": []}
        await call.store.jobs.save(before, job)
        return _scheduled(job, await self._warnings(call, job) if job.next else "")

    async def cron_import(
        self, call: Call, id: str, work: dict[str, str], settings: dict[str, str | list[str]]
    ) -> dict[str, Any]:
        """Add another program's job, paused, unless it came before. A setting that cannot hold is left out."""
        job, notes = Job(id, paused="It was imported.", folder=str(self.editor.project_for(None))), []
        job = await self.editor.edited(call, job, work)
        for key, value in settings.items():
            try:
                job = await self.editor.edited(call, job, {key: value})
            except HermaError as error:
                notes.append(f"Its `{key}` was left out. {error}")
        return {"added": await call.store.jobs.add_imported(job), "note": " ".join(notes)}

    async def _run_now(self, call: Call, job: Job, *, background: bool) -> Scheduled:
        async def claim_and_start() -> tuple[Run | None, Task | None]:
            run = await call.store.runs.claim_extra(job)
            return run, await self.scheduler.start(run) if run else None

        run, task = await asyncio.shield(claim_and_start())  # a claim that nobody starts would block the job
        if not (run and task):
            return _scheduled(job, "The run is over, and its message is on its way.")
        await call.follow(task, until=lambda: background)
        if not task.is_over:
            return _scheduled(job, how_to_go_on(task)) | {"task": task.id}
        if call.caller.source == "editor" and not call.caller.turn:  # its inbox comes as a note on this very result
            await call.store.runs.count_as_read(run)
        ran = _scheduled(job, task.note) | {"result": task.output[: call.caller.page_bytes]}
        return ran | {"outside": task.outside} if task.outside else ran

    async def _warnings(self, call: Call, job: Job) -> str:
        """What can be mended before the first run is no reason to refuse the job."""
        warnings = []
        if twin := await call.store.jobs.twin_of(call.caller, job):
            warnings.append(f"The job {twin.id} does the same at the same time. Delete one, or both will run.")
        if job.kind == "command":
            warnings.append(call.services.machines.get(job.backend).backend.blind_spot(job.body))
        if job.kind == "prompt":
            runner = job_rights.runner_of(call, job)
            if not (self.has_model() or runner.model):
                warnings.append("No model is set, so it will fail until you run `herma model`.")
            if runner.backend not in ("", *call.services.machines.names()):
                warnings.append(f"Its commands will fail until the config has the backend {runner.backend}.")
            for skill in job.skills if "read" in runner.scopes else ():
                try:
                    await self.find_skill(runner, skill)
                except HermaError as error:
                    warnings.append(str(error))
        return " ".join(filter(None, [*warnings, self.scheduler.warning()]))

    async def _ask(self, call: Call, arguments: Arguments) -> Question | None:
        if "id" not in arguments:
            return job_rights.question_about(call, await self.editor.edited(call, blank(call.caller), arguments))
        _, job = await self._updated(call, arguments)
        return None if arguments["action"] in ("pause", "delete") else job_rights.question_about(call, job)

    async def _updated(self, call: Call, given: Arguments) -> tuple[Job, Job]:
        """The job as it is, and as the call would leave it."""
        job, action = await call.store.jobs.find(call.caller, given["id"]), given["action"]
        job_rights.require_control(call.caller, job, only_to_stop=action in ("pause", "delete"))
        edits = {key: value for key, value in given.items() if value and key not in _NOT_EDITS}
        if edits.get("backend") == call.caller.backend:  # the door filled that in
            del edits["backend"]
        if action == "edit" and not edits:
            raise HermaError("Nothing was changed. Give an `action`, or something to edit.")
        if action not in ("edit", "resume"):
            if edits:
                raise HermaError(f"`{action}` takes no `{next(iter(edits))}`. Edit the job in a call of its own.")
            return job, replace(job, paused="It was paused by hand.", next=None) if action == "pause" else job
        edited = await self.editor.edited(call, job, edits)
        return job, resumed(edited) if action == "resume" else edited


async def cron_list(
    call: Call,
    id: Annotated[str, about("One job's id or name, for its runs and their results")] = "",
    offset: Annotated[int, about("How many to pass over", ge=0, le=10**9)] = 0,
    limit: Annotated[int, about("How many jobs, or runs", ge=1, le=1000)] = 50,
) -> Listing:
    """List the scheduled jobs and reminders, paused ones too, or show one with its run history."""
    if id:
        return await job_views.one(call.store, call.caller, id, limit)
    return await job_views.page(call.store, call.caller, offset, limit)


def _scheduled(job: Job, note: str) -> Scheduled:
    meaning, times = job_views.timing(job)
    scheduled = Scheduled(id=job.id, state=job.state, when=meaning, next=times, deliver=shown(job.deliver))
    return scheduled | {"note": note} if note else scheduled
