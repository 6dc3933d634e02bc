"""Events on their way to clients: those of one turn, and those of a whole session."""

import asyncio
from collections.abc import Callable

import msgspec

from hotbed.protocol.events import TERMINAL, RawEvent
from hotbed.protocol.records import Events, StoredEvent

_WINDOW_BYTES = 512 << 10
_BACKLOG = 20_000
_encode = msgspec.json.Encoder().encode


class EncodedEvent(msgspec.Struct, frozen=True, gc=False):
    sequence: int
    event_type: str
    json: bytes


def encoded(session_id: str, input_id: str, event: StoredEvent) -> EncodedEvent:
    whole = RawEvent(session_id, input_id, event.sequence, event.event_type, event.timestamp, event.payload)
    return EncodedEvent(event.sequence, event.event_type, _encode(whole))


def framed(event_id: bytes, event: EncodedEvent) -> bytes:
    """As a server-sent event."""
    return b"id: %b\nevent: %b\ndata: %b\n\n" % (event_id, event.event_type.encode(), event.json)


class TurnFeed:
    """A turn's events, numbered. Memory holds the latest; a reader that falls behind reads the log."""

    def __init__(
        self, session_id: str, input_id: str, on_event: Callable[[EncodedEvent], None] = lambda _: None
    ) -> None:
        self._session_id, self._input_id, self._on_event = session_id, input_id, on_event
        self.sequence = 0
        self.first = 1  # the sequence of the oldest event in memory
        self.ended_at = 0  # the sequence of the terminal event
        self.unlogged_bytes = 0
        self._window: list[EncodedEvent] = []
        self._window_bytes = 0
        self._unlogged: list[StoredEvent] = []
        self._result_in = 0
        self._readers: list[asyncio.Future[None]] = []

    def publish(self, event: StoredEvent, *, logged: bool = False) -> EncodedEvent:
        """`event.sequence` must be the next one."""
        entry = encoded(self._session_id, self._input_id, event)
        self.sequence = event.sequence
        self._window.append(entry)
        self._window_bytes += len(entry.json)
        if not logged:
            self._unlogged.append(event)
            self.unlogged_bytes += len(entry.json)
        if event.event_type in TERMINAL:
            self.ended_at = event.sequence
        if self._readers:
            self._wake()
        self._on_event(entry)
        return entry

    def take_unlogged(self) -> bytes | None:
        events, self._unlogged, self.unlogged_bytes = self._unlogged, [], 0
        result_in, self._result_in = self._result_in, 0
        return _encode(Events(self._input_id, tuple(events), result_in)) if events else None

    def log_last_as(self, without_result: StoredEvent) -> None:
        self._unlogged[-1], self._result_in = without_result, without_result.sequence

    def release_through(self, sequence: int) -> None:
        """Those events are in the log, so memory need not hold them."""
        if self._window_bytes > _WINDOW_BYTES and sequence >= self.first:
            del self._window[: sequence + 1 - self.first]
            self._window_bytes = sum(len(entry.json) for entry in self._window)
            self.first = sequence + 1

    def release_all(self) -> None:
        """The log has every event."""
        self._window, self._window_bytes, self.first = [], 0, self.sequence + 1

    def skip_to(self, sequence: int) -> None:
        """For a turn from before a restart, whose events are in the log or lost."""
        self.sequence, self.first = sequence, sequence + 1
        self._wake()

    def since(self, sequence: int) -> list[EncodedEvent]:
        """What memory holds after that sequence, up to the terminal event."""
        end = max(0, self.ended_at + 1 - self.first) if self.ended_at else None
        return self._window[max(0, sequence + 1 - self.first) : end]

    def changed(self) -> asyncio.Future[None]:
        future = asyncio.get_running_loop().create_future()
        self._readers = [reader for reader in self._readers if not reader.done()] + [future]
        return future

    async def ended(self) -> None:
        while not self.ended_at:
            await self.changed()

    def _wake(self) -> None:
        for reader in self._readers:
            if not reader.done():
                reader.set_result(None)
        self._readers.clear()


class Watcher:
    """The turns that a client that follows a whole session has yet to be sent."""

    def __init__(self) -> None:
        self.has_post_turn = asyncio.Event()
        self._turns: dict[str, None] = {}
        self._closed = False
        self._changed = asyncio.Event()

    def add(self, input_id: str) -> None:
        """A client that is too far behind is let go, and can resume."""
        if not self._closed:
            self._turns[input_id] = None
            self._closed = len(self._turns) >= _BACKLOG
            self._changed.set()

    def close(self) -> None:
        """The session is gone, so no turn will follow."""
        self._closed = True
        self._changed.set()

    async def next_turn(self) -> str | None:
        while not (self._turns or self._closed):
            self._changed.clear()
            await self._changed.wait()
        return next(iter(self._turns), None)

    def finish(self, input_id: str) -> None:
        del self._turns[input_id]

    def awaits(self, input_id: str) -> bool:
        return input_id in self._turns or self._closed
