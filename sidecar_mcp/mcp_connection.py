"""One connection to an MCP server, on whichever revision of the protocol that speaks."""

import asyncio
import contextlib
import time
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
import msgspec
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import MCPError, SessionNotFoundError
from mcp_types import (
    CONNECTION_CLOSED,
    INTERNAL_ERROR,
    PARSE_ERROR,
    CallToolResult,
    Implementation,
    PromptListChangedNotification,
    ToolListChangedNotification,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

import hotbed
from cache.durable import make_folders
from hotbed.protocol.records import Text
from hotbed.protocol.sidecar import (
    GetPrompt,
    Invoke,
    ListResources,
    ReadResource,
    ResourcesListed,
    Returned,
    ServerRequest,
    SidecarAnswer,
    Unavailable,
)
from hotbed.protocol.tool_spec import PromptSpec, ToolCatalogue, ToolSpec
from sidecar_mcp import private_folder
from sidecar_mcp.connection import NotSent, SourceConnection, SourceError
from sidecar_mcp.definitions import PAGES_LIMIT, specs_of
from sidecar_mcp.listings import list_prompts, list_resources
from sidecar_mcp.mended_results import with_mended_results
from sidecar_mcp.remote import HttpExchange, current_exchange, http_transport
from sidecar_mcp.requester import Requester
from sidecar_mcp.results import prompt_result, resource_result, tool_result
from sidecar_mcp.server_requests import ask_for_visits, elicit, list_roots
from sidecar_mcp.stdio import ServerProcess

_SLOW_PROBE_S = 5.0  # a server that ignores the probe costs the SDK's whole timeout
_RELISTEN_S = 5.0
_PROMPTS_S = 5.0
_INSTRUCTIONS_CHARACTERS = 8_000
_LIST_CHANGED = (ToolListChangedNotification, PromptListChangedNotification)
_NEVER_RAN = (SessionNotFoundError, httpx2.ConnectError, httpx2.ConnectTimeout)


class McpConnection(SourceConnection):
    _process: ServerProcess | None = None
    _listed: tuple[ToolSpec, ...] = ()  # on the pages so far

    async def run(self) -> None:
        current_exchange.set(HttpExchange())
        try:
            await self._negotiate()
        except Exception as error:
            raise self._failure(SourceError, error) from None

    async def catalogue(self) -> ToolCatalogue:
        current_exchange.set(HttpExchange())
        try:
            tools = await self._list_tools()
        except Exception as error:
            raise await self._loss(error) or self._failure(SourceError, error) from None
        instructions = (self._client.instructions or "").strip()[:_INSTRUCTIONS_CHARACTERS]
        if self.source.address.folder.private:
            instructions = f"{private_folder.ADVICE}\n{instructions}".strip()
        has_resources = self._client.server_capabilities.resources is not None
        return ToolCatalogue(tools, instructions, await self._list_prompts(), has_resources)

    async def answer(self, request: ServerRequest, requester: Requester) -> SidecarAnswer:
        current_exchange.set(HttpExchange())
        try:
            match request:
                case Invoke():
                    return tool_result(await self._call(request, requester))
                case ListResources():
                    return ResourcesListed(await list_resources(self._client))
                case ReadResource():
                    return resource_result(await self._client.read_resource(request.uri))
                case GetPrompt():
                    return prompt_result(await self._client.get_prompt(request.name, request.arguments))
        except Exception as error:
            if loss := await self._loss(error):
                raise loss from None
            if isinstance(error, OAuthError):  # the connection is as good as before
                return Unavailable(self._explain(error))
            if not isinstance(error, MCPError) or error.code in (INTERNAL_ERROR, PARSE_ERROR):
                raise self._failure(SourceError, error) from None
            advice = await ask_for_visits(error, requester)
            return Returned(
                (Text(f"The server refused the call: {self._explain(error)}{advice}"),), failed=True
            )

    async def _list_tools(self) -> tuple[ToolSpec, ...]:
        self._listed = ()
        if self._client.server_capabilities.tools is None:
            return ()
        cursor = None
        for _ in range(PAGES_LIMIT):
            if not (cursor := (await self._client.list_tools(cursor=cursor)).next_cursor):
                return tuple(sorted(self._listed, key=lambda spec: spec.name))
        raise SourceError(f"its list of tools goes on past {PAGES_LIMIT} pages")

    async def _list_prompts(self) -> tuple[PromptSpec, ...]:
        """Its tools are worth having without them."""
        try:
            async with asyncio.timeout(_PROMPTS_S):
                return await list_prompts(self._client)
        except Exception as error:
            self.context.log("mcp_prompts_skipped", self.source.rules.name, self._explain(error))
            return ()

    async def _call(self, request: Invoke, requester: Requester) -> CallToolResult:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            requester.progress(progress, total, message)

        arguments = msgspec.json.decode(request.arguments)
        if self.source.address.folder.private:
            arguments = private_folder.anchored(arguments, self.source.workspace)
        return await self._client.call_tool(request.tool, arguments, progress_callback=on_progress)

    async def _loss(self, error: Exception) -> SourceError | None:
        """If the error means that the connection is of no more use, drops it and returns what to raise."""
        never_ran = any(isinstance(found, _NEVER_RAN) for found in (error, error.__cause__))
        failure = self._failure(NotSent, error)  # before a ping replaces the HTTP status
        if never_ran or isinstance(error.__cause__, AuthorizationRequiredError) or await self._is_forgotten():
            self.drop()
            return failure
        if isinstance(error, MCPError) and error.code == CONNECTION_CLOSED:
            self.drop()
            return self._failure(SourceError, error)
        return None

    async def _is_forgotten(self) -> bool:
        """Many servers answer a session that they do not know with 400, as they do a bad request, and not 404."""
        exchange = current_exchange.get()
        if exchange.status != 400 or exchange.accepted or self.protocol in MODERN_PROTOCOL_VERSIONS:
            return False
        try:
            await self._client.session.send_ping()
        except Exception:
            return exchange.status == 400
        return False

    async def _negotiate(self) -> None:
        """An older server may exit on `server/discover`. It is started again with `initialize`, and remembered."""
        self._marker = Path(self.context.home.mcp, "legacy", self.source.fingerprint)
        legacy = self._marker.exists() or self.source.address.transport == "sse"
        try:
            await self._session(legacy=legacy)
        except Exception:
            self._marker.unlink(missing_ok=True)
            if self.opened.done() or self._process is None or not (legacy or self._process.died):
                raise
            await self._session(legacy=not legacy)

    async def _session(self, *, legacy: bool) -> None:
        began = time.monotonic()
        self._client = client = Client(
            with_mended_results(self._transport(), self._made_acceptable),
            mode="legacy" if legacy else "auto",
            client_info=Implementation(name="hotbed", version=hotbed.__version__),
            message_handler=self._on_message,
            elicitation_callback=partial(elicit, self.requesters),
            list_roots_callback=partial(list_roots, self.source) if self.source.address.roots else None,
            validate_tool_results=False,  # the call has run, so its result is worth having in any shape
            cache=None,
        )
        async with client, asyncio.TaskGroup() as tasks:
            self.protocol, self.pid = client.protocol_version, self._process.pid if self._process else None
            modern, offers = self.protocol in MODERN_PROTOCOL_VERSIONS, client.server_capabilities
            if self._process and not modern and (legacy or time.monotonic() - began > _SLOW_PROBE_S):
                with contextlib.suppress(OSError):
                    make_folders(self._marker.parent)
                    self._marker.touch()
            listening = None
            if modern and any(kind and kind.list_changed for kind in (offers.tools, offers.prompts)):
                listening = tasks.create_task(self._listen(subscribed := asyncio.Event()))
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(subscribed.wait(), _RELISTEN_S)
            await self.hold_open()
            if listening:
                listening.cancel()

    def _transport(self) -> Any:
        if self.source.address.transport != "stdio":
            return http_transport(self.source.address, self.context)
        self._process = process = ServerProcess(
            self.source, self.context, lambda: self._on_process_end(process)
        )
        return process.transport()

    def _on_process_end(self, process: ServerProcess) -> None:
        if process is self._process and self.opened.done():
            self.drop()

    async def _listen(self, subscribed: asyncio.Event) -> None:
        """On the current revision, notices come only to those who subscribe."""
        while True:
            with contextlib.suppress(Exception):
                async with self._client.listen(tools_list_changed=True, prompts_list_changed=True) as notices:
                    subscribed.set()
                    self.verified = False
                    async for _ in notices:
                        self.on_list_changed()
            subscribed.set()
            self.verified = False  # the server may have been replaced
            await asyncio.sleep(_RELISTEN_S)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, _LIST_CHANGED) and self.protocol not in MODERN_PROTOCOL_VERSIONS:
            self.on_list_changed()

    def _made_acceptable(self, result: dict[str, Any]) -> dict[str, Any]:
        """For answers that are of use, but that the SDK would refuse."""
        if "structuredContent" in result:
            return {"content": []} | result
        if "content" not in result and isinstance(result.get("tools"), list):
            return self._take_listing(result)
        return result

    def _take_listing(self, result: dict[str, Any]) -> dict[str, Any]:
        """The SDK refuses a whole list for one bad tool, so it is shown only what it needs to make calls."""
        name = self.source.rules.name
        specs = specs_of(result["tools"], lambda problem: self.context.log("mcp_tool_skipped", name, problem))
        self._listed += specs
        plain = b'{"type":"object"}'
        tools = [
            {"name": spec.name, "inputSchema": msgspec.json.decode(spec.schema if spec.portable else plain)}
            for spec in specs
        ]
        return result | {"tools": tools}

    def _failure(self, kind: type[SourceError], error: BaseException) -> SourceError:
        failure = kind(self._explain(error))
        failure.needs_login = _login_needed(error) is not None
        return failure

    def _explain(self, error: BaseException) -> str:
        if needed := _login_needed(error):
            login = f"Run `hotbed mcp login {self.source.rules.name}`"
            if not (needed.challenge and needed.challenge.insufficient_scope):
                return f"it needs a login. {login}"
            self.context.challenges[self.source.address.url] = needed.challenge
            return self.context.redact(f"it needs the scopes {' '.join(needed.challenge.scopes)}. {login}")
        if self._process and self._process.died:
            return self._process.exit_message()
        status = current_exchange.get().status
        return self.context.explain(error) + (f" (HTTP {status})" if status >= 400 else "")


def _login_needed(error: BaseException) -> AuthorizationRequiredError | None:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return next(
        (each for each in (error, error.__cause__) if isinstance(each, AuthorizationRequiredError)), None
    )
