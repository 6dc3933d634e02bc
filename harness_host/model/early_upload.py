"""Early upload: the known part of the next request goes out ahead of time, and the request is held open.

What is sent ahead is never a whole JSON document, so no server can act on it or bill for it.
"""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Literal, NamedTuple

from harness_host.model.compression import RequestCompression
from harness_host.model.http.chunked import ChunkedRequest
from harness_host.model.http.connection import HttpConnection
from harness_host.model.http.keep_alive import KeptConnection
from harness_host.model.refusals import ServerRefusals
from harness_host.model.response import Response
from harness_host.model.types import ReplyListener

FEATURE = "early_upload"
MIN_BYTES = 16 * 1024  # about what TCP sends without waiting for the server
HOLD_S = 15.0  # from the latest sign that the rest is coming
LONGEST_HOLD_S = 30.0  # nginx waits for 60
MAX_ATTEMPTS = 4  # for one request
_QUIET_S = 0.02  # after a request is sent. A step that is over sooner has nothing to gain
_POLL_S = 0.005
_RELAY_BYTES_PER_S = 2_000_000  # assumed of the uplink behind a proxy on this machine
_NOT_ABOUT_FRAMING = (401, 402, 429, 503, 529)

Outcome = Literal["", "used", "small", "expired", "stale", "refused"]


class Prefix(NamedTuple):
    head: bytes
    pieces: Sequence[bytes]  # of the body, short of its closing brackets


class _Held(NamedTuple):
    request: ChunkedRequest
    connection: HttpConnection
    keeper: KeptConnection
    began: float
    relayed_at: float  # when a proxy on this machine should have passed it on


def may_be_refusal(response: Response) -> bool:
    """Whether a held request's failure could come from the way that it was sent."""
    failure = response.failure
    if failure is None or failure.type == "refused" or response.status in (200, *_NOT_ABOUT_FRAMING):
        return False
    return failure.type != "context_overflow" or response.status == 413


class EarlyUpload:
    """Holds at most one request: on the client's connection if that is idle, and else on a spare one."""

    def __init__(
        self,
        prefix: Callable[[], Prefix | None],
        connection: KeptConnection,
        spare: KeptConnection,
        compression: RequestCompression,
        refusals: ServerRefusals,
    ) -> None:
        self._outcome: Outcome = ""  # for the coming request
        self._prefix, self._compression, self._refusals = prefix, compression, refusals
        self._connection, self._spare = connection, spare
        self._held: _Held | None = None
        self._starting: asyncio.Task[None] | None = None
        self._due: asyncio.TimerHandle | None = None  # to start
        self._expiry: asyncio.TimerHandle | None = None
        self._attempts = 0
        self._relayed_at: float | None = None  # of the request under way, if it was held

    @property
    def is_holding(self) -> bool:
        return self._held is not None

    def start(self) -> None:
        """For when no request is under way. One that is held already is held for longer."""
        if self._held:
            self._expire_in(min(HOLD_S, self._held.began + LONGEST_HOLD_S - monotonic()))
        elif not self._due and (self._starting is None or self._starting.done()):
            self._starting = asyncio.create_task(self._hold_on(self._connection))

    def start_behind(self, connection: HttpConnection, response: Response) -> None:
        """Start once the request that was just sent has left the uplink, so as not to slow it."""
        self.abandon()

        def start() -> None:
            self._due, self._starting = None, asyncio.create_task(self._hold_behind(connection, response))

        self._due = asyncio.get_running_loop().call_later(_QUIET_S, start)

    def finish(self, head: bytes, body: Sequence[bytes]) -> tuple[HttpConnection, list[bytes]] | None:
        """The held request's connection, which is now the client's, and what remains to be sent on it."""
        held, self._attempts, self._relayed_at = self._held, 0, None
        ending = held.request.ending(head, body) if held and held.connection.usable else None
        if held is None or ending is None:
            self.abandon()
            return None
        self._release()
        if held.keeper is self._spare:
            self._connection.swap(self._spare)
        self._outcome, self._relayed_at = "used", held.relayed_at
        return held.connection, ending

    def report_to(self, listener: ReplyListener) -> None:
        outcome, self._outcome = self._outcome, ""
        if outcome:
            listener.on_outcome(FEATURE, outcome)

    def note_refusal(self) -> None:
        self._outcome = "refused"
        self._refusals.add(FEATURE)

    def abandon(self, outcome: Outcome = "stale") -> None:
        if held := self._release():
            self._outcome = outcome
            held.connection.reset()

    def close(self) -> None:
        self.abandon()
        self._spare.close()

    def _release(self) -> _Held | None:
        for pending in (self._due, self._starting, self._expiry):
            if pending:
                pending.cancel()
        held, self._held = self._held, None
        self._due = self._starting = self._expiry = None
        return held

    def _worth_sending(self) -> Prefix | None:
        prefix = self._prefix()
        if prefix is None or self._attempts >= MAX_ATTEMPTS:
            return None
        if sum(map(len, prefix.pieces)) < MIN_BYTES:
            self._outcome = "small"
        elif FEATURE in self._refusals:
            self._outcome = "refused"
        else:
            return prefix
        return None

    async def _hold_behind(self, connection: HttpConnection, response: Response) -> None:
        if not self._worth_sending():
            return
        if not response.over and not self._spare.connected:
            await self._spare.open()
        while not (response.status or response.over or self._has_left(connection)):
            await asyncio.sleep(_POLL_S)
        if response.failure is None and response.status in (0, 200):
            await self._hold_on(self._connection if response.over else self._spare)

    def _has_left(self, connection: HttpConnection) -> bool:
        """A peer on this machine may be a proxy, which acknowledges bytes before it has passed them on."""
        if not connection.all_acknowledged:
            return False
        return not connection.is_local or (self._relayed_at is not None and monotonic() >= self._relayed_at)

    async def _hold_on(self, keeper: KeptConnection) -> None:
        if not self._worth_sending():
            return
        connection = await keeper.kept() or await keeper.open()
        prefix = self._worth_sending()  # it may have grown meanwhile
        self._attempts += 1
        if prefix and isinstance(connection, HttpConnection):
            request = ChunkedRequest(prefix.head, prefix.pieces, self._compression.encoding)
            opening = request.opening()
            relayed_at = monotonic() + sum(map(len, opening)) / _RELAY_BYTES_PER_S
            self._held = _Held(request, connection, keeper, monotonic(), relayed_at)
            self._expire_in(HOLD_S)
            connection.hold(opening, lambda status: self._on_lost(connection, status))

    def _expire_in(self, seconds: float) -> None:
        if self._expiry:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(seconds, self._expire)

    def _expire(self) -> None:
        """The connection is replaced, or a prompt that comes later would wait for a handshake."""
        assert self._held is not None
        keeper = self._held.keeper
        self.abandon("expired")
        keeper.start_opening()

    def _on_lost(self, connection: HttpConnection, status: int) -> None:
        if self._held is None or self._held.connection is not connection:
            return
        keeper = self._held.keeper
        self.abandon("refused")
        self._attempts = MAX_ATTEMPTS
        if status not in _NOT_ABOUT_FRAMING:
            self.note_refusal()
        keeper.start_opening()
