"""A turn's requests for a person's approval or answer, and who is there to give it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from hotbed.errors import HotbedError
from hotbed.protocol.api import Decision
from hotbed.protocol.events import DENIED_BY_USER, PermissionRequested, PermissionResolved, now
from hotbed.protocol.fold import LoggedTurn
from hotbed.protocol.records import Answer, ResumePoint, WaitingCall
from hotbed.settings.declared import TurnSettings
from supervisor.sessions.repository import new_id
from supervisor.turns.queue import Slot
from supervisor.turns.writer import TurnWriter

UNDECLARED_WAIT_S = 10  # a client that has not said whether it answers may well be a script
_ATTACH_S = 1
NOBODY = "nobody is there to approve it."
TURN_OVER = "the turn is over."


def resolution(request_id: str, refusal: str | None, message: str | None = None) -> PermissionResolved:
    return PermissionResolved(request_id, allowed=refusal is None, reason=refusal, message=message)


OnAccepted = Callable[[], Awaitable[None]]  # runs before the turn learns of the answer


@dataclass(slots=True)
class OpenRequest:
    request: PermissionRequested
    asked_at: str
    is_stored: bool  # so it outlives its runner and the daemon
    is_being_answered: bool = False
    answer: asyncio.Future[Answer] = field(default_factory=lambda: asyncio.get_running_loop().create_future())


class Approvals:
    _takes_questions = False  # from the agent, though the turn does not wait

    is_promised = False  # by a client that took a 202

    def __init__(self, writer: TurnWriter, slot: Slot) -> None:
        self.listeners = {True: 0, False: 0, None: 0}  # by their `can_answer`
        self.pending: dict[str, OpenRequest] = {}
        self.waits = False  # for a person, whether or not one is connected
        self.resume_point: ResumePoint | None = None
        self.on_overdue: Callable[[], None] | None = None
        self.overdue = False  # it has waited for long enough to give up its slot
        self._writer, self._slot = writer, slot
        self._patience_s, self._is_over = 0.0, False
        self._timer: asyncio.TimerHandle | None = None
        self._given: dict[tuple[int, str], tuple[PermissionRequested, Answer]] = {}  # by step and call_id

    def use_settings(self, settings: TurnSettings) -> None:
        self.waits = settings.approvals == "wait" and not self._writer.row.aside
        self._takes_questions = settings.ask_user
        self._patience_s = settings.suspend_after_ms / 1000

    @property
    def attended(self) -> bool:
        return bool(self.listeners[True] or self.listeners[None])

    @property
    def stored_count(self) -> int:
        return sum(waiting.is_stored for waiting in self.pending.values())

    @contextlib.contextmanager
    def listening(self, can_answer: bool | None) -> Iterator[None]:
        self.listeners[can_answer] += 1
        try:
            yield
        finally:
            self.listeners[can_answer] -= 1
            if not (self.attended or self.waits):
                self.refuse_all(NOBODY)

    def expect(self, can_answer: bool | None, within_s: float = _ATTACH_S) -> None:
        """For a client that took a 202. It has promised to answer, or may be about to open a stream."""
        if self.waits:
            return
        if can_answer:
            self.listeners[True] += 1
            self.is_promised = True
        elif can_answer is None:
            awaited = contextlib.ExitStack()
            awaited.enter_context(self.listening(None))
            asyncio.get_running_loop().call_later(within_s, awaited.close)

    async def ask(self, request: PermissionRequested, point: ResumePoint | None = None) -> Answer:
        """Returns once it is settled and the turn has a slot. With a `point`, the turn can go on from its log.

        Raises HotbedError if that cannot be stored.
        """
        if point and (given := self._given_for(request, point.step)):
            return given
        request = replace(request, request_id=new_id())
        waiting = OpenRequest(request, now(), is_stored=self.waits and point is not None)
        if waiting.is_stored and point:
            await self._writer.store(point, WaitingCall(point.input_id, waiting.asked_at, request))
            self.resume_point = point
        if self._is_over:
            return Answer(self._writer.row.input_id, request.request_id, TURN_OVER)
        self._open(waiting)
        answer = await asyncio.shield(waiting.answer)
        if answer.refusal != TURN_OVER:
            await asyncio.shield(self._slot.reclaim())
            self._restart_timer()
        return answer

    async def answer(
        self, request_id: str, decision: Decision, on_accepted: OnAccepted | None = None
    ) -> None:
        """Raises HotbedError, and the request then still waits. If `on_accepted` raises, the answer stands."""
        waiting = self.pending.get(request_id)
        if waiting is None or waiting.is_being_answered:
            raise no_such_request(request_id)
        message = (decision.message or "").strip() or None
        question = waiting.request.question
        if question and not question.server and decision.allow and not message:
            raise HotbedError("bad_request", "This request is a question. Give the answer as `message`.")
        denial = f"{DENIED_BY_USER}: {message}" if message else f"{DENIED_BY_USER}."
        answer = Answer(self._writer.row.input_id, request_id, None if decision.allow else denial, message)
        waiting.is_being_answered = True
        try:
            if waiting.is_stored:
                await self._writer.store(answer)
        except BaseException:
            waiting.is_being_answered = False
            raise
        if request_id not in self.pending:  # the turn ended meanwhile
            raise no_such_request(request_id)
        try:
            if on_accepted:
                await on_accepted()
        finally:  # a restart would use the stored answer anyway
            self._settle(answer)

    def all_answered(self) -> asyncio.Future[list[Answer]]:
        return asyncio.gather(*(waiting.answer for waiting in self.pending.values()))

    def refuse_all(self, refusal: str) -> None:
        self._is_over |= refusal == TURN_OVER
        for request_id in list(self.pending):
            self._refuse(request_id, refusal)

    def withdraw_question(self, call_id: str) -> None:
        for request_id, waiting in list(self.pending.items()):
            if waiting.request.call_id == call_id and waiting.request.question:
                self._refuse(request_id, "the server no longer waits for the answer.")

    def detach_runner(self) -> None:
        """The turn's runner is gone, and with it every call that had begun to run before it asked."""
        self.on_overdue = None
        for request_id, waiting in list(self.pending.items()):
            if not waiting.is_stored:
                self._refuse(request_id, TURN_OVER)

    def restore(self, logged: LoggedTurn) -> None:
        """After a restart. Clients are told whatever was stored and had not reached them."""
        self.waits, self.resume_point = True, logged.resume_point
        for request in logged.waiting_calls():
            if request.request_id not in logged.answers:
                asked_at = logged.asked[request.call_id].asked_at
                self.pending[request.request_id] = OpenRequest(request, asked_at, is_stored=True)
                self._writer.report(request, asked_at)
                if request.request_id not in logged.unresolved:
                    self._writer.publish(request)
        for request_id in logged.unresolved:
            if answer := logged.answers.get(request_id):
                self._writer.publish(resolution(request_id, answer.refusal, answer.message))
            elif request_id not in self.pending:
                self._writer.publish(resolution(request_id, TURN_OVER))

    def use_answers(self, logged: LoggedTurn, step: int) -> None:
        """A new runner prepares the waiting calls afresh, so it will ask about them again."""
        answered = (request for request in logged.waiting_calls() if request.request_id in logged.answers)
        self._given = {(step, each.call_id): (each, logged.answers[each.request_id]) for each in answered}

    def _given_for(self, request: PermissionRequested, step: int) -> Answer | None:
        """An approval holds only for exactly what was shown. A link may lead elsewhere by now, for one."""
        if (step, request.call_id) not in self._given:
            return None
        shown, answer = self._given.pop((step, request.call_id))
        return answer if answer.refusal or shown == replace(request, request_id=shown.request_id) else None

    def _open(self, waiting: OpenRequest) -> None:
        request_id = waiting.request.request_id
        self.pending[request_id] = waiting
        self._writer.publish(waiting.request)
        self._writer.write()
        question = waiting.request.question
        may_ask = question and (question.server or self._takes_questions)
        answerable = bool(may_ask and self.listeners[True]) if question else self.attended
        if not (self.waits or answerable):
            self._refuse(request_id, NOBODY)
            return
        self._writer.report(waiting.request, waiting.asked_at)
        if not self.waits:
            timer = asyncio.get_running_loop().call_later(UNDECLARED_WAIT_S, self._give_up, request_id)
            waiting.answer.add_done_callback(lambda _: timer.cancel())
        self._restart_timer()

    def _restart_timer(self) -> None:
        """Someone who is connected may answer in a moment. Nobody else will."""
        self.overdue = False
        if self._timer is not None:
            self._timer.cancel()
        if self.pending:
            delay_s = self._patience_s if self.attended else 0
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._become_overdue)

    def _become_overdue(self) -> None:
        if self.pending:
            self.overdue = True
            self._slot.release()
            if self.on_overdue:
                self.on_overdue()

    def _give_up(self, request_id: str) -> None:
        if not self.listeners[True]:
            self._refuse(request_id, f"nobody answered within {UNDECLARED_WAIT_S} s.")

    def _refuse(self, request_id: str, refusal: str) -> None:
        self._settle(Answer(self._writer.row.input_id, request_id, refusal))

    def _settle(self, answer: Answer) -> None:
        if waiting := self.pending.pop(answer.request_id, None):
            waiting.answer.set_result(answer)
            self._writer.publish(resolution(answer.request_id, answer.refusal, answer.message))


def no_such_request(request_id: str) -> HotbedError:
    return HotbedError("request_not_found", f"No permission request {request_id!r} is waiting.")
