"""Overwrites a file in place, for when a rename would lose its hard links or its metadata.

Synced copies of the old and the new content exist meanwhile. After a kill, the next update of the file
finds them, and puts the old content back if the file is part old and part new.
"""

import contextlib
import os
from typing import Self

from harness_host.tools.base import ToolError
from harness_host.tools.files.descriptors import create_synced, opened_in, read_all, remove, write_all
from hotbed.content.line_diff import common_prefix


class Copies:
    """Takes over the descriptor `folder`. Use it only while `file` is locked."""

    def __init__(self, folder: int, file: int) -> None:
        self.folder, self._file = folder, file
        self._stem = f".hotbed-{os.fstat(file).st_ino}"
        self.draft, self._backup = f"{self._stem}.new", f"{self._stem}.old"
        self._unfinished_backup = f"{self._stem}.tmp"

    def __enter__(self) -> Self:
        try:
            self._recover()
        except BaseException:
            os.close(self.folder)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if not os.access(self._backup, os.F_OK, dir_fd=self.folder):  # or else recovery needs both
                self._remove()
        finally:
            os.close(self.folder)

    def overwrite(self, old: bytes, new: bytes) -> None:
        """The draft must hold `new`."""
        with create_synced(self.folder, self._unfinished_backup, old):
            pass
        self._rename(self._unfinished_backup, self._backup)
        try:
            # What needs more room goes first, so a full disk shows before an old byte is touched.
            write_all(self._file, memoryview(new)[len(old) :], len(old))
            self._fill(new)
        except OSError as error:
            self._restore(old, error)
            raise
        remove(self.folder, self._backup)

    def _restore(self, old: bytes, error: OSError) -> None:
        try:
            os.ftruncate(self._file, len(old))
            self._fill(old)
        except OSError:
            message = (
                f"The file may be partly written: {error.strerror}. Its old content is in {self._backup}."
            )
            raise ToolError(message) from None
        remove(self.folder, self._backup)

    def _fill(self, content: bytes) -> None:
        write_all(self._file, content)
        os.ftruncate(self._file, len(content))
        os.fsync(self._file)

    def _recover(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            old, new, now = self._read(self._backup), self._read(self.draft), read_all(self._file)
            if now not in (old, new):
                if _is_torn(now, old, new):
                    self._fill(old)
                else:  # someone has changed the file since, and may still want the copy
                    self._rename(self._backup, f"{self._stem}-{os.urandom(3).hex()}.old")
        self._remove()

    def _read(self, name: str) -> bytes:
        descriptor = opened_in(self.folder, name)
        try:
            return read_all(descriptor)
        finally:
            os.close(descriptor)

    def _rename(self, name: str, to: str) -> None:
        os.rename(name, to, src_dir_fd=self.folder, dst_dir_fd=self.folder)

    def _remove(self) -> None:
        for name in (self._backup, self._unfinished_backup, self.draft):
            remove(self.folder, name)


def _is_torn(now: bytes, old: bytes, new: bytes) -> bool:
    written, extended = common_prefix(now, new), old + new[len(old) :]
    return len(now) >= len(old) and now[written:] == extended[written : len(now)]
