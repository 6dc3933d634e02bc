"""A sandbox's own temp folder. Its name says which daemon and process made it, in case that process is killed."""

import contextlib
import glob
import hashlib
import os
import shutil
import tempfile

import psutil

from hotbed.processes.groups import LINEAGE


def make_folder() -> str:
    prefix = f"{_prefix(os.environ.get(LINEAGE, ''))}{os.getpid()}-"
    return os.path.realpath(tempfile.mkdtemp(prefix=prefix))


def remove_abandoned(lineage: str, *, daemon_is_gone: bool = False) -> None:
    """Only that daemon's, and only this user's. Blocking."""
    try:
        prefix = os.path.join(tempfile.gettempdir(), _prefix(lineage))
    except OSError:  # it can write to none, as on a full disk
        return
    for folder in glob.glob(f"{glob.escape(prefix)}*-*"):
        with contextlib.suppress(OSError, ValueError):
            maker = int(folder.removeprefix(prefix).partition("-")[0])
            if os.lstat(folder).st_uid == os.getuid() and (daemon_is_gone or not psutil.pid_exists(maker)):
                shutil.rmtree(folder, ignore_errors=True)  # which follows no link


def _prefix(lineage: str) -> str:
    """Short, since a socket's path in the folder has about 100 bytes."""
    return f"hotbed-{hashlib.sha256(lineage.encode()).hexdigest()[:10]}-"
