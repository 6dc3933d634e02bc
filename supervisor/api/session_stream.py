"""A session's stream: its turns whole and in order, and among them what follows their terminal events.

An id is `INPUT_ID:SEQUENCE`, which also says that the client has every post-turn event from before that turn was
created. If it has had a later one, the time of that follows as a third part.
"""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

from aiohttp import web

from hotbed.content.text import well_formed
from hotbed.errors import HotbedError
from supervisor.api.sse import EventStream, number_in_id
from supervisor.api.streams import send_turn
from supervisor.sessions.feed import EncodedEvent, Watcher, framed
from supervisor.sessions.session import LiveSession
from supervisor.state import DaemonState
from supervisor.store.rows import TurnRow
from supervisor.turns.turn import LiveTurn

_EPOCH = datetime.fromtimestamp(0, UTC)


class SessionStream:
    def __init__(
        self, request: web.Request, daemon: DaemonState, session: LiveSession, can_answer: bool | None
    ) -> None:
        self._daemon, self._session, self._can_answer = daemon, session, can_answer
        self._stream = EventStream(request, daemon.keep_alives)
        self._watcher = Watcher()
        self._sending_post_turn = asyncio.Lock()
        # The last of the turns' events that the client has, and when that turn was created.
        self._input_id, self._sequence, self._created_us = "", 0, 0
        self._sent_us = 0  # the last post-turn event that it has
        active = daemon.turns.of(session)
        if last_id := request.headers.get("Last-Event-ID"):
            self._resume(last_id)
        else:
            self._since_us = self._before_post_turn_events_of(active)
        for turn in active:
            if turn.input_id in session.pending_turns:
                self._watcher.add(turn.input_id)

    async def serve(self) -> web.StreamResponse:
        self._session.watchers.add(self._watcher)
        try:
            async with self._stream:
                post_turn = asyncio.create_task(self._follow_post_turn())
                try:
                    await self._follow_turns()
                finally:
                    post_turn.cancel()
        finally:
            self._session.watchers.discard(self._watcher)
        return self._stream.response

    def _resume(self, last_id: str) -> None:
        input_id, _, numbers = last_id.partition(":")
        sequence, _, sent_us = numbers.partition(":")
        self._sequence, self._sent_us = number_in_id(sequence), number_in_id(sent_us or "0")
        turn = self._daemon.turns.find(self._session, well_formed(input_id))
        self._input_id, self._created_us = turn.input_id, _created_us(turn)
        self._since_us = max(self._created_us, self._sent_us)
        for later in self._daemon.database.turns_since(self._session.id, turn.input_id):
            self._watcher.add(later)

    def _before_post_turn_events_of(self, turns: list[LiveTurn]) -> int:
        """A new client is told of a compaction that is still under way."""
        if ended := [turn for turn in turns if turn.writer.terminal]:
            return min(map(_created_us, ended))
        return self._session.post_turn_events.now_us()

    async def _follow_turns(self) -> None:
        while input_id := await self._watcher.next_turn():
            await self._send_post_turn()
            with contextlib.suppress(HotbedError):  # one that could not be stored has left no trace
                await self._send_turn(self._daemon.turns.find(self._session, input_id))
            self._watcher.finish(input_id)

    async def _send_turn(self, turn: LiveTurn | TurnRow) -> None:
        created_us = _created_us(turn)

        def frames(batch: list[EncodedEvent]) -> bytes:
            self._input_id, self._sequence, self._created_us = turn.input_id, batch[-1].sequence, created_us
            return b"".join([framed(self._id(event.sequence), event) for event in batch])

        after = self._sequence if turn.input_id == self._input_id else 0
        await send_turn(self._stream, self._session, turn, after, self._can_answer, frames)

    async def _follow_post_turn(self) -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                self._watcher.has_post_turn.clear()
                await self._send_post_turn()
                await self._watcher.has_post_turn.wait()

    async def _send_post_turn(self) -> None:
        """Up to the first one whose turn's terminal event has yet to be sent."""
        async with self._sending_post_turn:
            while rows := self._session.post_turn_events.after(self._since_us):
                for row in rows:
                    if self._watcher.awaits(row.input_id):
                        return
                    if not self._input_id:
                        self._input_id, self._sequence = row.input_id, row.sequence
                    self._since_us = self._sent_us = row.at_us
                    event = EncodedEvent(row.sequence, row.event_type, row.json)
                    await self._stream.write(framed(self._id(self._sequence), event))

    def _id(self, sequence: int) -> bytes:
        later = f":{self._sent_us}" if self._sent_us > self._created_us else ""
        return f"{self._input_id}:{sequence}{later}".encode()


def _created_us(turn: LiveTurn | TurnRow) -> int:
    row = turn if isinstance(turn, TurnRow) else turn.row
    return (datetime.fromisoformat(row.created_at) - _EPOCH) // timedelta(microseconds=1)
