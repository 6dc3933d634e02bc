"""One turn in the runner.

It loads the harness and waits. A `PrimeRunner` has it read the session ahead of time, and a `CatchUp` what the
previous turn has added since. A `StartTurn` has it check that what it read still holds, and hand the turn on. The
harness then reports to the supervisor, and when the harness has finished the runner exits.
"""

import contextlib
import os
import socket
import sys
from time import monotonic_ns
from typing import NoReturn

import msgspec

from hotbed.errors import HotbedError
from hotbed.processes.lifetime import Lifetime
from hotbed.processes.threads import new_event_loop
from hotbed.protocol.channel import Channel
from hotbed.protocol.frames import (
    BootstrapFailed,
    CatchUp,
    CheckFiles,
    ExpectPrompt,
    Launch,
    PrimeRunner,
    RunHarness,
    Stages,
    StartTurn,
    ToRunner,
)
from runner.hosting import Hosting, InProcessHosting, load_harness
from runner.priming import Priming
from runner.warm_up import warm_up_reading

_decode = msgspec.json.Decoder(ToRunner).decode
_CHECK_HOLDS_NS = 2_000_000  # long enough for the request that set it off, and no later one


def run(launch: Launch, channel: int, lifeline: int) -> NoReturn:
    started_ns = monotonic_ns()
    for descriptor in (channel, lifeline):
        os.set_inheritable(descriptor, False)
    hosting = load_harness(launch, (channel, lifeline))
    # A child host may be too stuck to end itself. But without a subreaper only it knows all of its tools.
    lifetime = Lifetime(
        lifeline, ends_descendants=isinstance(hosting, InProcessHosting) or sys.platform == "linux"
    )
    if launch.standby:
        warm_up_reading()
    runner = TurnRunner(hosting, lifetime, started_ns)
    status = new_event_loop().run_until_complete(runner.serve(socket.socket(fileno=channel)))
    # A shell's convention, so that the supervisor can tell which signal ended a child host.
    lifetime.exit(128 - status if status < 0 else status)


class TurnRunner:
    def __init__(self, hosting: Hosting, lifetime: Lifetime, started_ns: int) -> None:
        self._hosting = hosting
        self._lifetime = lifetime
        self._started_ns = started_ns
        self._primed_with: PrimeRunner | None = None
        self._current_until_ns = 0

    async def serve(self, sock: socket.socket) -> int:
        receive = self._lifetime.exiting_on_error(self._receive)
        self._supervisor = Channel(sock, receive, lambda: self._lifetime.exit(1))
        self._priming = Priming(self._supervisor)
        self._hosting.attach(self._supervisor)
        self._loaded_ns = monotonic_ns()
        status = await self._hosting.finished()
        await self._supervisor.drained()
        return status

    def _receive(self, line: bytes) -> None:
        match frame := _decode(line):
            case StartTurn():
                self._start_turn(frame)
            case CheckFiles():
                self._current_until_ns = monotonic_ns() + _CHECK_HOLDS_NS if self._priming.is_current() else 0
            case PrimeRunner():
                self._prime(frame)
            case CatchUp():
                self._catch_up(frame)
            case ExpectPrompt() if self._primed_with and not self._priming.is_current():
                self._prime(self._primed_with)  # now, so that what is uploaded early is not stale
                self._hosting.send(frame)
            case _:
                self._hosting.send(frame)

    def _prime(self, request: PrimeRunner) -> None:
        self._primed_with = request
        with contextlib.suppress(HotbedError):  # the turn tries again, and has someone to tell
            self._hosting.send(self._priming.read(request))

    def _catch_up(self, grown: CatchUp) -> None:
        assert self._primed_with is not None
        with contextlib.suppress(HotbedError):  # as in priming
            if frame := self._priming.catch_up(self._primed_with, grown):
                self._hosting.send(frame)

    def _start_turn(self, start: StartTurn) -> None:
        received_ns = monotonic_ns()
        self._lifetime.grace_ms = max(start.grace_ms, 1)
        request = start.prime or self._primed_with
        assert request is not None
        start.prime = None  # the harness gets what was read instead
        try:
            current = received_ns < self._current_until_ns or self._priming.is_current()
            load = None if current else self._priming.read(request)
        except HotbedError as error:
            self._supervisor.send(BootstrapFailed(error.type, error.message))
            return
        handed_ns = monotonic_ns()
        stages = self._arrival_stages(start.sent_ns, received_ns)
        stages["bootstrap"] = handed_ns - received_ns
        self._hosting.send(RunHarness(start, load, stages, handed_ns, os.getpid(), self._hosting.warning))

    def _arrival_stages(self, sent_ns: int, received_ns: int) -> Stages:
        """A request that was sent before the harness had loaded waited for that too."""
        loading_from, loading_until = max(sent_ns, self._started_ns), max(sent_ns, self._loaded_ns)
        return {
            "ts_runner_load": (loading_from - sent_ns) + (received_ns - loading_until),
            "harness_load": loading_until - loading_from,
        }
