"""What runs, what waits for a person, and what has finished unseen, across all sessions."""

from collections.abc import Iterable

import msgspec
from aiohttp import web

from hotbed.protocol import api, replies
from supervisor.api.grant import grant_of
from supervisor.api.replies import read_query
from supervisor.api.route import Route, get
from supervisor.state import DaemonState
from supervisor.store.rows import SessionRow
from supervisor.store.session_filter import SessionFilter
from supervisor.turns.live import LiveTurns
from supervisor.turns.turn import LiveTurn

_UNSEEN_SHOWN = 1000
_ORDER = ("waiting", "running", "unseen")


def summary_of(row: SessionRow, turns: LiveTurns) -> replies.SessionSummary:
    if live := turns.in_session(row.session_id):
        row = live[0].session.stored.row  # the database may be a moment behind
    summary = msgspec.convert(row, replies.SessionSummary, from_attributes=True)
    summary.plan = bool(row.planning)
    current = turns.state_of(row)
    summary.state, summary.outcome = current.state, current.outcome
    return summary


class InboxRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._daemon, self._turns = daemon, daemon.turns

    def table(self) -> list[Route]:
        return [
            get(
                "/v1/approvals",
                self.approvals,
                "List the requests that wait",
                scope="read",
                query=api.ApprovalsQuery,
            ),
            get(
                "/v1/inbox",
                self.inbox,
                "List the sessions that wait, run or have finished unseen",
                scope="read",
            ),
        ]

    async def approvals(self, request: web.Request) -> replies.ApprovalList:
        query = read_query(request, api.ApprovalsQuery)
        await self._daemon.recovery.require()
        if query.session_id is None:
            return replies.ApprovalList(_requests_of(self._visible(request)))
        await grant_of(request).require_session(query.session_id)
        session = await self._daemon.sessions.get(query.session_id)
        return replies.ApprovalList(_requests_of(self._turns.of(session)))

    async def inbox(self, request: web.Request) -> replies.Inbox:
        await self._daemon.recovery.require()
        turns = self._visible(request)
        live = (turn.session.stored.row for turn in turns)
        unseen = self._daemon.database.unseen_sessions(
            SessionFilter(folders=grant_of(request).folders()), _UNSEEN_SHOWN
        )
        rows = {row.session_id: row for row in (*live, *unseen)}
        summaries = (summary_of(row, self._turns) for row in rows.values())
        shown = [summary for summary in summaries if summary.state != "idle"]
        return replies.Inbox(sorted(shown, key=lambda each: _ORDER.index(each.state)), _requests_of(turns))

    def _visible(self, request: web.Request) -> list[LiveTurn]:
        sees = grant_of(request).sees
        return [turn for turn in self._turns if sees(turn.session.stored.row.workspace)]


def _requests_of(turns: Iterable[LiveTurn]) -> list[replies.WaitingRequest]:
    found = []
    for turn in turns:
        for waiting in turn.approvals.pending.values():
            place = {"session_id": turn.session.id, "input_id": turn.input_id, "asked_at": waiting.asked_at}
            found.append(
                msgspec.convert(msgspec.to_builtins(waiting.request) | place, replies.WaitingRequest)
            )
    return sorted(found, key=lambda request: request.asked_at)
