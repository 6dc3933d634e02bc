import pytest

from cache import durable


@pytest.fixture
def path(tmp_path):
    return tmp_path / "session.jsonl.zstd"


@pytest.fixture(autouse=True)
def unsynced(monkeypatch, request):
    """A full sync takes tens of milliseconds on some disks, and these tests make thousands."""
    if "real_sync" not in request.fixturenames:
        monkeypatch.setattr(durable, "sync", lambda descriptor: None)


@pytest.fixture
def real_sync():
    """Asked for by the tests that keep the real `durable.sync`."""
