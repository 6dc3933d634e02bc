"""HTTP/1.1 by hand on a keep-alive socket. A client library would cost as much as what is measured."""

import re
import socket
from collections.abc import Iterator

from scripts.bench.errors import BenchError
from scripts.bench.inbox import Inbox

LAST_CHUNK = b"0\r\n\r\n"
HEAD_END = b"\r\n\r\n"
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


def encode_request(method: str, path: str, body: bytes = b"", accept: str = "application/json") -> bytes:
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nAccept: {accept}\r\n"
    return f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def content_length(head: bytes | bytearray) -> int | None:
    return int(stated[1]) if (stated := _LENGTH.search(head)) else None


class Connection:
    def __init__(self, connected: socket.socket, peer: str) -> None:
        self._socket = connected
        self._inbox = Inbox(connected.fileno(), peer)
        self._head = b""

    def ask(self, request: bytes) -> bytes:
        self.start(request)
        return self.finish()

    def start(self, request: bytes, until: bytes = b"") -> None:
        """Send the request, and read the reply's head. With `until`, read on to that marker or the end."""
        self._socket.sendall(request)
        self._head = self._inbox.take_through(HEAD_END)
        if not self._head.startswith(b"HTTP/1.1 2"):
            raise BenchError(f"{self._head.splitlines()[0].decode()}: {self.finish().decode()}")
        if until:
            self._inbox.wait_for(until, b"\r\n" + LAST_CHUNK)

    def finish(self) -> bytes:
        """The whole body of the reply that was started."""
        length = content_length(self._head)
        return b"".join(self._chunks()) if length is None else self._inbox.take(length)

    def close(self) -> None:
        self._socket.close()

    def _chunks(self) -> Iterator[bytes]:
        while size := int(self._inbox.take_through(b"\r\n"), 16):
            yield self._inbox.take(size + 2)[:-2]
        self._inbox.take(2)
