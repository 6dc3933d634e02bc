"""Everything of one turn that must last, on its way to the queue's database and the session's log."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable

import msgspec
import structlog

from hotbed.errors import HotbedError
from hotbed.protocol.events import (
    EventPayload,
    InputStored,
    RunCompleted,
    RunFailed,
    TerminalPayload,
    ToolCall,
    now,
)
from hotbed.protocol.fold import LoggedTurn
from hotbed.protocol.frames import EventFrame, TurnKind
from hotbed.protocol.records import Content, Events, StoredEvent, UserMessage, WaitingRecord, text_of
from supervisor.sessions.feed import EncodedEvent, TurnFeed
from supervisor.store.database import Database, save_asides_end, save_notice, save_turn
from supervisor.store.errors import STORAGE_ERRORS, storage_failure
from supervisor.store.index import read_turn, title_from
from supervisor.store.rows import StoredState, TurnRow
from supervisor.store.session import StoredSession
from supervisor.store.shared_results import RESULT_START, without_result

log = structlog.get_logger()
_EVENTS_PER_RECORD_BYTES = 128 << 10
_RETRY_S = 1.0
# A write wakes a thread, which competes with the first token. With a real model this is hidden in its wait.
STORE_AFTER_S = 0.003
CANCELLED_MARK, FAILED_MARK = "cancelled", "failed"  # on a turn's tombstone
_encode = msgspec.json.Encoder().encode


class TurnWriter:
    def __init__(
        self,
        row: TurnRow,
        kind: TurnKind,
        content: Content,
        session: StoredSession,
        database: Database,
        on_event: Callable[[EncodedEvent], None],
        on_failure: Callable[[HotbedError], None],
    ) -> None:
        self.row, self.content, self._kind = row, content, kind
        self.feed = TurnFeed(row.session_id, row.input_id, on_event)
        self.journal = session.asides if row.aside else session.journal
        self.terminal: StoredEvent | None = None
        self.end_tried: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.end_failure: HotbedError | None = None  # while the turn's end is stored nowhere
        self._store_due, self._store_tried = asyncio.Event(), asyncio.Event()
        self._store_failure: HotbedError | None = None
        self._owes_prompt = False
        self._last_result: bytes | None = None  # unless events have been logged since
        self._stored_as_queued = row.state == StoredState.QUEUED and row.request is not None
        self._last_try = asyncio.Event()
        self._session, self._database, self._on_failure = session, database, on_failure

    def store_now(self) -> None:
        """Something waits for the prompt to be stored, so nothing is gained by a delay."""
        self._store_due.set()

    async def wait_until_store_is_due(self) -> None:
        timer = asyncio.get_running_loop().call_later(STORE_AFTER_S, self.store_now)
        await self._store_due.wait()
        timer.cancel()

    async def prompt_failure(self) -> HotbedError | None:
        """Waits until the prompt is stored, or else says why it could not be."""
        await self._store_tried.wait()
        return self._store_failure

    def mark_prompt_stored(self) -> None:
        self._store_tried.set()

    async def store_prompt(self, request: bytes) -> None:
        """Raises HotbedError. Once this returns, the prompt survives a crash."""
        session = self._session
        self.row.request = request
        if self.row.state == StoredState.QUEUED:
            self.mark_start()  # so that a restart need not search the whole log for it
        counts = self._kind is TurnKind.PROMPT
        if counts:
            session.row.turns += 1
            session.row.updated_at = self.row.created_at
            session.row.title = session.row.title or title_from(text_of(self.content))
        try:
            await self.save()
        except HotbedError as error:
            self.row.request = self.row.idempotency_key = None  # it was refused, so a retry must run
            self._owes_prompt = False
            session.row.turns -= counts
            self._store_failure = error
            self._store_tried.set()
            raise
        self.acknowledge()
        self.mark_prompt_stored()

    def acknowledge(self) -> None:
        self.publish(InputStored(self.row.idempotency_key))

    async def save(self) -> None:
        state, statements = self.row.state, [save_turn(self.row), self._session.saved()]
        if self.row.aside and self.journal.end:
            statements.append(save_asides_end(self._session.id, self.journal.end.offset))
        try:
            await self._database.write(*statements)
        except sqlite3.Error as error:
            raise storage_failure(error, self._session.id) from None
        self._stored_as_queued = state == StoredState.QUEUED
        if state == StoredState.DONE and self.row.input_id in self._database.tombstones.marks:
            await asyncio.to_thread(self._database.tombstones.discard, self.row.input_id)

    def stop_retrying(self) -> None:
        """The daemon is stopping or the session is going, and neither may wait for disk space."""
        self._last_try.set()

    def owe_prompt(self) -> None:
        """The turn has its place in the conversation, and the log lacks its prompt, if it has one."""
        self._owes_prompt = bool(self.content) and self._kind is not TurnKind.COMPACTION

    def mark_start(self) -> None:
        if end := self.journal.end:
            self.row.log_offset, self.row.log_seq = end.offset, end.seq

    def publish(self, payload: EventPayload, timestamp: str = "") -> EncodedEvent:
        return self._publish(StoredEvent.of(self.feed.sequence + 1, payload, timestamp or now()))

    def report(self, payload: EventPayload, timestamp: str) -> None:
        """To webhooks, if there are any. The turn does not wait for that, and goes on if it fails."""
        if self._database.is_watched:
            notice = save_notice(self.row, _encode(StoredEvent.of(0, payload, timestamp)))
            self._database.write(notice).add_done_callback(lambda written: written.exception())

    def relay(self, frame: EventFrame) -> EncodedEvent:
        """Publish a runner's event as it came."""
        return self._publish(
            StoredEvent(self.feed.sequence + 1, frame.event_type, frame.timestamp, frame.payload)
        )

    def _publish(self, event: StoredEvent) -> EncodedEvent:
        feed = self.feed
        entry = feed.publish(event)
        if self._last_result and event.event_type == ToolCall.event_type:
            if shorter := without_result(event, self._last_result):
                feed.log_last_as(shorter)
            self._last_result = None
        if feed.unlogged_bytes > _EVENTS_PER_RECORD_BYTES:
            self.write()
        return entry

    def write(self, record: bytes | None = None) -> asyncio.Future[None] | None:
        """Start logging the prompt, the events so far and `record`, in that order."""
        prompt = _encode(UserMessage(self.row.input_id, 0, self.content)) if self._owes_prompt else None
        self._owes_prompt = False
        self._last_result = record if record and record.startswith(RESULT_START) else None
        written = None
        for item in filter(None, (prompt, self.feed.take_unlogged(), record)):
            written = self.journal.append(item)
        if written is not None:
            through = self.feed.sequence
            written.add_done_callback(lambda done: self._on_written(done, through))
        return written

    async def sync(self) -> None:
        self.write()
        try:
            await self.journal.sync()
        except STORAGE_ERRORS as error:
            raise storage_failure(error, self._session.id) from None

    async def store(self, *records: WaitingRecord) -> None:
        """Raises HotbedError, and no later write then takes them along."""
        if self.feed.unlogged_bytes:
            self.write()
        try:
            await asyncio.gather(*(self.journal.append(_encode(record), retry=False) for record in records))
        except STORAGE_ERRORS as error:
            raise storage_failure(error, self._session.id) from None

    def release_content(self) -> None:
        """The turn is suspended, maybe for days. As with a queued one, a restart would go on with it."""
        self._stored_as_queued = True
        self.content, self.row.request = (), None
        if not self.feed.unlogged_bytes and self.journal.settled:
            self.feed.release_all()

    def restore_content(self, content: Content, request: bytes) -> None:
        self._stored_as_queued = False
        self.content, self.row.request = content, request

    async def read_back(self) -> LoggedTurn:
        await self.sync()
        try:
            return await asyncio.to_thread(read_turn, self.journal.path, self.row)
        except STORAGE_ERRORS as error:
            raise storage_failure(error, self._session.id) from None

    async def end(self, outcome: TerminalPayload) -> TerminalPayload:
        """Publish the terminal event once it is on disk. A success that cannot be stored is a failure."""
        self.write()
        record = _encode(Events(self.row.input_id, (self._set_terminal(outcome),)))
        logged = False
        try:
            await asyncio.shield(self.journal.append(record, retry=False))
            logged = True
        except STORAGE_ERRORS as error:
            if isinstance(outcome, RunCompleted) and not (self._stored_as_queued and _is_cancel(outcome)):
                outcome = failure(storage_failure(error, self._session.id))
                self._set_terminal(outcome)
        if logged:
            self._note_end(None)
            if self._stored_as_queued:  # too, in case the log is damaged or lost before a restart reads it
                with contextlib.suppress(sqlite3.Error):
                    await self._save_as_done()
        elif self._stored_as_queued:
            outcome = await self._keep_from_running(outcome)
        else:
            self._note_end(None)
        assert self.terminal is not None
        self.feed.publish(self.terminal, logged=logged)
        return outcome

    def end_as_logged(self, terminal: StoredEvent) -> None:
        self.terminal, self.row.terminal = terminal, _encode(terminal)
        self.feed.skip_to(terminal.sequence - 1)
        self.feed.publish(terminal, logged=True)

    async def finish(self) -> None:
        """Hand the prompt from the queue to the log, waiting out a full disk."""
        if self._store_failure:  # it was refused, and leaves no trace
            return None
        while True:
            try:
                if self.feed.unlogged_bytes or not self.journal.settled:
                    await self.sync()
                self.row.request = None
                return await self.save()
            except HotbedError as error:
                if error.type != "storage_failed":
                    return await self.save()  # the log is unusable, so the database keeps the prompt
            if not await self._wait_to_retry():
                return None

    def _set_terminal(self, outcome: TerminalPayload) -> StoredEvent:
        sequence = self.terminal.sequence if self.terminal else self.feed.sequence + 1
        self.terminal = StoredEvent.of(sequence, outcome, now())
        self.row.terminal = _encode(self.terminal)
        return self.terminal

    async def _keep_from_running(self, outcome: TerminalPayload) -> TerminalPayload:
        """The log cannot take the ending of a turn that a restart would run. Returns the outcome to publish."""
        mark = CANCELLED_MARK if _is_cancel(outcome) else FAILED_MARK
        while error := await self._store_end_elsewhere(mark):
            self._note_end(error)
            if not await self._wait_to_retry():
                unsure = RunFailed(error.type, f"{error.message} This turn may run at the next start.")
                self._set_terminal(unsure)
                return unsure
        self._note_end(None)
        return outcome

    async def _store_end_elsewhere(self, mark: str) -> HotbedError | None:
        try:
            await self._save_as_done()
        except sqlite3.Error as error:
            try:
                await asyncio.to_thread(self._database.tombstones.add, self.row.input_id, mark)
            except OSError:
                return storage_failure(error, self._session.id)
        return None

    async def _save_as_done(self) -> None:
        await self._database.write(save_turn(msgspec.structs.replace(self.row, state=StoredState.DONE)))

    def _note_end(self, error: HotbedError | None) -> None:
        self.end_failure = error
        if not self.end_tried.done():
            self.end_tried.set_result(None)

    async def _wait_to_retry(self) -> bool:
        if self._last_try.is_set():
            return False
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._last_try.wait(), _RETRY_S)
        return True

    def _on_written(self, written: asyncio.Future[None], through: int) -> None:
        if error := written.exception():
            self._on_failure(storage_failure(error, self._session.id))
        else:
            self.feed.release_through(through)


def _is_cancel(outcome: TerminalPayload) -> bool:
    return isinstance(outcome, RunCompleted) and outcome.status == "cancelled"


def failure(error: HotbedError) -> RunFailed:
    return RunFailed(error.type, error.message)
