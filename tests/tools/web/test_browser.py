"""Real Chromium, on this test's own pages. Its only way out is the guard, and behind that `catch_all`."""

import base64
import itertools
import re
import shutil
import socket
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from urllib.parse import parse_qs

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import types

from support.herma import Person, is_alive, refusal, skip_or_fail, until, use
from support.model import calls, says
from support.site import Sent, redirect

SIGN_IN = """<title>Club</title><form method=post action=/in><label>Name <input name=name></label>
<label>Password <input type=password name=password></label><button>Sign in</button></form>"""
ORDER = """<form method=post action=/order><textarea name=wish aria-label=Wish></textarea>
<select name=size aria-label=Size><option value=s>Small<option value=l>Large</select>
<label><input type=checkbox name=gift> Gift</label><button>Order</button></form>"""


@pytest.fixture(autouse=True)
def _chromium():
    if not (find_spec("playwright") and (shutil.which("chromium") or shutil.which("google-chrome"))):
        skip_or_fail("The browser's tests need herma[browser] and Chromium. Run .ci/install-services.")


def ref(text, name):
    return re.findall(rf'\[(\w+) \w+ "{name}"', text)[-1]


def attachment(body, name):
    return Sent(body, "application/octet-stream", headers={"Content-Disposition": f'attachment; filename="{name}"'})


async def test_the_planner_signs_in_fills_in_a_form_and_downloads_a_file(herma, model, site, configure):
    def members_only(page):
        return lambda visit: page if visit.headers.get("cookie") == "member=ana" else Sent("No", status=403)

    def sign_in(visit):
        is_right = parse_qs(visit.body.decode()) == {"name": ["ana"], "password": ["sésame"]}
        return redirect("/shop", 303, **{"Set-Cookie": "member=ana"}) if is_right else Sent("No", status=403)

    def steps(*steps):
        def answer(request):
            seen = "\n".join(message["content"] or "" for message in request.messages)
            wanted = [{"action": action, "ref": ref(seen, name), "text": text} for action, name, text in steps]
            return calls(*(("tool_call", {"name": "browser", "arguments": each}) for each in wanted))

        return answer

    site.pages = {"/": "<a href=/door>Members</a>", "/door": SIGN_IN, "/in": sign_in, "/shop": members_only(ORDER)}
    site.add("/order", members_only("<h1>Thanks</h1><a href=/receipt>Receipt</a>"))
    site.add("/receipt", members_only(attachment(b"total,9\n", "receipt.csv")))
    model.script(
        calls(("tool_search", {"query": "sign in to a site"})),
        calls(("tool_call", {"name": "browser", "arguments": {"action": "open", "url": site.url}})),
        steps(("click", "Members", "")),
        steps(("type", "Name", "ana"), ("type", "Password", "sésame"), ("press", "Password", "Enter")),
        steps(
            ("type", "Wish", "Blue,\nplease"),
            ("select", "Size", "Large"),
            ("click", "Gift", ""),
            ("click", "Order", ""),
        ),
        steps(("download", "Receipt", "")),
        says("Ordered."),
    )
    person = Person(allow=True)
    async with herma.editor(elicitation_callback=person) as editor:
        result = await use(editor, "chat", message=f"Order a gift at {site.url} as ana, with the password sésame.")
        while "reply" not in result and result.get("state") != "done":  # on a slow machine, the turn becomes a task
            result = {"task": result["task"]} | await use(editor, "task", id=result["task"], action="wait")
    assert "name: browser" in model.requests[1].last
    (order,) = [visit for visit in site.visits if visit.path == "/order"]
    assert parse_qs(order.body.decode()) == {"wish": ["Blue,\r\nplease"], "size": ["l"], "gift": ["on"]}
    assert (herma.project / "downloads/receipt.csv").read_bytes() == b"total,9\n"
    assert f"path: {herma.project}/downloads/receipt.csv" in model.requests[-1].last
    (question,) = person.questions
    assert f"send forms on {site.url} in this conversation?\nFirst: type on textbox 'Name' with 'ana'" in question

    # Another conversation has neither the sign-in nor the consent.
    model.script(
        calls(("tool_call", {"name": "browser", "arguments": {"action": "open", "url": f"{site.url}/shop"}})),
        calls(("tool_call", {"name": "browser", "arguments": {"action": "open", "url": f"{site.url}/door"}})),
        steps(("click", "Sign in", "")),
        says("I may not."),
    )
    herma.ask(f"Try {site.url}/shop and {site.url}/door")
    assert "HTTP 403" in model.requests[-3].last
    assert "Denied" in model.requests[-1].last
    assert [visit.path for visit in site.visits].count("/in") == 1

    async def always(context, params):
        return types.ElicitResult(action="accept", content={"allow": True, "always": True})

    for conversation, person in (("asked", always), ("ruled", None)):
        door = {"action": "open", "url": f"{site.url}/door"}
        model.script(calls(("browser", door)), steps(("type", "Name", "bo")), says("Typed."))
        async with herma.editor(elicitation_callback=person) as editor:
            await use(editor, "chat", message=f"Try {site.url}/door", conversation=conversation)
        assert '"Name" = bo' in model.requests[-1].last


async def test_controls_as_real_forms_have_them(editor, site, forbidden):
    async def browser(action, name, **arguments):
        return await use(editor, "browser", action=action, ref=ref(text, name), **arguments)

    answered = threading.Event()
    site.add("/slow", lambda visit: answered.wait(30) and "Saved")
    site.add("/done", lambda visit: visit.body.decode())
    page = """<form method=post action=/done><select multiple name=c aria-label=Colours><option>red<option>blue</select>
    <input type=checkbox name=ok id=ok style="position: absolute; z-index: -1; opacity: 0"><label for=ok>I agree</label>
    <input type=hidden name=who><button type=button onclick="who.value += prompt('Who?', 'bo')">Name</button>
    <button type=button onclick="fetch('/slow', {method: 'POST'})">Save</button><button>Send</button></form>
    <table><tr><th>Plan<th>Price<tr><td rowspan=2>Pro<td>9<tr><td>90</table>"""
    await refusal(editor, "browser", action="open", url=forbidden.url)
    text = (await use(editor, "browser", action="open", url=site.add("/", page)))["text"]
    assert "Pro (rows: 2, columns: 1) | 9\n90" in text
    await browser("select", "Colours", text="red\nblue")
    await browser("click", "I agree")
    await browser("click", "Name", confirm=True, text="ana")
    await browser("click", "Name", confirm=True)
    assert "no answer yet" in (await browser("click", "Save"))["note"]
    answered.set()
    assert "c=red&c=blue&ok=on&who=anabo" in (await browser("click", "Send"))["text"]


async def test_snapshots_tabs_dialogs_and_screenshots(editor, site):
    async def browser(action, **arguments):
        return await use(editor, "browser", action=action, **arguments)

    site.add("/late", lambda visit: time.sleep(0.4) or "Loaded later")
    site.add("/long", "".join(f"<p>Line {number} of many</p>" for number in range(600)))
    page = """<title>Desk</title><div><div><h2>Tides</h2>
    <p>See <a href=/long target=_blank>the log</a> today</p></div>
    </div><table><tr><th>Port<th>Gale<th>Height<tr><td>Brest<td><td>7 m</table>
    <input type=checkbox checked aria-label=Metric>
    <button onclick="confirm('Sure?') && fetch('/late').then(r => r.text()).then(t => out.innerText = t)">Load</button>
    <ol start=3><li>Moor<li value=7>Run<pre><code>if <b>a</b>:\n\n    <a href=/go>go</a>()</code></pre></ol><pre></pre>
    <ol type=a reversed><li>Ebb<li>Flow</ol><ol style="list-style: none"><li>Home</ol>
    <p id=out></p><iframe srcdoc="<button onclick='this.innerText=`Pressed`'>Framed</button>"></iframe>
    <div><template shadowrootmode=open><pre>a\n b</pre></template></div>"""
    assert "Start with open" in await refusal(editor, "browser", action="look")
    text = (await browser("open", url=site.add("/", page)))["text"]
    assert re.sub(r"\[\w+ ", "[", text).splitlines() == [
        "Title: Desk",
        "## Tides",
        'See [link "the log" /long] today',
        "Port | Gale | Height",
        "Brest |  | 7 m",
        '[checkbox "Metric" checked]',
        '[button "Load"]',
        *("3. Moor", "7. Run", "```", "if a:", "", "    go()", "```", '[link "go" /go]', "b. Ebb", "a. Flow", "Home"),
        "iframe:",
        '[button "Framed"]',
        *("```", "a", " b", "```"),
    ]
    assert "'Sure?'. It was cancelled" in (await browser("click", ref=ref(text, "Load")))["note"]
    assert (await browser("click", ref=ref(text, "Load"), confirm=True))["text"] == "Loaded later"
    assert '"Pressed"' in (await browser("click", ref=ref(text, "Framed")))["text"]
    assert "wrong kind of element" in await refusal(editor, "browser", action="type", ref=ref(text, "Load"), text="x")
    assert "no element" in await refusal(editor, "browser", action="click", ref="e1 >> css=button")

    log = await browser("click", ref=ref(text, "the log"))
    assert log["tabs"] == f"1: {site.url}/\n2: {site.url}/long (in front)"
    offset = int(re.search(r"offset=(\d+)", log["note"])[1])
    assert (await browser("look", offset=offset))["text"].startswith(f"Line {log['text'].count('Line')} of")
    assert (await browser("look", text="line 560"))["text"].startswith("Line 560 of")
    assert (await browser("scroll"))["note"] == "Nothing changed."
    assert "Loaded later" in (await browser("tab", tab=1))["text"]
    assert "tabs" not in await browser("close", tab=2)
    assert "no tab 2" in await refusal(editor, "browser", action="tab", tab=2)
    await browser("open", url=f"{site.url}/long")
    assert (await browser("back"))["outside"] == f"{site.url}/"
    picture = (await editor.call_tool("browser", {"action": "screenshot"})).content[-1]
    assert base64.b64decode(picture.data).startswith(b"\xff\xd8")
    crowd = "<div hidden>" + "<br>" * 50_000
    assert "too large" in (await browser("open", url=site.add("/crowd", crowd)))["text"]
    assert "over 120 deep" in (await browser("open", url=site.add("/deep", "<blockquote>a" * 510)))["text"]
    assert (await browser("close"))["text"] == "No tab is open."


async def test_a_step_says_what_it_did(editor, site):
    page = """<p>Tea <s>40</s> 10<sup>2</sup></p><details><summary>Refunds</summary>In 30 days</details>
    <div id=cart><p>Pot</p><p>Cup</p></div><button onclick="cart.append(cart.firstChild)">Sort</button>
    <button onclick="cart.append(cart.lastChild.cloneNode(true))">More</button>
    <form><select aria-label=Size><option value=2>1<option value=1>2</select><input required><button>Go</button>"""

    async def step(action, name, **arguments):
        return (await use(editor, "browser", action=action, ref=ref(text, name), **arguments))["text"]

    text = (await use(editor, "browser", action="open", url=site.add("/shop", page)))["text"]
    assert "Tea ~~40~~ 10 ^2" in text
    opened = await use(editor, "browser", action="click", ref=re.search(r"Refunds \[(\w+)", text)[1])
    assert "In 30 days" in opened["text"]
    assert "Cup\nPot" in await step("click", "Sort")
    assert await step("click", "More") == "Pot\nPot"
    assert '"2" selected' in await step("select", "Size", text="2")
    assert "not valid: Please fill" in await step("click", "Go")


async def test_no_request_of_a_page_gets_past_the_guard(herma, configure, editor, site, forbidden, tmp_path):
    (private := tmp_path / "private.txt").write_text("Only for the owner")
    away = site.add("/away", redirect(forbidden.url))
    site.add("/worker.js", Sent(f"fetch('{forbidden.url}')", "text/javascript"))
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        page = f"""<link rel=preconnect href={forbidden.url}><img src={forbidden.url}/a.png><img src={away}>
        <iframe src=http://localhost:{forbidden.port}></iframe><iframe src={private.as_uri()}></iframe>
        <a href={private.as_uri()}>File</a><p id=out></p><script>
        const failed = socket => new Promise(done => socket.onerror = done)
        const call = new RTCPeerConnection({{iceServers: [{{urls: 'stun:127.0.0.1:{udp.getsockname()[1]}'}},
            {{urls: 'turn:{forbidden.host}?transport=tcp', username: 'a', credential: 'b'}}]}})
        call.createDataChannel('a'); call.setLocalDescription()
        new Worker('/worker.js'); navigator.serviceWorker.register('/worker.js')
        navigator.sendBeacon('{forbidden.url}')
        Promise.allSettled([fetch('{forbidden.url}'), failed(new WebSocket('ws://{forbidden.host}')),
            new WebTransport('https://127.0.0.1:{udp.getsockname()[1]}').ready, failed(new WebSocket('ws://{site.host}/ws'))
        ]).then(() => fetch('/tried'))</script>"""
        seen = await use(editor, "browser", action="open", url=site.add("/", page))
        await until(lambda: {"/tried", "/ws"} <= {visit.path for visit in site.visits})
        assert f"{forbidden.host} is refused" in seen["note"]
        await use(editor, "browser", action="click", ref=ref(seen["text"], "File"))
        assert "Only for the owner" not in (await use(editor, "browser", action="look"))["text"]
        with pytest.raises(BlockingIOError):
            udp.recv(1)
    for url in (forbidden.url, away):
        assert f"{forbidden.host} is refused" in await refusal(editor, "browser", action="open", url=url)
    for url in (private.as_uri(), f"view-source:{site.url}", "chrome://version"):
        assert "not a web address" in await refusal(editor, "browser", action="open", url=url)
    herma.configure("web = oops")  # broken settings allow nothing, and end no session
    assert "not valid TOML" in await refusal(editor, "browser", action="open", url=site.add("/unseen", ""))
    configure()
    await use(editor, "browser", action="look")
    assert "/unseen" not in [visit.path for visit in site.visits]


async def test_downloads_replace_nothing_and_stay_in_the_project(herma, editor, site, configure, tmp_path):
    configure("browser.download_megabytes = 1")
    folder, url = herma.project / "downloads", site.add("/a", attachment(b"new", "../.env rc.tar.gz"))
    folder.symlink_to(tmp_path)
    assert "real folder" in await refusal(editor, "browser", action="download", url=url)
    folder.unlink()
    for name in ("env_rc.tar.gz", "env_rc-2.tar.gz"):
        assert (await use(editor, "browser", action="download", url=url))["path"] == str(folder / name)
    shown = site.add("/doc.pdf", Sent(b"%PDF-1.4", "application/pdf"))
    assert (await use(editor, "browser", action="download", url=shown))["text"] == "Saved 8 bytes."
    site.add("/plain.txt", Sent("Shown", "text/plain"))
    links = await use(editor, "browser", action="open", url=site.add("/", "<a href=plain.txt target=_blank>Text</a>"))
    await use(editor, "browser", action="download", ref=ref(links["text"], "Text"))
    assert (folder / "plain.txt").read_text() == "Shown"

    offered = await use(editor, "browser", action="open", url=site.add("/b", attachment(b"unasked", "b.txt")))
    assert "offers the file b.txt" in offered["note"]
    assert not (folder / "b.txt").exists()
    await use(editor, "browser", action="download")
    assert (folder / "b.txt").read_text() == "unasked"
    endless = site.add("/endless", attachment((time.sleep(0.01) or bytes(2**16) for _ in itertools.count()), "c.bin"))
    assert "over the limit of 1 MB" in await refusal(editor, "browser", action="download", url=endless)
    assert len(list(folder.iterdir())) == 5


NODES = st.recursive(
    st.text(max_size=3),
    lambda inner: st.fixed_dictionaries(
        {"role": st.sampled_from(["link", "row", "cell", "heading", "generic", "iframe", "button", "listitem", "img"])},
        optional={
            "name": st.text(max_size=3),
            "url": st.text("/:[#a", max_size=5),
            "children": st.lists(inner, max_size=3),
        },
    ),
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(NODES, max_size=3), st.sampled_from(["row", "paragraph", "main", "link", "generic"]))
def test_a_snapshot_keeps_a_button_among_any_neighbours(neighbours, role):
    from herma.tools.web.browser.snapshot import render

    tree = [{"role": role, "children": [*neighbours, {"role": "button", "name": "Pay", "ref": "e1"}]}]
    lines, elements = render(tree, "https://a.test/", {})
    assert '[e1 button "Pay"]' in "\n".join(lines) and not elements["e1"].is_link


async def test_chromium_starts_again_after_a_crash_and_ends_when_idle_and_with_the_daemon(herma, site, configure):
    herma.call("cron_list")
    daemon = psutil.Process(herma.status()["pid"])

    def opened():
        assert "Hello" in herma.call("browser", action="open", url=site.add("/", "Hello"))["text"]
        for each in daemon.children(recursive=True):
            with suppress(psutil.Error):  # an earlier one may just be ending
                if "run-driver" in each.cmdline():
                    return each.parent(), each, *each.children(recursive=True)
        pytest.fail("Playwright's driver does not run")

    async def ended(*processes):
        await until(lambda: not any(is_alive(process.pid) for process in processes))

    for place in (2, 1, 0):  # Chromium, its driver, and Herma's process for them
        (processes := opened())[place].kill()
        await ended(*processes[place : place + 2])
    processes = opened()
    configure("browser.idle_seconds = 0.1")
    await ended(*processes)
    configure('browser.executable = "/nowhere/chrome"')
    assert "no such program" in herma.fail("call", "browser", f'{{"action": "open", "url": "{site.url}"}}')
    configure()
    processes = opened()
    herma.kill()
    await ended(*processes)
