"""Reading a prompts file, a line at a time."""

import codecs
import hashlib
import json
import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from herma import HermaError

MAX_LINE_CHARACTERS = 1_000_000
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


class Prompt(NamedTuple):
    id: str
    text: str
    check: str
    unused: str = ""
    """The line's other keys."""

    def digest(self, usual_check: str = "") -> str:
        return hashlib.sha256(f"{self.text}\0{self.check or usual_check}".encode(errors="replace")).hexdigest()[:16]


def read_prompts(path: Path, on_bad_line: Callable[[int, str], None] = lambda number, why: None) -> Iterator[Prompt]:
    """Without an `id`, a prompt is named after its text, so a file can be edited or sorted between two runs."""
    seen = Counter[str]()
    is_json = None
    for number, line in _lines(path):
        if is_json is None:
            if (suffix := path.suffix.lower()) in (".csv", ".tsv") or (suffix == ".json" and line.startswith("[")):
                how = f"`jq -c '.[]' {shlex.quote(path.name)}` does" if suffix == ".json" else '{"prompt": "..."}'
                raise HermaError(f"{path} is a table or a list. Save it with one object a line, as {how}.")
            looks_so = line.startswith("{") and ('"prompt"' in line or suffix != ".txt")
            is_json = looks_so or suffix in _JSON_SUFFIXES
        try:
            prompt = _parse(line, is_json)
        except ValueError as error:
            on_bad_line(number, str(error))
            continue
        name = prompt.id or prompt.digest()
        seen[name] += 1
        if prompt.id and seen[name] > 1:
            on_bad_line(number, f"an earlier line has the id {name[:80]!r}")
        else:
            yield prompt._replace(id=name if seen[name] == 1 else f"{name}-{seen[name]}")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those that are not blank. One over the limit is cut just past it."""
    if not path.is_file():
        raise HermaError(f"{path} is not a file." + " It is read twice, so save the prompts in one." * path.exists())
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        if file.buffer.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # type: ignore[attr-defined]
            raise HermaError(f"{path} is UTF-16 text. Save it as UTF-8.")
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), start=1):
            if len(line.removesuffix("\n")) > MAX_LINE_CHARACTERS:
                yield number, line
                while line and not line.endswith("\n"):
                    line = file.readline(MAX_LINE_CHARACTERS)
            elif line := line.removeprefix("\ufeff").strip():  # files that were joined keep their marks
                yield number, line


def _parse(line: str, is_json: bool) -> Prompt:
    if len(line) > MAX_LINE_CHARACTERS:
        raise ValueError(f"it is over the limit of {MAX_LINE_CHARACTERS:,} characters")
    prompt = _from_json(line) if is_json else Prompt("", line, "")
    try:
        whole = "".join(prompt).encode()
    except UnicodeEncodeError:
        raise ValueError("it is not UTF-8 text") from None
    if b"\0" in whole:
        raise ValueError("it holds a NUL character, so it is not text")
    return prompt


def _from_json(line: str) -> Prompt:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError) as error:
        why = getattr(error, "msg", "it is too large")
        raise ValueError(f"it is not JSON ({why}); each line must be one whole object") from None
    if not isinstance(fields, dict) or not isinstance(text := fields.get("prompt"), str) or not text.strip():
        raise ValueError('it has no "prompt" with text, as in {"prompt": "Count the files"}')
    name, check = fields.get("id"), fields.get("check")
    if type(name) not in (str, int, type(None)) or len(str(name)) > 200:
        raise ValueError('"id" must be a whole number, or text of up to 200 characters')
    if not isinstance(check, str | None):
        raise ValueError('"check" must be a command, as text')
    unused = ", ".join(map(repr, sorted(fields.keys() - {"prompt", "id", "check"})))
    return Prompt("" if name is None else str(name), text, check or "", unused)
