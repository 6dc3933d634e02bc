"""Accepts connections. Out of descriptors, the event loop's own server would hang up without a word."""

import asyncio
import contextlib
import ipaddress
import os
import socket
import ssl
import time
from collections.abc import Callable, Coroutine
from http import HTTPStatus

import msgspec
import structlog

from hotbed.errors import HotbedError
from hotbed.processes.descriptors import out_of_descriptors

log = structlog.get_logger()
_BACKLOG = 4096
_REQUEST_WAIT_S = 0.02
_HANDSHAKE_S = 5.0  # which a shutdown waits for
_WARN_EVERY_S = 10.0


def refuse_next(listener: socket.socket, error: HotbedError, status: HTTPStatus) -> None:
    """Answer one waiting client with that error. Blocks briefly, and raises OSError if none waits."""
    with listener.accept()[0] as connection, contextlib.suppress(OSError):
        connection.settimeout(_REQUEST_WAIT_S)
        connection.sendall(_refusal(error, status))
        connection.recv(1 << 16)


def _refusal(error: HotbedError, status: HTTPStatus) -> bytes:
    body = msgspec.json.encode({"error": {"type": error.type, "message": error.message}})
    head = [f"HTTP/1.1 {status.value} {status.phrase}", "Content-Type: application/json", "Connection: close"]
    head += ["Retry-After: 1"] if status is HTTPStatus.SERVICE_UNAVAILABLE else []
    return "\r\n".join([*head, f"Content-Length: {len(body)}", "", ""]).encode() + body


class Acceptor:
    def __init__(
        self,
        listener: socket.socket,
        new_protocol: Callable[[], asyncio.Protocol],
        tls: ssl.SSLContext | None,
    ) -> None:
        self._tls, self._handshake_s = tls, _HANDSHAKE_S if tls else None
        self._listener, self._new_protocol = listener, new_protocol
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._spare = contextlib.ExitStack()  # a descriptor to give up, so that a client can be told
        self._next_warning = 0.0
        self._closed = False
        listener.setblocking(False)
        listener.listen(_BACKLOG)
        self._resume()

    def would_accept(self, connection: socket.socket) -> bool:
        """For one that the last daemon accepted, which may have listened elsewhere, or without TLS."""
        if connection.family != self._listener.family or self._tls is not None:
            return False
        if connection.family == socket.AF_UNIX:
            return True
        (host, port), (own_host, own_port) = connection.getsockname()[:2], self._listener.getsockname()[:2]
        return port == own_port and (host == own_host or ipaddress.ip_address(own_host).is_unspecified)

    def adopt(self, connection: socket.socket) -> None:
        self._start(self._serve(connection))

    async def stop(self) -> None:
        """The listener stays open, and clients wait in it."""
        self._closed = True
        self._loop.remove_reader(self._listener.fileno())
        await asyncio.gather(*self._tasks)
        self._spare.close()

    async def close(self) -> None:
        await self.stop()
        with contextlib.suppress(OSError):
            for _ in range(_BACKLOG):  # closing a listener would reset these
                self._start(self._serve(self._listener.accept()[0]))
        await asyncio.gather(*self._tasks)
        self._listener.close()

    def _resume(self) -> None:
        if not self._closed:
            with contextlib.suppress(OSError):
                self._spare.callback(os.close, os.open(os.devnull, os.O_RDONLY))
            self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            self._start(self._serve(self._listener.accept()[0]))
        except (BlockingIOError, ConnectionError):
            pass
        except OSError as error:
            self._loop.remove_reader(self._listener.fileno())
            cause = out_of_descriptors(error) or HotbedError("not_ready", f"Cannot accept a client: {error}.")
            self._start(self._refuse(cause))

    async def _serve(self, connection: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(
                self._new_protocol, connection, ssl=self._tls, ssl_handshake_timeout=self._handshake_s
            )
        except OSError:
            connection.close()

    async def _refuse(self, cause: HotbedError) -> None:
        if time.monotonic() > self._next_warning:
            self._next_warning = time.monotonic() + _WARN_EVERY_S
            log.error("clients_refused", error=cause.message)
        self._spare.close()
        try:
            with self._listener.accept()[0] as connection:
                connection.setblocking(False)
                connection.send(_refusal(cause, HTTPStatus.SERVICE_UNAVAILABLE))
                async with asyncio.timeout(_REQUEST_WAIT_S):  # a client whose write fails reads no reply
                    while await self._loop.sock_recv(connection, 1 << 16):
                        pass
        except (TimeoutError, ConnectionError):
            pass
        except OSError:  # a thread took the spare, and the client waits in the backlog
            await asyncio.sleep(_REQUEST_WAIT_S)
        self._resume()

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
