"""Sees that a sandboxed command reaches its own listeners, and none that this probe has opened beside it."""

import os
import shlex
import socket
import sys
import tempfile

from harness_host.tools.base import ToolContext, ToolError
from harness_host.tools.shell import Shell
from hotbed.processes.unix_socket import at_short_path
from hotbed.protocol.doctor import Check

_TIMEOUT_S = 10
_FIX = "Use Linux 5.14 or newer, with the modules tcp_diag and unix_diag. A container needs --cap-add SYS_PTRACE."
_ATTEMPTS = """
import socket, sys
def attempt(name, family, kind, address):
    try:
        sock = socket.socket(family, kind)
        sock.connect(address)
        sock.send(b"x")
        print(name)
    except OSError:
        pass
attempt("TCP", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", int(sys.argv[1])))
attempt("", socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", int(sys.argv[2])))
attempt("Unix", socket.AF_UNIX, socket.SOCK_STREAM, sys.argv[3])
if sys.platform == "linux":
    for family, address in ((socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, "")):
        own = socket.socket(family)
        own.bind(address)
        own.listen()
        socket.socket(family).connect(own.getsockname())
"""


async def check_network(context: ToolContext) -> Check:
    """Where the sandbox works."""
    if problem := await _problem(context):
        return Check("network", "fail", problem, _FIX)
    try:
        with socket.socket(socket.AF_UNIX) as sock:
            at_short_path(context.home.network_socket, sock.connect)
    except OSError as error:
        return Check("network", "fail", f"Commands reach no host: {error}.", "Restart the daemon.")
    return Check("network", "ok", "A command could not reach a TCP, UDP or Unix socket outside it.")


async def _problem(context: ToolContext) -> str:
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp,
        socket.create_server(path := os.path.join(folder, "s"), family=socket.AF_UNIX),
    ):
        udp.bind(("127.0.0.1", 0))
        ports = [str(sock.getsockname()[1]) for sock in (tcp, udp)]
        shell = Shell(context)
        try:
            command = shlex.join([sys.executable, "-I", "-S", "-c", _ATTEMPTS, *ports, path])
            status, output = await shell.run(command, timeout_s=_TIMEOUT_S)
        except ToolError as error:
            return str(error)
        finally:
            shell.close()
        if status != 0:
            return f"A command could not reach its own server: {output.strip().rpartition(chr(10))[2]}"
        reached = output.split() + ["UDP"] * _has_datagram(udp)
    return f"A command reached sockets outside the sandbox: {', '.join(reached)}." if reached else ""


def _has_datagram(sock: socket.socket) -> bool:
    try:
        return bool(sock.recv(1, socket.MSG_DONTWAIT))
    except BlockingIOError:
        return False
