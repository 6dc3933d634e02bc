"""Reads a session's live context, and nothing before it."""

from collections.abc import Iterator

import msgspec

from cache.log import LogError, Position, read_frames
from hotbed.errors import HotbedError
from hotbed.protocol.context import CONTEXT_TYPES, Context, Fold, decode_record
from hotbed.protocol.frames import LiveRange
from hotbed.protocol.records import ContextRecord


def _records(live: LiveRange) -> Iterator[ContextRecord]:
    start = Position(live.offset, live.seq) if live.offset else None
    for frame in read_frames(live.path, start, live.end):
        for record in frame.records:
            if record.type in CONTEXT_TYPES:
                yield decode_record(record.line)


def read_context(live: LiveRange | None) -> Context:
    try:
        return Fold(_records(live) if live else ()).context()
    except (LogError, OSError, msgspec.DecodeError) as error:
        message = f"The session's log cannot be read: {error}. Run `hotbed sessions verify` on the session."
        raise HotbedError("session_damaged", message) from None
