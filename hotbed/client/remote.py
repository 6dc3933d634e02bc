"""A daemon that is reached over TCP, with or without TLS. Only a client that has a URL imports this."""

import contextlib
import socket
import ssl
import urllib.parse
from collections.abc import Callable, Iterator
from typing import TypeVar

from hotbed.client.connection import DaemonConnection, NoDaemon
from hotbed.client.waiting import Waiting
from hotbed.errors import HotbedError

T = TypeVar("T")
_CONNECT_S = 10.0
_READ_BYTES = 64 << 10
# A peer that has vanished is noticed within a minute. macOS has another name for the first.
_PROBES = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class Remote:
    def __init__(self, url: str, ca_file: str | None) -> None:
        try:
            parts = urllib.parse.urlsplit(url)
            self.host, self.prefix = parts.netloc.encode("ascii"), parts.path.rstrip("/").encode("ascii")
            self._address = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
            if (
                parts.scheme not in ("http", "https")
                or not parts.hostname
                or parts.query
                or "@" in parts.netloc
            ):
                raise ValueError(url)
        except ValueError:
            problem = "The daemon's URL must be like https://HOST:PORT or http://HOST:PORT, with no password."
            raise HotbedError("bad_setting", problem) from None
        self.url = url
        try:
            self._tls = ssl.create_default_context(cafile=ca_file) if parts.scheme == "https" else None
        except OSError as error:
            raise HotbedError("bad_setting", f"Cannot read certificates from {ca_file}: {error}.") from None

    async def connect(self, waiting: Waiting) -> DaemonConnection:
        opened: list[socket.socket] = []
        try:
            await waiting.run(lambda: opened.append(socket.create_connection(self._address, _CONNECT_S)))
        except OSError as error:
            raise NoDaemon(f"{self.url} ({error.strerror or error})") from None
        (sock,) = opened
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _PROBES.items():
            if hasattr(socket, name):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        if self._tls is None:
            return _TcpConnection(sock, waiting)
        connection = _TlsConnection(sock, waiting, self._tls, self._address[0])
        try:
            await connection.shake_hands()
        except ssl.SSLError as error:
            connection.close()
            advice = "For a private CA, name its file in HB_CA_FILE."
            raise HotbedError("tls_failed", f"TLS with {self.url} failed: {error}. {advice}") from None
        return connection


class _TcpConnection(DaemonConnection):
    def is_stale(self) -> bool:
        """Unlike a Unix socket, TCP takes a write after its peer has closed."""
        self._socket.setblocking(False)
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        finally:
            self._socket.settimeout(self._waiting.timeout)
        return True

    async def send(self, message: bytes) -> None:
        with _as_connection_error():
            await super().send(message)

    async def _receive(self) -> bytes:
        with _as_connection_error():
            return await super()._receive()


class _TlsConnection(_TcpConnection):
    """Through buffers, since asyncio's socket calls take no TLS socket."""

    def __init__(self, sock: socket.socket, waiting: Waiting, context: ssl.SSLContext, host: str) -> None:
        super().__init__(sock, waiting)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)

    async def shake_hands(self) -> None:
        await self._drive(self._tls.do_handshake)

    async def send(self, message: bytes) -> None:
        with _as_connection_error():
            await self._drive(lambda: self._tls.write(message))

    async def _receive(self) -> bytes:
        with _as_connection_error():
            return await self._drive(lambda: self._tls.read(_READ_BYTES))

    async def _drive(self, step: Callable[[], T]) -> T:
        while True:
            try:
                result = step()
            except ssl.SSLWantReadError:
                await self._send_pending()
                if not (received := await super()._receive()):
                    raise ConnectionResetError("the daemon closed the connection") from None
                self._incoming.write(received)
            else:
                await self._send_pending()
                return result

    async def _send_pending(self) -> None:
        if self._outgoing.pending:
            await super().send(self._outgoing.read())


@contextlib.contextmanager
def _as_connection_error() -> Iterator[None]:
    """Such as a timeout or a lost route, after which a stream is resumed like any that broke."""
    try:
        yield
    except OSError as error:
        raise ConnectionResetError(f"the connection to the daemon broke: {error}") from None
