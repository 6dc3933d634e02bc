"""Issuing, listing and revoking tokens."""

import asyncio

from aiohttp import web

from hotbed.protocol.access import IssuedToken, NewToken, TokenInfo, TokenList
from supervisor.api.grant import grant_of
from supervisor.api.replies import read_body
from supervisor.api.route import Route, delete, get, post
from supervisor.state import DaemonState


class TokenRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._tokens = daemon.tokens

    def table(self) -> list[Route]:
        return [
            get("/v1/token", self.own, "Show what this token allows", scope="any"),
            get("/v1/tokens", self.listing, "List tokens"),
            post("/v1/tokens", self.issue, "Issue a token", body=NewToken, status=201),
            delete("/v1/tokens/{name}", self.revoke, "Revoke a token"),
        ]

    async def own(self, request: web.Request) -> TokenInfo:
        return grant_of(request).token

    async def listing(self, _: web.Request) -> TokenList:
        return TokenList(self._tokens.all())

    async def issue(self, request: web.Request) -> IssuedToken:
        return await self._tokens.issue(await read_body(request, NewToken))

    async def revoke(self, request: web.Request) -> TokenInfo:
        return await asyncio.shield(self._tokens.revoke(request.match_info["name"]))
