import errno
import os
import resource
import shutil
import subprocess

import psutil
import pytest

from cache import durable
from cache import writer as writer_module
from cache.frames import compress
from cache.layout import STARTING_VERSION
from cache.log import (
    DamagedLog,
    LogChanged,
    LogWriter,
    NewerFormat,
    Position,
    Record,
    TooLarge,
    read_frames,
    read_header,
)
from tests.cache.sample_logs import HEADER, add_bytes, build, flip, full_parse, note


def test_a_new_log_is_private_and_reads_back(tmp_path, real_sync):
    path = tmp_path / "a" / "b" / "s.jsonl.zstd"
    writer = LogWriter.open(path, {"session_id": "s1", "version": 9})
    end = writer.append([note("hi"), b'{"type":"bare"}'])
    assert end == writer.end == writer.append([]) == Position(path.stat().st_size, 3)
    assert read_header(path) == {
        "type": "header",
        "format": "hotbed-session",
        "version": STARTING_VERSION,
        **HEADER,
    }
    assert full_parse(path) == [
        Record(1, "note", b'{"seq":1,"type":"note","text":"hi"}'),
        Record(2, "bare", b'{"seq":2,"type":"bare"}'),
    ]
    assert [p.stat().st_mode & 0o777 for p in (path, *path.parents[:2])] == [0o600, 0o700, 0o700]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(not shutil.which("zstd"), reason="zstd is not installed")
def test_the_zstd_command_reads_a_log(path):
    build(path)
    lines = subprocess.run(["zstd", "-dc", path], capture_output=True, check=True).stdout.splitlines()
    assert lines[1:] == [record.line for record in full_parse(path)]


def test_awkward_and_long_text_survives(path):
    objects = [rb'{"type":"note","text":"\ud83d"}', note("a\u2028b\r\n\x00"), note("é" * (1 << 20))]
    LogWriter.open(path, HEADER).append(objects)
    assert [b"{" + record.line[len(b'{"seq":1,') :] for record in full_parse(path)] == objects


def test_a_range_is_read_without_touching_the_rest(path):
    _, ends = build(path)
    flip(path, ends[1].offset - 1)
    found = list(read_frames(path, ends[1], ends[3].offset))
    assert [(frame.start, frame.end) for frame in found] == [(ends[1], ends[2]), (ends[2], ends[3])]
    assert LogWriter.open(path, HEADER, known=ends[2]).end == ends[-1]


def test_a_range_that_is_not_all_there_is_damage(path):
    _, ends = build(path)
    for end in (ends[-1].offset - 1, ends[-1].offset + 1):
        with pytest.raises(DamagedLog):
            list(read_frames(path, None, end))
    with pytest.raises(DamagedLog, match="expected record 9, found 3"):
        list(read_frames(path, Position(ends[1].offset, 9)))


def test_an_append_in_progress_is_not_taken_for_damage(path):
    _, ends = build(path)
    data, cut = path.read_bytes(), ends[2].offset + 5
    os.truncate(path, cut)
    reading = read_frames(path)
    next(reading)
    add_bytes(path, data[cut:])
    assert [frame.end for frame in reading] == [ends[2]]


@pytest.mark.parametrize("padding", [b"", bytes(5000), b"garbage" * 9], ids=["cut", "zeros", "garbage"])
def test_a_tail_torn_at_any_byte_is_set_aside_and_appends_go_on(path, padding):
    _, ends = build(path, frames=2)
    data = path.read_bytes()
    for cut in range(ends[1].offset + (not padding), len(data)):
        path.write_bytes(data[:cut] + padding)
        assert len(full_parse(path)) == 2
        writer = LogWriter.open(path, HEADER, known=ends[cut % 3])
        assert writer.set_aside.read_bytes() == data[ends[1].offset : cut] + padding
        writer.append([note("after")])
        assert full_parse(path)[2].line == b'{"seq":3,"type":"note","text":"after"}'
    assert list(path.parent.glob("*.jsonl.zstd")) == [path]


def test_a_wrong_known_position_never_cuts_a_frame(path):
    _, ends = build(path)
    last = ends[-1]
    for known in (Position(last.offset - 3, 9), Position(last.offset, 4), Position(0, 1)):
        writer = LogWriter.open(path, HEADER, known=known)
        assert (writer.end, writer.set_aside) == (last, None)


def test_damage_in_the_middle_is_reported_and_left_alone(path):
    _, ends = build(path)
    flip(path, ends[2].offset - 6)
    before = path.read_bytes()
    for use in (full_parse, lambda path: LogWriter.open(path, HEADER)):
        with pytest.raises(DamagedLog, match=f"{path.name}: at byte {ends[1].offset}: .*whole frames follow"):
            use(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("content", [b'{"seq":4,"type":"a"}\n', b"[]\n", b'{"seq":3,"type":"a"}'])
def test_a_whole_last_frame_with_wrong_lines_is_damage_and_not_a_tear(path, content):
    build(path, frames=1)
    add_bytes(path, compress(content))
    with pytest.raises(DamagedLog):
        LogWriter.open(path, HEADER)


@pytest.mark.parametrize("data", [b"", b"plain", compress(b"\xff\n"), compress(b'{"type":"session"}\n')])
def test_a_missing_or_foreign_header_is_refused(path, data):
    path.write_bytes(data)
    with pytest.raises(DamagedLog, match="header"):
        LogWriter.open(path, HEADER)
    assert path.read_bytes() == data


def test_a_newer_format_is_refused_by_name(path):
    path.write_bytes(compress(b'{"type":"header","format":"hotbed-session","version":99}\n'))
    end = Position(path.stat().st_size, 1)
    for use in (lambda: list(read_frames(path, end)), lambda: LogWriter.open(path, HEADER, known=end)):
        with pytest.raises(NewerFormat, match=r"version 99 .* up to version"):
            use()


def test_a_short_write_is_rolled_back_and_the_writer_goes_on(path):
    writer, ends = build(path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (ends[-1].offset + 10, limits[1]))
    try:
        with pytest.raises(OSError):
            writer.append([note("lost")])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert writer.is_current()
    assert writer.append([note("kept")]).seq == len(full_parse(path)) + 1 == 10


def test_a_record_that_could_not_be_synced_is_not_left_in_the_log(path, monkeypatch):
    writer, ends = build(path)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(durable, "sync", full)
    with pytest.raises(OSError, match="No space"):
        writer.append([note("lost")])
    with pytest.raises(OSError, match="No space"):
        LogWriter.open(path.with_name("other"), HEADER)
    assert (writer.end, writer.is_current()) == (ends[-1], True)
    assert list(path.parent.iterdir()) == [path]


def test_a_bad_object_fails_only_its_own_batch(path, monkeypatch):
    monkeypatch.setattr(writer_module, "MAX_LINE_BYTES", 100)
    monkeypatch.setattr(writer_module, "MAX_FRAME_BYTES", 200)
    writer = LogWriter.open(path, HEADER)
    for bad in (b'{"text":1}', b'{"type":"a",\n"b":1}', b'{"type":"a","b"', b'{"type":1}'):
        with pytest.raises(ValueError, match="one line of JSON"):
            writer.append([note("fine"), bad])
    for batch in ([note("x" * 100)], [note("x")] * 10):
        with pytest.raises(TooLarge):
            writer.append(batch)
    assert writer.append([note("fine")]).seq == 2


def replace_by_copy(path):
    os.replace(shutil.copy(path, path.with_name("copy")), path)


@pytest.mark.parametrize("change", [os.unlink, replace_by_copy, lambda path: add_bytes(path, b"x")])
def test_a_writer_refuses_a_file_that_changed(path, change):
    writer, _ = build(path)
    change(path)
    assert not writer.is_current()
    with pytest.raises(LogChanged):
        writer.append([note("late")])


def test_writers_hold_no_descriptors(tmp_path):
    before = psutil.Process().num_fds()
    writers = [build(tmp_path / str(n), frames=1)[0] for n in range(50)]
    assert psutil.Process().num_fds() <= before
    assert all(writer.is_current() for writer in writers)
