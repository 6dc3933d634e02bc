"""One turn in the supervisor: store its prompt, wait, run, end in exactly one terminal event, and close.

Read `enqueue` and `proceed` first. Their steps are in start.py, run.py, suspension.py and terminal_event.py.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Iterator
from typing import Any

import structlog

from hotbed.errors import HotbedError
from hotbed.protocol.frames import TurnKind
from hotbed.protocol.records import Content, Image
from supervisor.profiles.resolved import Resolved
from supervisor.sessions.feed import EncodedEvent
from supervisor.sessions.session import LiveSession
from supervisor.store.rows import StoredState, TurnRow
from supervisor.turns import endings, replay, terminal_event
from supervisor.turns.approvals import TURN_OVER, Approvals
from supervisor.turns.context import TurnContext, TurnDependencies
from supervisor.turns.queue import Slot
from supervisor.turns.run import Run
from supervisor.turns.start import TurnStarter
from supervisor.turns.state import StateMachine, TurnState
from supervisor.turns.suspension import Suspension
from supervisor.turns.writer import TurnWriter, failure

log = structlog.get_logger()


class LiveTurn:
    def __init__(
        self,
        parts: TurnDependencies,
        session: LiveSession,
        row: TurnRow,
        kind: TurnKind,
        content: Content,
        resolved: Resolved | None,  # None for a turn that was found at a restart
        received_ns: int,
        output_schema: dict[str, Any] | None = None,
    ) -> None:
        self.session, self.row, self.input_id = session, row, row.input_id
        self.in_conversation = kind is not TurnKind.SIDE_QUESTION
        earlier_turns = session.stored.row.turns - (resolved is None)  # the last daemon has counted this one
        self.is_first = self.in_conversation and not (earlier_turns or session.pending_turns)
        self.lane = session.id if self.in_conversation else row.input_id
        self.size = sum(len(block.data if isinstance(block, Image) else block.text) for block in content)
        self.steer_target: LiveTurn | None = None  # for a steer, the turn that it is meant for
        self.state = StateMachine(row, self._on_ending)
        to_feed = parts.feed.open_turn(session, row.input_id)
        self.writer = TurnWriter(row, kind, content, session.stored, parts.database, to_feed, self.fail)
        self._slot = Slot(parts.queue, self)
        self.approvals = Approvals(self.writer, self._slot)
        self.timing = parts.recorder.new_timing(received_ns)
        self._context = TurnContext(
            session,
            row.input_id,
            kind,
            self.is_first,
            self.state,
            self.writer,
            self.approvals,
            self.timing,
            output_schema,
        )
        self._parts, self.starter = parts, TurnStarter(parts, self._context, resolved)
        self._was_interrupted = row.state == StoredState.RUNNING

    def enqueue(self) -> None:
        """With nothing to wait for, the request is with its runner before this returns."""
        if self.in_conversation:
            self.session.pending_turns.add(self.input_id)
        if self.suspended:
            self._parts.queue.add_without_slot(self)
        else:
            self._parts.queue.add(self)
        self.starter.start_if_ready()

    async def proceed(self) -> None:
        """Everything after `enqueue`. It does not raise."""
        try:
            await self._start_or_fail()
            await self.state.reached(TurnState.ENDING)
            if self.row.state == StoredState.QUEUED:  # it never started, so no turn need wait for its end
                self._parts.queue.leave(self)
            if self.writer.terminal is None:  # or the log had one, from before a restart
                await terminal_event.publish(self._parts, self._context, self.resolved, self.run)
            self._release_session()
            await self.writer.finish()
            if self.run is not None:
                await self.run.close()
        except Exception:
            log.exception("turn_not_closed", session_id=self.session.id, input_id=self.input_id)
        self._leave_queue()
        self.state.move(TurnState.CLOSED)

    async def _start_or_fail(self) -> None:
        try:
            await self.starter.store_prompt()
            if self.steer_target is not None:
                self.steer_target.offer(self)
            await self.state.reached(TurnState.ADMITTED)
            if self._was_interrupted and not self.approvals.resume_point:
                # Its tools may have had effects, so it is never run again.
                await endings.resume_events(self._context)
                self.fail(endings.INTERRUPTED)
            else:
                await self.starter.start()
                await self.suspension.resume_as_answered()
        except HotbedError as error:
            self.fail(error)
        except Exception as error:
            log.exception("turn_crashed", session_id=self.session.id, input_id=self.input_id)
            self.fail(HotbedError("internal_error", f"The daemon failed with {error!r}. See `hotbed logs`."))

    def _on_ending(self) -> None:
        self.approvals.refuse_all(TURN_OVER)
        self.writer.store_now()

    def _release_session(self) -> None:
        """The session's next turn may start."""
        if self.in_conversation and self.row.state == StoredState.RUNNING:
            self.session.stored.revision += 1
            self.starter.unpin_log()
        self.state.move(TurnState.DONE)
        self.steer_target = None
        self._leave_queue()
        # Soon, so that the terminal event is written to clients first.
        asyncio.get_running_loop().call_soon(self._parts.pool.prime_if_idle, self.session)

    def _leave_queue(self) -> None:
        self.session.pending_turns.discard(self.input_id)
        self._parts.queue.leave(self)

    @functools.cached_property
    def suspension(self) -> Suspension:
        return Suspension(self._parts, self._context, self.starter, self._slot)

    @property
    def resolved(self) -> Resolved | None:
        return self.starter.resolved

    @property
    def run(self) -> Run | None:
        return None if self.suspended else self.starter.run

    @property
    def suspended(self) -> bool:
        return self.state.current is TurnState.SUSPENDED

    # For the client that waits on this turn.

    @contextlib.contextmanager
    def follow(self, after: int, can_answer: bool | None) -> Iterator[AsyncIterator[list[EncodedEvent]]]:
        """Batches of the events after that sequence. Meanwhile, approvals may wait for this client."""
        with self.approvals.listening(can_answer), self.session.followed():
            yield replay.follow(self.writer.journal.path, self.row, self.writer.feed, after)

    async def require_stored_prompt(self, can_answer: bool | None) -> None:
        """For a client that does not follow the turn yet. Raises HotbedError if the prompt is refused."""
        self.approvals.expect(can_answer)
        self.writer.store_now()
        if error := await self.writer.prompt_failure():
            raise error

    # What the queue, clients and the daemon may do to a turn.

    def admit(self) -> None:
        self.timing.end_queue_stage()
        if not self.state.ended:
            self.state.move(TurnState.ADMITTED)

    def offer(self, steer: "LiveTurn") -> None:
        """Ask this turn to take in a queued prompt. If the harness does not, that prompt runs next."""
        if steer.resolved is not None:
            self.starter.steers.append((steer._context, steer.resolved))
            self.starter.offer_steers()

    @property
    def cancellable(self) -> bool:
        """A steer that the running turn holds cannot be taken back, short of cancelling that turn."""
        target = self.steer_target and self.steer_target.run
        return not (self.state.ended or (target and target.holds(self.input_id)))

    def cancel(self) -> None:
        if self.run is not None:
            self.run.cancel()
            self.approvals.refuse_all(TURN_OVER)  # now, so that a late approval starts nothing
        else:
            self.state.end(endings.CANCELLED)

    async def require_stored_cancel(self) -> None:
        """Raises HotbedError for as long as a restart would run the turn after all."""
        if self.run is None or self.approvals.resume_point:
            either = (self.writer.end_tried, self.state.reached(TurnState.CLOSED))
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self.writer.end_failure:
            raise self.writer.end_failure

    def fail(self, error: HotbedError) -> None:
        if not self.state.ended:
            self.kill_runner()
            self.state.end(failure(error))

    def kill_runner(self) -> None:
        if self.run is not None:
            self.run.kill()
