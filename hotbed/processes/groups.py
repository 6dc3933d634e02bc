"""Ending processes that Hotbed started, by their ids."""

import contextlib
import os
import signal

import psutil


def signal_group(pgid: int, number: int = signal.SIGKILL) -> bool:
    """Returns whether the group still had members."""
    try:
        os.killpg(pgid, number)
    except (ProcessLookupError, PermissionError):  # macOS answers EPERM for a group of zombies
        return False
    return True


def kill_tree(root: psutil.Process) -> None:
    """Kill a process and all that descends from it, whichever group each has moved to."""
    with contextlib.suppress(psutil.Error):
        for process in [*root.children(recursive=True), root]:
            with contextlib.suppress(psutil.Error):
                if process.pid != os.getpid():
                    process.kill()
