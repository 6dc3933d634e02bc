"""When a running turn's successor is primed, and when it reads what the turn has logged since."""

import asyncio

from supervisor.runners.pool import Pool
from supervisor.runners.standby import DEFER_S
from supervisor.sessions.session import LiveSession

# A first token that takes longer than this is not delayed noticeably by a priming.
_PATIENCE_S = 0.1
_CATCH_UP_S = 0.1  # after a record, by when it is on disk and others have joined it


class Successor:
    """Made as the turn goes to its runner, while the log holds only whole turns."""

    def __init__(self, pool: Pool, session: LiveSession, *, back_to_back: bool) -> None:
        """A turn that is `back_to_back` followed the last one at once, as the next is then likely to."""
        self._pool, self._session, self._back_to_back = pool, session, back_to_back
        self._before_turn, self._revision = session.stored.live_range(), session.stored.revision
        self._primed = self._stopped = False
        self._retry_s = DEFER_S
        self._timer: asyncio.TimerHandle | None = None

    def start_timer(self) -> None:
        if self._timer is None and not self._primed:
            self._advance_in(_PATIENCE_S)

    def note_first_output(self) -> None:
        if not self._primed:
            self._advance_in(0 if self._back_to_back else DEFER_S)

    def note_record(self) -> None:
        if self._timer is None:
            self._advance_in(_CATCH_UP_S)

    def stop(self) -> None:
        self._stopped = True
        if self._timer:
            self._timer.cancel()

    def _advance_in(self, delay_s: float) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._stopped:
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._advance)

    def _advance(self) -> None:
        self._timer = None
        if self._session.stored.revision != self._revision:  # a compaction: it would all be read again
            self._pool.discard(self._session)
            self.stop()
        elif self._primed or self._pool.prime_successor(
            self._session, self._before_turn, back_to_back=self._back_to_back
        ):
            self._primed = True
            self._pool.catch_up(self._session, turn_over=False)
        else:
            self._retry_s *= 2
            self._advance_in(self._retry_s)
