import pytest

from tinkering.fixtures import agent_model, tinker  # noqa: F401


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"
