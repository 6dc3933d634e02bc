"""Creating, listing, reading, forking, checking and removing sessions."""

import asyncio
import os
from typing import Literal

import msgspec
from aiohttp import web

from cache import verify
from hotbed.content.text import well_formed
from hotbed.errors import HotbedError
from hotbed.protocol import api, replies
from hotbed.protocol.records import SessionSettings
from hotbed.protocol.usage import summed
from supervisor.api.grant import grant_of
from supervisor.api.inbox_routes import summary_of
from supervisor.api.replies import read_body, read_query
from supervisor.api.route import Route, delete, get, patch, post
from supervisor.sessions.session import LiveSession
from supervisor.state import DaemonState
from supervisor.store.index import title_from
from supervisor.store.rows import StoredState
from supervisor.store.session_filter import SessionFilter
from supervisor.turns.turn import LiveTurn

SESSION = "/v1/sessions/{session_id}"


def existing_folder(path: str) -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise HotbedError("bad_request", f"The workspace must be an absolute path, not {path!r}.")
    if not os.path.isdir(path):
        raise HotbedError("workspace_not_found", f"The workspace {path!r} does not exist or is not a folder.")
    real = os.path.realpath(path)
    if well_formed(real) != real:
        raise HotbedError("bad_workspace", f"The workspace's real path {real!r} is not UTF-8. Rename it.")
    return real


class SessionRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._sessions, self._control, self._turns = daemon.sessions, daemon.control, daemon.turns
        self._worktrees, self._database = daemon.worktrees, daemon.database

    def table(self) -> list[Route]:
        return [
            post(
                f"{SESSION}/prewarm", self.prewarm, "Prime a runner", scope="run", body=api.Caller, status=202
            ),
            post(
                f"{SESSION}/fork", self.fork, "Fork a session", scope="run", body=api.ForkSession, status=201
            ),
            post(f"{SESSION}/verify", self.verify, "Check or repair a log", body=api.VerifySession),
            get(
                f"{SESSION}/history",
                self.history,
                "Read a session's messages",
                scope="read",
                query=api.HistoryQuery,
            ),
            get(f"{SESSION}/todos", self.todos, "Show the agent's to-do list", scope="read"),
            get(SESSION, self.show, "Show a session", scope="read"),
            patch(SESSION, self.change, "Change what a session keeps", scope="run", body=api.ChangeSession),
            delete(SESSION, self.remove, "Remove a session", scope="run"),
            post(
                "/v1/sessions", self.create, "Create a session", scope="run", body=api.NewSession, status=201
            ),
            get("/v1/sessions", self.page, "List or search sessions", scope="read", query=api.SessionsQuery),
            post("/v1/trust", self.trust, "Trust a folder's config", body=api.TrustFolder),
        ]

    async def create(self, request: web.Request) -> replies.SessionDetail:
        body = await read_body(request, api.NewSession)
        workspace = existing_folder(body.workspace)
        if body.worktree:
            return self._described(await asyncio.shield(self._worktrees.create_session(workspace, body)))
        return self._described(await self._control.create(workspace, body))

    async def change(self, request: web.Request) -> replies.SessionDetail:
        body, session = await read_body(request, api.ChangeSession), await self._session(request)
        if body.seen:
            await session.mark_seen()
        if body.workspace is not None:
            await self._control.move(session, existing_folder(body.workspace))
        await self._control.configure(session, body, grant_of(request).ceiling)
        await self._control.change(
            session,
            SessionSettings(
                body.model,
                body.max_permission_mode,
                plan=body.plan,
                title=body.title and title_from(body.title.strip()),
            ),
        )
        return self._described(session)

    async def prewarm(self, request: web.Request) -> replies.Prewarmed:
        body, session = await read_body(request, api.Caller), await self._session(request)
        return replies.Prewarmed(session.id, await self._control.prewarm(session, body))

    async def page(self, request: web.Request) -> replies.SessionPage:
        query = read_query(request, api.SessionsQuery)
        chosen = SessionFilter(query.workspace, grant_of(request).folders(), query.agent, query.metadata)
        if query.q.strip():
            found, cursor = await self._sessions.found(query.q, chosen, query.cursor, query.limit)
            matches = [
                msgspec.structs.replace(summary_of(row, self._turns), snippet=text) for row, text in found
            ]
            return replies.SessionPage(matches, cursor)
        rows, cursor = self._sessions.page(chosen, query.cursor, query.limit)
        return replies.SessionPage([summary_of(row, self._turns) for row in rows], cursor)

    async def show(self, request: web.Request) -> replies.SessionDetail:
        session = await self._session(request)
        usage, last_ttft = summed(self._database.tallies(session.id)), self._turns.last_ttft(session)
        return msgspec.structs.replace(
            self._described(session), last_ttft=last_ttft, usage=usage, cost_usd=usage["cost_usd"]
        )

    async def history(self, request: web.Request) -> replies.HistoryPage:
        query, session = read_query(request, api.HistoryQuery), await self._session(request)
        page = await self._sessions.history(session, query)
        if grant_of(request).has("run"):
            await session.mark_seen()
        return page

    async def todos(self, request: web.Request) -> replies.SessionTodos:
        return replies.SessionTodos(list(await (await self._session(request)).stored.todos()))

    async def fork(self, request: web.Request) -> replies.SessionDetail:
        body, source = await read_body(request, api.ForkSession), await self._session(request)
        return self._described(await self._control.fork(source, body.session_id, body.before))

    async def verify(self, request: web.Request) -> verify.Report:
        body, session = await read_body(request, api.VerifySession), await self._session(request)
        return await self._control.verify(session, repair=body.repair)

    async def remove(self, request: web.Request) -> replies.SessionRemoved:
        session = await self._session(request)
        await asyncio.shield(self._worktrees.before_removing(session))
        await self._control.remove(session)
        return replies.SessionRemoved(session.id, removed=True)

    async def trust(self, request: web.Request) -> replies.FolderTrust:
        body = await read_body(request, api.TrustFolder)
        workspace = existing_folder(body.workspace)
        await asyncio.shield(self._control.set_trust(workspace, body.digest))
        return replies.FolderTrust(workspace, trusted=body.digest is not None)

    def _described(self, session: LiveSession) -> replies.SessionDetail:
        active = [
            replies.ActiveTurn(turn.input_id, _state_of(turn), turn.row.aside)
            for turn in self._turns.of(session)
            if turn.row.state != StoredState.DONE
        ]
        summary = msgspec.structs.asdict(summary_of(session.stored.row, self._turns))
        return replies.SessionDetail(
            **summary,
            active_turns=active,
            caller_tools=session.stored.row.caller_tools,
            log=session.stored.journal.path,
        )

    async def _session(self, request: web.Request) -> LiveSession:
        return await self._sessions.get(request.match_info["session_id"])


def _state_of(turn: LiveTurn) -> Literal["queued", "running", "waiting"]:
    if turn.approvals.pending:
        return "waiting"
    return "queued" if turn.row.state == StoredState.QUEUED else "running"
