"""The processes of one job: its sandbox, its leader (`hotbed/sandbox/job_leader.py`) and what that starts."""

import asyncio
import contextlib
import os
import socket
import termios
from collections.abc import Sequence
from typing import IO, Any

import msgspec
import psutil

from hotbed.processes.child import ChildProcess, pipe
from hotbed.processes.groups import LINEAGE
from hotbed.processes.programs import bare_command
from hotbed.protocol.frames import StartJob
from hotbed.sandbox.bash import script_arguments, unnamed_file
from hotbed.sandbox.sandbox import Sandbox
from hotbed.sandbox.spec import SandboxSpec
from supervisor.jobs.output import JobCapture
from supervisor.processes.children import Children

_WINDOW = (40, 120)  # rows and columns
_EXIT_WAIT_S = 2.0
_INPUT_WAIT_S, _INPUT_POLL_S = 5.0, 0.02


class JobProcess:
    def __init__(self, children: Children) -> None:
        self._children = children
        self._resources = contextlib.ExitStack()
        self._started: list[ChildProcess] = []
        self._sandbox: Sandbox | None = None
        self._loop = asyncio.get_running_loop()
        # Its status, and whether it left processes.
        self.shell_exited: asyncio.Future[tuple[int, bool]] = self._loop.create_future()

    async def start(self, request: StartJob, workspace: str, private_folder: str) -> None:
        """Raises NoSandbox, OSError or ValueError."""
        try:
            if request.rights.sandbox:
                from hotbed.sandbox.opening import open_sandbox  # few daemons need it, and none to start

                spec = msgspec.json.decode(request.rights.sandbox, type=SandboxSpec)
                self._sandbox = await open_sandbox(spec, self._start_child)
                self._resources.callback(self._sandbox.close)
            self._start_leader(request, workspace, private_folder)
        except BaseException:
            self._resources.close()
            raise

    async def write(self, data: bytes) -> int:
        """Returns how much the job took in good time. Raises OSError."""
        written, deadline = 0, self._loop.time() + _INPUT_WAIT_S
        while written < len(data) and not self._input.closed and self._loop.time() < deadline:
            try:
                written += os.write(self._input.fileno(), data[written:])
            except BlockingIOError:
                await asyncio.sleep(_INPUT_POLL_S)
        return written

    def ports(self) -> list[int]:
        """Blocking."""
        found: set[int] = set()
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(self.leader.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    connections = process.net_connections("tcp")
                    found.update(each.laddr.port for each in connections if each.status == psutil.CONN_LISTEN)
        return sorted(found)

    def take_blocked(self) -> list[str]:
        return self._sandbox.take_blocked(self.leader) if self._sandbox else []

    async def close(self) -> None:
        """Ends whatever still runs."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        is_clean = await self.leader.wait(_EXIT_WAIT_S) == 0
        if not self.shell_exited.done():
            self._receive()
        self._loop.remove_reader(self._socket.fileno())
        self.output.drain()
        self._resources.close()
        if is_clean:
            await asyncio.gather(*(child.wait(_EXIT_WAIT_S) for child in self._started))
        # The orphans of a leader that was killed have come to the supervisor.
        if not is_clean or self._children.registry.has_processes(self):
            await self._children.sweeper.sweep(self, orphans=True)

    def _start_leader(self, request: StartJob, workspace: str, private_folder: str) -> None:
        ours = self._resources
        with contextlib.ExitStack() as theirs:
            self._socket, far = socket.socketpair()
            ours.enter_context(self._socket)
            theirs.enter_context(far)
            script = theirs.enter_context(unnamed_file(private_folder, _script(request)))
            source, sink = self._open_streams(theirs, terminal=request.terminal)
            start = self._sandbox.start if self._sandbox else self._start_child
            self.leader = start(
                bare_command("hotbed.sandbox.job_leader", far.fileno(), *script_arguments(script.fileno())),
                env=request.env,
                cwd=workspace,
                stdin=source.fileno(),
                stdout=sink.fileno(),
                stderr=sink.fileno(),
                pass_fds=(far.fileno(), script.fileno()),
            )
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket.fileno(), self._receive)

    def _open_streams(self, theirs: contextlib.ExitStack, *, terminal: bool) -> tuple[IO[bytes], IO[bytes]]:
        """Returns the job's own ends of its input and its output."""
        ours = self._resources
        source: IO[bytes]
        sink: IO[bytes]
        output: IO[bytes]
        if terminal:
            near, far = os.openpty()
            self._input: IO[bytes] = ours.enter_context(open(near, "r+b", 0))  # noqa: SIM115
            source = sink = theirs.enter_context(open(far, "r+b", 0))  # noqa: SIM115
            output = self._input
            termios.tcsetwinsize(far, _WINDOW)
        else:
            source, self._input = pipe(theirs, ours)
            output, sink = pipe(theirs, theirs)
        os.set_blocking(self._input.fileno(), False)
        self.output = JobCapture(os.dup(output.fileno()))
        ours.callback(self.output.close)
        return source, sink

    def _start_child(self, argv: Sequence[str], **options: Any) -> ChildProcess:
        registry = self._children.registry
        options["env"] = {**options["env"], LINEAGE: registry.lineage}
        options.setdefault("stderr", self._children.output.sink.fileno())
        child = self._children.reaper.start(argv, **options)
        registry.add(child.pid, owner=self)
        child.exited.add_done_callback(lambda _: registry.forget(child.pid, owner=self))
        self._started.append(child)
        return child

    def _receive(self) -> None:
        """The leader sends one message. It shares the job's sandbox, so nothing about that is taken on trust."""
        self._loop.remove_reader(self._socket.fileno())
        with contextlib.suppress(OSError, ValueError):
            status, has_processes = map(int, self._socket.recv(64).split())
            if -64 <= status <= 255:
                self.output.drain()
                self.shell_exited.set_result((status, bool(has_processes)))


def _script(request: StartJob) -> bytes:
    # Python, which the leader runs in, sets this variable in the C locale.
    undo = "" if "LC_CTYPE" in request.env else "unset LC_CTYPE; "
    return f"{undo}{request.command}\0".encode(errors="replace")
