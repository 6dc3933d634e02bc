"""Changes a server's results before the SDK reads them.

The SDK's middleware could do that too, but having any makes each call a twentieth slower.
"""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from anyio.abc import ObjectReceiveStream
from mcp.shared.message import SessionMessage
from mcp_types import INTERNAL_ERROR, ErrorData, JSONRPCError, JSONRPCResponse

from sidecar_mcp.connection import SourceError

Mend = Callable[[dict[str, Any]], dict[str, Any]]  # a SourceError fails the request


@contextlib.asynccontextmanager
async def with_mended_results(transport: Any, mend: Mend) -> AsyncIterator[tuple[Any, Any]]:
    async with transport as (incoming, outgoing):
        yield _MendedStream(incoming, mend), outgoing


class _MendedStream(ObjectReceiveStream[SessionMessage | Exception]):
    def __init__(self, incoming: Any, mend: Mend) -> None:
        self._incoming, self._mend = incoming, mend

    @property
    def last_context(self) -> object:
        """The SDK answers a server's request in the context of the call that it came with."""
        return getattr(self._incoming, "last_context", None)

    async def receive(self) -> SessionMessage | Exception:
        item: SessionMessage | Exception = await self._incoming.receive()
        if isinstance(item, SessionMessage) and isinstance(response := item.message, JSONRPCResponse):
            try:
                response.result = self._mend(response.result)
            except SourceError as error:
                failure = ErrorData(code=INTERNAL_ERROR, message=str(error))
                item.message = JSONRPCError(jsonrpc="2.0", id=response.id, error=failure)
        return item

    async def aclose(self) -> None:
        await self._incoming.aclose()
