"""Time and peak memory of an export of 10,000 and of 100,000 conversations, and what a call beside it waits."""

import argparse
import os
import random
import re
import sqlite3
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.isolation import leave_the_network
from support.herma import Herma
from support.model import ScriptedModel, runs, says
from support.wire import RawHost

MOST_GROWTH = 1.2


def hold_one(herma):
    """A real conversation to make the others from: a reply that was retried, and three shell steps."""
    model = ScriptedModel()
    herma.use_model(model)
    herma.call("memory_save", text="The user works in Lisbon", kind="user")
    model.script(says("I cannot."), *(runs("echo FILLER") for _ in range(3)), says("FILLER"))
    herma.ask("--conversation", "0", "Look into FILLER")
    herma.call("conversation_undo", conversation="0")
    herma.ask("--conversation", "0", "--yes", "Look into FILLER")
    model.close()


def grow_to(herma, count):
    """Copies of its rows with other words, since 100,000 real turns would take an hour."""
    herma.run("stop")
    chance = random.Random(count)
    words = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randint(2, 9))) for _ in range(5000)]
    with closing(sqlite3.connect(herma.home / "herma.db")) as db, db:
        ((first,),) = db.execute("SELECT id FROM conversations WHERE name = '0'")
        ((held,),) = db.execute("SELECT count(*) FROM conversations WHERE title != ''")
        for number in range(held, count):
            copy = db.execute(
                "INSERT INTO conversations (space, name, caller, source, project, title, updated)"
                " SELECT space, ?, caller, source, project, title, updated FROM conversations WHERE id = ?",
                (str(number), first),
            ).lastrowid
            db.execute(
                "INSERT INTO entries (conversation, role, author, time, searchable, undone, size, asks, text, extra)"
                " SELECT ?1, role, author, time, 0, iif(undone, 1, 0), size, asks, replace(text, 'FILLER', ?2),"
                " replace(extra, 'FILLER', ?2) FROM entries WHERE conversation = ?3 ORDER BY id",
                (copy, " ".join(chance.choices(words, k=40)), first),
            )


def drain(herma, format):
    start, first_line, lines, size, peak = time.perf_counter(), None, 0, 0, 0
    with herma.start("export", "trajectories", "--with-hints", "--format", format) as export:
        for lines, line in enumerate(export.stdout, 1):
            first_line, size = first_line or time.perf_counter() - start, size + len(line)
            # wait4's figure would include the memory of this process, from which it was forked.
            if lines % 50 == 1 and (
                found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{export.pid}/status").read_text())
            ):
                peak = int(found[1]) * 1024
        _, status, used = os.wait4(export.pid, 0)
        if status:
            sys.exit(export.stderr.read().decode())
    return lines, size / 1e6, first_line, time.perf_counter() - start, used.ru_utime + used.ru_stime, peak / 1e6


def timed_call(host):
    time.sleep(0.05)
    start = time.perf_counter()
    result = host.request("tools/call", name="memory_read", arguments={"id": "f1"})["result"]
    if result.get("isError"):
        sys.exit(f"A call failed: {result}")
    return 1000 * (time.perf_counter() - start)


def measure(herma, count, formats):
    """Prints a row for each format, and gives their peaks."""
    peaks = []
    with RawHost(herma.start("mcp")) as host, ThreadPoolExecutor() as threads:
        host.initialize()
        idle = median(timed_call(host) for _ in range(20))
        for format in formats:
            export, beside = threads.submit(drain, herma, format), []
            while not export.done():
                beside.append(timed_call(host))
            lines, size, first_line, seconds, cpu, peak = export.result()
            if lines != count:
                sys.exit(f"{lines} lines came of {count} conversations.")
            print(
                f"| {count:,} | {format} | {size:,.0f} MB | {first_line:.1f} s | {seconds:.1f} s | {cpu:.1f} s "
                f"| {peak:.0f} MB | {median(beside):.1f} ms; {max(beside):.0f} ms ({idle:.1f} ms) |"
            )
            peaks.append(peak)
    return peaks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[10_000, 100_000], help="default: 10000 100000")
    # A pair is written by the same code as an OpenAI line.
    parser.add_argument("--formats", nargs="+", default=["sharegpt", "dpo"], help="default: sharegpt dpo")
    parser.add_argument("--scratch", type=Path, default=Path("/var/tmp"), help="a folder on a disk; default: /var/tmp")
    options = parser.parse_args()
    leave_the_network()
    print("| Conversations | Format | Output | First line | Time | CPU | Peak memory | A call: median; most (idle) |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory(prefix="herma-benchmark-", dir=options.scratch.resolve()) as scratch:
        herma, peaks = Herma(Path(scratch)), []
        try:
            hold_one(herma)
            for count in sorted(options.sizes):
                grow_to(herma, count)
                peaks.append(measure(herma, count, options.formats))
        finally:
            herma.run("stop")
    growth = max(large / small for small, large in zip(*peaks, strict=True))
    print(
        f"\nPeak memory grew {growth:.2f}x, and may grow {MOST_GROWTH}x: {'pass' if growth <= MOST_GROWTH else 'FAIL'}"
    )
    return int(growth > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
