"""JSON-RPC 2.0 as the Agent Client Protocol uses it."""

from typing import Any

from msgspec import Struct

METHOD_NOT_FOUND = -32601
AUTH_REQUIRED = -32000  # ACP's own


class RpcMessage(Struct, rename="camel"):
    pass


class RpcError(RpcMessage):
    code: int
    message: str
    data: Any = None


class Envelope(RpcMessage):
    jsonrpc: str
    id: int | str | None = None
    method: str = ""
    params: Any = None
    result: Any = None
    error: RpcError | None = None
