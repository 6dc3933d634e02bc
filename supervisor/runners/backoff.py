"""Spaces out restarts, so that a program that cannot start does not cause a storm."""

import time

_FIRST_S, _LONGEST_S = 0.05, 30.0
_FORGIVEN_AFTER_S = 2 * _LONGEST_S


class Backoff:
    def __init__(self) -> None:
        self.failures = 0
        self._last = 0.0

    def failed(self) -> float:
        """Returns how long to wait before the next start."""
        if time.monotonic() - self._last > _FORGIVEN_AFTER_S:
            self.failures = 0
        self._last = time.monotonic()
        self.failures += 1
        return self.remaining()

    def remaining(self) -> float:
        delay = min(_FIRST_S * 2.0 ** min(self.failures - 1, 16), _LONGEST_S) if self.failures else 0
        return max(0.0, self._last + delay - time.monotonic())

    def succeeded(self) -> None:
        self.failures = 0
