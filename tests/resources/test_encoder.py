"""Search with the real sentence encoder."""

import os
import shutil

import psutil
import pytest

from support.encoder import cached_encoder, give_encoder
from support.herma import is_alive, wait_until
from support.model import Answer, Gate, says
from support.past import SMALL_TALK, ago, bring_in, refs, talk, tls_story

pytestmark = pytest.mark.timeout(600)  # the first run downloads it

OTHER_ENCODER = "Xenova/all-MiniLM-L6-v2"
VET = talk("vet", "user: the puppy threw up twice after eating grapes, the vet kept her overnight")
SICK_DOG = "Which fruit made my dog ill?"


@pytest.fixture(scope="module")
def _past(_module_herma):
    give_encoder(_module_herma)
    bring_in(
        _module_herma,
        *SMALL_TALK,
        VET,
        talk("de", "user: Der Ersatzschlüssel liegt unter dem Blumentopf neben der Haustür"),
        talk("zh", "user: 我对花生过敏，点菜的时候要注意"),
        tls_story("tls", "Found it: the tunnel's MTU was too high. I lowered it to 1380.", time=ago(days=21)),
    )
    _module_herma.run("memory", "index")


@pytest.fixture
def herma(herma, _past):
    return herma


def encoder_of(herma):
    children = psutil.Process(herma.status()["pid"]).children()
    return next((child for child in children if "herma.resources.encoder.worker" in child.cmdline()), None)


@pytest.mark.parametrize(
    ("question", "ref"),
    [
        (SICK_DOG, "vet:1"),
        ("Where is the spare key hidden?", "de:1"),
        ("Am I allergic to peanuts?", "zh:1"),
        ("¿Por qué no sube mi pan de masa madre?", "bread"),
    ],
)
def test_other_words_and_other_languages_are_found(herma, question, ref):
    assert refs(herma, question)[0].startswith(ref)


def test_the_fix_comes_before_the_dead_end(herma):
    found = refs(herma, "How did we fix the SSL handshake timeout three weeks ago?")
    assert "tls:6" in found[:2]
    assert found.index("tls:6") < found.index("tls:3")


def test_a_fact_is_found_by_meaning_as_soon_as_it_is_saved_also_after_a_restart(herma):
    herma.run("stop")
    herma.call("memory_save", text="The automobile is insured with Northwind until June")
    assert "Northwind" in refs(herma, "who covers my car")[0]


def test_the_planner_recalls_by_meaning_and_only_what_fits(herma, model):
    model.otherwise = lambda request: says("ok")
    refs(herma, "load the encoder")
    herma.ask("Remind me why my dog was sick and had to stay at the animal hospital")
    assert "grapes" in model.requests[0].last
    herma.ask("Explain how quicksort works")
    assert "From memory" not in model.requests[1].last


def test_search_goes_on_when_the_encoder_dies_and_it_dies_with_the_daemon(herma):
    refs(herma, "load the encoder")
    daemon = (first := encoder_of(herma)).parent()
    first.kill()
    assert refs(herma, "grapes")[0] == "vet:1"
    wait_until(lambda: set(daemon.children()) - {first}, 60)
    wait_until(lambda: "vet:1" in refs(herma, SICK_DOG), 60)
    encoder = encoder_of(herma)
    herma.kill()
    wait_until(lambda: not is_alive(encoder.pid))


def test_it_shares_the_daemons_session_so_that_its_priority_counts_but_not_its_ctrl_c(herma):
    refs(herma, "load the encoder")
    encoder = encoder_of(herma)
    assert os.getsid(encoder.pid) == os.getsid(encoder.ppid())
    assert os.getpgid(encoder.pid) != os.getpgid(encoder.ppid())


def test_it_loads_lazily_and_indexes_the_newest_first(fresh, herma):
    give_encoder(fresh)
    shutil.copytree(herma.home / "encoder", fresh.home / "encoder")  # which spares it the conversion
    fresh.call("shell", command="true")
    assert encoder_of(fresh) is None
    days = [(number * 37) % 600 for number in range(600)]
    bring_in(fresh, *(talk(f"d{day}", f"user: note {day}", time=ago(days=day + 1)) for day in days))
    fresh.run("memory", "index")
    order = fresh.rows(
        "SELECT ref FROM vector_signs s JOIN entries e ON e.id = s.entry WHERE ref NOTNULL ORDER BY s.id"
    )
    ages = [int(ref[1:].partition(":")[0]) for (ref,) in order]
    assert len(ages) == 600
    assert max(ages[:30]) < 35
    assert "Everything is indexed" in fresh.run("doctor").stdout


def test_it_can_be_swapped(herma):
    folder = cached_encoder(OTHER_ENCODER)
    herma.run("memory", "index")
    before = herma.rows("SELECT vector FROM vectors ORDER BY entry")
    for name in (OTHER_ENCODER, folder):
        herma.run("config", "set", "memory.encoder", name)
        assert f"with {name}" in herma.run("memory", "index").stdout
        assert herma.rows("SELECT encoder FROM search_state")[0][0].startswith(f"{name} ")
        after = herma.rows("SELECT vector FROM vectors ORDER BY entry")
        assert len(after) == len(before)
        assert not set(after) & set(before)
        assert refs(herma, SICK_DOG, source="import")[0] == "vet:1"
    herma.run("config", "set", "memory.encoder", "off")
    assert refs(herma, SICK_DOG, source="import") == []
    wait_until(lambda: encoder_of(herma) is None)


def test_a_folder_that_holds_no_encoder_is_named(herma):
    (herma.project / "tokenizer.json").write_text("{}")
    herma.run("config", "set", "memory.encoder", herma.project)
    assert "needs tokenizer.json and model.onnx" in herma.fail("memory", "index")
    (herma.project / "model.onnx").write_text("not a graph")
    assert "Cannot load the encoder" in herma.fail("memory", "index")
    assert refs(herma, "grapes")[0] == "vet:1"


def test_nothing_waits_for_a_download(fresh, model):
    class StalledHub(dict):
        def get(self, path):
            return Answer([gate])

    gate, model.pages = Gate(), StalledHub()
    fresh.env |= {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": model.origin}
    bring_in(fresh, VET)
    wait_until(gate.reached.is_set)
    assert refs(fresh, "grapes") == ["vet:1"]
    assert "until the encoder" in fresh.run("doctor").stdout
    gate.opened.set()
