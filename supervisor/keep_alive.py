"""One timer for all streams' keep-alives, so that opening a stream sets none on the way to a first token."""

import asyncio
from collections.abc import Callable


class KeepAlives:
    def __init__(self, every_ms: int) -> None:
        self._every_s = every_ms / 1000
        self._senders: set[Callable[[], None]] = set()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, send: Callable[[], None]) -> None:
        self._senders.add(send)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._every_s, self._send_all)

    def remove(self, send: Callable[[], None]) -> None:
        self._senders.remove(send)

    def _send_all(self) -> None:
        self._timer = None
        for send in list(self._senders):
            send()
        if self._senders:
            self._timer = asyncio.get_running_loop().call_later(self._every_s, self._send_all)
