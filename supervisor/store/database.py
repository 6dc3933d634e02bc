"""SQLite: the queue, the session index, trust and rules. Reads are direct, and writes are synced in groups."""

import asyncio
import contextlib
import functools
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from hotbed.errors import HotbedError
from hotbed.protocol.records import Charge
from hotbed.protocol.usage import Tally
from supervisor.store.charges import save_charge, tallies_by_model
from supervisor.store.errors import DISK_FULL, is_full, is_out_of_space
from supervisor.store.group_commit import GroupCommit
from supervisor.store.migrations import VERSION, migrate, readable_version
from supervisor.store.rows import PostTurnRow, RuleRow, SessionRow, StoredState, TurnRow
from supervisor.store.session_filter import SessionFilter
from supervisor.store.tombstones import Tombstones

_REMOVED = "removed"  # the mark on a session's tombstone
_CHARGES_PER_WRITE = 32
_TABLES: dict[type[Struct], str] = {SessionRow: "sessions", TurnRow: "turns"}
_SELECT_RULES = f"SELECT {', '.join(RuleRow.__struct_fields__)} FROM rules"
_Row = TypeVar("_Row", SessionRow, TurnRow)
Statement = tuple[str, tuple[Any, ...]]


def save_session(row: SessionRow) -> Statement:
    return f"REPLACE INTO sessions {_columns_and_values(type(row))}", astuple(row)


def save_turn(row: TurnRow) -> Statement:
    changing = ("state", "request", "log_offset", "log_seq", "terminal", "ttft")
    return _upsert_turn(row, changing)


def locate_turn(row: TurnRow) -> Statement:
    """For a turn found in a log: what the database already knows of it stands, except where it lies."""
    return _upsert_turn(row, ("log_offset", "log_seq"))


def settle_turn(row: TurnRow) -> Statement:
    """For a turn found in a log. If the database has it as unfinished, it has got as far as the log says."""
    query = (
        "UPDATE turns SET state = ?, terminal = ?, log_offset = ?, log_seq = ?, "
        "request = CASE WHEN ? THEN request END WHERE session_id = ? AND input_id = ? AND state != 'done'"
    )
    state = StoredState.DONE if row.terminal else StoredState.RUNNING
    place = row.log_offset, row.log_seq
    return query, (state, row.terminal, *place, state != StoredState.DONE, row.session_id, row.input_id)


def forget_turn_offsets(session_id: str) -> Statement:
    return "UPDATE turns SET log_offset = 0, log_seq = 0 WHERE session_id = ? AND NOT aside", (session_id,)


def save_asides_end(session_id: str, offset: int) -> Statement:
    return "REPLACE INTO asides (session_id, end_offset) VALUES (?, ?)", (session_id, offset)


def save_post_turn_event(row: PostTurnRow) -> Statement:
    return f"REPLACE INTO post_turn_events {_columns_and_values(type(row))}", astuple(row)


def mark_seen(session_id: str) -> Statement:
    return "UPDATE sessions SET unseen = NULL WHERE session_id = ?", (session_id,)


def delete_session(session_id: str) -> list[Statement]:
    tables = ("sessions", "turns", "asides", "post_turn_events", "charges", "daily_usage")
    rules = "DELETE FROM rules WHERE scope = 'session' AND owner = ?", (session_id,)
    return [*((f"DELETE FROM {table} WHERE session_id = ?", (session_id,)) for table in tables), rules]


def save_rule(row: RuleRow) -> Statement:
    return f"REPLACE INTO rules {_columns_and_values(type(row))}", astuple(row)


def delete_rule(rule_id: str) -> Statement:
    return "DELETE FROM rules WHERE rule_id = ?", (rule_id,)


def save_token(name: str, digest: str, info: bytes) -> Statement:
    """Does nothing if the name is taken."""
    return "INSERT OR IGNORE INTO tokens (name, digest, info) VALUES (?, ?, ?)", (name, digest, info)


def delete_token(name: str) -> list[Statement]:
    return [
        ("DELETE FROM tokens WHERE name = ?", (name,)),
        ("DELETE FROM schedules WHERE token = ?", (name,)),
    ]


def save_notice(row: TurnRow, event: bytes) -> Statement:
    """For webhooks. That of a turn's end comes from a trigger."""
    query = (
        "INSERT INTO webhook_notices (session_id, input_id, aside, event, workspace, title, metadata_json) "
        "SELECT session_id, ?, ?, ?, workspace, title, metadata_json FROM sessions WHERE session_id = ?"
    )
    return query, (row.input_id, row.aside, event, row.session_id)


def save_trust(workspace: str, project_folder: str, digest: str) -> Statement:
    query = "REPLACE INTO trust (workspace, project_folder, digest) VALUES (?, ?, ?)"
    return query, (workspace, project_folder, digest)


def delete_trust(workspace: str, project_folder: str) -> Statement:
    return "DELETE FROM trust WHERE workspace = ? OR project_folder = ?", (workspace, project_folder)


def _upsert_turn(row: TurnRow, changing: Iterable[str]) -> Statement:
    updates = ", ".join(f"{column} = excluded.{column}" for column in changing)
    conflict = f"ON CONFLICT (session_id, input_id) DO UPDATE SET {updates}"
    return f"INSERT INTO turns {_columns_and_values(type(row))} {conflict}", astuple(row)


@functools.cache
def _columns_and_values(row_type: type[Struct]) -> str:
    fields = row_type.__struct_fields__
    return f"({', '.join(fields)}) VALUES ({', '.join('?' * len(fields))})"


class Database:
    """On a disk that is too full for it, it opens for reading, and each write tries to open it properly."""

    def __init__(self, path: str, tombstones: Tombstones) -> None:
        self.path, self.tombstones = path, tombstones
        self.failing = False  # the last write did
        self._writer: sqlite3.Connection | None = None
        self._unsaved_charges: list[Charge] = []
        self._commits = GroupCommit(self._commit)
        try:
            self._connect()
        except sqlite3.Error as error:
            if not (is_out_of_space(error) or is_full(os.path.dirname(path))):
                advice = "If it is damaged, move it away: the session index is rebuilt from the logs."
                raise HotbedError("storage_failed", f"Cannot open {path}: {error}. {advice}") from None
            try:
                self._connect_for_reading()
            except sqlite3.Error:
                raise HotbedError("storage_failed", f"Cannot open {path}: {error}. {DISK_FULL}") from None

    def write(self, *statements: Statement) -> asyncio.Future[None]:
        try:
            self._reconnect()
        except sqlite3.Error as error:
            self.failing = True
            refusal = asyncio.get_running_loop().create_future()
            refusal.set_exception(error)
            return refusal
        return asyncio.shield(self._commits.submit(*statements))

    def add_charge(self, charge: Charge) -> None:
        """Its log has it, so it needs no sync of its own. It goes ahead of the next write that succeeds."""
        self._unsaved_charges.append(charge)
        if len(self._unsaved_charges) % _CHARGES_PER_WRITE == 0:
            self.write().add_done_callback(lambda done: done.exception())

    async def save_charges(self) -> None:
        """Raises sqlite3.Error."""
        if self._unsaved_charges:
            await self.write()

    def tallies(self, session_id: str, input_id: str | None = None) -> dict[str, Tally]:
        """By model: what a session has spent, or one of its turns."""
        try:
            return tallies_by_model(self._reader, session_id, input_id, self._unsaved_charges.copy())
        except sqlite3.OperationalError:  # it has had no room to migrate
            return {"unknown": Tally(unknown=1)}

    def read(self, query: str, *values: object) -> list[Any]:
        return self._reader.execute(query, values).fetchall()

    def watch(self, on_written: Callable[[], None] | None) -> None:
        """For webhooks, whose notices any write may add."""
        self._commits.on_written = on_written

    @property
    def is_watched(self) -> bool:
        return self._commits.on_written is not None

    async def require_writable(self) -> None:
        """Setting the version, even to what it is, always reaches the disk. Raises sqlite3.Error."""
        await self.write((f"PRAGMA user_version = {VERSION}", ()))

    async def remove_session(self, session_id: str) -> None:
        """Without room for that, the session is hidden until the next write succeeds. Raises OSError."""
        try:
            await self.write(*delete_session(session_id))
        except sqlite3.Error:
            await asyncio.to_thread(self.tombstones.add, session_id, _REMOVED)

    async def close(self) -> None:
        with contextlib.suppress(sqlite3.Error):  # whoever wrote has been told
            await self.write()
        self._reader.close()
        if self._writer is not None:
            self._writer.close()

    def _connect(self) -> None:
        with contextlib.ExitStack() as on_failure:
            writer = sqlite3.connect(self.path, check_same_thread=False)
            on_failure.callback(writer.close)
            version = readable_version(writer, self.path)
            writer.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"
            )
            migrate(writer, version)
            # A commit touches a few pages, and the system has them.
            writer.execute("PRAGMA cache_size = -256")
            self._reader = sqlite3.connect(self.path)
            self._find_columns()
            self._writer = writer
            on_failure.pop_all()

    def _connect_for_reading(self) -> None:
        """Under an exclusive lock, SQLite keeps the WAL index in memory and needs no file for it."""
        self._reader = sqlite3.connect(self.path)
        self._reader.execute("PRAGMA locking_mode = EXCLUSIVE")
        readable_version(self._reader, self.path)
        self._find_columns()

    def _find_columns(self) -> None:
        """A database that has had no room to migrate lacks some, and its rows take their defaults."""
        self._columns: dict[type[Struct], list[str]] = {}
        for row_type, table in _TABLES.items():
            present = self._columns_of(table)
            self._columns[row_type] = [name for name in row_type.__struct_fields__ if name in present]

    def _columns_of(self, table: str) -> set[str]:
        return {column[0] for column in self._reader.execute(f"SELECT * FROM {table} LIMIT 0").description}

    def _reconnect(self) -> None:
        if self._writer is None:
            self._reader.close()
            try:
                self._connect()
            except sqlite3.Error:
                self._connect_for_reading()
                raise

    def _commit(self, statements: list[Statement]) -> None:
        assert self._writer is not None
        removed, charges = self._removed(), self._unsaved_charges.copy()
        deletions = [statement for session_id in removed for statement in delete_session(session_id)]
        try:
            with self._writer:
                for statement in (*map(save_charge, charges), *deletions, *statements):
                    self._writer.execute(*statement)
        except sqlite3.Error:
            self.failing = True
            raise
        self.failing = False
        del self._unsaved_charges[: len(charges)]
        for session_id in removed:
            self.tombstones.discard(session_id)

    def _removed(self) -> set[str]:
        return {subject for subject, mark in self.tombstones.marks.copy().items() if mark == _REMOVED}

    def log_ends(self) -> dict[str, tuple[int | None, int]]:
        """Where each session's log, and that of its side questions, was last known to end.

        A log that is due to be rewritten has no known end.
        """
        asides = dict(self._reader.execute("SELECT session_id, end_offset FROM asides"))
        logs = self._reader.execute(
            "SELECT session_id, CASE WHEN NOT shares_spill THEN end_offset END FROM sessions"
        )
        return {session_id: (end, asides.get(session_id, 0)) for session_id, end in logs}

    def log_ends_by_use(self) -> dict[str, int]:
        """Least recently used first."""
        return dict(self._reader.execute("SELECT session_id, end_offset FROM sessions ORDER BY updated_at"))

    def session_ids_in(self, chosen: SessionFilter) -> set[str]:
        where, values = chosen.condition()
        return {
            row[0] for row in self._reader.execute(f"SELECT session_id FROM sessions WHERE {where}", values)
        }

    def sessions_named(self, session_ids: list[str]) -> dict[str, SessionRow]:
        rows = self._select(SessionRow, f"session_id IN ({', '.join('?' * len(session_ids))})", *session_ids)
        removed = self._removed()
        return {row.session_id: row for row in rows if row.session_id not in removed}

    def input_ids(self, session_id: str) -> set[str]:
        query = "SELECT input_id FROM turns WHERE session_id = ?"
        return {row[0] for row in self._reader.execute(query, (session_id,))}

    def session(self, session_id: str) -> SessionRow | None:
        row = next(self._select(SessionRow, "session_id = ?", session_id), None)
        return row if row and row.session_id not in self._removed() else None

    def sessions(self, chosen: SessionFilter, before: tuple[str, str], limit: int) -> list[SessionRow]:
        """Most recently used first, from just before that `(updated_at, session_id)`."""
        page = "(updated_at, session_id) < (?, ?) ORDER BY updated_at DESC, session_id DESC LIMIT ?"
        (where, values), removed = chosen.condition(), self._removed()
        rows = self._select(SessionRow, f"{where} AND {page}", *values, *before, limit + len(removed))
        return [row for row in rows if row.session_id not in removed][:limit]

    def unseen_sessions(self, chosen: SessionFilter, limit: int) -> list[SessionRow]:
        """Most recently used first."""
        if "unseen" not in self._columns[SessionRow]:
            return []
        where, values = chosen.condition()
        rows = self._select(
            SessionRow, f"{where} AND unseen NOT NULL ORDER BY updated_at DESC LIMIT ?", *values, limit
        )
        removed = self._removed()
        return [row for row in rows if row.session_id not in removed]

    def turn(self, session_id: str, input_id: str) -> TurnRow | None:
        return next(self._select(TurnRow, "session_id = ? AND input_id = ?", session_id, input_id), None)

    def turn_with_key(self, session_id: str, key: str) -> TurnRow | None:
        return next(self._select(TurnRow, "session_id = ? AND idempotency_key = ?", session_id, key), None)

    def greatest_key(self, session_id: str) -> str:
        query = "SELECT max(idempotency_key) FROM turns WHERE session_id = ? AND idempotency_key NOT NULL"
        return self._reader.execute(query, (session_id,)).fetchone()[0] or ""

    def turns_since(self, session_id: str, input_id: str) -> list[str]:
        """That turn and the later ones, in the session's order."""
        query = (
            "SELECT input_id FROM turns WHERE session_id = :session AND NOT aside AND number >= "
            "(SELECT number FROM turns WHERE session_id = :session AND input_id = :input) ORDER BY number"
        )
        return [row[0] for row in self._reader.execute(query, {"session": session_id, "input": input_id})]

    def sessions_created_after(self, time: str) -> list[str]:
        query = "SELECT session_id FROM sessions WHERE updated_at > ? AND created_at > ?"
        return [row[0] for row in self._reader.execute(query, (time, time))]

    def turns_created_after(self, time: str) -> list[tuple[str, str]]:
        """Their sessions' ids and their own. It looks only among the latest, so the time must be recent."""
        latest = "number > (SELECT max(number) FROM turns) - 10000"
        query = f"SELECT session_id, input_id FROM turns WHERE {latest} AND created_at > ? ORDER BY number"
        return self._reader.execute(query, (time,)).fetchall()

    def post_turn_events(self, session_id: str, after_us: int, limit: int) -> list[PostTurnRow]:
        query = "SELECT * FROM post_turn_events WHERE session_id = ? AND at_us > ? ORDER BY at_us LIMIT ?"
        return [PostTurnRow(*row) for row in self._reader.execute(query, (session_id, after_us, limit))]

    def post_turn_events_of(self, session_id: str, input_id: str) -> list[PostTurnRow]:
        query = "SELECT * FROM post_turn_events WHERE session_id = ? AND input_id = ? ORDER BY at_us"
        return [PostTurnRow(*row) for row in self._reader.execute(query, (session_id, input_id))]

    def last_ttft(self, session_id: str) -> str | None:
        query = "SELECT ttft FROM turns WHERE session_id = ? AND ttft NOT NULL ORDER BY number DESC LIMIT 1"
        found = self._reader.execute(query, (session_id,)).fetchone()
        return found[0] if found else None

    def unfinished_turns(self) -> list[TurnRow]:
        return list(self._select(TurnRow, "state != 'done' ORDER BY number"))

    def trusted_digests(self, workspace: str, project_folder: str) -> set[str]:
        """What was accepted there or in another worktree. A row from before projects has only its workspace."""
        shared = " OR project_folder = :folder" if "project_folder" in self._columns_of("trust") else ""
        query = (
            f"SELECT digest FROM trust WHERE digest NOT NULL AND (workspace IN (:workspace, :folder){shared})"
        )
        return {
            row[0] for row in self._reader.execute(query, {"workspace": workspace, "folder": project_folder})
        }

    def token(self, digest: str) -> bytes | None:
        found = self._reader.execute("SELECT info FROM tokens WHERE digest = ?", (digest,)).fetchone()
        return found[0] if found else None

    def tokens(self) -> list[bytes]:
        return [row[0] for row in self._reader.execute("SELECT info FROM tokens ORDER BY rowid")]

    def rules(self) -> list[RuleRow]:
        """Oldest first."""
        return [RuleRow(*row) for row in self._reader.execute(f"{_SELECT_RULES} ORDER BY rowid")]

    def rules_of(self, scope: str, owner: str) -> list[RuleRow]:
        query = f"{_SELECT_RULES} WHERE scope = ? AND owner = ? ORDER BY rowid"
        return [RuleRow(*row) for row in self._reader.execute(query, (scope, owner))]

    def _select(self, row_type: type[_Row], where: str, *values: object) -> Iterator[_Row]:
        columns = self._columns[row_type]
        query = f"SELECT {', '.join(columns)} FROM {_TABLES[row_type]} WHERE {where}"
        rows = self._reader.execute(query, values).fetchall()
        return (row_type(**dict(zip(columns, row, strict=True))) for row in rows)
