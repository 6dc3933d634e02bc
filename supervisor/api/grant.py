"""What the sender of a request may do and see. The Unix socket and the daemon's own token allow everything."""

from aiohttp import web

from hotbed.errors import HotbedError
from hotbed.policy.ceiling import covers, includes, require_workspace
from hotbed.protocol.access import Scope, TokenInfo
from hotbed.settings.ceiling import Ceiling
from supervisor.sessions.repository import no_such_session
from supervisor.state import DaemonState
from supervisor.turns.request import StoredRequest
from supervisor.turns.turn import LiveTurn


class Grant:
    """The owner's."""

    token = TokenInfo("", ("admin",), None, "")
    ceiling: Ceiling | None = None

    def has(self, scope: Scope) -> bool:
        scopes = self.token.scopes
        return scope in scopes or "admin" in scopes or (scope == "read" and "run" in scopes)

    def sees(self, workspace: str) -> bool:
        return True

    def folders(self) -> list[str] | None:
        """Those in and below which it sees sessions, or None for all."""
        return None

    async def require_session(self, session_id: str, *, to_change: bool = False) -> None:
        """Raises HotbedError."""

    def require_turn(self, turn: LiveTurn) -> None:
        """Before it answers anything of that turn's. Raises HotbedError."""


class TokenGrant(Grant):
    def __init__(self, token: TokenInfo, daemon: DaemonState) -> None:
        self.token, self.ceiling, self._daemon = token, token.ceiling, daemon
        self._worktrees = daemon.worktrees.worktrees

    def sees(self, workspace: str) -> bool:
        return self.ceiling is None or includes(self.ceiling, self._worktrees.folder_of(workspace))

    def folders(self) -> list[str] | None:
        if self.ceiling is None:
            return None
        return [*self.ceiling.folders, *filter(self.sees, self._worktrees.origins)]

    async def require_session(self, session_id: str, *, to_change: bool = False) -> None:
        """One outside its folders does not exist."""
        if self.ceiling:
            workspace = (await self._daemon.sessions.get(session_id)).stored.row.workspace
            if not self.sees(workspace):
                raise no_such_session(session_id)
            if to_change:
                require_workspace(self.ceiling, workspace)

    def require_turn(self, turn: LiveTurn) -> None:
        if self.ceiling and not covers(self.ceiling, self._ceiling_of(turn)):
            raise HotbedError("forbidden", "That turn may do more than this token, which cannot answer it.")

    def _ceiling_of(self, turn: LiveTurn) -> Ceiling | None:
        if turn.resolved:
            return turn.resolved.profile.ceiling
        stored = self._daemon.database.turn(turn.session.id, turn.input_id)
        return StoredRequest.from_row(stored).ceiling if stored else None


OWNER = Grant()
GRANT = web.RequestKey("grant", Grant)


def grant_of(request: web.BaseRequest) -> Grant:
    return request[GRANT]
