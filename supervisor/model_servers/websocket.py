"""One WebSocket to the Responses API. It carries one request at a time, and answers each as HTTP would."""

import asyncio
import contextlib
import functools
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import msgspec
from msgspec import Struct
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.extensions.permessage_deflate import ClientPerMessageDeflateFactory

from hotbed.protocol.relay import BUSY_STATUS, WebSocketOpened, WebSocketTarget
from hotbed.settings.network import client_context

UNUSED_S = 900.0
LIFETIME_S = 55 * 60.0  # the server ends a connection after an hour
_OPEN_TIMEOUT_S = 10.0
_PING_S, _PONG_S = 30.0, 60.0
_SUSPEND_S = 5.0
# The lowest level that looks far enough back to find the last request's tools, which each request repeats.
_DEFLATE_LEVEL = 4
_MAX_EVENT_BYTES = 16 * 2**20
_PASSING_STATUSES = (401, 403, 407, 408, 429, 500, 502, 503, 504)  # they say nothing of WebSockets
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_DELAY_HEADER = re.compile(r"(retry-after|x-ratelimit)[\w-]*: [\w .,:-]+", re.ASCII | re.IGNORECASE)
_tls_context = functools.lru_cache(maxsize=8)(client_context)


class _EventHead(Struct):
    type: Any = None
    status: Any = None
    error: Any = None


_decode_head = msgspec.json.Decoder(_EventHead).decode


class _ConnectWithoutRedirects(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # or the key would go to an address that the user never named


class KeptWebSocket:
    def __init__(
        self, target: WebSocketTarget, on_close: Callable[[], None], *, outlives_users: bool
    ) -> None:
        self.closed = False
        self._on_close, self._outlives_users = on_close, outlives_users
        self._users: set[asyncio.StreamWriter] = set()
        self._asker: asyncio.StreamWriter | None = None  # whose request is being sent or answered
        self._answering = self._has_conversation = False
        self._began, self._began_awake = time.time(), time.monotonic()
        self._connection: ClientConnection | None = None
        self._opened: asyncio.Future[WebSocketOpened] = asyncio.get_running_loop().create_future()
        self._expiry: asyncio.TimerHandle | None = None
        self._running = asyncio.create_task(self._run(target))

    @property
    def is_unused(self) -> bool:
        return not self._users

    def check(self) -> bool:
        """Closes it, and returns False, if it is near its end or the machine has been suspended."""
        age = time.time() - self._began
        suspended = age - (time.monotonic() - self._began_awake) > _SUSPEND_S
        if self._asker is None and (suspended or age > LIFETIME_S):
            self.close()
        return not self.closed

    async def opened(self) -> WebSocketOpened:
        return await asyncio.shield(self._opened)

    @contextlib.contextmanager
    def lent_to(self, user: asyncio.StreamWriter) -> Iterator[None]:
        self._users.add(user)
        if self._expiry:
            self._expiry.cancel()
        try:
            yield
        finally:
            self._users.discard(user)
            if self._asker is user:
                self.close()  # which tells the server to stop, or to drop an unfinished request
            elif self.is_unused and self._has_conversation and self._outlives_users and not self.closed:
                self._expiry = asyncio.get_running_loop().call_later(UNUSED_S, self.close)
            elif self.is_unused:
                self.close()

    async def send(self, body: bytes | AsyncIterator[bytes], user: asyncio.StreamWriter) -> None:
        """Raises ConnectionError if that user can send no more."""
        if self._asker is not None:
            user.write(_document(BUSY_STATUS, b"{}"))
            raise ConnectionAbortedError
        assert self._connection is not None
        self._asker = user
        try:
            await self._connection.send(body, text=True)
        except ConnectionClosed as error:
            raise ConnectionResetError from error

    def close(self) -> None:
        """Its users' connections close too, which is how they learn of it."""
        if self.closed:
            return
        self.closed = True
        self._running.cancel()
        if self._expiry:
            self._expiry.cancel()
        if self._connection:
            self._connection.transport.abort()
        if self._opened.done() and self._opened.result().socket_id:
            for user in self._users:
                user.close()
        elif not self._opened.done():
            self._opened.set_result(WebSocketOpened())
        self._on_close()

    async def _run(self, target: WebSocketTarget) -> None:
        try:
            self._connection = await _connect(target)
            self._opened.set_result(WebSocketOpened(os.urandom(8).hex()))
            while await self._pass_on(await self._connection.recv(decode=False)):
                pass
        except InvalidStatus as refusal:
            passing = refusal.response.status_code in _PASSING_STATUSES
            self._opened.set_result(WebSocketOpened(unsupported=not passing))
        except (OSError, ValueError, WebSocketException):
            pass  # the harness goes on over HTTP, which reports whatever is wrong with the route
        finally:
            self.close()

    async def _pass_on(self, event: bytes) -> bool:
        """False if the WebSocket cannot be trusted with another request."""
        head, asker = _head_of(event), self._asker
        if asker is None:
            return bool(head.type != "error")
        error = head.error if isinstance(head.error, dict) else {}
        ends = head.type in _ENDINGS
        if ends and not self._answering and isinstance(head.status, int) and 400 <= head.status < 600:
            asker.write(_document(head.status, event, error.get("headers")))
        else:
            data = b"data: %b\n\n" % event.replace(b"\n", b" ").replace(b"\r", b" ")
            opening, closing = b"" if self._answering else _STREAM_HEAD, b"0\r\n\r\n" if ends else b""
            asker.write(b"%b%x\r\n%b\r\n%b" % (opening, len(data), data, closing))
        self._answering = not ends
        if not ends:
            await asker.drain()
            return True
        self._asker, self._has_conversation = None, head.type == "response.completed"
        return head.type != "error" or error.get("code") == "previous_response_not_found"


async def _connect(target: WebSocketTarget) -> ClientConnection:
    return await _ConnectWithoutRedirects(
        target.url,
        additional_headers=target.headers,
        user_agent_header=None,
        proxy=target.proxy.replace("socks5://", "socks5h://", 1) or None,  # it resolves names, as for HTTP
        ssl=_tls_context(target.ca_file, target.ca_dir) if target.url.startswith("wss:") else None,
        extensions=[ClientPerMessageDeflateFactory(compress_settings={"level": _DEFLATE_LEVEL})],
        open_timeout=_OPEN_TIMEOUT_S,
        ping_interval=_PING_S,
        ping_timeout=_PONG_S,
        max_size=_MAX_EVENT_BYTES,
    )


def _head_of(event: bytes) -> _EventHead:
    try:
        return _decode_head(event)
    except (ValueError, RecursionError):  # the harness decides what to make of it
        return _EventHead()


def _document(status: int, body: bytes, headers: object = None) -> bytes:
    lines = [f"{name}: {value}" for name, value in headers.items()] if isinstance(headers, dict) else []
    lines = [*filter(_DELAY_HEADER.fullmatch, lines), "content-type: application/json"]
    head = "\r\n".join([f"HTTP/1.1 {status} Error", *lines, f"content-length: {len(body)}"])
    return head.encode() + b"\r\n\r\n" + body
