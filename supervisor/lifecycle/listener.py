"""Where the daemon listens, whom it admits, and what it tells its service manager."""

import asyncio
import contextlib
import signal

import msgspec
import structlog
from aiohttp import web

from hotbed.errors import HotbedError
from hotbed.settings.home import Home
from supervisor.api.authentication import Authenticator
from supervisor.api.guard import guarded
from supervisor.api.peers import PeerCheck
from supervisor.api.tcp import TcpCheck
from supervisor.lifecycle.accepting import Acceptor
from supervisor.lifecycle.connections import Connections
from supervisor.lifecycle.inheritance import Descriptors, Role, in_memory, take_content, take_sockets
from supervisor.lifecycle.notify import Notifier
from supervisor.lifecycle.reloading import Reloader
from supervisor.lifecycle.sockets import Sockets
from supervisor.lifecycle.tls import Certificate
from supervisor.state import DaemonState
from supervisor.turns.earlier_caller import InheritedCaller
from supervisor.turns.process_limit import process_limit_problem

log = structlog.get_logger()
_LONGEST_LINE = 64 << 10  # a query's limits are in characters, of up to 12 bytes each
_AFTER_GRACE_MS = 15_000


class Listener:
    def __init__(self, home: Home, daemon: DaemonState, sockets: Sockets, notifier: Notifier) -> None:
        self._daemon, self._sockets, self._notifier = daemon, sockets, notifier
        tcp = TcpCheck(daemon.settings, sockets.tcp) if sockets.tcp else None
        peers = PeerCheck(daemon.pool, daemon.jobs)
        self._authenticate = Authenticator(peers, tcp, daemon.tokens)
        self._certificate = Certificate(daemon.settings)
        self._reloader = Reloader(home, daemon, tcp, self._certificate, notifier)
        self.reload = self._reloader.reload
        self._connections = Connections(lambda: daemon.queue.stopped)
        self._inherit_callers()
        self._reloader.load_keys()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._on_hangup)

    async def open(self, app: web.Application) -> None:
        app.on_response_prepare.append(self._connections.on_prepare)
        self._server = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.2, max_line_size=_LONGEST_LINE
        )
        await self._server.setup()
        server = self._server.server
        assert server is not None
        # Around the router, since aiohttp takes longer to set up middlewares than these take to run.
        server.request_handler = self._connections.tracked(
            guarded(server.request_handler, self._authenticate, self._daemon)
        )
        self._acceptors = [
            Acceptor(listener, server, self._certificate.context_for(listener))
            for listener in self._sockets.open()
        ]
        for connection in take_sockets(Role.CONNECTION):
            if taker := next((each for each in self._acceptors if each.would_accept(connection)), None):
                taker.adopt(connection)
            else:
                connection.close()
        for host, port, *_ in (sock.getsockname() for sock in self._sockets.tcp):
            log.info("listening", host=host, port=port)
        self._notifier.begin(lambda: self._daemon.pool.warm, process_limit_problem)

    def announce_stop(self) -> None:
        self._notifier.stopping(self._daemon.settings.harness_in_process_grace_ms + _AFTER_GRACE_MS)

    async def close(self, *, restarts: bool) -> Descriptors:
        """Returns what the next daemon may inherit. If this one `restarts` itself, or systemd may, that stays open."""
        passes_on, turns = restarts or self._notifier.has_store, self._daemon.turns
        if not passes_on:
            self._sockets.unlink()
        for acceptor in self._acceptors:
            await (acceptor.stop() if passes_on else acceptor.close())
        assert self._server.server is not None
        callers = turns.to_inherit()  # while their clients are still there
        idle = await self._connections.close(self._server.server, turns.prompts_stored, passes_on=passes_on)
        await self._server.cleanup()
        await turns.at_rest()
        if not passes_on:
            return {}
        descriptors = {Role.CONNECTION: idle}
        try:
            descriptors |= self._sockets.to_inherit()
            descriptors[Role.CALLERS] = [in_memory(msgspec.json.encode(turns.to_inherit() | callers))]
        except OSError as error:  # the next daemon then starts as after a stop
            log.error("not_passed_on", error=str(error))
        return descriptors

    def _inherit_callers(self) -> None:
        if content := take_content(Role.CALLERS):
            try:
                self._daemon.recovery.inherited = msgspec.json.decode(
                    content, type=dict[str, InheritedCaller]
                )
            except msgspec.DecodeError as error:
                log.error("not_inherited", error=str(error))

    def _on_hangup(self) -> None:
        with contextlib.suppress(HotbedError):  # it has been logged, and a signal has nobody to answer
            self.reload()
