"""HTTP on the daemon's socket.

The only server is our own, so this takes a few lines, where importing `http.client` would take a third of
the time that `hotbed run` needs in all.
"""

import contextlib
import json
import socket
from typing import Any

from hotbed.client.builds import check_header
from hotbed.client.waiting import Blocking, Waiting, finish
from hotbed.errors import HotbedError
from hotbed.processes.unix_socket import at_short_path

Document = dict[str, Any]
_BODY_LIMIT = 32 << 20  # the daemon's, whose refusal a client that is still sending might never read
_FROM_A_PROXY = (b"502", b"503", b"504")


class NoDaemon(HotbedError):
    def __init__(self, path: str) -> None:
        super().__init__("no_daemon", f"No daemon is listening on {path}.")


def encoded(body: Document | None) -> bytes:
    return b"" if body is None else json.dumps(body).encode()


def request(method: str, target: str, content: bytes = b"", headers: str = "") -> bytes:
    if len(content) > _BODY_LIMIT:
        raise HotbedError("too_large", f"The request is over the limit of {_BODY_LIMIT} bytes.")
    head = f"{method} {target} HTTP/1.1\r\nHost: hotbed\r\nContent-Length: {len(content)}\r\n{headers}\r\n"
    return head.encode() + content


class DaemonConnection:
    """Carries one request after another. Raises ConnectionError when the daemon has closed it."""

    def __init__(self, connected: socket.socket, waiting: Waiting) -> None:
        self._socket, self._waiting = connected, waiting
        self._unread, self._head = bytearray(), b""
        self._length: int | None = 0  # what is left of the body, or None if it comes in chunks
        self._socket.settimeout(waiting.timeout)

    def is_stale(self) -> bool:
        """Whether a kept connection must not be tried. On a Unix socket, a failed write tells."""
        return False

    async def send(self, message: bytes) -> None:
        await self._waiting.send(self._socket, message)

    async def read_head(self) -> None:
        """Raises the daemon's error, unless the reply is a success."""
        self._head = head = (await self._take_through(b"\r\n\r\n")).lower()
        check_header(head)
        length = self.header(b"content-length")
        self._length = int(length) if length else None
        if not head.startswith(b"http/1.1 2"):
            body = await self.read_rest()
            if b"application/json" not in head and head[9:12] in _FROM_A_PROXY:
                raise HotbedError("no_daemon", "The proxy in front of the daemon cannot reach it.")
            if b"application/json" not in head:  # refused by the HTTP parser, before any route
                raise HotbedError("bad_request", body.decode(errors="replace"))
            error = json.loads(body)["error"]
            raise HotbedError(error["type"], error["message"])

    def header(self, name: bytes) -> bytes:
        """Of the last reply. Both are in lower case."""
        return self._head.partition(b"\r\n%b:" % name)[2].partition(b"\r\n")[0].strip()

    @property
    def is_stopping(self) -> bool:
        """Whether the last reply came from a daemon that may leave its turns to the next one."""
        return bool(self.header(b"hotbed-stopping"))

    async def read_some(self) -> bytes:
        """The body's next piece, or nothing at its end."""
        if self._length is not None:
            length, self._length = self._length, 0
            return await self._take(length)
        size = int(await self._take_through(b"\r\n"), 16)
        if not size:
            self._length = 0
        return (await self._take(size + 2))[:-2]

    async def read_rest(self) -> bytes:
        pieces = []
        while piece := await self.read_some():
            pieces.append(piece)
        return b"".join(pieces)

    def close(self) -> None:
        self._socket.close()

    __del__ = close  # so that a script needs no `with`

    async def _take_through(self, marker: bytes) -> bytes:
        while (at := self._unread.find(marker)) < 0:
            await self._fill()
        return await self._take(at + len(marker))

    async def _take(self, count: int) -> bytes:
        while len(self._unread) < count:
            await self._fill()
        taken = bytes(self._unread[:count])
        del self._unread[:count]
        return taken

    async def _receive(self) -> bytes:
        return await self._waiting.receive(self._socket)

    async def _fill(self) -> None:
        if not (received := await self._receive()):
            raise ConnectionResetError("the daemon closed the connection")
        self._unread += received


def connect_to_socket(path: str, waiting: Waiting) -> DaemonConnection:
    sock = socket.socket(socket.AF_UNIX)
    try:
        at_short_path(path, sock.connect)
    except OSError as error:
        sock.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError | NotADirectoryError):
            raise NoDaemon(path) from None
        raise
    return DaemonConnection(sock, waiting)


def readdressed(message: bytes, host: bytes, prefix: bytes, token: bytes) -> bytes:
    """A message from `request`, for another host and with a token."""
    method, _, rest = message.partition(b" ")
    fields = b"Host: %b\r\nAuthorization: Bearer %b\r\n" % (host, token)
    return b"%b %b%b" % (method, prefix, rest.replace(b"Host: hotbed\r\n", fields, 1))


def request_once(path: str, method: str, target: str, body: Document | None = None) -> None:
    """On a connection of its own, blocking. Raises unless the reply is a success."""
    with contextlib.closing(connect_to_socket(path, Blocking())) as connection:
        finish(connection.send(request(method, target, encoded(body))))
        finish(connection.read_head())
