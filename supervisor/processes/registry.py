"""The processes that the daemon answers for, by owner. On disk too, for the next daemon to end after a crash.

Each is an empty file named `PID-START`, which needs no sync and works on a full disk.
A grandchild may have been orphaned before anyone reported it. It is known by the random lineage that it
inherited from the daemon, which one more file names. Another names the daemon itself.
"""

import contextlib
import os
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

import psutil
import structlog

from hotbed.processes.boot import boot_id
from hotbed.processes.groups import LINEAGE, kill_trees
from hotbed.sandbox.private_temp import remove_abandoned

log = structlog.get_logger()
Owner = Hashable  # whatever a process must not outlive: the daemon, a runner, the sidecar
_LINEAGE_PREFIX, _DAEMON_PREFIX = "lineage-", "owner-"


def _name(process: psutil.Process) -> str:
    # On Linux the start time counts from boot, so that setting the clock does not change it.
    with contextlib.suppress(FileNotFoundError), open(f"/proc/{process.pid}/stat", "rb") as stat:
        return f"{process.pid}-{boot_id()[:8]}.{int(stat.read().rpartition(b')')[2].split()[19])}"
    return f"{process.pid}-{process.create_time()}"


def _named(name: str) -> Iterator[psutil.Process]:
    with contextlib.suppress(psutil.Error, OSError, ValueError):
        process = psutil.Process(int(name.partition("-")[0]))
        if _name(process) == name and process.status() != psutil.STATUS_ZOMBIE:
            yield process


def _with_lineage(lineage: str) -> Iterator[psutil.Process]:
    """Not this daemon's own ancestors, should a leftover have started it."""
    spared = {psutil.Process(), *psutil.Process().parents()}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process not in spared and process.environ().get(LINEAGE) == lineage:
                yield process


class Registration(NamedTuple):
    process: psutil.Process
    name: str


class ProcessRegistry:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.lineage = f"{_LINEAGE_PREFIX}{os.urandom(16).hex()}"
        self._own_names = (_DAEMON_PREFIX + _name(psutil.Process()), self.lineage)
        self._owned: dict[Owner, dict[int, Registration]] = {}
        os.makedirs(folder, 0o700, exist_ok=True)

    def open(self) -> None:
        """Sweeps up after a daemon that did not `close`."""
        names = os.listdir(self._folder)
        daemons = [name.removeprefix(_DAEMON_PREFIX) for name in names if name.startswith(_DAEMON_PREFIX)]
        copied = any(any(_named(daemon)) for daemon in daemons)  # from a home whose daemon still runs
        leftovers: set[psutil.Process] = set()
        for name in () if copied else names:
            leftovers.update(_with_lineage(name) if name.startswith(_LINEAGE_PREFIX) else _named(name))
        for process in leftovers:
            log.warning("leftover_process_ended", pid=process.pid)
        kill_trees(leftovers)
        for name in () if copied else names:
            if name.startswith(_LINEAGE_PREFIX):
                remove_abandoned(name, daemon_is_gone=True)
        for name in names:
            os.unlink(os.path.join(self._folder, name))
        for name in self._own_names:
            self._note(name)

    def close(self) -> None:
        remove_abandoned(self.lineage, daemon_is_gone=True)
        for name in self._own_names:
            self._erase(name)

    def _erase(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(self._folder, name))

    def _note(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.close(os.open(os.path.join(self._folder, name), os.O_CREAT | os.O_WRONLY, 0o600))

    def add(self, pid: int, *, owner: Owner) -> None:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            name = _name(process)
            self._owned.setdefault(owner, {})[pid] = Registration(process, name)
            self._note(name)

    def forget(self, pid: int, *, owner: Owner) -> None:
        if entry := self._owned.get(owner, {}).pop(pid, None):
            self._erase(entry.name)
            if not self._owned[owner]:
                del self._owned[owner]

    def has_processes(self, owner: Owner) -> bool:
        return owner in self._owned

    def take(self, owner: Owner) -> list[Registration]:
        """For `end`. They stay on disk until then."""
        return list(self._owned.pop(owner, {}).values())

    def end(self, entries: Collection[Registration], others: Collection[psutil.Process]) -> None:
        """Blocking, and safe in any thread."""
        kill_trees({*(entry.process for entry in entries), *others})
        for entry in entries:
            self._erase(entry.name)
