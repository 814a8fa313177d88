"""One lasting bash, which runs a conversation's foreground commands. Its far side is `shell.bash`."""

import asyncio
import re
import shlex
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from herma import HermaError
from herma.tools.backends.base import Process
from herma.tools.execution.control import Control
from herma.tools.execution.stream import (
    LinkLost,
    Sink,
    Stream,
    as_word,
    assignments,
    command_line,
    in_one_read,
    new_mark,
    script,
)

Answer = Callable[[Control, str], Awaitable[None]]
QUICK_SECONDS = 0.02
_MAY_DETACH = re.compile(r"(?<![&<>|])&(?![&>])|\b(nohup|setsid|coproc)\b")


def setup(control: Control, state: str) -> str:
    """The script that turns a new bash into the conversation's shell."""
    paths = assignments(
        __herma_state=f"{control.scratch}/{state}", __herma_start=control.folder, __herma_running=control.running
    )
    # The saved functions come first, so that Herma's own are today's. The saved aliases must not rewrite those.
    restore = '__herma_own=$(declare -f); source "$__herma_state" 2>/dev/null'
    restore += '; shopt -u expand_aliases; eval "$__herma_own"; shopt -s expand_aliases'
    return f"{paths}\n{script('shell.bash')}\nif [[ -s $__herma_state ]]; then {restore}; fi"


class Shell:
    def __init__(self, process: Process, control: Control) -> None:
        self.control = control
        self._stream = Stream(process, control.backend)
        self._id = new_mark()
        self._running = control.running
        self._jobs: set[str] = set()
        self._needs_new_pipe = True

    async def start(self, state: str) -> None:
        """From here on, this shell alone saves the conversation's state."""
        # The outer bash outlives the inner one, to report an end that the inner one cannot: `exec`, or a kill.
        outer = 'exec 217>&1 >/dev/null 2>&1; "$BASH" --noprofile --norc; code=$?; sleep 0.1'
        outer += f"; echo '</{self._id}>' $code gone >&217; exit"
        claim = f"__herma_id={self._id}; echo {self._id} >{shlex.quote(f'{self.control.scratch}/{state}.owner')}"
        on_exit = "trap '__herma_status=$?; __herma_end gone' EXIT"
        await self._stream.send(f"{outer}\n{claim}\n{in_one_read(setup(self.control, state))}\n{on_exit}")

    async def is_alive(self) -> bool:
        if self._running != self.control.running:  # its watchdog went with the link before
            await self.close()
        return await self._stream.is_alive()

    async def run(self, command: str, sink: Sink, note: Callable[[str], None], answer: Answer | None) -> int:
        """Returns when the command does, even if a child of it still holds its output open."""
        mark, started = f"{self._id}{new_mark()}", time.monotonic()
        preparation, word = as_word(command)
        lines = [
            preparation,
            "__herma_new_pipe" if self._needs_new_pipe else "",
            "builtin trap '__herma_status=$?; [[ $- != *e* ]] || exit $__herma_status' ERR",
            f"{command_line('__herma_begin', mark, *self._jobs)}; __herma_mark={self._id}"
            f"; builtin eval -- {word} </dev/null >&218 2>&1 217>&-",
            "__herma_status=$?; builtin trap - DEBUG ERR RETURN; __herma_end stays",
        ]
        beginning = asyncio.create_task(self._begin("\n".join(lines), mark))
        try:
            note((await asyncio.shield(beginning))[1])
            # The same mark is followed by a script's call, which is a JSON list, or by the command's end.
            while (said := await self._stream.until(f"</{self._id}>", sink)).startswith("[") and answer:
                await answer(self.control, said)
            code, fate, *jobs = said.split()
        except LinkLost as error:
            await self.close()
            raise LinkLost(
                f"{error} The command may have run in part. One in the `background` outlives that."
            ) from None
        except BaseException:
            with suppress(HermaError, TimeoutError):
                pid, _ = await asyncio.wait_for(beginning, 10)
                await self.control.request("end_command", pid, mark, *self._jobs)
            await self.close()
            raise
        self._jobs.update(jobs)
        # A new pipe costs a few processes, so it is spared after a plain command that was quick or left none behind.
        may_have_left = fate != "alone" and time.monotonic() > started + QUICK_SECONDS
        self._needs_new_pipe = bool(jobs or _MAY_DETACH.search(command) or may_have_left)
        if fate == "gone":
            await self.close()
        elif self._needs_new_pipe:
            self._needs_new_pipe = False
            with suppress(LinkLost):
                await self._stream.send("__herma_new_pipe")
        return int(code)

    async def close(self) -> None:
        """Let the shell end. What it started with `&` goes on."""
        await self._stream.close()

    async def _begin(self, lines: str, mark: str) -> tuple[str, str]:
        await self._stream.send(lines)
        pid, _, note = (await self._stream.until(f"<{mark}>")).partition(" ")
        return pid, note
