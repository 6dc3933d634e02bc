"""What every request passes through: it is authenticated first, and any error becomes a reply."""

from aiohttp import web

from supervisor.api.authentication import Authenticate
from supervisor.api.grant import GRANT, OWNER, TokenGrant
from supervisor.api.replies import Handler, explain
from supervisor.state import DaemonState


def guarded(handler: Handler, authenticate: Authenticate, daemon: DaemonState) -> Handler:
    async def guard(request: web.BaseRequest) -> web.StreamResponse:
        try:
            if (token := authenticate(request)) is None:
                request[GRANT] = OWNER
                return await handler(request)
            request[GRANT] = TokenGrant(token, daemon)
            with daemon.tokens.in_use(token, lambda: _hang_up(request)):
                return await handler(request)
        except Exception as error:
            return explain(request, error)

    return guard


def _hang_up(request: web.BaseRequest) -> None:
    """Without sending what waits for a slow reader. A token that revokes itself gets its reply."""
    if request.transport is not None and request.method != "DELETE":
        request.transport.abort()
