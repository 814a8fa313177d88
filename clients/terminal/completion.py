"""Completing slash commands, the conversation ids after /resume, and agents after @."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from herma import HermaError
from herma.clients.commands import Chat
from herma.clients.terminal.text import one_line


class CommandCompleter(Completer):
    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        for name, command in self._chat.commands.items():
            if document.text and f"/{name}".startswith(document.text):
                yield Completion(f"/{name}", -len(document.text_before_cursor), display_meta=command.description)

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        if not document.is_cursor_at_the_end:
            return
        for completion in self.get_completions(document, complete_event):
            yield completion
        command, space, begun = document.text.partition(" ")
        if command.startswith("@") and not space:
            with suppress(HermaError):
                for each in await self._chat.link.read("herma://agents"):
                    if f"@{each['handle']}".startswith(command.casefold()):
                        yield Completion(f"@{each['handle']} ", -len(command), display_meta=one_line(each["role"]))
        if command == "/resume" and space:
            with suppress(HermaError):  # the command itself will say what is wrong
                for each in await self._chat.link.read("herma://conversations"):
                    if each["id"].startswith(begun):
                        yield Completion(each["id"], -len(begun), one_line(each["id"]), one_line(each["title"]))
