"""A session's worktree from start to end: the session begins in it, and moves back when it goes."""

import asyncio
import os

from msgspec.structs import replace

from hotbed.errors import HotbedError
from hotbed.protocol import api
from hotbed.protocol.worktrees import Worktree, WorktreeClosed
from hotbed.settings.ceiling import Ceiling
from supervisor.session_control import SessionControl
from supervisor.sessions.repository import Sessions, new_id
from supervisor.sessions.session import LiveSession
from supervisor.store.session_filter import SessionFilter
from supervisor.worktrees.repository import Worktrees


class WorktreeControl:
    """Every method may raise HotbedError. Shield them from cancellation."""

    def __init__(self, worktrees: Worktrees, sessions: Sessions, control: SessionControl) -> None:
        self.worktrees, self._sessions, self._control = worktrees, sessions, control

    async def create_session(self, workspace: str, body: api.NewSession) -> LiveSession:
        session_id = body.session_id or new_id()
        async with self.worktrees.lock:
            left = self.worktrees.of(session_id)
            try:
                self._sessions.require_free(session_id)
            except HotbedError as error:  # a client would go on with it, in the user's own files
                raise (
                    error if left else HotbedError("bad_request", f"{error.message} It has no worktree.")
                ) from None
            if left:
                await self._remove_if_unused(left)
            worktree = await self.worktrees.create(session_id, workspace)
            try:
                return await self._control.create(worktree.workspace, replace(body, session_id=session_id))
            except HotbedError:
                await self.worktrees.remove(worktree)
                raise

    async def close(self, session_id: str, *, merge: bool, ceiling: Ceiling | None = None) -> WorktreeClosed:
        """Forks of the session move back with it."""
        async with self.worktrees.lock:
            if not (worktree := self.worktrees.of(session_id)):
                raise HotbedError("worktree_not_found", f"The session {session_id} has no worktree.")
            sessions, merged = await self._idle_sessions_in(worktree), []
            if merge:
                titles = (
                    session.stored.row.title for session in sessions if session.id == worktree.session_id
                )
                merged = await self.worktrees.merge(
                    worktree, next(titles, "") or f"Work of session {session_id}", ceiling
                )
            else:  # or an undo would apply them to the user's own files
                await self._control.forget_changes(worktree.workspace)
            await asyncio.to_thread(os.makedirs, worktree.original_workspace, exist_ok=True)
            for session in sessions:
                await self._control.move(session, worktree.original_workspace)
            await self.worktrees.remove(worktree, keep_unmerged_branch=merge)
        return WorktreeClosed(worktree.original_workspace, merged)

    async def before_removing(self, session: LiveSession) -> None:
        if worktree := self.worktrees.of(session.id):
            await self._require_no_work(worktree)
            await self.close(session.id, merge=False)

    async def _remove_if_unused(self, worktree: Worktree) -> None:
        await self._require_no_work(worktree)
        await self.worktrees.remove(worktree)

    async def _require_no_work(self, worktree: Worktree) -> None:
        if await self.worktrees.has_work(worktree):
            advice = f"Run `hotbed worktree merge {worktree.session_id}` first, or `discard`."
            raise HotbedError("unmerged_work", f"The worktree {worktree.path} has unmerged work. {advice}")

    async def _idle_sessions_in(self, worktree: Worktree) -> list[LiveSession]:
        rows, _ = self._sessions.page(SessionFilter(worktree.workspace), None, 1000)
        sessions = [await self._sessions.get(row.session_id) for row in rows]
        for session in sessions:
            await self._control.stop_writers(session)
        return sessions
