"""`herma export trajectories`. This process does the reading, so that the daemon goes on as if nothing happened."""

import asyncio
import math
import sys
from argparse import Namespace
from collections.abc import Iterator
from datetime import datetime
from functools import cache, partial
from zoneinfo import ZoneInfo

from herma import HermaError
from herma.clients.planner.models.messages import ToolSchema
from herma.resources import exports
from herma.resources.search.dates import parse_start
from herma.server.agents.roster import HERMA, Roster, handle
from herma.server.config import Settings
from herma.server.context import persona
from herma.server.dial import dial
from herma.server.home import Home
from herma.server.trajectories import formats
from herma.server.trajectories.compression import Compressor, load_counter
from herma.server.trajectories.messages import openai_tools
from herma.server.trajectories.privacy import with_text_changed
from herma.server.trajectories.samples import Samples
from herma.server.trajectories.stored import Conversations
from herma.server.trajectories.trajectory import Trajectory, calls_in, tool_behind

_tell = partial(print, file=sys.stderr)


def export(arguments: Namespace) -> None:
    settings = Settings(Home())
    zone = settings.current().timezone
    now = datetime.now().astimezone(ZoneInfo(zone) if zone else None)
    after = parse_start(arguments.after, now) if arguments.after else -math.inf
    before = parse_start(arguments.before, now) if arguments.before else math.inf
    if after >= before:
        raise HermaError("--after must be earlier than --before.")
    if bool(arguments.max_tokens) != bool(arguments.tokenizer):
        raise HermaError("--max-tokens and --tokenizer go together: `--max-tokens 8192 --tokenizer Qwen/Qwen3-8B`.")

    found = _stored(arguments, settings, after) if arguments.file is None else _samples(arguments, settings)
    found = (each for each in found if after <= each.time < before and _is_wanted(each, arguments))
    if arguments.max_tokens:
        found = Compressor(load_counter(arguments.tokenizer), arguments.max_tokens).fitted(found, _tell)
    written = 0
    try:
        for line in formats.lines(found, arguments.format, has_object_arguments=arguments.object_arguments):
            sys.stdout.buffer.write(line)
            written += 1
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise HermaError(f"The export is not whole: {error.strerror}.") from error
    _tell(f"{'Pairs' if arguments.format == 'dpo' else 'Trajectories'} written: {written:,}.")


def _is_wanted(trajectory: Trajectory, arguments: Namespace) -> bool:
    agents = {handle(name or HERMA) for name in trajectory.agents}
    tools = set(map(tool_behind, calls_in(trajectory.messages + trajectory.chosen)))
    return (
        arguments.outcome in (None, "completed" if trajectory.has_succeeded else "failed")
        and not (arguments.agent and agents.isdisjoint(map(handle, arguments.agent)))
        and not (arguments.tool and tools.isdisjoint(arguments.tool))
    )


def _samples(arguments: Namespace, settings: Settings) -> Iterator[Trajectory]:
    try:
        with open("/dev/stdin" if arguments.file == "-" else arguments.file, "rb") as file:
            samples = Samples(file, settings.mask, _tell)
            yield from samples.pairs() if arguments.format == "dpo" else samples.trajectories()
    except OSError as error:
        raise HermaError(f"Cannot read {arguments.file}: {error.strerror}.") from error


def _stored(arguments: Namespace, settings: Settings, since: float) -> Iterator[Trajectory]:
    soul = persona(settings.home.path) if arguments.memory == "kept" else ""

    @cache
    def system_for(name: str) -> str:
        agent = Roster(settings).all().get(handle(name)) if name else None
        return settings.mask(f"{soul}\n\n{agent.role if agent else ''}".strip())

    known = with_text_changed(asyncio.run(dial("cli").call("planner_schemas", {})), settings.mask)
    schemas = {tool["function"]["name"]: tool for tool in openai_tools(ToolSchema(**each) for each in known["schemas"])}
    with exports.reading(settings.home.database) as db:
        stored = Conversations(db, since, settings.mask, arguments.memory, system_for, schemas, known["usual"])
        had_profile = 0
        for each in stored.pairs() if arguments.format == "dpo" else stored.trajectories():
            had_profile += each.labels["had_profile"]
            yield each
    if had_profile and arguments.memory != "kept":
        _tell("In lines marked had_profile, a reply may hint at your profile.")
    left_out = "Conversations left out in whole or in part, as"
    if stored.with_forgotten:
        _tell(f"{left_out} something in them was forgotten: {stored.with_forgotten:,}.")
    if stored.with_memory:
        _tell(f"{left_out} the model may have retold your memory: {stored.with_memory:,}. --with-memory keeps them.")
        if arguments.memory == "left out":
            _tell("--with-hints keeps those that only had your profile. For data to share, use `herma batch`.")
