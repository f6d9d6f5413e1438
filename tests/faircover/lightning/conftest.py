import pytest


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    """Keep DDP on this machine, and what Lightning sets out of other tests' environment."""
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("MASTER_PORT", "")
    monkeypatch.delenv("MASTER_PORT")
