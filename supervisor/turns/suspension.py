"""A turn without a runner, which goes on from its log: once a person has answered, or in the next daemon.

Its requests and their answers are on disk before anyone hears of them, so the log alone says where it goes on:
at the calls of its last reply that have no intent. A call that has one is never run again. A turn that is handed
over stops between two steps, and the log says that it has been taken up before it goes on.
"""

import asyncio
import contextlib
from typing import Literal

import msgspec

from hotbed.errors import HotbedError
from hotbed.protocol.api import Caller
from hotbed.protocol.events import RunSuspended
from hotbed.protocol.fold import LoggedTurn
from hotbed.protocol.frames import Resume
from hotbed.protocol.records import Handover
from supervisor.profiles.resolved import Resolved
from supervisor.store.rows import SEQUENCE_JUMP
from supervisor.telemetry.saved_timing import restore_timing, saved_timing
from supervisor.turns.context import TurnContext, TurnDependencies
from supervisor.turns.endings import INTERRUPTED
from supervisor.turns.queue import Slot
from supervisor.turns.request import StoredRequest
from supervisor.turns.start import TurnStarter
from supervisor.turns.state import TurnState
from supervisor.turns.writer import failure

_WITHOUT_RUNNER = (TurnState.QUEUED, TurnState.SUSPENDED)
_NOT_IN_LOG = HotbedError(
    "session_damaged", "The log no longer has the call that this turn waited for, so it was not run."
)
_NO_KEY = HotbedError(
    "credentials_lost",
    "The daemon restarted while this turn waited, and no longer has the key or the MCP servers that it was "
    "sent with. Answer from a shell that has them, or end the turn with `hotbed inbox cancel`.",
)


class Suspension:
    def __init__(self, parts: TurnDependencies, turn: TurnContext, starter: TurnStarter, slot: Slot) -> None:
        self._parts, self._turn, self._starter, self._slot = parts, turn, starter, slot
        self._state, self._writer, self._approvals = turn.state, turn.writer, turn.approvals
        self._at_rest = asyncio.Event()
        self._announced = False  # by the last daemon
        self._handover: Handover | None = None  # from the last daemon
        self._is_left = False  # to the next one

    def restore(self, logged: LoggedTurn) -> None:
        """For a turn that was waiting when the daemon stopped, or was handed over."""
        self._announced = logged.suspended
        # Otherwise clients may have had events that the log lacks.
        self._writer.feed.skip_to(logged.last_sequence + (0 if logged.suspended else SEQUENCE_JUMP))
        if logged.handover:
            self._handover, self._approvals.resume_point = logged.handover, logged.handover.point
            restore_timing(self._turn.timing, logged.handover.timing)
        else:
            self._approvals.restore(logged)
        self._state.move(TurnState.SUSPENDED)

    async def resume_as_answered(self) -> None:
        """Returns once the turn has ended. Raises HotbedError."""
        state = self._state
        while True:
            await state.reached(TurnState.SUSPENDED)
            if not state.ended:
                await self._release_resources()
                await state.wait_unless_ended(self._approvals.all_answered())
            if self._is_left:
                await state.reached(TurnState.ENDING)
            await self._take_slot()
            if state.ended:
                return
            await self._resume()

    async def require_profile(self, answering: Caller) -> None:
        """An answer is taken only if the turn can then go on. Raises HotbedError."""
        if self._state.current is TurnState.SUSPENDED:
            self._starter.resolved = await self._resolve(self._stored_request(), answering)

    def before_stop(self) -> None:
        """The daemon is stopping, and its grace period is not for waiting on people who are not there."""
        run, approvals = self._starter.run, self._approvals
        if run is not None and (run.only_waits or (approvals.pending and not approvals.attended)):
            self.interrupt()

    @property
    def is_paused(self) -> bool:
        """Between two steps."""
        run = self._starter.run
        return run is not None and run.can_pause and run.pause.reached is not None

    @property
    def is_busy(self) -> bool:
        """Whether anything would be lost if the daemon stopped now."""
        return self._state.current not in _WITHOUT_RUNNER and not self.is_paused

    def pause(self) -> None:
        if (run := self._starter.run) and run.can_pause:
            run.pause.ask()

    def go_on(self) -> None:
        if (run := self._starter.run) and run.can_pause:
            run.pause.release()

    def hand_over(self) -> bool:
        return self._starter.run is not None and self._starter.run.hand_over()

    def interrupt(self) -> None:
        """The daemon stops now. A turn that the next one cannot go on with fails."""
        run = self._starter.run
        if run is not None and not run.suspend():
            run.kill()
        if self._state.current not in _WITHOUT_RUNNER:
            self._state.end(failure(INTERRUPTED))

    async def at_rest(self) -> None:
        """Returns once the daemon can stop without loss to this turn."""
        resting = asyncio.create_task(self._at_rest.wait())
        await asyncio.wait((resting, self._state.reached(TurnState.CLOSED)), return_when="FIRST_COMPLETED")
        resting.cancel()

    async def _take_slot(self) -> None:
        """A drain may never release the queue. The next daemon then finds the answers in the log."""
        state, queue, is_announced = self._state, self._parts.queue, self._handover is not None
        while not state.ended:
            await state.wait_unless_ended(self._slot.reclaim())
            if not queue.held:
                return
            self._slot.release()
            released = queue.next_release()
            if not (is_announced or state.ended):  # which also logs the events since it was suspended
                is_announced = True
                self._at_rest.clear()
                self._writer.publish(RunSuspended("handover"))
                with contextlib.suppress(HotbedError):
                    await self._writer.sync()
                self._at_rest.set()
            await state.wait_unless_ended(released)

    async def _release_resources(self) -> None:
        """Of the slot, the runner, and whatever memory holds that the disk has too."""
        writer, run, self._starter.run = self._writer, self._starter.run, None
        self._slot.release()
        handover = run.handover if run else None
        if run is not None:
            await run.spending.settle()  # no event may follow the next one
        if not self._announced:
            writer.publish(RunSuspended("handover" if handover or self._handover else None))
        self._is_left = handover is not None
        if handover and handover.point:
            self._approvals.resume_point = handover.point
            arm = self._starter.resolved.arm if self._starter.resolved else ""
            timing = saved_timing(self._turn.timing, arm)
            await writer.store(msgspec.structs.replace(handover, timing=timing))
        self._announced = False
        if run is not None:
            self._parts.pool.discard(self._turn.session)
            self._starter.unpin_log()
            await run.release_runner()
            await run.close_checkpoint()
        if writer.feed.unlogged_bytes:
            with contextlib.suppress(HotbedError):  # the request itself is on disk already
                await writer.sync()
        writer.release_content()
        self._at_rest.set()

    async def _resume(self) -> None:
        self._at_rest.clear()
        self._state.move(TurnState.STARTING)
        request, session = self._stored_request(), self._turn.session
        self._writer.restore_content(request.content, msgspec.json.encode(request))
        await session.stored.open()
        if self._handover:
            await self._take_up(self._handover, request)
            return
        logged = await self._writer.read_back()
        if logged.resume_point is None or not logged.waiting_calls():
            raise _NOT_IN_LOG
        if logged.suspended:  # or after a crash, the log would seem to have every event
            await self._writer.store(logged.resume_point)
        # Trust, rules and servers may have changed during the wait.
        self._starter.resolved = await self._resolve(request)
        self._approvals.use_answers(logged, logged.resume_point.step)
        await self._starter.resume(_resume_from(logged))

    async def _resolve(self, request: StoredRequest, answering: Caller | None = None) -> Resolved:
        """With the settings that the turn began with."""
        stored, profiles, known = self._turn.session.stored, self._parts.profiles, self._starter.resolved
        if (earlier := self._starter.earlier_caller) is None:
            assert known is not None
            caller = Caller(
                settings=request.settings,
                env=known.env,
                mcp_servers=known.mcp_servers,
                ceiling=request.ceiling,
            )
            return await profiles.resolve(stored, caller, known)
        try:
            return await earlier.resolve(request, stored, profiles, answering)
        except HotbedError as error:
            raise _NO_KEY if error.type == "credentials_lost" and not self._handover else error from None

    async def _take_up(self, handover: Handover, request: StoredRequest) -> None:
        assert handover.point is not None
        self._starter.resolved = await self._resolve(request)
        await self._writer.store(Handover(handover.input_id))
        self._handover = None
        at: Literal["next_step", "prompt"] = "next_step" if handover.begun else "prompt"
        await self._starter.resume(Resume(handover.point, at=at, lost_processes=handover.lost_processes))

    def _stored_request(self) -> StoredRequest:
        stored = self._parts.database.turn(self._turn.session.id, self._turn.input_id)
        if stored is None:
            raise _NOT_IN_LOG
        return StoredRequest.from_row(stored)


def _resume_from(logged: LoggedTurn) -> Resume:
    assert logged.resume_point is not None
    asked = logged.waiting_calls()
    answers = ((request, logged.answers.get(request.request_id)) for request in asked)
    return Resume(
        logged.resume_point,
        not_started=logged.replies[-1].not_started(),
        announced=tuple(request.call_id for request in asked),
        denied={
            request.call_id: request.reason
            for request, answer in answers
            if answer and answer.refusal and not request.question
        },
    )
