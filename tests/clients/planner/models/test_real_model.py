"""Opt-in: a real model, at the compatible URL in HERMA_TEST_MODEL_URL."""

import json
import os

import pytest

from support.history import import_records

URL = os.environ.get("HERMA_TEST_MODEL_URL")
SECONDS = 900  # a small model on one core
# Literal, because a small model fills in every filter that it is left to choose.
REQUEST = 'Call memory_search with {"query": "cat"} and no other argument. Then tell me what the cat is called.'


@pytest.mark.skipif(not URL, reason="set HERMA_TEST_MODEL_URL, and HERMA_TEST_MODEL if the name matters")
@pytest.mark.timeout(SECONDS + 60)
def test_a_real_model_completes_a_turn_with_a_tool(fresh):
    fresh.run("model", f"real/{os.environ.get('HERMA_TEST_MODEL', 'any')}", "--base-url", URL)
    fresh.run("config", "set", "providers.real.max_output_tokens", 200)
    # A saved fact would stand in the prompt; an old message reaches the model only as the tool's result.
    import_records(fresh, {"conversation": "pets", "text": "The cat is called Marmalade."})
    # Without --yes, no command that the model makes up can run.
    with fresh.start("ask", REQUEST, text=True) as turn:
        reply, remarks = turn.communicate(timeout=SECONDS)
    assert turn.returncode == 0, remarks
    assert "Marmalade" in str(fresh.rows("SELECT text FROM entries WHERE role = 'tool'"))
    assert "marmalade" in reply.lower()
    assert json.loads(fresh.run("usage", "--json").stdout)["usage"][0]["calls"] >= 2
