"""Holds the runner and the harness imported, and forks a runner on request: `BUILD SOCKET_FD`.

It has no threads and no event loop by then, which makes forking safe. Its socket is also its lifeline.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import traceback
from typing import NoReturn

import msgspec
import psutil

from hotbed.processes.collector import long_lived
from hotbed.processes.groups import end_descendants
from hotbed.processes.heap import collect_less_often, settle_heap
from hotbed.processes.lifetime import require_build
from hotbed.processes.reaper import exited_children
from hotbed.protocol.frames import Exited, Forked, Launch, Ready
from runner import hosting
from runner.main import run
from runner.warm_up import warm_up_reading

_WARM_UP_READS = 8  # after which Python has specialised the bytecode
_decode_launch = msgspec.json.Decoder(Launch).decode


class ForkService:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._child_exited, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self) -> None:
        self._report(Ready())
        waiting = select.poll()
        waiting.register(self._control, select.POLLIN)
        waiting.register(self._child_exited, select.POLLIN)
        while True:
            for descriptor, _ in waiting.poll():
                if descriptor == self._child_exited.fileno():
                    self._reap()
                elif not self._fork():
                    return

    def _reap(self) -> None:
        self._child_exited.recv(4096)
        for pid, status in exited_children():
            self._report(Exited(pid, status))

    def _fork(self) -> bool:
        request, descriptors, _, _ = socket.recv_fds(self._control, 1024, 2)
        if not request:
            return False
        launch = _decode_launch(request)
        pid = os.fork()
        if pid == 0:
            self._become_runner(launch, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        self._report(Forked(pid))
        return True

    def _become_runner(self, launch: Launch, channel: int, lifeline: int) -> NoReturn:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (self._control, self._child_exited, self._wakeup):
                inherited.close()
            run(launch, channel, lifeline)
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    def _report(self, frame: Ready | Forked | Exited) -> None:
        self._control.send(msgspec.json.encode(frame))


def main() -> None:
    require_build(sys.argv[1])
    with long_lived():
        problem = hosting.import_harness()
    if not problem:  # a failure is the runner's to report, with its fallback
        from harness_host.builtin.warm_up import warm_up_before_forking

        warm_up_before_forking()
    for _ in range(_WARM_UP_READS):
        warm_up_reading()
    settle_heap()
    collect_less_often()
    with contextlib.suppress(ConnectionError):
        ForkService(socket.socket(fileno=int(sys.argv[2]))).serve()
    # The supervisor has gone. Runners end themselves, unless they are stopped or stuck in C.
    psutil.wait_procs(psutil.Process().children(), timeout=1)
    end_descendants()


if __name__ == "__main__":
    main()
