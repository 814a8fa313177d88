"""Running a command as a task: in the conversation's shell, or in the background, where it outlives the daemon."""

import asyncio
import codecs
import math
import re
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from herma import HermaError
from herma.resources.caller import Caller
from herma.resources.output import MAX_KEPT_BYTES, Output
from herma.resources.tasks import Task, Tasks
from herma.tools.backends.base import Wish, digest
from herma.tools.execution.control import Control
from herma.tools.execution.machines import Machine, Machines
from herma.tools.execution.shell import Answer, Shell, setup
from herma.tools.execution.stream import LinkLost, as_word

TIMED_OUT = 124
MAX_AT_ONCE = 256
QUEUE_SECONDS, TOGETHER_SECONDS, STAGE_SECONDS = 0.2, 0.2, 40
_SETS_STAGE = re.compile(r"(?:^|[;&\n])[ \t]*(?:cd|pushd|popd|export|source|unset|\.)\s")
_WANTS_TERMINAL = re.compile(r"terminal prompts disabled|a terminal is required|is not a TTY|/dev/tty'?: No such dev")
PROGRESS_SECONDS = 0.05
PROGRESS_BYTES = 2000
POLLED_BYTES = 2**21
POLLS_A_SECOND = 30  # of all quiet commands together, since the file tools wait behind them
FIRST_POLL_SECONDS, LAST_POLL_SECONDS, LAST_RETRY_SECONDS = 0.02, 0.5, 15


@dataclass(frozen=True)
class Command:
    text: str
    machine: Machine
    wish: Wish
    timeout: float | None
    answer: Answer | None = None
    """For a script's calls."""

    @property
    def sets_stage(self) -> bool:
        """Whether later commands are likely to rely on it, as they do on `cd`."""
        return not self.answer and bool(_SETS_STAGE.search(self.text))


class _Queue(asyncio.Lock):
    taken_at = stage_set_at = -math.inf


class Commands:
    def __init__(self, machines: Machines, tasks: Tasks) -> None:
        self._machines = machines
        self._tasks = tasks
        self._queues: WeakValueDictionary[str, _Queue] = WeakValueDictionary()
        self._newest: WeakValueDictionary[str, Shell] = WeakValueDictionary()

    def start(self, caller: Caller, command: Command, *, background: bool) -> Task:
        """A background task has `send_input` once its command is under way."""
        command.machine.commands = {each for each in command.machine.commands if each in self._tasks.live}
        if len(command.machine.commands) >= MAX_AT_ONCE:
            raise HermaError(f"A backend runs {MAX_AT_ONCE} commands at once. Cancel some: herma://tasks lists them.")
        command.machine.require_ready(command.wish)
        state = command.machine.state_prefix + digest(caller.name, caller.conversation)
        work = partial(self._start_job if background else self._run_in_shell, command, state)
        task = self._tasks.start(caller, "command", command.text, work)
        command.machine.commands.add(task.id)
        task.stream = Output(self._tasks.output_path(task), self._tasks.mask)
        return task

    async def reattach(self) -> None:
        """Follow the background commands that the last daemon left running."""
        for task in await self._tasks.detached():
            self._tasks.resume(task, self._follow_job)
            task.stream = Output(self._tasks.output_path(task), self._tasks.mask)
            task.stream.spool()

    async def _run_in_shell(self, command: Command, state: str, task: Task) -> None:
        machine, progress = command.machine, _Progress(task)
        async with machine.using(command.wish, progress.say) as control:
            with ExitStack() as cleanup:
                cleanup.callback(progress.show)
                await self._queue_up(command, state, cleanup)
                shell = await self._shell_for(command, control, state)
                try:
                    async with asyncio.timeout(command.timeout):
                        note = partial(_add_note, task)
                        task.exit_code = await shell.run(command.text, progress.add, note, command.answer)
                except TimeoutError:
                    _note_timeout(task, command.timeout or 0)
                if self._newest.get(state) is shell:
                    await machine.park(state, shell)
                else:
                    await shell.close()
                    if command.sets_stage:
                        _add_note(task, "Later commands took over the shell, so its folder and variables did not last.")
        _explain(task, machine, command.wish, command.text)

    async def _queue_up(self, command: Command, state: str, cleanup: ExitStack) -> None:
        """Wait for a quick command. For a slow one, only if it was sent along and sets the stage."""
        queue, now = self._queues.setdefault(state, _Queue()), time.monotonic()
        is_staged = queue.locked() and now < queue.stage_set_at + TOGETHER_SECONDS
        if queue.locked() and not is_staged and now > queue.taken_at + QUEUE_SECONDS:
            return
        if command.sets_stage:
            queue.stage_set_at = now
        with suppress(TimeoutError):
            async with asyncio.timeout(STAGE_SECONDS if is_staged else QUEUE_SECONDS):
                await queue.acquire()
            queue.taken_at = time.monotonic()
            cleanup.callback(queue.release)

    async def _shell_for(self, command: Command, control: Control, state: str) -> Shell:
        """The conversation's shell or, if that is busy, dead or in another place, one rebuilt from its state."""
        if shell := command.machine.parked.pop(state, None):
            if shell.control is control and await shell.is_alive():
                return shell
            await shell.close()
        self._newest[state] = shell = Shell(await control.start_bash(), control)
        await shell.start(state)
        return shell

    async def _start_job(self, command: Command, state: str, task: Task) -> None:
        wish = command.wish
        async with command.machine.using(wish, _Progress(task).say) as control:
            with ExitStack() as cleanup:
                await self._queue_up(command, state, cleanup)
            task.resume = {"backend": command.machine.backend.name, "timeout": command.timeout, "room": control.room}
            task.resume |= {"project": str(wish.project), "env": dict(wish.env), "network": wish.network}
            await self._tasks.store(task)
            preparation, word = as_word(command.text)
            run = f"{setup(control, state)}\n{preparation}\n__herma_enter 2>&-\nbuiltin eval -- {word}\n"
            await self._follow_job(task, script=run.encode(errors="surrogateescape"))

    async def _follow_job(self, task: Task, script: bytes | None = None) -> None:
        assert task.resume
        machine, timeout = self._machines.get(task.resume["backend"]), task.resume["timeout"]
        wish = Wish(Path(task.resume["project"]), task.resume["env"], task.resume["network"], task.resume["room"])
        machine.commands.add(task.id)
        with machine.kept_awake():  # also while it cannot be reached
            job = _Job(task, machine, wish)
            try:
                await job.see_through(script, timeout)
            except asyncio.CancelledError:
                if self._tasks.is_closing:
                    (machine.successor or machine).has_jobs = True
                else:
                    await job.abandon()
                raise
        _explain(task, machine, wish)


class _Job:
    def __init__(self, task: Task, machine: Machine, wish: Wish) -> None:
        self._task = task
        self._machine = machine
        self._wish = wish
        self._progress = _Progress(task)
        self._offset = 0

    async def see_through(self, script: bytes | None, timeout: float | None) -> None:
        task = self._task
        if script:
            with suppress(LinkLost):  # it may have started, which following it will show
                # A little more than Herma keeps, so that the task says that some was dropped.
                await self.ask("start_job", MAX_KEPT_BYTES // 1024 + 1, data=script)
        task.send_input = lambda text: self.ask("feed_job", data=text.encode())
        task.wake()
        state = await self._follow(timeout and task.started + timeout)
        if state == "running":
            await self.ask("cancel_job")
            _note_timeout(task, timeout or 0)
        task.afterwards = self._drop
        if state == "lost":
            raise HermaError(
                "The command is gone without an exit code: it was killed, its disk was full, or its machine restarted."
            )
        if state != "running":
            task.exit_code = int(state)

    async def ask(self, function: str, *arguments: object, data: bytes | None = None) -> bytes:
        async with self._machine.using(self._wish) as control:
            return await control.request(function, self._task.id, *arguments, data=data)

    async def _follow(self, deadline: float | None) -> str:
        """Copy its output until it ends or the deadline passes. A lost link is tried again for as long as it takes."""
        pause = FIRST_POLL_SECONDS
        while True:
            try:
                state, has_more = await self._poll()
            except HermaError as error:
                self._task.note = f"It goes on, but cannot be watched just now: {error}"
                await asyncio.sleep(pause := min(max(2 * pause, 0.5), LAST_RETRY_SECONDS))
                continue
            self._task.note = ""
            if (deadline and time.time() > deadline) if state == "running" else not has_more:
                self._progress.show()
                return state
            longest = max(LAST_POLL_SECONDS, len(self._machine.commands) / POLLS_A_SECOND)
            await asyncio.sleep(0 if has_more else (pause := min(1.3 * pause, longest)))

    async def abandon(self) -> None:
        try:
            await self.ask("cancel_job")
            await self._poll()
        except HermaError as error:
            raise HermaError(f"The command could not be ended, and may still be running. {error}") from error
        self._task.afterwards = self._drop

    async def _drop(self) -> None:
        with suppress(HermaError):
            await self.ask("drop_job")

    async def _poll(self) -> tuple[str, bool]:
        heading, _, output = (await self.ask("poll_job", self._offset, POLLED_BYTES)).partition(b"\n")
        state, size = heading.decode().split()
        self._offset = max(self._offset, min(int(size), self._offset + POLLED_BYTES))
        if output:
            self._progress.add(output)
        return state, self._offset < int(size)


def _add_note(task: Task, note: str) -> None:
    task.note = f"{task.note} {note}".strip()


def _note_timeout(task: Task, seconds: float) -> None:
    task.exit_code = TIMED_OUT
    _add_note(task, f"It timed out after {seconds:g} s and was killed. Raise `timeout`, or use `background`.")


def _explain(task: Task, machine: Machine, wish: Wish, text: str = "") -> None:
    """Whatever the exit code, since a pipe hides it."""
    backend, output = machine.backend, task.view()[0]
    _add_note(task, backend.explain(wish, output) or backend.blind_spot(text or task.title, wish.project, output))
    if _WANTS_TERMINAL.search(output):
        _add_note(task, "There is no terminal. Give the answer as an option, or use `background` and send it as input.")


class _Progress:
    """Stores all output, and shows the newest of it a few times a second."""

    def __init__(self, task: Task) -> None:
        assert task.stream
        self._emit: Callable[[dict[str, str]], None] = task.emit
        self._output = task.stream
        self._unshown = b""
        self._decoder = codecs.getincrementaldecoder("utf-8")("ignore")

    def add(self, chunk: bytes) -> None:
        self._output.add(chunk)
        if not self._unshown:
            asyncio.get_running_loop().call_later(PROGRESS_SECONDS, self.show)
        self._unshown = (self._unshown + chunk[-PROGRESS_BYTES:])[-PROGRESS_BYTES:]

    def say(self, line: str) -> None:
        self._emit({"type": "output", "text": f"{line}\n"})

    def show(self) -> None:
        if self._unshown:
            self._emit({"type": "output", "text": self._decoder.decode(self._unshown)})
            self._unshown = b""
