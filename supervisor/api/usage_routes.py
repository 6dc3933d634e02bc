"""What the sessions have spent."""

import asyncio
import os
import sqlite3

from aiohttp import web

from hotbed.errors import HotbedError
from hotbed.protocol.usage import UsageQuery, UsageReport
from supervisor.api.grant import grant_of
from supervisor.api.replies import read_query
from supervisor.api.route import Route, get
from supervisor.state import DaemonState
from supervisor.store.errors import storage_failure
from supervisor.store.session_filter import SessionFilter
from supervisor.store.usage_report import read_report


class UsageRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._database, self._sessions = daemon.database, daemon.sessions
        self._worktrees = daemon.worktrees.worktrees

    def table(self) -> list[Route]:
        return [get("/v1/usage", self.report, "Sum tokens and dollars", scope="read", query=UsageQuery)]

    async def report(self, request: web.Request) -> UsageReport:
        query, grant = read_query(request, UsageQuery), grant_of(request)
        filters = [SessionFilter(folders=grant.folders())]
        if query.workspace is not None:
            filters.append(SessionFilter(folders=self._with_worktrees(query.workspace)))
        if query.session_id is not None:
            await grant.require_session(query.session_id)
            await self._sessions.get(query.session_id)  # so that a mistyped id is not reported as free
        try:
            await self._database.save_charges()
        except sqlite3.Error as error:
            raise storage_failure(error, "") from None
        return await asyncio.to_thread(read_report, self._database.path, query, filters)

    def _with_worktrees(self, folder: str) -> list[str]:
        if not os.path.isabs(folder) or "\0" in folder:
            raise HotbedError("bad_request", f"The workspace must be an absolute path, not {folder!r}.")
        folder, worktrees = os.path.realpath(folder), self._worktrees
        below = folder.rstrip("/") + "/"
        return [
            folder,
            *(each for each in worktrees.origins if f"{worktrees.folder_of(each)}/".startswith(below)),
        ]
