import json
import time

import pytest

from cache.catalogue import Catalogues, key_for

KEY = key_for("print", "/project")


@pytest.fixture
def cache(tmp_path):
    made = Catalogues(str(tmp_path))
    assert made.store(KEY, made.begin(KEY), b"[1]")
    return made


def edit_lease(folder, **fields):
    path = folder / f"{KEY}.lease"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_entries_are_kept_apart_by_workspace(cache):
    assert cache.read(KEY, 60).content == b"[1]"
    assert cache.read(key_for("print", "/other"), 60).content is None


def test_a_fetch_in_flight_cannot_write_back_after_an_invalidation(cache, tmp_path):
    epoch = cache.begin(KEY)
    Catalogues(str(tmp_path)).invalidate(KEY)
    assert not cache.store(KEY, epoch, b"[2]")
    cache.begin(KEY)
    assert not cache.store(KEY, epoch, b"[2]") and cache.read(KEY, 60).content is None


@pytest.mark.parametrize(
    "fields",
    [{"key": "x"}, {"format": 2}, {"checksum": 1}, {"fetched_at": 1e12}, {"fetched_at": 1}, {"epoch": []}],
)
def test_a_foreign_corrupt_future_or_old_entry_is_a_miss_until_stored_again(cache, tmp_path, fields):
    edit_lease(tmp_path, **fields)
    assert cache.read(KEY, 60).content is None
    assert cache.store(KEY, cache.begin(KEY), b"[1]") and cache.read(KEY, 60).content == b"[1]"


def test_a_reading_outlasts_a_refresh_but_not_a_change_or_its_lease(cache, monkeypatch):
    reading, start = cache.read(KEY, 60), time.time()
    monkeypatch.setattr(time, "time", lambda: start + 50)
    cache.store(KEY, cache.begin(KEY), b"[1]")
    monkeypatch.setattr(time, "time", lambda: start + 100)
    assert not reading.changed()
    second = cache.read(KEY, 600)
    monkeypatch.setattr(time, "time", lambda: start + 111)
    assert reading.changed() and not second.changed()
    cache.store(KEY, cache.begin(KEY), b"[2]")
    assert second.changed()
