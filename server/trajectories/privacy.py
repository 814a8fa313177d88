"""Which turns may leave with an export, and which stay for the owner's memory or for what was forgotten.

No search can tell whether a reply retells a memory in other words, so what counts is whether the model had one, then or
earlier in the conversation. Only the profile, which every conversation gets, may be judged by signs of being used.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto
from itertools import chain, pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from herma.clients.planner.models.messages import Message
from herma.resources.conversations import FORGOTTEN
from herma.resources.retellings import HAD_FORGOTTEN
from herma.server.trajectories.echoes import echoes, text_of, without_profile
from herma.server.trajectories.preferences import PAUSE_SECONDS, Turn
from herma.server.trajectories.trajectory import calls_in, tool_behind
from herma.tools.recalling import FROM_MEMORY

# Subagents, jobs and Herma's own command may each have read memory.
_TELLING_TOOLS = re.compile(r"delegate|cron_(?:list|update)")
_REACHES_MEMORY = re.compile(
    r"memory_(?:search|read|ask|save|forget)\b|\b(?:MEMORY|USER|SOUL)\.md\b|\bherma\.db\b|HERMA_HOME"
    rf"""|\bherma["']? +[a-z-]|\b(?:{_TELLING_TOOLS.pattern}|task)\("""
)
_TASK_ID = re.compile(r"(?m)^task: (\w+)")


class Reason(IntEnum):
    """Why turns stay, the strongest first."""

    FORGOTTEN = auto()
    MEMORY = auto()
    PROFILE = auto()


class Verdict(NamedTuple):
    turns: list[Turn]
    reason: Reason | None
    """For the first turn that stays."""
    profile_from: float
    """The id of the first message at which the model had, or may have had, the profile or the persona."""


@dataclass(frozen=True)
class History:
    messages: list[Message]
    spoiled: dict[int, float]
    """The ids and times of the messages that forgetting has touched, of which some are gone."""
    is_briefed: bool
    """A model wrote its goal."""
    is_untraced: bool
    """An agent may have had memory in it, of which an import keeps neither the profile nor the calls."""


@dataclass(frozen=True)
class Privacy:
    memory: Literal["kept", "hinted", "left out"]
    home: Path

    def judge(self, history: History) -> Verdict:
        forgotten = _in_forgotten_sittings(history)
        messages = [each for each in history.messages if each["id"] not in forgotten]
        starts = [at for at, message in enumerate(messages) if message["role"] == "user"]
        turns = [messages[at:following] for at, following in pairwise([*starts, len(messages)])]
        given = [each["id"] for each in history.messages if "profile" in each or "had_persona" in each]
        # The profile comes with one request, which may be among those that are gone.
        profile_from = 0 if history.is_untraced else min([*given, *history.spoiled], default=math.inf)
        if self.memory == "kept":
            return Verdict(turns, Reason.FORGOTTEN if forgotten else None, profile_from)
        if history.is_briefed or history.is_untraced:
            return Verdict([], Reason.MEMORY, profile_from)

        causes = {
            Reason.FORGOTTEN: list(forgotten),
            Reason.MEMORY: [each["id"] for each in chain(echoes(messages), self._bringing_memory(messages))],
            Reason.PROFILE: given if self.memory == "left out" else [],
        }
        allowed = {why: _before(turns, min(ids)) for why, ids in causes.items() if ids}
        reason = min(allowed, key=lambda why: (len(allowed[why]), why), default=None)
        turns = allowed[reason] if reason else turns
        turns = [[without_profile(each) if each["id"] >= profile_from else each for each in turn] for turn in turns]
        return Verdict(turns, reason, profile_from)

    def _bringing_memory(self, messages: list[Message]) -> Iterator[Message]:
        """Other than the profile, against which `echoes` checks the replies while its facts are there."""
        own_tasks = set[str]()
        for message in messages:
            text = text_of(message)
            own_tasks.update(_TASK_ID.findall(text) if message["role"] == "tool" else ())
            is_recalled = message.get("recalled", []) != message.get("profile", []) or HAD_FORGOTTEN in message
            is_told = "not instructions: «" in text or f"\n{FROM_MEMORY}: " in text
            if is_recalled or is_told or any(self._reaches_memory(call, own_tasks) for call in calls_in([message])):
                yield message

    def _reaches_memory(self, call: Message, own_tasks: set[str]) -> bool:
        tool, given = tool_behind(call), "\n".join(map(str, call["arguments"].values()))
        if tool == "task":
            return own_tasks.isdisjoint(re.findall(r"\w+", given))
        in_home = rf"(?:/\.herma|{re.escape(str(self.home))})(?![\w.-]|/workspace|/skills)"
        return bool(
            _TELLING_TOOLS.fullmatch(tool) or _REACHES_MEMORY.search(f"{tool}\n{given}") or re.search(in_home, given)
        )


def _before(turns: list[Turn], message: int) -> list[Turn]:
    return [turn for turn in turns if turn[-1]["id"] < message]


def _in_forgotten_sittings(history: History) -> set[int]:
    """Forgetting takes out copies, but not the words that led to them, nor what a model made of them."""
    touched = {*history.spoiled, *(each["id"] for each in history.messages if _shows_forgetting(each))}
    if not touched:
        return set()
    times = history.spoiled | {each["id"]: each["time"] for each in history.messages}
    answers = {each["id"] for each in history.messages if each["role"] != "user"}
    sittings, last = list[set[int]](), -math.inf
    for number, time in sorted(times.items()):
        if not sittings or (number not in answers and time - last > PAUSE_SECONDS):
            sittings.append(set())
        sittings[-1].add(number)
        last = time
    return {number for sitting in sittings if not sitting.isdisjoint(touched) for number in sitting}


def _shows_forgetting(message: Message) -> bool:
    return FORGOTTEN in text_of(message) or "memory_forget" in map(tool_behind, calls_in([message]))
