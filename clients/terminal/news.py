"""What happens between turns: results and reminders arrive, and background commands end."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from herma import HermaError
from herma.clients.commands import Chat
from herma.clients.jobs import heading
from herma.clients.terminal.text import one_line

LOOK_AGAIN_SECONDS = 2


async def watch_news(
    chat: Chat, background: set[str], activity: Callable[[], str], show: Callable[[str, str], None]
) -> None:
    """It looks now and then, since a call that stayed open would hold back an upgrade."""
    while True:
        await asyncio.sleep(LOOK_AGAIN_SECONDS)
        for task in list(background):
            with suppress(HermaError, OSError):  # the command outlives a restart or a lost link
                if (found := await chat.link.call("task_outcome", {"id": task}))["outcome"] != "running":
                    background.remove(task)
                    show(f"Ended ({found['outcome']}): {one_line(found['title'])}", "")
        with suppress(HermaError, OSError):  # the messages wait, as they do for a token that may not read them
            inbox = {"conversation": chat.conversation}
            while not activity() and (messages := (await chat.link.call("inbox_take", inbox))["messages"]):
                for message in messages:
                    show(heading(message), message["text"])
