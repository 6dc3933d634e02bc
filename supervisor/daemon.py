"""The daemon's life: put the parts together, recover, serve, and shut down in order."""

import asyncio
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
from supervisor.lifecycle.listener import Listener
from supervisor.lifecycle.startup import Startup
from supervisor.mcp.connections import ServerConnections
from supervisor.mcp.sidecar import Sidecar
from supervisor.network.server import NetworkServer
from supervisor.profiles.resolver import Profiles
from supervisor.rules import Rules
from supervisor.runners.pool import Pool
from supervisor.sessions.global_feed import GlobalFeed
from supervisor.sessions.repository import Sessions
from supervisor.sessions.session import LiveSession
from supervisor.state import DaemonState
from supervisor.status import Status
from supervisor.store.database import Database
from supervisor.store.feed_store import FeedStore
from supervisor.store.tombstones import Tombstones
from supervisor.telemetry.recorder import Recorder
from supervisor.telemetry.retention import enforce_retention
from supervisor.turns.connections import SessionConnections
from supervisor.turns.context import TurnDependencies
from supervisor.turns.prefill import Prefiller
from supervisor.turns.queue import Queue
from supervisor.worktrees.repository import Worktrees

log = structlog.get_logger()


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
        profiles = Profiles(home, settings, database, startup.environments, sidecar)
        worktrees = Worktrees(home, self._children.reaper)
        feed = GlobalFeed(FeedStore(home.feed, settings.feed_max_bytes), self._state_of, worktrees.folder_of)
        sessions = Sessions(home, database, reader, feed)
        recorder = Recorder()
        prefiller = Prefiller(profiles, pool, recorder.totals)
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
        )
        self._state = DaemonState(settings, sessions, parts, worktrees)
        self._status = Status(home, self._state)
        self._listener = Listener(home, self._state, startup.sockets, startup.notifier)
        own_ports = {sock.getsockname()[1] for sock in startup.sockets.tcp}
        self._network = NetworkServer(home.network_socket, self._connections_of, own_ports)
        self._stopping = asyncio.Event()
        self._forced: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self, signal_grace_s: float | None = None) -> None:
        """`signal_grace_s` caps the drain after a signal, for a manager that will not wait longer."""
        state = self._state
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, signal_grace_s)
        self._network.open()
        state.pool.start()
        await state.pool.relay.listen()
        state.recorder.start_tracing()
        await state.feed.open()
        await recover_checkpoints(state.checkpoints)
        try:
            await state.recovery.require()
        except HotbedError as error:  # it serves all the same, so that sessions can be removed
            log.error("turns_cannot_run", type=error.type, detail=error.message)
        recovery = asyncio.create_task(state.recovery.retry_until_done())
        doctor = Doctor(self._home, state, self._children)
        await self._listener.open(
            build_app(state, self._status, doctor, self.stop, self._listener.admit, self._listener.reload)
        )
        heartbeat = state.settings.status_file and asyncio.create_task(
            self._status.keep_in_file(state.settings.status_file)
        )
        retention = asyncio.create_task(
            enforce_retention(self._home, state.settings, state.database, self._sessions_in_use)
        )
        map_large_blocks()
        settle_heap()
        log.info("started", pid=os.getpid(), socket=self._home.socket, build=build_id())
        await self._stopping.wait()
        recovery.cancel()
        self._listener.announce_stop()
        await self._drain()
        await state.feed.end_streams()
        await self._listener.close()
        if heartbeat:
            heartbeat.cancel()
        retention.cancel()
        await self._end_children()
        await self._network.close()
        await state.checkpoints.close()
        await state.recorder.close()
        await state.feed.close()
        await state.database.close()
        log.info("stopped")

    def stop(self, force: bool) -> None:
        self._state.queue.stopped = True
        self._stopping.set()
        if force and not self._forced.done():
            self._forced.set_result(None)

    def _on_signal(self, grace_s: float | None) -> None:
        self.stop(force=self._stopping.is_set())
        if grace_s is not None:
            asyncio.get_running_loop().call_later(grace_s, self.stop, True)

    async def _drain(self) -> None:
        state = self._state
        state.pool.close()
        log.info("stopping", running=len(state.queue.running), waiting=state.queue.waiting)
        await state.turns.drain(state.settings.harness_in_process_grace_ms / 1000, self._forced)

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
