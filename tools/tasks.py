"""The `task` tool: one way to follow or end anything that takes long."""

import asyncio
import json
import time
from typing import Annotated, Literal, NotRequired

import anyio
from typing_extensions import TypedDict

from herma import HermaError
from herma.resources.approvals import Question
from herma.resources.output import read_page
from herma.resources.rules import Rule
from herma.resources.tasks import KEPT_OUTPUT_DAYS, SCOPE_OF_KIND, State, Task, Tasks
from herma.tools.tool import ANY_LENGTH, Arguments, Call, Picture, Tool, about, unlisted


class Status(TypedDict):
    id: str
    state: State
    output: str
    exit_code: NotRequired[int]
    note: NotRequired[str]
    outside: NotRequired[str]
    from_memory: NotRequired[bool]
    _pictures: NotRequired[list[Picture]]


class Unfinished(TypedDict, total=False):
    task: str
    state: State
    note: str


class Outcome(TypedDict):
    title: str
    outcome: str


async def task(
    call: Call,
    id: str,
    action: Annotated[Literal["status", "wait", "cancel", "input"], about("`wait` lasts up to 45 s")] = "status",
    text: Annotated[str, about("For `input`: a line for a background command's stdin"), ANY_LENGTH] = "",
    offset: Annotated[int, about("Read the output from this byte", ge=-1, le=2**62)] = -1,
) -> Status:
    """Check on, wait for, cancel or type into whatever returned a task id."""
    found = await call.store.tasks.find(call.caller, id)
    if action in ("cancel", "input"):
        call.caller.require(SCOPE_OF_KIND[found.kind], f"`{action}` on a {found.kind}")
    if action == "wait":
        _adopt(call, found)
        await call.follow(found)
    elif action == "cancel":
        await call.store.tasks.cancel(found)
    elif action == "input":
        if not found.send_input:
            raise HermaError("Only a running background command takes input. A question is answered by the owner.")
        await found.send_input(text if text.endswith("\n") else text + "\n")
        call.store.audit.add(call.caller, "input", (found.resume or {}).get("backend", ""), text, "sent", found.id)

    output, note = found.view() if offset < 0 else await _page(call, found, offset)
    questions = [
        f"The owner must answer with `herma approve {approval.id}`: {approval.question}"
        for approval in call.store.approvals.waiting_in(found)
    ]
    status: Status = {"id": found.id, "state": found.state, "output": output}
    if found.exit_code is not None and found.is_over:
        status["exit_code"] = found.exit_code
    if note := " ".join(filter(None, [note, how_to_go_on(found), *questions])):
        status["note"] = note
    if found.outside:
        status["outside"] = found.outside
    if found.from_memory:
        status["from_memory"] = True
    if found.kind == "plugin" and offset <= 0 and (pictures := call.store.tasks.output_path(found)).exists():
        status["_pictures"] = json.loads(await asyncio.to_thread(pictures.read_bytes))
    if status["state"] not in ("running", "waiting"):
        await call.store.notices.seen(call.caller, found)
    return status


def _adopt(call: Call, task: Task) -> None:
    """Subagents that outlasted their turn put their questions to whoever follows the one that now waits for them."""
    is_own = (task.kind, task.caller, task.conversation) == ("delegation", call.caller.name, call.caller.conversation)
    if is_own and (turn := call.store.tasks.live.get(call.caller.turn or "")):
        task.parent = turn.id
        turn.wake()


async def see_out(tasks: Tasks, task: Task) -> None:
    """Wait until it is over, however long that takes. It does not outlive the wait."""
    try:
        while not task.is_over:
            await task.next_change().wait()
    finally:
        with anyio.CancelScope(shield=True):
            await tasks.cancel(task)


def how_to_go_on(task: Task) -> str:
    if task.is_over:
        return ""
    return f'Still {task.state} after {time.time() - task.started:.1f} s. Use task(id="{task.id}", action="wait").'


async def wait_for(call: Call, task: Task, *, owns: bool = True) -> Unfinished:
    """Empty if the task gets done within the call, and else what to tell the caller. Its failure is raised."""
    await call.follow(task, owns=owns)
    if task.state == "failed":
        raise HermaError(task.note)
    if task.state == "done":
        return {}
    return {"task": task.id, "state": task.state, "note": how_to_go_on(task) or task.note}


async def _page(call: Call, task: Task, offset: int) -> tuple[str, str]:
    if task.kind != "command":
        end = offset + call.caller.page_bytes
        return task.output[offset:end], f"Read on with offset={end}." if end < len(task.output) else task.note
    try:
        text, following = await asyncio.to_thread(
            read_page, call.store.tasks.output_path(task), offset, call.caller.page_bytes
        )
    except FileNotFoundError as error:
        raise HermaError(f"This output is gone: it is kept for {KEPT_OUTPUT_DAYS} days.") from error
    return text, f"Read on with offset={following}." if following else ""


async def task_outcome(call: Call, id: str) -> Outcome:
    """How a task stands, for a client that looks often."""
    found = await call.store.tasks.find(call.caller, id)
    return {"title": call.store.mask(found.title), "outcome": found.outcome}


async def _ask_to_type(call: Call, arguments: Arguments) -> Question | None:
    """The command may itself be a shell, so typing into it is like running one there."""
    if arguments["action"] != "input":
        return None
    if not (place := (await call.store.tasks.find(call.caller, arguments["id"])).resume):
        return None  # it takes no input
    backend = call.services.machines.get(place["backend"]).backend
    is_offline = not (place["network"] and backend.is_here)
    if backend.is_isolated and (is_offline or Rule(backend.name, "network", place["project"]) in call.store.rules.ids):
        return None
    return Question(f"Send this to task {arguments['id']}?\n{arguments['text']}", backend.name)


TOOLS = [Tool(task, None, "changes", asks=_ask_to_type, keeps_outside=True), *unlisted(None, task_outcome)]
