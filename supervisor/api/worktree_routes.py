"""Listing, merging and discarding the sessions' worktrees."""

import asyncio
import re

from aiohttp import web

from hotbed.errors import HotbedError
from hotbed.protocol.api import SESSION_ID, SESSION_ID_RULE
from hotbed.protocol.worktrees import WorktreeClosed, WorktreeList
from supervisor.access.allowed import require_repository
from supervisor.api.grant import grant_of
from supervisor.api.route import Route, delete, get, post
from supervisor.api.session_routes import SESSION
from supervisor.state import DaemonState


class WorktreeRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._control = daemon.worktrees

    def table(self) -> list[Route]:
        return [
            post(
                f"{SESSION}/worktree/merge",
                self.merge,
                "Merge a session's worktree, and remove it",
                scope="run",
            ),
            delete(
                f"{SESSION}/worktree", self.discard, "Remove a session's worktree with its work", scope="run"
            ),
            get("/v1/worktrees", self.all, "List the sessions' worktrees", scope="read"),
        ]

    async def all(self, request: web.Request) -> WorktreeList:
        sees = grant_of(request).sees
        return WorktreeList([each for each in self._control.worktrees.all() if sees(each.workspace)])

    async def merge(self, request: web.Request) -> WorktreeClosed:
        return await self._close(request, merge=True)

    async def discard(self, request: web.Request) -> WorktreeClosed:
        return await self._close(request, merge=False)

    async def _close(self, request: web.Request, *, merge: bool) -> WorktreeClosed:
        session_id, ceiling = _session_id(request), grant_of(request).ceiling
        if ceiling and (worktree := self._control.worktrees.of(session_id)):
            require_repository(ceiling, worktree.original_workspace)
        return await asyncio.shield(self._control.close(session_id, merge=merge, ceiling=ceiling))


def _session_id(request: web.Request) -> str:
    """It is not looked up: a crash may have left a worktree whose session was never stored."""
    if not re.fullmatch(SESSION_ID, session_id := request.match_info["session_id"]):
        raise HotbedError("worktree_not_found", f"There is no such worktree: {SESSION_ID_RULE}.")
    return session_id
