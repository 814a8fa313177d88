"""The commands for batch runs and workers."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable

from herma.server.cli.parsers import AddCommand

MAX_PARALLEL = 200  # each holds a connection, and macOS gives a program 256 files


def add_commands(command: AddCommand) -> None:
    batch = command("batch", "batch:batch", "run each prompt in a workspace of its own; a repeat resumes", remote=True)
    option = batch.add_argument
    option("prompts", help="a file: JSON Lines with a `prompt` each, or one prompt a line")
    option("-o", "--output", metavar="FILE", help="default: NAME.samples.jsonl, beside the prompts")
    option("--samples", type=count_up_to(10_000), default=1, metavar="N", help="for each prompt; default: 1")
    option("--check", default="", metavar="COMMAND", help="its exit code is the reward: 0 gives 1, else 0")
    option("--tools", metavar="NAME,...", help="default: shell and the file tools; `none` for no tools")
    option("--backend", default="", metavar="NAME", help="each item gets a new one like it")
    option("--network", action="store_true", help="let the items reach the network")
    option("-y", "--yes", action="store_true", help="allow a backend that is not isolated")
    option("--model", default="", metavar="PROVIDER/MODEL", help="default: yours")
    option("--max-usd", type=_amount, default=10, metavar="N", help="for the whole batch; default: 10")
    option("--max-tokens", type=count_up_to(10**15), metavar="N", help="for the whole batch")
    option("--max-steps", type=count_up_to(10**6), default=0, metavar="N", help="for one item; default: limits.steps")
    option("--timeout", type=_amount, default=0, metavar="SECONDS", help="for one item; default: 1800")
    at_a_time = count_up_to(MAX_PARALLEL)
    option("--parallel", type=at_a_time, metavar="N", help="items at a time; default: 8, or 64 with workers")
    option("--json", action="store_true", help="print the statistics as JSON")

    worker = command("worker", "worker:worker", "run another Herma's batch items, subagents and jobs", remote=True)
    option = worker.add_argument
    option("--temporal", metavar="HOST:PORT", help="default: the setting workers.temporal")
    option("--slots", type=at_a_time, default=8, metavar="N", help="batch items at a time; default: 8")


def count_up_to(most: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not (text.isdecimal() and 1 <= float(text) <= most):
            raise ArgumentTypeError(f"give a whole number from 1 to {most:,}")
        return int(text)

    return count


def _amount(text: str) -> float:
    if not re.fullmatch(r"\d{0,9}(\.\d+)?", text) or not float(text or 0):
        raise ArgumentTypeError("give a number above 0 and below a billion, such as 2.5")
    return float(text)
