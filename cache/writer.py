"""Durable appends to a session log."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from cache import durable
from cache.errors import LogChanged, StrPath, TooLarge
from cache.frames import MAX_FRAME_BYTES, MAX_LINE_BYTES, compress
from cache.layout import STARTING_VERSION, Position, encode_header, number, version_for
from cache.reader import LogFile
from cache.upgrade import raise_version


class LogWriter:
    """The one writer of a log. It holds no descriptor between calls, and takes one at a time."""

    def __init__(self, path: Path, end: Position, opened: os.stat_result, version: int) -> None:
        self.path, self._name = path, str(path)
        self.end = end
        self.set_aside: Path | None = None
        self._opened = opened
        self._version = version

    @classmethod
    def open(cls, path: StrPath, header: Mapping[str, Any], *, known: Position | None = None) -> Self:
        """Create the log with `header`, or find the end of the one that is there.

        Only what follows `known` is scanned. If no whole frame ends there, the file was cut
        or replaced, and all of it is scanned: `end` can then lie before `known`.
        A torn tail moves to the file named by `set_aside`. Other damage raises `DamagedLog`
        and changes nothing.
        """
        path = Path(path)
        if not path.exists():
            _create(path, header)
        with path.open("rb") as file:
            log = LogFile(path, file)
            end = known if known and log.is_boundary(known) else log.first
            for frame in log.frames(end):
                end = frame.end
            if known and end != known:  # whoever wrote those frames may have died before its sync
                durable.sync(file.fileno())
        writer = cls(path, end, log.stat, log.header["version"])
        if end.offset < log.stat.st_size:
            writer._set_tail_aside()
        return writer

    def append(self, objects: Sequence[bytes]) -> Position:
        """Number the encoded objects, write them as one frame, sync it and return the new end.

        All are stored or none. After `OSError`, `TooLarge` or `ValueError` (a malformed object)
        the writer is still usable; after `LogChanged`, open the log again.
        """
        if not objects:
            return self.end
        frame = compress(self._content(objects))
        if (version := max(map(version_for, objects))) > self._version:
            self._raise_version(version)
        descriptor = self._open_unchanged()
        try:
            self._write(descriptor, frame)
        finally:
            os.close(descriptor)
        self.end = Position(self.end.offset + len(frame), self.end.seq + len(objects))
        return self.end

    def is_current(self) -> bool:
        """Whether the file has the inode and the size that this writer left it with."""
        try:
            return self._matches(os.stat(self._name))
        except FileNotFoundError:
            return False

    def _raise_version(self, version: int) -> None:
        os.close(self._open_unchanged())
        raise_version(self.path, version)
        self._opened, self._version = os.stat(self.path), version

    def _matches(self, stat: os.stat_result) -> bool:
        return os.path.samestat(stat, self._opened) and stat.st_size == self.end.offset

    def _content(self, objects: Sequence[bytes]) -> bytes:
        lines = [number(encoded, seq) for seq, encoded in enumerate(objects, self.end.seq)]
        sizes = [len(line) for line in lines]
        for what, size, limit in (
            ("record", max(sizes), MAX_LINE_BYTES),
            ("batch", sum(sizes) + len(sizes), MAX_FRAME_BYTES),
        ):
            if size > limit:
                cause = f"a {what} of {size} bytes is over the limit of {limit}"
                raise TooLarge(self.path, self.end.offset, cause)
        return b"\n".join([*lines, b""])

    def _open_unchanged(self) -> int:
        try:
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        except FileNotFoundError:
            raise LogChanged(self.path, self.end.offset, "the file was removed") from None
        if not self._matches(os.fstat(descriptor)):
            os.close(descriptor)
            raise LogChanged(self.path, self.end.offset, "the file was replaced or resized")
        return descriptor

    def _write(self, descriptor: int, frame: bytes) -> None:
        try:
            rest = memoryview(frame)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            durable.sync(descriptor)
        except BaseException:
            # Should the rollback fail too, the size is off and the next append refuses.
            with suppress(OSError):
                self._cut_to_end(descriptor)
            raise

    def _set_tail_aside(self) -> None:
        with self.path.open("r+b") as file:
            self.set_aside = durable.copy_aside(self.path, "torn", self.end.offset)
            self._cut_to_end(file.fileno())

    def _cut_to_end(self, descriptor: int) -> None:
        os.ftruncate(descriptor, self.end.offset)
        durable.sync(descriptor)


def _create(path: Path, header: Mapping[str, Any]) -> None:
    durable.make_folders(path.parent)
    with durable.replacing(path) as file:
        file.write(compress(encode_header(header, STARTING_VERSION)))
