"""Every session's events, as a client follows them through broken connections and restarts."""

import json
from collections import deque
from typing import Self

from hotbed.backoff import backoff_s
from hotbed.client.connection import DaemonConnection, request
from hotbed.client.pool import ABSENT, ConnectionPool
from hotbed.client.turn import STREAM, Event
from hotbed.errors import HotbedError

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.05, 1.0
_PASSING = (*ABSENT, "not_ready", "out_of_descriptors")


class AsyncFeed:
    """An endless iterator. Keep `position` once an event is dealt with, to go on from there another time.

    While the daemon is away it waits, and starts none. It raises `position_expired` rather than skip an event.
    """

    def __init__(self, pool: ConnectionPool, target: str, position: int | None) -> None:
        self.position = position or 0
        self._pool, self._target, self._has_position = pool, target, position is not None
        self._connection: DaemonConnection | None = None
        self._arrived: deque[bytes] = deque()
        self._partial = b""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while True:
            while not self._arrived:
                await self._receive()
            fields = dict(line.partition(b": ")[::2] for line in self._arrived.popleft().split(b"\n"))
            self.position = int(fields.get(b"id", self.position))
            if b"data" in fields:
                return Event._make(map(json.loads(fields[b"data"]).get, Event._fields))

    def close(self) -> None:
        """Stop listening. Reading on takes the feed up where it was left."""
        if self._connection:
            self._connection.close()
        self._connection, self._partial = None, b""
        self._arrived.clear()

    async def _connect(self, *, start: bool) -> DaemonConnection:
        resume = f"Last-Event-ID: {self.position}\r\n" if self._has_position else ""
        message = request("GET", self._target, b"", STREAM + resume)
        self._connection = await self._pool.open(message, start=start, repeatable=True)
        self.position, self._has_position = int(self._connection.header(b"hotbed-position")), True
        return self._connection

    async def _receive(self) -> None:
        connection = self._connection or await self._reconnect()
        try:
            piece = await connection.read_some()
        except ConnectionError:
            piece = b""
        except BaseException:  # a timeout or a Ctrl-C may have come in the middle of a chunk
            self.close()
            raise
        if piece:
            *whole, self._partial = (self._partial + piece).split(b"\n\n")
            self._arrived.extend(whole)
        else:
            self.close()

    async def _reconnect(self) -> DaemonConnection:
        failures = 0
        while True:
            failures += 1
            await self._pool.waiting.sleep(backoff_s(failures, _FIRST_RETRY_S, _LONGEST_RETRY_S))
            try:
                return await self._connect(start=False)
            except (HotbedError, ConnectionError) as error:
                if isinstance(error, HotbedError) and error.type not in _PASSING:
                    raise
