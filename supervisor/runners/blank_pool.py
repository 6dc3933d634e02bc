"""Where runners come from: blank standbys that are kept in stock, or new processes."""

import asyncio
from collections.abc import Callable, Collection

import structlog

from hotbed.backoff import Backoff
from hotbed.processes.reaper import describe_exit
from hotbed.protocol.frames import FromRunner, Launch, Ready
from hotbed.settings.declared import DaemonSettings, TurnSettings
from supervisor.processes.children import Children
from supervisor.runners.forking import ForkServer
from supervisor.runners.handle import Runner
from supervisor.runners.standby import DEFER_S, PRIMING_DEADLINE_S, RunnerKind, Standby

log = structlog.get_logger()
_STOCK_UNDER_PRESSURE = 3
_PRESSURE_S = 0.15  # after blanks were last taken faster than they could be made
_SLACK_S = 0.002  # timers are rounded to the millisecond


class BlankPool:
    def __init__(
        self,
        usual: Collection[TurnSettings],
        daemon_settings: DaemonSettings,
        children: Children,
        fork_server: ForkServer,
        on_calm: Callable[[], None],
    ) -> None:
        self.daemon_settings, self._children, self._on_calm = daemon_settings, children, on_calm
        self._loop = asyncio.get_running_loop()
        self.fork_server, fork_server.on_ready = fork_server, self.restock
        self.runners: set[Runner] = set()
        self.blanks: list[Standby] = []  # oldest first
        self.backoff = Backoff()
        self.closed = False
        self._forks = any(RunnerKind.of(settings).forked for settings in usual)
        self._usual = {RunnerKind.of(settings) for settings in usual if settings.standby}
        self._stocked = set(self._usual)  # and any other kind, until a blank of it expires unused
        self._proven: set[RunnerKind] = set()  # a blank of these has come up, and none has died since
        self._restocking: asyncio.TimerHandle | None = None
        self._pressure: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self.restock()

    @property
    def warm(self) -> bool:
        """A blank that a turn has just taken still counts, or a busy daemon would look unhealthy."""
        return (self.fork_server.ready or not self._forks) and self._usual <= self._proven

    @property
    def under_pressure(self) -> bool:
        return self._pressure is not None

    def can_spare(self, kind: RunnerKind) -> bool:
        return not self.under_pressure and any(blank.kind == kind and blank.ready for blank in self.blanks)

    def take_blank(self, kind: RunnerKind) -> Standby | None:
        blank = next((b for b in self.blanks if b.kind == kind and not b.runner.channel.closed), None)
        if blank is not None:
            self.blanks.remove(blank)
            blank.keep()
        if kind in self._proven and (self._pressure or blank is None or not blank.ready):
            self._note_pressure()
        self._stocked.add(kind)
        self._restock_in(DEFER_S)
        return blank

    def new_standby(self, kind: RunnerKind) -> Standby | None:
        """None while backing off."""
        if self.backoff.remaining() > _SLACK_S:
            return None
        try:
            return Standby(self.new_runner(kind, standby=True), kind)
        except OSError as error:
            log.warning("standby_not_started", error=str(error))
            self._restock_in(self.backoff.failed())
            return None

    def new_runner(self, kind: RunnerKind, *, standby: bool = False) -> Runner:
        """Raises OSError."""
        fork_server = self.fork_server if kind.forked else None
        runner = Runner(Launch(kind.in_process, standby), self._children, fork_server)
        self.runners.add(runner)
        runner.gone.add_done_callback(lambda _: self._on_gone(runner))
        return runner

    def restock(self) -> None:
        if self._restocking is not None:
            self._restocking.cancel()
        self._restocking = None
        if self.closed:
            return
        if wait_s := self.backoff.remaining():
            self._restock_in(wait_s + _SLACK_S)
            return
        wanted = _STOCK_UNDER_PRESSURE if self._pressure else 1
        for kind in self._stocked:
            for _ in range(wanted - sum(blank.kind == kind for blank in self.blanks)):
                if blank := self.new_standby(kind):
                    self._stock(blank)

    def note_death(self, standby: Standby) -> None:
        runner = standby.runner
        runner.log.warning("standby_died", pid=runner.pid, how=describe_exit(runner.gone.result()))
        self.backoff.failed()

    def _note_pressure(self) -> None:
        if self._pressure is not None:
            self._pressure.cancel()
        self._pressure = self._loop.call_later(_PRESSURE_S, self._calm_down)

    def _calm_down(self) -> None:
        self._pressure = None
        self._on_calm()
        for kind in self._stocked:
            for spare in [blank for blank in self.blanks if blank.kind == kind][1:]:
                self.blanks.remove(spare)
                spare.dismiss()

    def _restock_in(self, delay_s: float) -> None:
        if self._restocking is None:
            self._restocking = self._loop.call_later(delay_s, self.restock)

    def _stock(self, blank: Standby) -> None:
        def on_frame(frame: FromRunner) -> None:
            if isinstance(frame, Ready) and blank in self.blanks:
                blank.ready = True
                self._proven.add(blank.kind)
                blank.keep()
                if blank.kind not in self._usual:
                    blank.expire_in(self.daemon_settings.standby_ttl_ms / 1000, stop_stocking)

        def stop_stocking() -> None:
            self._stocked.discard(blank.kind)
            blank.runner.kill()

        blank.runner.on_frame = on_frame
        blank.expire_in(PRIMING_DEADLINE_S, blank.runner.kill)
        self.blanks.append(blank)

    def _on_gone(self, runner: Runner) -> None:
        self.runners.discard(runner)
        if blank := next((blank for blank in self.blanks if blank.runner is runner), None):
            self.blanks.remove(blank)
            self._proven.discard(blank.kind)
            blank.keep()
            if not runner.killed:
                self.note_death(blank)
            self._restock_in(0)
        elif runner.gone.result() == 0:
            self.backoff.succeeded()
