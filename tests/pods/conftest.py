import pytest

from pods.cloud import Cloud
from pods.container import Image, make_model, need_containers
from tinkering.fixtures import agent_model, tinker  # noqa: F401


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model") / "tiny")


@pytest.fixture
def image(tmp_path):
    return Image(tmp_path / "image")


@pytest.fixture
def cloud(image, monkeypatch, tmp_path):
    need_containers()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "user"))
    cloud = Cloud(image)
    for name, value in cloud.environment.items():
        monkeypatch.setenv(name, value)
    yield cloud
    cloud.close()
