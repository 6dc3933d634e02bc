"""Reads a small log while nobody waits, for the same reason that the harness runs a turn then."""

import contextlib
import os
import sys

import msgspec

from cache.frames import compress
from cache.layout import encode_header, number
from hotbed.errors import HotbedError
from hotbed.protocol.frames import LiveRange
from hotbed.protocol.records import AssistantMessage, Note, Text, Usage, UserMessage
from runner.bootstrap import ContextReader

_RECORDS = (
    UserMessage("warm-up", 0, (Text("Ready?"),)),
    Note("warm-up", 0, "None."),
    AssistantMessage("warm-up", 1, (Text("Yes. " * 500),), usage=Usage()),
)
_LINES = [number(msgspec.json.encode(record), seq) + b"\n" for seq, record in enumerate(_RECORDS, 1)]
_LOG = b"".join(map(compress, [encode_header({}), *_LINES]))


def warm_up_reading() -> ContextReader | None:
    if sys.platform == "linux":  # elsewhere a runner is not forked
        with contextlib.suppress(OSError, HotbedError), open(os.memfd_create("warm-up"), "wb", 0) as file:
            file.write(_LOG)
            return ContextReader(LiveRange(f"/proc/self/fd/{file.fileno()}", 0, 0, len(_LOG)))
    return None
