"""Listens to an item's planner in place of a conversation: it keeps the messages in memory, and stores the spending."""

import itertools
import time
from collections import Counter
from typing import Any

from herma.clients.planner import events
from herma.clients.planner.models.failures import Stuck
from herma.clients.planner.models.messages import Message, ToolSchema
from herma.clients.planner.prompt import system_prompt
from herma.resources import usage
from herma.resources.caller import Caller
from herma.resources.database import iso_time
from herma.resources.usage import Budget, Cap, CapReached
from herma.server.batch.item import Item, Outcome
from herma.server.planning import Planning
from herma.server.site import Site
from herma.server.trajectories.messages import as_seen, openai_message, openai_tools
from herma.server.turns import shown_tools


class Recorder:
    def __init__(self, site: Site, caller: Caller, item: Item, batch: Budget, max_steps: int) -> None:
        limits = site.settings.current().limits
        self._site = site
        self._caller = caller
        self._item = item
        self._max_steps = max_steps or limits.steps
        self._batch = batch
        self._cap = Cap(limits.subagent_tokens, limits.subagent_usd, "This item's", "limits.subagent")
        self._budget = Budget([self._cap], is_unattended=False, is_background=True, parent=batch)
        self._tools = shown_tools(caller, site.door)
        self._ids = itertools.count(1)
        self._messages: list[Message] = []
        self._model = caller.model

    def begin(self) -> Planning:
        """Again for each try. What the earlier ones spent still counts."""
        self._messages = [{"id": next(self._ids), "role": "user", "content": self._item.prompt}]
        history = list(self._messages)
        return Planning(self._caller, self._tools, "", history, _no_mail, self._note, self._check, self._max_steps)

    async def record(self, outcome: Outcome) -> dict[str, Any]:
        system = {"role": "system", "content": system_prompt("", [tool.name for tool in self._tools])}
        results = [message for message in self._messages if message["role"] == "tool"]
        schemas = [ToolSchema(tool.name, tool.description or "", tool.input_schema) for tool in self._tools]
        is_cut_off = self._messages[-1].get("is_cut_off")
        error = outcome.get("error", "The reply was cut off at the model's output limit." if is_cut_off else None)
        return {
            "model": self._model,
            "timestamp": iso_time(time.time()),
            "completed": error is None,
            "reward": outcome.get("reward"),
            "error": error,
            "check": outcome.get("check"),
            "tokens": self._budget.tokens,
            "usd": await self._budget.usd(),
            "assumed_usd": self._budget.assumed_usd,
            "calls": Counter(result["name"] for result in results),
            "failed_calls": Counter(result["name"] for result in results if result.get("is_error")),
            "messages": [system, *map(openai_message, as_seen(self._messages))],
            "tools": openai_tools(schemas),
        }

    async def _check(self) -> None:
        async with self._site.turns.precedence.spell(is_background=True):
            await self._site.turns.check_caps(self._batch)
        try:
            self._cap.check(self._budget.tokens, await self._budget.usd())
        except CapReached as error:  # it ends this item alone
            raise Stuck(str(error)) from None

    async def _note(self, event: events.Event) -> None:
        match event:
            case events.Replied(message):
                self._model = message.get("model", self._model)
                self._keep(message)
            case events.CallEnded(message):
                message["content"] = self._site.settings.mask_own(message["content"])
                self._keep(message)
            case events.Compacted(summary):
                summary["id"] = next(self._ids)
        if isinstance(event, events.Spent | events.Replied):
            self._budget.add(event.usage)
            async with self._site.turns.precedence.spell(is_background=True):
                await self._site.store.database.write(lambda db: usage.record(db, "batch", event.usage))

    def _keep(self, message: Message) -> None:
        message["id"] = next(self._ids)
        self._messages.append(message)


async def _no_mail(*, or_close: bool = False) -> list[Message]:
    return []
