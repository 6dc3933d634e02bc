"""The stored `[ttft]` lines, a page at a time: the reply of `GET /v1/ttft`, or read while no daemon runs."""

import contextlib
import sqlite3
from pathlib import Path
from typing import Any

from hotbed.errors import HotbedError

_PAGE = 2000
_QUERY = (
    "SELECT number, ttft FROM turns WHERE number > ? AND created_at >= ? "
    "AND (ttft NOT NULL OR state != 'done') ORDER BY number LIMIT ?"
)


def read_only(database: str, query: str, *values: object) -> list[Any]:
    """Blocking, on a connection of its own."""
    try:
        with contextlib.closing(
            sqlite3.connect(f"{Path(database).as_uri()}?mode=ro", uri=True)
        ) as connection:
            return connection.execute(query, values).fetchall()
    except sqlite3.Error as error:
        raise HotbedError("storage_failed", f"Cannot read {database}: {error}.") from None


def read_page(database: str, after: int, since: str) -> dict[str, Any]:
    """A turn that has not ended is listed without a line, so that a follower knows to ask for it again."""
    rows = read_only(database, _QUERY, after, since, _PAGE)
    turns = [{"number": number, "line": line} for number, line in rows]
    return {"turns": turns, "next": rows[-1][0] if len(rows) == _PAGE else None}
