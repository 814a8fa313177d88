"""`herma export trajectories`. This process does the reading, so that the daemon goes on as if nothing happened."""

import asyncio
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from functools import cache, partial
from zoneinfo import ZoneInfo

from herma import HermaError
from herma.clients.planner.models.messages import ToolSchema
from herma.resources import exports
from herma.resources.conversations import with_text_changed
from herma.resources.search.dates import parse_bounds
from herma.server.agents.roster import HERMA, Roster, handle
from herma.server.config import Settings
from herma.server.context import persona
from herma.server.dial import dial
from herma.server.home import Home
from herma.server.trajectories import formats
from herma.server.trajectories.compression import Compressor, load_counter
from herma.server.trajectories.messages import openai_tools
from herma.server.trajectories.privacy import Privacy, Reason
from herma.server.trajectories.samples import Samples
from herma.server.trajectories.stored import StoredTrajectories
from herma.server.trajectories.trajectory import Trajectory, calls_in, tool_behind

_tell = partial(print, file=sys.stderr)
_REASONS = {
    Reason.FORGOTTEN: "held something that you forgot",
    Reason.MEMORY: "may have drawn on your memory (--with-memory keeps them)",
    Reason.PROFILE: "had your profile or SOUL.md, as every chat does once there is one (--with-hints keeps more)",
}


def export(arguments: Namespace) -> None:
    settings = Settings(Home())
    zone = settings.current().timezone
    now = datetime.now().astimezone(ZoneInfo(zone) if zone else None)
    after, before = parse_bounds(arguments.after, arguments.before, now)
    if bool(arguments.max_tokens) != bool(arguments.tokenizer):
        raise HermaError("--max-tokens and --tokenizer go together: `--max-tokens 8192 --tokenizer Qwen/Qwen3-8B`.")

    counts, left_out = Counter[str](), Counter[Reason]()
    found = _stored(arguments, settings, after, left_out) if arguments.file is None else _samples(arguments, settings)

    def passing(trajectories: Iterator[Trajectory]) -> Iterator[Trajectory]:
        for each in trajectories:
            if after <= each.time < before and _is_wanted(each, arguments):
                counts["had_profile"] += each.labels.get("had_profile", False)
                yield each
            else:
                counts["filtered"] += 1

    found = passing(found)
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
    if left_out:
        _tell("Conversations left out in whole or in part, each under its first reason:")
        _tell(*(f"  {count:,} {_REASONS[reason]}" for reason, count in sorted(left_out.items())), sep="\n")
        _tell("For data to share, use `herma batch`.")
    if counts["had_profile"] and arguments.memory == "hinted":
        _tell("In lines marked had_profile, a reply may hint at your profile or SOUL.md.")
    if counts["filtered"]:
        _tell(f"Lines that did not pass your filters: {counts['filtered']:,}.")
    elif arguments.format == "dpo" and not (written or left_out):
        _tell(
            "A pair needs a retry or a correction, or samples that `herma batch --samples N --check` rated unequally."
        )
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


def _stored(arguments: Namespace, settings: Settings, since: float, left_out: Counter[Reason]) -> Iterator[Trajectory]:
    soul = persona(settings.home.path) if arguments.memory == "kept" else ""

    @cache
    def system_for(name: str) -> str:
        agent = Roster(settings).all().get(handle(name)) if name else None
        return settings.mask(f"{soul}\n\n{agent.role if agent else ''}".strip())

    known = with_text_changed(asyncio.run(dial("cli").call("planner_schemas", {})), settings.mask)
    schemas = {tool["function"]["name"]: tool for tool in openai_tools(ToolSchema(**each) for each in known["schemas"])}
    with exports.reading(settings.home.database) as db:
        privacy = Privacy(arguments.memory, settings.home.path)
        stored = StoredTrajectories(db, since, settings.mask, privacy, system_for, schemas, known["usual"], left_out)
        yield from stored.pairs() if arguments.format == "dpo" else stored.trajectories()
