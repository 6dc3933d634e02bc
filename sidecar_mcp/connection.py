"""What a server needs of a connection, whether to an MCP server or to Composio."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from hotbed.protocol.sidecar import ServerRequest, SidecarAnswer
from hotbed.protocol.tool_spec import ToolCatalogue
from hotbed.settings.network import client_context
from hotbed.settings.sources import Source, SourceAddress
from sidecar_mcp.context import SidecarContext
from sidecar_mcp.requester import Requester

MESSAGE_LIMIT = 32 << 20


class SourceError(Exception):
    """Something that a user should read."""

    needs_login = False


class NotSent(SourceError):
    """The server is known not to have acted on the request."""


class SourceConnection(ABC):
    def __init__(self, source: Source, context: SidecarContext, on_list_changed: Callable[[], None]) -> None:
        self.source, self.context, self.on_list_changed = source, context, on_list_changed
        self.protocol = ""
        self.pid: int | None = None
        self.verified = False  # its tools were listed, and it would have heard of a change since
        self.usable = True
        self.requesters: list[Requester] = []  # those that wait for an answer
        self.opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._released = asyncio.Event()

    def drop(self) -> None:
        """It takes no more calls, and closes after those that it has."""
        self.usable = False
        if not self.requesters:
            self._released.set()

    async def hold_open(self) -> None:
        self.opened.set_result(None)
        await self._released.wait()

    @abstractmethod
    async def run(self) -> None:
        """Connect, `hold_open`, and clean up, all in the one task that the SDKs require."""

    @abstractmethod
    async def catalogue(self) -> ToolCatalogue: ...

    @abstractmethod
    async def answer(self, request: ServerRequest, requester: Requester) -> SidecarAnswer:
        """Any exception but NotSent leaves the outcome unknown."""


def http_options(address: SourceAddress) -> dict[str, Any]:
    """The caller's proxy and certificates, and not those of the shell that started the daemon."""
    tls = client_context(address.ca_file, address.ca_dir)
    return {"verify": tls, "proxy": address.proxy or None, "trust_env": False}
