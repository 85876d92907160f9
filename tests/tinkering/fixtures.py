"""Fixtures for any test that needs the Tinker server."""

import pytest


@pytest.fixture(scope="session")
def agent_model(tmp_path_factory):
    from tinkering.model import Base, make_model

    return Base(make_model(tmp_path_factory.mktemp("agent")))


@pytest.fixture
def tinker(agent_model, monkeypatch):
    from tinkering.server import Tinker

    server = Tinker(agent_model)
    monkeypatch.delenv("TINKER_CREDENTIAL_CMD", raising=False)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    yield server
    server.close()
