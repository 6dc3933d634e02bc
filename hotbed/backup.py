"""Copies a home into a folder, whether or not its daemon runs, and back.

The database is copied before the logs, which only grow. So a copy is what a crash at some moment would have left,
and a daemon recovers from it in the same way. The checkpoints come last, so that they cover every turn in the logs.
"""

import contextlib
import fcntl
import os
import shutil
import sqlite3
import stat
import tempfile
import time
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from cache import durable
from cache.log import LogError
from cache.reader import LogFile
from hotbed.errors import HotbedError
from hotbed.protocol.events import now
from hotbed.protocol.records import BACKUP_MARK
from hotbed.settings.home import Home

MANIFEST = "backup.json"
_VERSION = 1
# By their paths in the home. What is left out is rebuilt, or means nothing without the daemon's processes.
_LEFT_OUT = (
    *("hotbed.lock", "processes", "editors", "batches", "logs", "search.db", "feed.db"),
    *("catalogues", "refusals", "models", "cloud-tokens", "package-caches", "harness-caches", "mcp/folders"),
    *("*.db-wal", "*.db-shm", "*.draft", MANIFEST),
)
_CREDENTIALS = ("keys.env", "token", "webhooks.json", "mcp/oauth")
_CONFIG = (
    "config.toml",
    "mcp.json",
    "keys.env",
    "AGENTS.md",
    "CLAUDE.md",
    "skills",
    "agents",
    "prompts",
    "commands",
)
_SQLITE_START = b"SQLite format 3\0"
_JUST_WRITTEN_S = 60


class Manifest(msgspec.Struct):
    version: int
    created_at: str
    sessions: int
    credentials: bool
    config: list[str]  # the names that belong in the config folder


def back_up(home: Home, target: Path, *, credentials: bool) -> Manifest:
    """The folder appears whole or not at all. Raises HotbedError or OSError."""
    state, config, target = Path(home.state), Path(home.config), target.resolve()
    if not os.path.exists(home.database):
        raise HotbedError("bad_request", f"There is nothing to back up: no daemon has run in {state}.")
    if any(target.is_relative_to(folder.resolve()) for folder in (state, config)):
        raise HotbedError("bad_request", f"{target} is inside Hotbed's own folder. Choose another.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise HotbedError("bad_request", f"{target} exists already. Name a new or an empty folder.")
    left_out, created_at = _LEFT_OUT + (() if credentials else _CREDENTIALS), now()
    order = {Path(home.database): -1, Path(home.checkpoints): 1}
    configured = list(config.iterdir()) if config != state and config.is_dir() else []
    durable.make_folders(target.parent)
    with _draft_in(target.parent) as draft:
        for entry in sorted([*state.iterdir(), *configured], key=lambda entry: order.get(entry, 0)):
            _copy(entry, draft, entry.name, left_out)
        copy = Home(str(draft), str(draft))
        _mark_unfinished(copy)
        _forget_what_is_owed(copy)
        names = [name for name in os.listdir(draft) if name in _CONFIG or config / name in configured]
        sessions = len(_query(copy.database, "SELECT session_id FROM sessions"))
        manifest = Manifest(_VERSION, created_at, sessions, credentials, sorted(names))
        with durable.replacing(draft / MANIFEST) as file:
            file.write(msgspec.json.encode(manifest))
        durable.move(draft, target)
    return manifest


def restore(source: Path, home: Home) -> tuple[Manifest, list[str]]:
    """Also returns the config files that the home has already, which stay. Raises HotbedError or OSError."""
    manifest, state = _read_manifest(source), Path(home.state)
    names = [name for name in os.listdir(source) if not _matches(name, _LEFT_OUT)]
    places = {name: Path(home.config if name in manifest.config else state, name) for name in names}
    with _locked(home):
        present = sorted(name for name in names if os.path.lexists(places[name]))
        if stored := [name for name in present if name not in manifest.config]:
            advice = "Move that folder away, or set HB_HOME to a new one."
            raise HotbedError("bad_request", f"{state} has {stored[0]} already. {advice}")
        with contextlib.ExitStack() as stack:
            drafts = {}
            for folder in {place.parent for place in places.values()}:
                durable.make_folders(folder)
                drafts[folder] = stack.enter_context(_draft_in(folder))
            wanted = {name: place for name, place in places.items() if name not in present}
            for name, place in wanted.items():
                _copy(source / name, drafts[place.parent], name, _LEFT_OUT)
            for name in sorted(
                wanted, key=lambda name: wanted[name] == Path(home.database)
            ):  # after its marks
                if os.path.lexists(copied := drafts[wanted[name].parent] / name):
                    durable.move(copied, wanted[name])
    return manifest, present


def _read_manifest(source: Path) -> Manifest:
    try:
        manifest = msgspec.json.decode((source / MANIFEST).read_bytes(), type=Manifest)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        raise HotbedError(
            "bad_request", f"{source} is no backup of Hotbed's: it has no valid {MANIFEST}."
        ) from None
    if manifest.version > _VERSION:
        raise HotbedError("newer_format", f"{source} was made by a newer version. Upgrade Hotbed.")
    return manifest


@contextlib.contextmanager
def _locked(home: Home) -> Iterator[None]:
    durable.make_folders(Path(home.state))
    with open(os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600), "rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HotbedError(
                "bad_request", f"A daemon runs in {home.state}. Run `hotbed stop` first."
            ) from None
        yield


@contextlib.contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    draft = tempfile.mkdtemp(dir=folder, prefix=".hotbed-", suffix=".draft")
    try:
        yield Path(draft)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _matches(name: str, patterns: Collection[str]) -> bool:
    """A session may have any name, so no pattern reaches a session's folder."""
    is_session = name.startswith(("sessions/", "spill/")) and name.count("/") == 1
    return not is_session and any(fnmatchcase(name, pattern) for pattern in patterns)


def _copy(source: Path, root: Path, name: str, left_out: Collection[str]) -> None:
    """A link at the top is followed, as the daemon does. Whatever goes meanwhile is skipped, as are sockets."""
    if _matches(name, left_out):
        return
    target = root / name
    with contextlib.suppress(FileNotFoundError):
        status = os.stat(source, follow_symlinks="/" not in name)
        if stat.S_ISDIR(status.st_mode):
            entries = os.listdir(source)
            durable.make_folders(target)
            for entry in entries:
                _copy(source / entry, root, f"{name}/{entry}", left_out)
        elif stat.S_ISLNK(status.st_mode):
            target.symlink_to(os.readlink(source))
        elif stat.S_ISREG(status.st_mode):
            (_copy_database if _is_database(source) else _copy_file)(source, target)
            target.chmod(0o600 | status.st_mode & stat.S_IXUSR)
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _copy_file(source: Path, target: Path) -> None:
    """An append to a log may be under way, so its copy ends with the last whole frame."""
    with source.open("rb") as file, durable.replacing(target) as copy:
        end = None
        if source.suffix == ".zstd" and os.fstat(file.fileno()).st_mtime > time.time() - _JUST_WRITTEN_S:
            with contextlib.suppress(LogError):  # damage is kept, for a repair to report
                log = LogFile(source, file)
                end = max((frame.end.offset for frame in log.frames()), default=log.first.offset)
        file.seek(0)
        shutil.copyfileobj(file, copy)
        copy.truncate(end)


def _is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix == ".db" and file.read(len(_SQLITE_START)) == _SQLITE_START


def _copy_database(source: Path, target: Path) -> None:
    """One snapshot, which holds up no writer."""
    with _opened(source) as original, _opened(target, "rwc") as copy:
        original.backup(copy)


def _mark_unfinished(copy: Home) -> None:
    """By the time of a restore, these turns may have run to their end. They must not run again."""
    for (input_id,) in _query(copy.database, "SELECT input_id FROM turns WHERE state != 'done'"):
        durable.make_folders(marks := Path(copy.tombstones))
        if not any(marks.glob(f"{input_id}.*")):
            with durable.replacing(marks / f"{input_id}.{BACKUP_MARK}"):
                pass


def _forget_what_is_owed(copy: Home) -> None:
    """By the time of a restore, the schedules have had their runs, and the webhooks their messages."""
    if _query(copy.database, "SELECT name FROM sqlite_master WHERE name = 'schedules'"):
        with _opened(Path(copy.database)) as connection:
            connection.executescript(
                "UPDATE schedules SET from_backup = 1; DELETE FROM webhook_notices; DELETE FROM webhook_deliveries"
            )


def _query(database: str, query: str) -> list[tuple[str]]:
    with _opened(Path(database)) as connection:
        return connection.execute(query).fetchall()


@contextlib.contextmanager
def _opened(database: Path, mode: str = "rw") -> Iterator[sqlite3.Connection]:
    """Not read-only, since such a connection cannot remove the WAL files that it has made."""
    try:
        with contextlib.closing(
            sqlite3.connect(f"{database.absolute().as_uri()}?mode={mode}", uri=True)
        ) as opened:
            yield opened
    except sqlite3.Error as error:
        raise HotbedError("storage_failed", f"Cannot copy {database.name}: {error}.") from None
