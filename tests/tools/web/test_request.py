import base64
import html
import json
import re
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from herma import HermaError
from herma.tools.web.http import parse_url
from herma.tools.web.secrets import hide, secret_for
from herma.tools.web.settings import WebConfig
from support.herma import Person, refusal, use
from support.model import calls, says
from support.site import Sent, Site, as_json, redirect

KEY = "Zq7/w+Kx9 <Lm>&Tt4="


def secret(host, more="", name="shop"):
    return f'[web.secrets.{name}]\nhost = "{host}"\nkey = "{KEY}"\n{more}\n'


def with_secrets(key=KEY, **hosts):
    return WebConfig(secrets={name: {"host": host, "key": key} for name, host in hosts.items()})


def echo(visit):
    return as_json({"headers": visit.headers, "query": visit.query}, headers={"Link": quote(str(visit.query))})


async def test_any_method_is_sent_and_any_status_is_a_result(editor, site):
    url = site.add("/item", as_json({"error": "taken"}, 409, {"Retry-After": 7, "Set-Cookie": "session=1"}))
    for method in ("post", "PUT", "PATCH", "DELETE", "PROPFIND"):
        reply = await use(editor, "web_request", url=url, method=method, body={"name": "é"}, headers="X-Trace: 1")
        visit = site.visits[-1]
        assert (visit.method, json.loads(visit.body), visit.headers["x-trace"]) == (method.upper(), {"name": "é"}, "1")
    assert visit.headers["content-type"] == "application/json"
    assert "cookie" not in visit.headers
    headers = "content-type: application/json\nretry-after: 7"
    assert reply == {"status": 409, "headers": headers, "text": '{"error": "taken"}', "outside": url}
    await use(editor, "web_request", url=url, method="POST", body=[{"a": None}], headers={"X-Trace": 2})
    assert (site.visits[-1].body, site.visits[-1].headers["x-trace"]) == (b'[{"a": null}]', "2")
    for body, kind in (("to=ana&text=hi+there", "application/x-www-form-urlencoded"), ("x = 1", "text/plain")):
        await use(editor, "web_request", url=url, method="POST", body=body)
        assert site.visits[-1].headers["content-type"].startswith(kind)
    assert (await use(editor, "web_request", url=url, method="HEAD"))["text"] == ""
    made = await use(editor, "web_request", url=site.add("/png", Sent(b"\0\1", "image/png", 201)), method="POST")
    assert (made["status"], made["note"]) == (201, "The reply's 2 bytes cannot be shown as text.")


async def test_bad_requests_are_not_sent(editor, site, forbidden, configure):
    configure(secret(site.host))
    for arguments, cause in [
        ({"headers": ["X-A: 1\r\nX-B: 2"]}, "on one line"),
        ({"headers": ["Host: other.test"]}, "cannot be set"),
        ({"headers": ["Range: bytes=0-3"]}, "cannot be set"),
        ({"method": "GET / HTTP/1.1"}, "not a method"),
        ({"secret": "bank"}, f"shop (for {site.host})"),
        ({"offset": 5}, "nothing was sent"),
        ({"url": forbidden.url, "method": "POST"}, "is refused"),
        ({"url": forbidden.url, "secret": "shop"}, "No secret 'shop' belongs to"),
    ]:
        assert cause in await refusal(editor, "web_request", **{"url": site.url} | arguments)
    assert site.connections == 0


async def test_a_change_is_sent_once(editor, site):
    url = site.add("/report", Sent("row\n" * 3000, "text/plain"))
    first = await use(editor, "web_request", url=url, method="POST")
    offset = int(re.search(r"offset=(\d+)", first["note"])[1])
    rest = await use(editor, "web_request", url=url, method="POST", offset=offset)
    assert first["text"] + rest["text"] == "row\n" * 3000
    moved = await use(editor, "web_request", url=site.add("/old", redirect("/report", 307)), method="DELETE")
    assert (moved["status"], "location: /report" in moved["headers"]) == (307, True)
    assert [visit.path for visit in site.visits] == ["/report", "/old"]


@pytest.mark.parametrize(
    ("send_as", "place", "name", "value"),
    [
        ("Authorization: Bearer {key}", "headers", "authorization", f"Bearer {KEY}"),
        (
            "Authorization: Basic {base64}",
            "headers",
            "authorization",
            f"Basic {base64.b64encode(KEY.encode()).decode()}",
        ),
        ("X-Api-Key: {key}", "headers", "x-api-key", KEY),
        ("?api_key={key}", "query", "api_key", KEY),
    ],
    ids=["bearer", "basic", "header", "parameter"],
)
async def test_a_secret_goes_to_its_host_alone_and_never_comes_back(
    editor, site, configure, send_as, place, name, value
):
    with Site() as other:
        configure(secret(site.host, f'send_as = "{send_as}"'), also=[other.host])
        url = site.add("/echo", echo)
        reply = await use(editor, "web_request", url=site.add("/moved", redirect("/echo?page=2")))
        assert getattr(site.visits[-1], place)[name] == value
        assert site.visits[-1].query["page"] == "2"
        assert json.loads(reply["text"])[place][name].endswith("[secret]")
        assert "Zq7" not in str(reply)

        await use(editor, "web_request", url=site.add("/away", redirect(other.add("/back", redirect(url)))))
        await use(editor, "web_fetch", url=url)
        for visit in (*other.visits, *site.visits[-2:]):
            assert name not in getattr(visit, place)


def test_which_addresses_a_secret_belongs_to():
    config = with_secrets(a="api.test", b="nas.test:8443")
    for url, name in {
        "https://API.test:443/x": "a",
        "https://nas.test:8443": "b",
        "https://api.test:8443": "",
        "https://nas.test": "",
        "https://x.api.test": "",
        "https://api.test@evil.test": "",
        "https://api.test.evil.test": "",
    }.items():
        assert secret_for(parse_url(url), "", config) == name
    with pytest.raises(HermaError, match="never sent unencrypted"):
        secret_for(parse_url("http://api.test"), "a", config)
    with pytest.raises(HermaError, match="which `secret`"):
        secret_for(parse_url("https://api.test"), "", with_secrets(a="api.test", c="api.test"))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text('/+=&<"\\ -_', max_size=4), st.text("xy:", max_size=5))
def test_an_echo_is_hidden_in_any_usual_encoding(middle, before):
    secrets = with_secrets(key := f"Zq7wKx{middle}9LmTt4", a="api.test")
    escaped = json.dumps(key).replace("/", "\\/").replace("=", "\\u003d")
    for echoed in (key, quote(key), quote_plus(quote_plus(key)), html.escape(key), escaped, key.encode().hex()):
        assert hide(f"({echoed})".encode(), secrets).replace(b'"', b"") == b"([secret])"
    assert b"[secret]" in hide(base64.b64encode(f"{before}{key}!".encode()), secrets)


async def test_the_planner_asks_before_it_changes_anything(herma, model, site, configure):
    configure(secret(site.host))
    url = site.add("/item", echo)

    async def turn(person, **request):
        model.script(calls(("tool_call", {"name": "web_request", "arguments": {"url": url, **request}})), says("Done"))
        async with herma.editor(elicitation_callback=person) as editor:
            await use(editor, "chat", message=f"Use {url} and {url}?_method=DELETE")
        return person.questions

    assert await turn(Person(False)) == []
    assert await turn(Person(False), headers=["X-HTTP-Method-Override: DELETE"])
    assert await turn(Person(False), url=f"{url}?_method=DELETE")
    assert [visit.method for visit in site.visits] == ["GET"]
    (question,) = await turn(Person(True), method="POST", body='{"pay": 5}')
    assert f"Send POST {url} with your secret shop?" in question
    assert '{"pay": 5}' in question
    assert site.visits[-1].headers["authorization"] == f"Bearer {KEY}"
    assert "Bearer [secret]" in model.requests[-1].last
    assert not any(b"Zq7" in request.raw for request in model.requests)
