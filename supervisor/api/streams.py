"""A turn's stream."""

from collections.abc import Callable
from time import monotonic_ns

from aiohttp import web

from supervisor.api.sse import EventStream, number_in_id
from supervisor.sessions.feed import EncodedEvent, framed
from supervisor.sessions.session import LiveSession
from supervisor.store.rows import TurnRow
from supervisor.turns.replay import follow, follow_closed
from supervisor.turns.turn import LiveTurn


def last_seen(request: web.Request) -> int:
    """The sequence that a turn's stream resumes after."""
    return number_in_id(request.headers.get("Last-Event-ID") or "0")


async def stream_turn(
    stream: EventStream, session: LiveSession, turn: LiveTurn | TurnRow, after: int, can_answer: bool | None
) -> web.StreamResponse:
    async with stream:
        await send_turn(stream, session, turn, after, can_answer, _by_sequence)
    return stream.response


async def send_turn(
    stream: EventStream,
    session: LiveSession,
    turn: LiveTurn | TurnRow,
    after: int,
    can_answer: bool | None,
    frames: Callable[[list[EncodedEvent]], bytes],
) -> None:
    if isinstance(turn, TurnRow):
        async for batch in follow_closed(session.stored, turn, after):
            await stream.write(frames(batch))
        if not (turn.aside or stream.only_reads):
            await session.mark_seen()
        return
    if stream.only_reads:
        async for batch in follow(turn.writer.journal.path, turn.row, turn.writer.feed, after):
            await stream.write(frames(batch))
        return
    timing = turn.timing
    awaits_output = not timing.first_output
    with turn.follow(after, can_answer) as batches:
        async for batch in batches:
            await stream.write(frames(batch))
            if awaits_output and 0 < timing.first_output <= batch[-1].sequence:
                awaits_output = False
                timing.mark_written(monotonic_ns())
    if turn.in_conversation:
        await session.mark_seen()


def _by_sequence(batch: list[EncodedEvent]) -> bytes:
    return b"".join([framed(b"%d" % event.sequence, event) for event in batch])
