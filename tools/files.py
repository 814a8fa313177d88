"""The file tools. They need the `exec` scope: reading or writing any file is as strong as running a command."""

import asyncio
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Annotated, NotRequired

from typing_extensions import TypedDict

from herma import HermaError
from herma.resources.secrets import MASK
from herma.resources.tasks import Task
from herma.tools import editing, reading
from herma.tools.editing import SHOWN_CHARACTERS
from herma.tools.execution.files import File, opened
from herma.tools.private import is_hermas, is_under, may_hold_keys, runs_later
from herma.tools.rollback import write_undoably
from herma.tools.shell import Backend
from herma.tools.tasks import how_to_go_on
from herma.tools.tool import ANY_LENGTH, Arguments, Call, Picture, Tool, about, wish_of

FilePath = Annotated[str, about("Absolute, or relative to the project folder", min_length=1)]

UNKNOWN = "\N{REPLACEMENT CHARACTER}"
_SOURCES = {"content": "this", "prompt": "a picture of this", "text": "a recording of this"}
_PACKAGES = (".docx", ".xlsx", ".pptx", ".odt", ".ods", ".odp")
_ARRIVALS = {"received", "downloads"}  # the folders in which chats and browsers leave files


class Read(TypedDict):
    text: str
    note: NotRequired[str]
    outside: NotRequired[str]
    _pictures: NotRequired[list[Picture]]


class Written(TypedDict):
    path: str
    bytes: int
    note: NotRequired[str]


class Edited(TypedDict):
    path: str
    diff: str


async def file_read(
    call: Call,
    path: FilePath,
    line: Annotated[int, about("First line to read", ge=1)] = 1,
    lines: Annotated[int, about("How many; default: one page", ge=0)] = 0,
    backend: Backend = "",
) -> Read:
    """Read a file (text, PDF, Office, image, audio) a page at a time, or list a folder."""
    size = call.caller.page_bytes
    async with _open(call, path, backend) as file:
        data = await file.from_line(line, size + 1)
        head = data if line == 1 else await file.from_line(1, reading.HEAD_BYTES)
        if not (kind := reading.kind_of(path, head)):
            if editing.is_wide(head):
                data = await asyncio.to_thread(_from_wide_line, path, await file.read() or b"", line, size + 1)
            page = _page(path, data, line, lines, size)
            if "note" in page and not editing.is_wide(head) and (total := await file.count_lines()):
                page["note"] += f" The last is {total}."
            is_home = path.rstrip("/").removesuffix("/.config") in ("~", os.environ.get("HOME"))
            if is_home and (gaps := call.services.machines.get(backend).backend.blind_spot(f"ls {path}")):
                page["note"] = f"{page.get('note', '')} {gaps}".strip()
            return page | {"outside": path} if _ARRIVALS.intersection(Path(path.lower()).parts) else page
        if kind == "picture":
            return {"text": "A picture.", "outside": path, "_pictures": [await reading.picture_in(file)]}
        text = await reading.text_in(call, backend, file, kind)
    if isinstance(text, Task):
        return {"text": "", "note": f"{how_to_go_on(text)} Then read the file again."}
    return _page(path, reading.from_line(text, line, size + 1), line, lines, size) | {"outside": path}


async def file_write(call: Call, path: FilePath, content: Annotated[str, ANY_LENGTH], backend: Backend = "") -> Written:
    """Create or replace a text file, and any missing folders."""
    if path.lower().endswith(_PACKAGES):  # a model that has read one as text may take it for text
        raise HermaError(f"Nothing was written: {path} cannot be plain text. Make or change it with a library.")
    if MASK in content or UNKNOWN in content:  # what a model saw in place of the file's own text
        async with _open(call, path, backend) as file:
            old = editing.decoded(path, await file.read() or b"")
        _keep_secrets(path, old, content, call.store.mask)
        if UNKNOWN in content and editing.has_unknown_encoding(old):
            raise HermaError(f"Nothing was written: {path} is not UTF-8, so letters would be lost. Use file_edit.")
    return await write_file(call, path, content.encode(), backend)


async def write_file(call: Call, path: str, data: bytes, backend: str) -> Written:
    async with _open(call, path, backend) as file, file.lock:
        written: Written = {"path": await write_undoably(call, backend, file, data), "bytes": len(data)}
    note = call.services.machines.get(backend).backend.locate(wish_of(call.caller), written["path"])
    return written | {"note": note} if note else written


async def file_edit(
    call: Call,
    path: FilePath,
    old: Annotated[str, about("Exact text that occurs once", min_length=1), ANY_LENGTH],
    new: Annotated[str, ANY_LENGTH],
    all: Annotated[bool, about("Replace every occurrence")] = False,
    backend: Backend = "",
) -> Edited:
    """Replace exact text in a file."""
    _keep_secrets(path, old, new, call.store.mask)
    async with _open(call, path, backend) as file, file.lock:
        if (before := await file.read()) is None:
            raise HermaError(f"{path}: No such file or directory.")
        if reading.kind_of("", before[: reading.HEAD_BYTES]):
            raise HermaError(f"Nothing was written: {path} is not plain text. Change it with a library.")
        after, diff = await asyncio.to_thread(editing.edit, path, before, old, new, all)
        return {"path": await write_undoably(call, backend, file, after, before), "diff": diff}


def _open(call: Call, path: str, backend: str) -> AbstractAsyncContextManager[File]:
    return opened(call.services.machines.get(backend), wish_of(call.caller), path)


def _from_wide_line(path: str, data: bytes, line: int, size: int) -> bytes:
    return reading.from_line(editing.decoded(path, data).encode(errors="replace"), line, size)


def _page(path: str, data: bytes, first: int, count: int, size: int) -> Read:
    """`data` starts at the first line, and is one byte longer than a page unless the file ends."""
    if b"\0" in data[:1024]:
        raise HermaError(f"{path} is not UTF-8 text. Look at it with `shell`, using file, iconv or xxd.")
    if not data and first > 1:
        raise HermaError(f"The file ends before line {first}.")
    *lines, rest = data[:size].split(b"\n")
    is_all = len(data) <= size and (not count or count >= len(lines) + bool(rest))
    if is_all:
        return {"text": data.decode(errors="replace")}
    if not lines:
        note = f"Line {first} is cut after {size} bytes: use `shell` for the rest of it."
        return {"text": rest.decode(errors="replace"), "note": f"{note} Read on with line={first + 1}."}
    lines = lines[: count or None]
    return {
        "text": b"\n".join([*lines, b""]).decode(errors="replace"),
        "note": f"Read on with line={first + len(lines)}.",
    }


def _keep_secrets(path: str, old: str, new: str, mask: Callable[[str], str]) -> None:
    """A model may have seen the file with its secrets masked. That version must not replace the real one."""
    if new.count(MASK) > old.count(MASK) and mask(old) != old:
        raise HermaError(
            f"Nothing was written: {MASK} would replace a real secret in {path}. Use file_edit on the other parts."
        )


def _resolve(call: Call, path: str) -> Path:
    try:
        return (call.caller.project / Path(path).expanduser()).resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise HermaError(f"Cannot use the path {path}: {error}") from error


async def ask_to_read(call: Call, arguments: Arguments) -> str | None:
    backend = call.services.machines.get(arguments["backend"]).backend
    if backend.is_isolated:
        return None
    if not backend.is_here:
        return f"Show the model {arguments['path']} on {backend.name}?"
    path = _resolve(call, arguments["path"])
    if may_hold_keys(call.store.home, call.caller.project, path):
        return f"Show the model {path}? It may hold keys."
    return f"Show the model {path}, which you have hidden?" if _is_hidden(call, path) else None


def _is_hidden(call: Call, path: Path) -> bool:
    hidden = call.services.machines.named_as_hidden(wish_of(call.caller))
    return bool(hidden) and is_under(path, hidden)


async def ask_to_write(call: Call, arguments: Arguments) -> str | None:
    backend = call.services.machines.get(arguments["backend"]).backend
    if backend.is_isolated:
        return None
    path = _resolve(call, arguments["path"]) if backend.is_here else Path(arguments["path"])
    project = call.caller.project
    if not backend.is_here:
        why = f"on {backend.name}"
    elif not path.is_relative_to(project) or is_hermas(call.store.home, path):
        why = "outside the project"
    elif runs_later(path.relative_to(project)) or await asyncio.to_thread(_is_kept, project, path):
        why = "which other programs act on"
    elif _is_hidden(call, path):
        why = "which you have hidden"
    else:
        return None
    if "old" not in arguments:
        verb = "Create" if backend.is_here and not path.exists() else "Write"
        source = next(name for name in _SOURCES if name in arguments)
        return f"{verb} {path}, {why}, with {_SOURCES[source]}?\n{_start_of(arguments[source])}"
    old, new = _start_of(arguments["old"]), _start_of(arguments["new"]) or "(nothing)"
    return f"Change this in {path}, {why}?\n{old}\n{'Every time, it' if arguments['all'] else 'It'} becomes:\n{new}"


def _is_kept(project: Path, path: Path) -> bool:
    """By the sandbox, which also knows git's `core.hooksPath`, and where a link such as `.envrc` leads."""
    from herma.tools.backends.sandbox.boundary import git_folders, kept_paths

    return is_under(path, kept_paths(project, list(git_folders(project / ".git"))))


def _start_of(text: str) -> str:
    more = f"\n[{len(text) - SHOWN_CHARACTERS:,} more characters]" if len(text) > SHOWN_CHARACTERS else ""
    return text[:SHOWN_CHARACTERS] + more


TOOLS = [
    Tool(file_read, "exec", "reads", asks=ask_to_read),
    Tool(file_write, "exec", "changes", asks=ask_to_write),
    Tool(file_edit, "exec", "changes", asks=ask_to_write),
]
