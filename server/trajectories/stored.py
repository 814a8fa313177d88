"""Trajectories and pairs from the owner's conversations."""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter

from herma.clients.planner.models.messages import Message, ToolSchema
from herma.clients.planner.prompt import system_prompt
from herma.resources import exports
from herma.resources.conversations import with_text_changed
from herma.resources.imports import IMPORTER
from herma.server.importers.sessions import SESSIONS
from herma.server.trajectories.messages import Json, as_seen, openai_tools
from herma.server.trajectories.preferences import Turn, is_answer, preferences
from herma.server.trajectories.privacy import History, Privacy, Reason, Verdict
from herma.server.trajectories.trajectory import Trajectory, calls_in, paired

_PICTURE = "[A picture is left out.]"
_FREE_FORM = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_BRIEFED = ("subagent", "cron")  # a model wrote a subagent's goal, and perhaps a job's
_AGENTS = ("hermes", "cron", *SESSIONS)


@dataclass
class StoredTrajectories:
    db: sqlite3.Connection
    since: float
    mask: Callable[[str], str]
    privacy: Privacy
    system_for: Callable[[str], str]
    """The persona and role of an agent."""
    schemas: dict[str, Json]
    usual_tools: list[str]
    left_out: Counter[Reason]
    """Takes the count of conversations that were, in whole or in part."""

    def trajectories(self) -> Iterator[Trajectory]:
        for name, verdict in self._all():
            live = [turn for turn in verdict.turns if not turn[0]["undone"]]
            if any(len(turn) > 1 for turn in live) and (found := self._trajectory(name, live, verdict)).messages:
                yield found

    def pairs(self) -> Iterator[Trajectory]:
        for name, verdict in self._all():
            for origin, shared, better, worse in preferences(verdict.turns):
                chosen, rejected = self._trajectory(name, [*shared, better], verdict), _plain([*shared, worse])
                if chosen.completed and is_answer(worse[-1]):
                    yield from paired(chosen, _fork(chosen.messages), rejected[_fork(rejected) :], {"origin": origin})

    def _all(self) -> Iterator[tuple[str, Verdict]]:
        for stored in exports.conversations(self.db, self.since):
            verdict = self.privacy.judge(_history(stored))
            if verdict.reason:
                self.left_out[verdict.reason] += 1
            masked = with_text_changed(verdict.turns, self.mask)
            yield self.mask(stored.conversation["name"]), verdict._replace(turns=masked)

    def _trajectory(self, name: str, turns: list[Turn], verdict: Verdict) -> Trajectory:
        messages, requests, last = _plain(turns), [turn[0] for turn in turns], turns[-1][-1]
        offered = dict.fromkeys(chain.from_iterable(each.get("offered", self.usual_tools) for each in requests))
        tools = {tool: self.schemas[tool] for tool in offered if tool in self.schemas}
        for tool in (call["name"] for call in calls_in(messages) if "is_imported" in call):
            (tools[tool],) = openai_tools([ToolSchema(tool, "", _FREE_FORM)])
        agents = [each.get("agent", "") for each in requests]
        return Trajectory(
            id=name,
            time=last["time"],
            model=next((each["model"] for each in reversed(messages) if "model" in each), "unknown"),
            completed=is_answer(last),
            system=system_prompt(self.system_for(agents[-1]), offered),
            tools=list(tools.values()),
            messages=messages,
            agents=agents,
            labels={"had_profile": last["id"] >= verdict.profile_from},
        )


def _history(stored: exports.Stored) -> History:
    source, is_imported = stored.conversation["source"], stored.conversation["caller"] == IMPORTER
    return History(
        [message for row in stored.messages for message in _messages(row, is_imported)],
        stored.spoiled,
        is_briefed=source in _BRIEFED,
        is_untraced=is_imported and (source in _AGENTS or bool(stored.conversation["is_from_export"])),
    )


def _messages(row: sqlite3.Row, is_imported: bool) -> list[Message]:
    message = {"id": row["id"], "role": row["role"], "content": row["text"], "time": row["time"]}
    message |= {"undone": row["undone"], "name": row["author"], **json.loads(row["extra"] or "{}")}
    if message.pop("pictures", None):
        message["content"] = f"{message['content']}\n{_PICTURE}".lstrip()
    if row["role"] != "tool" or row["extra"]:
        return [message]
    if not is_imported:  # a client's own call, which no model made or saw
        return []
    # Of an imported call, this line of text is all that was kept.
    name, _, given = (row["action"] or row["author"] or "tool").partition(" ")
    call = {"id": f"call_{row['id']}", "name": name, "arguments": {"input": given}, "is_imported": True}
    asking = message | {"role": "assistant", "content": "", "tool_calls": [call]}
    return [asking, message | {"name": name, "tool_call_id": call["id"]}]


def _plain(turns: list[Turn]) -> list[Message]:
    """Chat templates want speakers to take turns, and a request with no reply teaches nothing."""
    messages: list[Message] = []
    for role, group in groupby(as_seen(list(chain.from_iterable(turns))), itemgetter("role")):
        if len(run := list(group)) > 1 and role != "tool":
            run = [run[-1] | {"content": "\n\n".join(filter(None, (each["content"] for each in run)))}]
        messages += run
    return messages[:-1] if messages[-1]["role"] == "user" else messages


def _fork(messages: list[Message]) -> int:
    return 1 + max(at for at, message in enumerate(messages) if message["role"] == "user")
