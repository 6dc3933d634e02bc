"""Clients' connections when the daemon goes: requests are answered, and streams end where they can be resumed."""

import asyncio
import contextlib
import os
import select
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from supervisor.api.replies import Handler

_LAST_CALL_S = 1.0  # for a client that has connected to send its request, and for that to be answered
_POLL_S = 0.005
_Stream = tuple["asyncio.Task[Any] | None", web.StreamResponse]


class Connections:
    def __init__(self, is_stopping: Callable[[], bool]) -> None:
        self._is_stopping = is_stopping
        self._busy: dict[asyncio.Transport | None, _Stream | None] = {}  # those in a handler
        self._answered = weakref.WeakSet[asyncio.Transport]()
        self._ended: set[asyncio.Transport | None] = set()  # their streams
        self._quiet: set[asyncio.Transport] = set()  # not read, and idle since the last look
        self._closing = False

    def tracked(self, handler: Handler) -> Handler:
        async def track(request: web.BaseRequest) -> web.StreamResponse:
            transport = request.transport
            self._busy[transport] = None
            try:
                return await handler(request)
            except asyncio.CancelledError:
                if transport not in self._ended or (stream := self._busy[transport]) is None:
                    raise
                return stream[1]  # so that aiohttp ends its body
            finally:
                self._busy.pop(transport, None)
                if transport is not None and not _is_tls(transport):  # uvloop's cannot be referred to weakly
                    self._answered.add(transport)
                if self._closing and transport is not None and not transport.is_closing():
                    transport.pause_reading()
                    self._quiet.discard(transport)

        return track

    async def close(
        self, server: web.Server, prompts_stored: Callable[[], Awaitable[None]], *, passes_on: bool
    ) -> list[int]:
        """With `passes_on`, the idle ones stay open for the next daemon, and their descriptors are returned."""
        self._closing = True
        kept: list[int] = []
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_CALL_S):
                while transports := _open_transports(server):
                    streams = {transport: self._busy.get(transport) for transport in transports}
                    await prompts_stored()
                    await asyncio.sleep(_POLL_S)  # in which their clients are told so
                    for transport in _open_transports(server):
                        if stream := self._busy.get(transport):
                            if stream is streams.get(transport):
                                self._end_stream(transport, stream, passes_on)
                        elif transport in self._busy:
                            transport.resume_reading()  # the request may have a body
                        elif self._is_done_with(transport, passes_on):
                            if passes_on and not _is_tls(transport):
                                with contextlib.suppress(OSError):
                                    kept.append(os.dup(transport.get_extra_info("socket").fileno()))
                            transport.close()
        for transport in _open_transports(server):
            transport.abort()
        return kept

    async def on_prepare(self, request: web.Request, response: web.StreamResponse) -> None:
        if (transport := request.transport) is not None and transport in self._busy:
            self._busy[transport] = asyncio.current_task(), response
        if self._is_stopping():
            response.headers["Hotbed-Stopping"] = "1"

    def _end_stream(self, transport: asyncio.Transport, stream: _Stream, passes_on: bool) -> None:
        task, response = stream
        if (
            transport.get_write_buffer_size()
        ):  # its client has stopped reading, and will resume from its last event
            transport.abort()
        elif task is not None and not task.cancelling():
            if not passes_on:
                response.force_close()
            self._ended.add(transport)
            task.cancel()

    def _is_done_with(self, transport: asyncio.Transport, passes_on: bool) -> bool:
        """For one that is in no handler. What was read just before this shows by the next look."""
        is_new = not (transport in self._answered or _is_tls(transport))
        if not passes_on and (is_new or _has_input(transport)):
            self._quiet.discard(transport)
            transport.resume_reading()
            return False
        if transport in self._quiet:
            return not transport.get_write_buffer_size()
        transport.pause_reading()
        self._quiet.add(transport)
        return False


def _open_transports(server: web.Server) -> list[asyncio.Transport]:
    transports = (connection.transport for connection in server.connections)
    return [transport for transport in transports if transport is not None and not transport.is_closing()]


def _is_tls(transport: asyncio.Transport) -> bool:
    return transport.get_extra_info("ssl_object") is not None


def _has_input(transport: asyncio.Transport) -> bool:
    waiting = select.poll()
    waiting.register(transport.get_extra_info("socket").fileno(), select.POLLIN)
    return bool(waiting.poll(0))
