"""An entry of the route table, which both the router and `/openapi.json` are built from."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Literal, get_args

from aiohttp import web
from msgspec import Struct

from hotbed.errors import HotbedError
from hotbed.protocol.access import Scope
from supervisor.api.grant import OWNER, Grant, grant_of
from supervisor.api.replies import reply


@dataclass(frozen=True)
class Route:
    """A handler returns its reply as a Struct, or else a response that it has made itself, such as a stream."""

    method: str
    path: str
    handler: Callable[[web.Request], Awaitable[Struct | web.StreamResponse]]
    summary: str
    _: KW_ONLY
    scope: Scope | Literal["any"] = "admin"  # that a token needs. Lists must filter by `grant_of(request)`
    body: type[Struct] | None = None
    query: type[Struct] | None = None
    status: int = 200  # of a success
    media_type: str = "application/json"  # of a success
    streams: bool = False  # a GET always answers with events, and a POST when the client accepts them

    @property
    def reply_type(self) -> type[Struct] | None:
        """From the handler's annotation, which the type checker holds it to."""
        returned = inspect.signature(self.handler).return_annotation
        return next((kind for kind in get_args(returned) or [returned] if issubclass(kind, Struct)), None)

    def definition(self) -> web.RouteDef:
        if self.method == "GET":
            return web.get(self.path, self._serve, allow_head=not self.streams)
        return web.route(self.method, self.path, self._serve)

    async def _authorize(self, grant: Grant, request: web.Request) -> None:
        if self.scope != "any" and not grant.has(self.scope):
            raise HotbedError(
                "forbidden", f"This token lacks the scope `{self.scope}`, which this route needs."
            )
        if "session_id" in request.match_info:
            await grant.require_session(request.match_info["session_id"], to_change=self.scope == "run")

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        if (grant := grant_of(request)) is not OWNER:
            await self._authorize(grant, request)
        result = await self.handler(request)
        return reply(result, self.status) if isinstance(result, Struct) else result


get, post, delete = partial(Route, "GET"), partial(Route, "POST"), partial(Route, "DELETE")
patch = partial(Route, "PATCH")
