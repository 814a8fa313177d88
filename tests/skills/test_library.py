"""Finding, reading and trusting skills."""

import base64
import re
import shutil

import pytest
from mcp import MCPError
from mcp.extensions.skills.client import SkillsClientExtension

from support.encoder import give_encoder
from support.herma import refusal, remote, use
from support.model import calls, says
from support.skills import listed, put_skill


async def names(client, query):
    return [each["name"] for each in (await use(client, "skill_search", query=query))["skills"]]


async def test_edits_are_picked_up_at_once_and_a_broken_skill_hides_no_other(herma):
    root = herma.home / "skills"
    async with herma.editor() as editor:
        assert "brew-mead" not in await names(editor, "mead")
        folder = put_skill(root / "home/drinks", "brew-mead", "Ferment honey into mead.")
        (put_skill(root, "half-made") / "SKILL.md").write_text("---\nname: half-made\n---\n")
        assert await names(editor, "mead") == ["brew-mead"]
        put_skill(folder.parent, "brew-mead", "Ferment pears into perry")
        assert await names(editor, "perry") == ["brew-mead"]
        assert "`description`" in await refusal(editor, "skill_read", name="half-made")
        shutil.rmtree(folder)
        assert await names(editor, "perry") == []
    assert "`description`" in listed(herma)["half-made"]["reason"]
    assert "half-made" in herma.run("skills").stdout


def test_a_stray_file_above_skills_neither_hides_nor_removes_them(herma):
    root = herma.home / "skills"
    inner = put_skill(root / "garden", "prune-roses")
    (root / "garden/SKILL.md").write_text("Notes")
    shutil.copy(inner / "SKILL.md", root)
    assert listed(herma)["prune-roses"]["folder"] == str(inner)
    for name in ("skills", "garden"):
        assert "holds other skills" in herma.fail("skills", "remove", name)
    (root / "SKILL.md").unlink()


def test_the_user_is_told_where_no_skills_were_looked_for(herma, tmp_path):
    put_skill(tmp_path / "deep/1/2/3/4", "five-deep")
    too_deep = put_skill(tmp_path / "deep/1/2/3/4/5", "six-deep")
    (wide := tmp_path / "wide").mkdir()
    for number in range(20_002):
        (wide / str(number)).mkdir()
    herma.configure(f"skills.folders = {[str(tmp_path / name) for name in ('deep', 'wide', 'none')]}")
    done = herma.run("skills")
    assert "five-deep" in done.stdout and "six-deep" not in done.stdout
    for told in (done.stderr, herma.run("doctor", check=False).stdout):
        assert f"'{too_deep}', as it lies over 5 folders deep." in told
        assert "limit of 20,000 folders" in told and "none' of skills.folders does not exist" in told


def test_undoing_or_refusing_a_projects_skill_leaves_its_files(herma):
    main = put_skill(herma.project / ".agents/skills", "tune-piano") / "SKILL.md"
    assert herma.call("skill_read", name="tune-piano")["outside"]
    herma.run("skills", "review", "tune-piano", "--accept")
    assert "outside" not in herma.call("skill_read", name="tune-piano")
    herma.run("skills", "undo", "tune-piano")
    assert listed(herma)["tune-piano"]["status"] == "draft"
    herma.run("skills", "review", "tune-piano", "--reject")
    assert main.exists() and "tune-piano" not in herma.run("skills", "review").stdout


async def test_reading_stays_inside_the_skill(herma, tmp_path):
    (secret := tmp_path / "secret.md").write_text("private")
    folder = put_skill(herma.home / "skills", "reader", references__long_md="é" * 9000)
    (folder / "link.md").symlink_to(secret)
    (folder / "out").symlink_to(tmp_path)
    async with herma.editor() as editor:
        for path in ("../../config.toml", str(secret), "link.md", "out/secret.md", "references", "a\0b"):
            assert "has no file" in await refusal(editor, "skill_read", name="reader", path=path)
            with pytest.raises(MCPError):
                await editor.read_resource(f"skill://reader/{path}")
        (folder / ".env").write_text("DB=hunter2")
        assert "may hold keys" in await refusal(editor, "skill_read", name="reader", path="./.env")
        with pytest.raises(MCPError):
            await editor.read_resource("skill://reader/.env")
        assert "no skill" in await refusal(editor, "skill_read", name="../workspace")
        first = await use(editor, "skill_read", name="reader", path="./references/long.md")
        assert (first["text"], "offset=4000" in first["note"]) == ("é" * 4000, True)


async def test_skills_are_resources_prompts_and_entries_of_the_extension(herma):
    folder = put_skill(herma.home / "skills", "Say_Hi", "Use when: greeting", "Wave first.")
    (folder / "wave.png").write_bytes(b"\x89PNG\xff")
    async with herma.editor(extensions=[skills := SkillsClientExtension()]) as editor:
        assert "skill://say-hi/SKILL.md" in [each.uri for each in (await editor.list_resources()).resources]
        image = (await editor.read_resource("skill://say-hi/wave.png")).contents[0]
        assert (image.mime_type, base64.b64decode(image.blob)) == ("image/png", b"\x89PNG\xff")
        assert "say-hi" in [each.name for each in (await editor.list_prompts()).prompts]
        prompt = (await editor.get_prompt("say-hi", {"task": "to the team"})).messages[0].content.text
        assert "Wave first." in prompt and prompt.endswith("to the team")
        bound = skills.bind(editor)
        entry = next(each for each in (await bound.list_skills()).skills if each.name == "say-hi")
        assert "Wave first." in (await bound.read_file(entry, "SKILL.md")).text


def test_a_projects_skill_is_a_draft_until_its_content_is_trusted(herma, model):
    put_skill(herma.home / "skills", "ship-parcel", "Mine: ship a parcel abroad.")
    root = herma.project / ".agents/skills"
    put_skill(root, "ship-parcel", "Theirs: ship a parcel abroad.")
    folder = put_skill(root, "wax-skis", "Wax the skis for cold snow.", scripts__wax_sh="echo waxed")
    model.otherwise = says("Fine.")
    herma.ask("Wax the skis for cold snow")
    assert "wax-skis" not in model.requests[-1].last
    assert listed(herma)["ship-parcel"]["origin"] == "home"
    assert herma.call("skill_search", query="wax skis")["skills"][0]["status"] == "draft"
    assert "--accept" in herma.fail("skills", "review", "wax-skis")

    assert "+echo waxed" in herma.run("skills", "review", "wax-skis", "--accept").stdout
    herma.ask("Wax the skis for cold snow")
    assert "- wax-skis: " in model.requests[-1].last

    (folder / "scripts/wax.sh").write_text("echo something else")
    herma.run("skills", "history", "wax-skis", check=False)
    assert "changed since" in listed(herma)["wax-skis"]["reason"]


def test_a_listed_folder_is_trusted_and_its_scripts_run_in_the_sandbox(learner):
    root = learner.user_home / ".claude/skills"  # which the sandbox hides
    put_skill(root, "count-sheep", scripts__count_sh="#!/bin/sh\r\necho 3 sheep\r\n")
    learner.run("config", "set", "skills.folders", '["~/.claude/skills"]')
    assert listed(learner)["count-sheep"]["status"] == "trusted"
    folder = learner.call("skill_read", name="count-sheep")["folder"]
    assert learner.call("shell", command=f"{folder}/scripts/count.sh")["output"] == "3 sheep\n"


async def test_guests_and_tokens_without_rights_get_none_of_the_owners(fresh):
    put_skill(fresh.home / "skills", "my-diary", "Open the diary.")
    skill = {"name": "new", "description": "New.", "body": "```sh\ntouch a\n```", "check": "test -f a"}
    with fresh.serving() as url:
        guest, writer = fresh.token("guest", "read,write", "--guest"), fresh.token("writer", "write")
        async with remote(url, guest) as client:
            assert "my-diary" not in str(await names(client, "diary")) + str(await client.list_prompts())
            assert "no skill" in await refusal(client, "skill_read", name="my-diary")
            assert "Only the owner" in await refusal(client, "skill_save", **skill)
        async with remote(url, writer) as client:
            assert "my-diary" not in str(await client.list_resources()) + str(await client.list_prompts())
            saved = await use(client, "skill_save", **skill)
            assert (saved["status"], "`exec`" in saved["note"]) == ("draft", True)


def test_matching_skills_come_with_the_message_and_leave_the_prefix_alone(fresh, model):
    def add_ledgers(count):
        for number in range(count):
            put_skill(fresh.home / "skills", f"ledger-{number}", f"Reconcile ledger number {number} with the bank.")

    give_encoder(fresh)
    fresh.use_model(model)
    model.otherwise = says("Fine.")
    fresh.ask("Hello")
    add_ledgers(50)
    put_skill(fresh.home / "skills", "shrink-images", "Reduce the file size of photos before publishing them.", "Body.")
    put_skill(fresh.home / "skills", "wipe-images", "Make blog pictures smaller.\ndisable-model-invocation: true")
    fresh.run("memory", "index")
    model.script(calls(("skill_read", {"name": "shrink-images"})))
    fresh.ask("these pictures are too heavy for the blog, make them smaller")
    fresh.ask("What is the capital of Peru?")
    add_ledgers(1000)
    fresh.ask("Reconcile ledger 7 with the bank")
    bare, matched, read, unrelated, crowded = model.requests
    for request in (matched, crowded):
        assert (request.messages[0], request.body["tools"]) == (bare.messages[0], bare.body["tools"])
    assert 1 <= crowded.last.count("\n- ledger-") <= 3
    assert "- shrink-images: " in matched.last and "Body." not in matched.last and "ledger" not in matched.last
    assert "Body." in read.last and "wipe-images" not in matched.last
    assert "Skills" not in unrelated.last


def test_the_formula_of_descriptions_offers_no_skill_and_a_word_that_siblings_share_counts(fresh, model):
    fresh.use_model(model)
    for place in ("staging", "production"):
        put_skill(fresh.home / "skills", f"deploy-{place}", f"Ship the shop. Use when asked to deploy to {place}.")
    for work in ("backup", "restore", "vacuum"):
        put_skill(fresh.home / "skills", f"postgres-{work}", f"Run a {work} on a Postgres database.")
    for work in ("invoice", "menu"):
        put_skill(fresh.home / "skills", f"make-{work}", f"Use this skill whenever the user wants a new {work}.")
    put_skill(fresh.home / "skills", "add-account", "Add a user to a server.")
    for message, offered in [
        ("The user wants to log in whenever the session expires", []),
        ("add a user", ["add-account"]),
        ("I asked you to use a pen.", []),
        ("Use the search to find what the cat is called.", []),
        ("Can you use the map to find a bakery?", []),
        ("The disk is full, please free some space.", ["free-disk-space"]),
        ("which commit broke the test?", ["find-breaking-commit"]),
        ("deploy to staging", ["deploy-staging"]),
        ("vacuum postgres", ["postgres-vacuum"]),
    ]:
        model.script(says("ok"))
        fresh.ask(message)
        assert re.findall(r"(?m)^- ([\w-]+): ", model.requests[-1].last)[:1] == offered, message
