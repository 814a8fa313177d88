"""What a subagent did, as far as Herma can see for itself, and where that belies its report."""

import asyncio
import re
import shlex
import time
from dataclasses import dataclass, field
from typing import NotRequired

from typing_extensions import TypedDict

from herma import HermaError
from herma.resources.caller import Caller
from herma.resources.tasks import Step, Task
from herma.tools.tool import Services, wish_of

SHOWN_COMMANDS = 3
SHOWN_CHARACTERS = 120
READ_CHARACTERS = 10_000
READ_REPORT_CHARACTERS = 200_000
MAX_PATHS = 200
LOOK_SECONDS = 15
# Their non-zero exit is an answer, and no failure, unless the work ends on it.
_QUESTIONS = {"grep", "rg", "ls", "test", "[", "[[", "which", "command", "type", "diff", "cmp", "find", "cat", "pgrep"}
_LAUNCHERS = re.findall(
    r"\w+", "git gh npm npx pnpm yarn node python python3 pip uv poetry cargo go make docker kubectl bash sh sudo"
)
_PREPARATIONS = re.compile(r"^(?:\s*(?:(?:cd|source|\.|export|set) [^;&\n]*[;&\n]+|\w+=\S*|timeout \S+))*")
_HIDES_EXIT_CODE = re.compile(r"\||[;\n] *echo\b")
_READERS = {*_QUESTIONS, "head", "tail", "sed", "git log", "git show", "git diff", "docker logs", "kubectl logs"}
_TELLS_OF_FAILURE = re.compile(
    r"(?m)^(?:FAIL(?:ED)?\b|Traceback |make.* \*\*\* |npm (?:ERR|err)|error: could not compile)"
    r"|\b[1-9]\d* (?:fail(?:ed|ing|ures?)|errors? in)\b|\bBUILD FAIL|^. fail [1-9]|\berror TS\d"
)
_ENDINGS = (
    "py md txt json jsonl toml yaml yml csv tsv html css js jsx ts tsx sh rs go c h cpp java rb sql log xml pdf png"
)
_PATH = rf"(?<![\w@:/.~$*-])[\w./-]*\w\.(?:{'|'.join(_ENDINGS.split())})(?![\w/(]|\.\w)"
_MAKES = r"creat(?:e|ed)|writ(?:e|ten)|wrote|saved?|generated?|updated|edited|exported"
_CLAIM = re.compile(rf"(?i)\b(?:{_MAKES})\b(?:[^.\n]|\.(?=\S)|\n\s*[-*] )*|{_PATH}\W* (?:\w+ ){{0,2}}(?:{_MAKES})\b")
_NO_CLAIM = re.compile(r"(?i)(?:not|n't|never|no need to)\s+(?:be\s+)?$")
_ABOUT_OTHER_FILES = re.compile(r"(?i)\b(?:remov|delet|renam|mov|replac|instead|without|from|like)\w*")
_LOOK = """date +%s.%N
for path in {paths}; do if [ -f "$path" ]; then echo "$(date -r "$path" +%s.%N) $path"; fi; done
for path in {claimed}; do
    [ -e "$path" ] || [ -n "$(find . -maxdepth 6 -path "*/$path" -print -quit 2>&-)" ] || echo "absent $path"
done"""


class Ran(TypedDict):
    command: str
    exit_code: NotRequired[int]


@dataclass
class Evidence:
    files: list[str] = field(default_factory=list)
    commands: list[Ran] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


async def gather(services: Services, caller: Caller, turn: Task, goal: str) -> Evidence:
    """Subagents share a folder, so a fresh file counts as this one's only if its commands or its report name it."""
    steps = [step._replace(text=step.text[:READ_CHARACTERS]) for step in turn.steps]
    evidence = Evidence(list(turn.changed), list(map(_shown, steps[-SHOWN_COMMANDS:])), _failures(steps))
    claimed, named = await asyncio.to_thread(_paths, steps, turn.output[:READ_REPORT_CHARACTERS], goal)
    if "exec" not in caller.scopes or not (claimed or named):
        return evidence
    absent = set(claimed)
    try:
        async with asyncio.timeout(LOOK_SECONDS):
            for backend in dict.fromkeys(step.backend for step in steps) or [caller.backend]:
                fresh, missing = await _look(services, caller, backend, named, claimed, turn.started)
                evidence.files += [path for path in fresh if path not in evidence.files]
                absent &= missing
    except (HermaError, TimeoutError) as error:
        evidence.doubts.append(f"Its files could not be checked. {error}".strip())
    else:
        elsewhere = {name.partition(":")[2] for name in turn.changed}
        evidence.doubts += [f"{path} does not exist." for path in claimed if path in absent - elsewhere]
    return evidence


def _paths(steps: list[Step], report: str, goal: str) -> tuple[list[str], list[str]]:
    """Those that are said to be written, and all that may name a file."""
    claimed = list(dict.fromkeys([*_claimed(report), *_claimed(goal)]))[:MAX_PATHS]
    words = [word for step in reversed(steps) for word in _words(step.text)]
    folders = [folder for step in steps for folder in re.findall(r"\bcd ([\w./-]+)", step.text)]
    words += [f"{folder}/{word}" for folder in folders[-1:] for word in words]
    return claimed, list(dict.fromkeys([*claimed, *words]))[:MAX_PATHS] if steps else []


def _shown(step: Step) -> Ran:
    ran: Ran = {"command": step.text[:SHOWN_CHARACTERS]}
    return ran if step.task.exit_code is None else ran | {"exit_code": step.task.exit_code}


def _failures(steps: list[Step]) -> list[str]:
    """A failure is mended once the same program has run well."""
    latest = {_program(step.text): step for step in steps}
    return [
        f"`{step.text[:SHOWN_CHARACTERS]}` {failure}."
        for program, step in latest.items()
        if step.task.is_over
        and (failure := _failure(step))
        and not (step.task.state == "cancelled" and step.task.parent is None)  # a server that it stopped itself
        and (program not in _QUESTIONS or step is steps[-1])
    ][-SHOWN_COMMANDS:]


def _failure(step: Step) -> str:
    """A pipe has the exit code of its last command, so `pytest | tail` always ends well, as `pytest || true` does."""
    if step.task.exit_code != 0:
        return f"ended with {step.task.outcome}"
    is_hidden = _HIDES_EXIT_CODE.search(step.text) and _program(step.text) not in _READERS
    return "printed a failure" if is_hidden and _TELLS_OF_FAILURE.search(step.task.output) else ""


def _program(command: str) -> str:
    """With its subcommand or script, since a `git status` that works does not mend a `git push`."""
    name, *words = _PREPARATIONS.sub("", command).split() or [""]
    subject = [word for word in words if word not in ("-m", "run", "exec")][:1] if name in _LAUNCHERS else []
    return " ".join([name, *subject])


def _claimed(text: str) -> list[str]:
    """The files that a text says were written, or are to be."""
    claims = [each[0] for each in _CLAIM.finditer(text) if not _NO_CLAIM.search(text, each.start() - 20, each.start())]
    paths = [path for claim in claims for path in re.findall(_PATH, _ABOUT_OTHER_FILES.split(claim)[0])]
    return [path.removeprefix("./") for path in paths if not re.fullmatch(r"[A-Z]\w*\.js", path)]  # Node.js


def _words(command: str) -> list[str]:
    quoted = re.findall(r"""["']([^"'\n]{1,200})["']""", command)
    return [word.removeprefix("./") for word in [*quoted, *re.findall(r"[\w./+@][\w./+@-]{0,200}", command)]]


async def _look(
    services: Services, caller: Caller, backend: str, named: list[str], claimed: list[str], since: float
) -> tuple[list[str], set[str]]:
    """The named files that have changed since then, by the far side's own clock, and the claimed ones that it lacks."""
    script = _LOOK.format(paths=shlex.join(named), claimed=shlex.join(claimed))
    async with services.machines.get(backend).using(wish_of(caller)) as control:
        said = await control.request("eval", f"(cd {shlex.quote(control.folder)} || exit\n{script}\n)")
    clock, *lines = said.decode(errors="replace").splitlines()
    start, found = _seconds(clock) - (time.time() - since), [line.partition(" ") for line in lines]
    fresh = [path.removeprefix(f"{control.folder}/") for when, _, path in found if _seconds(when) >= start]
    return fresh, {path for when, _, path in found if when == "absent"}


def _seconds(text: str) -> float:
    """Where `date` has no %N, the fraction is missing."""
    return float(number[0]) if (number := re.match(r"\d+(\.\d+)?", text)) else 0
