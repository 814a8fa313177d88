import pytest

from support.herma import Herma
from support.model import ScriptedModel


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


def _stopped_after(herma):
    yield herma
    if herma.home.exists():  # without a home nothing was started
        herma.run("stop")


@pytest.fixture
def fresh(tmp_path):
    """A Herma with an empty home and no daemon."""
    yield from _stopped_after(Herma(tmp_path))


@pytest.fixture(scope="module")
def _module_herma(tmp_path_factory):
    yield from _stopped_after(Herma(tmp_path_factory.mktemp("herma")))


@pytest.fixture
def model():
    model = ScriptedModel()
    yield model
    model.close()


@pytest.fixture
def herma(_module_herma, model, tmp_path):
    """A Herma that uses `model`, in a new project folder. The tests of one file share its daemon and its memory."""
    _module_herma.project = tmp_path / "project"
    _module_herma.project.mkdir(exist_ok=True)
    _module_herma.use_model(model)
    return _module_herma
