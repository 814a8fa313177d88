"""The `delegate` tool: goals for subagents, which work side by side as one task."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Protocol
from weakref import WeakValueDictionary

from pydantic import Field
from typing_extensions import TypedDict

from herma import HermaError
from herma.resources.caller import Caller
from herma.resources.database import Unavailable
from herma.resources.output import PAGE_BYTES
from herma.resources.tasks import State, Task
from herma.tools.subagents.subagent import Result, Subagent
from herma.tools.subagents.worktree import require_repository
from herma.tools.tasks import how_to_go_on
from herma.tools.tool import Brief, Call, Services, Tool, about, detail

MAX_GOALS = 200
SHORTEST_SUMMARY = 300
REPORT_SECONDS = 1
Goal = Annotated[str, Field(max_length=200_000)]


class Limits(Protocol):
    subagents: int
    subagent_seconds: float


class Delegated(TypedDict, total=False):
    results: list[Result]
    task: str
    state: State
    note: str
    outside: str


@dataclass(frozen=True)
class Delegator:
    limits: Callable[[], Limits]
    has_model: Callable[[], bool]
    _seats: WeakValueDictionary[object, asyncio.Semaphore] = field(default_factory=WeakValueDictionary)
    """Each conversation has its own, so a subagent never waits for the seat of the one that started it."""

    def tools(self) -> list[Tool]:
        return [Tool(self.delegate, "chat", "changes", open_world=True)]

    async def delegate(
        self,
        call: Call,
        goals: Annotated[list[Goal], detail("Each with all that it needs to know", min_length=1, max_length=MAX_GOALS)],
        agent: Annotated[str, detail("Who of herma://agents takes them; a goal may also start with @name")] = "",
        tools: Annotated[tuple[str, ...], detail("The only tools that they get; default: all of yours")] = (),
        worktree: Annotated[bool, detail("Give each a git worktree and branch, from the last commit")] = False,
        timeout: Annotated[float, about("Seconds", ge=0, le=10**7)] = 0,
        max_steps: Annotated[int, detail("Model calls for each; it can only lower the setting", ge=0)] = 0,
        max_tokens: Annotated[int, detail("For each; it can only lower the cap", ge=0)] = 0,
        max_usd: Annotated[float, detail("For each; it can only lower the cap", ge=0)] = 0,
    ) -> Delegated:
        """Run goals in parallel, each by a subagent that sees only its goal."""
        brief = Brief(agent, tools=tools, max_steps=max_steps, max_tokens=max_tokens, max_usd=max_usd)
        task = call.resumed or await self._start(call, goals, brief, timeout, in_worktrees=worktree)
        await call.follow(task, owns=True)
        if task.state == "done":
            done: Delegated = {"results": json.loads(task.output)["results"]}
            if len(task.output) > call.caller.page_bytes:  # the planner and editors cut a long result
                done |= {"task": task.id, "note": f'If any are cut off, task(id="{task.id}", offset=0) has them all.'}
            return done | {"outside": task.outside} if task.outside else done
        if task.state == "failed":
            raise HermaError(f"{task.note} {task.output}".strip())
        if not task.is_over:
            task.afterwards = partial(_tell_the_end, call, task)
        return {"task": task.id, "state": task.state, "note": how_to_go_on(task) or task.note}

    async def _start(self, call: Call, goals: list[str], brief: Brief, seconds: float, *, in_worktrees: bool) -> Task:
        """Whatever can be refused is refused here, before any subagent has spent anything."""
        starter, limits, services = call.caller, self.limits(), call.services
        caller = replace(starter, source="subagent", depth=starter.depth + 1, page_bytes=PAGE_BYTES)
        seconds, subagents = seconds or limits.subagent_seconds, []
        for number, goal in enumerate(goals, start=1):
            if not goal.strip():
                raise HermaError(f"Goal {number} is empty.")
            runner = services.turns.resolve(caller, brief, goal)
            if not (runner.model or self.has_model()):
                raise HermaError("No model is set, and subagents need one. Run `herma model` to choose one.")
            subagents.append(Subagent(services, caller, brief, runner.backend, seconds, in_worktrees, number, goal))
        if in_worktrees:
            starter.require("exec", "A worktree")
            for backend in {each.backend for each in subagents}:
                await require_repository(starter.project, services.machines.get(backend).backend)
        key = (starter.name, starter.conversation, limits.subagents)
        seats = self._seats.setdefault(key, asyncio.Semaphore(limits.subagents))
        work = partial(_run, services, starter, subagents, seats)
        task = services.store.tasks.start(starter, "delegation", "; ".join(goal[:200] for goal in goals), work)
        task.parent = starter.turn
        return task


async def _run(
    services: Services, starter: Caller, subagents: list[Subagent], seats: asyncio.Semaphore, task: Task
) -> None:
    share = max(starter.page_bytes // len(subagents), SHORTEST_SUMMARY)
    one_has_ended = asyncio.Event()

    def report() -> None:
        task.output = json.dumps({"results": [each.result(share) for each in subagents]}, ensure_ascii=False)

    async def run(subagent: Subagent) -> None:
        async with seats:
            await subagent.run(task)
        one_has_ended.set()

    async def keep_reporting() -> None:
        """So `task` shows what is done so far, even after a crash. A report has every result, so they are spaced."""
        while True:
            await one_has_ended.wait()
            await asyncio.sleep(REPORT_SECONDS)
            one_has_ended.clear()
            report()
            with suppress(Unavailable):  # the work goes on, and its end is stored once the disk has room
                await services.store.tasks.store(task)

    try:
        await services.store.tasks.store(task)
        async with asyncio.TaskGroup() as together:
            reporting = together.create_task(keep_reporting())
            await asyncio.wait([together.create_task(run(subagent)) for subagent in subagents])
            reporting.cancel()
    finally:
        report()
        for subagent in subagents:  # only now, since each sandbox that starts mounts all of a repository's worktrees
            await subagent.tidy_up()
        report()


async def _tell_the_end(call: Call, task: Task) -> None:
    if task.state == "done" and not task.followers:
        await call.store.notices.add(call.caller, f'The subagents have ended; task(id="{task.id}") has their results.')
