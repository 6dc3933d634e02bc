"""Which processes the daemon answers for, kept on disk so that the next daemon can sweep up after a crash.

Each is an empty file named `PID-START`, which needs no sync and works on a full disk.
"""

import contextlib
import os

import psutil
import structlog

from hotbed.processes.groups import kill_tree

log = structlog.get_logger()


def _name(process: psutil.Process) -> str:
    # On Linux the start time counts from boot, so that setting the clock does not change it.
    with contextlib.suppress(FileNotFoundError), open(f"/proc/{process.pid}/stat", "rb") as stat:
        return f"{process.pid}-{_BOOT}.{int(stat.read().rpartition(b')')[2].split()[19])}"
    return f"{process.pid}-{process.create_time()}"


def _boot_id() -> str:
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read(8)
    return ""


_BOOT = _boot_id()


class Ledger:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._entries: dict[int, tuple[psutil.Process, str]] = {}
        os.makedirs(folder, 0o700, exist_ok=True)

    def sweep_leftovers(self) -> None:
        for name in os.listdir(self._folder):
            with contextlib.suppress(psutil.Error, OSError, ValueError):
                process = psutil.Process(int(name.partition("-")[0]))
                if _name(process) == name:
                    log.warning("leftover_process_ended", pid=process.pid)
                    kill_tree(process)
            os.unlink(os.path.join(self._folder, name))

    def add(self, pid: int) -> None:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            path = os.path.join(self._folder, _name(process))
            self._entries[pid] = process, path
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))

    def forget(self, pid: int) -> None:
        if entry := self._entries.pop(pid, None):
            with contextlib.suppress(OSError):
                os.unlink(entry[1])

    def end(self, pid: int) -> None:
        if (entry := self._entries.get(pid)) and entry[0].is_running():
            kill_tree(entry[0])
        self.forget(pid)
