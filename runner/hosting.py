"""Two transports around one harness: in this process, or as a child on NDJSON stdin and stdout."""

import asyncio
import os
import socket
import sys
import traceback

from hotbed.processes.programs import build_id, command
from hotbed.protocol.channel import Channel
from hotbed.protocol.frames import Launch, Log, ToHarness

_FRAME_START = b'{"frame":'


def import_harness() -> str:
    """Returns why the harness could not be imported, or nothing."""
    try:
        import harness_host.child  # noqa: F401
    except Exception as error:
        return "".join(traceback.format_exception_only(error)).strip()
    return ""


class InProcessHosting:
    warning = ""

    def __init__(self, launch: Launch) -> None:
        self._standby = launch.standby

    def attach(self, supervisor: Channel) -> None:
        from harness_host.host import Host

        self._host = Host(supervisor, standby=self._standby)

    def send(self, frame: ToHarness) -> None:
        self._host.receive(frame)

    async def finished(self) -> int:
        await self._host.serve()
        return 0


class ChildHosting:
    """Start it before the runner has a thread or an event loop, because it may fork."""

    def __init__(self, launch: Launch, own_descriptors: tuple[int, ...], warning: str = "") -> None:
        self.warning = warning
        self._socket, stdio = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        with stdio:
            if "harness_host.child" in sys.modules:
                self._pid = self._fork(launch, stdio.fileno(), lifeline, own_descriptors)
            else:
                os.set_inheritable(lifeline, True)
                argv = command("harness_host", build_id(), lifeline, int(launch.standby))
                actions = [(os.POSIX_SPAWN_DUP2, stdio.fileno(), target) for target in (0, 1)]
                self._pid = os.posix_spawn(argv[0], argv, os.environ, file_actions=actions)
        os.close(lifeline)

    def _fork(self, launch: Launch, stdio: int, lifeline: int, own_descriptors: tuple[int, ...]) -> int:
        from harness_host import child

        pid = os.fork()
        if pid == 0:
            os.dup2(stdio, 0)
            os.dup2(stdio, 1)
            for descriptor in (*own_descriptors, stdio, self._lifeline, self._socket.detach()):
                os.close(descriptor)
            child.run(lifeline, standby=launch.standby)
        return pid

    def attach(self, supervisor: Channel) -> None:
        self._supervisor = supervisor
        self._ended = asyncio.Event()
        self._catching_up: asyncio.Task[None] | None = None
        self._host = Channel(self._socket, self._relay, self._ended.set)

    def send(self, frame: ToHarness) -> None:
        self._host.send(frame, at_once=True)

    async def finished(self) -> int:
        await self._ended.wait()
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])

    def _relay(self, line: bytes) -> None:
        if line.startswith(_FRAME_START):
            self._supervisor.send_line(line)
        else:  # printed before the host had moved its stdout aside
            noise, start, rest = line.partition(_FRAME_START)
            self._supervisor.send(Log("warning", "child_output", {"line": noise.decode(errors="replace")}))
            if start:
                self._supervisor.send_line(start + rest)
        if self._supervisor.blocked and self._catching_up is None:
            self._host.pause_reading()
            self._catching_up = asyncio.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        await self._supervisor.drained()
        self._catching_up = None
        self._host.resume_reading()


Hosting = InProcessHosting | ChildHosting


def load_harness(launch: Launch, own_descriptors: tuple[int, ...]) -> Hosting:
    if not launch.in_process:
        return ChildHosting(launch, own_descriptors)
    if problem := import_harness():
        warning = f"The harness could not be loaded in-process, so it runs as a child: {problem}"
        return ChildHosting(launch, own_descriptors, warning)
    return InProcessHosting(launch)
