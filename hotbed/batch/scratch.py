"""A folder for one `hotbed batch` or `hotbed worker` process, locked for as long as that lives."""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from cache import durable
from hotbed.batch.removal import remove_tree
from hotbed.settings.home import Home

_PREFIX, _DIGITS = "process-", 8


@contextlib.contextmanager
def scratch_folder(home: Home) -> Iterator[Path]:
    folder = Path(home.batches, _PREFIX + secrets.token_hex(_DIGITS // 2))
    unlocked = folder.with_suffix(".new")  # under its own name, it would look abandoned
    durable.make_folders(unlocked)
    with _locked(unlocked):
        unlocked.rename(folder)
        try:
            yield folder
        finally:
            remove_tree(folder)


def abandoned_folders(home: Home) -> Iterator[Path]:
    for folder in list(Path(home.batches).glob(_PREFIX + "?" * _DIGITS)):
        with contextlib.suppress(BlockingIOError, FileNotFoundError), _locked(folder):
            yield folder


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
