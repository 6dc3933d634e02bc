"""Finds a `[ttft]` record in a line of any log, Hotbed's or holaOS's."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

MARK = "[ttft]"
OURS = ("queue", "ts_runner_load", "bootstrap", "harness_load", "session_setup", "relay")
STAGES = (*OURS, "unattributed", "overhead", "model_ttft", "total_ttft")
_IN_MS = {name: f"{name}_ms" for name in (*OURS[1:5], "model_ttft", "total_ttft")}
_LONGEST_US = 10**13
_FIELD = re.compile(r'\b(\w++)=("(?:[^"\\]|\\.)*+"|[^\s"]*+)')
_DOLLARS = re.compile(r"[0-9]{1,12}(\.[0-9]{1,20})?")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_MESSAGE_KEYS = ("MESSAGE", "message", "msg", "log", "line", "event", "textPayload")
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class Sample(Struct, gc=False):
    """One turn. Times are microseconds, and a stage that was not measured is absent."""

    fields: dict[str, str]
    times: dict[str, int]
    setup: dict[str, int]
    number: int = 0  # its place among the turns read

    @property
    def warm_up(self) -> bool:
        return "warmup" in self.fields

    @property
    def failed(self) -> bool:
        return self.fields.get("exit", "0") not in ("0", "3", "130")

    @property
    def cost_usd(self) -> float | None:
        text = self.fields.get("cost_usd", "")
        return float(text) if _DOLLARS.fullmatch(text) else None

    def count(self, key: str) -> int | None:
        text = self.fields.get(key, "")
        return int(text) if text.isdecimal() and len(text) < 16 else None


def parse(line: str) -> Sample | None:
    """None for a line of other logging. Raises ValueError for a record that is cut or garbled."""
    if line.startswith("{"):
        line = _message_of(line)
    if "\x1b" in line:
        line = _COLOUR.sub("", line)
    record = line.partition(MARK)[2]
    # Splitting is twice as quick as the pattern, which only quotes need.
    pairs = _FIELD.findall(record) if '"' in record else [w.split("=", 1) for w in record.split() if "=" in w]
    if not pairs:
        return None
    fields = dict(pairs)
    if len(fields) != len(pairs) or "total_ttft_ms" not in fields:
        raise ValueError("not one whole record")
    try:
        setup = _listed(fields["setup"], _from_ms) if "setup" in fields else {}
        times = _times(fields)
    except OverflowError:
        raise ValueError("not a time") from None
    if times and not -_LONGEST_US < min(times.values()) <= max(times.values()) < _LONGEST_US:
        raise ValueError("not a time")
    return Sample(fields, times, setup)


def _message_of(line: str) -> str:
    """journald, Docker and log shippers wrap a line in JSON."""
    try:
        entry = _decode_object(line)
        message = next((entry[key] for key in _MESSAGE_KEYS if key in entry), "")
        # journald writes a message with control characters as an array of its bytes.
        return bytes(message).decode(errors="replace") if isinstance(message, list) else str(message)
    except (msgspec.DecodeError, RecursionError, TypeError, ValueError):
        return line


def _times(fields: dict[str, str]) -> dict[str, int]:
    if "stages_us" in fields:
        times = _listed(fields["stages_us"], int)
        if "unattributed" in times:
            times["total_ttft"] = sum(times.values())
    else:
        times = {}
    for name, key in _IN_MS.items():
        if name not in times and (text := fields.get(key, "n/a")) != "n/a":
            times[name] = _from_ms(text)
    if "total_ttft" in times and "model_ttft" in times:
        times["overhead"] = overhead = times["total_ttft"] - times["model_ttft"]
        if "unattributed" not in times:
            times["unattributed"] = overhead - sum(times.get(name, 0) for name in OURS)
    return times


def _from_ms(text: str) -> int:
    if not 0 <= (us := round(float(text) * 1000)) < _LONGEST_US:
        raise ValueError("not a time")
    return us


def _listed(text: str, convert: Callable[[str], int]) -> dict[str, int]:
    if text[:1] != "[" or text[-1] != "]":
        raise ValueError("a list is cut short")
    words = text[1:-1].replace("=", ",").split(",") if text != "[]" else []
    return dict(zip(words[::2], map(convert, words[1::2]), strict=True))
