"""Discord's HTTP API and gateway, for a bot that has no privileged intent unless a test grants one."""

import json
import re
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime

from aiohttp import web

from .isolated import Isolated, utf16_length
from .standin import Shown

TOKEN, ME, SERVER = "discord-token-1", "900000000000000000", "800000000000000000"
PEOPLE, PRIVATE_CHATS, CHANNELS = "100000000000000", "200000000000000", "300000000000"
FORUM = f"{CHANNELS}000999"
MESSAGE_CONTENT, MESSAGE_CONTENT_FLAG = 1 << 15, 1 << 19
PRIVILEGED_INTENTS = 1 << 1 | 1 << 8 | MESSAGE_CONTENT
_MARKUP = re.compile(
    r"\\(?P<escaped>[^0-9A-Za-z\s])|```[\w+#-]*\n(?P<block>(?s:.*?))\n?```|(?P<ticks>`+) ??(?P<code>.+?) ?(?P=ticks)"
    r"|\[(?P<label>(?:\\.|[^\]\\])+)\]\(<(?P<link>\S+?)>\)|<(?P<address>https?://\S+?)>"
    r"|(?P<mark>\*\*|~~|\|\||__|\*|_)(?P<inner>(?:\\.|[^\\\n])+?)(?P=mark)|^> ",
    re.M,
)


def read(text, shown):
    """What the app shows."""

    def show(match):
        if code := match["block"] or match["code"]:
            shown.code.append(code)
        if match["link"]:
            shown.links.append(match["link"])
        return code or match["escaped"] or match["address"] or read(match["label"] or match["inner"] or "", shown)

    return _MARKUP.sub(show, text)


def failure(status, code, message, **more):
    response = status(text=json.dumps({"code": code, "message": message, **more}))
    response.headers.update({"Content-Type": "application/json", "Via": "1.1 google"})
    return response


def user(number):
    return {
        "id": number,
        "username": "herma" if number == ME else "ana",
        "discriminator": "0",
        "avatar": None,
        "bot": number == ME,
    }


class Platform(Isolated):
    can_edit = has_buttons = has_threads = True

    def __init__(self):
        self._id, self._socket, self._last, self._sequence = 0, None, None, 0
        self._history, self._files, self._nonces = defaultdict(dict), {}, {}
        self.channels = {self.group(1): "general", self.group(2): "engineering"}
        self.menu, self.answered, self.archived = [], [], []
        self.granted = self._intents = 0
        self.loses_answers = 0
        """So many of the next messages are shown, and then answered with a 502."""
        super().__init__()

    def settings(self):
        return {"token": TOKEN, "api_url": f"{self.url}/api/v10"}

    def person(self, number):
        return f"{PEOPLE}{number:03}"

    def private(self, person):
        return PRIVATE_CHATS + person[-3:]

    def group(self, number, thread=0):
        return f"{CHANNELS}{thread:03}{number:03}"

    def _snowflake(self):
        with self.lock:
            self._id = max(self._id + 1, (time.time_ns() // 10**6 - 1420070400000) << 22)
            return str(self._id)

    def _channel(self, chat):
        if chat.startswith(PRIVATE_CHATS):
            return {"id": chat, "type": 1, "recipients": [user(PEOPLE + chat[-3:])]}
        if not chat.startswith(CHANNELS):
            raise failure(web.HTTPNotFound, 10003, "Unknown Channel")
        channel = {"id": chat, "type": 0, "guild_id": SERVER, "name": self.channels.get(chat, "other"), "position": 0}
        channel["last_message_id"] = max(self._history.get(chat, ()), default=None)
        if chat[-6:-3] == "000":
            return channel | {"type": 15} if chat == FORUM else channel
        state = {"archived": False, "auto_archive_duration": 60, "archive_timestamp": "2026-01-01T00:00:00+00:00"}
        if chat in self.archived:
            state |= {"archived": True, "archive_timestamp": datetime.now(UTC).isoformat()}
        counts = {"owner_id": ME, "message_count": 0, "member_count": 0}
        return {**channel, "type": 11, "parent_id": self.group(int(chat[-3:])), "thread_metadata": state, **counts}

    def _message(self, chat, author, content, **more):
        message = {"id": self._snowflake(), "channel_id": chat, "type": 0, "author": user(author), "content": content}
        rest = {"attachments": [], "embeds": [], "timestamp": "2026-01-01T00:00:00+00:00", "edited_timestamp": None}
        return {**message, **rest, **more}

    def write(self, person, text, *, chat=None, mention=False, upload=None, reply_to=None, forwarded=False):
        chat, (name, _, argument) = chat or self.private(person), text.partition(" ")
        if not (mention or forwarded) and name in [f"/{command['name']}" for command in self.menu]:
            options = [{"type": 3, "name": "text", "value": argument}] if argument else []
            self._interact(person, chat, 2, {"id": "1", "type": 1, "name": name[1:], "options": options})
            return
        message = self._message(chat, person, f"<@{ME}> " * mention + text)
        if upload:
            self._files[file := self._snowflake()] = upload.data
            urls = dict.fromkeys(["url", "proxy_url"], f"{self.url}/files/{file}")
            voice = {"duration_secs": 1.5, "waveform": "AAAA"} if upload.kind == "voice" else {}
            size = upload.size or len(upload.data)
            message["attachments"] = [
                {"id": file, "filename": upload.name, "content_type": upload.mime, "size": size, **urls, **voice}
            ]
        if reply_to:
            reference = {"channel_id": chat, "message_id": reply_to.id}
            message |= {
                "type": 19,
                "message_reference": reference,
                "referenced_message": self._history[chat][reply_to.id],
            }
        if forwarded:
            snapshot = {
                "message_snapshots": [{"message": message}],
                "message_reference": {"type": 1, "channel_id": "1"},
            }
            message = self._message(chat, person, "", **snapshot)
        if chat.startswith(CHANNELS) and not (mention or reply_to or self._intents & MESSAGE_CONTENT):
            message |= {"content": "", "attachments": []}
        self.inside(self._post(message))

    def forward_embed(self, person, embed):
        snapshots = [{"message": self._message("1", "1", "", embeds=[embed])}]
        forward = {"message_snapshots": snapshots, "message_reference": {"type": 1, "channel_id": "1"}}
        self.inside(self._post(self._message(self.private(person), person, "", **forward)))

    def press(self, person, shown, label):
        self._interact(person, shown.chat, 3, {"component_type": 2, "custom_id": shown.buttons[label]})

    def write_in_the_past(self, person, text, moment):
        message = self._message(self.private(person), person, text, id=str((int(moment * 1000) - 1420070400000) << 22))
        self._history[message["channel_id"]][message["id"]] = message

    def bury(self, chat, number):
        """So many messages that make no events."""
        self._history[chat] |= {each["id"]: each for each in (self._message(chat, "1", "") for _ in range(number))}

    def repeat_last(self):
        self.inside(self._dispatch(*self._last))

    def end_session(self):
        """The session cannot be resumed, and until a new one starts, events go nowhere."""
        socket, self._socket = self._socket, None
        self.inside(socket.send_json({"op": 9, "d": False}))

    def _interact(self, person, chat, kind, data):
        member = {"guild_id": SERVER, "member": {"user": user(person), "roles": [], "flags": 0}}
        interaction = {"id": self._snowflake(), "application_id": ME, "type": kind, "token": "t", "version": 1}
        interaction |= {"data": data, "channel": self._channel(chat), "attachment_size_limit": 10 * 2**20}
        self._last = (
            "INTERACTION_CREATE",
            interaction | (member if chat.startswith(CHANNELS) else {"user": user(person)}),
        )
        self.repeat_last()

    async def _post(self, message):
        self._history[message["channel_id"]][message["id"]] = message
        event = "MESSAGE_CREATE", message | ({"guild_id": SERVER} if message["channel_id"].startswith(CHANNELS) else {})
        self._last = self._last if message["author"]["bot"] else event
        if not self.delays_events:
            await self._dispatch(*event)

    async def _dispatch(self, name, data):
        if self._socket is not None:
            self._sequence += 1
            with suppress(ConnectionError):
                await self._socket.send_json({"op": 0, "t": name, "s": self._sequence, "d": data})

    def routes(self):
        return [
            web.route("*", "/api/v10/{path:.*}", self._api),
            web.get("/", self._connect),
            web.get("/files/{id}", self._file),
        ]

    async def _connect(self, request):
        await self.hold_back(lambda: "the connection" in self.stalled)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41250}})
        async for message in socket:
            match message.json():
                case {"op": 1}:
                    await socket.send_json({"op": 11})
                case {"op": 2, "d": identity} if identity["intents"] & PRIVILEGED_INTENTS & ~self.granted:
                    await socket.close(code=4014)
                case {"op": 2, "d": identity} if identity["token"] == TOKEN:
                    self._socket, self._intents = socket, identity["intents"]
                    session = {"session_id": "s", "resume_gateway_url": f"ws://{self.address}"}
                    await self._dispatch(
                        "READY", {"user": user(ME), "guilds": [{"id": SERVER, "unavailable": True}], **session}
                    )
                    await self._dispatch(
                        "GUILD_CREATE", {"id": SERVER, "channels": [*map(self._channel, self.channels)]}
                    )
                case {"op": 6}:
                    await socket.send_json({"op": 9, "d": False})
        if self._socket is socket:
            self._socket = None
        return socket

    async def _file(self, request):
        self.downloads += 1
        return web.Response(body=self._files[request.match_info["id"]])

    async def _api(self, request):
        path = request.match_info["path"].split("/")
        if request.headers.get("Authorization") != f"Bot {TOKEN}" and path[0] != "interactions":
            raise failure(web.HTTPUnauthorized, 0, "401: Unauthorized")
        form = await request.post()
        body = json.loads(form["payload_json"] if form else await request.text() or "{}")
        answer = (
            await self._in_channel(request, body, form, *path[1:])
            if path[0] == "channels"
            else self._answer(path, body)
        )
        return web.Response(body=json.dumps(answer).encode(), headers={"Content-Type": "application/json"})

    def _answer(self, path, body):
        match path:
            case ["users", "@me"]:
                return user(ME)
            case ["oauth2", "applications", "@me"]:
                flags = {"bot_public": False, "bot_require_code_grant": False, "owner": user(self.person(1))}
                flags["flags"] = MESSAGE_CONTENT_FLAG * bool(self.granted & MESSAGE_CONTENT)
                return {"id": ME, "name": "Herma", "description": "", "icon": None, "verify_key": "", **flags}
            case ["gateway", "bot"]:
                return {"url": f"ws://{self.address}", "shards": 1, "session_start_limit": {}}
            case ["users", "@me", "channels"] if str(body["recipient_id"]).startswith(PEOPLE):
                return self._channel(self.private(str(body["recipient_id"])))
            case ["users", "@me", "guilds"]:
                return [{"id": SERVER, "name": "Acme"}]
            case ["guilds", _, "channels"]:
                return [*map(self._channel, self.channels)]
            case ["guilds", _, "threads", "active"]:
                written = [self._channel(chat) for chat in self._history if chat not in self.archived]
                return {"threads": [each for each in written if each["type"] == 11], "members": []}
            case ["applications", _, "commands"]:
                are_valid = (
                    re.fullmatch("[-_a-z0-9]{1,32}", each["name"]) and 0 < len(each["description"]) <= 100
                    for each in body
                )
                self._require(all(are_valid), "a command's name or description")
                self.menu = body
                return body
            case ["interactions", interaction, _, "callback"]:
                if interaction in self.answered:
                    raise failure(web.HTTPBadRequest, 40060, "Interaction has already been acknowledged.")
                self.answered.append(interaction)
                return {"interaction": {"id": interaction}}
        raise failure(web.HTTPNotFound, 0, "404: Not Found")

    async def _in_channel(self, request, body, form, chat, *path):
        channel = self._channel(chat)
        match request.method, path:
            case ("GET", []) | ("POST", ["typing"]):
                return channel
            case "GET", ["threads", "archived", "public"] | ["users", "@me", "threads", "archived", "private"]:
                threads = [self._channel(each) for each in self.archived if "public" in path]
                return {"threads": [each for each in threads if each["parent_id"] == chat], "has_more": False}
            case "GET", ["messages"]:
                await self.hold_back(lambda: chat in self.stalled)
                after, before = int(request.query.get("after", 0)), int(request.query.get("before", 2**63))
                found, limit = (
                    [v for k, v in self._history[chat].items() if after < int(k) < before],
                    int(request.query["limit"]),
                )
                self._require(1 <= limit <= 100, "a page has 1 to 100 messages")
                return (found[:limit] if after else found[-limit:])[::-1]
            case "POST", ["messages"]:
                return await self._create(request, chat, body, form)
            case "GET", ["messages", message] if message in self._history[chat]:
                return self._history[chat][message]
            case "PATCH", ["messages", message] if shown := self.find(chat, message):
                self._pace(self.seconds_to_wait(("edits", chat), 5, 5))
                before = shown.text
                self._read(shown, body).earlier.append(before)
                self._history[chat][message]["content"] = body["content"]
                return self._history[chat][message]
            case "DELETE", ["messages", message] if shown := self.find(chat, message):
                shown.is_deleted = True
                return self._history[chat].pop(message)
        raise failure(web.HTTPNotFound, 10008, "Unknown Message")

    def _require(self, holds, rule):
        if not holds:
            self.violations.append(rule)
            raise failure(web.HTTPBadRequest, 50035, f"Invalid Form Body: {rule}")

    def _pace(self, seconds):
        if seconds:
            raise failure(web.HTTPTooManyRequests, 0, "You are being rate limited.", retry_after=seconds)

    async def _create(self, request, chat, body, form):
        self._require(len(body.get("nonce", "")) <= 25, "a nonce has 25 characters at most")
        if body.get("enforce_nonce") and body["nonce"] in self._nonces:
            return self._nonces[body["nonce"]]
        shown = Shown("", chat) if form else self._read(Shown("", chat), body)
        if form:
            with form["files[0]"].file as file:
                shown.file = form["files[0]"].filename, file.read()
            if len(shown.file[1]) > 10 * 2**20:
                raise failure(web.HTTPBadRequest, 40005, "Request entity too large")
        if (fault := self.strike(request)) == "refuse":
            raise failure(web.HTTPForbidden, 50007, "Cannot send messages to this user")
        self._pace(fault or self.seconds_to_wait(chat, 5, 5))
        message = self._nonces[body.get("nonce")] = self._message(chat, ME, body.get("content") or "")
        shown.id = message["id"]
        self.show(shown)
        await self._post(message)
        if self.loses_answers:
            self.loses_answers -= 1
            raise web.HTTPBadGateway
        return message

    def _read(self, shown, body):
        content = body["content"]
        self._require(content.strip() and utf16_length(content) <= 2000, "content has 1 to 2000 characters")
        if "components" in body:
            buttons = [button for row in body["components"] for button in row["components"]]
            self._require(all(len(each["custom_id"]) <= 100 for each in buttons), "a custom_id is too long")
            self._require(all(len(each["label"]) <= 80 for each in buttons), "a label is too long")
            sizes = [len(row["components"]) for row in body["components"]]
            self._require(max([len(sizes), *sizes]) <= 5, "at most five rows of five buttons")
            shown.buttons = {each["label"]: each["custom_id"] for each in buttons}
        allowed = body.get("allowed_mentions", {"parse": ["everyone", "roles"]})["parse"]
        shown.pings = bool({"everyone", "roles"} & set(allowed) and re.search("@everyone|@here|<@&", content))
        shown.links, shown.code = [], []
        shown.text = read(content, shown)
        return shown
