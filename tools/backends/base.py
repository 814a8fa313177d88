"""What a backend is."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Generic, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, Field

BASH = ("bash", "--noprofile", "--norc")
Report = Callable[[str], None]
"""Shows a line of progress, such as while an image is pulled."""


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Wish:
    """What a caller brings along. The project and the variables are those of Herma's own machine."""

    project: Path
    env: Mapping[str, str]
    network: bool = False
    room: str = ""
    """That of the place where a background command began. Empty means where new commands go."""


@dataclass(frozen=True)
class Place:
    """Paths are the far side's, and may start with `~/`. Both folders are made if they are missing."""

    folder: str
    """Where shells start, and what relative paths are relative to."""
    scratch: str
    """A lasting folder for shells' state and background commands' output."""
    key: str = ""
    """Tells apart the places of one backend. Processes in one place see each other."""
    room: str = ""
    """Finds the place again, if later commands may go to another."""


class Process(Protocol):
    async def read(self) -> bytes:
        """The next part of its standard output, or nothing once that has ended or the link is lost."""

    async def write(self, data: bytes) -> None:
        """To its standard input. Raises OSError when the link is lost."""

    async def close(self) -> None:
        """End its input and let go, without killing it or what it has started. Never raises."""


class Options(BaseModel):
    """A backend's table in the config, without `kind`. The docs give each option's meaning."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    idle_seconds: float = Field(default=600, gt=0)


OptionsT = TypeVar("OptionsT", bound=Options)


class Backend(ABC, Generic[OptionsT]):
    """Failures are raised as HermaError, within a time limit, naming the cause and the fix."""

    options_type: ClassVar[type[Options]] = Options
    is_isolated = True
    """Whether a command there cannot harm the owner's machines, so that the planner need not ask."""
    is_here: ClassVar[bool] = False
    """Whether its paths are those of Herma's own machine."""
    is_borrowed: ClassVar[bool] = False
    """Whether it is a machine of the owner's, which `destroy` leaves alone. Herma then tidies up when it leaves."""
    is_billed: ClassVar[bool] = False
    """Whether it costs money while awake. If so, it also hibernates when the daemon stops."""
    address = ""
    """Tells apart the borrowed machines that its settings may name. Empty if they cannot name another."""

    def __init__(self, name: str, options: OptionsT, home: Path) -> None:
        self.name = name
        self.options = options
        self.home = home
        self.label = f"herma-{re.sub('[^a-z0-9]', '-', name.lower())[:30]}-{digest(name, str(home))}"
        """A name for what it makes, which a later daemon finds and no other home uses."""

    def record(self, ending: str) -> Path:
        """A file for what a later daemon must know."""
        (folder := self.home / "backends").mkdir(exist_ok=True)
        return folder / f"{self.name}.{ending}"

    @abstractmethod
    def place(self, wish: Wish) -> Place: ...

    @abstractmethod
    async def start_bash(self, wish: Wish, report: Report) -> Process:
        """Create, wake or reattach the place, and run `BASH` there with no terminal. Calls never overlap."""

    async def refresh(self, wish: Wish) -> None:
        """Called before each use of a place, so it must be very quick when there is nothing to do."""

    async def hibernate(self) -> None:
        """Free what it can, and keep the files. A new daemon may call this before anything else."""

    async def destroy(self) -> None:
        """Remove all that Herma made there, files included."""
        await self.hibernate()

    def named_as_hidden(self, wish: Wish) -> list[Path]:
        """What the owner's settings keep from the model."""
        return []

    def has_network(self, wish: Wish) -> bool:
        return bool(getattr(self.options, "network", True))

    def explain(self, wish: Wish, output: str) -> str:
        """A note, if a command or file tool failed with this output because of the backend's own limits."""
        if not self.is_here and str(wish.project) in output and "No such file" in output:
            return f"{wish.project} is on Herma's machine. On {self.name}, work starts in {self.place(wish).folder}."
        return ""

    def blind_spot(self, command: str, project: Path | None = None, output: str = "") -> str:
        """A note, if the command would give a wrong picture of the owner's machine without failing."""
        return ""

    def locate(self, wish: Wish, path: str) -> str:
        """A note, if the owner would look for a written file at that path and not find it."""
        return ""
