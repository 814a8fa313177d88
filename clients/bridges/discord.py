"""Discord, on discord.py. A chat's address is its channel's id; to Discord, a thread is a channel too."""

import io
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import discord
from discord.gateway import DiscordWebSocket
from pydantic import Field
from yarl import URL

from herma import HermaError
from herma.clients.bridges.adapter import UNSEEN, Adapter, Attachment, Envelope, File, Incoming, Options, Part
from herma.clients.bridges.errors import RateLimited, Refused

_STRING_OPTION = 3


class DiscordOptions(Options):
    token: str = Field(description="The bot's token, from the Bot page of its application", min_length=1)
    api_url: str = "https://discord.com/api/v10"


class Discord(Adapter[DiscordOptions]):
    options_type, dialect = DiscordOptions, "discord"
    can_edit, most_buttons, has_queue = True, 25, False

    async def listen(self) -> None:
        discord.http.Route.BASE = self.options.api_url.rstrip("/")
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        intents, nobody = discord.Intents(guilds=True, messages=True), discord.AllowedMentions.none()
        client = discord.Client(intents=intents, allowed_mentions=nobody, max_messages=None, max_ratelimit_timeout=30)
        self._client = client
        for handler in (self.on_connect, self.on_resumed, self.on_disconnect, self.on_message, self.on_interaction):
            client.event(handler)
        try:
            await client.login(self.options.token)
            # Asking for this intent without the right to it is an error. Direct messages and mentions need none.
            granted = client.application_flags
            intents.message_content = granted.gateway_message_content or granted.gateway_message_content_limited
            DiscordWebSocket.DEFAULT_GATEWAY = URL((await client.http.get_bot_gateway())[1])
            await client.connect()
        finally:
            with anyio.move_on_after(2, shield=True):
                await client.close()

    async def on_connect(self) -> None:
        """A new session, to which Discord replays nothing."""
        self.host.catch_up(str(self._client.user))

    async def on_resumed(self) -> None:
        self.host.connected(str(self._client.user))

    async def on_disconnect(self) -> None:
        if not self._client.is_closed():
            self.host.troubled("the connection to Discord was lost")

    async def on_message(self, message: discord.Message) -> None:
        chat, moment = str(message.channel.id), message.created_at.timestamp()
        await self.host.receive_event(chat, moment, partial(self._translate, message))

    async def on_interaction(self, interaction: discord.Interaction) -> None:
        """A pressed button, or a command from the menu."""
        data: dict[str, Any] = dict(interaction.data or {})
        words = [f"/{data.get('name')}", *(option["value"] for option in data.get("options", []))]
        text, user = data.get("custom_id") or " ".join(words), interaction.user
        about = (str(interaction.id), str(interaction.channel_id), str(user.id), text, user.display_name)
        is_group, time = not isinstance(interaction.channel, discord.DMChannel), interaction.created_at.timestamp()
        await self.host.receive_request(Incoming(*about, is_group, is_addressed=True, time=time))
        with suppress(discord.HTTPException):  # it is stored, even if the three seconds for an answer have passed
            if "custom_id" in data:
                await interaction.response.defer()
            else:
                await interaction.response.send_message(words[0], ephemeral=True)

    async def history(self, chat: str, since: float) -> AsyncIterator[Incoming | None]:
        if isinstance(channel := await self._find(chat), discord.abc.Messageable):  # not a forum
            async for message in channel.history(limit=None, after=discord.Object(_last_id_at(since))):
                yield await self._translate(message)

    async def threads(self, room: str, since: float) -> AsyncIterator[str]:
        """A thread may have been written to and archived while nobody listened."""
        if isinstance(channel := await self._find(room), discord.TextChannel | discord.ForumChannel):
            async for thread in channel.archived_threads(limit=None):  # the last to be archived comes first
                if thread.archive_timestamp.timestamp() < since:
                    break
                yield str(thread.id)
        if isinstance(channel, discord.TextChannel):
            async for thread in channel.archived_threads(limit=None, private=True, joined=True):
                if thread.archive_timestamp.timestamp() >= since:
                    yield str(thread.id)

    async def rooms(self, since: float) -> list[str]:
        rooms, last = list[Any](), _last_id_at(since)
        async for server in self._client.fetch_guilds(with_counts=False):
            rooms += [each for each in await server.active_threads() if (each.last_message_id or 0) > last]
            rooms += await server.fetch_channels()
        return [str(room.id) for room in rooms]

    async def _translate(self, message: discord.Message) -> Incoming | None:
        is_hidden = not (message.content or message.attachments or message.stickers or message.message_snapshots)
        if is_hidden or message.author.bot or message.is_system() or not self._client.user:
            return None
        me, chat = self._client.user.id, str(message.channel.id)
        answered = message.reference.resolved if message.reference and not message.message_snapshots else None
        quoted = answered if isinstance(answered, discord.Message) else None
        text = "\n".join([message.content, *map(_with_embeds, message.message_snapshots)])
        return Incoming(
            *(str(message.id), chat, str(message.author.id), re.sub(f"<@!?{me}>", "", text).strip()),
            name=message.author.display_name,
            is_group=not isinstance(message.channel, discord.DMChannel),
            is_addressed=me in message.raw_mentions or bool(quoted and quoted.author.id == me),
            attachments=tuple(_attachment(f"{chat}/{message.id}/{file.id}", file) for file in _files(message)),
            quoted=_with_embeds(quoted) + UNSEEN * bool(_files(quoted)) if quoted else "",
            quotes_other=bool(quoted and (quoted.embeds or quoted.author.id not in (me, message.author.id))),
            is_forwarded=bool(message.message_snapshots),
            time=message.created_at.timestamp(),
        )

    async def send(self, to: Envelope, part: Part) -> str:
        view = discord.ui.View()
        for label, value in to.buttons:
            view.add_item(discord.ui.Button(label=label, custom_id=value))
        view.stop()  # presses come as interactions, also after a restart, so the library need not keep it
        return str((await self._channel(to.chat).send(part.text, view=view, nonce=to.key, suppress_embeds=True)).id)

    async def send_file(self, to: Envelope, file: File) -> None:
        await self._channel(to.chat).send(file=discord.File(io.BytesIO(file.data), file.name), nonce=to.key)

    async def edit(self, to: Envelope, message: str, part: Part) -> None:
        await self._channel(to.chat).get_partial_message(int(message)).edit(content=part.text, view=None)

    async def delete(self, to: Envelope, message: str) -> None:
        await self._channel(to.chat).get_partial_message(int(message)).delete()

    async def download(self, attachment: Attachment) -> bytes:
        chat, message, wanted = attachment.ref.split("/")
        for file in _files(await self._channel(chat).fetch_message(int(message))):  # a file's address expires
            if file.id == int(wanted):
                return await file.read()
        raise Refused("the file has been removed")

    async def show_typing(self, to: Envelope) -> None:
        await self._channel(to.chat).typing()

    async def set_menu(self, commands: Mapping[str, str]) -> None:
        options = [{"type": _STRING_OPTION, "name": "text", "description": "What follows the command"}]
        menu: Any = [{"name": name, "description": about[:100], "options": options} for name, about in commands.items()]
        await self._client.http.bulk_upsert_global_commands(self._client.application_id or 0, menu)

    async def resolve(self, address: str) -> str:
        if not address.isdecimal():
            raise Refused(f"{address} is neither a #channel nor an id")
        try:
            return str((await self._client.fetch_channel(int(address))).id)
        except discord.NotFound:  # a person's id looks like a channel's
            return str((await self._client.create_dm(discord.Object(address))).id)

    async def channels(self) -> dict[str, str]:
        return {
            str(channel.id): channel.name
            async for server in self._client.fetch_guilds(with_counts=False)
            for channel in await server.fetch_channels()
            if isinstance(channel, discord.TextChannel)
        }

    def explain(self, error: Exception) -> HermaError | None:
        if isinstance(error, discord.RateLimited):
            return RateLimited(error.retry_after)
        if isinstance(error, discord.LoginFailure):
            return Refused("Discord does not accept the token")
        if not isinstance(error, discord.HTTPException):
            return None
        if error.status in (401, 429) or error.status >= 500:  # after a 401, messages wait for the new token
            return HermaError(f"Discord answers {error.status} {error.response.reason}")
        return Refused(f"Discord: {error.text} (code {error.code})")

    async def _find(self, chat: str) -> object:
        return self._client.get_channel(int(chat)) or await self._client.fetch_channel(int(chat))

    def _channel(self, chat: str) -> discord.PartialMessageable:
        return self._client.get_partial_messageable(int(chat))


def _last_id_at(moment: float) -> int:
    """An id begins with its millisecond."""
    return ((round(moment * 1000) - discord.utils.DISCORD_EPOCH + 1) << 22) - 1


def _with_embeds(message: discord.Message | discord.MessageSnapshot) -> str:
    """What a bot writes, such as an alert, is often in these alone."""
    lines = [message.content]
    for embed in message.embeds:
        lines += [embed.title or "", embed.description or "", *(f"{each.name}: {each.value}" for each in embed.fields)]
    return "\n".join(filter(None, lines))


def _files(message: discord.Message) -> list[discord.Attachment]:
    return message.attachments + [file for forwarded in message.message_snapshots for file in forwarded.attachments]


def _attachment(ref: str, file: discord.Attachment) -> Attachment:
    return Attachment.by_type(ref, file.filename, file.content_type or "", file.size, is_voice=file.is_voice_message())
