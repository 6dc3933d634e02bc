"""A response of server-sent events, which a comment keeps alive."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from typing import Self

from aiohttp import web

from hotbed.errors import HotbedError
from supervisor.api.grant import grant_of
from supervisor.keep_alive import KeepAlives

KEEP_ALIVE = b": keep-alive\n\n"
# The last tells nginx to pass each event on at once.
_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


def number_in_id(text: str) -> int:
    if text.isascii() and text.isdigit() and len(text) < 19:
        return int(text)
    raise HotbedError("bad_request", "Last-Event-ID must be the id of an event from this stream.")


class EventStream:
    """A client that goes away ends the `async with` block quietly."""

    def __init__(
        self,
        request: web.Request,
        keep_alives: KeepAlives,
        headers: Mapping[str, str] = {},
        keep_alive: Callable[[], bytes] = lambda: KEEP_ALIVE,
    ) -> None:
        self.response = web.StreamResponse(headers={**_HEADERS, **headers})
        self.only_reads = not grant_of(request).has("run")  # so it answers nothing, and marks nothing as seen
        self.write = self.response.write
        self._request, self._keep_alives, self._keep_alive = request, keep_alives, keep_alive
        self._beat: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        with contextlib.suppress(ConnectionError):  # the first write raises it again
            await self.response.prepare(self._request)
        self._keep_alives.add(self._start_beat)
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> bool:
        self._keep_alives.remove(self._start_beat)
        if self._beat is not None:
            self._beat.cancel()
        return isinstance(error, ConnectionError)

    def _start_beat(self) -> None:
        if self._beat is None or self._beat.done():  # or the client has stopped reading
            self._beat = asyncio.create_task(self._send_beat())

    async def _send_beat(self) -> None:
        with contextlib.suppress(ConnectionError):
            await self.write(self._keep_alive())
