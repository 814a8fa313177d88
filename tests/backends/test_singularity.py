import pytest
from backends.setup_singularity import backend_for_tests

from herma.tools.execution.machines import make_backend
from support.box import Box, set_options
from support.herma import Herma, until
from support.services import docker_engine


@pytest.fixture(scope="module")
def _backend(tmp_path_factory):
    herma = Herma(tmp_path_factory.mktemp("singularity"))
    with backend_for_tests(herma) as name:
        yield herma, name, (herma.home / "config.toml").read_text()
        herma.run("stop")


@pytest.fixture
async def box(_backend):
    herma, name, config = _backend
    herma.configure(config)
    async with herma.editor() as editor:
        yield Box(herma, name, editor)


async def test_it_is_contained_and_its_overlay_outlasts_the_instance(box):
    herma = box.herma
    (herma.user_home / "private").touch()
    await box.run("echo installed >/etc/added; echo mine >~/notes")
    assert await box.output(f"ls -A; ls {herma.user_home}/private {herma.home}/herma.db 2>/dev/null") == ""
    set_options(herma, box.name, network=False, folder=str(herma.project), idle_seconds=0.2)
    assert await box.output("cat /etc/added ~/notes; grep -c : /proc/net/dev; touch shared") == "installed\nmine\n1\n"
    assert (herma.project / "shared").exists()
    await until(lambda: not (herma.home / "backends/box.awake").exists())
    assert not list(herma.home.glob("backends/*/config/instances/app/*/*/*/*.json"))
    await make_backend(box.name, {"kind": "singularity"}, herma.home).destroy()
    assert not list(herma.home.glob("backends/herma-*"))
    assert (herma.project / "shared").exists()


async def test_an_image_from_an_address_is_built_once(box):
    archive = box.herma.project / "image.tar"
    with docker_engine() as engine:
        archive.write_bytes(b"".join(engine.api.get_image(engine.image)))
    set_options(box.herma, box.name, image=f"docker-archive:{archive}")
    assert await box.output("echo ran | tee file") == "ran\n"
    archive.unlink()
    set_options(box.herma, box.name, network=False)
    assert await box.output("cat file") == "ran\n"


async def test_what_cannot_start_names_the_cause_and_nothing_runs_here(box):
    project, config = box.herma.project, (box.herma.home / "config.toml").read_text()
    mistakes = [
        ({"image": f"docker-archive:{project}/absent.tar"}, "absent.tar"),
        ({"image": f"{project}/absent.sif"}, "absent.sif"),
        ({"folder": "~"}, "home folder"),
        ({"program": f"{project}/absent"}, "Install Apptainer"),
    ]
    server = (await box.output("sleep 600 & echo $!")).strip()
    for options, cause in mistakes:
        set_options(box.herma, box.name, **options)
        assert cause in await box.refusal("shell", command=f"touch {project}/ran")
    assert not (project / "ran").exists()
    box.herma.configure(config)
    assert await box.output(f"cat /proc/{server}/comm") == "sleep\n"
