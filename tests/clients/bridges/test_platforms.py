"""What is particular to Discord, Slack, WhatsApp and Signal."""

import json
import os
import shutil
import signal
import sqlite3
import threading
import time
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from support.herma import wait_until
from support.model import Answer, runs, says

from . import standin_discord, standin_signal, standin_slack, standin_whatsapp
from .phone import Phone, picture, words_of
from .standin import Shown, Upload
from .test_suite import Suite


def on(*kinds):
    return pytest.mark.parametrize("_module_phone", kinds, indirect=True)


def tell(phone, text, to):
    phone.herma.call("send_message", text=text, to=f"{phone.kind}:{to}")


def check_delivery_by_channel_name(phone):
    tell(phone, "For the team", "#Engineering")
    phone.sees("For the team", phone.platform.group(2))
    tell(phone, "For nobody", "#nowhere")
    wait_until(lambda: "no channel #nowhere" in phone.output())


def check_catching_up(phone, lose_events, somewhere_new):
    """Messages are written while no connection gets events: in chats that have written before, and in new ones."""
    group, thread = phone.platform.group(5), phone.platform.group(5, thread=3)
    phone.configure(guests=[guest := phone.new_person()])
    phone.asks("Hello", "Hi")
    phone.asks("In the channel", "Channel", chat=group, mention=True)
    phone.asks("In the thread", "Thread", chat=thread, mention=True)
    phone.settled()
    phone.model.script(*[says("Caught up")] * 4)
    os.kill(phone.gateway.pid, signal.SIGSTOP)
    lose_events()
    phone.write("Chatter", chat=group)
    phone.write("Missed in the channel", chat=group, mention=True)
    phone.platform.bury(group, 1050)
    phone.write("Missed in the thread", chat=thread, mention=True)
    phone.write("Missed of a new guest", guest)
    phone.write("Missed somewhere new", chat=somewhere_new, mention=True)
    phone.write("/model", mention=True)
    os.kill(phone.gateway.pid, signal.SIGCONT)
    phone.sees("The model is")
    wait_until(lambda: len(phone.model.requests) == 7)
    phone.settled()
    asked = sorted(words_of(request).splitlines()[0] for request in phone.model.requests[3:])
    assert asked == ["Missed in the channel", "Missed in the thread", "Missed of a new guest", "Missed somewhere new"]


def check_a_chat_waits_only_for_its_own_history_and_keeps_its_order(phone):
    """The owner's chat is read first, so the private group has been neither read nor heard when it is written to."""
    group = phone.platform.group(6, thread=5)
    phone.configure(private_groups=[group.partition(":")[0]])
    phone.model.otherwise = lambda request: says("Noted")
    phone.kill()
    phone.write("It was missed", chat=group, mention=True)
    with phone.platform.stalling(phone.chat):
        caught_up = phone.start()
        wait_until(phone.platform.was_held.is_set, 60)
        phone.write("/stop")
        phone.write("It came live", chat=group)
        asked = wait_until(lambda: [each.raw for each in phone.model.requests if b"It came live" in each.raw])[0]
        assert b"It was missed" in asked.partition(b"It came live")[0]
        phone.write("After the stop")
    caught_up()
    phone.sees("Noted")
    phone.settled()
    assert phone.texts()[-2:] == ["Nothing is running.", "Noted"]


def bookmark(phone):
    return phone.herma.home / "bridges" / phone.kind / "bookmark"


def check_an_event_that_is_overtaken_outlasts_a_kill(phone):
    """Nor is a stranger answered for what was turned away in those same seconds."""
    stranger, group = phone.new_person(), phone.platform.group(1)
    phone.platform.delays_events = True
    phone.write("/search overtaken", chat=group, mention=True)
    phone.platform.delays_events = False
    before = len(phone.texts(group))
    phone.write("/help", stranger, mention=True)
    wait_until(lambda: phone.herma.call("bridge_status")["platforms"][phone.kind]["turned_away"] == stranger)
    phone.write("/model", mention=True)
    phone.sees("The model is")
    wait_for_the_bookmark(phone)
    phone.settled()
    phone.kill()
    phone.configure(guests=[stranger])
    phone.start()()
    phone.settled()
    assert len(phone.texts(group)) == before + 1 and not phone.texts(phone.platform.private(stranger))


def wait_for_the_bookmark(phone):
    """Until it holds the owner's last message."""
    query = ("SELECT key FROM arrivals WHERE target = ? ORDER BY id", f"{phone.kind}:{phone.chat}")
    wait_until(lambda: phone.herma.rows(*query)[-1][0] in bookmark(phone).read_text())


@contextmanager
def turned_away_earlier(phone, guests=(), missed=()):
    """A person and a channel are let in while the gateway is down. What they wrote before gets no answer."""
    stranger, group = phone.new_person(), phone.platform.group(2)
    phone.asks("Hello", "Hi")
    phone.settled()
    asked = len(phone.model.requests)
    phone.write("Not for the bot", chat=group)
    for person in (stranger, phone.new_person()):
        phone.write("Let me in", person)
    wait_until(lambda: phone.herma.call("bridge_status")["platforms"][phone.kind]["turned_away"] == person)
    phone.write("/model", mention=True)
    phone.sees("The model is")
    wait_for_the_bookmark(phone)
    phone.settled()
    phone.kill()
    phone.configure(guests=[stranger, *guests], private_groups=[group])
    yield group
    phone.start()()
    phone.settled()
    assert sorted(words_of(each).splitlines()[0] for each in phone.model.requests[asked:]) == sorted(missed)


@contextmanager
def storing_nothing(phone):
    with closing(sqlite3.connect(phone.herma.home / "herma.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


def check_waiting_for_the_daemon(phone, is_acknowledged):
    phone.model.script(says("Stored"))
    with storing_nothing(phone):
        phone.write("Store this")
        with pytest.raises(AssertionError):
            wait_until(is_acknowledged, 0.4)
    phone.sees("Stored")
    wait_until(is_acknowledged)


class OnEach(Suite):
    """test_telegram.py has its own tests of these."""

    def test_a_voice_memo_is_heard_and_answered_aloud(self, phone, model):
        phone.configure(rest='[media]\ntranscription_model = "local/ears"\nspeech_model = "local/mouth"')
        model.pages["/v1/audio/transcriptions"] = {"text": "Call the dentist"}
        model.pages["/v1/audio/speech"] = Answer(["OggS OpusHead"], headers={"Content-Type": "audio/ogg"})
        phone.write("/voice on")
        memo = Upload("voice", "memo.ogg", b"OggS", "audio/ogg")
        assert phone.asks("", "I will", upload=memo).last.startswith("Call the dentist\n")
        (spoken,) = wait_until(lambda: [each for each in phone.shown() if each.file])
        assert spoken.file[1] == b"OggS OpusHead" and spoken.is_voice == (phone.kind in ("whatsapp", "signal"))

    def test_quotes_and_forwards_are_marked(self, phone):
        phone.asks("Hello", "Ships and shoes")
        phone.settled()
        answering = words_of(phone.asks("Go on", "Sealing wax", reply_to=phone.sees("Ships and shoes")))
        assert "(This answers:)\n> Ships and shoes" in answering
        if phone.platform.has_forwards:
            asked = phone.asks("/new", "Noted", forwarded=True, upload=picture())
            assert words_of(asked).lstrip().startswith("(Forwarded") and b"data:image/" in asked.raw


@pytest.mark.parametrize("kind", ["discord", "slack"])
def test_a_first_run_that_is_killed_at_once_loses_nothing_and_answers_nothing_older(new_phone, kind):
    """It has connected and has a message in hand, but has never reached the daemon."""
    with closing(Phone(new_phone.herma, kind)) as phone:
        phone.new_owner(new_phone.model)
        phone.write("/help", mention=True)  # to the program that had the bot until now
        phone.herma.call("cron_list")
        daemon = psutil.Process(phone.herma.status()["pid"])
        with phone.platform.stalling("the connection"):
            phone.start()
            wait_until(phone.platform.was_held.is_set, 60)
            daemon.suspend()
        try:
            wait_until(lambda: "connected as" in phone.output(), 60)
            phone.write("/model", mention=True)
            phone.kill()
        finally:
            daemon.resume()
        phone.start()()
        phone.sees("The model is", seconds=10)
        assert len(phone.texts()) == 1


@on("discord")
class TestDiscord(OnEach):
    def test_a_channel_is_found_by_its_name_unless_two_have_it(self, phone):
        check_delivery_by_channel_name(phone)
        phone.platform.channels[phone.platform.group(3)] = "general"
        tell(phone, "For one of them", "#general")
        wait_until(lambda: "several channels are named #general" in phone.output())
        assert not phone.texts(phone.platform.group(1)) + phone.texts(phone.platform.group(3))

    def test_a_new_session_catches_up(self, phone):
        phone.platform.archived.append(archived := phone.platform.group(2, thread=4))
        check_catching_up(phone, phone.platform.end_session, archived)

    def test_an_event_that_is_overtaken_outlasts_a_kill(self, phone):
        check_an_event_that_is_overtaken_outlasts_a_kill(phone)

    def test_after_a_month_all_that_is_new_is_read_and_nothing_twice(self, phone, model):
        phone.kill()
        bookmark(phone).write_text(json.dumps([(now := time.time()) - 40 * 86400, {}, False]))
        for text, days in (("Answered long ago", 30), ("Written three weeks ago", 21)):
            phone.platform.write_in_the_past(phone.owner, text, now - days * 86400)
        answered = {"id": "its row has gone", "chat": phone.chat, "sender": phone.owner, "text": "/start"}
        phone.herma.call("bridge_receive", platform="discord", messages=[answered | {"time": now - 29 * 86400}])
        model.script(says("Better late"))
        phone.start()()
        phone.sees("Better late")
        phone.settled()
        assert [words_of(each).splitlines()[0] for each in model.requests] == ["Written three weeks ago"]

    def test_chatter_takes_the_bookmark_past_no_message_that_waits_for_the_daemon(self, phone, model):
        config, complaints = phone.herma.home / "config.toml", phone.output().count("waiting for Herma")
        config.write_text("oops = =")
        phone.write("Important")
        phone.write("", phone.new_person(), chat=phone.platform.group(1))
        wait_until(lambda: phone.output().count("waiting for Herma") > complaints)
        phone.gateway.terminate()
        phone.gateway.wait()
        phone.configure()
        model.script(says("It was kept"))
        phone.start()()
        phone.sees("It was kept")

    def test_a_message_whose_confirmation_is_lost_shows_once(self, phone):
        phone.platform.loses_answers = 1
        tell(phone, "Only once", phone.owner)
        phone.settled()
        assert phone.texts() == ["Only once"]

    def test_a_forwarded_embed_is_read(self, phone, model):
        model.script(says("Seen"))
        phone.platform.forward_embed(phone.owner, {"title": "Alert", "fields": [{"name": "Disk", "value": "91%"}]})
        phone.sees("Seen")
        assert "«Alert\nDisk: 91%»" in model.requests[0].last

    def test_a_command_from_the_menu_is_acknowledged(self, phone):
        answered = len(phone.platform.answered)
        wait_until(lambda: phone.platform.menu)
        phone.write("/model")
        phone.sees("The model is")
        wait_until(lambda: len(phone.platform.answered) == answered + 1)

    def test_with_the_content_intent_a_private_group_needs_no_mention_and_nothing_old_is_answered(self, phone):
        with turned_away_earlier(phone, guests=[standin_discord.FORUM]) as group:
            phone.platform.granted = standin_discord.MESSAGE_CONTENT
        assert phone.asks("No mention", "Heard", chat=group).last.startswith("No mention")
        phone.settled()
        check_a_chat_waits_only_for_its_own_history_and_keeps_its_order(phone)


@on("slack")
class TestSlack(OnEach):
    def test_a_channel_is_found_by_its_name(self, phone):
        check_delivery_by_channel_name(phone)

    def test_a_new_connection_catches_up(self, phone):
        check_catching_up(phone, phone.platform.refresh_connection, phone.platform.group(3))

    def test_an_event_that_is_overtaken_outlasts_a_kill(self, phone):
        check_an_event_that_is_overtaken_outlasts_a_kill(phone)

    def test_a_group_dm_is_a_group_and_is_caught_up_though_it_has_never_been_heard(self, phone):
        phone.kill()
        phone.write("/help", chat=standin_slack.GROUP_DM, mention=True)
        phone.write("Not for the bot", chat=standin_slack.GROUP_DM)
        phone.start()()
        assert "/model" not in phone.sees("/new", standin_slack.GROUP_DM).text
        phone.asks("And live", "Heard", chat=standin_slack.GROUP_DM, mention=True)
        assert len(phone.model.requests) == 1 and not phone.platform.violations

    def test_nothing_old_is_answered_and_replies_in_any_thread_are_caught_up(self, phone, model):
        busy = phone.platform.channels["busy"] = phone.platform.group(7)
        buried, deleted = (phone.platform.group(7, thread=number) for number in (1, 2))
        phone.write("A thread that the bot has no part in", chat=buried)
        phone.asks("Start", "Started", chat=deleted, mention=True)
        tell(phone, "Your digest", phone.owner)
        digest = phone.sees("Your digest")
        phone.platform.delete_thread(deleted)
        phone.platform.bury(busy, 1100)
        missed = ["Under the digest", "Under a colleague's", "Under a buried head"]
        with turned_away_earlier(phone, missed=missed):
            model.script(*[says("Caught up")] * 3)
            phone.platform.history_faults.append(1)
            phone.write(missed[0], reply_to=digest)
            phone.write(missed[1], chat=phone.platform.group(1, thread=99), mention=True)
            phone.write(missed[2], chat=buried, mention=True)

    def test_a_long_search_holds_up_no_message_keeps_each_thread_s_order_and_outlasts_a_kill(self, phone):
        phone.platform.channels["archive"] = "C8"
        one, other = (phone.platform.group(8, thread=number) for number in (1, 2))
        phone.kill()
        phone.write("/search first", chat=one, mention=True)
        phone.write("/search other", chat=other, mention=True)
        phone.platform.bury("C8", 1000)
        phone.platform.is_slow = True
        phone.platform.was_held.clear()
        phone.start()
        wait_until(phone.platform.was_held.is_set, 60)
        phone.write("/help", chat=one, mention=True)
        phone.sees("/new", one)
        phone.settled()
        assert len(phone.texts(one)) == 2 and "/new" in phone.texts(one)[1] and not phone.texts(other)
        phone.kill()
        phone.platform.is_slow = False
        phone.start()()
        phone.settled()
        assert len(phone.texts(one)) == 2 and len(phone.texts(other)) == 1

    def test_a_chat_waits_only_for_its_own_history_and_keeps_its_order(self, phone):
        check_a_chat_waits_only_for_its_own_history_and_keeps_its_order(phone)

    def test_a_reply_that_waits_for_its_thread_s_head_holds_up_no_other_chat_and_outlasts_a_kill(self, phone, model):
        with phone.platform.stalling(thread := phone.platform.group(1, thread=42)):
            phone.write("Important", chat=thread, mention=True)
            wait_until(phone.platform.was_held.is_set)
            phone.asks("Elsewhere", "Answered")
            phone.settled()
            phone.kill()
        model.script(says("It was kept"))
        phone.start()()
        phone.sees("It was kept", thread)

    def test_a_mention_is_answered_in_a_thread_and_a_thread_knows_its_head(self, phone):
        group = phone.platform.group(4)
        phone.asks("See https://a.example/?a=1&b=2", "Seen", chat=group, mention=True)
        assert phone.model.requests[0].last.startswith("See https://a.example/?a=1&b=2\n")
        assert phone.sees("Seen", group).chat.startswith(f"{group}:")
        tell(phone, "The build is red", group)
        head = phone.sees("The build is red", group)
        assert "The build is red" in words_of(phone.asks("Why?", "A test", chat=group, reply_to=head))
        assert phone.sees("A test", group).chat == f"{group}:{head.id}"

    def test_a_pasted_table_is_read_and_words_beside_a_forward_stay_the_sender_s(self, phone, model):
        bold = {"type": "rich_text", "elements": [{"elements": [{"type": "text", "text": "Tea"}]}]}
        table = {"blocks": [{"type": "table", "rows": [[bold, None, {"type": "raw_text", "text": "<3"}]]}]}
        for number, (attachment, asked) in enumerate(
            [
                (table, "Sum up\nTea |  | <3\n"),
                ({"is_msg_unfurl": True, "text": "It is down"}, "Sum up\n(This answers:)\n> It is down\n"),
                ({"is_share": True, "text": "x" * 5000}, f"«Sum up\n{'x' * 5000}»"),
            ]
        ):
            model.script(says(f"Summed {number}"))
            phone.platform.write_with(phone.owner, "Sum up", attachment)
            phone.sees(f"Summed {number}")
            assert asked in model.requests[-1].last

    def test_a_burst_keeps_its_order_though_bolt_handles_events_side_by_side(self, phone, model):
        model.otherwise = lambda request: says("Noted")
        os.kill(phone.gateway.pid, signal.SIGSTOP)
        for _ in range(20):
            phone.write("More")
        os.kill(phone.gateway.pid, signal.SIGCONT)
        query = ("SELECT key FROM arrivals WHERE target = ? ORDER BY id", f"slack:{phone.chat}")
        wait_until(lambda: len(phone.herma.rows(*query)) == 20)
        assert (stored := [key for (key,) in phone.herma.rows(*query)]) == sorted(stored)
        phone.settled()

    def test_an_event_is_acknowledged_only_once_it_is_stored(self, phone):
        wait_until(lambda: not phone.platform.unacknowledged)
        check_waiting_for_the_daemon(phone, lambda: not phone.platform.unacknowledged)

    def test_refused_styles_are_left_out(self, phone):
        phone.platform.refuses_styles = True
        tell(phone, "**Bold** <!channel> [link](https://a.example)", phone.owner)
        assert not phone.sees("Bold <!channel> link (https://a.example)").pings
        phone.platform.refuses_styles = False

    def test_a_file_that_is_kept_elsewhere_is_not_fetched_with_the_token(self, phone):
        downloads = phone.platform.downloads
        phone.platform.files_url = phone.platform.url.replace("127.0.0.1", "localhost")
        phone.write("Look", upload=picture())
        phone.platform.files_url = phone.platform.url
        phone.sees("kept outside Slack")
        assert phone.platform.downloads == downloads

    def test_a_wrong_token_is_named(self, phone):
        phone.configure(app_token="xapp-wrong")
        phone.kill()
        phone.start()
        wait_until(lambda: "does not accept the app_token" in phone.output())
        phone.kill()


@on("whatsapp")
class TestWhatsApp(OnEach):
    def test_only_signed_webhooks_for_a_private_chat_with_this_number_count(self, phone):
        platform = phone.platform

        def post(secret=standin_whatsapp.SECRET, phone_id=standin_whatsapp.PHONE_ID, **more):
            message = {"from": phone.owner, "id": "wamid.x", "timestamp": "1", "type": "text", "text": {"body": "No"}}
            body = platform.webhook({"messages": [message | more]}, phone_id)
            return platform.inside(platform.call_gateway(body, secret))[0]

        assert [post(secret=""), post(secret="wrong"), post(padding="x" * 2**22)] == [403, 403, 413]
        assert [post(phone_id="1"), post(group_id="g1"), post(type="reaction", reaction={"emoji": "👍"})] == [200] * 3
        assert phone.asks("Yes", "Heard").last.startswith("Yes\n") and len(phone.model.requests) == 1

    def test_the_webhook_is_verified_by_its_token(self, phone):
        def verify(token):
            query = {"hub.mode": "subscribe", "hub.challenge": "1158", "hub.verify_token": token}
            return phone.platform.inside(phone.platform.call_gateway(**query))

        assert verify(standin_whatsapp.PHRASE) == (200, "1158") and verify("é")[0] == 403

    def test_a_webhook_is_acknowledged_only_once_it_is_stored(self, phone):
        before = phone.platform.acknowledged
        check_waiting_for_the_daemon(phone, lambda: phone.platform.acknowledged > before)

    def test_after_24_hours_messages_wait_until_the_person_writes(self, phone, model):
        model.script(says("Late reply"), says("Fresh reply"))
        phone.platform.deliver(phone.owner, hours_ago=25, type="text", text={"body": "From yesterday"})
        wait_until(lambda: phone.herma.rows("SELECT 1 FROM outbox WHERE text = 'Late reply'"))
        tell(phone, "A reminder", phone.owner)
        assert not phone.texts()
        phone.write("Good morning")
        phone.sees("Fresh reply")
        assert phone.texts() == ["Late reply", "A reminder", "Fresh reply"] and not phone.platform.violations

    def test_a_failure_that_is_reported_later_loses_nothing(self, phone):
        phone.platform.late_failures.append(130429)
        phone.asks("Hello", "Hi")
        assert phone.texts() == ["Hi"]
        status = {"status": "failed", "recipient_id": phone.owner, "errors": [{"code": 131026, "message": "Too late"}]}
        body = phone.platform.webhook({"statuses": [status]}, standin_whatsapp.PHONE_ID)
        phone.platform.inside(phone.platform.call_gateway(body, standin_whatsapp.SECRET))
        assert f"whatsapp:{phone.owner} was accepted, but not delivered" in str(phone.herma.call("inbox_take"))

    def test_a_long_question_is_followed_by_its_buttons(self, phone, model):
        model.script(runs(f"echo {'long ' * 250}"), says("It ran"))
        phone.write("Run it")
        phone.allows(phone.sees("Your answer?"))
        phone.sees("It ran")
        assert phone.texts()[0].count("long") == 250 and not phone.platform.violations

    def test_music_is_a_file_and_the_model_is_told_of_a_quote_that_is_not_known(self, phone):
        song = Upload("music", "song.mp3", b"ID3", "audio/mpeg")
        asked = words_of(phone.asks("", "A song", upload=song, reply_to=Shown("wamid.old", phone.chat)))
        assert "A file of 3 bytes" in asked and "> (an earlier message" in asked

    def test_a_sticker_gets_a_plain_reply(self, phone):
        phone.platform.deliver(phone.owner, type="sticker", sticker={"id": "1", "mime_type": "image/webp"})
        phone.sees("but not this")

    def test_someone_who_hides_their_number_is_answered(self, phone):
        phone.configure(owner="US.134912")
        phone.asks("Hello", "Hi", "US.134912")

    def test_a_file_over_the_limit_is_not_fetched(self, phone):
        downloads = phone.platform.downloads
        phone.write("", upload=Upload("document", "big.pdf", b"x", "application/pdf", size=21 * 2**20))
        phone.sees("20 MB")
        assert phone.platform.downloads == downloads


def is_live_spool(process):
    with suppress(psutil.NoSuchProcess):
        return "spool" in str(process.cmdline())


@on("signal")
class TestSignal(OnEach):
    def test_on_the_owner_s_own_number_only_note_to_self_is_heard(self, phone, model):
        me, friend = standin_signal.ME, phone.new_person()
        phone.configure(owner=me)
        phone.platform.calls.clear()
        phone.write("Dinner at eight?", friend)
        phone.write("ABCD-EFGH", friend)
        phone.write("Are you coming?", friend, chat=phone.platform.group(1), mention=True)
        phone.platform.write_on_linked_phone("Yes, see you", to=friend)
        model.script(says("Noted"))
        phone.platform.write_on_linked_phone("Buy wine", to=me)
        phone.sees("Noted", me)
        assert [request.last.splitlines()[0] for request in model.requests] == ["Buy wine"]
        assert friend not in str(phone.platform.calls) and "groupId" not in str(phone.platform.calls)

    def test_a_message_past_the_limit_or_with_half_a_character_holds_up_no_other(self, phone):
        phone.write("x" * 9_000_000)
        phone.sees("over the limit of 100,000 characters")
        assert phone.asks("y" * 99_998 + " \ud83d", "Read").last.startswith("y" * 99_998 + " ?")

    def test_over_tcp_a_number_is_a_target_and_a_daemon_that_receives_by_itself_is_reported(self, phone):
        assert "--receive-mode" not in phone.output()
        phone.configure(socket=phone.platform.address)
        phone.gateway.terminate()
        phone.gateway.wait()
        assert not phone.platform.is_subscribed  # in a container, nothing outlives the gateway
        phone.platform.is_manual = False
        phone.start()
        wait_until(lambda: "--receive-mode=manual" in str(phone.herma.call("bridge_status")), 60)
        phone.platform.is_manual = True
        tell(phone, "By number", f"+15550100{phone.owner[-3:]}")
        phone.sees("By number")

    def test_what_was_handed_over_outlasts_a_gateway_that_could_not_store_it(self, phone):
        with storing_nothing(phone):
            phone.write("/search first")
            phone.platform.deliver(phone.owner, dataMessage={"message": "It has no timestamp"})
            phone.write("/model")
            phone.kill()
            wait_until(lambda: not phone.platform.is_subscribed)
        phone.start()
        phone.sees("The model is")
        assert len(phone.texts()) == 2
        wait_until(lambda: not list(phone.herma.home.glob("bridges/signal/*.lines")))

    def test_the_spool_outlasts_the_loss_of_its_folder_and_loses_nothing_when_told_to_end(self, phone):
        phone.asks("Hello", "Hi")
        wait_until(lambda: not list(phone.herma.home.glob("bridges/signal/*.lines")))
        shutil.rmtree(phone.herma.home / "bridges")
        phone.asks("Still there?", "Still here")
        (spool,) = [each for each in psutil.Process(phone.gateway.pid).children() if is_live_spool(each)]
        spool.suspend()
        phone.write("/model")  # it is handed over, and unread when the machine shuts down
        spool.terminate()
        spool.resume()
        phone.sees("The model is")
        wait_until(lambda: not is_live_spool(spool))
        phone.asks("And now?", "Here again")

    def test_kills_of_the_gateway_in_a_flood_lose_nothing_and_keep_the_order(self, phone, model):
        def stored():
            rows = phone.herma.rows("SELECT key FROM arrivals WHERE target = ? ORDER BY id", f"signal:{phone.owner}")
            return [key for (key,) in rows]

        def flood():
            while not is_over.wait(0.03):
                phone.write("More")
                written.append(phone.platform.last_id)

        model.otherwise, written, is_over = lambda request: says("Noted"), [], threading.Event()
        (flooding := threading.Thread(target=flood)).start()
        try:
            for _ in range(2):
                enough = len(written) + 5
                wait_until(lambda enough=enough: len(stored()) > enough, 60)
                phone.kill()
                phone.start()
        finally:
            is_over.set()
            flooding.join()
        wait_until(lambda: written[-1] in stored(), 60)
        assert stored() == written
        phone.settled()
