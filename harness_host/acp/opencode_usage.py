"""opencode reports only its last reply's tokens, so a turn's are read from opencode's own database."""

import contextlib
import os
import sqlite3
import time
from pathlib import Path

import msgspec

from harness_host.acp.messages import Dollars, ReportedTokens
from hotbed.settings.harnesses import AcpCommand
from hotbed.settings.known_harnesses import expanded_path

_LIMIT_S = 1.0
_STEPS_PER_CHECK = 10_000
# Its sub-agents have sessions of their own.
_REPLIES = """
    WITH RECURSIVE family(id) AS (
        SELECT :session UNION SELECT session.id FROM session JOIN family ON session.parent_id = family.id
    )
    SELECT json_extract(data, '$.tokens') AS tokens, ifnull(json_extract(data, '$.cost'), 0) FROM message
    WHERE session_id IN family AND time_created >= :since_ms AND tokens IS NOT NULL
"""


class _Cache(msgspec.Struct):
    read: int = 0
    write: int = 0


class _Counts(msgspec.Struct):
    input: int  # without the cached tokens
    output: int  # without the reasoning
    cache: _Cache
    reasoning: int = 0


def opencode_usage(
    harness: AcpCommand, session_id: str, since_s: float
) -> list[tuple[ReportedTokens, float]]:
    """Tokens and dollars of each reply since that Unix time. Empty if unreadable: the agent can put anything there."""
    path = Path(expanded_path(harness.known.state[0], harness.env), "opencode.db")
    if os.path.islink(path) or not os.path.isfile(path):
        return []
    deadline = time.monotonic() + _LIMIT_S
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", _LIMIT_S, uri=True)) as database:
            database.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_PER_CHECK)
            rows = database.execute(_REPLIES, {"session": session_id, "since_ms": int(since_s * 1000)})
            return [
                (_tokens(msgspec.json.decode(str(tokens), type=_Counts)), msgspec.convert(cost, Dollars))
                for tokens, cost in rows
            ]
    except (sqlite3.Error, ValueError):
        return []


def _tokens(counts: _Counts) -> ReportedTokens:
    return ReportedTokens(
        input_tokens=counts.input + counts.cache.read + counts.cache.write,
        output_tokens=counts.output + counts.reasoning,
        cached_read_tokens=counts.cache.read,
        cached_write_tokens=counts.cache.write,
    )
