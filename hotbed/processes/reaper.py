"""Starts children and collects every exit, adopted orphans included.

A process that uses a Reaper starts all its children through it: `waitpid(-1)` would take the exit
status from under `subprocess` or the event loop.
"""

import asyncio
import contextlib
import ctypes
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hotbed.processes.child import ChildProcess

_PR_SET_CHILD_SUBREAPER = 36
_prctl = getattr(ctypes.CDLL(None), "prctl", None)  # Linux has it


def adopt_orphans() -> None:
    """Have orphaned descendants become this process's children, where the OS can."""
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def exited_children() -> Iterator[tuple[int, int]]:
    """Reap each child that has ended: its pid, and its exit code or minus its signal."""
    with contextlib.suppress(ChildProcessError):
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            yield reaped[0], os.waitstatus_to_exitcode(reaped[1])


def describe_exit(status: int | None) -> str:
    if status is None:
        return "ended"
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with code {status}"


class Reaper:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._watched: dict[int, asyncio.Future[int]] = {}
        # uvloop refuses add_signal_handler(SIGCHLD), but it does wake up for a plain handler.
        signal.signal(signal.SIGCHLD, self._wake)

    def start(
        self,
        argv: Sequence[str],
        *,
        popen: Callable[..., subprocess.Popen[bytes]] = subprocess.Popen,
        **options: Any,
    ) -> ChildProcess:
        """Start a program in a session of its own, with Popen's options."""
        child = popen(argv, start_new_session=True, **options)
        child.returncode = 0  # so that Popen never waits for it
        return ChildProcess(child.pid, self.watch(child.pid))

    def watch(self, pid: int) -> asyncio.Future[int]:
        exited = self._watched[pid] = self._loop.create_future()
        return exited

    def watches(self, pid: int) -> bool:
        return pid in self._watched

    def report(self, pid: int, status: int) -> None:
        exited = self._watched.pop(pid, None)
        if exited is not None and not exited.done():
            exited.set_result(status)

    def reap(self) -> None:
        for pid, status in exited_children():
            self.report(pid, status)

    def _wake(self, *_: object) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self.reap)
