"""pi's adapter passes on neither its usage nor a model's error, so they are read from pi's own session file."""

import contextlib
import glob
import os
from collections.abc import Iterator

import msgspec

from harness_host.acp.json_rpc import RpcMessage
from harness_host.acp.messages import Dollars, ReportedTokens
from hotbed.settings.harnesses import AcpCommand
from hotbed.settings.known_harnesses import expanded_path

_LONGEST_LINE = 64 << 20


class _Cost(RpcMessage):
    total: Dollars = 0


class _Usage(RpcMessage):
    input: int = 0  # without the cached tokens
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: _Cost | None = None


class _Message(RpcMessage):
    role: str
    usage: _Usage | None = None
    stop_reason: str = ""
    error_message: str = "no reason was given"


class _Entry(RpcMessage):
    message: _Message


class PiSession:
    """Made before a prompt, and read after it."""

    def __init__(self, harness: AcpCommand, session_id: str) -> None:
        folder = expanded_path(harness.known.state[0], harness.env)
        self._pattern = f"{glob.escape(folder)}/sessions/*/*_{glob.escape(session_id)}.jsonl"
        self._start = os.path.getsize(path) if (path := self._path()) else 0

    def outcome(self) -> tuple[list[tuple[ReportedTokens, float]], str | None]:
        """The tokens and dollars of each reply since then, and the error if the last one failed."""
        replies = [message for message in self._messages() if message.role == "assistant"]
        failed = replies and replies[-1].stop_reason == "error"
        used = [
            (_tokens(reply.usage), (reply.usage.cost or _Cost()).total) for reply in replies if reply.usage
        ]
        return used, replies[-1].error_message if failed else None

    def _path(self) -> str | None:
        """Only a plain file, since the sandboxed agent can put anything there."""
        found = glob.glob(self._pattern)
        return next((path for path in found if os.path.isfile(path) and not os.path.islink(path)), None)

    def _messages(self) -> Iterator[_Message]:
        if (path := self._path()) is None:
            return
        with contextlib.suppress(OSError), open(path, "rb") as file:
            file.seek(self._start)
            while line := file.readline(_LONGEST_LINE):
                with contextlib.suppress(msgspec.DecodeError):  # an entry of another kind
                    yield msgspec.json.decode(line, type=_Entry).message


def _tokens(usage: _Usage) -> ReportedTokens:
    return ReportedTokens(
        input_tokens=usage.input + usage.cache_read + usage.cache_write,
        output_tokens=usage.output,
        cached_read_tokens=usage.cache_read,
        cached_write_tokens=usage.cache_write,
    )
