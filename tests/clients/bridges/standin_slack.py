"""Slack's Web API and Socket Mode. It grants only the scopes and events that the app's manifest asks for."""

import html
import json
import math
import re
import time
from collections import defaultdict
from contextlib import suppress
from itertools import count
from pathlib import Path

import yaml
from aiohttp import web

from .isolated import Isolated
from .standin import Shown

BOT_TOKEN, APP_TOKEN, ME = "xoxb-1-standin", "xapp-1-standin", "UBOT"
MANIFEST = yaml.safe_load((Path(__file__).parents[3] / "manifests/slack.yaml").read_text())
TO_LIST = {"public_channel": "channels:read", "private_channel": "groups:read", "mpim": "mpim:read", "im": "im:read"}
GROUP_DM = "G1"
SCOPES = {
    "chat": {"chat:write"},
    "files.info": {"files:read"},
    "files": {"files:write"},
    "conversations.open": {"im:write"},
    # A bot token reads threads in channels too, by the reference page and the live tests of Slack's Java SDK.
    "conversations": {"channels:history", "groups:history", "im:history", "mpim:history"},
}


def failure(code, status=web.HTTPOk, **headers):
    return status(text=json.dumps({"ok": False, "error": code}), content_type="application/json", headers=headers)


class Platform(Isolated):
    can_edit = has_buttons = has_threads = True

    def __init__(self):
        self._ids, self._time, self._socket, self._last = count(1), 0, None, None
        self._history, self._files = defaultdict(list), {}
        self.unacknowledged = set()
        self.channels = {"general": "C1", "random": "C3", "engineering": "C2"}
        self.refuses_styles = False
        self.history_faults = []
        """The next reads of a history are refused as too fast, each for so many seconds."""
        self.is_slow = False
        """While it is slow, each page of a history but the first is held back."""
        super().__init__()
        self.files_url = self.url

    def settings(self):
        return {"bot_token": BOT_TOKEN, "app_token": APP_TOKEN, "api_url": f"{self.url}/api/"}

    def person(self, number):
        return f"U{number:03}"

    def private(self, person):
        return "D" + person[1:]

    def group(self, number, thread=0):
        return f"C{number}" + (f":1700000000.{thread:06}" if thread else "")

    def _timestamp(self):
        with self.lock:
            self._time = max(self._time + 1, time.time_ns() // 1000)
            return f"{self._time // 10**6}.{self._time % 10**6:06}"

    def write(self, person, text, *, chat=None, mention=False, upload=None, reply_to=None, forwarded=False):
        channel, _, thread = (chat or self.private(person)).partition(":")
        text = re.sub(r"https?://\S+", r"<\g<0>>", html.escape(text, quote=False))
        if text.startswith("/") and not (mention or thread or forwarded):
            command = {"command": MANIFEST["features"]["slash_commands"][0]["command"], "text": text[1:]}
            self._push("slash_commands", **command, user_id=person, channel_id=channel, trigger_id=self._timestamp())
            return
        message = {"type": "message", "user": person, "ts": self._timestamp(), "text": f"<@{ME}> " * mention + text}
        if reply_to:
            thread = reply_to.chat.partition(":")[2] or reply_to.id
        if thread:
            if not (head := next((each for each in self._history[channel] if each["ts"] == thread), None)):
                self._history[channel].insert(0, head := {"type": "message", "ts": thread, "user": "U999", "text": ""})
            message |= {"thread_ts": thread, "parent_user_id": head["user"]}
        if forwarded:
            message |= {"text": f"<@{ME}>" * mention, "attachments": [{"is_share": True, "text": text}]}
        if upload:
            file = {"id": f"F{next(self._ids)}", "name": upload.name, "mimetype": upload.mime}
            file |= {
                "size": upload.size or len(upload.data),
                **({"subtype": "slack_audio"} if upload.kind == "voice" else {}),
            }
            self._files[file["id"]] = {
                **file,
                "data": upload.data,
                "url_private": f"{self.files_url}/files/{file['id']}",
            }
            holder = message["attachments"][0] if forwarded else message
            holder |= {"subtype": "file_share", "files": [file]}
        self.inside(self._post(channel, message))

    def write_with(self, person, text, *attachments):
        message = {"type": "message", "user": person, "ts": self._timestamp(), "text": text}
        self.inside(self._post(self.private(person), message | {"attachments": attachments}))

    def press(self, person, shown, label):
        channel, _, thread = shown.chat.partition(":")
        message = {"ts": shown.id, **({"thread_ts": thread} if thread else {})}
        action = {"type": "button", "action_id": shown.action_ids[label], "value": shown.buttons[label]}
        place = {"channel": {"id": channel}, "user": {"id": person}, "team": {"id": "T1"}, "message": message}
        self._push("interactive", type="block_actions", actions=[action], trigger_id=self._timestamp(), **place)

    def bury(self, channel, number):
        """So many messages that make no events."""
        self._history[channel] += [{"type": "message", "ts": self._timestamp()} for _ in range(number)]

    def delete_thread(self, chat):
        channel, _, ts = chat.partition(":")
        self._history[channel] = [each for each in self._history[channel] if each.get("thread_ts", each["ts"]) != ts]

    def repeat_last(self):
        self.inside(self._emit(*self._last))

    def refresh_connection(self):
        """As Slack does every few hours. Until the app has connected again, events go nowhere."""
        socket, self._socket = self._socket, None
        self.inside(socket.send_json({"type": "disconnect", "reason": "refresh_requested"}))

    def _push(self, kind, **payload):
        self._last = kind, payload
        self.repeat_last()

    async def _post(self, channel, message):
        self._history[channel].append(message)
        kind = "im" if channel.startswith("D") else "mpim" if channel == GROUP_DM else "channels"
        assert f"message.{kind}" in MANIFEST["settings"]["event_subscriptions"]["bot_events"]
        event = "events_api", {"type": "event_callback", "team_id": "T1", "event": {**message, "channel": channel}}
        self._last = self._last if "bot_id" in message else event
        if not self.delays_events:
            await self._emit(*event)

    async def _emit(self, kind, payload):
        if self._socket is not None:
            self.unacknowledged.add(envelope := f"envelope-{next(self._ids)}")
            with suppress(ConnectionError):
                await self._socket.send_json({"type": kind, "envelope_id": envelope, "payload": payload})

    def routes(self):
        return [
            web.route("*", "/api/{method}", self._api),
            web.get("/socket", self._connect),
            web.route("*", "/files/{id}", self._file),
        ]

    async def _connect(self, request):
        await self.hold_back(lambda: "the connection" in self.stalled)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self._socket, self.unacknowledged = socket, set()  # a killed gateway leaves some
        await socket.send_json({"type": "hello"})
        async for message in socket:
            self.unacknowledged.discard(message.json()["envelope_id"])
        if self._socket is socket:
            self._socket = None
        return socket

    async def _file(self, request):
        file = self._files[request.match_info["id"]]
        if request.method == "POST":
            file["data"] = await request.read()
            return web.Response(text="OK")
        self.downloads += 1
        is_signed_in = request.headers.get("Authorization") == f"Bearer {BOT_TOKEN}"
        return web.Response(body=file["data"] if is_signed_in else b"<html>Sign in</html>")

    async def _api(self, request):
        method = request.match_info["method"]
        given = {**request.query, **await (request.json() if "json" in request.content_type else request.post())}
        if request.headers.get("Authorization") != f"Bearer {APP_TOKEN if method.startswith('apps') else BOT_TOKEN}":
            raise failure("invalid_auth")
        needed = SCOPES.get(method) or SCOPES.get(method.partition(".")[0], set())
        if method == "users.conversations":
            needed = {TO_LIST[kind] for kind in given["types"].split(",")}
        self._require(needed <= set(MANIFEST["oauth_config"]["scopes"]["bot"]), "missing_scope")
        return web.json_response({"ok": True, **await self._answer(request, method, given)})

    async def _answer(self, request, method, given):
        match method:
            case "auth.test":
                return {"user_id": ME, "bot_id": "B1", "user": "herma", "team": "Acme", "team_id": "T1"}
            case "apps.connections.open":
                return {"url": f"ws://{self.address}/socket"}
            case "conversations.open":
                return {"channel": {"id": self.private(given["users"])}}
            case "users.conversations":
                listed = self.channels | ({"mpdm-ana--bo--herma-1": GROUP_DM} if "mpim" in given["types"] else {})
                return self._page("channels", [{"name": k, "id": v} for k, v in listed.items()], given, 2)
            case "conversations.history" | "conversations.replies":
                self._require(int(given["limit"]) <= 999, "invalid_limit")
                self._pace(self.history_faults and self.history_faults.pop())
                chat = ":".join(filter(None, [given["channel"], given.get("ts")]))
                await self.hold_back(lambda: chat in self.stalled or (self.is_slow and given.get("cursor")))
                return self._page("messages", self._read_history(**given), given, int(given["limit"]))
            case "chat.postMessage":
                return {"ts": await self._accept(request, given, self._read(Shown("", ""), given))}
            case "chat.update" | "chat.delete":
                return self._change(method, given)
            case "files.info":
                return {"file": {key: value for key, value in self._files[given["file"]].items() if key != "data"}}
            case "files.getUploadURLExternal":
                self._files[file := f"F{next(self._ids)}"] = {"name": given["filename"]}
                return {"file_id": file, "upload_url": f"{self.url}/files/{file}"}
            case "files.completeUploadExternal":
                file = self._files[(files := json.loads(given["files"]))[0]["id"]]
                shown = Shown("", "", file=(file["name"], file["data"]))
                await self._accept(request, {**given, "channel": given["channel_id"]}, shown)
                return {"files": files}
        raise failure("unknown_method")

    def _page(self, name, items, given, size):
        end = int(given.get("cursor") or 0) + size
        more = {"has_more": end < len(items), "response_metadata": {"next_cursor": str(end) * (end < len(items))}}
        return {name: items[end - size : end], **more}

    def _read_history(self, channel, ts=None, oldest="0", **_):
        """A channel's history has no replies. A thread's head tells when its last one came."""
        messages = self._history[channel]
        newer = [each for each in messages if each["ts"] > oldest and each.get("thread_ts") == ts]
        if ts:
            if not (head := [each for each in messages if each["ts"] == ts]):
                raise failure("thread_not_found")
            return head + newer
        threads = {
            each["thread_ts"]: {"thread_ts": each["thread_ts"], "latest_reply": each["ts"]}
            for each in messages
            if "thread_ts" in each
        }
        return [each | threads.get(each["ts"], {}) for each in reversed(newer)]

    def _require(self, holds, code):
        if not holds:
            self.violations.append(code)
            raise failure(code)

    def _pace(self, seconds):
        if seconds:
            raise failure("ratelimited", web.HTTPTooManyRequests, **{"Retry-After": str(math.ceil(seconds))})

    async def _accept(self, request, given, shown):
        channel, thread = given["channel"], given.get("thread_ts")
        if not channel.startswith(("C", "D", "G")):
            raise failure("channel_not_found")
        if (fault := self.strike(request)) == "refuse":
            raise failure("is_archived")
        self._pace(fault or self.seconds_to_wait(channel, 6, 6))
        shown.id, shown.chat = self._timestamp(), f"{channel}:{thread}" if thread else channel
        self.show(shown)
        message = {"type": "message", "user": ME, "bot_id": "B1", "ts": shown.id, "text": given.get("text", "")}
        await self._post(channel, message | ({"thread_ts": thread} if thread else {}))
        return shown.id

    def _change(self, method, given):
        shown = next((each for each in self.shown if each.id == given["ts"] and not each.is_deleted), None)
        self._require(shown and shown.chat.partition(":")[0] == given["channel"], "message_not_found")
        self._pace(self.seconds_to_wait((method, given["channel"]), 50, 60))
        if method == "chat.delete":
            shown.is_deleted = True
        else:
            before = shown.text
            self._read(shown, given).earlier.append(before)
            next(each for each in self._history[given["channel"]] if each["ts"] == shown.id)["text"] = given["text"]
        return {"ts": shown.id}

    def _read(self, shown, given):
        self._require(0 < len(given["text"].encode()) <= 4000, "msg_too_long" if given["text"] else "no_text")
        blocks = {block["type"]: block["elements"] for block in given["blocks"]}
        runs = [(section["type"], run) for section in blocks["rich_text"] for run in section["elements"]]
        self._require(runs and all(run["text"] for _, run in runs), "invalid_blocks")
        if self.refuses_styles and any("style" in run for _, run in runs):
            raise failure("invalid_blocks")
        sections = ("".join(run["text"] for run in section["elements"]) for section in blocks["rich_text"])
        shown.links = [run["url"] for _, run in runs if run["type"] == "link" and run["url"] != run["text"]]
        shown.code = [run["text"] for kind, run in runs if "preformatted" in kind or "code" in run.get("style", ())]
        shown.pings = "<!" in given["text"] or any(run["type"] in ("broadcast", "usergroup") for _, run in runs)
        shown.action_ids = {each["text"]["text"]: each["action_id"] for each in blocks.get("actions", [])}
        self._require(len(set(shown.action_ids.values())) == len(shown.action_ids), "invalid_blocks")
        shown.buttons = {each["text"]["text"]: each["value"] for each in blocks.get("actions", [])}
        shown.text = "\n\n".join(section.strip("\n") for section in sections)
        return shown
