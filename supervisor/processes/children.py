"""The supervisor's own children: how they start, where their stray output goes, and their orphans."""

import asyncio
import contextlib
import os
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hotbed.processes.child import ChildProcess
from hotbed.processes.groups import LINEAGE
from hotbed.processes.programs import build_id, command
from hotbed.processes.reaper import Reaper, adopt_orphans
from hotbed.protocol.frames import EXIT_OTHER_BUILD
from supervisor.processes.registry import ProcessRegistry
from supervisor.processes.stray_output import StrayOutput
from supervisor.processes.sweeper import Sweeper


class Children:
    def __init__(self, registry: ProcessRegistry, env: dict[str, str]) -> None:
        adopt_orphans()
        self.reaper = Reaper()
        self.registry = registry
        self.sweeper = Sweeper(registry, self.reaper)
        os.environ[LINEAGE] = registry.lineage  # for the sandboxes that the supervisor opens itself
        self._env = env | {LINEAGE: registry.lineage}
        self.output = StrayOutput()
        # Resolves to whether a daemon of the child's build takes over.
        self.on_other_build: Callable[[], asyncio.Future[bool]] | None = None

    def start(self, module: str, *arguments: object, descriptors: Sequence[int]) -> ChildProcess:
        child = self.reaper.start(
            command(module, build_id(), *descriptors, *arguments),
            env=self._env,
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=self.output.sink.fileno(),
            stderr=self.output.sink.fileno(),
        )
        child.exited.add_done_callback(self._check_build)
        return self._register(child)

    def adopt(self, pid: int) -> ChildProcess:
        """One that the fork server started. Its exit comes through `Reaper.report`."""
        return self._register(ChildProcess(pid, self.reaper.watch(pid)))

    def _check_build(self, exited: asyncio.Future[int]) -> None:
        if exited.result() == EXIT_OTHER_BUILD and self.on_other_build:
            self.on_other_build()

    def _register(self, child: ChildProcess) -> ChildProcess:
        self.registry.add(child.pid, owner=self)
        child.exited.add_done_callback(lambda _: self.registry.forget(child.pid, owner=self))
        return child


class ChildPipes(NamedTuple):
    """A channel, and a lifeline whose EOF tells the child to exit."""

    channel: socket.socket
    lifeline: int
    child_channel: int
    child_lifeline: int


@contextlib.contextmanager
def child_pipes() -> Iterator[ChildPipes]:
    """Start the child inside. Its ends are closed afterwards, and ours too if starting it failed."""
    with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
        near, far = socket.socketpair()
        ours.enter_context(near)
        theirs.enter_context(far)
        watched, held = os.pipe()
        ours.callback(os.close, held)
        theirs.callback(os.close, watched)
        yield ChildPipes(near, held, far.fileno(), watched)
        ours.pop_all()
