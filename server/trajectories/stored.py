"""Trajectories and pairs from the owner's conversations."""

import json
import math
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, pairwise, takewhile
from operator import itemgetter
from typing import Literal

from herma.clients.planner.models.messages import Message, ToolSchema
from herma.clients.planner.prompt import system_prompt
from herma.resources import exports
from herma.resources.imports import IMPORTER
from herma.server.importers.sessions import SESSIONS
from herma.server.trajectories import privacy
from herma.server.trajectories.messages import Json, as_seen, openai_tools
from herma.server.trajectories.preferences import PAUSE_SECONDS, Turn, is_answer, preferences
from herma.server.trajectories.trajectory import Trajectory, calls_in, paired

_PICTURE = "[A picture is left out.]"
_FREE_FORM = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_BRIEFED = ("subagent", "cron")  # a model wrote a subagent's goal, and perhaps a job's
_AGENTS = ("hermes", "cron", *SESSIONS)


@dataclass
class Conversations:
    db: sqlite3.Connection
    since: float
    mask: Callable[[str], str]
    memory: Literal["kept", "hinted", "left out"]
    """A model that had the profile may hint at it in words that no check can tell from an ordinary reply."""
    system_for: Callable[[str], str]
    """The persona and role of an agent."""
    schemas: dict[str, Json]
    usual_tools: list[str]
    # How many conversations were left out, in whole or in part, for each reason.
    with_forgotten: int = 0
    with_memory: int = 0
    with_profile: int = 0

    def trajectories(self) -> Iterator[Trajectory]:
        for name, turns in self._all():
            live = [turn for turn in turns if not turn[0]["undone"]]
            if any(len(turn) > 1 for turn in live) and (found := self._trajectory(name, live)).messages:
                yield found

    def pairs(self) -> Iterator[Trajectory]:
        for name, turns in self._all():
            for origin, shared, better, worse in preferences(turns):
                chosen, rejected = self._trajectory(name, [*shared, better]), _plain([*shared, worse])
                if chosen.completed and is_answer(worse[-1]):
                    yield from paired(chosen, _fork(chosen.messages), rejected[_fork(rejected) :], {"origin": origin})

    def _all(self) -> Iterator[tuple[str, list[Turn]]]:
        for conversation, rows in exports.conversations(self.db, self.since):
            messages, forgotten = list[Message](), set[int]()
            for sitting in _sittings(rows):
                said = [each for row in sitting for each in _messages(row, conversation["caller"] == IMPORTER)]
                messages += said
                if privacy.shows_forgetting(said) or _has_lost_a_message(sitting):
                    forgotten.update(row["id"] for row in sitting)
            self.with_forgotten += bool(forgotten)
            starts = [at for at, message in enumerate(messages) if message["role"] == "user"]
            turns = [messages[at:following] for at, following in pairwise([*starts, len(messages)])]
            if self.memory == "kept":
                turns = [turn for turn in turns if turn[0]["id"] not in forgotten]
                if _is_untraced(conversation):
                    turns = [[turn[0] | {"recalled": []}, *turn[1:]] for turn in turns]  # it may have had a profile
            elif conversation["source"] in _BRIEFED or _is_untraced(conversation):
                self.with_memory += 1
                continue
            else:
                turns = self._before_memory(turns, messages, forgotten)
            yield self.mask(conversation["name"]), privacy.with_text_changed(turns, self.mask)

    def _before_memory(self, turns: list[Turn], messages: list[Message], forgotten: set[int]) -> list[Turn]:
        """A model can retell in any later turn what it once had."""
        drawing = chain(privacy.echoes(messages), filter(privacy.brings_memory, messages))
        end = min([*forgotten, *(message["id"] for message in drawing)], default=math.inf)
        self.with_memory += end < math.inf and end not in forgotten
        turns = [turn for turn in turns if turn[-1]["id"] < end]
        if self.memory == "left out":
            without = list(takewhile(lambda turn: "recalled" not in turn[0], turns))
            self.with_profile += len(without) < len(turns)
            turns = without
        if any("profile" in message for message in messages):
            turns = [list(map(privacy.without_profile, turn)) for turn in turns]
        return turns

    def _trajectory(self, name: str, turns: list[Turn]) -> Trajectory:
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
            labels={"had_profile": any("recalled" in each for each in requests)},
        )


def _is_untraced(conversation: sqlite3.Row) -> bool:
    """Whether an agent may have had memory in it, of which an import keeps neither the profile nor the calls."""
    return conversation["caller"] == IMPORTER and (conversation["source"] in _AGENTS or conversation["is_from_export"])


def _sittings(rows: list[sqlite3.Row]) -> Iterator[list[sqlite3.Row]]:
    """Each but the first starts with a request after a long pause."""
    starts = [
        at
        for at, (before, row) in enumerate(pairwise(rows), 1)
        if row["role"] == "user" and row["time"] - before["time"] > PAUSE_SECONDS
    ]
    return (rows[at:end] for at, end in pairwise([0, *starts, len(rows)]))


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


def _has_lost_a_message(rows: list[sqlite3.Row]) -> bool:
    """Whether something answers a message that is gone. The planner never speaks first, nor twice in a row."""
    roles = ["assistant", *(row["role"] if row["extra"] else "" for row in rows)]
    is_unasked = any(before == after == "assistant" for before, after in pairwise(roles))
    return is_unasked or any(row["follows_forgotten"] and row["role"] != "user" for row in rows)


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
