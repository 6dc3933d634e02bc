"""What has happened since the global feed's last commit, and how that becomes its next batch.

A batch also holds *marks*: how far the feed has come with each open turn, and what it has said of each busy
session. After a restart they tell what is still owed, and what would be a repeat.
"""

from collections.abc import Callable
from itertools import groupby
from operator import itemgetter
from typing import Any

from hotbed.protocol.events import (
    LIVE_TEXT,
    MODEL_OUTPUT,
    EventPayload,
    SessionCreated,
    SessionDeleted,
    SessionStateChanged,
    now,
)
from hotbed.protocol.records import StoredEvent
from supervisor.sessions.feed import EncodedEvent, encoded, framed
from supervisor.sessions.session import LiveSession
from supervisor.store.feed_store import FeedCommit, FeedRow, FeedState, MarkKey, RowKind

STATE, CREATING, REMOVING = ":state", ":creating", ":removing"  # subjects of marks, beside the turns' ids
DELTAS = MODEL_OUTPUT | LIVE_TEXT
_BUSY = ("running", "waiting")


class Pending:
    """One session's part of a batch."""

    def __init__(self, session_id: str, folder: str, session: LiveSession | None) -> None:
        self.session_id, self.folder, self.session = session_id, folder, session
        self.events: list[EncodedEvent | EventPayload] = []
        self.kind = RowKind.DELTAS
        self.was_seen = False


class BatchBuilder:
    def __init__(
        self,
        state: FeedState,
        state_of: Callable[[LiveSession], SessionStateChanged],
        folder_of: Callable[[str], str],
    ) -> None:
        self.marks, self.position = state.marks, state.position
        # Turns' events, or None as a turn opens. They are sorted later, and not before its first token.
        self.arrived: list[tuple[LiveSession, str, EncodedEvent | None]] = []
        self.size = 0  # of the turns' events that wait, sorted or not
        self._state_of, self._folder_of = state_of, folder_of
        self._changed_marks: dict[MarkKey, Any] = {}
        self._pending: dict[object, Pending] = {}

    def __bool__(self) -> bool:
        return bool(self.arrived or self._pending or self._changed_marks)

    def mark(self, session_id: str, subject: str, value: object) -> None:
        """None removes it."""
        self.sort_arrived()
        key = session_id, subject
        if value is not None:
            self.marks[key] = self._changed_marks[key] = value
        elif self.marks.pop(key, None) is not None:
            self._changed_marks[key] = None

    def sort_arrived(self) -> None:
        arrived, self.arrived = self.arrived, []
        for (session, input_id), entries in groupby(arrived, itemgetter(0, 1)):
            last = before = self.marks.get((session.id, input_id), 0)
            events = []
            for _, _, event in entries:
                if event is not None and event.sequence > last:  # or a restart has published it again
                    events.append(event)
                    last = event.sequence
            self.mark(session.id, input_id, last)
            if events:
                self._add_events(session, events, are_first=not before)

    def _add_events(self, session: LiveSession, events: list[EncodedEvent], *, are_first: bool) -> None:
        pending = self._pending.get(session) or self._begin(session)
        if are_first and (session.id, STATE) not in self.marks:  # now, since it may be over within this batch
            self._add_state(pending, SessionStateChanged("running", None, session.stored.row.title))
        pending.events += events
        if not DELTAS.issuperset([event.event_type for event in events]):
            pending.kind = pending.kind or RowKind.OTHER

    def add_change(self, session: LiveSession, change: EventPayload) -> None:
        pending = self.check_state(session)
        if isinstance(change, SessionCreated):
            pending.kind = RowKind.CREATION
        pending.events.append(change)

    def add_removal(self, session_id: str, workspace: str) -> None:
        self.sort_arrived()
        pending = self._pending[object()] = Pending(session_id, self._folder_of(workspace), None)
        pending.kind = RowKind.OTHER
        pending.events.append(SessionDeleted())
        for subject in (STATE, REMOVING):
            self.mark(session_id, subject, None)

    def check_state(self, session: LiveSession) -> Pending:
        self.sort_arrived()
        pending = self._pending.get(session) or self._begin(session)
        pending.kind = pending.kind or RowKind.OTHER
        return pending

    def take(self) -> FeedCommit:
        self.sort_arrived()
        batch = FeedCommit(self.position, self.position, now(), [], {}, {})
        for pending in self._pending.values():
            if pending.session is None:
                batch.removed[pending.session_id] = self.position
            elif pending.kind and not pending.session.stored.deleted:
                self._add_state_if_new(pending, self._state_of(pending.session))
            if pending.events:
                batch.rows.append(self._row(pending))
        batch.position, batch.marks = self.position, self._changed_marks
        self._pending, self._changed_marks, self.size = {}, {}, 0
        return batch

    def _begin(self, session: LiveSession) -> Pending:
        folder = self._folder_of(session.stored.row.workspace)
        pending = self._pending[session] = Pending(session.id, folder, session)
        return pending

    def _add_state_if_new(self, pending: Pending, current: SessionStateChanged) -> None:
        busy = current.state if current.state in _BUSY else None
        if busy != self.marks.get((pending.session_id, STATE)) or (pending.was_seen and not busy):
            self._add_state(pending, current)

    def _add_state(self, pending: Pending, change: SessionStateChanged) -> None:
        self.mark(pending.session_id, STATE, change.state if change.state in _BUSY else None)
        pending.kind = pending.kind or RowKind.OTHER
        pending.events.append(change)

    def _row(self, pending: Pending) -> FeedRow:
        frames = []
        for position, event in enumerate(pending.events, self.position + 1):
            if isinstance(event, EventPayload):
                event = encoded(pending.session_id, "", StoredEvent.of(position, event, now()))
            frames.append(framed(b"%d" % position, event))
        self.position += len(frames)
        return FeedRow(self.position, pending.session_id, pending.folder, int(pending.kind), b"".join(frames))
