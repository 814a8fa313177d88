"""Search by words, as it is before the encoder has been downloaded."""

import json
import sqlite3
from contextlib import closing, suppress
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from herma import HermaError
from herma.resources.migrations.step1_core import WORD_INDEX
from herma.resources.search.dates import find_period, parse_start
from herma.resources.search.query import understand
from herma.resources.search.snippets import snippet
from herma.resources.search.terms import indexed_text
from support.herma import refusal, use, wait_until
from support.memory import found
from support.model import fails, says
from support.past import SMALL_TALK, ago, bring_in, refs, talk, tls_story

SPELLINGS = [
    ("天气", "明天天气很好"),
    ("redis", "重启redis服务"),
    ("服务", "重启redis服务"),
    ("猫", "うちの猫はカレーが好きです"),
    ("カレー", "うちの猫はカレーが好きです"),
    ("회의", "내일 회의는 취소되었습니다"),
    ("ข้าว", "ฉันชอบกินข้าวผัด"),
    ("किताब", "मुझे यह किताब पसंद है"),
    ("сертификаты", "Продлили срок сертификата"),
    ("duong", "con đường này rất dài"),
    ("cafe zurich", "Ein Café in Zürich"),
    ("Cafe\u0301", "Ein Café in Zürich"),
    ("strasse", "Die Straße ist gesperrt"),
    ("Zertifikate", "Das Zertifikat wurde erneuert"),
    ("migrating", "The migrations were squashed"),
    ("buy kayak", "I bought two kayaks"),
    ("retry budget", "call getRetryBudget() first"),
    ("getretrybudget", "call getRetryBudget() first"),
    ("pool", "raise max_pool_size to 40"),
    ("--no-verify", "push with --no-verify"),
    ("10.0.4.17", "the printer is at 10.0.4.17:631"),
    ("ops@example.org", "write to <ops@example.org>."),
    ("C++", "the engine is in C++."),
    ("c#", "the tool is in C#, sadly"),
    ("segfault", "\x1b[1;31msegfault\x1b[0m in worker"),
    ("ＡＢＣ", "the ABC shop"),
    ("IT", "ask the IT desk"),
    ("🎉", "shipped🎉"),
    ("to be or not to be", "to be or not to be"),
]
LOOKALIKES = [
    "vitamin C is good",
    "ánh dương buổi sáng",
    "10 of 17 seats, 4 to 0",
    "no need to verify",
    "天 and 气 apart",
]


@pytest.fixture(scope="module")
def _past(_module_herma):
    texts = dict.fromkeys([text for _, text in SPELLINGS] + LOOKALIKES)
    bring_in(
        _module_herma,
        [{"conversation": f"spelling-{number}", "text": text} for number, text in enumerate(texts)],
        *SMALL_TALK,
        tls_story("old", "Found it: the proxy drops idle links. I turned keepalive on.", time=ago(days=200)),
        tls_story("then", "Found it: the tunnel's MTU was too high. I lowered it to 1380.", time=ago(days=21)),
        tls_story("new", "Found it: DNS gave a dead IPv6 address. I removed that record.", time=ago(days=1)),
        talk("ana", "user: I started learning the cello", author="Ana Lima", time="2025-03-10T10:00:00Z"),
        talk("ben", "user: I started learning the oboe", author="Ben", time="2025-07-04T10:00:00Z"),
    )


@pytest.fixture
def herma(herma, _past):
    return herma


async def test_each_way_of_writing_is_found_first(herma):
    async with herma.editor() as editor:
        assert [(query, (await found(editor, query))[0]) for query, _ in SPELLINGS] == SPELLINGS


def test_a_word_inside_unspaced_text_is_found_beside_plain_matches(herma):
    bring_in(herma, talk("spaced", "user: nginx 下雨"), talk("unspaced", "user: 重启nginx进程", "user: 后天下雨很大"))
    assert {"spaced:1", "unspaced:1"} <= set(refs(herma, "nginx"))
    assert {"spaced:1", "unspaced:2"} <= set(refs(herma, "下雨"))


def test_an_exact_spelling_outranks_a_loose_one(herma):
    assert refs(herma, "đường")[:2] == ["con đường này rất dài", "ánh dương buổi sáng"]
    assert refs(herma, "dương")[0] == "ánh dương buổi sáng"


async def test_a_query_that_matches_nothing_gives_no_hits(herma):
    async with herma.editor() as editor:
        for query in ("", "   ", "???", '"', "*", "\0", "zzyzx qwfp", "4c17a0b"):
            assert await found(editor, query) == [], query


def test_a_huge_query_is_read_at_its_ends(herma):
    assert "bread:1" in refs(herma, "lorem ipsum " * 100_000 + "sourdough")


@pytest.mark.parametrize(
    ("when", "story"), [("three weeks ago", "then"), ("yesterday", "new"), ("7 months ago", "old")]
)
def test_the_fix_is_found_from_the_symptom_and_the_time(herma, when, story):
    hits = refs(herma, f"How did we fix the SSL handshake timeout {when}?")
    assert hits[0].startswith(story)
    assert f"{story}:6" in hits[:6]


def test_the_author_and_the_date_count(herma):
    assert refs(herma, "What did Ben start learning?")[0] == "ben:1"
    assert refs(herma, "What did Ana Lima start learning?")[0] == "ana:1"
    assert refs(herma, "What did Ana start learning?")[0] == "ana:1"
    assert refs(herma, "Who started learning something in March 2025?")[0] == "ana:1"
    assert refs(herma, "What happened on 4 July 2025?")[0] == "ben:1"


def test_filters(herma):
    def stories(**filters):
        return {ref.partition(":")[0] for ref in refs(herma, "handshake", limit=50, **filters)}

    assert stories() == {"old", "then", "new"}
    assert stories(after="5 days ago") == {"new"}
    assert stories(after=ago(days=30)[:10], before=ago(days=10)) == {"then"}
    assert stories(source="editor") == stories(project="/nowhere") == set()
    assert sorted(refs(herma, "handshake", roles=["tool"])[:3]) == ["new:2", "old:2", "then:2"]
    assert "not a time" in herma.fail("call", "memory_search", '{"query": "x", "after": "01/02/2024"}')
    assert stories(after="5 days ago", before="now") == stories(after="5 days ago", before="Tomorrow") == {"new"}
    one_day = '{"query": "x", "after": "2026-05-04", "before": "2026-05-04"}'
    assert "give the next day as `before`" in herma.fail("call", "memory_search", one_day)
    extremes = '{"query": "x", "after": "9999-12-31T23:59-12:00", "before": "0001-01-01T00:00+12:00"}'
    assert "No time is both after 9999-12-31" in herma.fail("call", "memory_search", extremes)


def test_a_filter_holds_to_the_second(herma):
    bring_in(herma, *(talk(f"tick{n}", "user: metronome", time=f"2026-05-04T09:12:0{n}Z") for n in range(4)))
    hits = refs(herma, "metronome", after="2026-05-04T09:12:01Z", before="2026-05-04T09:12:03Z")
    assert sorted(hits) == ["tick1:1", "tick2:1"]


async def test_the_callers_project_ranks_higher_and_can_be_a_filter(herma, tmp_path):
    (other := tmp_path / "other").mkdir()
    async with herma.editor() as here, herma.editor(cwd=other) as there:
        await use(here, "shell", command="echo lighthouse one")
        await use(there, "shell", command="echo lighthouse two")
        for editor, word in ((here, "one"), (there, "two")):
            hits = (await use(editor, "memory_search", query="lighthouse"))["hits"]
            assert (len(hits), word in hits[0]["text"]) == (2, True)
            assert (
                len((await use(editor, "memory_search", query="lighthouse", project=".", source="editor"))["hits"]) == 1
            )
        named = await use(there, "memory_search", query="lighthouse", project="project")
        assert named["hits"] == [] and f"project={other}/project were searched" in named["note"]


def test_people_rank_above_a_dozen_routine_reports(herma):
    report = "assistant: Nightly backup report: the backup finished, and the thing to note is nothing. Run "
    bring_in(
        herma,
        talk("chat", "user: the backup is too slow, lets move it to the nas", time=ago(days=30)),
        *[talk(f"run{number}", f"{report}{number}", source="cron", time=ago(days=number)) for number in range(12)],
    )
    hits = refs(herma, "What did we say about the backup thing?")
    assert hits[0] == "chat:1"
    assert refs(herma, "nightly report")[0].startswith("run")


def test_a_hit_is_a_snippet_around_the_match(herma):
    bring_in(
        herma, talk("log", "tool: " + "noise line\n" * 5000 + "panic: quasar overflow at 0x7f\n" + "more\n" * 5000)
    )
    hit = herma.call("memory_search", query="What was that quasar overflow?")["hits"][0]
    assert "panic: quasar overflow at 0x7f" in hit["text"]
    assert len(hit["text"]) < 700


async def test_the_model_can_answer_from_the_hits(herma, model):
    model.script(
        lambda request: says(f"Feed it more {request.last.split('Excerpts:')[1].split()[0]}"), fails(401, "no")
    )
    async with herma.editor() as editor:
        result = await use(editor, "memory_search", query="Why is my sourdough flat?", answer=True)
        assert result["answer"] == f"Feed it more [{result['hits'][0]['id']}]"
        assert "Feed the starter" in model.requests[0].last
        failed = await use(editor, "memory_search", query="sourdough", answer=True)
        assert failed["hits"]
        assert "no answer" in failed["note"]
        await use(editor, "memory_search", query="sourdough")
    assert len(model.requests) == 2
    assert "memory" in herma.run("usage").stdout


def test_the_planner_recalls_what_fits_once_and_within_a_budget(herma, model):
    model.otherwise = lambda request: says("ok")
    herma.ask("--conversation", "baking", "Why is my sourdough so flat?")
    assert "Feed the starter" in model.requests[0].last
    assert "tulips" not in model.requests[0].last
    assert len(model.requests[0].last) < 2500
    herma.ask("--conversation", "baking", "Is a flat sourdough safe?")
    assert "Feed the starter" not in model.requests[1].last
    assert not any("Feed the starter" in text for text in refs(herma, "starter", limit=50))


@pytest.mark.parametrize("message", ["thanks", "go on", "What is the capital of Peru?"])
def test_the_planner_recalls_nothing_when_nothing_fits(herma, model, message):
    model.script(says("ok"))
    herma.ask(message)
    assert "From memory" not in model.requests[0].last


def test_without_the_encoder_doctor_says_why(herma):
    refs(herma, "anything")
    assert "Search goes by words alone. Cannot download the encoder" in herma.run("doctor", check=False).stdout
    assert "Cannot download the encoder" in herma.fail("memory", "index")


async def test_a_damaged_index_is_an_error_and_is_rebuilt_and_one_of_older_terms_mends_itself(fresh):
    fresh.configure('[memory]\nencoder = "off"')
    bring_in(fresh, *SMALL_TALK, talk("many", *(f"user: filler {number}" for number in range(2500))))
    before = refs(fresh, "Why is my sourdough flat?")
    fresh.run("stop")
    with closing(sqlite3.connect(fresh.home / "herma.db")) as db, db:
        db.execute("UPDATE entry_words_data SET block = x'ffffffffffffffff' WHERE id > 10")
    async with fresh.editor() as editor:
        assert "herma memory index --rebuild" in await refusal(editor, "memory_search", query="sourdough")
    fresh.run("memory", "index", "--rebuild")
    assert refs(fresh, "Why is my sourdough flat?") == before
    assert refs(fresh, "filler 2499")[0] == "many:2500"

    fresh.run("stop")
    with closing(sqlite3.connect(fresh.home / "herma.db")) as db:
        db.executescript(f"DROP TABLE entry_words; {WORD_INDEX}; UPDATE search_state SET terms_version = 0")
    wait_until(lambda: not fresh.call("memory_index")["rebuilding_words"])
    assert refs(fresh, "tulips")[0] == "garden:1"


NOW = datetime(2026, 10, 14, 15, 0, tzinfo=ZoneInfo("Europe/Berlin"))  # a Wednesday


@pytest.mark.parametrize(
    ("words", "start", "end"),
    [
        ("on 2026-09-02", "2026-09-02", "2026-09-03"),
        ("on 1st of February, 2023", "2023-02-01", "2023-02-02"),
        ("on Sept 5", "2026-09-05", "2026-09-06"),
        ("in July 2025", "2025-07-01", "2025-08-01"),
        ("in December", "2025-12-01", "2026-01-01"),
        ("in 2024", "2024-01-01", "2025-01-01"),
        ("2025年3月", "2025-03-01", "2025-04-01"),
        ("yesterday", "2026-10-13", "2026-10-14"),
        ("the day before yesterday", "2026-10-12", "2026-10-13"),
        ("last Friday", "2026-10-09", "2026-10-10"),
        ("last weekend", "2026-10-10", "2026-10-12"),
        ("last week", "2026-10-05", "2026-10-12"),
        ("last month", "2026-09-01", "2026-10-01"),
        ("in the last 10 days", "2026-10-04", "2026-10-14"),
        ("three weeks ago", "2026-09-20", "2026-09-27"),
        ("a couple of months ago", "2026-07-30", "2026-08-29"),
    ],
)
def test_times_in_a_question(words, start, end):
    span = find_period(f"What broke {words}?", NOW).spans[0]
    assert [moment.date().isoformat() for moment in span] == [start, end]


@pytest.mark.parametrize("text", ["May I march on?", "port 2024 is closed", "CVE-2023-4863", "what may 2 users do"])
def test_what_only_looks_like_a_time(text):
    assert find_period(text, NOW) is None


TIME_WORDS = (
    "in on of last this past the a few ago may Feb sept weeks year friday weekend today 0 5 29 31 999 2024 9999"
)
TIME_PIECES = [*(f"{word} " for word in TIME_WORDS.split()), *"-/,0129年月日ſİ٣", "0000", "laſt ", "frıday ", "ſix "]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(TIME_PIECES), max_size=8).map("".join))
def test_any_words_name_a_sound_period_or_none(text):
    if period := find_period(text, NOW):
        assert period.words in text and period.grace_days > 0
        assert all(start.timestamp() <= end.timestamp() for start, end in period.spans)
    with suppress(HermaError):
        parse_start(text, NOW)


def test_a_filter_is_read_exactly_or_refused():
    assert parse_start("1 year ago", NOW) == NOW.replace(year=2025)
    for text in ("2026 Q4", "2026-9"):
        with pytest.raises(HermaError, match="is not a time"):
            parse_start(text, NOW)


def test_the_29th_of_february_is_found_in_leap_years():
    assert [start.year for start, _ in find_period("on Feb 29", NOW).spans] == [2024, 2020]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.text(st.characters(codec="utf-8") | st.sampled_from("aB-_.+#\"'* 天がé9"), max_size=30))
def test_any_text_is_found_by_each_of_its_own_terms(text):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(WORD_INDEX)
        db.execute("INSERT INTO entry_words (rowid, words) VALUES (1, ?)", (indexed_text(text),))
        terms = understand(text, {}, NOW).terms
        for term in terms:
            assert db.execute("SELECT rowid FROM entry_words(?)", (f'"{term}"',)).fetchall() == [(1,)], json.dumps(term)
    assert snippet(text * 20, terms, 40).strip("…") in text * 20


def test_a_message_that_quoted_a_forgotten_fact_is_still_found_by_the_rest(herma):
    fact = herma.call("memory_save", text="The vault opens with heliotrope")
    bring_in(herma, talk("quote", "user: \0 The vault opens with heliotrope, said the locksmith"))
    assert "quote:1" in refs(herma, "heliotrope")
    herma.call("memory_forget", **fact)
    assert refs(herma, "heliotrope") == []
    assert refs(herma, "locksmith") == ["quote:1"]
