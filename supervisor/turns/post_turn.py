"""What a runner reports after its terminal event: a compaction, a title, or a hook."""

import contextlib

import structlog

from hotbed.errors import HotbedError
from hotbed.protocol.events import CompactionEnded, SessionTitled
from hotbed.protocol.frames import EventFrame
from supervisor.runners.pool import Pool
from supervisor.turns.context import TurnContext

log = structlog.get_logger()
LIMIT_S = 900.0


async def publish(turn: TurnContext, frame: EventFrame) -> None:
    """The turn's own streams have ended, so only those who follow the session see it."""
    await turn.writer.feed.ended()
    if frame.event_type == SessionTitled.event_type and turn.session.stored.is_renamed:
        return
    turn.session.add_post_turn_event(turn.input_id, turn.writer.relay(frame))
    match frame.decoded():
        case SessionTitled(title=title):
            turn.session.stored.row.title = title
        case CompactionEnded(error=error) if error:
            log.warning("compaction_failed", session_id=turn.session.id, input_id=turn.input_id, error=error)


async def store(turn: TurnContext, pool: Pool) -> None:
    """Once the runner has gone."""
    writer = turn.writer
    if writer.write() or not writer.journal.settled:
        with contextlib.suppress(HotbedError):
            await writer.sync()
            await writer.save()
    if turn.in_conversation:
        pool.refresh(turn.session)
