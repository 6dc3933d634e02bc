"""How long to wait before asking a model again, and when to stop."""

import random

from harness_host.model.types import Failure
from hotbed.errors import HotbedError

_FIRST_DELAY_S = 0.5
_LONGEST_DELAY_S = 30.0
_LONGEST_RETRY_AFTER_S = 300.0


class Retries:
    """Counts failures in a row."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.used = 0

    def delay_after(self, failure: Failure) -> float:
        """Raises the failure if it should not be tried again."""
        if not failure.retryable:
            raise HotbedError(failure.type, failure.message)
        if self.used >= self._limit:
            raise HotbedError(failure.type, f"{failure.message} (Tried {self.used + 1} times.)")
        self.used += 1
        if failure.retry_after_s is None:
            return min(_FIRST_DELAY_S * 2.0 ** min(self.used - 1, 10), _LONGEST_DELAY_S) * random.uniform(
                0.75, 1
            )
        if failure.retry_after_s > _LONGEST_RETRY_AFTER_S:
            raise HotbedError(
                failure.type, f"{failure.message} (Try again in {failure.retry_after_s:.0f} s.)"
            )
        return failure.retry_after_s
