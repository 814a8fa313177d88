"""Fills a home as a user would, and keeps it here by version and schema: `cd tests && python -m old_homes.write`.

Run it once for each release. tests/test_old_homes.py reads every kept home back, so only ever add to what it stores.
"""

import asyncio
import importlib
import json
import re
import shutil
import socket
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path

from mcp import types

from herma import __version__
from herma.resources.migrations import MIGRATIONS
from support.herma import Herma, remote, use, wait_until
from support.model import ScriptedModel, runs, says
from support.past import bring_in, talk

Phone = importlib.import_module("clients.bridges.phone").Phone

FOLDER = Path("/tmp/herma-old-home")  # a home records its projects' paths, so this one says nothing of the machine
LEFT_OUT = ("logs", "daemon.lock", "gateway.lock")
CONFIG = """\
# A comment of the owner's.
backend = "local"
timezone = "Europe/Lisbon"

[memory]
encoder = "off"
reflect = false

[skills]
learn = false

[agents.reviewer]
role = "You review code."
"""


async def always(context, question):
    return types.ElicitResult(action="accept", content={"allow": True, "always": True})


def set_up(herma, model):
    herma.configure(CONFIG)
    herma.run("config", "set", "providers.local.base_url", model.url)
    herma.run("config", "set", "providers.local.api_key", "the-models-old-key")
    herma.run("config", "set", "model", "local/scripted")
    (herma.home / "SOUL.md").write_text("Be brief, like a telegram.\n")


async def remember(herma, editor):
    old = await use(editor, "memory_save", text="The user lives in Porto", kind="user")
    new = await use(editor, "memory_save", text="The user lives in Đà Nẵng", kind="user", replaces=old["id"])
    await use(editor, "memory_save", text="The backups go to nas-02")
    await use(editor, "memory_forget", id=(await use(editor, "memory_save", text="The safe opens with 4711"))["id"])
    with (herma.home / "MEMORY.md").open("a") as file:
        file.write("- The boat is called Marigold\n")
    await use(editor, "memory_search", query="boat")
    story = ["user: the payment calls time out", "assistant: Lowering the MTU to 1400 fixed it."]
    bring_in(herma, talk("imported", *story, time="2024-03-01T09:00:00Z"))
    return {"old_fact": old["id"], "new_fact": new["id"]}


async def work(herma, editor, model):
    model.script(runs("seq 41 42"), says("I counted to 42."))
    await use(editor, "chat", message="Count for me", conversation="counting")
    task = (await use(editor, "shell", command="echo built; exit 3", background=True))["task"]
    await use(editor, "task", id=task, action="wait")
    for body in ("Water them on Mondays.", "Water them on Fridays."):
        await use(editor, "skill_save", name="water-ferns", description="Keep the office ferns alive.", body=body)
    herma.run("skills", "pin", "water-ferns")
    return {"task": task}


def schedule(herma):
    herma.call("cron_add", when="2099-05-04T09:00", name="passport", text="Renew the passport")
    herma.call("cron_add", when="30 7 * * 1-5", name="report", command="echo 12 orders")
    herma.call("cron_update", id="report", action="run")
    wait_until(lambda: [run for run in herma.call("cron_list", id="report")["runs"] if run["state"] == "done"])
    herma.call("cron_update", id="report", action="pause")


async def let_in(herma):
    tokens = {"reader": herma.token("reader"), "revoked": herma.token("revoked")}
    tokens["visitor"] = herma.token("visitor", "read,write", "--guest")
    herma.run("token", "revoke", "revoked")
    with herma.serving() as url:
        async with remote(url, tokens["visitor"]) as guest:
            await use(guest, "memory_save", text="The visitor drinks rooibos")
    return {"tokens": tokens}


def pair(herma, phone, model):
    """The gateway has stopped by the last message, which so stays in the outbox."""
    phone.model, phone.owner = model, phone.new_person()
    phone.chat = phone.platform.private(phone.owner)
    herma.run("gateway", "add", "telegram", *(f"{key}={value}" for key, value in phone.platform.settings().items()))
    phone.start()
    phone.write(wait_until(lambda: re.search(r"minutes: (\w{8})", phone.output()), 60)[1])
    phone.sees("You are paired")
    phone.asks("Hello from the train", "Have a good trip.")
    phone.settled()
    herma.run("stop")
    herma.call("send_message", text="The parcel has come.", to="telegram")
    return {"owner": phone.owner}


async def fill(herma, phone, model):
    set_up(herma, model)
    async with herma.editor(elicitation_callback=always) as editor:
        notes = await remember(herma, editor) | await work(herma, editor, model)
    schedule(herma)
    return notes | await let_in(herma) | pair(herma, phone, model)


def pack(home, notes, target):
    (FOLDER / "notes.json").write_text(json.dumps(notes, indent=1))
    of_this_machine = [str(Path(__file__).resolve().parents[2]), sys.prefix, f"{Path.home()}/"]
    of_this_machine += [name for name in [socket.gethostname()] if len(name) > 5]  # a shorter one occurs by chance

    def checked(member):
        if Path(member.name).name in LEFT_OUT:
            return None
        data = (FOLDER / member.name).read_bytes() if member.isfile() else member.linkname.encode()
        if found := [word for word in of_this_machine if word.encode() in data]:
            sys.exit(f"{member.name} holds {found[0]}, so the home was not kept.")
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tarfile.open(FOLDER / target.name, "w:xz") as archive:
        for path in (home, FOLDER / "notes.json"):
            archive.add(path, path.name, filter=checked)
    shutil.move(FOLDER / target.name, target)


def main():
    FOLDER.mkdir()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, FOLDER)
        herma = Herma(FOLDER)
        herma.env["PATH"] = "/usr/bin:/bin"
        stack.callback(herma.run, "stop")
        stack.callback((model := ScriptedModel()).close)
        stack.callback((phone := Phone(herma, "telegram")).close)
        notes = asyncio.run(fill(herma, phone, model))
        herma.run("stop")
        pack(herma.home, notes, target := Path(__file__).with_name(f"{__version__}-schema{len(MIGRATIONS)}.tar.xz"))
    print(f"Wrote {target}: {target.stat().st_size:,} bytes.")


if __name__ == "__main__":
    main()
