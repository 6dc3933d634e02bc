"""JSON-RPC 2.0 as the Agent Client Protocol uses it, for both of its sides."""

from typing import Any

from msgspec import Struct

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND = -32700, -32600, -32601
INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603
AUTH_REQUIRED, NOT_FOUND, REQUEST_CANCELLED = -32000, -32002, -32800  # ACP's own


class Message(Struct, rename="camel"):
    pass


class RpcError(Message):
    code: int
    message: str
    data: Any = None


class Envelope(Message):
    jsonrpc: str
    id: int | str | None = None
    method: str = ""
    params: Any = None
    result: Any = None
    error: RpcError | None = None
