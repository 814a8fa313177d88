"""A worker's side: it claims each ticket that Temporal brings, and runs the planner on its own backends."""

import asyncio
import base64
import logging
import os
import socket
import tempfile
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from mcp import types

from herma import HermaError
from herma.clients.link import Json, Link
from herma.clients.planner import events
from herma.clients.planner.models.messages import Message
from herma.resources import posix
from herma.resources.caller import OWNER, Caller
from herma.resources.tasks import Task
from herma.server.batch.attempt import attempt
from herma.server.dial import dial
from herma.server.planning import Planning
from herma.server.schemas import as_text
from herma.server.site import Site
from herma.server.workers import Employer, wire
from herma.skills import folder
from herma.tools.private import SERVER_HOME
from herma.tools.skills import with_copy
from herma.tools.subagents.evidence import gather
from herma.tools.tasks import see_out
from herma.tools.tool import wish_of

logger = logging.getLogger(__name__)

KNOCK_SECONDS = 2


def own_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


async def work_for(site: Site, employer: Employer) -> None:
    """While the server is out of reach or refuses the token, it takes no tickets, which it could only spoil."""
    temporal, link = wire.load_temporal(), dial("worker", employer.url, employer.token)
    cut_off = asyncio.Event()

    async def do(ticket: str) -> None:
        """A ticket that the server does not know is left from before a restart, or was called off."""
        if site.store.tasks.is_closing:  # unclaimed, it is known not to have run
            raise wire.Lost("it was stopping")
        try:
            claimed = await claim(link, ticket)
        except wire.Lost as error:
            if not await _is_welcome(link):
                logger.error("The worker takes no work until the server answers it: %s", error)
                cut_off.set()
            raise
        if claimed:
            await _take_on(site, link, wire.ASSIGNMENT.validate_python(claimed["assignment"]))

    try:
        client = await temporal.connect(employer.temporal)
        while True:
            await temporal.serve(client, employer.slots, do, until=cut_off)
            while not await _is_welcome(link):
                await asyncio.sleep(KNOCK_SECONDS)
            cut_off.clear()
    except Exception:
        logger.exception("The worker stops")
        posix.send(os.getpid(), posix.END)  # so that its supervisor starts another


async def claim(link: Link, ticket: str = "") -> Json:
    """With no ticket, it only tries the address and the token."""
    return await _call_server(link, ticket, "claim", {"name": own_name()})


async def _is_welcome(link: Link) -> bool:
    with suppress(wire.Lost):
        await claim(link)
        return True
    return False


async def _call_server(link: Link, key: str, verb: str, given: Json) -> Json:
    try:
        reply = await link.call("worker_call", {"key": key, "verb": verb, "given": given})
    except HermaError as error:
        raise wire.Lost(str(error)) from None
    return wire.raise_if_packed(reply)


async def _take_on(site: Site, link: Link, given: wire.Assignment) -> None:
    """In the server's own project folder, in a new one if it needs none, or not at all."""
    os.environ[SERVER_HOME] = given.home
    caller, home = wire.unpack_caller(given.caller), site.settings.home
    if caller.consent == "nobody" and not given.item:  # whether anybody is there is for the server to say
        caller = replace(caller, consent="ask")
    if not given.marker or (os.path.isdir(given.marker) and home.project_for(str(caller.project)) == caller.project):
        await _Shift(site, link, given, caller).see_through()
    elif given.needs_project:
        await _call_server(link, given.key, "finish", {})
    else:
        project = Path(tempfile.mkdtemp(dir=home.project_for(None), prefix=f"{caller.source}-"))
        try:
            await _Shift(site, link, given, replace(caller, project=project)).see_through()
        finally:
            with suppress(OSError):  # what it made stays
                project.rmdir()


class _Shift:
    def __init__(self, site: Site, link: Link, assignment: wire.Assignment, caller: Caller) -> None:
        self._site = site
        self._store = site.store
        self._given = assignment
        self._call = partial(_call_server, link, assignment.key)
        self._history = assignment.history
        self._unsent: list[Json] = []
        self._ending: Json = {}
        self._backends_with_skills: set[str] = set()
        self._servers_tasks: set[str] = set()
        """The ids that the server's tools have handed out. Any other is of a command here."""
        self._task = self._store.tasks.start(caller, "turn", caller.conversation, self._work)
        self._caller = replace(caller, turn=self._task.id)

    async def see_through(self) -> None:
        await see_out(self._store.tasks, self._task)
        error = self._task.error
        if self._task.state != "done" and not isinstance(error, HermaError):
            raise wire.Lost("it was stopped" if self._store.tasks.is_closing else self._task.note)
        await self._call("finish", wire.pack_error(error) | {"raised": self._task.note} if error else self._ending)

    async def _work(self, task: Task) -> None:
        given, detours = self._given, self._site.door.detours
        work = (given.tools, given.persona, self._history, self._take_mail, self._emit, self._check, given.max_steps)
        planning = Planning(self._caller, *work)
        detours[task.id], asking = self._detour, asyncio.create_task(self._pass_questions_on())
        try:
            self._ending = dict(
                await (attempt(self._site, planning, given.item) if given.item else self._turn(planning))
            )
        finally:
            del detours[task.id]
            asking.cancel()
            await self._site.end_commands(self._caller)
            for backend in self._backends_with_skills:  # erasing a skill on the server would not reach them
                with suppress(HermaError):
                    await self._site.machines.get(backend).erase(wish_of(self._caller), f"skill-{task.id}-")
            with suppress(wire.Lost):
                await self._report_the_rest()

    async def _report_the_rest(self) -> None:
        """However it ended. A subagent's files are here, so its claims are checked here."""
        if self._caller.depth and self._history and not self._store.tasks.is_closing:
            evidence = await gather(self._site, self._caller, self._task, self._history[0]["content"])
            await self._send_events(evidence=asdict(evidence))
        elif self._unsent:
            await self._send_events()

    async def _turn(self, planning: Planning) -> Json:
        caller, machines = self._caller, self._site.machines
        if "exec" in caller.scopes:
            default = (await asyncio.to_thread(machines.settings)).default
            place = (
                f"You work on another machine than Herma's own. Whatever a message says, your project folder is "
                f"{caller.project}, and your backends are {', '.join(machines.names())}; "
                f"the default is {caller.backend or default}. A later run may be on another machine."
            )
            planning = replace(planning, persona=f"{planning.persona}\n\n{place}".strip())
        self._task.output = await self._site.turns.plan_here(planning)
        return {"reply": self._task.output}

    def _detour(self, params: types.CallToolRequestParams) -> Awaitable[types.CallToolResult] | None:
        is_own_task = params.name == "task" and str((params.arguments or {}).get("id")) not in self._servers_tasks
        return None if is_own_task or self._site.works_on_backends(params.name) else self._call_tool(params)

    async def _call_tool(self, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            reply = await self._call("tool", {"name": params.name, "arguments": params.arguments})
        except (HermaError, wire.Lost) as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        self._servers_tasks.add(reply["result"].get("structuredContent", {}).get("task", ""))
        if "skill" not in reply:
            return types.CallToolResult.model_validate(reply["result"])
        self._backends_with_skills.add(backend := (params.arguments or {}).get("backend") or self._caller.backend)
        read, files = reply["result"]["structuredContent"], folder.unpack(base64.b64decode(reply["skill"]))
        read = await with_copy(read, files, f"skill-{self._task.id}-", self._site.machines, self._caller, backend)
        return types.CallToolResult(content=[types.TextContent(text=as_text(read))], structured_content=read)

    async def _emit(self, event: events.Event) -> None:
        """Single words wait for the next event that matters."""
        if isinstance(event, events.CallEnded):  # the server does not know this machine's keys
            event.message["content"] = self._site.settings.mask_own(event.message["content"])
        if not isinstance(event, events.CallOutput):
            self._unsent.append(wire.pack_event(event))
        if not isinstance(event, events.Text | events.CallOutput):
            stored = await self._send_events()
            if (message := wire.message_of(event)) is not None:
                message.update(stored)

    async def _send_events(self, **more: Json) -> Message:
        news = {"events": self._unsent, "changed": self._task.changed, "outside": self._task.outside, **more}
        self._unsent, self._task.outside = [], ""
        return (await self._call("note", news))["message"] or {}

    async def _take_mail(self, *, or_close: bool = False) -> list[Message]:
        reply = {"mail": []} if self._given.item else await self._call("mail", {"or_close": or_close})
        if "history" in reply:
            self._history[:] = reply["history"]
        return list(reply["mail"])

    async def _check(self) -> None:
        await self._call("check", {})

    async def _pass_questions_on(self) -> None:
        person = replace(self._caller, name="server", space=OWNER, turn=None)
        while True:
            changed = self._task.next_change()
            for approval in self._store.approvals.waiting_in(self._task):
                allow = False
                with suppress(wire.Lost):
                    allow = (await self._call("ask", {"text": approval.question}))["allow"]
                with suppress(HermaError):  # it has expired
                    await self._store.approvals.answer(person, approval.id, allow=allow)
            await changed.wait()
