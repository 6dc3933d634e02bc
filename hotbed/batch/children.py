"""Starts a batch's processes.

A `Reaper` collects every child's exit, so it would take that of a daemon which the client is starting.
"""

import asyncio
import contextlib
import subprocess
import threading
from collections.abc import Sequence
from typing import Any

from hotbed.processes.child import ChildProcess


def start_child(argv: Sequence[str], **options: Any) -> ChildProcess:
    """In a session of its own, with Popen's options."""
    loop = asyncio.get_running_loop()
    exited: asyncio.Future[int] = loop.create_future()
    process = subprocess.Popen(argv, start_new_session=True, **options)

    def wait() -> None:
        status = process.wait()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(exited.set_result, status)

    threading.Thread(target=wait, daemon=True).start()
    return ChildProcess(process.pid, exited)
