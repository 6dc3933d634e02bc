"""What children print, such as a dying runner's traceback, logged under the turn that it belongs to."""

import asyncio
import contextlib
import os
import socket
import struct
import sys
import weakref
from typing import Any, Protocol

import structlog

log = structlog.get_logger()
_PAUSE_S = 0.005  # between reads, so that a flood of prints cannot take over the event loop
_CREDENTIALS = struct.Struct("3i")  # pid, uid, gid


class HasLogger(Protocol):
    @property
    def log(self) -> Any: ...


class StrayOutput:
    """All children share one socket. Linux says who wrote each piece; elsewhere it is logged without ids."""

    def __init__(self) -> None:
        self.runners: weakref.WeakValueDictionary[int, HasLogger] = weakref.WeakValueDictionary()  # by pid
        self._source, self.sink = socket.socketpair()
        if sys.platform == "linux":
            self._source.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._loop = asyncio.get_running_loop()
        self._watch()

    def _watch(self) -> None:
        self._loop.add_reader(self._source, self._log)

    def _log(self) -> None:
        output, ancillary, _, _ = self._source.recvmsg(1 << 16, socket.CMSG_SPACE(_CREDENTIALS.size))
        runner = self._runner_of(_CREDENTIALS.unpack(ancillary[0][2])[0]) if ancillary else None
        (runner.log if runner else log).warning(
            "child_output", output=output.decode(errors="replace").rstrip()
        )
        self._loop.remove_reader(self._source)
        self._loop.call_later(_PAUSE_S, self._watch)

    def _runner_of(self, pid: int) -> HasLogger | None:
        with contextlib.suppress(OSError):  # a child harness is in its runner's group
            return self.runners.get(pid) or self.runners.get(os.getpgid(pid))
        return None
