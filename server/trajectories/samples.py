"""Trajectories and pairs from the file that `herma batch` writes."""

import codecs
import hashlib
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any, BinaryIO, Literal

import pydantic
from pydantic import BaseModel, ValidationError

from herma import HermaError
from herma.clients.planner.models.messages import Message
from herma.resources.conversations import with_text_changed
from herma.server.batch.output import lines_of
from herma.server.trajectories.trajectory import Trajectory, paired

HOPELESS_LINES = 100


class _Function(BaseModel):
    name: str
    arguments: pydantic.Json[dict[str, Any]] | dict[str, Any]


class _Call(BaseModel):
    id: str
    function: _Function


class _Message(BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None


class _Schema(BaseModel, extra="allow"):
    name: str


class _Tool(BaseModel):
    type: Literal["function"] = "function"
    function: _Schema


class _Sample(BaseModel):
    id: str | int
    sample: int = 0
    model: str = "unknown"
    timestamp: datetime = pydantic.Field(gt=datetime(1970, 1, 2), lt=datetime(9999, 1, 1))
    completed: bool
    reward: pydantic.FiniteFloat | None = None
    messages: list[_Message]
    tools: list[_Tool] = []


@dataclass
class Samples:
    file: BinaryIO
    mask: Callable[[str], str]
    tell: Callable[[str], None]

    def trajectories(self) -> Iterator[Trajectory]:
        return (trajectory for _, trajectory in self._located() if len(trajectory.messages) > 1)

    def pairs(self) -> Iterator[Trajectory]:
        """Of each prompt, the best sample meets the worst, the second best the second worst, and so on."""
        if not self.file.seekable():
            raise HermaError("Pairs need a file that can be read twice, and not a pipe. Save it first.")
        with closing(sqlite3.connect("")) as index:  # on disk, as a prompt's samples may be far apart
            index.execute("CREATE TABLE samples (prompt, reward, start)")
            index.executemany(
                "INSERT INTO samples VALUES (?, ?, ?)",
                (
                    (_prompt_of(each), each.labels["reward"], start)
                    for start, each in self._located()
                    if each.labels["reward"] is not None and len(each.messages) > 1
                ),
            )
            ranking = "SELECT * FROM samples ORDER BY min(start) OVER (PARTITION BY prompt), reward DESC, start"
            for _, group in groupby(index.execute(ranking), lambda row: row[0]):
                ranked = list(group)
                for (_, high, first), (_, low, second) in zip(ranked, reversed(ranked), strict=True):
                    if high > low:
                        labels = {"origin": "check", "rejected_reward": low}
                        yield from paired(self._at(first), 1, self._at(second).messages[1:], labels)

    def _located(self) -> Iterator[tuple[int, Trajectory]]:
        start, good, bad = 0, 0, 0
        for number, line in lines_of(self.file):
            try:
                if line.removeprefix(codecs.BOM_UTF8).strip():
                    trajectory = self._parsed(line)
                    good += 1
                    yield start, trajectory
            except ValueError as error:
                self.tell(self.mask(f"Skipped line {number}: {error}."))
                if (bad := bad + 1) >= HOPELESS_LINES and not good:
                    break
            start += len(line)
        if bad and not good:
            raise HermaError(f"{self.file.name} holds no sample. Name a file that `herma batch` wrote, in UTF-8.")

    def _at(self, start: int) -> Trajectory:
        self.file.seek(start)
        return self._parsed(self.file.readline())

    def _parsed(self, line: bytes) -> Trajectory:
        try:
            sample = _Sample.model_validate_json(line.removeprefix(codecs.BOM_UTF8))
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(str(step) for step in problem["loc"] if "[" not in str(step))
            raise ValueError(f"`{place}`: {problem['msg']}" if place else problem["msg"]) from None
        messages = with_text_changed(_as_planners(sample.messages), self.mask)
        system = messages.pop(0)["content"] if messages and messages[0]["role"] == "system" else ""
        if messages and messages[0]["role"] != "user":
            raise ValueError("its messages do not start with a request")
        tools = with_text_changed([tool.model_dump() for tool in sample.tools], self.mask)
        labels = {"sample": sample.sample, "reward": sample.reward}
        about = (self.mask(str(sample.id)), sample.timestamp.timestamp(), sample.model, sample.completed)
        return Trajectory(*about, system, tools, messages, labels=labels)


def _as_planners(messages: list[_Message]) -> list[Message]:
    converted: list[Message] = []
    awaited: dict[str | None, str] = {}
    for each in messages:
        message: Message = {"role": each.role, "content": each.content or "", "reasoning": each.reasoning_content}
        if each.role == "tool":
            if each.tool_call_id not in awaited:
                raise ValueError(f"the result {each.tool_call_id!r} follows no call")
            message |= {"tool_call_id": each.tool_call_id, "name": awaited.pop(each.tool_call_id)}
        elif awaited:
            break
        elif each.role == "system" and converted:
            raise ValueError("its system prompt does not come first")
        elif each.tool_calls:
            message["tool_calls"] = [{"id": call.id, **call.function.model_dump()} for call in each.tool_calls]
            awaited = {call.id: call.function.name for call in each.tool_calls}
        converted.append(message)
    if awaited:
        raise ValueError(f"the call {next(iter(awaited))!r} has no result")
    return converted


def _prompt_of(each: Trajectory) -> bytes:
    """Joined files may use one id for two prompts."""
    return hashlib.sha256(repr((each.id, each.system, each.tools, each.messages[0]["content"])).encode()).digest()
