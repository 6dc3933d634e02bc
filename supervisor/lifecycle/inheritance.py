"""The descriptors that a daemon starts with, and those that it leaves to the next one.

They come from systemd's socket unit, from its descriptor store, or from the daemon that this one replaces by exec.
The daemon imports this before it takes its lock, so it needs only the standard library.
"""

import functools
import json
import os
import socket
import sys
from enum import StrEnum

VARIABLE = "HOTBED_INHERITED_FDS"
_FIRST_PASSED = 3
_SOCKET_BUFFER_BYTES = 4 << 20


class Role(StrEnum):
    """Another build reads these names, so they never change."""

    ACTIVATED = "activated"  # a socket unit's listeners
    UNIX = "unix-listener"
    TCP = "tcp-listener"
    ADDRESS = "tcp-address"  # holds the HB_LISTEN that the TCP listener was bound for
    CONNECTION = "connection"
    CALLERS = "callers"  # holds what the callers of unfinished turns brought
    LOCK = "lock"


Descriptors = dict[Role, list[int]]


@functools.cache
def inherited() -> Descriptors:
    """Call it before any child starts."""
    given: dict[str, list[int]] = json.loads(os.environ.pop(VARIABLE, "{}"))
    found = {role: given.get(role, []) for role in Role}
    pid, count, names = (os.environ.pop(f"LISTEN_{name}", "") for name in ("PID", "FDS", "FDNAMES"))
    if pid == str(os.getpid()) and count.isdecimal():
        named = dict(enumerate(names.split(":")))
        for index in range(int(count)):
            role = next((role for role in Role if role == named.get(index)), Role.ACTIVATED)
            found[role].append(_FIRST_PASSED + index)
    for descriptors in found.values():
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
    return found


def take_sockets(role: Role) -> list[socket.socket]:
    return [socket.socket(fileno=descriptor) for descriptor in inherited().pop(role, [])]


def take_content(role: Role) -> bytes:
    content = b""
    for descriptor in inherited().pop(role, []):
        with open(descriptor, "rb") as file:
            content = file.read()
    return content


def in_memory(content: bytes) -> int:
    """A descriptor that reads as that content, which is on no disk. Raises OSError."""
    if sys.platform == "linux":
        descriptor = os.memfd_create("hotbed")
        with open(descriptor, "wb", closefd=False) as file:
            file.write(content)
        os.lseek(descriptor, 0, os.SEEK_SET)
        return descriptor
    source, sink = socket.socketpair()
    with source, sink:
        source.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER_BYTES)
        sink.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
        sink.setblocking(False)
        sink.sendall(content)
        return source.detach()


def replace_process(argv: list[str], env: dict[str, str], descriptors: Descriptors) -> None:
    """Returns only by raising OSError."""
    for numbers in descriptors.values():
        for descriptor in numbers:
            os.set_inheritable(descriptor, True)
    kept = {name: value for name, value in env.items() if not name.startswith("LISTEN_")}
    os.execve(argv[0], argv, kept | {VARIABLE: json.dumps(descriptors)})
