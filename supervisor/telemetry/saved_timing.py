"""The times of a turn's first token, on their way to the daemon that ends the turn and reports them."""

import contextlib
from typing import Any

import msgspec
from msgspec.structs import replace

from supervisor.telemetry.ttft import Timing


def saved_timing(timing: Timing, arm: str) -> dict[str, Any]:
    saved: dict[str, Any] = msgspec.to_builtins(replace(timing, arm=timing.arm or arm, steps=None))
    return saved


def restore_timing(timing: Timing, saved: dict[str, Any]) -> None:
    """Moments move along with the turn's arrival, since the monotonic clock may have started again."""
    with contextlib.suppress(msgspec.ValidationError):  # another version may keep other times
        earlier = msgspec.convert(saved, Timing)
        shift = timing.received_ns - earlier.received_ns
        if earlier.delivered_ns:
            earlier.delivered_ns += shift
        if earlier.harness and earlier.harness.output_ns:
            earlier.harness.output_ns += shift
        for name in set(Timing.__struct_fields__) - {"received_ns", "steps"}:
            setattr(timing, name, getattr(earlier, name))
