"""The turns that the daemon holds in memory: each from its arrival until it is closed."""

import asyncio
import contextlib
from collections.abc import Iterator

from hotbed.errors import HotbedError
from hotbed.protocol.api import Caller, Decision
from hotbed.protocol.events import SessionStateChanged
from supervisor.sessions.global_feed import GlobalFeed
from supervisor.sessions.search import SessionSearch
from supervisor.sessions.session import LiveSession
from supervisor.store.database import Database
from supervisor.store.rows import SessionRow, StoredState, TurnRow
from supervisor.trimmer import Trimmer
from supervisor.turns.approvals import OnAccepted, no_such_request
from supervisor.turns.earlier_caller import InheritedCaller
from supervisor.turns.queue import Queue
from supervisor.turns.state import TurnState
from supervisor.turns.turn import LiveTurn

_CLOSING_S = 5.0  # for turns whose runners were killed to be stored


class LiveTurns:
    def __init__(self, database: Database, queue: Queue, search: SessionSearch, feed: GlobalFeed) -> None:
        self._search, self._feed = search, feed
        self._database, self._queue = database, queue
        self._tasks: dict[LiveTurn, asyncio.Task[None]] = {}
        self._by_session: dict[LiveSession, dict[str, LiveTurn]] = {}  # then by input_id, oldest first
        self._sessions: dict[str, LiveSession] = {}  # the same ones, by id
        self._by_key: dict[tuple[LiveSession, str | None], LiveTurn] = {}
        self.trimmer = Trimmer(self._tasks)

    def __iter__(self) -> Iterator[LiveTurn]:
        return iter(self._tasks)

    def submit(self, turn: LiveTurn) -> None:
        self._by_session.setdefault(turn.session, {})[turn.input_id] = turn
        self._sessions[turn.session.id] = turn.session
        if key := turn.row.idempotency_key:
            self._by_key[turn.session, key] = turn
        turn.session.stored.add_writer()
        turn.enqueue()
        self._tasks[turn] = asyncio.create_task(self._hold(turn, key))

    def of(self, session: LiveSession) -> list[LiveTurn]:
        """Oldest first."""
        return list(self._by_session.get(session, {}).values())

    def in_session(self, session_id: str) -> list[LiveTurn]:
        session = self._sessions.get(session_id)
        return self.of(session) if session else []

    def state_of(self, row: SessionRow) -> SessionStateChanged:
        live = self.in_session(row.session_id)
        if any(turn.approvals.pending for turn in live):
            return SessionStateChanged("waiting", None, row.title)
        if any(turn.row.state != StoredState.DONE for turn in live):
            return SessionStateChanged("running", None, row.title)
        return SessionStateChanged("unseen" if row.unseen else "idle", row.unseen, row.title)

    def current(self, session: LiveSession) -> LiveTurn | None:
        """The turn of the conversation that is running, or else the next to run."""
        turns = self._by_session.get(session, {}).values()
        return next((turn for turn in turns if turn.in_conversation and not turn.state.ended), None)

    def find(self, session: LiveSession, input_id: str) -> LiveTurn | TurnRow:
        """A closed turn comes as its row."""
        if found := self._by_session.get(session, {}).get(input_id) or self._database.turn(
            session.id, input_id
        ):
            return found
        raise HotbedError("turn_not_found", f"The session {session.id} has no turn {input_id!r}.")

    def with_key(self, session: LiveSession, key: str | None) -> LiveTurn | TurnRow | None:
        if key is None:
            return None
        live = self._by_key.get((session, key))
        if live and live.row.idempotency_key:  # one that could not be stored has given its key up
            return live
        is_new = session.stored.raise_greatest_key(key)
        return None if is_new else self._database.turn_with_key(session.id, key)

    def last_ttft(self, session: LiveSession) -> str | None:
        recent = (turn.row.ttft for turn in reversed(self.of(session)) if turn.row.ttft)
        return next(recent, None) or self._database.last_ttft(session.id)

    def asking(self, session: LiveSession, request_id: str) -> LiveTurn:
        """The session's turn in which that request waits. Raises HotbedError."""
        for turn in self.of(session):
            if request_id in turn.approvals.pending:
                return turn
        raise no_such_request(request_id)

    async def answer(
        self, session: LiveSession, request_id: str, decision: Decision, on_accepted: OnAccepted | None = None
    ) -> None:
        """Raises HotbedError."""
        turn = self.asking(session, request_id)
        await turn.suspension.require_profile(Caller(env=decision.env, mcp_servers=decision.mcp_servers))
        await asyncio.shield(turn.approvals.answer(request_id, decision, on_accepted))

    async def cancel(self, turn: LiveTurn) -> bool:
        """False if there was nothing to end. Raises HotbedError for as long as a restart would run the turn.

        Steers that wait were meant for the work under way, so they end with it.
        """
        if not turn.cancellable:
            if turn.writer.end_failure:
                raise turn.writer.end_failure
            return False
        cancelled = [turn]
        if turn is self.current(turn.session):
            others = (other for other in self.of(turn.session) if other is not turn)
            cancelled += [other for other in others if other.steer_target and not other.state.ended]
        for each in cancelled:
            each.cancel()
        for each in cancelled:
            await each.require_stored_cancel()
        return True

    async def close_ended(self, session: LiveSession, *, retry_writes: bool = True) -> None:
        """If all of the session's turns have ended, stop what follows them, so that nothing writes to its log."""
        turns = self.of(session)
        if turns and all(turn.state.ended for turn in turns):
            for turn in turns:
                if not retry_writes:
                    turn.writer.stop_retrying()
                turn.kill_runner()
            await asyncio.wait([turn.state.reached(TurnState.CLOSED) for turn in turns], timeout=_CLOSING_S)

    async def at_rest(self) -> None:
        """At the end of a drain. Returns once the disk has all that the next daemon needs of each turn."""
        started = [turn for turn in self if turn.state.current is not TurnState.QUEUED]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_S):
                await asyncio.gather(self.prompts_stored(), *(turn.suspension.at_rest() for turn in started))

    async def prompts_stored(self) -> None:
        for turn in list(self):
            if turn.state.current is TurnState.QUEUED:
                await turn.writer.prompt_failure()

    def to_inherit(self) -> dict[str, InheritedCaller]:
        """By input_id, for the turns that the next daemon goes on with."""
        inherited = {}
        for turn in (turn for turn in self if not turn.state.ended):
            caller, resolved = None, turn.resolved
            if earlier := turn.starter.earlier_caller:
                caller = earlier.known
            elif resolved:
                caller = Caller(env=resolved.env, mcp_servers=resolved.mcp_servers)
            inherited[turn.input_id] = InheritedCaller(
                caller, turn.approvals.attended, turn.approvals.is_promised
            )
        return inherited

    async def _hold(self, turn: LiveTurn, key: str | None) -> None:
        await turn.proceed()
        session = turn.session
        del self._tasks[turn], self._by_session[session][turn.input_id]
        if not self._by_session[session]:
            del self._by_session[session]
            if self._sessions.get(session.id) is session:
                del self._sessions[session.id]
        if self._by_key.get((session, key)) is turn:
            del self._by_key[session, key]
        session.stored.remove_writer()
        self._search.note(session)
        self._feed.close_turn(session, turn.input_id)
        self.trimmer.soon()
