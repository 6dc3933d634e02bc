"""Remembers the files that something was built from, and proves cheaply that none has changed."""

import os
import time
import zlib
from itertools import repeat

from msgspec import Struct

# A change this soon after another can leave the timestamps as they were, so until then contents count.
_SETTLE_NS = 2_000_000_000
Stamp = tuple[int, int, int, int]


def _stamp(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _content(path: str, limit: int) -> bytes | None:
    """A folder's names, or a file's first bytes. A FIFO or a device would block, so it counts as absent."""
    if os.path.isdir(path):
        return b"\0".join(sorted(os.listdir(os.fsencode(path))))
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return file.read(limit)


class FileFingerprint(Struct, array_like=True):
    path: str
    limit: int
    stamp: Stamp | None
    checksum: int
    settled: bool

    def changed(self) -> bool:
        if _stamp(self.path) != self.stamp:
            return True
        if self.settled or self.stamp is None:
            return False
        self.settled = _is_settled(self.stamp)
        try:
            return zlib.crc32(_content(self.path, self.limit) or b"") != self.checksum
        except OSError:
            return True


def _is_settled(stamp: Stamp) -> bool:
    return time.time_ns() - stamp[0] > _SETTLE_NS


class FileFingerprints(Struct):
    absent: list[str] = []
    present: list[str] = []
    contents: list[FileFingerprint] = []

    def exists(self, path: str) -> bool:
        found = os.access(path, os.F_OK)
        (self.present if found else self.absent).append(path)
        return found

    def read(self, path: str, limit: int) -> bytes | None:
        """At most `limit` bytes, or None if there is no such file. Raises OSError."""
        stamp = _stamp(path)
        if stamp is None:
            self.absent.append(path)
            return None
        entry = FileFingerprint(path, limit, stamp, 0, _is_settled(stamp))
        self.contents.append(entry)  # first, so that an unreadable file is watched too
        content = _content(path, limit)
        entry.checksum = zlib.crc32(content or b"")
        return content

    def names(self, folder: str) -> list[str]:
        parent = os.path.dirname(folder)
        if not os.access(parent, os.F_OK):  # then one look at it covers all the folders that it would hold
            self.absent += [] if parent in self.absent else [parent]
            return []
        listing = self.read(folder, 0)
        return [os.fsdecode(name) for name in listing.split(b"\0")] if listing else []

    def changed(self) -> bool:
        return (
            any(map(os.access, self.absent, repeat(os.F_OK)))
            or not all(map(os.access, self.present, repeat(os.F_OK)))
            or any(map(FileFingerprint.changed, self.contents))
        )
