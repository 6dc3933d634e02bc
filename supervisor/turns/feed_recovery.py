"""After a crash: gives the global feed what the logs and the database have and its last commit lacked."""

from hotbed.errors import HotbedError
from hotbed.protocol.events import now
from hotbed.protocol.records import StoredEvent
from supervisor.sessions.feed import EncodedEvent, encoded
from supervisor.sessions.feed_batches import CREATING, REMOVING, STATE
from supervisor.sessions.repository import Sessions
from supervisor.sessions.session import LiveSession
from supervisor.store.rows import SEQUENCE_JUMP, StoredState
from supervisor.turns import replay
from supervisor.turns.context import TurnDependencies
from supervisor.turns.endings import INTERRUPTED
from supervisor.turns.writer import failure


async def complete_feed(parts: TurnDependencies, sessions: Sessions) -> None:
    """Before the unfinished turns are taken up again."""
    found, database = parts.feed.found, parts.database
    subjects = list(found.marks)
    if found.crashed and found.complete_at:
        subjects += [(name, CREATING) for name in database.sessions_created_after(found.complete_at)]
        subjects += database.turns_created_after(found.complete_at)
    for session_id, subject in sorted(dict.fromkeys(subjects), key=lambda each: each[1] != CREATING):
        try:
            session = await sessions.get(session_id)
        except HotbedError:
            if subject == REMOVING:
                await parts.feed.note_removal(session_id, found.marks[session_id, subject])
            parts.feed.forget(session_id, subject)
            continue
        if subject == CREATING:
            parts.feed.note_creation(session)
        elif subject == REMOVING:
            parts.feed.forget(session_id, subject)
        elif subject != STATE:
            await _complete_turn(parts, session, subject)


async def _complete_turn(parts: TurnDependencies, session: LiveSession, input_id: str) -> None:
    row = parts.database.turn(session.id, input_id)
    last, add = parts.feed.last_sequence(session.id, input_id), parts.feed.open_turn(session, input_id)
    if row is None:
        if last:  # it had begun, and its prompt was not stored yet
            ending = StoredEvent.of(last + SEQUENCE_JUMP, failure(INTERRUPTED), now())
            add(encoded(session.id, input_id, ending))
    elif row.state == StoredState.DONE:
        async for batch in replay.follow_closed(session.stored, row, last):
            for event in batch:
                add(event)
        for late in parts.database.post_turn_events_of(session.id, input_id):
            add(EncodedEvent(late.sequence, late.event_type, late.json))
    else:
        if row.state == StoredState.RUNNING and parts.feed.found.crashed:
            async for event in replay.logged_so_far(session.stored, row, last):
                add(event)
        return
    parts.feed.close_turn(session, input_id)
