"""The supervisor's end of the MCP sidecar, which it starts when something is configured and keeps running."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec
import structlog

from cache.lru import LruCache
from hotbed.backoff import Backoff
from hotbed.errors import HotbedError
from hotbed.processes.child import ChildProcess
from hotbed.processes.reaper import describe_exit
from hotbed.processes.unix_socket import at_short_path
from hotbed.protocol import sidecar
from hotbed.protocol.channel import Channel
from hotbed.protocol.frames import EXIT_OTHER_BUILD, Log, Ready, Reaped, Spawned
from hotbed.protocol.pending import PendingRequests
from hotbed.protocol.status import SidecarStatus
from hotbed.settings.home import Home
from hotbed.settings.sources import Source
from supervisor.mcp.config import ENVIRONMENT, REQUEST, Configured
from supervisor.processes.children import Children, child_pipes

log = structlog.get_logger()
_decode = msgspec.json.Decoder(sidecar.FromSidecar).decode
_SOURCES_BYTES = 4 << 20
_AFTER_FIRST_TOKEN_S = 0.02  # telling the sidecar at once would compete with the turn
_SOURCES_KEPT = 1024
_CLOSING_S = 4.0


class _WantedSource(NamedTuple):
    source: Source
    at: float
    size: int


class Sidecar:
    def __init__(self, home: Home, children: Children, on_changed: Callable[[str], None]) -> None:
        self.token = os.urandom(sidecar.TOKEN_BYTES // 2).hex()
        self.ready = False
        self._home, self._children, self._on_changed = home, children, on_changed
        self._loop = asyncio.get_running_loop()
        self._sources = LruCache[str, _WantedSource](_SOURCES_KEPT, _SOURCES_BYTES)
        self._retiring: set[str] = set()
        self._listener: socket.socket | None = None
        self._channel: Channel | None = None
        self._process: ChildProcess | None = None
        self._report = sidecar.HealthReport([], {})
        self._tasks = PendingRequests[sidecar.SidecarTaskResult]()
        self._backoff, self._restarts, self._closed = Backoff(), 0, False

    def reconcile(self, configured: Configured) -> None:
        """Retires what a workspace's files no longer declare. What other callers bring is no concern."""
        for source, _, _ in self._sources.values():
            if (
                source.workspace == configured.workspace
                and source.origin not in (ENVIRONMENT, REQUEST)
                and source.declaration not in configured.declarations
            ):
                self._retire(source.rules.key)

    def source(self, key: str) -> Source | None:
        return next((source for source, _, _ in self._sources.values() if source.rules.key == key), None)

    def retire_all_in(self, workspace: str) -> None:
        for source, _, _ in self._sources.values():
            if source.workspace == workspace:
                self._retire(source.rules.key)

    def want(self, sources: Iterable[Source]) -> None:
        """Costs a turn one timer. From here on a harness can connect, whether or not the sidecar is up."""
        if sources := tuple(sources):
            self._listen()
            for source in sources:
                self._keep(source)
            self._loop.call_later(_AFTER_FIRST_TOKEN_S, self._tell, sources)

    async def run_task(self, task: sidecar.Task, source: Source, argument: str = "") -> dict[str, Any]:
        self.want([source])
        self._tell([source])
        if self._channel is None or self._channel.closed:
            raise HotbedError("not_ready", "The MCP sidecar is not running. `hotbed logs` says why.")
        request_id, answer = self._tasks.add()
        self._channel.send(sidecar.RunTask(request_id, task, source.rules.key, argument))
        done = await answer
        if done.error:
            raise HotbedError("mcp_failed", f"{source.rules.name}: {done.error.rstrip('.')}.")
        return done.document

    def status(self) -> SidecarStatus:
        pid = self._process.pid if self._process else None
        return SidecarStatus(pid, self.ready, self._restarts, self._report.counters, self._report.servers)

    async def close(self) -> None:
        self._closed = True
        if self._channel is not None and self._process is not None:
            self._channel.flush()
            self._channel.close()  # which asks it to stop its servers
            await self._process.stop(0, after_s=_CLOSING_S if self.ready else 0)
        self._stop_listening()

    def _keep(self, source: Source) -> None:
        """However large it is, since a turn needs it."""
        known = self._sources.get(source.rules.key)
        size = known.size if known else min(len(msgspec.json.encode(source)), _SOURCES_BYTES)
        for key in self._sources.put(source.rules.key, _WantedSource(source, time.time(), size), size):
            self._retire(key)

    def _retire(self, key: str) -> None:
        self._sources.discard(key)
        self._retiring.add(key)
        self._tell(())

    def _tell(self, sources: Iterable[Source]) -> None:
        if self._channel is None:
            self._start()
            return
        for key in self._retiring.difference(self._sources.keys()):
            self._channel.send(sidecar.Retire(key))
        self._retiring.clear()
        for source in sources:
            if self._sources.get(source.rules.key):
                self._channel.send(sidecar.Want(source))

    def _listen(self) -> None:
        """The socket is the supervisor's, so connections wait in it while the sidecar starts or restarts."""
        if self._listener is None:
            listener = socket.socket(socket.AF_UNIX)
            try:
                self._unlink()
                at_short_path(self._home.sidecar_socket, listener.bind)
                os.chmod(self._home.sidecar_socket, 0o600)
            except OSError as error:
                listener.close()
                log.warning("sidecar_socket_not_opened", error=str(error))
                return
            listener.listen(4096)
            self._listener = listener

    def _stop_listening(self) -> None:
        if self._listener is not None:
            self._listener.close()
            self._listener = None
            self._unlink()

    def _unlink(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._home.sidecar_socket)

    def _start(self) -> None:
        if self._channel or self._closed or self._listener is None or self._backoff.remaining() > 0.002:
            return
        try:
            self._channel = Channel(self._spawn(self._listener), self._receive, lambda: None)
        except OSError as error:
            log.warning("sidecar_not_started", error=str(error))
            self._loop.call_later(self._backoff.failed(), self._start)
            return
        self._channel.send(sidecar.Configure(self.token, self._home.state, self._home.config))
        longest_turn_s = 7200  # what was wanted before that is no reason to start a server
        self._tell([source for source, at, _ in self._sources.values() if time.time() - at < longest_turn_s])

    def _spawn(self, listener: socket.socket) -> socket.socket:
        with child_pipes() as ends:
            self._lifeline = ends.lifeline
            descriptors = ends.child_channel, listener.fileno(), ends.child_lifeline
            self._process = self._children.start("sidecar_mcp", descriptors=descriptors)
        self._process.exited.add_done_callback(self._on_exit)
        return ends.channel

    def _receive(self, line: bytes) -> None:
        match frame := _decode(line):
            case Ready():
                self.ready = True
            case sidecar.Changed():
                self._on_changed(frame.key)
            case sidecar.HealthReport():
                self._report = frame
            case sidecar.SidecarTaskResult():
                self._tasks.answer(frame.request_id, frame)
            case Spawned():
                self._children.registry.add(frame.pid, owner=self)
            case Reaped():
                self._children.registry.forget(frame.pid, owner=self)
            case Log():
                getattr(log, frame.level)(frame.event, **frame.fields)

    def _on_exit(self, exited: asyncio.Future[int]) -> None:
        assert self._channel is not None
        self._channel.close()
        os.close(self._lifeline)
        self._children.sweeper.sweep(self, orphans=True)
        self._channel, self._process, self.ready, self._report = (
            None,
            None,
            False,
            sidecar.HealthReport([], {}),
        )
        if exited.result() == EXIT_OTHER_BUILD:  # a call that waited for it would hold up the restart
            self._stop_listening()
        how = describe_exit(exited.result())
        self._tasks.answer_all(sidecar.SidecarTaskResult(0, error=f"the sidecar {how}; see `hotbed logs`"))
        if not self._closed:
            self._restarts += 1
            delay = self._backoff.failed()
            log.warning("sidecar_died", how=how, restart_in_s=round(delay, 2))
            self._loop.call_later(delay, self._start)
