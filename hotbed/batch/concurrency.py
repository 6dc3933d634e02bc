"""How many tasks run at once: half as many after a provider's rate limit, then one more at a time."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

_SAME_BURST_S = 1.0


class Concurrency:
    def __init__(self, most: int) -> None:
        self.limit = self._most = most
        self._running = 0
        self._has_room = asyncio.Event()
        self._in_order = asyncio.Lock()
        self._limited_at = self._burst_ends_at = float("-inf")

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._in_order:
            while self._running >= self.limit:
                self._has_room.clear()
                await self._has_room.wait()
            self._running += 1
        started = time.monotonic()
        try:
            yield
            self._grow(started)
        finally:
            self._running -= 1
            self._has_room.set()

    def rate_limited(self, retry_in_s: float) -> None:
        """Requests that were sent together are refused together, which counts once."""
        self._limited_at = now = time.monotonic()
        if now >= self._burst_ends_at and self._running <= self.limit:  # or the last cut is yet to tell
            self.limit = max(1, self._running // 2)
            self._burst_ends_at = now + max(retry_in_s, _SAME_BURST_S)

    def _grow(self, started: float) -> None:
        """Only after a task has run from start to end at this limit, with none refused."""
        if started > self._limited_at and self.limit < self._most:
            self.limit += 1
            self._limited_at = time.monotonic()
