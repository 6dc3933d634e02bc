"""Listing, adding and revoking rules."""

import contextlib

import msgspec
from aiohttp import web

from hotbed.errors import HotbedError
from hotbed.policy.rules import checked_rule
from hotbed.protocol import api, replies
from hotbed.protocol.events import Rule
from supervisor.api.grant import Grant
from supervisor.api.replies import read_body, read_query
from supervisor.api.route import Route, delete, get, post
from supervisor.api.session_routes import existing_folder
from supervisor.sessions.session import LiveSession
from supervisor.state import DaemonState
from supervisor.store.rows import RuleRow


def described_rule(row: RuleRow) -> replies.StoredRule:
    return msgspec.convert(
        row, replies.StoredRule, from_attributes=True, strict=False
    )  # SQLite has no booleans


async def remember(
    daemon: DaemonState, session: LiveSession, request_id: str, decision: api.Decision
) -> list[replies.StoredRule]:
    """Stores the rules that a waiting request offers."""
    assert decision.remember
    found = (turn.approvals.pending.get(request_id) for turn in daemon.turns.of(session))
    offered = [rule for pending in found if pending for rule in pending.request.rules or ()]
    workspace = session.stored.row.workspace
    rows = await daemon.rules.add(session.id, workspace, decision.remember, offered, allow=decision.allow)
    return [described_rule(row) for row in rows]


async def answer_alike(
    daemon: DaemonState,
    grant: Grant,
    session: LiveSession,
    stored: list[replies.StoredRule],
    decision: api.Decision,
) -> None:
    """Calls made together wait together. Those that offer only the rules just stored get the same answer."""
    rules = {Rule(each.kind, each.value, each.exact) for each in stored}
    for turn in daemon.turns.of(session):
        for request_id, waiting in list(turn.approvals.pending.items()):
            if waiting.request.rules and rules.issuperset(waiting.request.rules):
                with contextlib.suppress(HotbedError):  # someone else has answered it, or still can
                    grant.require_turn(turn)
                    await daemon.turns.answer(session, request_id, decision)


class RuleRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._rules, self._sessions = daemon.rules, daemon.sessions

    def table(self) -> list[Route]:
        return [
            get("/v1/rules", self.listing, "List rules", query=api.RulesQuery),
            post("/v1/rules", self.add, "Add a rule", body=api.NewRule, status=201),
            delete("/v1/rules/{rule_id}", self.revoke, "Revoke a rule"),
        ]

    async def listing(self, request: web.Request) -> replies.RuleList:
        session_id, workspace = await self._place(read_query(request, api.RulesQuery))
        rows = self._rules.applying(session_id, workspace) if workspace else self._rules.everywhere()
        return replies.RuleList([described_rule(row) for row in rows])

    async def add(self, request: web.Request) -> replies.StoredRule:
        body = await read_body(request, api.NewRule)
        session_id, workspace = await self._place(body)
        if (body.scope == "session" and not session_id) or (body.scope == "project" and not workspace):
            needed = "session_id" if body.scope == "session" else "workspace"
            raise HotbedError("bad_request", f"A rule for a {body.scope} needs its `{needed}`.")
        try:
            rule = checked_rule(Rule(body.kind, body.value, body.exact))
        except ValueError as error:
            raise HotbedError("bad_request", f"{error}.") from None
        (row,) = await self._rules.add(session_id, workspace, body.scope, [rule], allow=body.allow)
        return described_rule(row)

    async def revoke(self, request: web.Request) -> replies.StoredRule:
        return described_rule(await self._rules.revoke(request.match_info["rule_id"]))

    async def _place(self, named: api.RulesQuery) -> tuple[str, str]:
        if named.session_id is not None:
            session = await self._sessions.get(named.session_id)
            return session.id, session.stored.row.workspace
        return "", "" if named.workspace is None else existing_folder(named.workspace)
