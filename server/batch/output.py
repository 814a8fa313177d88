"""The output file, which is also all that a batch remembers: a sample is finished once its line is there."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from herma import HermaError
from herma.resources import posix

MAX_RECORD_BYTES = 64 * 2**20
_RECORD_START = b'{"id": '


@dataclass
class Totals:
    samples: int = 0
    completed: int = 0
    checked: int = 0
    passed: int = 0
    reward: float = 0
    tokens: int = 0
    usd: float = 0
    assumed_usd: float = 0
    calls: Counter[str] = field(default_factory=Counter)
    failed_calls: Counter[str] = field(default_factory=Counter)

    def add(self, record: dict[str, Any]) -> None:
        self.samples += 1
        self.completed += bool(record["completed"])
        if (reward := record["reward"]) is not None:
            self.checked += 1
            self.passed += reward >= 1
            self.reward += float(reward)
        self.tokens += int(record["tokens"])
        self.usd += float(record["usd"])
        self.assumed_usd += float(record.get("assumed_usd", 0))
        for total, counts in ((self.calls, record["calls"]), (self.failed_calls, record["failed_calls"])):
            total.update({tool: int(count) for tool, count in counts.items()})


@dataclass
class Output:
    path: Path
    file: BinaryIO
    totals: Totals = field(default_factory=Totals)
    earlier: dict[tuple[str, int], str | None] = field(default_factory=dict)
    """By id and number, the digest of each sample that an earlier run finished."""

    def add(self, record: dict[str, Any]) -> None:
        try:
            self.file.write(json.dumps(record, ensure_ascii=False).encode(errors="replace") + b"\n")
            self.file.flush()
        except OSError as error:
            raise HermaError(f"Cannot write {self.path}: {error.strerror}.") from error
        self.totals.add(record)

    def take_stock(self) -> None:
        """A last line that a kill cut short is dropped. Any other stranger means that this is not a batch's file."""
        self.file.seek(0)
        line = b"\n"
        for number, line in lines_of(self.file):
            try:
                if line.strip():
                    self.totals.add(record := json.loads(line, parse_constant=int))  # which refuses NaN
                    self.earlier[record["id"], record["sample"]] = record.get("digest")
            except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
                is_cut = isinstance(error, json.JSONDecodeError | UnicodeDecodeError) and not line.endswith(b"\n")
                if not (is_cut and _RECORD_START.startswith(line[: len(_RECORD_START)])):
                    raise HermaError(
                        f"Line {number} of {self.path} is not a batch's record. Remove it, or give another --output."
                    ) from None
                self.file.truncate(self.file.tell() - len(line))
                return
        if not line.endswith(b"\n"):
            self.file.write(b"\n")


def lines_of(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES + 1), b""), start=1):
        if len(line) > MAX_RECORD_BYTES:
            raise HermaError(f"Line {number} of {file.name} is over the limit of {MAX_RECORD_BYTES >> 20} MiB.")
        yield number, line


@contextmanager
def opened(path: Path) -> Iterator[Output]:
    if path.exists() and not path.is_file():
        raise HermaError(f"The output must be a file, which a later run can resume from, and {path} is not.")
    with path.open("a+b") as file:
        if not posix.lock(file.fileno()):
            raise HermaError(f"Another batch is writing {path}. Let it end, or give another --output.")
        output = Output(path, file)
        output.take_stock()
        yield output
