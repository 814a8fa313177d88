"""The gate's first half: whether a skill is well made. What is not is refused, with the cause."""

import ast
import json
import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path

from herma import HermaError
from herma.resources import programs
from herma.resources.secrets import MASK
from herma.skills import commands, sources
from herma.skills.document import MAX_DESCRIPTION, MAX_NAME, Document
from herma.skills.folder import MAIN, Files

MAX_BLOCKS = 200
_BASH = ["bash", "--norc", "-O", "extglob", "-n"]
_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_INNER_PATH = re.compile(r"(\w[\w.+ -]{0,99}/){0,5}\w[\w.+ -]{0,99}")
_NAMED_FILE = re.compile(
    r"(?:(SKILL_DIR\}?\"?/)|(?<![\w./$}-])(?:\./)?(?=scripts/|references/|assets/))([\w./+-]*\w\.\w+)(?![\w/*$<{])"
    r"|\]\((?:\./)?([\w/+-]+\.\w+)(?:#[^)]*)?\)"
)
_MAKING = re.compile(r"(?:>|-o |--out\w*[ =])\s*\S+|\b(?:tee|touch|cp|mv|install) [^\n;|&]*")
_PARSERS: dict[str, Callable[[str], object]] = {".py": ast.parse, ".json": json.loads, ".toml": tomllib.loads}


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or len(name) > MAX_NAME:
        raise HermaError(f"A skill's name is up to {MAX_NAME} lowercase letters and digits, joined by single hyphens.")


def check(new: Document, files: Files, before: Files, project: Path, mask: Callable[[str], str]) -> None:
    """Blocks. What the skill held before is not held against the change."""
    if not 0 < len(new.description) <= MAX_DESCRIPTION:
        raise HermaError(f"The description must say when to use the skill, in 1 to {MAX_DESCRIPTION:,} characters.")
    if not new.body.strip():
        raise HermaError("The body is empty.")
    for name, data in files.items():
        if data == before.get(name):
            continue
        is_in_the_way = any(other.lower().startswith(f"{name.lower()}/") for other in files)
        if not _INNER_PATH.fullmatch(name) or is_in_the_way or (name != MAIN and name.lower().endswith("skill.md")):
            raise HermaError(f"{name[:80]!r} cannot be a file of a skill. Use a path such as scripts/check.sh.")
        text, old = (each.decode(errors="replace") for each in (data, before.get(name, b"")))
        is_masked = text.count(MASK) > old.count(MASK)  # as it was read, in place of the real one
        if is_masked or sources.secret_lines(text, mask) - sources.secret_lines(old, mask):
            raise HermaError(f"{name} holds a secret. Put a variable such as $API_TOKEN in its place.")
        _check_script(name, text)
    if len(steps := commands.blocks(new.body)) > MAX_BLOCKS:
        raise HermaError(f"The body has more than {MAX_BLOCKS} shell blocks, the limit. Move some into a script.")
    for number, block in enumerate(steps, 1):
        if block.encode() not in before.get(MAIN, b""):
            _check_with(_BASH, f"Shell block {number}", block, " Write a placeholder as a $VARIABLE.")
    for key in ("check", "setup"):
        _check_with(_BASH, f"`{key}`", new.noted(key))
    _check_named_files(f"{new.body}\n{new.noted('check')}", "\n".join(steps), files, project)


def _check_named_files(text: str, steps: str, files: Files, project: Path) -> None:
    made = " ".join(_MAKING.findall(steps))
    for is_own, *paths in dict.fromkeys(_NAMED_FILE.findall(text)):
        path = "".join(paths)
        if path not in files and (is_own or not (path in made or os.path.exists(project / path))):
            raise HermaError(f"The skill names {path}, which neither it nor the project has. Add it with `files`.")


def _check_script(name: str, text: str) -> None:
    first_line = text.partition("\n")[0] if text.startswith("#!") else ""
    suffix = ".py" if "python" in first_line else Path(name).suffix
    if suffix in (".sh", ".bash") or re.search(r"\b(ba|da)?sh\b", first_line):
        _check_with(_BASH, name, text)
    elif suffix in (".js", ".mjs", ".cjs"):
        kind = "module" if re.search(r"(?m)^(import|export)\b", text) else "commonjs"
        _check_with(["node", "--check", f"--input-type={kind}"], name, text)
    elif parse := _PARSERS.get(suffix):
        try:
            parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise HermaError(f"{name} does not parse: {error}.") from None


def _check_with(program: list[str], what: str, script: str, advice: str = "") -> None:
    if problem := programs.complaint(program, script):
        raise HermaError(f"{what} does not parse: {problem}.{advice}")
