"""`herma batch`: sends the daemon a few items at a time, and writes each record as it comes back."""

import asyncio
import json
import os
import secrets
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from herma import HermaError
from herma.clients.link import Json
from herma.clients.tables import table
from herma.clients.terminal.text import harmless
from herma.server.batch.output import Output, Totals, opened
from herma.server.batch.prompts import Prompt, read_prompts
from herma.server.dial import dial

NAMED_BAD_LINES = 1000
MAX_FAILURES_IN_A_ROW = 16
SHOWN_SECONDS, LOGGED_SECONDS = 0.25, 10
_RESUME = "What is finished is kept, and the next run does the rest."


def batch(arguments: Namespace) -> int:
    prompts = Path(arguments.prompts).absolute()
    path = Path(arguments.output or prompts.with_name(f"{prompts.stem}.samples.jsonl")).absolute()
    bad_lines = 0

    def on_bad_line(number: int, why: str) -> None:
        nonlocal bad_lines
        bad_lines += 1
        if bad_lines <= NAMED_BAD_LINES:
            _say(f"Line {number} is left out: {why}." + " Any more are only counted." * (bad_lines == NAMED_BAD_LINES))

    try:
        if not (unused := {prompt.unused for prompt in read_prompts(prompts, on_bad_line)}):
            raise HermaError(f"{prompts} has no prompt to run.")
        if keys := max(unused, key=len):
            _say(f"Only 'prompt', 'id' and 'check' are read, and not {keys[:200]}.")
        with opened(path) as output:
            if earlier := output.totals.samples:
                _say(f"Resuming after the {earlier:,} samples in {path.name}. For a new run, give another --output.")
            run = _Run(arguments, prompts, output)
            try:
                asyncio.run(run.through())
            finally:
                counts = {"left": run.left, "bad_lines": bad_lines, "output": str(path)}
                print(json.dumps(vars(output.totals) | counts) if arguments.json else _report(output.totals, counts))
    except OSError as error:
        raise HermaError(f"Cannot use {error.filename or path}: {error.strerror}.") from error
    if run.left and (run.stopped_by or run.unanswered):
        raise HermaError(f"{run.stopped_by or f'{run.unanswered:,} of the samples got no answer.'} {_RESUME}")
    return int(bad_lines > 0)


class _Run:
    def __init__(self, arguments: Namespace, prompts: Path, output: Output) -> None:
        self._arguments = arguments
        self._prompts = prompts
        self._output = output
        self._link = dial("batch", arguments.url, arguments.token)
        self._failures_in_a_row = 0
        self._has_warned = False
        self.left = sum(1 for _ in self._waiting())
        self.stopped_by, self.unanswered = "", 0
        tools = arguments.tools and [name for name in arguments.tools.replace(",", " ").split() if name != "none"]
        self._terms = {name: getattr(arguments, name) for name in ("model", "max_steps", "max_tokens", "max_usd")}
        self._terms |= {"run": secrets.token_hex(8), "tools": [] if tools == "" else tools}
        spent = output.totals
        self._terms |= {"spent_tokens": spent.tokens, "spent_usd": spent.usd, "assumed_usd": spent.assumed_usd}

    async def through(self) -> None:
        if not self.left:
            return
        room = await self._link.call("batch_room")
        if room["on_workers"]:
            _say("The items go to the workers, and wait while none is free.")
        lanes = range(self._arguments.parallel or room["parallel"])
        waiting, showing = self._waiting(), asyncio.create_task(self._show_progress())
        try:
            await asyncio.gather(*(self._work_off(waiting, lane) for lane in lanes))
        finally:
            showing.cancel()
            _show("")

    def _waiting(self) -> Iterator[tuple[Prompt, int]]:
        for prompt in read_prompts(self._prompts):
            for sample in range(self._arguments.samples):
                if (prompt.id, sample) not in self._output.earlier:
                    yield prompt, sample
                elif self._output.earlier[prompt.id, sample] not in (None, prompt.digest(self._arguments.check)):
                    raise HermaError(f"The prompt {prompt.id!r} or its check has changed. Give another --output.")

    async def _work_off(self, waiting: Iterator[tuple[Prompt, int]], lane: int) -> None:
        """After a failure that every item would meet, those under way may still end, and no more start."""
        await asyncio.sleep(lane * 0.005)  # hundreds of requests at once would hold the daemon up
        while not self.stopped_by and (due := next(waiting, None)):
            try:
                await self._run(*due)
            except HermaError as error:
                self.stopped_by = self.stopped_by or str(error)

    async def _run(self, prompt: Prompt, sample: int) -> None:
        arguments = self._arguments
        item = {name: getattr(arguments, name) for name in ("backend", "network", "timeout")}
        item |= {"id": prompt.id, "prompt": prompt.text, "check": prompt.check or arguments.check}
        item["hidden"] = [str(self._prompts), str(self._output.path)]
        result = await self._link.call("batch_item", {"item": item, "terms": self._terms}, yes=arguments.yes)
        if "record" in result:
            record = {"id": prompt.id, "sample": sample, "digest": prompt.digest(arguments.check), **result["record"]}
            self._output.add(record)
            self._warn_of_check(record)
            self.left, self._failures_in_a_row = max(self.left - 1, 0), 0  # lines may be added meanwhile
            return
        _say(f"Sample {sample} of {prompt.id} is left for the next run. {result['failed']}")
        self.unanswered += 1
        self._failures_in_a_row += result["is_lasting"]
        if self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            raise HermaError(f"{MAX_FAILURES_IN_A_ROW} samples in a row got no answer. {result['failed']}")

    def _warn_of_check(self, record: Json) -> None:
        """Once, while a mistake in the command has cost little."""
        if record["reward"] == 0 and (said := record["check"].strip()) and not self._has_warned:
            self._has_warned = True
            _say(f"The check of {record['id']} failed, and ended with: {said.splitlines()[-1][-200:]}")

    async def _show_progress(self) -> None:
        totals, start, at_first = self._output.totals, time.monotonic(), self.left
        while True:
            await asyncio.sleep(SHOWN_SECONDS if os.isatty(2) else LOGGED_SECONDS)
            line = f"{totals.samples:,} of {totals.samples + self.left:,} done, {_spending(totals)}"
            if done := at_first - self.left:
                line += f", about {(time.monotonic() - start) / done * self.left / 60:,.0f} min to go"
            (_show if os.isatty(2) else _say)(line)


def _report(totals: Totals, counts: Json) -> str:
    lines = [f"Samples: {totals.samples:,} in {counts['output']}; {counts['left']:,} left to run"]
    if counts["bad_lines"]:
        lines.append(f"Bad lines: {counts['bad_lines']:,}")
    if totals.samples:
        lines.append(f"Completed: {totals.completed:,} ({totals.completed / totals.samples:.0%})")
        if checked := totals.checked:
            mean = f"mean reward {totals.reward / checked:.2f}"
            lines.append(f"Passed the check: {totals.passed:,} of {checked:,} ({totals.passed / checked:.0%}), {mean}")
        lines.append(f"Spent: {_spending(totals)}")
    if rows := [[name, f"{count:,}", f"{totals.failed_calls[name]:,}"] for name, count in totals.calls.most_common()]:
        lines += ["", harmless(table(["tool", "calls", "failed"], rows))]
    return "\n".join(lines)


def _spending(totals: Totals) -> str:
    return f"{totals.tokens:,} tokens" + (f", ${totals.usd:,.4f}" if totals.usd else "")


def _say(line: str) -> None:
    _show("")
    print(harmless(line), file=sys.stderr, flush=True)


def _show(line: str) -> None:
    """On a terminal, in place of the line shown before."""
    if os.isatty(2):
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
