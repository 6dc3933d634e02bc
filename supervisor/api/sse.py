"""A response of server-sent events, which a comment keeps alive."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from typing import Self

from aiohttp import web

from hotbed.errors import HotbedError
from supervisor.api.grant import grant_of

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
        keep_alive_ms: int,
        headers: Mapping[str, str] = {},
        keep_alive: Callable[[], bytes] = lambda: KEEP_ALIVE,
    ) -> None:
        self.response = web.StreamResponse(headers={**_HEADERS, **headers})
        self.only_reads = not grant_of(request).has("run")  # so it answers nothing, and marks nothing as seen
        self.write = self.response.write
        self._request, self._every_s, self._keep_alive = request, keep_alive_ms / 1000, keep_alive
        self._beat: asyncio.TimerHandle | asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        with contextlib.suppress(ConnectionError):  # the first write raises it again
            await self.response.prepare(self._request)
        self._wait_for_beat()
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if self._beat is not None:
            self._beat.cancel()
        return isinstance(error, ConnectionError)

    def _wait_for_beat(self) -> None:
        """A timer, since a task would cost a turn's first token more."""
        self._beat = asyncio.get_running_loop().call_later(self._every_s, self._start_beat)

    def _start_beat(self) -> None:
        self._beat = asyncio.create_task(self._send_beat())

    async def _send_beat(self) -> None:
        with contextlib.suppress(ConnectionError):
            await self.write(self._keep_alive())
            self._wait_for_beat()
