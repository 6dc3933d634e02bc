"""A runner's pause between two steps. It lasts until the turn is handed over, or until it may go on after all."""

import contextlib

from hotbed.protocol.frames import Pause, RequestPause, RequestResult
from supervisor.runners.handle import Runner
from supervisor.turns.watchdog import Watchdog


class StepPause:
    def __init__(self, runner: Runner, watchdog: Watchdog) -> None:
        self.runner, self._watchdog = runner, watchdog
        self.reached: RequestPause | None = None
        self.break_asked = False  # in the step under way
        self._wanted = False
        self._timeouts_paused = contextlib.ExitStack()

    def ask(self) -> None:
        if not self._wanted:
            self._wanted = True
            self.runner.send(Pause())

    def ask_to_break_off(self) -> None:
        self._wanted = self.break_asked = True
        self.runner.send(Pause(break_off=True))

    def note_reached(self, request: RequestPause) -> None:
        self.reached, self.break_asked = request, False
        self._timeouts_paused.enter_context(self._watchdog.paused())
        if not self._wanted:
            self.release()

    def release(self) -> None:
        self._wanted = False
        if self.reached:
            self.runner.send(RequestResult(self.reached.request_id))
            self.reached = None
            self._timeouts_paused.close()
