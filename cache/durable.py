"""File changes that survive a power loss."""

import errno
import fcntl
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO


def sync(descriptor: int) -> None:
    """Return once the file's data is on the disk."""
    if sys.platform == "darwin":
        # There, fsync stops at the drive's cache. Some network file systems offer no more.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
            os.fsync(descriptor)
    else:
        os.fsync(descriptor)


def make_folders(folder: Path) -> None:
    """Like `mkdir -p`, but each new level is private and synced."""
    if not folder.is_dir():
        make_folders(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        _sync_folder(folder.parent)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file of mode 0600 that appears at `path` complete, or not at all."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".draft")
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            sync(descriptor)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
    _sync_folder(path.parent)


def move(source: Path, target: Path) -> None:
    os.rename(source, target)
    _sync_folder(target.parent)


def remove(path: Path) -> None:
    path.unlink()
    _sync_folder(path.parent)


def copy_aside(path: Path, label: str, start: int = 0) -> Path:
    """Copy a file, from byte `start` on, to the first free `NAME.LABEL-N` beside it."""
    names = (path.with_name(f"{path.name}.{label}-{n}") for n in count(1))
    side = next(name for name in names if not name.exists())
    with path.open("rb") as source, replacing(side) as target:
        source.seek(start)
        shutil.copyfileobj(source, target)
    return side


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)
