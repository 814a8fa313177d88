"""What goes wrong with Telegram in the field."""

import os
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest

from support.herma import wait_until
from support.jobs import while_stopped
from support.memory import files_holding
from support.model import Answer, Gate, calls, delta, runs, says, stream, usage

from .phone import Phone, picture, words_of
from .standin import Upload
from .standin_telegram import BOT, TOKEN
from .test_suite import Suite

MEMO = Upload("voice", "", (Path(__file__).parents[2] / "server/media/memo.oga").read_bytes(), "audio/ogg")
WHISPER = os.environ.get("HERMA_TEST_WHISPER")


def test_the_menu_has_the_commands_and_the_idle_gateway_is_small(phone):
    wait_until(lambda: {"new", "stop", "voice"} <= set(phone.platform.menu))
    gateway = psutil.Process(phone.gateway.pid)
    assert gateway.memory_info().rss < 100e6


class TestTelegram(Suite):
    pass


def test_emoji_and_marks_are_split_by_utf16_units_and_a_rejected_part_goes_as_plain_text(phone, model):
    model.script(says("😀" * 2049))
    phone.write("Smile")
    wait_until(lambda: len(phone.texts()) == 2)
    assert "".join(phone.texts()) == "😀" * 2049

    phone.new_owner(model)
    model.script(says(marks := "a.b!c(d)e=f-g{h}" * 256))
    phone.write("Marks")
    assert phone.sees("a.b!c").text == marks
    phone.platform.rejects_entities = True
    try:
        model.script(says("**Bold** and [a link](https://example.org/a_b)"))
        phone.write("Go")
        assert "https://example.org/a_b" in phone.sees("Bold and a link").text
    finally:
        phone.platform.rejects_entities = False
    assert not phone.platform.violations


def test_every_part_keeps_its_topic_but_general_and_reply_chains_have_none(phone, model):
    group, topic = phone.platform.group(2), phone.platform.group(2, thread=9)
    model.script(says("word " * 1000 + "end"))
    phone.write("Long one", chat=topic, mention=True)
    phone.sees("end", group)
    phone.herma.call("cron_add", when="in 1 hour", text="For the topic", deliver=f"telegram:{topic}", name="topic")
    phone.herma.call("cron_update", id="topic", action="run")
    assert [each.chat for each in phone.shown(group) if "word" in each.text] == [topic, topic]
    assert phone.sees("For the topic", group).chat == topic
    phone.herma.call("send_message", text="Ships, then shoes", to=f"telegram:{group}:1")
    digest = phone.sees("Ships, then shoes", group)
    assert digest.chat == group
    phone.settled()

    phone.write("Not for the bot, though it answers the topic's first message", chat=topic)
    phone.write("/help@other_bot", chat=group)
    request = phone.asks("More on item two", "Shoes are", chat=group, reply_to=digest, message_thread_id=55)
    assert phone.sees("Shoes are", group).chat == group and "Herma sent the user this" in request.last
    assert len(model.requests) == 2 and not phone.platform.violations


def test_a_cut_paste_and_a_trickling_album_are_one_turn_each(phone, model):
    def is_stored(chat):
        return phone.herma.rows("SELECT 1 FROM arrivals WHERE target = ?", f"telegram:{chat}")

    model.script(says("One paste"))
    phone.write("a" * 4090)
    wait_until(lambda: is_stored(phone.chat))
    phone.write("the rest")
    phone.sees("One paste")
    assert model.requests[0].last.startswith("a" * 4090 + "\nthe rest\n")

    model.script(says("One album"))
    group = phone.platform.group(3)
    phone.write("Compare", chat=group, mention=True, upload=picture(), media_group_id="7")
    wait_until(lambda: is_stored(group))
    phone.write("", chat=group, upload=picture("blue"), media_group_id="7")
    phone.sees("One album", group)
    assert len(model.requests) == 2 and model.requests[1].raw.count(b"data:image/") == 2


def test_a_rich_message_is_read_as_text_with_its_photos(phone):
    photo = {"type": "photo", **phone.platform.attached(picture()), "caption": {"text": "The fjord"}}
    link = {"type": "url", "text": {"type": "bold", "text": "the map"}, "url": "https://example.org/a"}
    blocks = [
        {"type": "heading", "size": 1, "text": "Trip"},
        {"type": "list", "items": [{"label": "1.", "blocks": [{"type": "paragraph", "text": ["See ", link, "."]}]}]},
        {"type": "table", "cells": [[{"text": "Day"}, {"text": "Town"}], [{"align": "left"}, {"text": "Bergen"}]]},
        {"type": "collage", "blocks": [photo, {"type": "video", "video": {"file_id": "x"}}]},
    ]
    read = "Trip\n1. See the map (https://example.org/a).\nDay | Town\n | Bergen\nThe fjord\n(Not shown: video.)\n"
    request = phone.asks("", "Nice", rich_message={"blocks": blocks})
    assert read in words_of(request) and request.raw.count(b"data:image/") == 1

    other = phone.platform._message(phone.chat, BOT) | phone.platform.attached(picture("blue"))
    assert "\n> (A picture, recording or file" in phone.asks("And this?", "Unseen", reply_to_message=other).last


def test_stop_does_not_wait_behind_an_album(phone, model):
    phone.write("Look", upload=picture(), media_group_id="8")
    phone.write("/stop")
    phone.sees("Stopped.")
    phone.settled()
    assert not model.requests


def test_an_approval_does_not_wait_behind_an_album(phone, model):
    model.script(runs("true"), says("It ran"), says("An album"))
    phone.write("Run it")
    question = phone.sees("Run this command?")
    phone.write("Look", upload=picture(), media_group_id="9")
    phone.allows(question)
    wait_until(lambda: len(model.requests) == 3)
    assert b"data:image/" not in model.requests[1].raw and b"data:image/" in model.requests[2].raw


class Ears(BaseHTTPRequestHandler):
    """Transcribes only an upload that is named .ogg. Telegram's own name for it ends in .oga."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200 if re.search(rb'filename="\w+\.ogg"', body) and MEMO.data in body else 400)
        self.end_headers()
        self.wfile.write(b'{"text": "Call the *dentist*"}')


def test_a_voice_memo_is_shown_as_heard_and_can_be_answered_by_voice(phone, model, request):
    request.addfinalizer((ears := HTTPServer(("127.0.0.1", 0), Ears)).server_close)
    threading.Thread(target=ears.handle_request, daemon=True).start()
    provider = f'[providers.ears]\nbase_url = "http://127.0.0.1:{ears.server_port}/v1"'
    phone.configure(rest=f'{provider}\n[media]\ntranscription_model = "ears/one"\nspeech_model = "local/mouth"')
    model.pages["/v1/audio/speech"] = Answer(["OggS OpusHead"], headers={"Content-Type": "audio/ogg"})
    phone.write("/voice on")
    assert phone.asks("", "I will", upload=MEMO).last.startswith("Call the *dentist*\n")
    wait_until(lambda: phone.shown()[-1].is_voice)
    assert phone.texts()[1:3] == ["🎙 Call the *dentist*", "I will"] and phone.shown()[-1].file[1] == b"OggS OpusHead"


def test_a_failed_transcription_a_huge_file_and_a_poll_get_a_plain_reply(phone, model):
    phone.configure(rest='[media]\ntranscription_model = "local/ears"')
    phone.write("", upload=MEMO)
    phone.write("", upload=Upload("document", "film.mp4", b"x", "video/mp4", size=21 * 2**20))
    phone.write("", dice={"emoji": "🎲", "value": 3})
    phone.sees("but not this")
    assert "could not read that voice memo" in phone.texts()[0] and "limit of 20 MB" in phone.texts()[1]
    assert not model.requests and not phone.platform.violations


def test_large_files_pass_both_ways_and_none_replaces_another(phone, model):
    data, folder = os.urandom(3 * 2**20 + 5), phone.herma.home / "workspace/received"
    phone.asks("First", "Got one", upload=Upload("document", ".. $(x)\n.tar.gz", b"old", "application/gzip"))
    model.script(calls(("send_file", {"path": "received/x_-2.tar.gz"})), says("Got two"))
    phone.write("Second", upload=Upload("document", "..\\x).tar.gz", data, "application/gzip"))
    phone.sees("Got two")
    assert (folder / "x_.tar.gz").read_bytes() == b"old" and phone.shown()[1].file == ("x_-2.tar.gz", data)
    phone.settled()
    assert not phone.herma.rows("SELECT 1 FROM outbox_files")


def test_a_conflict_is_borne_for_a_moment_and_only_a_good_poll_ends_the_alarm(phone):
    def polls():
        return sum(method == "getUpdates" for method, _ in phone.platform.calls)

    phone.platform.poll_faults.extend([409] * 100)
    before = polls()
    phone.write("/help", phone.new_person())  # ends the open poll
    wait_until(lambda: polls() > before + 1)
    assert "Another program" not in phone.output()
    wait_until(lambda: "Another program" in phone.output())
    wait_until(lambda: not phone.herma.status()["healthy"])
    assert "Another program" in phone.herma.run("gateway", "status", check=False).stdout
    phone.platform.poll_faults.clear()
    phone.asks("Hello", "Back")
    assert phone.herma.status()["healthy"]


def test_a_long_flood_wait_pauses_that_chat_alone_and_the_reply_goes_on_at_the_unsent_part(phone, model):
    herma, lines = phone.herma, [f"Line {number} " + "x" * 1000 for number in range(9)]
    phone.platform.faults.extend([None, 200])
    model.script(says("\n\n".join(lines)))
    phone.write("Go")
    waiting = "SELECT parts_sent, next_try FROM outbox WHERE state = 'pending' AND error != ''"
    ((parts_sent, next_try),) = wait_until(lambda: herma.rows(waiting))
    assert parts_sent == 1 and 100 < next_try - time.time() <= 200
    herma.call("send_message", text="In a topic", to=f"telegram:{phone.chat}:5")
    herma.call("send_message", text="Elsewhere", to=f"telegram:{(other := phone.new_person())}")
    phone.sees("Elsewhere", other)
    assert len(phone.texts()) == 1 and not phone.platform.violations

    phone.kill()
    while_stopped(herma, "UPDATE outbox SET next_try = next_try - 200")
    phone.platform.banned_until.clear()
    phone.start()
    phone.settled()
    assert "\n\n".join(each.text for each in phone.shown() if each.chat == phone.chat) == "\n\n".join(lines)
    phone.sees("In a topic")


def test_what_was_fetched_and_not_yet_stored_comes_again_after_a_crash(phone, model):
    phone.configure(rest="[a typo")  # so that the daemon takes nothing
    phone.write("Hello")
    wait_until(lambda: "not valid TOML" in phone.output())
    phone.kill()
    assert len(phone.platform.unconfirmed) == 1
    phone.configure()
    model.script(says("Hi"))
    phone.start()
    assert phone.sees("Hi") and len(model.requests) == 1


def test_the_token_is_in_no_log_status_or_chat(phone, model):
    phone.platform.faults.append("502")  # its page names the path
    phone.platform.poll_faults.append(502)
    model.script(says(f"It is at /bot{TOKEN}/getMe"))
    phone.write(f"Why does /bot{TOKEN}/getMe fail?")
    assert phone.sees("It is at").text == "It is at /bot[secret]/getMe"
    secret = TOKEN.partition(":")[2]
    assert "cannot be reached" in phone.output() and secret not in phone.output() + str(phone.herma.status())
    assert [path.name for path in map(Path, files_holding(phone.herma, secret))] == ["config.toml"]


@pytest.mark.skipif(not WHISPER, reason="HERMA_TEST_WHISPER is not set")
@pytest.mark.timeout(900)
def test_a_real_opus_memo_goes_through_real_whisper(fresh, model):
    del fresh.env["HF_HUB_OFFLINE"]
    fresh.env |= {"HF_HOME": str(Path("~/.cache/huggingface").expanduser())}
    fresh.env |= {name: value for name, value in os.environ.items() if name.startswith(("HF_", "SSL_"))}
    phone = Phone(fresh, "telegram")
    try:
        phone.new_owner(model)
        phone.configure(rest=f'[media]\nwhisper = "{WHISPER}"')
        phone.start()
        model.script(says("I will"))
        phone.write("", upload=MEMO)
        phone.sees("I will", seconds=800)
        assert "call the dentist" in phone.texts()[0].lower() and "dentist" in words_of(model.requests[0])
    finally:
        phone.close()


def test_the_next_gateway_deletes_a_draft_and_a_refused_token_loses_no_reply(phone, model):
    gate = Gate()
    model.script(
        stream(delta(role="assistant", content="So far. "), gate, delta(content="Done"), delta("stop"), usage())
    )
    phone.write("Go")
    wait_until(lambda: phone.herma.rows("SELECT 1 FROM chats WHERE draft != '' AND person = ?", phone.owner))
    phone.kill()
    gate.opened.set()
    phone.platform.faults.append("401")
    phone.start()
    wait_until(lambda: phone.texts() == ["So far. Done"])


def test_a_frozen_daemon_does_not_freeze_the_gateway(phone):
    daemon = psutil.Process(phone.herma.status()["pid"])
    daemon.suspend()
    try:
        phone.write("Hello")
        time.sleep(0.3)  # for the gateway to dial
        phone.gateway.terminate()
        assert phone.gateway.wait(10) == 0
    finally:
        daemon.resume()
        phone.platform.unconfirmed.clear()
