"""Ending processes that Hotbed started. psutil checks each one's start time, so a reused pid is safe."""

import contextlib
import os
import signal

import psutil

# Set for everything that a daemon starts, to a value that no other process has.
LINEAGE = "HB_LINEAGE"
# Started by this process but no longer its descendants, as happens where there is no subreaper.
detached: list[psutil.Process] = []


def signal_group(pgid: int, number: int = signal.SIGKILL) -> bool:
    """Returns whether the group still had members."""
    try:
        os.killpg(pgid, number)
    except (ProcessLookupError, PermissionError):  # macOS answers EPERM for a group of zombies
        return False
    return True


def members(pgid: int) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(pid) == pgid:
                found.append(psutil.Process(pid))
    return found


def kill_tree(root: psutil.Process) -> None:
    """Kill a process and its descendants, with their groups, which catches any that fork meanwhile."""
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(OSError, psutil.Error):
                if process.pid == os.getpid() or not process.is_running():
                    continue
                if os.getsid(process.pid) != os.getsid(0):
                    signal_group(os.getpgid(process.pid))
                process.kill()


def end_descendants() -> None:
    with contextlib.suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)  # raises when there is no child, which spares a walk over all processes
        kill_tree(psutil.Process())
    end_detached()


def end_detached() -> None:
    while detached:
        kill_tree(detached.pop())
