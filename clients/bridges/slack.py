"""Slack, on Bolt in Socket Mode. A chat's address is `CHANNEL`, or `CHANNEL:TS` for the thread under a message."""

import asyncio
import html
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import anyio
from pydantic import Field
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncAck, AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_sdk.errors import SlackApiError
from slack_sdk.http_retry.builtin_async_handlers import AsyncRateLimitErrorRetryHandler
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.web.async_client import AsyncWebClient

from herma import HermaError
from herma.clients.bridges.adapter import (
    QUOTED_CHARACTERS,
    UNSEEN,
    Adapter,
    Attachment,
    Button,
    Envelope,
    File,
    Incoming,
    Options,
    Part,
    Rate,
)
from herma.clients.bridges.calling import Pace
from herma.clients.bridges.errors import BadMarkup, RateLimited, Refused
from herma.clients.link import Json

CONNECT_SECONDS = 30
PASTE_CHARACTERS = 3900
PAGE, SEARCHING = 999, Rate(20, 30)  # of the 50 reads a minute, some are left for live messages
_WRITTEN_BY_PEOPLE = (None, "file_share", "thread_broadcast", "me_message")
_PASSING_ERRORS = ("internal_error", "fatal_error", "service_unavailable", "request_timeout")


class SlackOptions(Options):
    bot_token: str = Field(description="The bot token (xoxb-...), from OAuth & Permissions", pattern="^xoxb-")
    app_token: str = Field(description="An app-level token (xapp-...) with connections:write", pattern="^xapp-")
    api_url: str = "https://slack.com/api/"


class Slack(Adapter[SlackOptions]):
    options_type, dialect = SlackOptions, "slack"
    can_edit, most_buttons, has_queue = True, 25, False

    async def listen(self) -> None:
        self._web = AsyncWebClient(self.options.bot_token, self.options.api_url, retry_handlers=[])
        waiting = AsyncRateLimitErrorRetryHandler(max_retry_count=5)  # or a long history would start over for ever
        self._patient = AsyncWebClient(self.options.bot_token, self.options.api_url, retry_handlers=[waiting])
        me, self._searching = await self._web.auth_test(), Pace(SEARCHING)
        self._me = me["user_id"]
        handler = AsyncSocketModeHandler(self._app(), self.options.app_token, web_client=self._web)

        async def on_event(_socket: object, event: Json, _text: str | None) -> None:
            if event.get("type") == "hello":
                self.host.catch_up(f"@{me['user']} in {me['team']}")
            elif request := SocketModeRequest.from_dict(event):
                await handler.handle(socket, request)

        socket = handler.client
        socket.socket_mode_request_listeners, socket.message_listeners = [], [on_event]
        try:
            socket.wss_uri = (await self._web.apps_connections_open(app_token=self.options.app_token))["url"]
            await asyncio.wait_for(socket.connect(), CONNECT_SECONDS)  # type: ignore[no-untyped-call]
            while await socket.is_connected():
                await asyncio.sleep(CONNECT_SECONDS)
        finally:
            with anyio.move_on_after(2, shield=True):
                await socket.close()  # type: ignore[no-untyped-call]

    def _app(self) -> AsyncApp:
        async def authorize() -> AuthorizeResult:
            """Bolt's own would ask Slack. Events would overtake one another meanwhile, and be dropped if it failed."""
            return AuthorizeResult(enterprise_id=None, team_id=None, bot_user_id=self._me)

        # By default, Bolt would acknowledge an event before its listener has stored it.
        app = AsyncApp(authorize=authorize, process_before_response=True, request_verification_enabled=False)

        @app.event("message")
        async def on_message(event: Json) -> None:
            chat, translate = _address(event, event["channel"]), partial(self._translate, event, event["channel"])
            await self.host.receive_event(chat, float(event["ts"]), translate)

        @app.action(re.compile("^answer"))
        async def on_press(ack: AsyncAck, body: Json, action: Json) -> None:
            chat = ":".join(filter(None, [body["channel"]["id"], body["message"].get("thread_ts")]))
            await self._request(body["trigger_id"], chat, body["user"]["id"], action["value"])
            await ack()

        @app.command(re.compile(""))
        async def on_command(ack: AsyncAck, command: Json) -> None:
            chat, sender = command["channel_id"], command["user_id"]
            if chat.startswith("D") and chat not in self.host.heard:  # it may be their chat with a friend
                chat = await self.resolve(sender)
            text = "/" + (self._readable(command["text"]).lstrip("/") or "help")
            await self._request(command["trigger_id"], chat, sender, text)
            await ack()

        return app

    async def _request(self, trigger: str, chat: str, sender: str, text: str) -> None:
        request = Incoming(trigger, chat, sender, text, is_group=chat[0] != "D", is_addressed=True)
        await self.host.receive_request(request)

    async def history(self, chat: str, since: float) -> AsyncIterator[Incoming | None]:
        (room, _, thread), start = chat.partition(":"), f"{since:.6f}"
        read = (
            partial(self._patient.conversations_replies, ts=thread) if thread else self._patient.conversations_history
        )
        found = [each async for page in await read(channel=room, oldest=start, limit=PAGE) for each in page["messages"]]
        for message in sorted(found, key=lambda each: each["ts"]):
            if message["ts"] > start and (thread or not _is_reply(message)):  # one may be shown in the room too
                yield await self._translate(message, room)

    async def threads(self, room: str, since: float) -> AsyncIterator[str]:
        """The one sign of a new reply is on the thread's head, however old that is."""
        async for page in await self._patient.conversations_history(channel=room, limit=PAGE):
            for head in (each for each in page["messages"] if each.get("latest_reply", "") > f"{since:.6f}"):
                await self._searching.wait()
                yield f"{room}:{head['ts']}"
            if page.get("has_more"):
                await self._searching.wait()

    async def rooms(self, since: float) -> list[str]:
        return list(await self.channels("public_channel,private_channel,mpim"))

    async def _translate(self, message: Json, channel: str) -> Incoming | None:
        sender = message.get("user")
        if not sender or "bot_id" in message or message.get("subtype") not in _WRITTEN_BY_PEOPLE:
            return None
        is_group, written = not channel.startswith("D"), message.get("text", "")
        is_addressed = f"<@{self._me}" in written or message.get("parent_user_id") == self._me
        chat, thread, head = _address(message, channel), message.get("thread_ts", ""), {}
        if _is_reply(message) and (is_addressed or not is_group) and chat not in self.host.heard:
            with suppress(SlackApiError, aiohttp.ClientError, OSError):  # a new conversation, about the thread's head
                head = (await self._web.conversations_replies(channel=channel, ts=thread, limit=1))["messages"][0]
        shared = list(filter(_is_shared, message.get("attachments", [])))
        own, passed_on = self._text_of(message), "\n".join(map(self._text_of, shared))
        quoted = "\n".join([self._text_of(head) + UNSEEN * bool(head.get("files")), passed_on]).strip()
        # As a quote, it leaves the sender's own words an instruction. But a quote is short, and has no files.
        is_quote = own and len(quoted) <= QUOTED_CHARACTERS and not any(each.get("files") for each in shared)
        is_forwarded = bool(shared) and not is_quote
        if is_forwarded:
            own, quoted = f"{own}\n{passed_on}".strip(), quoted.removesuffix(passed_on.rstrip())
        return Incoming(
            *(message["ts"], chat, sender, own),
            name=message.get("user_profile", {}).get("real_name", ""),
            is_group=is_group,
            is_addressed=is_addressed,
            attachments=tuple(_attachment(file) for each in (message, *shared) for file in each.get("files", [])),
            quoted=quoted,
            quotes_other=bool(shared) or (bool(quoted) and head.get("user") not in (sender, self._me)),
            is_forwarded=is_forwarded,
            has_more=len(written) >= PASTE_CHARACTERS,
            time=float(message["ts"]),
        )

    def _text_of(self, message: Json) -> str:
        """A pasted table is in no text, but only in blocks."""
        pasted = [each for each in message.get("attachments", []) if not _is_shared(each)]
        blocks = [block for each in (message, *pasted) for block in each.get("blocks", [])]
        rows = [" | ".join(map(_words, row)) for block in blocks if block["type"] == "table" for row in block["rows"]]
        return "\n".join([self._readable(message.get("text", "")), *rows]).strip()

    def _readable(self, text: str) -> str:
        def unwrap(match: re.Match[str]) -> str:
            target, _, label = match[1].partition("|")
            if target[0] in "@#!":
                return "" if target == f"@{self._me}" else target[0] + (label or target[1:])
            return f"{label} ({target})" if label and not target.endswith(label) else label or target

        return html.unescape(re.sub("<([^<>|][^<>]*)>", unwrap, text)).strip()

    async def send(self, to: Envelope, part: Part) -> str:
        place = {"channel": to.room, **({"thread_ts": to.thread} if to.thread else {})}
        message = place | _content(part, to.buttons) | {"unfurl_links": False, "unfurl_media": False}
        return str((await self._web.api_call("chat.postMessage", json=message))["ts"])

    async def edit(self, to: Envelope, message: str, part: Part) -> None:
        await self._web.api_call("chat.update", json={"channel": to.room, "ts": message} | _content(part, ()))

    async def delete(self, to: Envelope, message: str) -> None:
        await self._web.chat_delete(channel=to.room, ts=message)

    async def send_file(self, to: Envelope, file: File) -> None:
        await self._web.files_upload_v2(
            filename=file.name, file=file.data, channel=to.room, thread_ts=to.thread or None
        )

    async def download(self, attachment: Attachment) -> bytes:
        address = (await self._web.files_info(file=attachment.ref))["file"].get("url_private", "")
        slack = urlsplit(self.options.api_url).hostname
        if urlsplit(address).hostname not in (slack, f"files.{slack}"):  # no other site may see the token
            raise Refused("the file is kept outside Slack")
        headers = {"Authorization": f"Bearer {self.options.bot_token}"}
        async with aiohttp.request("GET", address, headers=headers, proxy=self._web.proxy) as response:
            response.raise_for_status()
            return await response.read()

    async def resolve(self, address: str) -> str:
        is_person = address.startswith(("U", "W"))
        return str((await self._web.conversations_open(users=address))["channel"]["id"]) if is_person else address

    async def channels(self, types: str = "public_channel,private_channel") -> dict[str, str]:
        pages = await self._web.users_conversations(types=types, limit=PAGE)
        return {channel["id"]: channel["name"] async for page in pages for channel in page["channels"]}

    def rate_in(self, room: str) -> Rate:
        return Rate(5, 6)  # a message a second, with short bursts, and 50 edits a minute

    def explain(self, error: Exception) -> HermaError | None:
        answer = getattr(error.response, "data", None) if isinstance(error, SlackApiError) else None
        if not isinstance(error, SlackApiError) or not isinstance(answer, dict) or not (code := answer.get("error")):
            return None  # such as a proxy's page
        if code in ("ratelimited", "rate_limited"):
            return RateLimited(float(error.response.headers.get("Retry-After", 30)))
        if code in ("invalid_auth", "token_revoked"):  # messages wait for the new one
            name = "app_token" if "apps.connections" in error.response.api_url else "bot_token"
            return HermaError(f"Slack does not accept the {name}: {code}")
        return (BadMarkup if "blocks" in code else HermaError if code in _PASSING_ERRORS else Refused)(f"Slack: {code}")


def _is_reply(message: Json) -> bool:
    return bool(message.get("thread_ts", message["ts"]) != message["ts"])


def _is_shared(attachment: Json) -> bool:
    return bool(attachment.get("is_share") or attachment.get("is_msg_unfurl"))


def _address(message: Json, channel: str) -> str:
    """In a channel, each message starts a thread."""
    is_in_thread = _is_reply(message) or not channel.startswith("D")
    return f"{channel}:{message.get('thread_ts', message['ts'])}" if is_in_thread else channel


def _words(node: Any) -> str:
    """Of a table's cell. An empty one is null."""
    words = (str(node[key]) for key in ("text", "url", "value", "user_id", "name") if key in (node or ()))
    return next(words, "") or "".join(map(_words, (node or {}).get("elements", [])))


def _content(part: Part, buttons: Sequence[Button]) -> Json:
    elements = [
        {"type": "button", "text": {"type": "plain_text", "text": label}, "value": value, "action_id": f"answer{n}"}
        for n, (label, value) in enumerate(buttons)
    ]
    actions = [{"type": "actions", "elements": elements}] if elements else []
    return {"text": part.text, "parse": "none", "mrkdwn": False, "blocks": part.styles + actions}


def _attachment(file: Json) -> Attachment:
    about = (file["id"], file.get("name", ""), file.get("mimetype", ""), file.get("size", 0))
    return Attachment.by_type(*about, is_voice=file.get("subtype") == "slack_audio")
