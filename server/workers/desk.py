"""The server's side of work that is out on workers: it hands out tickets, and answers those who hold one."""

import asyncio
import base64
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from mcp import types

from herma import HermaError
from herma.clients.link import Json
from herma.clients.planner import events
from herma.clients.planner.models.failures import AccountError
from herma.resources.approvals import Question
from herma.resources.caller import Caller
from herma.resources.tasks import Task
from herma.server import outside
from herma.server.batch.item import Item, Outcome
from herma.server.planning import Planning
from herma.server.rare_tools import tool_call, unwrapped
from herma.server.site import Site
from herma.server.workers import wire
from herma.skills import folder
from herma.tools.skills import has_scripts
from herma.tools.tool import OUTSIDE

logger = logging.getLogger(__name__)

ITEM_TRIES = 3
_MARKER = ".herma-marker-"
_ROLES = {events.Replied: "assistant", events.CallEnded: "tool", events.Compacted: "summary"}


@dataclass
class _Errand:
    task: Task
    begin: Callable[[], Planning]
    item: Item | None = None
    tries: int = 1
    worker: str = ""
    secret: str = ""
    planning: Planning = field(init=False)
    claimed: asyncio.Event = field(default_factory=asyncio.Event)
    finished: asyncio.Future[Json] = field(default_factory=asyncio.Future)
    is_called_off: bool = False
    marker: Path | None = None

    def remove_marker(self) -> None:
        if self.marker:
            with suppress(OSError):
                self.marker.rmdir()
            self.marker = None


class Desk:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._store = site.store
        self._errands: dict[str, _Errand] = {}
        self._client: tuple[object, Any] = (None, None)
        self._connecting = asyncio.Lock()

    async def try_item(self, task: Task, begin: Callable[[], Planning], item: Item) -> Outcome:
        """Only what can have had no effect outside its workspace is tried again."""
        is_sealed = not item.network and begin().caller.consent != "given"
        errand = _Errand(task, begin, item, ITEM_TRIES if is_sealed else 1)
        try:
            return cast(Outcome, await self._send(errand, wire.ITEMS))
        except wire.Lost as error:
            if is_sealed or not errand.secret:
                return {"failed": f"No worker saw it through ({error}).", "is_lasting": True}
            return {"error": _not_again(errand, error)}

    async def take_turn(self, task: Task, planning: Planning) -> str:
        errand, seconds = _Errand(task, lambda: planning), self._site.settings.current().workers.lost_seconds
        try:
            ended = await self._send(errand, wire.TURNS, claim_seconds=seconds)
        except wire.Lost as error:
            raise HermaError(_not_again(errand, error)) from None
        if "reply" in ended:
            return str(ended["reply"])
        text = f"The worker {errand.worker} does not share {planning.caller.project}, so this runs on the server."
        logger.warning("%s", text)
        task.emit({"type": "notice", "text": text, "worker": ""})
        return await self._site.turns.plan_here(planning)

    async def _send(self, errand: _Errand, queue: str, claim_seconds: float | None = None) -> Json:
        config, ticket = self._site.settings.current().workers, secrets.token_hex(16)
        async with self._connecting:
            temporal = await asyncio.to_thread(wire.load_temporal)
            if self._client[0] != config:
                self._client = (config, await temporal.connect(config))
        self._errands[ticket], client = errand, self._client[1]
        order = temporal.Order(ticket, errand.tries, config.lost_seconds)
        sending = asyncio.create_task(temporal.send(client, queue, order))
        sending.add_done_callback(lambda _: errand.claimed.set())
        sending.add_done_callback(lambda _: sending.cancelled() or sending.exception())
        try:
            await asyncio.wait_for(errand.claimed.wait(), claim_seconds)
            await asyncio.wait([sending, errand.finished], return_when=asyncio.FIRST_COMPLETED)
            if not errand.finished.done():
                await sending
                raise HermaError("A worker of another Herma took it. Give each its own workers.namespace.")
            return wire.raise_if_packed(errand.finished.result())
        except TimeoutError:
            raise HermaError(
                f"No worker took it within {claim_seconds:g} s, so nothing was run. "
                "Start `herma worker`, or unset workers.temporal."
            ) from None
        finally:
            errand.is_called_off = True
            errand.remove_marker()
            try:
                if not (sending.done() or errand.finished.done()):
                    await temporal.call_off(client, order, is_under_way=bool(errand.secret))
            finally:
                del self._errands[ticket]
                sending.cancel()

    async def answer(self, worker: Caller, key: str, verb: str, given: Json) -> Json:
        ticket, _, secret = key.partition(" ")
        errand = self._errands.get(ticket)
        if verb == "claim":
            return self._claim(errand, ticket, f"{worker.name}/{given['name']}") if errand else {}
        # What was spent or done while it was being stopped is still taken down.
        if not errand or not secret or secret != errand.secret or (errand.is_called_off and verb != "note"):
            raise HermaError("This work has been called off.")
        errand.remove_marker()
        verbs = {each.__name__: each for each in (self.note, self.mail, self.check, self.ask, self.tool, self.finish)}
        if verb not in verbs:
            raise HermaError(f"There is no verb {verb!r}. Run the same version of Herma on the worker.")
        try:
            return await verbs[verb](errand, given)
        except HermaError as error:
            return wire.pack_error(error)

    def _claim(self, errand: _Errand, ticket: str, worker: str) -> Json:
        if errand.is_called_off or (errand.secret and errand.tries == 1):
            return {}
        errand.planning, errand.worker, errand.secret = errand.begin(), worker, secrets.token_hex(16)
        errand.claimed.set()
        errand.task.emit({"type": "notice", "text": f"It runs on the worker {worker}.", "worker": worker})
        planning, caller = errand.planning, errand.planning.caller
        has_files = not errand.item and "exec" in caller.scopes
        if has_files:
            errand.marker = caller.project / f"{_MARKER}{ticket}"
            with suppress(OSError):  # then no worker sees it
                errand.marker.mkdir()  # a folder, which git takes no notice of
        assignment = wire.Assignment(
            key=f"{ticket} {errand.secret}",
            caller=wire.pack_caller(replace(caller, model=caller.model or self._site.settings.current().model or "")),
            tools=planning.tools,
            persona=planning.persona,
            history=planning.history,
            max_steps=planning.max_steps,
            item=errand.item,
            home=str(self._store.home),
            marker=errand.marker,
            needs_project=has_files and not self._is_unused_workspace(caller.project),
        )
        return {"assignment": wire.ASSIGNMENT.dump_python(assignment, mode="json", by_alias=True)}

    def _is_unused_workspace(self, project: Path) -> bool:
        is_workspace = project == self._site.settings.home.workspace
        return is_workspace and all(path.name.startswith(_MARKER) for path in project.glob("*"))

    async def note(self, errand: _Errand, given: Json) -> Json:
        """The history is kept in step with the worker's, since the policy reads it."""
        history, message = errand.planning.history, None
        errand.task.changed += [name for name in given["changed"] if name not in errand.task.changed]
        if source := given["outside"]:
            tool = self._site.door.tools["file_read"]
            outside.note_result(self._store, errand.planning.caller, tool, {}, {OUTSIDE: source}, "")
        if "evidence" in given:
            errand.task.emit({"type": "evidence", "text": "", "evidence": given["evidence"]})
        for event in map(wire.unpack_event, given["events"]):
            if (message := wire.message_of(event)) is not None:
                message["role"] = _ROLES[type(event)]  # no worker speaks for the owner
            await errand.planning.emit(event)
            if isinstance(event, events.Compacted):
                kept = [each["id"] for each in history].index(event.summary["keeps_from"])
                history[:kept] = [event.summary]
            elif message:
                history.append(message)
        return {"message": message}

    async def mail(self, errand: _Errand, given: Json) -> Json:
        history = errand.planning.history
        before = list(history)
        mail = await errand.planning.take_mail(or_close=given["or_close"])
        reply = {"mail": mail} | ({} if history == before else {"history": list(history)})  # something was forgotten
        history += mail
        return reply

    async def check(self, errand: _Errand, given: Json) -> Json:
        await errand.planning.before_call()
        return {}

    async def ask(self, errand: _Errand, given: Json) -> Json:
        """No rule is made here: it would hold for this machine's backend of that name."""
        caller, text = errand.planning.caller, self._store.mask(f"On the worker {errand.worker}: {given['text']}")
        if caller.consent != "ask":
            errand.task.emit({"type": "denied", "text": text})
            return {"allow": False}
        seconds = self._site.settings.last_valid().limits.approval_seconds
        try:
            allow = (await self._store.approvals.ask(errand.task, Question(text), "exec", seconds)).allow
        except TimeoutError:
            allow = False
        self._store.audit.add(caller, "approval", "worker", text, "allowed" if allow else "denied")
        return {"allow": allow}

    async def tool(self, errand: _Errand, given: Json) -> Json:
        """As the turn's own caller, through the door. This machine's backends are not the worker's to use."""
        door, params = self._site.door, types.CallToolRequestParams(**given)
        if params.name == tool_call.__name__:
            params = unwrapped(params, door.signatures[params.name])
        if self._site.works_on_backends(params.name):
            raise HermaError(f"This worker does not have {params.name}.")
        caller, arguments = errand.planning.caller, params.arguments or {}
        if wants_skill := params.name == "skill_read" and "exec" in caller.scopes:
            caller = replace(caller, scopes=caller.scopes - {"exec"})  # or a skill's files would be put down here
        async with door.client_for(caller) as client:
            result = await client.call_tool(params.name, arguments)
        reply: Json = {"result": result.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"})}
        if wants_skill and not (result.is_error or arguments.get("path") or arguments.get("offset")):
            skill = await self._site.skills.find(caller, arguments["name"])
            if has_scripts(files := await asyncio.to_thread(folder.read, skill.folder)):
                reply["skill"] = await asyncio.to_thread(lambda: base64.b64encode(folder.pack(files)).decode())
        return reply

    async def finish(self, errand: _Errand, given: Json) -> Json:
        errand.is_called_off = True
        if given.get("kind") in (HermaError.__name__, AccountError.__name__):  # its settings are not this machine's
            given["raised"] = f"On the worker {errand.worker}: {given['raised']}"
        errand.finished.set_result(given)
        return {}


def _not_again(errand: _Errand, cause: Exception) -> str:
    if not errand.secret:
        return f"A worker could not take it on, so nothing was run ({cause})."
    return f"The worker {errand.worker} was lost ({cause}). It may have done a part, so it was not run again."
