"""Connections to one daemon, kept for the next request. A request that finds no daemon may start one."""

import contextlib
import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from hotbed.client.connection import (
    DaemonConnection,
    Document,
    connect_to_socket,
    readdressed,
    request,
    request_once,
)
from hotbed.client.waiting import Waiting
from hotbed.errors import HotbedError
from hotbed.processes.programs import build_id
from hotbed.settings.home import Home

if TYPE_CHECKING:
    from hotbed.client.remote import Remote

ABSENT = ("no_daemon", "shutting_down")
_KEPT = 8


def is_up(home: Home) -> bool:
    """Whether a daemon answers there and is not stopping. It blocks."""
    try:
        request_once(home.socket, "GET", "/healthz")
    except (HotbedError, ConnectionError) as error:
        return is_from_running_daemon(error)
    return True


def is_from_running_daemon(error: Exception) -> bool:
    return isinstance(error, HotbedError) and error.type not in ABSENT


class ConnectionPool:
    def __init__(
        self,
        home: Home,
        waiting: Waiting,
        *,
        autostart: bool,
        daemon_env: Mapping[str, str] | None = None,
        remote: "Remote | None" = None,
        token: str = "",
    ) -> None:
        self.remote, self._token = remote, token.encode()
        self.brings_env = not (remote or token)  # or the daemon's own variables and keys apply
        self.home, self.waiting = home, waiting
        self._autostart, self._daemon_env = autostart and not remote, daemon_env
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

    def folder(self, path: str | os.PathLike[str]) -> str:
        """As the daemon knows it. Another machine's paths are not looked up on this one."""
        if not self.remote:
            return os.path.realpath(path)
        if not os.path.isabs(path):
            raise HotbedError(
                "bad_request",
                f"A folder of a remote daemon's needs its absolute path, not {os.fspath(path)!r}.",
            )
        return os.path.normpath(path)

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
        if self._token:
            host, prefix = (self.remote.host, self.remote.prefix) if self.remote else (b"hotbed", b"")
            message = readdressed(message, host, prefix, self._token)
        while True:
            if (kept := self._take_idle()) and kept.is_stale():
                kept.close()
                continue
            connection, sent = kept or await self._connect(), False
            try:
                await connection.send(message)
                sent = True
                build_id()  # the reply is checked against it, and it takes a moment to work out
                await connection.read_head()
                return connection
            except BaseException as error:
                connection.close()
                # A Unix socket refuses a write once its peer has closed, so the daemon has not acted on this.
                if sent or not kept or not isinstance(error, ConnectionError):
                    raise

    async def _connect(self) -> DaemonConnection:
        if self.remote:
            return await self.remote.connect(self.waiting)
        return connect_to_socket(self.home.socket, self.waiting)

    def _take_idle(self) -> DaemonConnection | None:
        with contextlib.suppress(IndexError):  # one step, since threads may share a client
            return self._idle.pop()
        return None
