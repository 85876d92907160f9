import pytest

from support.chat_server import ChatServer


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("AITAI_ENDPOINT_KEY", raising=False)
    monkeypatch.setattr("aitai_endpoint.server.FIRST_WAIT_SECONDS", 0.001)
    with ChatServer() as started:
        yield started
