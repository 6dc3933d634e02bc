"""The daemon's life: put the parts together, recover, serve, and stop or restart in order."""

import asyncio
import math
import os
import signal

import structlog

from cache.resident import ResidentReader
from hotbed.errors import HotbedError
from hotbed.processes.heap import map_large_blocks, settle_heap
from hotbed.processes.programs import build_id
from hotbed.protocol.events import SessionStateChanged
from hotbed.protocol.network import SERVER_PREFIX
from hotbed.settings.declared import DaemonSettings, TurnSettings
from hotbed.settings.home import Home
from supervisor.api.app import build_app
from supervisor.checkpoints.recovery import recover_checkpoints
from supervisor.checkpoints.repository import Checkpoints
from supervisor.doctor.examination import Doctor
from supervisor.jobs.repository import Jobs
from supervisor.lifecycle.inheritance import Descriptors
from supervisor.lifecycle.listener import Listener
from supervisor.lifecycle.restarting import Restarter
from supervisor.lifecycle.startup import Startup
from supervisor.mcp.connections import ServerConnections
from supervisor.mcp.sidecar import Sidecar
from supervisor.network.server import NetworkServer
from supervisor.profiles.resolver import Profiles
from supervisor.rules import Rules
from supervisor.runners.pool import Pool
from supervisor.schedules.runs import SessionRuns
from supervisor.schedules.scheduler import Scheduler
from supervisor.session_retention import remove_old_sessions
from supervisor.sessions.global_feed import GlobalFeed
from supervisor.sessions.repository import Sessions
from supervisor.sessions.session import LiveSession
from supervisor.state import DaemonState
from supervisor.status import StatusReporter
from supervisor.store.database import Database
from supervisor.store.feed_store import FeedStore
from supervisor.store.schedule_table import ScheduleTable
from supervisor.store.tombstones import Tombstones
from supervisor.telemetry.recorder import Recorder
from supervisor.telemetry.retention import enforce_retention
from supervisor.turns.connections import SessionConnections
from supervisor.turns.context import TurnDependencies
from supervisor.turns.drain import Drain
from supervisor.turns.ledger import Ledger
from supervisor.turns.prefill import Prefiller
from supervisor.turns.queue import Queue
from supervisor.webhooks.repository import Webhooks
from supervisor.worktrees.repository import Worktrees

log = structlog.get_logger()
_FINISH_AFTER_SIGNAL_S = 10.0  # a signal may be part of a restart, which should not wait for a long turn


class Daemon:
    def __init__(self, home: Home, settings: DaemonSettings, usual: TurnSettings, startup: Startup) -> None:
        self._home = home
        database = Database(home.database, Tombstones(home.tombstones))
        reader = ResidentReader(
            settings.session_cache_max_entries, settings.session_cache_max_bytes, usual.session_cache
        )
        self._children = startup.children
        pool = Pool(home, settings, usual, self._children, startup.fork_server)
        sidecar = Sidecar(home, self._children, pool.reprime)
        profiles = Profiles(home, settings, database, startup.environments, sidecar, self._children)
        worktrees = Worktrees(home, self._children.reaper)
        feed = GlobalFeed(FeedStore(home.feed, settings.feed_max_bytes), self._state_of, worktrees.folder_of)
        sessions = Sessions(home, database, reader, feed)
        recorder = Recorder()
        ledger = Ledger(database, recorder.totals)
        prefiller = Prefiller(profiles, pool, ledger)
        parts = TurnDependencies(
            database,
            reader,
            profiles,
            pool,
            Queue(settings),
            sidecar,
            recorder,
            prefiller,
            Checkpoints(home, settings),
            Rules(database),
            Jobs(home, settings, self._children, self._sessions_in_use),
            feed,
            ledger,
        )
        self._state = DaemonState(settings, sessions, parts, worktrees)
        self._status = StatusReporter(home, self._state)
        self._scheduler = Scheduler(ScheduleTable(database), SessionRuns(self._state), home.state)
        self._webhooks = Webhooks(home, database, profiles)
        self._listener = Listener(home, self._state, startup.sockets, startup.notifier)
        own_ports = {sock.getsockname()[1] for sock in startup.sockets.tcp}
        self._network = NetworkServer(home.network_socket, self._connections_of, own_ports)
        self._stopping = asyncio.Event()
        self._drain: Drain | None = None
        self._notifier = startup.notifier
        self._restarter = Restarter(home, self._children.reaper, self._restart)
        self._children.on_other_build = self._restarter.on_other_build

    async def run(self, signal_grace_s: float = math.inf) -> Descriptors | None:
        """Returns what the next daemon inherits, if this one is to restart.

        `signal_grace_s` caps the drain after a signal, for a manager that will not wait longer.
        """
        state = self._state
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, signal_grace_s)
        self._network.open()
        state.pool.start()
        await state.pool.relay.listen()
        state.recorder.start_tracing()
        await state.feed.open()
        await self._webhooks.open()
        await recover_checkpoints(state.checkpoints)
        try:
            await state.recovery.require()
        except HotbedError as error:  # it serves all the same, so that sessions can be removed
            log.error("turns_cannot_run", type=error.type, detail=error.message)
        recovery = asyncio.create_task(state.recovery.retry_until_done())
        doctor = Doctor(self._home, state, self._children)
        listener, restart = self._listener, self._restarter.restart
        await listener.open(
            build_app(
                state,
                self._status,
                doctor,
                self._scheduler,
                self._webhooks,
                self.stop,
                restart,
                listener.reload,
            )
        )
        heartbeat = state.settings.status_file and asyncio.create_task(
            self._status.keep_in_file(state.settings.status_file)
        )
        retention = asyncio.create_task(
            enforce_retention(self._home, state.settings, state.database, self._sessions_in_use)
        )
        expiry = asyncio.create_task(remove_old_sessions(state))
        schedules = asyncio.create_task(self._scheduler.keep_time())
        map_large_blocks()
        settle_heap()
        log.info("started", pid=os.getpid(), socket=self._home.socket, build=build_id())
        await self._stopping.wait()
        recovery.cancel()
        expiry.cancel()
        schedules.cancel()
        assert self._drain is not None
        await self._drain.run()
        state.pool.close()
        await state.feed.end_streams()
        restarts = not state.queue.stopped
        inheritance = await listener.close(restarts=restarts)
        if heartbeat:
            heartbeat.cancel()
        retention.cancel()
        await self._end_children()
        await self._network.close()
        await state.checkpoints.close()
        await state.recorder.close()
        await state.feed.close()
        await self._webhooks.close(finish=state.queue.stopped)
        await state.database.close()
        log.info("stopped")
        if restarts and not state.queue.stopped:
            return inheritance
        self._notifier.store(inheritance)
        return None

    def stop(self, force: bool, limit_s: float = math.inf, finish_s: float = math.inf) -> None:
        queue = self._state.queue
        if not queue.stopped:
            queue.stopped = True
            self._listener.announce_stop()
            log.info("stopping", running=len(queue.running), waiting=queue.waiting)
        drain = self._begin_drain(finish_s)
        drain.end_within(limit_s)
        if force:
            drain.interrupt()

    def _restart(self, force: bool) -> None:
        queue = self._state.queue
        if queue.stopped:
            raise HotbedError("shutting_down", "The daemon is shutting down.")
        log.info("restarting", running=len(queue.running), waiting=queue.waiting)
        drain = self._begin_drain(0)
        if force:
            drain.hurry()

    def _on_signal(self, limit_s: float) -> None:
        self.stop(self._state.queue.stopped, limit_s, _FINISH_AFTER_SIGNAL_S)

    def _begin_drain(self, finish_s: float) -> Drain:
        if self._drain is None:
            state = self._state
            grace_s = state.settings.harness_in_process_grace_ms / 1000
            self._drain = Drain(state.turns, state.queue, grace_s, min(finish_s, grace_s / 2))
            self._stopping.set()
        return self._drain

    async def _connections_of(self, session_id: str) -> SessionConnections | ServerConnections:
        state = self._state
        if session_id.startswith(SERVER_PREFIX):
            return ServerConnections(state.sidecar.source(session_id.removeprefix(SERVER_PREFIX)))
        return SessionConnections(await state.sessions.get(session_id), state.turns, state.rules, self._home)

    def _state_of(self, session: LiveSession) -> SessionStateChanged:
        return self._state.turns.state_of(session.stored.row)

    def _sessions_in_use(self) -> set[str]:
        return {turn.session.id for turn in self._state.turns}

    async def _end_children(self) -> None:
        pool = self._state.pool
        for runner in list(pool.runners):
            runner.kill()
        await asyncio.gather(*(runner.gone for runner in pool.runners))
        await self._state.jobs.close()
        pool.relay.close()
        await pool.fork_server.close()
        await self._state.sidecar.close()
        await self._children.sweeper.sweep(orphans=True)
        self._children.registry.close()
