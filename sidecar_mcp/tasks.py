"""What the supervisor's routes ask of the sidecar."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

import msgspec

from hotbed.protocol.sidecar import LIST_TIMEOUT_S, ListResources, ResourcesListed, RunTask
from sidecar_mcp.connection import SourceError
from sidecar_mcp.context import SidecarContext
from sidecar_mcp.oauth import log_in
from sidecar_mcp.requester import Requester
from sidecar_mcp.server import Server, invalidate

if TYPE_CHECKING:
    from sidecar_mcp.composio import ComposioConnection

Show = Callable[[str], Awaitable[None]]


class Tasks:
    def __init__(self, servers: Mapping[str, Server], context: SidecarContext) -> None:
        self._servers, self._context = servers, context
        self._consents: dict[tuple[str, str], asyncio.Task[None]] = {}

    async def run(self, request: RunTask) -> dict[str, Any]:
        server = self._servers[request.key]
        match request.task:
            case "login" | "connect":
                return await self._seek_consent(server, request)
            case "accounts":
                with server.in_use():
                    return {"accounts": await (await _composio(server)).accounts()}
            case "prompts":
                return {"prompts": await server.prompts()}
            case "resources":
                nobody = Requester(None, 0, lambda _: None)
                nobody.finish(answered=True)
                listed = await server.answer(ListResources(request.key, LIST_TIMEOUT_S), nobody)
                return {"resources": listed.resources if isinstance(listed, ResourcesListed) else ()}
            case "disconnect":
                await self._change(server, request, None)
            case "finish":
                if (consent := self._consents.get((request.key, request.argument))) is None:
                    raise SourceError("no login or connection is under way")
                await asyncio.wait([consent])
                if consent.cancelled():
                    raise SourceError("a newer attempt has taken over")
                consent.result()
        await server.check()
        return {"server": msgspec.to_builtins(server.health())}

    async def _seek_consent(self, server: Server, request: RunTask) -> dict[str, Any]:
        """Returns the address to visit. The rest goes on, even if the command that asked is stopped."""
        url: asyncio.Future[str] = asyncio.get_running_loop().create_future()

        async def show(address: str) -> None:
            url.set_result(address)

        if earlier := self._consents.get(name := (request.key, request.argument)):
            earlier.cancel()
        consent = self._consents[name] = self._context.start(self._change(server, request, show))
        either: list[asyncio.Future[Any]] = [url, consent]
        await asyncio.wait(either, return_when="FIRST_COMPLETED")
        return {"url": url.result() if url.done() else None}

    async def _change(self, server: Server, request: RunTask, show: Show | None) -> None:
        """One that fails may have been half done, so the catalogues go either way."""
        with server.in_use():
            try:
                if show is None:
                    await (await _composio(server)).disconnect(request.argument)
                elif request.task == "connect":
                    await (await _composio(server)).connect(request.argument, show)
                else:
                    await log_in(server.source.address, self._context, show)
            finally:
                self._invalidate_everywhere(server.source.fingerprint)

    def _invalidate_everywhere(self, fingerprint: str) -> None:
        known = {key for key, server in self._servers.items() if server.source.fingerprint == fingerprint}
        for key in known:
            self._servers[key].invalidate()
        for key in set(self._context.cache.keys_of(fingerprint)) - known:
            invalidate(key, self._context)


async def _composio(server: Server) -> "ComposioConnection":
    return cast("ComposioConnection", await server.connector.connection())
