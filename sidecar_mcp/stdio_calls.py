"""Tool calls to a server on stdio, written and matched here while the SDK does everything else.

The SDK's tracing, queues and repeated validation take longer than a quick tool does.
"""

import asyncio
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from mcp.shared.exceptions import MCPError
from mcp_types import CONNECTION_CLOSED, ErrorData

from sidecar_mcp.requester import Requester

_FIRST_ID = 1 << 30  # the SDK counts its own from 1
_encode = msgspec.json.Encoder().encode
Json = dict[str, Any]


class _Pending(NamedTuple):
    response: asyncio.Future[Json]
    requester: Requester


class StdioCalls:
    def __init__(self, stdin: asyncio.WriteTransport) -> None:
        self._stdin, self._ids = stdin, itertools.count(_FIRST_ID)
        self._pending: dict[str, _Pending] = {}  # by id, which a server may send back as a string
        self._closed = False

    async def call(self, tool: str, arguments: Json, meta: Mapping[str, Any], requester: Requester) -> Json:
        """Returns the result as it was on the wire. Raises MCPError."""
        if self._closed or self._stdin.is_closing():
            raise MCPError(code=CONNECTION_CLOSED, message="Connection closed")
        number, response = next(self._ids), asyncio.get_running_loop().create_future()
        params = {"name": tool, "arguments": arguments, "_meta": {**meta, "progressToken": number}}
        self._send(id=number, method="tools/call", params=params)
        self._pending[str(number)] = _Pending(response, requester)
        try:
            message = await response
        except asyncio.CancelledError:
            self._send(method="notifications/cancelled", params={"requestId": number, "reason": "cancelled"})
            raise
        finally:
            del self._pending[str(number)]
        if message.get("error") is not None:
            raise MCPError.from_error_data(ErrorData.model_validate(message["error"]))
        return msgspec.convert(message.get("result"), Json)

    def take(self, message: Any) -> bool:
        """False if the message is for the SDK."""
        match message:
            case {"method": "notifications/progress", "params": {"progressToken": token} as params}:
                if pending := self._pending.get(str(token)):
                    _report_progress(pending.requester, params)
            case {"id": number} if "method" not in message:
                if (pending := self._pending.get(str(number))) and not pending.response.done():
                    pending.response.set_result(message)
            case _:
                return False
        return pending is not None

    def close(self) -> None:
        self._closed = True
        for pending in self._pending.values():
            if not pending.response.done():
                pending.response.set_result(
                    {"error": {"code": CONNECTION_CLOSED, "message": "Connection closed"}}
                )

    def _send(self, **message: object) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(_encode({"jsonrpc": "2.0", **message}) + b"\n")


def _report_progress(requester: Requester, params: Mapping[str, Any]) -> None:
    match params.get("progress"), params.get("total"), params.get("message"):
        case (int() | float() as done, int() | float() | None as total, str() | None as message):
            requester.progress(done, total, message)
