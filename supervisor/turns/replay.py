"""Reading a turn back: its events from any point on."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Iterator

import msgspec
import structlog

from cache.log import LogError, LogFrame, Position, read_frames
from hotbed.processes.descriptors import out_of_descriptors
from hotbed.protocol.events import TERMINAL, RunFailed
from hotbed.protocol.records import Events, StoredEvent
from supervisor.sessions.feed import EncodedEvent, TurnFeed, encoded
from supervisor.store.rows import SEQUENCE_JUMP, TurnRow, position
from supervisor.store.session import StoredSession
from supervisor.store.shared_results import with_result

log = structlog.get_logger()
_decode_events = msgspec.json.Decoder(Events).decode
_PAGE_BYTES = 256 << 10


def _frames(path: str, start: Position | None) -> Iterator[LogFrame]:
    return read_frames(path, start) if os.path.exists(path) else iter(())


def _page(
    path: str, row: TurnRow, start: Position | None, after: int
) -> tuple[list[EncodedEvent], Position | None]:
    """Also returns where the next page starts, which is never past a result whose event may be still to come."""
    page: list[EncodedEvent] = []
    size, result = 0, None
    for frame in _frames(path, start):
        for record in frame.records:
            if record.type == "result":
                start, result = frame.start, record.line
            elif record.type == "events" and (stored := _decode_events(record.line)).input_id == row.input_id:
                for event in stored.events:
                    if event.sequence > after:
                        whole = with_result(event, result) if event.sequence == stored.result_in else event
                        page.append(encoded(row.session_id, row.input_id, whole))
                        size += len(page[-1].json)
                    if event.event_type in TERMINAL:
                        return page, frame.end
                result = None
        if result is None:
            start = frame.end
        if size > _PAGE_BYTES:
            break
    return page, start


async def follow(path: str, row: TurnRow, feed: TurnFeed, after: int) -> AsyncIterator[list[EncodedEvent]]:
    """Batches of the events after that sequence, ending with the terminal one."""
    read_to: Position | None = None
    while not 0 < feed.ended_at <= after:
        if after + 1 >= feed.first:
            batch = feed.since(after)
        else:
            first = feed.first
            start = read_to or position(row.log_offset, row.log_seq)
            try:
                batch, read_to = await asyncio.to_thread(_page, path, row, start, after)
            except (LogError, OSError) as error:
                if out_of_descriptors(error):
                    raise  # the events are there, for the client's next try
                log.warning(
                    "events_not_replayed", session_id=row.session_id, input_id=row.input_id, error=str(error)
                )
                batch = []
            if not batch:  # lost in a crash or to damage; the jump in the sequence shows it
                after = first - 1
                continue
        if batch:
            after = batch[-1].sequence
            yield batch
        else:
            await feed.changed()


async def logged_so_far(session: StoredSession, row: TurnRow, after: int) -> AsyncIterator[EncodedEvent]:
    """Of a turn that has not ended. A log that cannot be read is reported when the turn is closed."""
    journal, start = session.asides if row.aside else session.journal, position(row.log_offset, row.log_seq)
    with contextlib.suppress(LogError, OSError):
        while True:
            page, start = await asyncio.to_thread(_page, journal.path, row, start, after)
            if not page:
                return
            after = page[-1].sequence
            for event in page:
                yield event


def follow_closed(session: StoredSession, row: TurnRow, after: int) -> AsyncIterator[list[EncodedEvent]]:
    journal = session.asides if row.aside else session.journal
    return follow(journal.path, row, _finished_feed(row), after)


def _finished_feed(row: TurnRow) -> TurnFeed:
    """The database keeps the terminal event, so that a stream ends properly whatever the log's state."""
    feed = TurnFeed(row.session_id, row.input_id)
    lost = RunFailed("interrupted", "Its end was not stored.")
    terminal = msgspec.json.decode(row.terminal, type=StoredEvent) if row.terminal else None
    feed.skip_to(terminal.sequence - 1 if terminal else SEQUENCE_JUMP)
    feed.publish(terminal or StoredEvent.of(SEQUENCE_JUMP + 1, lost, row.created_at), logged=True)
    return feed
