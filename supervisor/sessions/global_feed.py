"""Every session's events in one order, each at a *position*. They are stored first, and then sent.

So a position that a reader holds is on disk, with all before it. A reader is only that number: one that
falls behind reads from the store, and nothing is queued for it.
"""

import asyncio
import contextlib
import functools
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import structlog

from hotbed.errors import HotbedError
from hotbed.protocol.events import (
    EventPayload,
    InputStored,
    RunClaimed,
    RunStarted,
    SessionCreated,
    SessionStateChanged,
)
from supervisor.sessions.feed import EncodedEvent
from supervisor.sessions.feed_batches import CREATING, DELTAS, REMOVING, BatchBuilder
from supervisor.sessions.session import LiveSession
from supervisor.store.errors import is_damaged, storage_failure
from supervisor.store.feed_store import FeedCommit, FeedRow, FeedState, FeedStore

log = structlog.get_logger()
T = TypeVar("T")
# Each commit costs a write to every reader. With no reader there is no hurry.
_DELAY_S, _UNREAD_DELAY_S, _RETRY_S = 0.005, 0.25, 1.0
_RECENT_BYTES, _RECENT_BATCHES = 4 << 20, 32
# With no reader, these wait for another event or for their like, so that a first token sets no timer.
_UNHURRIED = DELTAS | {each.event_type for each in (RunClaimed, RunStarted, InputStored)}
_MOST_UNHURRIED = 64
_FULL_BATCH_BYTES = 256 << 10  # these wait for no timer, since a quick stream would fill memory meanwhile
_MOST_BYTES_ON_LOOP = 1 << 20
_UNSTORED_BYTES = 64 << 20
_FAILURES = (sqlite3.Error, OSError, RuntimeError)  # the last if no thread can be started


class GlobalFeed:
    def __init__(
        self,
        store: FeedStore,
        state_of: Callable[[LiveSession], SessionStateChanged],
        folder_of: Callable[[str], str],
    ) -> None:
        self.found = FeedState.fresh()  # as the last daemon left it
        self.position = self._start = self.found.position  # of the last stored event, and before the first
        self.ending = False  # the daemon stops, so readers should go to the next one
        self._store, self._thread = store, ThreadPoolExecutor(1, "feed")
        self._builder = BatchBuilder(self.found, state_of, folder_of)
        self._starts_afresh = True
        self._unstored: FeedCommit | None = None  # its commit failed
        self._committing = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._recent: deque[tuple[FeedCommit, int]] = deque()  # with their sizes
        self._readers = 0
        self._moved = asyncio.Event()

    async def open(self) -> None:
        with contextlib.suppress(*_FAILURES):
            if found := await self._in_thread(self._store.open):
                self.found, self._starts_afresh = found, False
                self._builder.marks = found.marks
                self.position = self._builder.position = found.position
                self._start = found.floor

    async def end_streams(self) -> None:
        await self.flush()
        self.ending = True
        self._wake()

    async def close(self) -> None:
        await self.flush()
        if self._timer is not None:
            self._timer.cancel()
        with contextlib.suppress(*_FAILURES):
            await self._in_thread(lambda: self._store.close(complete=self._unstored is None))
        self._thread.shutdown()

    # What happens.

    def open_turn(self, session: LiveSession, input_id: str) -> Callable[[EncodedEvent], None]:
        """Returns what takes the turn's events."""
        self._builder.arrived.append((session, input_id, None))
        return functools.partial(self._add_event, session, input_id)

    def last_sequence(self, session_id: str, input_id: str) -> int:
        """Of the events that it has had of an open turn."""
        self._builder.sort_arrived()
        return int(self._builder.marks.get((session_id, input_id), 0))

    def close_turn(self, session: LiveSession, input_id: str) -> None:
        self._builder.mark(session.id, input_id, None)
        self.check_state(session)

    def check_state(self, session: LiveSession) -> None:
        self._builder.check_state(session)
        self._commit_soon()

    def note_seen(self, session: LiveSession) -> None:
        self._builder.check_state(session).was_seen = True
        self._commit_soon()

    def note_change(self, session: LiveSession, change: EventPayload) -> None:
        self._builder.add_change(session, change)
        self._commit_soon()

    def expect_creation(self, session_id: str) -> None:
        self._builder.mark(session_id, CREATING, True)

    def note_creation(self, session: LiveSession) -> None:
        self.forget(session.id, CREATING)
        self.note_change(
            session, SessionCreated(session.stored.row.workspace, session.stored.row.forked_from)
        )

    async def expect_removal(self, session: LiveSession) -> None:
        self._builder.mark(session.id, REMOVING, session.stored.row.workspace)
        await self.flush()

    async def note_removal(self, session_id: str, workspace: str) -> None:
        """Deletes the session's earlier events."""
        self._builder.add_removal(session_id, workspace)
        await self.flush()

    def forget(self, session_id: str, subject: str) -> None:
        self._builder.mark(session_id, subject, None)

    async def flush(self) -> None:
        """Returns once all so far is stored, or the disk has refused it. It is then tried again."""
        await asyncio.shield(self._start_commit())

    # For readers.

    @contextlib.contextmanager
    def followed(self) -> Iterator[None]:
        self._readers += 1
        try:
            yield
        finally:
            self._readers -= 1
            if not self._readers:
                self._recent.clear()

    def oldest(self) -> int:
        """The position before the first event that is kept."""
        try:
            return self.position if self._start == self.position else self._store.floor()
        except _FAILURES as error:
            raise storage_failure(error, "") from None

    def require_kept(self, after: int) -> None:
        if not self.oldest() <= after <= self.position:
            raise _expired(after)

    async def rows_after(self, after: int) -> tuple[list[FeedRow], int]:
        """Waits for some, unless the daemon stops. Also returns how far they reach. Raises HotbedError."""
        while after == self.position and not self.ending:
            await self._moved.wait()
        if after == self.position:
            return [], after
        if after < self._start:
            raise _expired(after)
        if self._recent and after >= self._recent[0][0].after:
            batches = (batch for batch, _ in self._recent if batch.position > after)
            return [row for batch in batches for row in batch.rows if row.last > after], self.position
        await asyncio.sleep(0)  # so that a reader that catches up lets others work
        try:
            rows = self._store.read(after, self.position)
        except _FAILURES as error:
            raise storage_failure(error, "") from None
        if rows is None:
            raise _expired(after)
        return rows, rows[-1].last if rows else self.position

    # Storing.

    def _add_event(self, session: LiveSession, input_id: str, event: EncodedEvent) -> None:
        builder = self._builder
        builder.arrived.append((session, input_id, event))
        builder.size += len(event.json)
        if builder.size > _FULL_BATCH_BYTES and not (self._tasks or self._unstored or self.ending):
            self._start_commit()
        elif self._timer is None and (
            self._readers or event.event_type not in _UNHURRIED or len(builder.arrived) > _MOST_UNHURRIED
        ):
            self._commit_soon()

    def _commit_soon(self) -> None:
        if self._timer is None and not self.ending:
            delay_s = _RETRY_S if self._unstored else _DELAY_S if self._readers else _UNREAD_DELAY_S
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._commit_due)

    def _commit_due(self) -> None:
        """For readers, an ordinary commit is made right here, which takes no sync and no lock's wait.

        Under load, the way to a thread and back takes several times as long as the write.
        """
        is_behind = self._tasks or self._unstored or self._starts_afresh
        is_quick = self._store.is_open_on_disk and self._builder.size <= _MOST_BYTES_ON_LOOP
        if is_behind or not (self._readers and is_quick):
            self._start_commit()
            return
        self._timer = None
        batch = self._builder.take()
        with self._storing(batch):
            self._store.append(batch, wait=False)
        if self._unstored or self._starts_afresh:
            self._commit_soon()

    def _start_commit(self) -> asyncio.Task[None]:
        task = asyncio.create_task(self._commit())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _commit(self) -> None:
        async with self._committing:
            if self._unstored:
                await self._write(self._unstored)
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None
            if (self._builder or self._starts_afresh) and not self._unstored:
                batch = self._builder.take()
                if self._starts_afresh:
                    batch.starts_afresh, batch.marks = True, dict(self._builder.marks)
                await self._write(batch)
            if self._unstored or self._starts_afresh:
                self._commit_soon()

    async def _write(self, batch: FeedCommit) -> None:
        with self._storing(batch):
            await self._in_thread(lambda: self._store.append(batch))

    @contextlib.contextmanager
    def _storing(self, batch: FeedCommit) -> Iterator[None]:
        """Readers get the batch if the block succeeds. Otherwise it is kept, to be tried again."""
        try:
            yield
        except _FAILURES as error:
            if not self._unstored:
                log.warning("feed_not_stored", error=str(error))
            self._unstored = batch
            if is_damaged(error) or self._builder.size > _UNSTORED_BYTES:
                self._give_up()
            return
        self._unstored, self._starts_afresh, self.position = None, False, batch.position
        if self._readers:
            self._keep_recent(batch)
        self._wake()

    def _give_up(self) -> None:
        """Events are lost, so no earlier position can be resumed from."""
        log.error("feed_started_afresh")
        self._builder.take()
        self.position = self._start = self._builder.position = FeedState.fresh(
            self._builder.position
        ).position
        self._unstored, self._starts_afresh = None, True
        self._recent.clear()
        self._wake()

    def _keep_recent(self, batch: FeedCommit) -> None:
        recent = self._recent
        recent.append((batch, sum(len(row.frames) for row in batch.rows)))
        while len(recent) > _RECENT_BATCHES or sum(size for _, size in recent) > _RECENT_BYTES:
            recent.popleft()

    def _wake(self) -> None:
        self._moved.set()
        self._moved = asyncio.Event()

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)


def _expired(after: int) -> HotbedError:
    return HotbedError(
        "position_expired",
        f"The feed cannot go on from position {after}: the events that followed it are no longer kept, or it "
        "is another daemon's. Follow the feed from now, and read the sessions for what was missed.",
    )
