import random

import pytest

from cache import layout, verify
from cache.frames import compress
from cache.log import LogWriter, NewerFormat, read_frames, read_header

USER = b'{"type":"user","input_id":"t","step":0,"content":[]}'
WITHDRAWAL = b'{"type":"withdrawal","input_id":"t","step":0}'


def at_version_1(path, header):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(compress(layout.encode_header(header, 1)))
    return LogWriter.open(path, {})


def header_for(seed):
    rng = random.Random(seed)
    length = rng.choice((5, 30, 200, 900, 4000))
    workspace = "".join(rng.choices(rng.choice(("ab/", "abcdefghijklmnop/_12", "é漢字/ 1")), k=length))
    return {"session_id": rng.randbytes(8).hex(), "workspace": workspace, "model": None}


@pytest.mark.parametrize("seed", range(100))
def test_a_log_rises_to_the_version_that_a_record_needs_and_no_offset_moves(path, seed):
    writer = at_version_1(path, header_for(seed))
    known = writer.append([USER])
    header, before = read_header(path), list(read_frames(path))
    assert header["version"] == 1
    writer.append([WITHDRAWAL])
    writer.append([USER])
    assert read_header(path) == header | {"version": 2}
    assert list(read_frames(path))[:1] == before
    assert [frame.records[0].type for frame in read_frames(path, known)] == ["withdrawal", "user"]
    assert verify.verify(path).ok and LogWriter.open(path, {}, known=known).end == writer.end


def test_a_reader_of_version_1_refuses_only_a_log_that_it_would_misread(path, monkeypatch):
    writer = at_version_1(path, {})
    writer.append([USER])
    monkeypatch.setattr(layout, "VERSION", 1)
    assert len(list(read_frames(path))) == 1
    writer.append([WITHDRAWAL])
    with pytest.raises(NewerFormat):
        list(read_frames(path))


@pytest.mark.parametrize("spoilt", [8, -1])
def test_a_repair_keeps_the_version_even_if_the_header_is_lost(path, spoilt):
    writer = at_version_1(path, {})
    writer.append([WITHDRAWAL])
    writer.append([USER])
    content = bytearray(path.read_bytes())
    content[spoilt] ^= 0xFF
    path.write_bytes(content)
    assert not verify.repair(path, {}).ok
    assert read_header(path)["version"] == (layout.VERSION if spoilt == 8 else 2)
