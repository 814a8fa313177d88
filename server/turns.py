"""Running a turn: wires the planner to the store, the models and the door, and listens to what it does."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from weakref import WeakValueDictionary
from zoneinfo import ZoneInfo

from mcp import types

from herma import HermaError
from herma.clients.planner import events
from herma.clients.planner.loop import Planner
from herma.clients.planner.models.messages import Message, Request
from herma.clients.planner.models.router import Connections, Router
from herma.clients.planner.toolbox import Toolbox
from herma.resources import usage
from herma.resources.caller import Caller
from herma.resources.conversations import Conversation
from herma.resources.database import Job
from herma.resources.exposure import Exposure, addresses_in
from herma.resources.tasks import Task
from herma.resources.usage import Budget
from herma.server import models, policy
from herma.server.agents.casting import Part, cast
from herma.server.agents.roster import Agent, Roster
from herma.server.caps import budget_for, check_caps
from herma.server.context import persona, user_message
from herma.server.door import Door
from herma.server.listener import TurnListener
from herma.server.planning import Planning
from herma.server.precedence import Precedence
from herma.server.rare_tools import plugins_among
from herma.server.site import Site
from herma.tools.pictures import all_fitted
from herma.tools.tool import USUAL, Brief, Picture

# Steps in a browser build on each other, and two calls of `tool_call` may stand for any two tools.
_IN_ORDER = ("tool_call", "browser")
_TO_SUBAGENT = "You are a subagent, and cannot ask back. End with a short report: what you did, checked and left undone"


@dataclass
class _Turn:
    caller: Caller
    part: Part
    brief: Brief
    conversation: Conversation
    lock: asyncio.Lock
    """Held while a message joins the conversation, so that none slips in as the turn ends."""
    has_mail: bool = True
    takes_mail: bool = True
    history: list[Message] = field(default_factory=list)
    as_typed: dict[str, str] = field(default_factory=dict)
    """By its stored text, each message as the user wrote it. A key that they paste is for this turn to use."""


class Turns:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._store = site.store
        self._settings = settings = site.settings
        self.precedence = Precedence()
        self._roster = Roster(settings)
        self._chains = models.Chains(settings)
        self._connections = Connections()
        self._running: dict[str, _Turn] = {}
        self._locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    def resolve(self, caller: Caller, brief: Brief, message: str = "") -> Caller:
        return self._cast(caller, brief, self._roster.mentioned(caller, message) or brief.agent).caller

    async def send(
        self, caller: Caller, conversation: str, message: str, brief: Brief = USUAL, also: Job[object] | None = None
    ) -> Task:
        """`brief.agent` binds the conversation. An `@name` at the message's start holds for this turn only."""
        while True:
            async with self.precedence.spell(is_background=brief.is_unattended or caller.depth > 0):
                taken = await self._deliver(caller, conversation, message, brief, also)
            if isinstance(taken, Task):
                return taken
            await taken.wait()

    async def _deliver(
        self, caller: Caller, conversation: str, message: str, brief: Brief, also: Job[object] | None
    ) -> Task | asyncio.Event:
        """The turn that has the message or, if one is just ending there, what to wait for before the next try."""
        opened = await self._store.conversations.open(caller, conversation)
        project = opened.project if opened.project.is_dir() else caller.project
        is_elsewhere = project != caller.project and "exec" in caller.scopes
        named = self._roster.mentioned(caller, message) or brief.agent
        part = self._cast(replace(caller, conversation=conversation, project=project), brief, named or opened.agent)
        async with (lock := self._locks.setdefault(opened.id, asyncio.Lock())):
            task = self._store.tasks.turn_in(caller.space, conversation)
            turn = task and self._running.get(task.id)
            if task and not (turn and turn.takes_mail):
                return task.next_change()
            if turn:
                _require_steerable(turn, caller, part.agent if named else turn.part.agent)
            if brief.agent:
                bound = self._roster.find(caller, brief.agent)
                await self._store.conversations.bind(opened, bound.name if bound else "")
            await self._store.conversations.enqueue(opened, await self._whole(part, opened, message, brief), also)
            joined = turn or _Turn(part.caller, part, brief, opened, lock)
            joined.has_mail, joined.as_typed[self._settings.mask(message)] = True, message
            task = task or self._start(joined, message)
        if is_elsewhere:
            task.emit({"type": "notice", "text": f"This conversation works in {project}."})
        return task

    def _cast(self, caller: Caller, brief: Brief, agent: str) -> Part:
        return cast(caller, brief, self._roster.find(caller, agent), self._settings.last_valid(), self._site.door.tools)

    async def _whole(self, part: Part, conversation: Conversation, text: str, brief: Brief) -> Message:
        """Herma's own lines go after the clock, and so before all that is marked as coming from memory."""
        caller = part.caller
        if (before := self._store.conversations.taken_back.pop(conversation.id, {})).get("content") == text:
            brief = _as_before(brief, before)
        # A subagent starts from its goal alone: nothing is recalled for it, and the goal is not the owner's word.
        author = replace(caller, scopes=caller.scopes - {"read", "write"}) if caller.depth else caller
        message = await user_message(self._store, author, conversation, brief.topic or text, self.now())
        message["content"] = text
        if caller.depth or brief.topic:  # it is in the call of `delegate` or in the job, and copies would crowd recall
            message["is_goal"] = True
        may_delegate = caller.is_owner and (caller.tools is None or "delegate" in caller.tools)
        agents = self._roster.summary() if may_delegate else ""
        # For exports, which have no other way to tell who answered, and with what.
        message["agent"] = part.agent.name if part.agent else ""
        message["offered"] = [tool.name for tool in shown_tools(caller, self._site.door)]
        if caller.is_owner and persona(self._store.home):
            message["had_persona"] = True
        pictures, about_pictures = await all_fitted(brief.pictures) if brief.pictures else ([], "")
        if pictures:
            message["pictures"] = pictures
        mounted = (tool for tool in self._site.door.tools.values() if tool.schema and policy.may_use(caller, tool))
        plugins = ", ".join(plugins_among(mounted))
        read = Exposure([])
        read.add("a forwarded message or a file" * (brief.is_outside or brief.has_outside_file))
        news = [
            about_pictures,
            f"Backends: {self._backends_of(caller)}" if "exec" in caller.scopes else "",
            agents and f"Agents for delegate: {agents}",
            plugins and f"Plugins, through tool_search: {plugins[:500]}",
            _TO_SUBAGENT if caller.depth else _about_chat(caller),
            await self._store.notices.take(caller, read),
        ]
        clock, *rest = message["context"].split("\n")
        skills = await self._site.skills.offer(caller, brief.topic or text, part.skills)
        message["context"] = "\n".join([clock, *(f"[{line}]" for line in news if line), *skills, *rest])
        message["by_owner"] &= not brief.is_outside
        return message | self._marks(caller, f"{text} {message['context']}", read.source)

    def _marks(self, caller: Caller, text: str, source: str) -> Message:
        """A subagent's goal is its parent's word, and no more to be trusted."""
        exposure, parent = Exposure([]), self._store.tasks.live.get(caller.turn or "")
        if parent and parent.exposure:
            exposure.inherit(parent.exposure)
        places = () if exposure.source else addresses_in(text, is_typed=True)
        exposure.add(source, places)
        return exposure.take()

    def _backends_of(self, caller: Caller) -> str:
        listed = self._site.machines.summary()
        return f"{listed.replace(' (default)', '')}; your default is {caller.backend}" if caller.backend else listed

    def _start(self, turn: _Turn, title: str) -> Task:
        budget = budget_for(self._settings.last_valid().limits, turn.brief, turn.caller)
        task = self._store.tasks.start(turn.caller, "turn", title, partial(self._run, turn, budget))
        turn.caller = replace(turn.caller, turn=task.id, budget=budget)
        self._running[task.id] = turn
        return task

    async def complete(
        self,
        instructions: str,
        text: str,
        *,
        purpose: str,
        is_unattended: bool = False,
        model: str = "",
        pictures: Sequence[Picture] = (),
        caller: Caller | None = None,
    ) -> str:
        budget = budget_for(self._settings.current().limits, Brief(is_unattended=is_unattended), caller)

        async def on_event(event: events.Event) -> None:
            if isinstance(event, events.Spent):
                budget.add(event.usage)
                await self._store.database.write(lambda db: usage.record(db, purpose, event.usage))

        request = Request(instructions, [{"role": "user", "content": text, "pictures": list(pictures)}])
        router = self._router(partial(self.check_caps, budget), budget.is_background, model, for_summary=not model)
        reply = await router.complete(request, on_event)
        await on_event(events.Spent(reply.usage))
        return str(reply.message["content"]).strip()

    async def _run(self, turn: _Turn, budget: Budget, task: Task) -> None:
        try:
            await self._store.tasks.store(task)
            task.output = await self._plan(turn, budget, task)
        except HermaError as error:  # its type stays, which tells a job whether to pause
            if not turn.caller.depth:
                error.args = (f"{error} Your message is kept in conversation {turn.conversation.name}.",)
            raise
        finally:
            if task.changed:
                task.note = f"Changed: {', '.join(task.changed)}."
                task.emit({"type": "changed", "text": task.note})
            try:
                await self._take_mail(turn, is_last=True)
                if budget.is_unattended:  # nobody would hear of its subagents or commands, nor ever stop them
                    left = self._store.tasks.live_in(task.space, task.conversation)
                    await asyncio.gather(*(self._store.tasks.cancel(each) for each in left if each.kind != "turn"))
            finally:
                del self._running[task.id]
                if "read" in turn.caller.scopes and not self._store.tasks.is_closing:
                    self._store.indexer.start()  # only now, as loading the encoder would slow a daemon's first turn
                if not budget.is_background:
                    self.precedence.release()

    async def _plan(self, turn: _Turn, budget: Budget, task: Task) -> str:
        caller, limits = turn.caller, self._settings.current().limits
        turn.history = await self._store.conversations.history(turn.conversation)
        task.exposure = exposure = Exposure(turn.history)
        listener = TurnListener(self._site, turn.conversation, caller, task, exposure)

        async def on_event(event: events.Event) -> None:
            if isinstance(event, events.Spent | events.Replied):
                budget.add(event.usage)
            is_stored = isinstance(event, events.Replied | events.CallEnded)
            async with self.precedence.spell(is_background=budget.is_background) if is_stored else nullcontext():
                await listener.on_event(event)

        steps = limits.subagent_steps if caller.depth else limits.steps
        soul = persona(self._store.home) if caller.is_owner else ""
        planning = Planning(
            caller=caller,
            tools=shown_tools(caller, self._site.door),
            persona=f"{soul}\n\n{turn.part.role}".strip(),
            history=turn.history,
            take_mail=partial(self._take_mail, turn),
            emit=on_event,
            before_call=partial(self.check_caps, budget),
            max_steps=min(steps, turn.brief.max_steps or steps),
            is_background=budget.is_background,
        )
        try:
            return await (self._site.workers.hand_over(planning, task) or self.plan_here(planning))
        except asyncio.CancelledError:
            await listener.keep_unfinished_reply()
            raise

    async def plan_here(self, planning: Planning) -> str:
        """For a turn, a batch item, or what a worker has taken on."""
        router = partial(self._router, planning.before_call, planning.is_background, planning.caller.model)
        async with self._site.door.client_for(planning.caller) as client:
            try:
                planner = Planner(
                    toolbox=Toolbox(client, planning.tools, _IN_ORDER),
                    model=router(for_summary=False),
                    persona=planning.persona,
                    summary_model=router(for_summary=True),
                    history=planning.history,
                    take_mail=planning.take_mail,
                    emit=planning.emit,
                    max_steps=planning.max_steps,
                )
                return await planner.run()
            except Exception as error:  # noqa: BLE001 - raised below, where the client does not wrap it in a group
                failure = error
        raise failure

    async def _take_mail(self, turn: _Turn, *, is_last: bool = False, or_close: bool = False) -> list[Message]:
        async with turn.lock:
            if turn.conversation.id in self._store.conversations.rewritten:
                turn.history[:] = await self._store.conversations.history(turn.conversation)
            has_mail, turn.has_mail = turn.has_mail, False
            if is_last or (or_close and not has_mail):
                turn.takes_mail = False
            mail = await self._store.conversations.take_inbox(turn.conversation) if has_mail else []
            return [each | {"content": turn.as_typed.pop(each["content"], each["content"])} for each in mail]

    async def check_caps(self, budget: Budget) -> None:
        await check_caps(self._settings.current().limits, budget, self._store.usage, self.now())

    def _router(
        self, before_call: Callable[[], Awaitable[None]], is_background: bool, model: str, *, for_summary: bool
    ) -> Router:
        endpoints, vision = partial(self._chains.get, model, for_summary), partial(models.vision, self._settings)
        return Router(self._connections, endpoints, before_call, is_background, vision)

    def now(self) -> datetime:
        zone = self._settings.last_valid().timezone
        return datetime.now().astimezone(ZoneInfo(zone) if zone else None)


def _as_before(brief: Brief, before: Message) -> Brief:
    """/retry sends only the words again. Their pictures go with them, and a stranger's words stay a stranger's."""
    was_exposed = bool(Exposure([before]).source)
    return replace(
        brief,
        pictures=brief.pictures or tuple(before.get("pictures", ())),
        is_outside=brief.is_outside or (was_exposed and not before.get("by_owner")),
        has_outside_file=brief.has_outside_file or was_exposed,
    )


def _about_chat(caller: Caller) -> str:
    more = ", as do new jobs' results; tool_search has send_file" * ("exec" in caller.scopes)
    return caller.chat and f"This is the chat {caller.chat}. Your reply goes there{more}"


def _require_steerable(turn: _Turn, caller: Caller, wanted: Agent | None) -> None:
    if not turn.caller.scopes <= caller.scopes:
        raise HermaError("A client with more rights is using this conversation. Wait, or start another.")
    working, addressed = (agent.name if agent else "Herma" for agent in (turn.part.agent, wanted))
    if working != addressed:
        raise HermaError(f"{working} is still working here, so {addressed} did not get this. Wait, or stop the turn.")


def shown_tools(caller: Caller, door: Door) -> list[types.Tool]:
    """A rare tool is left to `tool_search`, unless the caller has only a few and that is not among them."""
    usable = {
        name: each
        for name, each in door.signatures.items()
        if each.tool.audience == "all" and policy.may_use(caller, each.tool) and each.tool.is_set_up()
    }
    can_search = {"tool_search", "tool_call"} <= usable.keys()
    return [each.offer for each in usable.values() if not (each.tool.is_rare and can_search)]
