"""A server's URL as a transport for the SDK."""

import contextlib
from collections.abc import AsyncIterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from hotbed.settings.sources import SourceAddress
from sidecar_mcp.connection import MESSAGE_LIMIT, http_options
from sidecar_mcp.context import SidecarContext
from sidecar_mcp.oauth import user_auth


@dataclass
class HttpExchange:
    accepted: bool = False  # some POST was
    status: int = 0  # of the last POST, which the SDK leaves out of its errors


# The SDK sends each message in the context of the task that made the request.
current_exchange: ContextVar[HttpExchange] = ContextVar("current_exchange")


@contextlib.asynccontextmanager
async def http_transport(address: SourceAddress, context: SidecarContext) -> AsyncIterator[Any]:
    def http_client(*_: object, **__: object) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=address.headers,
            auth=user_auth(address, context),
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [_note_status]},
            **http_options(address),
        )

    if address.transport == "sse":
        async with sse_client(
            address.url, httpx_client_factory=http_client, max_sse_event_size=MESSAGE_LIMIT
        ) as streams:
            yield streams
        return
    async with (
        http_client() as http,
        streamable_http_client(
            address.url, http_client=http, max_sse_event_size=MESSAGE_LIMIT, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


async def _note_status(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        exchange = current_exchange.get()
        exchange.status, exchange.accepted = response.status_code, exchange.accepted or response.is_success
