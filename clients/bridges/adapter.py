"""What a chat platform's adapter implements. It translates, and decides nothing.

A chat's address is `ROOM`, or `ROOM:THREAD` for a thread or topic. Each address is a conversation of its own, and the
threads of a room share its rate limit. A sender's id must be an address too, that of the private chat with them.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict

from herma import HermaError

MAX_FILE_BYTES, MAX_CHARACTERS, QUOTED_CHARACTERS = 20 * 2**20, 100_000, 4000
UNSEEN = "\n(A picture, recording or file, which is not shown here.)"
"""It ends the quote of a message that had one, or the model would take an earlier one for it."""
_PICTURE_TYPES = ("image/jpeg", "image/png", "image/webp", "image/gif")


class Options(BaseModel):
    """An adapter's own part of `[gateway.KIND]`; the daemon's are in `server/config/chats.py`.

    `herma gateway add` asks for each field that has no default, by its description. One whose name ends in token,
    key, secret or password is typed unseen, and masked.
    """

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, coerce_numbers_to_str=True, defer_build=True)


@dataclass(frozen=True)
class Attachment:
    kind: Literal["picture", "voice", "document"]
    ref: str
    """What `download` needs, perhaps after a restart. It is stored, so it holds no secret."""
    name: str = ""
    mime: str = ""
    size: int = 0

    @staticmethod
    def by_type(ref: str, name: str, mime: str, size: int = 0, *, is_voice: bool) -> "Attachment":
        mime = mime.partition(";")[0]
        return Attachment(
            "voice" if is_voice else "picture" if mime in _PICTURE_TYPES else "document", ref, name, mime, size
        )


@dataclass(frozen=True)
class Incoming:
    id: str
    """Unique in its chat, and the same when the platform delivers it again."""
    chat: str
    sender: str
    text: str = ""
    """Without the bot's mention. A command reads `/name argument`, and a pressed button is its value."""
    name: str = ""
    """The sender's."""
    is_group: bool = False
    is_addressed: bool = False
    """In a group: it mentions the bot, answers it, or presses one of its buttons."""
    attachments: tuple[Attachment, ...] = ()
    quoted: str = ""
    """The text of the message that it answers."""
    quotes_other: bool = False
    """Whether that was written by neither the sender nor the bot."""
    is_forwarded: bool = False
    has_more: bool = False
    """It belongs to an album, or is as long as the parts that the platform's apps cut a paste into."""
    time: float = field(default_factory=time.time)
    """When it was written, by the platform's clock. It may have waited there for long."""


Translation = Callable[[], Awaitable[Incoming | None]]


@dataclass(frozen=True)
class Part:
    """One message of a reply."""

    text: str
    plain: str  # with no formatting
    styles: list[Any] = field(default_factory=list)  # Telegram's entities, Slack's blocks or Signal's textStyles


class Button(NamedTuple):
    label: str
    """At most 20 characters."""
    value: str
    """At most 64 bytes."""


@dataclass(frozen=True)
class Envelope:
    chat: str
    key: str = ""
    """At most 25 letters and digits, the same in each attempt, for a platform that can drop a repeat."""
    buttons: Sequence[Button] = ()

    @property
    def room(self) -> str:
        return self.chat.partition(":")[0]

    @property
    def thread(self) -> str:
        return self.chat.partition(":")[2]


@dataclass(frozen=True)
class File:
    name: str
    data: bytes
    mime: str
    is_voice: bool = False
    """Ogg Opus, to be shown as a voice memo."""


class Rate(NamedTuple):
    calls: int
    seconds: float


class Host(Protocol):
    """The bridge, as its adapter sees it."""

    folder: Path
    """For the adapter's own files. It may not exist yet."""
    heard: dict[str, float]
    """Each chat that has been let in, with the time of its newest message."""

    async def receive(self, *messages: Incoming | None) -> None:
        """Returns once they are on disk, however long the daemon is away. Acknowledge them only then.

        Calls are stored in the order in which they are made. Pass on all but what bots write: the daemon drops
        repeats, strangers, and a group's messages that are not addressed.
        """

    def catch_up(self, account: str) -> None:
        """Like `connected`, for a platform that keeps no queue: the `history` of each room and thread is then read."""

    async def receive_event(self, chat: str, moment: float, translate: Translation) -> None:
        """Like `receive`, for such a platform. Catching up starts from the last event, so give the bots' too.

        Call it before awaiting anything, and under no lock: it keeps each chat's order, and may wait for its history.
        """

    async def receive_request(self, request: Incoming) -> None:
        """Like `receive_event`, for a press or a menu's command, which no history holds."""

    async def undelivered(self, address: str, cause: str) -> None:
        """The platform has given up on a message that it had confirmed."""

    def connected(self, account: str, pairing_link: str = "") -> None:
        """Messages can arrive. `account` is whom to write to. The link, with `{code}` in it, opens that chat."""

    def troubled(self, problem: str) -> None:
        """Messages cannot arrive, or may be lost, until the next `connected`."""


OptionsT = TypeVar("OptionsT", bound=Options)


class Adapter(ABC, Generic[OptionsT]):
    """Nothing is sent before `listen` has connected. A method may raise its library's errors, or `errors.py`'s."""

    options_type: type[OptionsT]
    dialect: ClassVar[str]
    """How its text is styled, and how much fits one message: see `markup/dialects.py`."""
    can_edit: ClassVar[bool] = False
    """If so, replies stream, and it implements `edit` and `delete`."""
    most_buttons: ClassVar[int] = 0
    """A question with more is answered by typing."""
    has_queue: ClassVar[bool] = True
    """Whether messages wait for it. If not, it implements `history`, `threads` and `rooms`, and calls `catch_up`."""
    overall_rate: ClassVar[Rate] = Rate(30, 1)
    window_seconds: ClassVar[float] = math.inf
    """For how long after its newest message a chat can be written to."""
    host: Host

    def __init__(self, options: OptionsT) -> None:
        self.options = options

    @abstractmethod
    async def listen(self) -> None:
        """Connect, and pass messages to `host` until cancelled. If it ends, it is called again after a pause."""

    @abstractmethod
    async def send(self, to: Envelope, part: Part) -> str:
        """Returns the message's id once the platform has confirmed it. It pings nobody, and repeats nothing itself."""

    @abstractmethod
    async def send_file(self, to: Envelope, file: File) -> None: ...

    @abstractmethod
    async def download(self, attachment: Attachment) -> bytes:
        """Asked only for the files of someone who is let in, and not for one whose `size` is over 20 MB."""

    async def edit(self, to: Envelope, message: str, part: Part) -> None:
        """Also takes its buttons away. An edit that changes nothing is no error."""
        raise NotImplementedError

    async def delete(self, to: Envelope, message: str) -> None:
        raise NotImplementedError

    def history(self, chat: str, since: float) -> AsyncIterator[Incoming | None]:
        """All that was written in a room or a thread after that moment, oldest first."""
        raise NotImplementedError

    def threads(self, room: str, since: float) -> AsyncIterator[str]:
        """The addresses of those that may have had a message since then, and that `rooms` leaves out."""
        raise NotImplementedError

    async def rooms(self, since: float) -> list[str]:
        """The channels that may have had a message since then."""
        raise NotImplementedError

    async def show_typing(self, to: Envelope) -> None:
        """Called every few seconds while a turn runs."""
        return

    async def set_menu(self, commands: Mapping[str, str]) -> None:
        """Offer these commands, given by name with their descriptions."""
        return

    async def resolve(self, address: str) -> str:
        """The chat's own address, from a target such as a sender's id."""
        return address

    async def channels(self) -> dict[str, str]:
        """By address, the names that `#name` can stand for."""
        return {}

    def rate_in(self, room: str) -> Rate:
        """How many messages and edits a room takes."""
        return Rate(5, 5)

    def explain(self, error: Exception) -> HermaError | None:
        """What its library's error means. None: the platform could not be reached."""
        return None
