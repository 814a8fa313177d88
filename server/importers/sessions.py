"""The session files that Claude Code and Codex write. Their formats are internal, so what is unknown is skipped."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from herma.resources.imports import Thread
from herma.server.importers import MAX_LINE_BYTES, Message, call_as_action, subagents_name, text_in
from herma.server.importers.times import parse_time

Record = dict[str, Any]
ABANDONED_AFTER_BYTES = 8 * 2**20
_STRANGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_INJECTED_TAG = re.compile(
    r"<(system-reminder|ide_\w++|local-command-\w++|command-(?:name|message)|task-notification|user-prompt-submit-hook"
    r"|environment_context|user_instructions|turn_aborted|skill|subagent_notification|hook_prompt)\b[^<>]*>"
)
_INJECTED = re.compile(r"</?command-args>|\A# AGENTS\.md instructions.*|\A\[Request interrupted by user[^]]*]", re.S)
_REMINDER_TAG = re.compile(r"^<(system-reminder)>$", re.M)


def session_files(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError):  # hosts delete old sessions at any time
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.endswith(".jsonl"):
                yield entry
            elif entry.is_dir(follow_symlinks=False):
                yield from session_files(entry.path)


def _typed(text: str) -> str:
    return _without_elements(_INJECTED_TAG, _INJECTED.sub("", text))


def _without_elements(opening: re.Pattern[str], text: str) -> str:
    """A tag that is never closed stays."""
    kept, at, unclosed = [], 0, set()
    for tag in opening.finditer(text):
        if tag.start() < at or (closing := f"</{tag[1]}>") in unclosed:
            continue
        if (end := text.find(closing, tag.end())) < 0:
            unclosed.add(closing)
        else:
            kept.append(text[at : tag.start()])
            at = end + len(closing)
    return "".join(kept) + text[at:]


class Session(ABC):
    """Reads one file from an offset, up to its last whole line."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self._name = path.stem
        self._path = path
        self._offset = offset
        self._damaged_at = -1
        self._calls: dict[str, tuple[int, str, str]] = {}

    @property
    def resume_at(self) -> int:
        """A call that still waits for its result is read again next time, so that an offset is all there is to keep."""
        oldest = max(self._offset - ABANDONED_AFTER_BYTES, self._damaged_at)  # a host that tore a line had crashed
        return min((start for start, _, _ in self._calls.values() if start > oldest), default=self._offset)

    def messages(self, complain: Callable[[str, str], object]) -> Iterator[Message]:
        """`complain` hears which lines cannot be read, and why."""
        with self._path.open("rb") as file:
            self._begin(file)
            file.seek(self._offset)
            while line := file.readline(MAX_LINE_BYTES):
                if len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
                    while (line := file.readline(MAX_LINE_BYTES)) and not line.endswith(b"\n"):
                        pass
                    complain(self._where, f"it is over the limit of {MAX_LINE_BYTES >> 20} MiB")
                else:
                    try:
                        yield from self._read(json.loads(line.decode("utf-8-sig", "replace")))
                    except _STRANGE as error:
                        if not line.endswith(b"\n"):
                            return  # the host is still writing it
                        if isinstance(error, json.JSONDecodeError) and error.doc.strip():
                            if self._damaged_at < 0:
                                complain(self._where, "it is not JSON in UTF-8. Later such lines go unnamed")
                            self._damaged_at = self._offset
                self._offset = file.tell()

    @property
    def _where(self) -> str:
        return f"the line at byte {self._offset:,} of {self._path}"

    def _begin(self, file: BinaryIO) -> None:  # noqa: B027
        """Reads what holds for the whole session."""

    @abstractmethod
    def _read(self, record: Record) -> Iterator[Message]: ...

    def _said(self, blank: Message, text: str, *, is_delegated: bool) -> Iterator[Message]:
        if text := (_typed(text) if blank.role == "user" else text).strip():
            # A subagent's brief was written by a model, and must not pass for the owner's words.
            yield blank._replace(text=text, role="assistant" if is_delegated else blank.role)

    def _note_call(self, key: str, name: str, arguments: Any) -> None:
        if action := call_as_action(name, arguments):
            self._calls[key] = (self._offset, name, action)

    def _result(self, blank: Message, key: str, output: Any) -> Iterator[Message]:
        if call := self._calls.pop(key, None):
            text = _without_elements(_REMINDER_TAG, text_in(output)).strip()
            yield blank._replace(role="tool", text=text, author=call[1], action=call[2])


class ClaudeCodeSession(Session):
    def _read(self, record: Record) -> Iterator[Message]:
        role, is_delegated = record["type"], bool(record.get("isSidechain"))
        if role == "attachment" and record["attachment"]["type"] == "queued_command":  # typed while the model worked
            role, content = "user", record["attachment"]["prompt"]
        elif role in ("user", "assistant") and record["message"].get("model") != "<synthetic>":
            content = record["message"]["content"]
        else:
            return
        if record.get("isMeta") or record.get("isCompactSummary"):
            return
        name = subagents_name(is_delegated and record.get("sessionId"), self._name)
        thread = Thread(name, "claude-code", str(record.get("cwd") or ""))
        blank = Message(thread, role, "", parse_time(record.get("timestamp")), str(record.get("uuid") or "") or None)
        yield from self._said(blank, text_in(content), is_delegated=is_delegated)
        for block in [] if isinstance(content, str) else content:
            if block["type"] == "tool_use" and block["name"] != "ToolSearch":
                self._note_call(block["id"], str(block["name"]), block.get("input"))
            elif block["type"] == "tool_result":
                output = "error: " * bool(block.get("is_error")) + text_in(block.get("content"))
                yield from self._result(blank, block["tool_use_id"], output)


class CodexSession(Session):
    def _begin(self, file: BinaryIO) -> None:
        self._thread, self._is_delegated = Thread(self._name, "codex"), False
        with suppress(*_STRANGE):
            about = json.loads(file.readline(MAX_LINE_BYTES))["payload"]
            self._thread = Thread(str(about["id"]), "codex", str(about["cwd"]))
            self._is_delegated = "subagent" in about["source"]
            parent = about["source"]["subagent"]["thread_spawn"]["parent_thread_id"]
            self._thread = self._thread._replace(name=subagents_name(parent, self._thread.name))

    def _read(self, record: Record) -> Iterator[Message]:
        if record["type"] != "response_item":
            return
        item, stamp = record["payload"], record.get("timestamp")
        kind, ref = item["type"], str(item.get("id") or stamp or "")
        blank = Message(self._thread, item.get("role"), "", parse_time(stamp), ref or None)
        if kind == "message" and blank.role in ("user", "assistant"):
            yield from self._said(blank, self._own_words(item), is_delegated=self._is_delegated)
        elif kind in ("function_call", "custom_tool_call", "local_shell_call"):
            name = "__".join(filter(None, (item.get("namespace"), item.get("name", "shell"))))
            self._note_call(item["call_id"], name, item.get("arguments") or item.get("input") or item.get("action"))
        elif kind in ("function_call_output", "custom_tool_call_output"):
            yield from self._result(blank, item["call_id"], item["output"])

    def _own_words(self, item: Record) -> str:
        """Newer versions say where each part came from. In older ones, only its tag gives injected text away."""
        parts = item["content"]
        if item["role"] != "user" or isinstance(parts, str):
            return text_in(parts)
        kinds = (item.get("internal_chat_message_metadata_passthrough") or {}).get("content_item_kinds") or []
        if len(kinds) == len(parts):
            parts = [part for part, kind in zip(parts, kinds, strict=True) if kind.startswith(("user.", "unknown"))]
        return "\n".join(_typed(text_in([part])) for part in parts)


SESSIONS: dict[str, type[Session]] = {"claude-code": ClaudeCodeSession, "codex": CodexSession}
