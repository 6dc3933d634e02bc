"""Bringing every turn to a point from which the next daemon can go on, without holding any of them up for long.

That takes a moment at which no step is under way. So the queue is held, and every turn is asked to pause after its
step. If a step is slow, the others go on and the queue with them, and the next try begins when that step has ended.
"""

import asyncio
import math
from collections.abc import Callable
from time import monotonic

from supervisor.turns.live import LiveTurns
from supervisor.turns.queue import Queue
from supervisor.turns.turn import LiveTurn

_POLL_S = 0.005
_HOLD_S = 0.4  # how long one try may hold others up
_BREAK_OFF_AFTER_S = 10.0  # from then on, a try does not wait for replies that are still being written
_LAST_TRY_S = 5.0  # of the grace period, so that no short call starts just as that ends


class Drain:
    def __init__(self, turns: LiveTurns, queue: Queue, grace_s: float, finish_s: float) -> None:
        """Turns get `finish_s` to end by themselves, unless a prompt waits."""
        self._turns, self._queue, self._finish_s = turns, queue, finish_s
        self._break_off_at = monotonic() + _BREAK_OFF_AFTER_S
        self._end = self._last_try_at = math.inf
        self._hands_over = True
        self.end_within(grace_s)
        queue.hold()

    def hurry(self) -> None:
        """One more try, and what is not ready by then is interrupted."""
        self.end_within(2 * _HOLD_S)
        self._break_off_at = self._last_try_at = monotonic()

    def interrupt(self) -> None:
        self._hands_over = False
        self.end_within(0)

    async def run(self) -> None:
        """Afterwards no turn has a runner, and the queue stays held."""
        await self._until(lambda: not self._busy() or self._queue.is_holding_up, self._finish_s)
        while monotonic() < self._last_try_at and not await self._try():
            await self._serve_during(self._busy())
        if monotonic() > self._break_off_at:
            self._break_off(self._busy())
        while self._hands_over and not self._all_paused() and monotonic() < self._end:
            await asyncio.sleep(_POLL_S)
        for turn in self._turns:
            if not (self._hands_over and turn.suspension.hand_over()):
                turn.suspension.interrupt()
        await self._turns.at_rest()

    def end_within(self, seconds: float) -> None:
        self._end = min(self._end, monotonic() + seconds)
        self._last_try_at = min(self._last_try_at, self._end - min(_LAST_TRY_S, seconds / 2))

    async def _try(self) -> bool:
        await self._until(lambda: self._all_paused() or self._is_holding_up())
        await self._until(self._all_paused, _HOLD_S)
        if self._may_break_off(busy := self._busy()):
            self._break_off(busy)
            await self._until(self._all_paused, _HOLD_S)
        return self._all_paused() or monotonic() >= self._last_try_at

    async def _serve_during(self, slow: list[LiveTurn]) -> None:
        """Until each of those turns has ended its step."""

        def are_over() -> bool:
            nonlocal slow
            slow = [turn for turn in self._busy() if turn in slow]
            if not slow or self._may_break_off(slow):
                return True
            for turn in self._turns:
                if turn not in slow:
                    turn.suspension.go_on()
            return False

        self._queue.release()
        await self._until(are_over)
        self._queue.hold()

    def _busy(self) -> list[LiveTurn]:
        for turn in self._turns:
            turn.writer.stop_retrying()
            turn.suspension.before_stop()
        return [turn for turn in self._turns if turn.suspension.is_busy]

    def _all_paused(self) -> bool:
        for turn in (busy := self._busy()):
            turn.suspension.pause()
        return not busy

    def _is_holding_up(self) -> bool:
        return self._queue.is_holding_up or any(turn.suspension.is_paused for turn in self._turns)

    def _may_break_off(self, busy: list[LiveTurn]) -> bool:
        """Only if that would leave no step under way, since the model has to be asked again."""
        is_due = monotonic() > self._break_off_at
        return is_due and all(turn.run is not None and turn.run.may_break_off for turn in busy)

    def _break_off(self, busy: list[LiveTurn]) -> None:
        for turn in busy:
            if turn.run is not None:
                turn.run.pause.ask_to_break_off()

    async def _until(self, condition: Callable[[], bool], limit_s: float = math.inf) -> None:
        """Or until the last try is due."""
        deadline = monotonic() + limit_s
        while not condition() and monotonic() < min(deadline, self._last_try_at):
            await asyncio.sleep(_POLL_S)
