"""What one sample of one prompt is given, and how it went."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from herma.tools.chat import MAX_MESSAGE_CHARACTERS


@dataclass(frozen=True)
class Item:
    id: str
    prompt: Annotated[str, Field(min_length=1, max_length=MAX_MESSAGE_CHARACTERS)]
    check: str = ""
    backend: str = ""
    network: bool = False
    timeout: Annotated[float, Field(ge=0)] = 0
    hidden: tuple[str, ...] = ()
    """The batch's own files, which hold the checks and other samples' answers."""


@dataclass(frozen=True)
class Terms:
    """What the items of one run share."""

    run: str
    tools: tuple[str, ...] | None = None
    model: str = ""
    max_steps: Annotated[int, Field(ge=0)] = 0
    max_tokens: int | None = None
    max_usd: float | None = None
    spent_tokens: int = 0
    spent_usd: float = 0
    assumed_usd: float = 0
    """By the records that an earlier run left."""


class Outcome(TypedDict, total=False):
    error: str
    """Why the model did not get to its answer."""
    reward: float
    check: str
    """The end of the check's output."""
    failed: str
    """Why no model or check answered. That says nothing of the prompt: there is no record, and the next run tries."""
    is_lasting: bool
