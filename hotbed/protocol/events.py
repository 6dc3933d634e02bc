"""The event object that clients see. docs/api.md lists the types and their payloads."""

from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

Payload = dict[str, Any]

TERMINAL = frozenset({"run_completed", "run_failed"})
MODEL_OUTPUT = frozenset({"output_delta", "thinking_delta", "tool_call_streaming"})


class Event(Struct, gc=False):
    session_id: str
    input_id: str
    sequence: int
    event_type: str
    timestamp: str
    payload: Payload


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
