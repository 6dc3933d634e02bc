"""The sockets that the API is served on: the daemon's own, the last daemon's, or those of systemd's socket unit."""

import contextlib
import errno
import functools
import os
import re
import socket
from http import HTTPStatus

from hotbed.errors import HotbedError
from hotbed.processes.unix_socket import at_short_path
from hotbed.settings.home import Home
from supervisor.lifecycle.accepting import refuse_next
from supervisor.lifecycle.inheritance import Descriptors, Role, in_memory, take_content, take_sockets

_REFUSALS = 256  # so that a client that keeps trying cannot hold up the exit
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]+)):([0-9]{1,5})")


@functools.cache
def take_passed() -> list[socket.socket]:
    return take_sockets(Role.ACTIVATED)


def refuse_waiting(error: HotbedError) -> None:
    """After a failure to start. While a client waits on its socket, systemd starts the daemon again."""
    status = HTTPStatus.BAD_REQUEST if error.type == "bad_setting" else HTTPStatus.SERVICE_UNAVAILABLE
    for listener in take_passed():
        with contextlib.suppress(OSError):
            listener.setblocking(False)
            for _ in range(_REFUSALS):
                refuse_next(listener, error, status)


def split_address(listen: str) -> tuple[str, int]:
    if not (match := _ADDRESS.fullmatch(listen)) or int(match[3]) > 65535:
        problem = f"HB_LISTEN is {listen!r}, but must be HOST:PORT, such as 127.0.0.1:7411 or [::1]:7411."
        raise HotbedError("bad_setting", problem)
    return match[1] or match[2], int(match[3])


class Sockets:
    """TCP is bound at once, so that a port in use is a failure to start."""

    def __init__(self, home: Home, listen: str) -> None:
        passed = take_passed()
        self._path = home.socket
        self._owns_path, self._listen = False, listen
        self._own_unix, self._own_tcp = take_sockets(Role.UNIX), take_sockets(Role.TCP)
        self._passed_unix = [sock for sock in passed if sock.family == socket.AF_UNIX]
        for name in (os.fsdecode(sock.getsockname()) for sock in self._passed_unix):
            if "\0" in name or os.path.realpath(name) != os.path.realpath(self._path):
                raise HotbedError(
                    "bad_setting", f"The socket unit listens on {name!r}, and not on {self._path}."
                )
        self.tcp = [sock for sock in passed if sock.family != socket.AF_UNIX]
        if take_content(Role.ADDRESS).decode() != listen or self.tcp:
            _close(self._own_tcp)
        if listen and not self.tcp:
            self.tcp = self._own_tcp = self._own_tcp or [_bind_tcp(listen)]

    def open(self) -> list[socket.socket]:
        # A `hotbed serve` that ran beside the socket unit has taken the path away from systemd's socket.
        is_served = bool(self._passed_unix or self._own_unix) and _answers(self._path)
        self._owns_path = bool(self._own_unix) or not is_served
        if not is_served:
            _close(self._own_unix)
            self._own_unix = [self._bind_unix()]
        os.chmod(self._path, 0o600)
        return [*self._own_unix, *self._passed_unix, *self.tcp]

    def to_inherit(self) -> Descriptors:
        """Raises OSError."""
        sockets = {Role.ACTIVATED: take_passed(), Role.UNIX: self._own_unix, Role.TCP: self._own_tcp}
        descriptors = {role: [sock.fileno() for sock in each] for role, each in sockets.items()}
        return descriptors | {Role.ADDRESS: [in_memory(self._listen.encode())]}

    def unlink(self) -> None:
        """systemd's socket stays, for clients to wait on until the next daemon."""
        if self._owns_path:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path)

    def _bind_unix(self) -> socket.socket:
        self.unlink()  # this process holds the home's lock, so a socket that is there is a stale one
        listener = socket.socket(socket.AF_UNIX)
        at_short_path(self._path, listener.bind)
        return listener


def _close(listeners: list[socket.socket]) -> None:
    while listeners:
        listeners.pop().close()


def _bind_tcp(listen: str) -> socket.socket:
    host, port = split_address(listen)
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        may_pass = error.errno in (errno.EADDRINUSE, socket.EAI_AGAIN)
        raise HotbedError(
            "cannot_listen" if may_pass else "bad_setting",
            f"Cannot listen on {listen} (HB_LISTEN): {error.strerror}.",
        ) from None


def _answers(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as sock:
        sock.setblocking(False)
        try:
            at_short_path(path, sock.connect)
        except OSError as error:
            return isinstance(error, BlockingIOError)  # its backlog is full
    return True
