"""The first-event, idle and whole-turn limits. They live here because a stuck runner cannot time itself.

The monotonic clock stands still while the machine sleeps, so waking up causes no false timeout.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from time import monotonic

from hotbed.errors import HotbedError
from hotbed.settings.declared import TurnSettings

_EXPLANATIONS = {
    "first_event_timeout": "The harness sent nothing in {} ms. See `hotbed logs`, or raise HB_FIRST_EVENT_TIMEOUT_MS.",
    "idle_timeout": "The turn made no progress for {} ms. Raise HB_IDLE_TIMEOUT_MS if that is to be expected.",
    "turn_timeout": "The turn ran for over {} ms. Raise HB_TURN_TIMEOUT_MS to allow longer ones.",
}


class Watchdog:
    def __init__(
        self, settings: TurnSettings, on_expiry: Callable[[HotbedError], None], spent_ms: int = 0
    ) -> None:
        """`spent_ms` is how long the turn ran before it was suspended."""
        self._spent_s = spent_ms / 1000
        self._settings, self._on_expiry = settings, on_expiry
        self._started = monotonic()
        self._progressed = 0.0
        self._paused_at = 0.0
        self._pauses = 0
        self._stopped = False
        self._timer: asyncio.TimerHandle | None = None

    def start_timer(self) -> None:
        if not (self._pauses or self._stopped):
            self._check()

    def progress(self) -> None:
        if self._pauses or self._stopped:
            return
        first, self._progressed = not self._progressed, monotonic()
        if first and not 0 < self._settings.first_event_timeout_ms <= self._settings.idle_timeout_ms:
            self._check()  # the timer would come too late

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """While a person is being asked. Pauses may overlap."""
        if not self._pauses:
            self._paused_at = monotonic()
            self._cancel_timer()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not (self._pauses or self._stopped):
                self._progressed = monotonic()
                self._started += self._progressed - self._paused_at
                self._check()

    def stop(self) -> None:
        self._stopped = True
        self._cancel_timer()

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _check(self) -> None:
        """One timer, set for the nearest deadline. Progress only moves a number."""
        self._cancel_timer()
        settings = self._settings
        limits = [("turn_timeout", settings.turn_timeout_ms, self._started - self._spent_s)]
        if self._progressed:
            limits.append(("idle_timeout", settings.idle_timeout_ms, self._progressed))
        else:
            limits.append(("first_event_timeout", settings.first_event_timeout_ms, self._started))
        left = [(since + ms / 1000 - monotonic(), name, ms) for name, ms, since in limits if ms]
        if not left:
            return
        seconds, name, ms = min(left)
        if seconds <= 0:
            self._on_expiry(HotbedError(name, _EXPLANATIONS[name].format(ms)))
        else:
            self._timer = asyncio.get_running_loop().call_later(seconds + 0.001, self._check)
