"""How long a server asks its client to wait, in the headers or in the error itself."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from datetime import datetime

_UNITS = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hou": 3600}
_PART = r"(\d{1,9}(?:\.\d+)?) ?(milliseconds?|ms|seconds?|secs?|s|minutes?|mins?|m|hours?|h)(?![a-z])"
_IN_WORDS = rf"(?:(?:again|retry|resets?|available) (?:in|after)|wait(?: for)?) (?:about |~)?((?:{_PART} ?)+)"
_RETRY_INFO = rf"retry_?delay\W+({_PART})"  # Google's, which is the more exact where both are given
_IN_A_FIELD = r"""retry_?(?:after(?:_seconds)?|delay\W+seconds)['"\\]*: ?['"\\]*(\d{1,9}(?:\.\d+)?)"""
_EPOCH_S, _EPOCH_MS = 1e9, 1e12  # a larger number is a point in time


def delay_in_headers(headers: Mapping[bytes, bytes]) -> float | None:
    for name, unit in ((b"retry-after-ms", 0.001), (b"retry-after", 1.0)):
        if (count := _number(headers.get(name, b""))) is not None:
            return max(count * unit, 0.0)
    if b"retry-after" not in headers:
        return None
    from email.utils import parsedate_to_datetime

    try:
        return _until(parsedate_to_datetime(headers[b"retry-after"].decode()).timestamp())
    except (ValueError, OverflowError):
        return None


def delay_in_error(error: str) -> float | None:
    error = error.lower()
    if found := re.search(_RETRY_INFO, error) or re.search(_IN_WORDS, error):
        return _duration(found[1])
    return float(found[1]) if (found := re.search(_IN_A_FIELD, error)) else None


def delay_until_reset(headers: Mapping[bytes, bytes]) -> float | None:
    """Until every limit that is used up has been reset."""
    return max(_resets(headers), default=None)


def _resets(headers: Mapping[bytes, bytes]) -> Iterator[float]:
    for name, value in headers.items():
        if re.search(rb"rate-?limit.*reset", name):
            remaining = _number(headers.get(name.replace(b"reset", b"remaining"), b""))
            if not remaining and (seconds := _reset(value)) is not None:
                yield seconds


def _reset(value: bytes) -> float | None:
    if (count := _number(value)) is not None:
        if count > _EPOCH_S:
            return _until(count / 1000 if count > _EPOCH_MS else count)
        return max(count, 0.0)
    text = value.decode(errors="replace")
    try:
        return _until(datetime.fromisoformat(text).timestamp())
    except (ValueError, OverflowError):
        return _duration(text)


def _duration(text: str) -> float | None:
    """Such as "1m30.5s" or "20 seconds"."""
    parts = [float(count) * _UNITS[unit[:3]] for count, unit in re.findall(_PART, text)]
    return sum(parts) if parts else None


def _number(value: bytes) -> float | None:
    try:
        count = float(value)
    except ValueError:
        return None
    return count if math.isfinite(count) else None


def _until(moment: float) -> float:
    return max(moment - time.time(), 0.0)
