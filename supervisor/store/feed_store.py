"""The global feed on disk: its latest events, ready to send, in a database of their own.

Commits are not synced, so they survive the daemon's crash and not the machine's. After the latter, as after any
damage, the store starts afresh at a higher position, and so every earlier position is refused.
"""

import contextlib
import itertools
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from msgspec import Struct

from hotbed.failpoints import failpoint
from hotbed.processes.boot import boot_id

_VERSION = 1
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE events (last INTEGER PRIMARY KEY, session_id TEXT, folder TEXT, kind INT, frames BLOB);
    CREATE INDEX session_events ON events (session_id, last) WHERE kind > 0;
    CREATE TABLE marks (session_id TEXT, subject TEXT, value, PRIMARY KEY (session_id, subject)) WITHOUT ROWID;
    CREATE TABLE state (floor INT, position INT, complete_at TEXT, open_in_boot TEXT);
    PRAGMA user_version = {_VERSION};
    COMMIT;
"""
_ROWS_AT_ONCE = 64
_LOCK_WAIT_MS = 5000
_PAGE_ROWS, _PAGE_BYTES = 500, 256 << 10
_EXPIRY_STEP_BYTES = 256 << 10
MarkKey = tuple[str, str]  # a session's id, and a turn's id or another subject


class RowKind(IntEnum):
    """Rows of deltas are most of the table, and stay out of its index."""

    DELTAS = 0
    OTHER = 1
    CREATION = 2


class FeedRow(NamedTuple):
    """Consecutive events of one session, as server-sent events."""

    last: int  # the position of the last one
    session_id: str
    folder: str
    kind: int
    frames: bytes


class FeedState(Struct):
    floor: int  # events up to this position are gone
    position: int
    complete_at: str = ""  # it has all that happened before this time
    crashed: bool = False
    marks: dict[MarkKey, Any] = {}

    @classmethod
    def fresh(cls, above: int = 0) -> "FeedState":
        """Events come less often than microseconds, so no earlier store has used these positions."""
        start = max(time.time_ns() // 1000, above + 1)
        return cls(start, start)


class FeedCommit(Struct):
    """One commit."""

    after: int
    position: int
    complete_at: str
    rows: list[FeedRow]
    marks: dict[MarkKey, Any]  # None removes one
    removed: dict[str, int]  # sessions whose events are deleted, up to that position
    starts_afresh: bool = False


class FeedStore:
    """Any thread may read, and one at a time may write. Every method may raise sqlite3.Error or OSError."""

    def __init__(self, path: str, max_bytes: int) -> None:
        self._path, self._max_bytes = path, max_bytes
        self._writer: sqlite3.Connection | None = None
        self.is_open_on_disk = False  # until then, a power cut could leave a store that looks properly closed

    def open(self) -> FeedState | None:
        """None if there is nothing to go on from. The first batch must then start afresh."""
        if not os.path.exists(self._path):
            return None
        writer = self._connect()
        if writer.execute("PRAGMA user_version").fetchone()[0] != _VERSION:
            return None
        found = writer.execute("SELECT floor, position, complete_at, open_in_boot FROM state").fetchone()
        if found is None or found[3] not in ("", boot_id()):
            return None
        marks = {
            (session, subject): value for session, subject, value in writer.execute("SELECT * FROM marks")
        }
        with writer:
            writer.execute("UPDATE state SET open_in_boot = ?", (boot_id(),))
        return FeedState(found[0], found[1], found[2], bool(found[3]), marks)

    def append(self, batch: FeedCommit, *, wait: bool = True) -> None:
        """Only the first after a start is synced. Without `wait`, another program's lock is an error at once."""
        failpoint("feed.append")
        writer = self._create(batch.after) if batch.starts_afresh or self._writer is None else self._writer
        writer.execute(f"PRAGMA busy_timeout = {_LOCK_WAIT_MS if wait else 0}")
        if not self.is_open_on_disk:
            _sync(writer)
            self.is_open_on_disk = True
        with writer:
            self._expire(writer)
            _put(writer, "events", batch.rows)
            _put(writer, "marks", [(*key, value) for key, value in batch.marks.items() if value is not None])
            ended = [key for key, value in batch.marks.items() if value is None]
            writer.executemany("DELETE FROM marks WHERE session_id = ? AND subject = ?", ended)
            for session_id, last in batch.removed.items():
                _delete_session(writer, session_id, last)
            writer.execute(
                "UPDATE state SET position = ?, complete_at = ?", (batch.position, batch.complete_at)
            )
        if batch.removed:  # the write-ahead log still has their text
            writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self, *, complete: bool) -> None:
        if self._writer is not None:
            with contextlib.closing(self._writer) as writer:
                if complete:
                    _sync(writer)  # first, so that the events are on disk before it says so
                    writer.executescript("PRAGMA synchronous = FULL; UPDATE state SET open_in_boot = ''")

    def floor(self) -> int:
        with self._reading() as reader:
            return _floor(reader)

    def read(self, after: int, through: int) -> list[FeedRow] | None:
        """The next page of rows, or None if some have expired."""
        page, size = [], 0
        with self._reading() as reader:
            if after < _floor(reader):
                return None
            query = "SELECT * FROM events WHERE last > ? AND last <= ? ORDER BY last LIMIT ?"
            for row in map(FeedRow._make, reader.execute(query, (after, through, _PAGE_ROWS))):
                page.append(row)
                size += len(row.frames)
                if size > _PAGE_BYTES:
                    break
        return page

    @contextlib.contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        with contextlib.closing(sqlite3.connect(self._path)) as reader:
            reader.execute("BEGIN")
            yield reader

    def _connect(self) -> sqlite3.Connection:
        self._writer, self.is_open_on_disk = sqlite3.connect(self._path, check_same_thread=False), False
        self._writer.executescript(
            "PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON; "
            "PRAGMA cache_size = -256"
        )
        return self._writer

    def _create(self, floor: int) -> sqlite3.Connection:
        self.close(complete=False)
        self._writer = None
        for suffix in ("", "-wal", "-shm"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path + suffix)
        with self._connect() as writer:
            writer.executescript(_SCHEMA)
            writer.execute("INSERT INTO state VALUES (?, ?, '', ?)", (floor, floor, boot_id()))
        return writer

    def _expire(self, writer: sqlite3.Connection) -> None:
        pages, free, page_bytes = (
            writer.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        excess = (pages - free) * page_bytes - self._max_bytes
        if excess <= 0:
            return
        floor = 0
        for last, size in writer.execute("SELECT last, length(frames) FROM events ORDER BY last"):
            floor, excess = last, excess - size
            if excess < -_EXPIRY_STEP_BYTES:
                break
        writer.execute("DELETE FROM events WHERE last <= ?", (floor,))
        writer.execute("UPDATE state SET floor = max(floor, ?)", (floor,))


def _sync(writer: sqlite3.Connection) -> None:
    """Everything so far. A checkpoint syncs nothing unless it has a page to copy, so this writes one."""
    writer.executescript(
        f"PRAGMA synchronous = FULL; PRAGMA user_version = {_VERSION}; PRAGMA wal_checkpoint(FULL); "
        "PRAGMA synchronous = OFF"
    )


def _floor(reader: sqlite3.Connection) -> int:
    return int(reader.execute("SELECT floor FROM state").fetchone()[0])


def _put(writer: sqlite3.Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Many rows to a statement, since after each a thread waits for the GIL."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        values = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        writer.execute(f"REPLACE INTO {table} VALUES {values}", list(itertools.chain.from_iterable(some)))


def _delete_session(writer: sqlite3.Connection, session_id: str, through: int) -> None:
    """Its deltas lie between its creation and its last other event, so only that part of the table is read."""
    query = "SELECT last, kind FROM events WHERE session_id = ? AND kind > 0 AND last <= ? ORDER BY last {} LIMIT 1"
    first, last = (
        writer.execute(query.format(order), (session_id, through)).fetchone() for order in ("ASC", "DESC")
    )
    if first:
        start = first[0] if first[1] == RowKind.CREATION else 0
        writer.execute(
            "DELETE FROM events WHERE last BETWEEN ? AND ? AND session_id = ?", (start, last[0], session_id)
        )
