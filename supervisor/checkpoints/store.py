"""The checkpoints' database: contents by digest, each workspace as it was last scanned, and changes. Blocking."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import msgspec
import zstandard

from cache import durable
from hotbed.errors import HotbedError
from supervisor.checkpoints.states import Change, FileState, digest_of

_VERSION = 1
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
CREATE TABLE contents (digest BLOB PRIMARY KEY, compressed BLOB NOT NULL);
CREATE TABLE workspaces (workspace TEXT PRIMARY KEY, used_ns INTEGER NOT NULL, whole INTEGER NOT NULL);
CREATE TABLE folders (workspace TEXT, path BLOB, listing BLOB NOT NULL, PRIMARY KEY (workspace, path));
CREATE TABLE checkpoints (
    id TEXT PRIMARY KEY, session_id TEXT, workspace TEXT, began_ns INTEGER, phase TEXT, note TEXT
);
CREATE INDEX checkpoints_by_session ON checkpoints (session_id);
CREATE TABLE changes (checkpoint TEXT, path BLOB, change BLOB NOT NULL, PRIMARY KEY (checkpoint, path));
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_EXPIRED = "Its checkpoint has expired, so its changes to files are no longer known."
_DISCARDED = "Its changes to files were discarded with its worktree."


class Phase(StrEnum):
    WRITING = "writing"  # only calls that name their files have run
    WATCHING = "watching"  # a command has run, and a scan is owed
    RESTORING = "restoring"  # the changes are a rewind's plan
    DONE = "done"


class Checkpoint(NamedTuple):
    id: str  # a turn's input_id, or a rewind's id
    session_id: str
    workspace: str
    began_ns: int
    phase: str
    note: str = ""  # what it lacks


class StoredFile(NamedTuple):
    stamp: tuple[int, int, int, int] | None  # None if a further change could leave it the same
    state: FileState


class FileListing(NamedTuple):
    rules: bytes  # the digest of the ignore rules that it was made under
    entries: dict[bytes, StoredFile]


_encode = msgspec.msgpack.Encoder().encode
_decode_listing = msgspec.msgpack.Decoder(FileListing).decode
_decode_change = msgspec.msgpack.Decoder(Change).decode


class CheckpointStore:
    def __init__(self, path: Path) -> None:
        durable.make_folders(path.parent)
        self._sql = sqlite3.connect(path, check_same_thread=False)
        self._compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self._has_garbage = False  # contents that nothing names any more
        if (version := self._pragma("user_version")) > _VERSION:
            raise HotbedError("newer_format", f"{path} has format version {version}. Upgrade Hotbed.")
        if not version:
            self._sql.executescript(_SCHEMA)
        self._sql.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 8000000"
        )

    @contextlib.contextmanager
    def transaction(self, *, synced: bool) -> Iterator[None]:
        """One that is synced also takes all earlier ones to the disk."""
        self._sql.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
        with self._sql:
            yield

    def close(self) -> None:
        self._sql.close()

    def keep(self, content: bytes) -> bytes:
        digest = digest_of(content)
        if not self._sql.execute("SELECT 1 FROM contents WHERE digest = ?", (digest,)).fetchone():
            self._sql.execute(
                "INSERT INTO contents VALUES (?, ?)", (digest, self._compressor.compress(content))
            )
        return digest

    def content(self, state: FileState) -> bytes:
        if not state.digest:
            return b""
        row = self._sql.execute(
            "SELECT compressed FROM contents WHERE digest = ?", (state.digest,)
        ).fetchone()
        with contextlib.suppress(zstandard.ZstdError):
            if row:
                return zstandard.decompress(row[0])
        raise sqlite3.DatabaseError("a file's stored content is missing or damaged")

    def listing(self, workspace: str, folder: bytes) -> FileListing:
        query = "SELECT listing FROM folders WHERE workspace = ? AND path = ?"
        row = self._sql.execute(query, (workspace, folder)).fetchone()
        return _decode_listing(row[0]) if row else FileListing(b"", {})

    def save_listing(self, workspace: str, folder: bytes, listing: FileListing) -> None:
        self._sql.execute("REPLACE INTO folders VALUES (?, ?, ?)", (workspace, folder, _encode(listing)))

    def drop_listing(self, workspace: str, folder: bytes) -> None:
        self._sql.execute("DELETE FROM folders WHERE workspace = ? AND path = ?", (workspace, folder))

    def has_workspace(self, workspace: str) -> bool:
        """Whether a scan of it has ever been completed."""
        query = "SELECT 1 FROM workspaces WHERE workspace = ? AND whole"
        return bool(self._sql.execute(query, (workspace,)).fetchone())

    def use_workspace(self, workspace: str, *, whole: bool) -> None:
        self._sql.execute("REPLACE INTO workspaces VALUES (?, ?, ?)", (workspace, time.time_ns(), whole))

    def drop_workspace(self, workspace: str) -> None:
        self._has_garbage = True
        for table in ("workspaces", "folders"):
            self._sql.execute(f"DELETE FROM {table} WHERE workspace = ?", (workspace,))

    def checkpoint(self, checkpoint_id: str) -> Checkpoint | None:
        return next(iter(self._checkpoints("id = ?", checkpoint_id)), None)

    def unfinished(self) -> list[Checkpoint]:
        return self._checkpoints("phase != ?", Phase.DONE)

    def save(self, checkpoint: Checkpoint) -> None:
        self._sql.execute("REPLACE INTO checkpoints VALUES (?, ?, ?, ?, ?, ?)", checkpoint)

    def drop(self, checkpoint_id: str) -> None:
        self._sql.execute("DELETE FROM changes WHERE checkpoint = ?", (checkpoint_id,))
        self._sql.execute("DELETE FROM checkpoints WHERE id = ?", (checkpoint_id,))

    def drop_session(self, session_id: str, workspace: str) -> bool:
        """The workspace's copy expires too, unless others need it. Returns whether there is anything to prune."""
        checkpoints = self._checkpoints("session_id = ?", session_id)
        for checkpoint in checkpoints:
            self.drop(checkpoint.id)
        self._has_garbage |= bool(checkpoints)
        if not self._checkpoints("workspace = ? LIMIT 1", workspace):
            self._sql.execute("UPDATE workspaces SET used_ns = 0 WHERE workspace = ?", (workspace,))
        return bool(checkpoints) or self.has_workspace(workspace)

    def forget_changes(self, workspace: str) -> None:
        for checkpoint in self._checkpoints("workspace = ?", workspace):
            self._empty(checkpoint, _DISCARDED)

    def change(self, checkpoint_id: str, path: bytes) -> Change | None:
        query = "SELECT change FROM changes WHERE checkpoint = ? AND path = ?"
        row = self._sql.execute(query, (checkpoint_id, path)).fetchone()
        return _decode_change(row[0]) if row else None

    def changes(self, checkpoint_id: str) -> list[Change]:
        query = "SELECT change FROM changes WHERE checkpoint = ? ORDER BY path"
        return [_decode_change(row[0]) for row in self._sql.execute(query, (checkpoint_id,))]

    def save_change(self, checkpoint_id: str, change: Change) -> None:
        self._sql.execute(
            "REPLACE INTO changes VALUES (?, ?, ?)", (checkpoint_id, change.path, _encode(change))
        )

    def size(self) -> int:
        return (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")

    def prune(self, oldest_ns: int, room: int) -> None:
        """Forget what is older than that, and then the oldest quarter of the rest until it fits."""
        self._has_garbage |= self.size() > room
        self._expire(oldest_ns)
        query = (
            "SELECT used_ns FROM workspaces UNION ALL "
            "SELECT began_ns FROM checkpoints WHERE id IN (SELECT checkpoint FROM changes) ORDER BY 1"
        )
        times = [row[0] for row in self._sql.execute(query)]
        while times and self.size() > room:
            self._expire(times[len(times) // 4] + 1)
            del times[: len(times) // 4 + 1]
        self._sql.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def _expire(self, oldest_ns: int) -> None:
        """What an unfinished checkpoint needs is spared."""
        busy = {checkpoint.workspace for checkpoint in self.unfinished()}
        unused = self._sql.execute("SELECT workspace FROM workspaces WHERE used_ns < ?", (oldest_ns,))
        for workspace in {row[0] for row in unused} - busy:
            self.drop_workspace(workspace)
        old = "began_ns < ? AND phase = ? AND id IN (SELECT checkpoint FROM changes)"
        for checkpoint in self._checkpoints(old, oldest_ns, Phase.DONE):
            self._empty(checkpoint, _EXPIRED)
        if self._has_garbage:
            self._collect_garbage()

    def _empty(self, checkpoint: Checkpoint, why: str) -> None:
        self.drop(checkpoint.id)
        self.save(checkpoint._replace(note=why))
        self._has_garbage = True

    def _collect_garbage(self) -> None:
        self._has_garbage = False
        self._sql.execute("CREATE TEMP TABLE IF NOT EXISTS used (digest BLOB PRIMARY KEY) WITHOUT ROWID")
        self._sql.executemany("INSERT OR IGNORE INTO used VALUES (?)", ((s.digest,) for s in self._states()))
        self._sql.execute("DELETE FROM contents WHERE digest NOT IN used")
        self._sql.execute("DELETE FROM used")

    def _states(self) -> Iterator[FileState]:
        for (listing,) in self._sql.execute("SELECT listing FROM folders"):
            yield from (entry.state for entry in _decode_listing(listing).entries.values())
        for (encoded,) in self._sql.execute("SELECT change FROM changes"):
            change = _decode_change(encoded)
            yield from (change.before, change.after or change.before)

    def _checkpoints(self, where: str, *values: object) -> list[Checkpoint]:
        return [
            Checkpoint(*row) for row in self._sql.execute(f"SELECT * FROM checkpoints WHERE {where}", values)
        ]

    def _pragma(self, name: str) -> int:
        return int(self._sql.execute(f"PRAGMA {name}").fetchone()[0])
