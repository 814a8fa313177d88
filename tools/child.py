"""Heavy work on untrusted bytes, in a process of its own: it stalls no call, and its memory and crashes end with it."""

import importlib
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from herma import HermaError
from herma.resources import posix

REFUSED = 3


@dataclass
class Child:
    function: str
    """MODULE:NAME of a function from bytes, and any further arguments, to bytes."""
    seconds: int
    megabytes: int = 0
    """0 is no limit."""
    extra: str = ""
    _at_once: Any = field(default=None, init=False)

    async def run(self, what: str, data: bytes, *arguments: object, env: Mapping[str, str] | None = None) -> bytes:
        """`what` begins each error's message, as in "Cannot read a.pdf"."""
        import asyncio  # not at the top, where it would double the start of each child

        self._at_once = self._at_once or asyncio.Semaphore(2)
        env = env or {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
        order = json.dumps([self.function, self.seconds, self.megabytes, self.extra, *arguments])
        async with self._at_once:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-X", "utf8", "-m", __name__, order),
                env={**env, "OPENBLAS_NUM_THREADS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
                process_group=0,  # in a session of its own, Linux would ignore its low priority
            )
            try:
                output, _ = await process.communicate(data)
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
        if process.returncode == 0:
            return output
        if process.returncode == REFUSED:
            raise HermaError(f"{what}: {output.decode()}")
        if process.returncode == -posix.OUT_OF_TIME:
            raise HermaError(f"{what}: it takes longer than the limit of {self.seconds} s.")
        limit = f"more than {self.megabytes:,} MB" if self.megabytes else "more memory than is free"
        raise HermaError(f"{what}: it is damaged, or needs {limit}.")


def _work(function: str, seconds: int, megabytes: int, extra: str, *arguments: object) -> int:
    posix.confine(seconds, megabytes)
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # libraries print
        module, _, name = function.partition(":")
        try:
            output.write(getattr(importlib.import_module(module), name)(sys.stdin.buffer.read(), *arguments))
            return 0
        except MemoryError:
            return 1
        except HermaError as error:
            problem = str(error)
        except ModuleNotFoundError:
            problem = f"that needs an extra. Run `{sys.executable} -m pip install 'herma[{extra}]'`."
        except Exception as error:  # noqa: BLE001 - each library has its own ways to fail on a bad file
            problem = (
                f"it is damaged or unusual ({' '.join(str(error).split())[:200].rstrip('.') or type(error).__name__})."
            )
        output.write(problem.encode(errors="replace"))
        return REFUSED


if __name__ == "__main__":
    sys.exit(_work(*json.loads(sys.argv[1])))
