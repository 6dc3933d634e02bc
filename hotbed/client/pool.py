"""Connections to one daemon, kept for the next request. A request that finds no daemon may start one."""

import contextlib
import json
from collections.abc import Mapping

from hotbed.client.connection import DaemonConnection, Document, request, request_once
from hotbed.client.waiting import Waiting
from hotbed.errors import HotbedError
from hotbed.settings.home import Home

ABSENT = ("no_daemon", "shutting_down")
_KEPT = 8


def is_up(home: Home) -> bool:
    """Whether a daemon answers there and is not stopping. It blocks."""
    try:
        request_once(home.socket, "GET", "/healthz")
    except (HotbedError, ConnectionError) as error:
        return isinstance(error, HotbedError) and error.type not in ABSENT
    return True


class ConnectionPool:
    def __init__(
        self, home: Home, waiting: Waiting, *, autostart: bool, daemon_env: Mapping[str, str] | None = None
    ) -> None:
        self.home, self.waiting = home, waiting
        self._autostart, self._daemon_env = autostart, daemon_env
        self._idle: list[DaemonConnection] = []

    async def call(
        self, method: str, target: str, content: bytes = b"", *, start: bool = True, repeatable: bool = False
    ) -> Document:
        message = request(method, target, content)
        connection = await self.open(message, start=start, repeatable=repeatable or method == "GET")
        document: Document = json.loads(await connection.read_rest())
        self.keep(connection)
        return document

    async def open(self, message: bytes, *, start: bool = True, repeatable: bool = False) -> DaemonConnection:
        """A connection with a successful reply's body still to be read. A daemon that is exiting may hang up
        with no reply. Only a `repeatable` request then goes to the next one, since it may have been acted on."""
        try:
            return await self._exchange(message)
        except HotbedError as error:
            if not (start and self._autostart) or error.type not in ABSENT:
                raise
        except ConnectionError:
            if not (start and self._autostart and repeatable):
                raise
        await self.start_daemon()
        return await self._exchange(message)

    async def start_daemon(self) -> bool:
        """Once any that is stopping has gone. False if this client starts none."""
        if self._autostart:
            from hotbed.client.autostart import start_daemon

            self.close()
            await self.waiting.run(
                lambda: start_daemon(lambda: is_up(self.home), self.home, self._daemon_env)
            )
        return self._autostart

    def keep(self, connection: DaemonConnection) -> None:
        """Its reply must have been read to the end."""
        if len(self._idle) < _KEPT:
            self._idle.append(connection)
        else:
            connection.close()

    def close(self) -> None:
        while connection := self._take_idle():
            connection.close()

    async def _exchange(self, message: bytes) -> DaemonConnection:
        while True:
            kept = self._take_idle()
            connection, sent = kept or DaemonConnection(self.home.socket, self.waiting), False
            try:
                await connection.send(message)
                sent = True
                await connection.read_head()
                return connection
            except BaseException as error:
                connection.close()
                # A Unix socket refuses a write once its peer has closed, so the daemon has not acted on this.
                if sent or not kept or not isinstance(error, ConnectionError):
                    raise

    def _take_idle(self) -> DaemonConnection | None:
        with contextlib.suppress(IndexError):  # one step, since threads may share a client
            return self._idle.pop()
        return None
