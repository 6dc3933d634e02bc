"""Forgets old `[ttft]` lines and spilled output. A turn's row stays: replay and idempotency rest on it."""

import asyncio
import contextlib
import os
import sqlite3
import stat
import time
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime

import structlog

from hotbed.errors import HotbedError
from hotbed.protocol.ttft_records import read_only
from hotbed.settings.declared import DaemonSettings
from hotbed.settings.home import Home
from supervisor.store.database import Database

log = structlog.get_logger()
_EVERY_S = 3600
_ROWS_PER_WRITE = 500  # a prompt's acknowledgement may wait behind one write
_EXPIRED = (
    "SELECT number FROM turns WHERE ttft NOT NULL AND (created_at < ? OR number <= "
    "(SELECT number FROM turns WHERE ttft NOT NULL ORDER BY number DESC LIMIT 1 OFFSET ?))"
)


async def enforce_retention(
    home: Home, settings: DaemonSettings, database: Database, sessions_in_use: Callable[[], Collection[str]]
) -> None:
    """At the start, and then hourly."""
    while True:
        try:
            in_use = sessions_in_use()
            oldest = oldest_kept(settings.spill_ttl_ms)
            files = await asyncio.to_thread(
                _prune_spill, home.spill, oldest, settings.spill_max_bytes, in_use
            )
            lines = await _forget_lines(settings, database)
            if files or lines:
                log.info("retention_applied", ttft_lines=lines, spilled_files=files)
        except (HotbedError, OSError, sqlite3.Error) as error:
            log.warning("retention_failed", error=str(error))
        await asyncio.sleep(_EVERY_S)


def oldest_kept(ttl_ms: int) -> float:
    return max(0, time.time() - ttl_ms / 1000) if ttl_ms else 0


async def _forget_lines(settings: DaemonSettings, database: Database) -> int:
    oldest = datetime.fromtimestamp(oldest_kept(settings.telemetry_ttl_ms), UTC).isoformat()
    rows = await asyncio.to_thread(read_only, database.path, _EXPIRED, oldest, settings.telemetry_max_turns)
    for start in range(0, len(rows), _ROWS_PER_WRITE):
        batch = rows[start : start + _ROWS_PER_WRITE]
        await database.write(*(("UPDATE turns SET ttft = NULL WHERE number = ?", row) for row in batch))
    return len(rows)


def _prune_spill(folder: str, oldest: float, room: int, in_use: Collection[str]) -> int:
    """The newest files that fit stay. So do folders, which a standby's sandbox may have mounted."""
    removed = 0
    for modified, size, path in sorted(_files(folder), reverse=True):
        room -= size
        if (modified < oldest or room < 0) and os.path.basename(os.path.dirname(path)) not in in_use:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
                removed += 1
    return removed


def _files(folder: str) -> Iterator[tuple[float, int, str]]:
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISREG((status := os.lstat(path)).st_mode):
                    yield status.st_mtime, status.st_size, path
