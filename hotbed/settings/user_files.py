"""Reads and writes the files that Hotbed keeps for the user. Each is written whole or not at all."""

import os
import shlex
import stat
from pathlib import Path

from cache.durable import make_folders, replacing
from hotbed.errors import HotbedError
from hotbed.settings.config import CONFIG_LIMIT

_PRIVATE = 0o600


def read_private(path: str) -> str:
    """Empty if there is no such file."""
    if not os.path.isfile(path):
        return ""
    try:
        status = os.stat(path)
        if status.st_mode & 0o077:
            raise HotbedError(
                "bad_setting", f"{path} is open to others. Run `chmod 600 {shlex.quote(path)}`."
            )
        if status.st_size > CONFIG_LIMIT:
            raise HotbedError("bad_setting", f"{path} is larger than {CONFIG_LIMIT} bytes.")
        with open(path, encoding="utf-8-sig") as file:
            return file.read()
    except UnicodeDecodeError:
        raise HotbedError("bad_setting", f"{path} is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise HotbedError("bad_setting", f"Cannot read {path}: {error.strerror}.") from None


def write_private(path: str, text: str) -> None:
    """Never readable by others."""
    _write(Path(path), text, _PRIVATE)


def write_edited(path: str, text: str, mode: int | None = None) -> None:
    """For a file that the user may edit too. A link into their dotfiles stays a link.

    Without a `mode` the file keeps its own, and a new one is private.
    """
    real = Path(os.path.realpath(path))
    if mode is None:
        mode = stat.S_IMODE(real.stat().st_mode) if real.exists() else _PRIVATE
    _write(real, text, mode)


def _write(path: Path, text: str, mode: int) -> None:
    make_folders(path.parent)
    with replacing(path) as draft:
        os.fchmod(draft.fileno(), mode)
        draft.write(text.encode())
