"""Small logs for the tests of `cache`."""

import msgspec

from cache.log import LogWriter, read_frames

HEADER = {"session_id": "s1"}


def note(text):
    return msgspec.json.encode({"type": "note", "text": text})


def build(path, frames=4, text="text", header=HEADER):
    """A log with two records in each frame. Returns its writer and all its frame boundaries."""
    writer = LogWriter.open(path, header)
    ends = [writer.end]
    ends += [writer.append([note(f"{text} {n}a"), note(f"{text} {n}b")]) for n in range(frames)]
    return writer, ends


def full_parse(path):
    return [record for frame in read_frames(path) for record in frame.records]


def add_bytes(path, data):
    with path.open("ab") as file:
        file.write(data)


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x55
    path.write_bytes(data)
