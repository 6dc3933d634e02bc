"""The lines of a session log: one header, then records numbered from 1."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import msgspec

from cache.errors import DamagedLog, NewerFormat, StrPath

FORMAT = "hotbed-session"
VERSION = 4  # the highest that this build reads
# An `events` record that refers to a result is so common that a new log starts at the version that it needs.
STARTING_VERSION = 4
_REFERS_TO_RESULT = re.compile(rb',"result_in":[0-9]+}$')
# An older log keeps its version until it gets a record that an older reader must not skip.
_INTRODUCED_IN = {"withdrawal": 2, "rewind": 3, "configuration": 4}

# The frame's checksum vouches for the rest of a line, so only its start is parsed.
_TYPE = rb'"type":"([ !#-\[\]-~]+)"[,}]'
_OBJECT_START = re.compile(rb"\{" + _TYPE)
_RECORD_START = re.compile(rb'\{"seq":([1-9][0-9]{0,17}),' + _TYPE)


class Position(msgspec.Struct, frozen=True):
    """A frame boundary, and the seq of the record that starts there."""

    offset: int
    seq: int


class Record(msgspec.Struct, frozen=True, weakref=True):
    """One record. `line` is its whole JSON line, without the newline."""

    seq: int
    type: str
    line: bytes


class LogFrame(msgspec.Struct, frozen=True):
    """The records of one append."""

    start: Position
    end: Position
    records: tuple[Record, ...]
    checksum: bytes = b""


def encode_header(fields: Mapping[str, Any], version: int = 1) -> bytes:
    """The content of a header frame. `fields` cannot override the format's own keys."""
    own = {"type": "header", "format": FORMAT, "version": version}
    return msgspec.json.encode({**own, **fields, **own}) + b"\n"


def decode_header(path: StrPath, content: bytes) -> dict[str, Any]:
    """The header in a first frame's content, provided that this build reads its format."""
    try:
        header = msgspec.json.decode(content, type=dict[str, Any])
    except ValueError:
        header = {}
    if header.get("type") != "header" or header.get("format") != FORMAT:
        raise DamagedLog(path, 0, f"the first frame is not a {FORMAT} header")
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise DamagedLog(path, 0, f"the header's version, {version!r}, is not valid")
    if version > VERSION:
        cause = f"the log has format version {version} and this build reads up to version {VERSION}"
        raise NewerFormat(path, 0, f"{cause}; upgrade Hotbed to open it")
    return header


def version_for(encoded: bytes) -> int:
    """The lowest version of a log that may hold this object, which has no seq yet."""
    start = _OBJECT_START.match(encoded)
    if start and start[1] == b"events" and _REFERS_TO_RESULT.search(encoded[-40:]):
        return STARTING_VERSION
    return _INTRODUCED_IN.get(start[1].decode(), 1) if start else 1


def number(encoded: bytes, seq: int) -> bytes:
    """The line for a JSON object that has no seq yet."""
    if not _OBJECT_START.match(encoded) or not encoded.endswith(b"}") or b"\n" in encoded:
        raise ValueError(f'a record is one line of JSON that starts {{"type":", not {encoded[:40]!r}')
    return b'{"seq":%d,%b' % (seq, encoded[1:])


def unnumber(record: Record) -> bytes:
    """The object that `number` made this record's line from."""
    return b"{" + record.line.partition(b",")[2]


def parse_records(content: bytes) -> tuple[Record, ...]:
    """The records in a frame's content. Raises `ValueError` if it holds anything else."""
    records = []
    start = 0
    while start < len(content):
        match = _RECORD_START.match(content, start)
        end = content.find(b"\n", start)  # several times quicker than `split` on long lines
        if match is None or end < 0:
            raise ValueError("the frame holds a line that is not a whole record")
        records.append(Record(int(match[1]), sys.intern(match[2].decode()), content[start:end]))
        start = end + 1
    return tuple(records)
