"""Why a log or the database cannot be read or written, and what a client is told of it."""

import errno
import os
import sqlite3

from cache.log import LogError, NewerFormat
from hotbed.errors import HotbedError
from hotbed.processes.descriptors import out_of_descriptors
from supervisor.store.journal import MissingLog

STORAGE_ERRORS = (OSError, LogError, sqlite3.Error)
DISK_FULL = "The disk is full, or a quota or a limit on file size is reached."
NO_SPACE = f"{DISK_FULL} `hotbed sessions rm` can free space."
_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# SQLite reports a WAL index that it cannot create or grow as an I/O error.
_SQLITE_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)


def storage_failure(error: BaseException, session_id: str) -> HotbedError:
    if shortage := out_of_descriptors(error):
        return HotbedError("storage_failed", shortage.message)
    if isinstance(error, NewerFormat):
        return HotbedError("newer_format", f"{error}.")
    if isinstance(error, MissingLog):
        advice = f"Restore it, or run `hotbed sessions rm {session_id}`."
        return HotbedError("session_damaged", f"The log {error.path} is missing. {advice}")
    if isinstance(error, LogError):
        advice = f"`hotbed sessions verify {session_id} --repair` recovers what is whole."
        return HotbedError("session_damaged", f"The session's log is damaged: {error}. {advice}")
    if is_out_of_space(error):
        return HotbedError("storage_failed", f"Cannot write to disk: {error}. {NO_SPACE}")
    return HotbedError("storage_failed", f"Cannot write to disk: {error}. Check free space and permissions.")


def is_out_of_space(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in _ERRNOS
    return getattr(error, "sqlite_errorcode", None) in _SQLITE_CODES


def is_damaged(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def is_full(folder: str) -> bool:
    """Root may also use the blocks that a file system keeps in reserve. Some report no size at all."""
    disk = os.statvfs(folder)
    return disk.f_blocks > 0 and not (disk.f_bavail if os.geteuid() else disk.f_bfree)
