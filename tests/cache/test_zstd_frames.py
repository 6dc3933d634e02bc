import io
import random
import tracemalloc
from contextlib import suppress

import pytest
import zstandard

from cache import frames
from cache.frames import Damage, Whole, compress, read_lines, scan
from cache.log import DamagedLog, TooLarge


def bare(content):
    """A frame with neither content size nor checksum."""
    return zstandard.ZstdCompressor(write_content_size=False).compress(content)


def skippable(payload):
    return b"\x5a\x2a\x4d\x18" + len(payload).to_bytes(4, "little") + payload


def spans(data):
    return list(scan(io.BytesIO(data), 0, len(data)))


def test_foreign_frames_of_every_kind_are_read(path):
    noise = random.Random(1).randbytes(300_000).replace(b"\n", b" ")
    parts = [skippable(b"index"), bare(b'{"a":1}\n{"b"'), compress(b""), skippable(b"")]
    parts += [compress(b":2}\n"), bare(noise + b"\n" + b"x" * 400_000 + b"\n"), bare(b"unended")]
    path.write_bytes(b"".join(parts))
    assert list(read_lines(path)) == [b'{"a":1}', b'{"b":2}', noise, b"x" * 400_000, b"unended"]


@pytest.mark.parametrize("tail", [bare(b"two\n")[:-1], skippable(b"abc")[:-1], b"\0" * 9, b"\x28"])
def test_lines_before_damage_arrive_and_the_damage_is_named(path, tail):
    whole = skippable(b"index") + compress(b"one\n")
    path.write_bytes(whole + tail)
    lines = read_lines(path)
    assert next(lines) == b"one"
    with pytest.raises(DamagedLog, match=f"{path.name}: at byte {len(whole)}"):
        next(lines)


def test_one_huge_frame_streams_in_bounded_memory(path):
    path.write_bytes(bare((b"x" * 9999 + b"\n") * 3000))
    tracemalloc.start()
    count = sum(1 for _ in read_lines(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 3000
    assert peak < 2 << 20


def test_an_endless_line_stops_at_the_limit(path, monkeypatch):
    monkeypatch.setattr(frames, "MAX_LINE_BYTES", 1 << 20)
    path.write_bytes(bare(b"x" * (1 << 20)) * 1000)
    with pytest.raises(TooLarge, match="1048576"):
        list(read_lines(path))


def test_a_frame_that_claims_a_terabyte_is_not_decompressed():
    bomb = zstandard.FRAME_HEADER + b"\xc4\x58" + (1 << 40).to_bytes(8, "little") + b"\x0b\0\0x1234"
    (span,) = spans(bomb)
    assert "over the limit" in span.cause


@pytest.mark.parametrize("frame", [bare(b"a\n"), zstandard.compress(b"a\n"), compress(b"")])
def test_a_frame_that_cannot_be_checked_is_not_whole(frame):
    assert spans(frame) == [Damage(0, len(frame), "the frame lacks a size or a checksum")]


@pytest.mark.parametrize("zeros", range(65_532, 65_539))
def test_a_frame_is_found_across_the_edge_of_a_search_window(zeros):
    damage, whole = spans(bytes(zeros) + compress(b"a\n"))
    assert (damage.end, whole.content) == (zeros, b"a\n")


def test_frames_that_do_not_compress_are_whole():
    rng = random.Random(2)
    contents = [rng.randbytes(size) for size in (1, 255, 256, 131_072, 131_073, 3_000_000)]
    assert [span.content for span in spans(b"".join(map(compress, contents)))] == contents


def mutate(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, length = rng.randrange(len(data)), rng.randint(1, 30)
        filler = rng.choice([rng.randbytes(length), bytes(length), zstandard.FRAME_HEADER, b""])
        data[at : at + rng.choice([0, 1, len(filler), length])] = filler
    return bytes(data)


def test_fuzzed_files_yield_every_intact_frame_and_nothing_invented(path):
    rng = random.Random(3)
    contents = [rng.randbytes(rng.randint(1, 60)).hex().encode() * 3 + b"\n" for _ in range(8)]
    originals = {compress(content): content for content in contents}
    for _ in range(1500):
        data = mutate(rng, b"".join(originals))
        found = spans(data)
        assert [0, *(span.end for span in found)] == [*(span.start for span in found), len(data)]
        whole = {span.content for span in found if isinstance(span, Whole)}
        assert {content for raw, content in originals.items() if raw in data} <= whole <= set(contents)
        path.write_bytes(data)
        with suppress(DamagedLog):
            list(read_lines(path))
