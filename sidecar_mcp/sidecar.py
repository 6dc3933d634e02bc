"""The sidecar's life: take sources from the supervisor, serve harnesses, and stop every server at the end."""

import asyncio
import contextlib
import gc
import socket

import msgspec

from hotbed.processes.reaper import adopt_orphans
from hotbed.protocol.channel import Channel
from hotbed.protocol.frames import Ready
from hotbed.protocol.sidecar import (
    Configure,
    HealthReport,
    Retire,
    RunTask,
    SidecarTaskResult,
    ToSidecar,
    Want,
)
from hotbed.settings.home import Home
from hotbed.settings.sources import Source
from sidecar_mcp.callers import accept_callers
from sidecar_mcp.context import SidecarContext
from sidecar_mcp.server import Server, invalidate
from sidecar_mcp.tasks import Tasks

_decode = msgspec.json.Decoder(ToSidecar).decode
_REPORT_AFTER_S = 0.05
_WANT_WAIT_S = 2.0  # a harness's request may overtake the supervisor's word of its source
_CLOSING_S = 3.0
_SOURCES_BYTES = 8 << 20  # the supervisor retires those past half of this
_PRUNE_AFTER_S = 30 * 86_400


async def serve(control: socket.socket, listener: socket.socket) -> None:
    adopt_orphans()  # so that what a server detaches is neither lost nor taken for a dead runner's
    await SidecarService(control, listener).run()


class SidecarService:
    def __init__(self, control: socket.socket, listener: socket.socket) -> None:
        self._listener = listener
        self._servers: dict[str, Server] = {}
        self._stopping, self._wanted = asyncio.Event(), asyncio.Event()
        self._reporting: asyncio.TimerHandle | None = None
        self._supervisor = Channel(control, self._receive, self._stopping.set)

    async def run(self) -> None:
        await self._stopping.wait()
        for server in self._servers.values():
            server.retired = True  # without invalidating: the next daemon starts from these catalogues
            server.stop()
        if tasks := [task for server in self._servers.values() for task in server.connector.tasks]:
            await asyncio.wait(tasks, timeout=_CLOSING_S)

    def _receive(self, line: bytes) -> None:
        match frame := _decode(line):
            case Configure():
                self._configure(frame)
            case Want():
                self._want(frame.source)
            case Retire() if frame.key in self._servers:
                self._servers[frame.key].retire()
            case Retire():
                invalidate(frame.key, self._context)
            case RunTask():
                self._context.start(self._run_task(frame))

    def _configure(self, frame: Configure) -> None:
        home = Home(frame.state_folder, frame.config_folder)
        self._context = context = SidecarContext(home, self._supervisor.send, self._report_soon)
        self._tasks = Tasks(self._servers, context)
        context.start(accept_callers(self._listener, frame.token, self._find, context))
        context.start(asyncio.to_thread(context.cache.prune, _PRUNE_AFTER_S))
        gc.freeze()
        self._supervisor.send(Ready())
        self._report_soon()

    def _want(self, source: Source) -> None:
        if (key := source.rules.key) not in self._servers:
            self._forget_retired()
            self._context.conceal([source, *(server.source for server in self._servers.values())])
            self._servers[key] = Server(source, self._context)
            self._wanted.set()
            self._wanted = asyncio.Event()
        self._servers[key].want(source)

    def _forget_retired(self) -> None:
        excess = sum(server.size for server in self._servers.values()) - _SOURCES_BYTES
        for key, server in list(self._servers.items()):
            if server.forgettable(crowded=excess > 0):
                del self._servers[key]
                excess -= server.size

    async def _find(self, key: str) -> Server | None:
        if key not in self._servers:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WANT_WAIT_S):
                    while key not in self._servers:
                        await self._wanted.wait()
        return self._servers.get(key)

    async def _run_task(self, request: RunTask) -> None:
        try:
            done = SidecarTaskResult(request.request_id, await self._tasks.run(request))
        except Exception as error:
            done = SidecarTaskResult(request.request_id, error=self._context.explain(error))
        self._supervisor.send(done)

    def _report_soon(self) -> None:
        if self._reporting is None:
            self._reporting = asyncio.get_running_loop().call_later(_REPORT_AFTER_S, self._report)

    def _report(self) -> None:
        self._reporting = None
        servers = [server.health() for server in self._servers.values() if not server.retired]
        self._supervisor.send(HealthReport(servers, self._context.counters))
