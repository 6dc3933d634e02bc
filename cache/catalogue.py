"""Tool catalogues on disk, shared between processes.

An entry is two files. `KEY.json` holds the content and is rewritten only when that differs, so one stat tells
a reader whether its copy stands. `KEY.lease` says when the content was last confirmed, and holds the epoch
that an invalidation replaces.
"""

import contextlib
import fcntl
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from cache.durable import make_folders, replacing

_FORMAT = 1


class _Lease(msgspec.Struct):
    format: int
    key: str
    epoch: str
    checksum: int | None = None  # None while there is no content
    fetched_at: float = 0


_decode_lease = msgspec.json.Decoder(_Lease).decode


def key_for(fingerprint: str, workspace: str) -> str:
    import hashlib  # not in a runner, which is handed its keys

    return f"{fingerprint}-{hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]}"


class Catalogues:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def read(self, key: str, ttl_s: float) -> "Reading":
        return Reading(self._path(key, "json"), self._path(key, "lease"), key, ttl_s)

    def begin(self, key: str) -> str:
        """Call before fetching. Returns the epoch that `store` needs."""
        with self._locked():
            return (self._lease(key) or self._new_epoch(key)).epoch

    def store(self, key: str, epoch: str, content: bytes) -> bool:
        """False, with nothing written, if the entry has been invalidated since `begin`."""
        with self._locked():
            lease = self._lease(key)
            if lease is None or lease.epoch != epoch:
                return False
            if _bytes_of(self._path(key, "json")) != content:
                self._write(key, "json", content)
            renewed = _Lease(_FORMAT, key, epoch, zlib.crc32(content), time.time())
            self._write(key, "lease", msgspec.json.encode(renewed))
            return True

    def invalidate(self, key: str) -> None:
        """Without its lease an entry has no epoch, and the next one is new. This works on a full disk."""
        if os.path.isdir(self._folder):
            with self._locked():
                for suffix in ("lease", "json"):
                    Path(self._path(key, suffix)).unlink(missing_ok=True)

    def keys_of(self, fingerprint: str) -> list[str]:
        """In every workspace, fetches in flight included."""
        return [path.stem for path in Path(self._folder).glob(f"{fingerprint}-*.lease")]

    def prune(self, older_than_s: float) -> None:
        for path in Path(self._folder).glob("*.lease"):
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > older_than_s:
                    self.invalidate(path.stem)

    def _path(self, key: str, suffix: str) -> str:
        return f"{self._folder}/{key}.{suffix}"

    def _lease(self, key: str) -> _Lease | None:
        return _read_lease(self._path(key, "lease"), key)

    def _new_epoch(self, key: str) -> _Lease:
        lease = _Lease(_FORMAT, key, os.urandom(8).hex())
        self._write(key, "lease", msgspec.json.encode(lease))
        return lease

    def _write(self, key: str, suffix: str, content: bytes) -> None:
        with replacing(Path(self._path(key, suffix))) as file:
            file.write(content)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        make_folders(Path(self._folder))
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


class Reading:
    """An entry as it was when read. `content` is None for a miss."""

    def __init__(self, path: str, lease_path: str, key: str, ttl_s: float) -> None:
        self._path, self._lease_path, self._key, self._ttl_s = path, lease_path, key, ttl_s
        self._stamp = _stamp(path)
        self._lease = _read_lease(lease_path, key)
        content = _bytes_of(path) if self._is_fresh() else None
        whole = content is not None and self._lease and zlib.crc32(content) == self._lease.checksum
        self.content = content if whole else None

    def changed(self) -> bool:
        """One stat, until the lease that was read runs out."""
        if _stamp(self._path) != self._stamp:
            return True
        if self.content is None or self._is_fresh():
            return False
        self._lease = _read_lease(self._lease_path, self._key)
        return not self._is_fresh()

    def _is_fresh(self) -> bool:
        return self._lease is not None and 0 <= time.time() - self._lease.fetched_at < self._ttl_s


def _read_lease(path: str, key: str) -> _Lease | None:
    try:
        lease = _decode_lease(_bytes_of(path) or b"")
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    return lease if (lease.format, lease.key) == (_FORMAT, key) else None


def _bytes_of(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino
