"""After a restart: queued turns run, suspended ones wait again or go on, and other started ones are closed."""

import asyncio
import contextlib
from time import monotonic_ns

from hotbed.errors import HotbedError
from hotbed.protocol.fold import LoggedTurn
from hotbed.protocol.records import BACKUP_MARK
from supervisor.sessions.repository import Sessions
from supervisor.store.errors import STORAGE_ERRORS
from supervisor.store.index import read_turn
from supervisor.store.rows import SEQUENCE_JUMP, StoredState, TurnRow
from supervisor.turns.context import TurnDependencies
from supervisor.turns.earlier_caller import EarlierCaller, InheritedCaller
from supervisor.turns.feed_recovery import complete_feed
from supervisor.turns.live import LiveTurns
from supervisor.turns.request import StoredRequest
from supervisor.turns.turn import LiveTurn
from supervisor.turns.writer import CANCELLED_MARK, FAILED_MARK

_RETRY_S = 1.0
_RECONNECT_S = 5.0  # a browser's EventSource waits about 3 s
_NOT_RUN = HotbedError("storage_failed", "The disk could not be written, so this turn did not run.")
_FROM_BACKUP = HotbedError(
    "interrupted",
    "This turn was queued when the backup was taken, and may have run since. It was not run again.",
)


class TurnRecovery:
    def __init__(self, parts: TurnDependencies, sessions: Sessions, turns: LiveTurns) -> None:
        self._parts, self._sessions, self._turns = parts, sessions, turns
        self._lock = asyncio.Lock()
        self._done = False
        self.inherited: dict[str, InheritedCaller] = {}  # by input_id, from the last daemon

    async def require(self) -> None:
        """Until this has succeeded once, no turn is taken or looked up. Raises HotbedError on a full disk."""
        if not self._done:
            await asyncio.shield(self._recover())

    async def retry_until_done(self) -> None:
        while not self._done:
            await asyncio.sleep(_RETRY_S)
            with contextlib.suppress(HotbedError):
                await self.require()

    async def _recover(self) -> None:
        database = self._parts.database
        async with self._lock:
            if self._done:
                return
            await self._sessions.catch_up()
            await complete_feed(self._parts, self._sessions)
            tombstones, rows = database.tombstones, database.unfinished_turns()
            for spent in tombstones.marks.keys() - {row.input_id for row in rows}:
                if tombstones.marks.get(spent) in (CANCELLED_MARK, FAILED_MARK, BACKUP_MARK):
                    tombstones.discard(spent)
            waiting = await self._find_waiting([row for row in rows if row.input_id not in tombstones.marks])
            for row in sorted(rows, key=lambda row: row.input_id not in waiting):  # they hold their sessions
                await self._resubmit(row, tombstones.marks.get(row.input_id), waiting.pop(row.input_id, None))
            self._done = True

    async def _find_waiting(self, rows: list[TurnRow]) -> dict[str, LoggedTurn]:
        """By input_id. A log that cannot be read is reported when its turn is closed."""
        found = {}
        for row in rows:
            if row.state == StoredState.RUNNING and not row.aside and row.request:
                path = (await self._sessions.get(row.session_id)).stored.journal.path
                with contextlib.suppress(*STORAGE_ERRORS):
                    logged = await asyncio.to_thread(read_turn, path, row)
                    if logged.waiting_calls() or (logged.handover and not logged.encoded_terminal):
                        logged.replies = logged.replies[-1:]
                        found[row.input_id] = logged
        return found

    async def _resubmit(self, row: TurnRow, mark: str | None, waiting: LoggedTurn | None) -> None:
        """Every turn goes through the queue, which keeps each session's order."""
        session, request = await self._sessions.get(row.session_id), StoredRequest.from_row(row)
        row.aside = bool(row.aside)  # SQLite gives an integer
        if mark == BACKUP_MARK and row.state == StoredState.RUNNING:
            mark = None  # it is closed from its log, as after a crash
        if mark:  # it ended in the queue, and only a tombstone could be stored
            row.state = StoredState.QUEUED
        turn = LiveTurn(
            self._parts,
            session,
            row,
            request.kind,
            request.content,
            None,
            monotonic_ns(),
            request.output_schema,
        )
        turn.writer.mark_prompt_stored()
        inherited = self.inherited.pop(row.input_id, None)
        turn.starter.earlier_caller = EarlierCaller(inherited.caller if inherited else None)
        if mark:
            turn.writer.feed.skip_to(SEQUENCE_JUMP)
            if mark == CANCELLED_MARK:
                turn.cancel()
            else:
                turn.fail(_FROM_BACKUP if mark == BACKUP_MARK else _NOT_RUN)
        elif waiting:
            turn.suspension.restore(waiting)
        elif row.state == StoredState.QUEUED:
            # In place of the last event that clients have had, so that no sequence comes twice.
            turn.writer.feed.skip_to(max(0, self._parts.feed.last_sequence(session.id, row.input_id) - 1))
            turn.writer.acknowledge()
        if inherited is None:  # a client may have been following it
            turn.approvals.expect(None)
        elif inherited.attended:
            turn.approvals.expect(inherited.is_promised or None, _RECONNECT_S)
        self._turns.submit(turn)
