"""What holds on every backend. The far side is seen only through the tools, and may have BusyBox and no Python."""

import re
from contextlib import suppress

import anyio
from mcp import MCPError

from support.box import opened, set_options
from support.herma import refusal, until
from support.skills import put_skill

UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"
WEDGES = {
    "exit 7": 7,
    "set -e; false; echo unreachable": 1,
    "set -eux; true": 0,
    "if then fi (": 2,
    "echo 'unclosed": 2,
    "cat; read line": 1,
    "exec >&- 2>&-": 0,
    "exec true": 0,
    "kill -9 $$": 137,
    "trap - EXIT; (sleep 2) & exit 5": 5,
    "cat <<EOF\nno end": 0,
    "--help": 127,
    "trap 'echo failed' ERR; false": 1,
    "trap 'echo step' DEBUG; true": 0,
    "cd() { echo hijacked; }; printf() { :; }": 0,
}


async def test_output_is_the_commands_own_and_state_lasts(box):
    result = await box.run("printf a; echo b >&2; echo c >/dev/stderr; printf 'd\\0e'; false")
    assert result == {"output": "ab\nc\nd\0e", "exit_code": 1}
    await box.run("mkdir 'a b' && cd 'a b'; plain=1; export shared=2; greet() { echo hi $1; }")
    assert await box.output("pwd; greet $plain$shared; cd -") == f"{box.folder}/a b\nhi 12\n{box.folder}\n"


async def test_no_command_wedges_the_next(box):
    await box.run("export kept=yes")
    for command, code in WEDGES.items():
        assert (await box.run(command))["exit_code"] == code, command
        assert await box.run("false; echo $kept") == {"output": "yes\n", "exit_code": 0}, command


async def test_a_replaced_shell_keeps_its_options(box):
    await box.run("shopt -s extglob; set -o pipefail; umask 027; alias say=echo")
    await box.run("pick() { case $1 in @(a|b)) echo picked;; esac; }")
    await box.run("kill -9 $$")
    assert await box.output("pick a; false | true; say $?; umask") == "picked\n1\n0027\n"


async def test_a_server_left_running_neither_blocks_nor_leaks_into_later_output(box):
    pid = (await box.output(f"({UNTIL_GO}; while echo noise; do sleep 0.01; done) & echo $!")).strip()
    assert await box.output("touch go; sleep 0.2; echo clean") == "clean\n"
    assert (await box.run("while :; do :; done", timeout=0.2))["exit_code"] == 124
    assert await box.run(f"! grep -qs ') Z ' /proc/{pid}/stat && kill {pid}") == {"output": "", "exit_code": 0}


async def test_a_program_that_detaches_by_itself_is_not_heard_later(box):
    await box.use("file_write", path=f"{box.folder}/serve", content=f"({UNTIL_GO}; echo noise; touch said) &")
    assert await box.run("bash serve && sleep 0.03") == {"output": "", "exit_code": 0}
    assert await box.output("touch go; until [ -e said ]; do sleep 0.01; done; echo clean") == "clean\n"


async def test_a_skills_script_runs_there_and_goes_when_it_is_erased(box):
    script = '#!/bin/sh\r\ncat "$(dirname "$0")/../assets/greeting.txt"\r\n'
    put_skill(box.herma.home / "skills", "greet", scripts__go_sh=script, assets__greeting_txt="héllo")
    folder = (await box.use("skill_read", name="greet"))["folder"]
    assert await box.output(f"'{folder}/scripts/go.sh'") == "héllo"
    assert box.herma.call("skills_remove", name="greet", erase=True)["text"] == "Erased greet and its history."
    assert (await box.run(f"test -e '{folder}'"))["exit_code"] == 1


async def test_a_timeout_is_a_result_and_ends_the_whole_tree(box):
    await box.run("export kept=yes")
    # The two seconds from TERM to KILL are waited out on one kind with GNU's tools, and one with BusyBox's.
    second = "sleep 60" if box.name in ("local", "docker") else "true"
    stubborn = f"bash -c 'trap \"touch cleaned\" TERM; echo $$; (echo started; exec sleep 60); {second}'"
    for seconds in (0.5, 2, 8):  # on a busy machine, the first may pass before all have started
        command = f"rm -f cleaned; (setsid sleep 60 & echo $!); {stubborn}; touch after"
        result = await box.run(command, timeout=seconds)
        assert result["exit_code"] == 124
        assert f"timed out after {seconds} s" in result["note"]
        if "started" in result["output"]:
            break
    escaped, child = result["output"].split()[:2]
    assert await box.has_ended(escaped)
    assert await box.has_ended(child)
    assert await box.output("echo $kept *") == "yes cleaned\n"


async def test_long_output_is_clipped_and_can_be_read_whole(box):
    result = await box.run("printf '★é%s\\n' {1..3000}")
    assert result["output"].startswith("★é1\n")
    assert result["output"].endswith("★é3000\n")
    assert "�" not in result["output"]
    task, offset = re.search(r'id="(\w+)", offset=(\d+)', result["note"]).groups()
    text = result["output"].partition("\n[…]\n")[0]
    while offset:
        page = await box.task(task, offset=int(offset))
        text += page["output"]
        offset = "".join(re.findall(r"offset=(\d+)", page.get("note", "")))
    assert text == "".join(f"★é{number}\n" for number in range(1, 3001))


async def test_output_streams_as_progress(box):
    seen = anyio.Event()

    async def on_progress(progress, total, message):
        if "early" in message:
            seen.set()

    async def let_it_end():
        await seen.wait()
        await box.use("file_write", path=f"{box.folder}/go", content="")

    async with anyio.create_task_group() as group:
        group.start_soon(let_it_end)
        arguments = {"command": f"echo early; {UNTIL_GO}", "timeout": 20, "backend": box.name}
        result = await box.editor.call_tool("shell", arguments, progress_callback=on_progress)
        seen.set()
    assert result.structured_content["exit_code"] == 0


async def test_no_key_reaches_a_command(box):
    command = "env; bash -lc env; echo listed"
    job = (await box.run(command, background=True))["task"]
    for environment in (await box.output(command), (await box.task(job, "wait"))["output"]):
        assert environment.count("HERMA_COMMAND=") == 2
        assert not re.search("leaked|OPENAI_API_KEY|TELEGRAM_BOT_TOKEN", environment)


async def test_a_deleted_folder_falls_back_to_the_first(box):
    await box.run("mkdir gone; cd gone; rmdir ../gone")
    result = await box.run("pwd")
    assert result["output"] == f"{box.start}\n"
    assert "is gone" in result["note"]


async def test_a_background_command_takes_input_and_can_be_cancelled(box):
    job = (await box.run("read name; sleep 60 & echo hello $name $!; wait", background=True))["task"]
    await box.task(job, "input", text="world")
    said = await box.first_output(job)
    assert said.startswith("hello world")
    assert (await box.task(job, "cancel"))["state"] == "cancelled"
    assert await box.has_ended(said.split()[-1])
    assert "Only a running" in await refusal(box.editor, "task", id=job, action="input", text="x")


async def test_write_makes_folders_and_read_gives_the_same_text(box):
    folder = box.folder.removeprefix(f"{box.start}/")
    await box.use("file_write", path=f"{folder}/a/b/ü.txt", content="one\r\ntwo ★")
    assert await box.output("cat a/b/ü.txt") == "one\r\ntwo ★"
    assert await box.use("file_read", path=f"{folder}/a/b/ü.txt") == {"text": "one\r\ntwo ★"}
    assert await box.use("file_read", path=f"{folder}/a") == {"text": "b/\n"}


async def test_write_keeps_mode_and_links(box):
    await box.run("echo old >run.sh; chmod 750 run.sh; ln -s run.sh link")
    await box.use("file_write", path=f"{box.folder}/link", content="new\n")
    assert await box.output("cat run.sh; ls -l run.sh | cut -c-10; ls -A") == "new\n-rwxr-x---\nlink\nrun.sh\n"


async def test_a_large_file_is_written_whole_and_read_in_pages(box):
    path, lines = f"{box.folder}/long", [f"line {number} ★\n" for number in range(1, 50_000)]
    await box.use("file_write", path=path, content="".join(lines))
    await box.use("file_edit", path=path, old=lines[0], new=lines[0].upper())
    assert await box.use("file_read", path=path, lines=2) == {
        "text": "LINE 1 ★\nline 2 ★\n",
        "note": "Read on with line=3. The last is 49999.",
    }
    text, line = "", 48_000
    while line:
        page = await box.use("file_read", path=path, line=line)
        text += page["text"]
        line = int("".join(re.findall(r"line=(\d+)", page.get("note", ""))) or 0)
    assert text == "".join(lines[47_999:])


async def test_edits_made_at_once_all_land_and_change_nothing_else(box):
    await box.run(r"printf 'caf\xe9\r\n<0><1><2><3><4>\r\n' >f; printf 'caf\xe9\r\n.....\r\n' >wanted")
    async with anyio.create_task_group() as group:
        for number in range(5):
            edit = {"path": f"{box.folder}/f", "old": f"<{number}>", "new": ".", "backend": box.name}
            group.start_soon(box.editor.call_tool, "file_edit", edit)
    assert await box.run("cmp f wanted") == {"output": "", "exit_code": 0}


async def test_what_cannot_be_read_or_written_names_the_cause(box):
    await box.run(r"mkfifo pipe; printf '\x89PNG\0\0' >binary")
    causes = {"missing": "No such file", "pipe": "not a regular file", "binary": "not UTF-8 text", "a\0b": "null"}
    for name, cause in causes.items():
        assert cause in await box.refusal("file_read", path=f"{box.folder}/{name}")
    for name in (".", "pipe"):
        assert "not a regular file" in await box.refusal("file_write", path=f"{box.folder}/{name}", content="x")
    assert await box.refusal("file_write", path=f"{box.folder}/binary/under", content="x" * 100_000)
    assert await box.use("file_read", path=box.folder) == {"text": "binary\npipe\n"}


async def test_state_and_background_commands_outlive_a_killed_daemon_and_foreground_ones_do_not(box):
    async def run_until_killed():
        with suppress(MCPError):
            command = "sleep 60 & echo $! >pid; wait; touch after"
            await box.editor.call_tool("shell", {"command": command, "backend": box.name})

    await box.run("export kept=yes")
    job = (await box.run(f"echo early; {UNTIL_GO}; read word; echo $word; exit 3", background=True))["task"]
    watcher = (await box.run("until [ -s pid ]; do sleep 0.02; done", background=True))["task"]
    async with anyio.create_task_group() as group:
        group.start_soon(run_until_killed)
        await box.task(watcher, "wait")
        await anyio.to_thread.run_sync(box.herma.kill)
    assert await box.output("echo $kept; pwd; touch go") == f"yes\n{box.folder}\n"
    await box.task(job, "input", text="late")
    assert await box.task(job, "wait") == {"id": job, "state": "done", "output": "early\nlate\n", "exit_code": 3}
    assert await box.has_ended("$(<pid)")
    assert await box.output("ls") == "go\npid\n"


async def test_files_and_state_are_intact_after_hibernation(backend):
    herma, name = backend
    async with opened(herma, name) as box:
        set_options(herma, name, idle_seconds=0.05)
        await box.run("export kept=yes; echo intact >file")
        await until(lambda: not (herma.home / "backends" / f"{name}.awake").exists())
        set_options(herma, name, idle_seconds=None)
        assert await box.output("echo $kept; cat file") == "yes\nintact\n"


async def test_a_document_of_several_blocks_is_read_whole(box):
    cell = '{"cell_type": "code", "source": "Zürich"}'
    await box.run(f"""(echo '{{"cells": ['; yes ' ' | head -c 1100000; echo '{cell}]}}') >n.ipynb""")
    assert (await box.use("file_read", path=f"{box.folder}/n.ipynb"))["text"] == "## Cell 1: code\nZürich\n"
