"""The one blocking reader behind every client, so that none is leaner than another."""

import os

from scripts.bench.errors import BenchError

_READ_BYTES = 1 << 16


class Inbox:
    def __init__(self, descriptor: int, sender: str) -> None:
        self._descriptor = descriptor
        self._sender = sender
        self._pending = bytearray()

    def wait_for(self, *markers: bytes) -> int:
        """Read until one of the markers has arrived, and return where it ends. Nothing is consumed."""
        searched = 0
        while True:
            for marker in markers:
                if (at := self._pending.find(marker, max(searched - len(marker), 0))) >= 0:
                    return at + len(marker)
            searched = len(self._pending)
            self._read()

    def take_through(self, marker: bytes) -> bytes:
        return self.take(self.wait_for(marker))

    def take(self, size: int) -> bytes:
        while len(self._pending) < size:
            self._read()
        taken = bytes(self._pending[:size])
        del self._pending[:size]
        return taken

    def _read(self) -> None:
        received = os.read(self._descriptor, _READ_BYTES)
        if not received:
            raise BenchError(f"{self._sender} hung up after {bytes(self._pending[-300:])!r}")
        self._pending += received
