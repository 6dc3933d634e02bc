"""A call's result is in the log once, in its record. The event that follows is logged with null in its place."""

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from hotbed.protocol.records import StoredEvent, ToolResult, text_of

RESULT_START = b'{"type":"result"'
_NULL = Raw(b"null")
_LOST = "(This result is no longer in the log.)"
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_result = msgspec.json.Decoder(ToolResult).decode
_encode = msgspec.json.Encoder().encode


def without_result(event: StoredEvent, record: bytes) -> StoredEvent | None:
    """None unless that `tool_call` event repeats the record."""
    fields, shared = _decode_fields(event.payload), _shared_fields(_decode_result(record))
    if any(fields.get(name) != value for name, value in shared.items()):
        return None
    return replace(event, payload=Raw(_encode(fields | dict.fromkeys(shared.keys() - {"call_id"}, _NULL))))


def with_result(event: StoredEvent, record: bytes | None) -> StoredEvent:
    """As it was published. A repair may have lost the record."""
    fields = _decode_fields(event.payload)
    shared = _shared_fields(_decode_result(record)) if record else {}
    if shared.get("call_id") != fields["call_id"]:
        shared = {"result": Raw(_encode(_LOST))}
    return replace(event, payload=Raw(_encode(fields | shared)))


def _shared_fields(result: ToolResult) -> dict[str, Raw]:
    values = {"call_id": result.call_id, "result": text_of(result.content), "diff": result.diff}
    return {name: Raw(_encode(value)) for name, value in values.items() if value is not None}
