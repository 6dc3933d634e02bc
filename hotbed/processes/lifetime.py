"""How a runner or a harness host ends: with its parent, on a signal, or when its turn is done."""

import contextlib
import fcntl
import os
import signal
import traceback
from collections.abc import Callable
from typing import NoReturn

from hotbed.processes.groups import end_descendants
from hotbed.processes.programs import build_id
from hotbed.protocol.frames import EXIT_GRACE_OVER, EXIT_OTHER_BUILD


def require_build(parent_build: str) -> None:
    if parent_build != build_id():
        raise SystemExit(EXIT_OTHER_BUILD)


class Lifetime:
    def __init__(self, lifeline: int, *, ends_descendants: bool) -> None:
        self.grace_ms = 0  # set when a turn begins; until then a signal acts at once
        self._ends_descendants = ends_descendants
        self._stopping = False
        os.set_inheritable(lifeline, False)
        # Plain handlers, so that a blocked event loop delays none of this.
        signal.signal(signal.SIGTERM, self._on_stop_signal)
        signal.signal(signal.SIGINT, self._on_stop_signal)
        signal.signal(signal.SIGALRM, lambda *_: self.exit(EXIT_GRACE_OVER))
        # Not a thread that reads it: with a second thread, each page fault after a fork takes a third longer.
        signal.signal(signal.SIGIO, lambda *_: self._require_parent(lifeline))
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        self._require_parent(lifeline)

    def exit(self, code: int) -> NoReturn:
        try:
            if self._ends_descendants:
                end_descendants()
        finally:
            os._exit(code)

    def exiting_on_error(self, receive: Callable[[bytes], None]) -> Callable[[bytes], None]:
        """The event loop would swallow the error, and the turn would wait for a watchdog."""

        def guarded(line: bytes) -> None:
            try:
                receive(line)
            except Exception:
                traceback.print_exc()
                self.exit(1)

        return guarded

    def _require_parent(self, lifeline: int) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(lifeline, 1)  # nothing is ever written: it returns once the parent's end has closed
            self.exit(1)

    def _on_stop_signal(self, *_: object) -> None:
        if not self.grace_ms:
            self.exit(EXIT_GRACE_OVER)
        if not self._stopping:
            self._stopping = True
            signal.setitimer(signal.ITIMER_REAL, self.grace_ms / 1000)
