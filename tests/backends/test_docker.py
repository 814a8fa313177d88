import socket

import anyio
import pytest

from herma.tools.execution.machines import make_backend
from support.box import Box, set_options
from support.herma import until
from support.registry import registry
from support.services import docker_engine, scratch_folder


@pytest.fixture(scope="module")
def engine():
    with docker_engine() as engine:
        yield engine


@pytest.fixture
async def box(engine, herma, request):
    name = request.node.originalname[5:30].replace("_", "-")
    set_options(herma, name, kind="docker", image=engine.image, host=engine.host)
    async with herma.editor() as editor:
        yield Box(herma, name, editor)


def container_of(engine, box):
    [found] = engine.api.containers(all=True, filters={"name": box.name})
    return engine.api.inspect_container(found)


async def test_it_is_limited_and_sees_nothing_of_this_machine(engine, box):
    set_options(box.herma, box.name, memory="64m", cpus=0.5, processes=100, network=False)
    (box.herma.project / "private").touch()
    assert await box.output(f"pwd; ls -A; ls {box.herma.project} 2>/dev/null") == "/workspace\n"
    lost = await box.run(f"cd {box.herma.project}; pwd")
    assert lost["output"].endswith("/workspace\n") and "work starts in /workspace" in lost["note"]
    status = await box.output("grep -E 'CapBnd|NoNewPrivs' /proc/self/status")
    assert status.split() == ["CapBnd:", "00000000000000eb", "NoNewPrivs:", "1"]
    limits = container_of(engine, box)["HostConfig"]
    assert [limits[name] for name in ("CpuQuota", "PidsLimit", "NetworkMode", "Init")] == [50_000, 100, "none", True]
    greedy = await box.run("dd if=/dev/zero of=/dev/null bs=200M count=1")
    assert greedy["exit_code"] == 137
    assert "which is 64m" in greedy["note"]


async def test_new_options_make_a_new_container_with_the_same_files(engine, box):
    await box.run("echo intact >file; export kept=yes")
    first = container_of(engine, box)["Id"]
    job = (await box.run("echo up; read line; echo $line", background=True))["task"]
    await box.first_output(job)
    for memory, network in (("512", True), ("4g", "mistyped")):
        set_options(box.herma, box.name, memory=memory, network=network)
        assert "Docker refused" in await box.refusal("shell", command="true")
    set_options(box.herma, box.name, network=True)
    bare = engine.api.create_container(engine.image, ["rm", (await box.output("command -v bash")).strip()])
    engine.api.start(bare)
    engine.api.wait(bare)
    for image, user in ((engine.api.commit(bare)["Id"], "0"), (engine.image, "nobdy"), (engine.image, "0:nogrp")):
        set_options(box.herma, box.name, image=image, user=user)
        assert "Bash does not start" in await box.refusal("shell", command="true")
    set_options(box.herma, box.name, user=None)
    await box.run("true")
    set_options(box.herma, box.name, user="nobody")
    box.herma.kill()
    await box.task(job, "input", text="alive")
    assert (await box.task(job, "wait"))["output"] == "up\nalive\n"
    assert container_of(engine, box)["Id"] == first
    assert await box.output("echo more >>file; cat file; echo $kept; whoami") == "intact\nmore\nyes\nnobody\n"
    assert container_of(engine, box)["Id"] != first


async def test_it_stops_when_idle_and_destroying_it_leaves_nothing(engine, box):
    set_options(box.herma, box.name, idle_seconds=0.2)
    await box.run("true")
    await until(lambda: container_of(engine, box)["State"]["Status"] == "exited")
    await make_backend(box.name, {"kind": "docker"}, box.herma.home).destroy()
    assert not engine.api.containers(all=True, filters={"name": box.name})
    assert not engine.api.volumes(filters={"name": box.name})["Volumes"]


async def test_a_new_host_stops_the_old_container_but_not_under_a_command(engine, box):
    job = (await box.run("echo up; read line; echo $line", background=True))["task"]
    with docker_engine() as other:
        set_options(box.herma, box.name, host=other.host, idle_seconds=0.1)
        await box.run("true")
        await anyio.sleep(0.5)
        await box.task(job, "input", text="alive")
        assert (await box.task(job, "wait"))["output"] == "up\nalive\n"
        await until(lambda: not (box.herma.home / "backends" / f"{box.name}.awake").exists())
        assert [container_of(each, box)["State"]["Status"] for each in (engine, other)] == ["exited", "exited"]
        box.herma.run("backend", "remove", box.name, "--destroy")
        assert not any(each.api.containers(all=True, filters={"name": box.name}) for each in (engine, other))


async def test_a_removed_container_comes_back_and_its_background_command_is_reported_lost(engine, box):
    job = (await box.run("echo intact | tee file; sleep 60", background=True))["task"]
    await box.first_output(job)
    engine.api.remove_container(container_of(engine, box), force=True)
    lost = await box.task(job, "wait")
    assert (lost["state"], lost["output"]) == ("failed", "intact\n")
    assert await box.output("cat file") == "intact\n"


async def test_a_named_folder_is_mounted_but_never_the_home_folder(box):
    herma = box.herma
    for folder in ("~", str(herma.user_home.parent), str(herma.home), "/", ".", str(herma.project / "missing")):
        set_options(herma, box.name, folder=folder)
        assert f"`backends.{box.name}.folder`" in await box.refusal("shell", command="true")
    set_options(herma, box.name, folder=str(herma.project))
    await box.run("echo shared >file")
    assert (herma.project / "file").read_text() == "shared\n"


async def test_a_missing_image_is_pulled_with_progress(engine, box):
    progress = []

    async def on_progress(done, total, message):
        progress.append(message)

    with registry(engine) as address:
        set_options(box.herma, box.name, image=f"{address}/none")
        assert f"{address}/none" in await box.refusal("shell", command="true")
        set_options(box.herma, box.name, image=f"{address}/box")
        arguments = {"command": "echo ran", "backend": box.name}
        result = await box.editor.call_tool("shell", arguments, progress_callback=on_progress)
    assert result.structured_content["output"] == "ran\n"
    assert f"Pulling {address}/box: 0 MB" in "".join(progress)


async def test_an_absent_or_silent_engine_is_an_error_and_nothing_runs_here(box):
    with scratch_folder() as folder, socket.create_server(f"{folder}/silent", family=socket.AF_UNIX):
        for name in ("absent", "silent"):
            set_options(box.herma, box.name, host=f"unix://{folder}/{name}", connect_timeout=0.5)
            assert "cannot reach Docker" in await box.refusal("shell", command=f"touch {folder}/ran")
        assert not (folder / "ran").exists()
