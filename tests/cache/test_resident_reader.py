import os
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from cache import resident
from cache.frames import compress
from cache.history import History
from cache.log import DamagedLog, LogChanged
from cache.resident import ResidentReader
from tests.cache.sample_logs import add_bytes, build, flip, full_parse, note

MIB = 1 << 20
LONG = "x" * 20_000


@pytest.fixture
def reader():
    return ResidentReader(8, MIB)


def test_an_unchanged_file_costs_one_stat(path, reader, monkeypatch):
    build(path)
    reader.read(path)
    stats, stat = [], os.stat
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda name: stats.append(name) or stat(name))
        patch.setattr(resident, "open", None, raising=False)
        assert len(list(reader.read(path))) == 8
    assert stats == [str(path)]


def test_a_grown_file_decodes_only_new_frames_and_keeps_old_records(path, reader, monkeypatch):
    writer, _ = build(path)
    before = reader.read(path)
    added, add = [], History.add
    monkeypatch.setattr(History, "add", lambda self, frame: added.append(frame.end) or add(self, frame))
    end = writer.append([note("new")])
    after = reader.read(path)
    assert added == [end] == [after.end]
    assert (len(before), len(after), before[-1].seq) == (8, 9, 8)
    assert all(old is new for old, new in zip(before, after[:8], strict=True))


def test_callers_cannot_change_the_resident_copy(path, reader):
    build(path)
    snapshot = reader.read(path)
    snapshot.header["session_id"] = "other"
    with pytest.raises(AttributeError):
        snapshot[0].line = b""
    with pytest.raises(TypeError):
        snapshot[0] = None
    with pytest.raises(IndexError):
        snapshot[8]
    assert reader.read(path).header["session_id"] == "s1"


def overwrite(path, rename=False, **shape):
    other = path.with_name("other")
    build(other, **shape)
    if rename:
        other.replace(path)
    else:
        path.write_bytes(other.read_bytes())
        os.utime(path, ns=(1, 1))  # two writes in one clock tick would share a timestamp


@pytest.mark.parametrize(
    ("reason", "change"),
    [
        ("inode", lambda path: overwrite(path, rename=True, frames=5)),
        ("header", lambda path: overwrite(path, frames=5, header={"session_id": "s2"})),
        ("shrunk", lambda path: overwrite(path, frames=3)),
        ("rewritten", lambda path: overwrite(path, text="next")),
        ("rewritten", lambda path: overwrite(path, text="next", frames=5)),
        ("torn_tail", lambda path: add_bytes(path, bytes(20))),
    ],
)
def test_what_cannot_be_proven_gets_a_full_parse(path, reader, reason, change):
    build(path)
    reader.read(path)
    change(path)
    assert list(reader.read(path)) == full_parse(path)
    assert {name: n for name, n in reader.counters()["fallbacks"].items() if n} == {reason: 1}


def test_a_broken_sequence_raises_on_every_read(path, reader):
    build(path)
    reader.read(path)
    add_bytes(path, compress(b'{"seq":11,"type":"note"}\n'))
    for _ in range(2):
        with pytest.raises(DamagedLog, match="broken sequence"):
            reader.read(path)
    assert (reader.counters()["fallbacks"]["damaged"], reader.counters()["entries"]) == (1, 0)


def test_the_least_recently_read_log_goes_unless_it_is_pinned(tmp_path):
    reader = ResidentReader(2, MIB)
    a, b, c = (build(tmp_path / name)[0].path for name in "abc")
    reader.pin(a)
    for path in (a, b, c, a):
        reader.read(path)
    assert [reader.counters()[name] for name in ("hits", "evictions", "entries")] == [1, 1, 2]
    reader.unpin(a)
    for path in (c, b, a):
        reader.read(path)
    assert reader.counters()["hits"] == 2
    reader.forget(a)
    assert reader.counters()["entries"] == 1


def test_a_pinned_log_keeps_its_records_while_a_large_one_is_read(path, reader):
    build(path, frames=5, text=LONG)
    reader.pin(path)
    snapshot = reader.read(path)
    reader.read(build(path.with_name("large"), frames=100, text=LONG)[0].path)
    path.unlink()
    assert len(list(snapshot)) == 10


def test_a_log_over_the_budget_stays_incremental_and_within_it(path, reader):
    writer, _ = build(path, frames=500, text=LONG)
    tracemalloc.start()
    held = reader.read(path)[3]
    writer.append([note("new")])
    snapshot = reader.read(path)
    seqs = [record.seq for record in snapshot]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert seqs == list(range(1, 1002))
    assert peak < 2 * MIB
    assert snapshot[3] is held
    counters = reader.counters()
    assert (counters["cold_parses"], counters["extensions"]) == (1, 1)
    assert MIB / 2 < counters["bytes"] <= MIB


def test_a_record_keeps_its_identity_when_its_page_is_shed(path, reader):
    build(path)
    held = reader.read(path)[0]
    build(path, frames=100, text=LONG)
    assert reader.read(path)[0] is held
    assert reader.counters()["shed_bytes"] > 0


def test_a_snapshot_never_serves_another_files_records(path):
    build(path)
    snapshot = ResidentReader(1, 0).read(path)
    overwrite(path, text="next")
    with pytest.raises(LogChanged):
        snapshot[0]


def test_damage_hidden_by_growth_is_found_when_its_page_is_loaded(path, reader):
    writer, ends = build(path, frames=200, text=LONG)
    reader.read(path)
    flip(path, ends[1].offset - 1)
    writer.append([note("new")])
    snapshot = reader.read(path)
    with pytest.raises(LogChanged):
        snapshot[0]
    with pytest.raises(DamagedLog):
        reader.read(path)


def test_a_cold_parse_blocks_nothing_else(path, reader, monkeypatch):
    build(path)
    other = build(path.with_name("other"))[0].path
    parsing, release, add = threading.Event(), threading.Event(), History.add

    def held_add(history, frame):
        if history.path == str(path):
            parsing.set()
            assert release.wait(30)
        return add(history, frame)

    monkeypatch.setattr(History, "add", held_add)
    with ThreadPoolExecutor() as pool:
        cold = pool.submit(reader.read, path)
        assert parsing.wait(30)
        reader.pin(path)
        assert len(reader.read(other)) == 8
        assert reader.counters()["entries"] == 2
        release.set()
        assert len(cold.result()) == 8


def test_threads_read_their_own_appends_and_one_anothers_logs(tmp_path):
    reader = ResidentReader(2, 200_000)
    writers = [build(tmp_path / str(n))[0] for n in range(3)]

    def work(writer):
        for _ in range(40):
            end = writer.append([note(LONG)])
            assert reader.read(writer.path).end == end
            for other in writers:
                snapshot = reader.read(other.path)
                assert [record.seq for record in snapshot] == list(range(1, len(snapshot) + 1))

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, writers))
    assert reader.counters()["bytes"] <= 200_000
