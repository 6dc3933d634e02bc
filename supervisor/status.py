"""The status document, for `/v1/status` and `HB_STATUS_FILE`, and whether turns can run."""

import asyncio
import os
from pathlib import Path

import msgspec
import structlog

import hotbed
from hotbed.errors import HotbedError
from hotbed.processes.programs import build_id
from hotbed.protocol.events import now
from hotbed.protocol.status import DaemonStatus, QueueStatus, SessionCacheStatus
from hotbed.settings.home import Home
from supervisor.state import DaemonState
from supervisor.store.errors import NO_SPACE, is_full
from supervisor.telemetry import logs
from supervisor.turns.process_limit import process_limit_problem

log = structlog.get_logger()
HEARTBEAT_S = 1.0


class StatusReporter:
    def __init__(self, home: Home, daemon: DaemonState) -> None:
        self._home, self._daemon = home, daemon
        self._started_at = now()

    def document(self) -> DaemonStatus:
        daemon, queue = self._daemon, self._daemon.queue
        return DaemonStatus(
            pid=os.getpid(),
            version=hotbed.__version__,
            build=build_id(),
            state="stopping" if queue.stopped else "ready" if daemon.pool.warm else "warming",
            started_at=self._started_at,
            heartbeat=now(),
            home=self._home.state,
            queue=QueueStatus(len(queue.running), queue.waiting),
            pool=daemon.pool.status(),
            session_cache=SessionCacheStatus(**daemon.reader.counters()),
            sidecar=daemon.sidecar.status(),
            dropped_log_lines=logs.dropped_lines(),
            settings=daemon.settings,
        )

    async def keep_in_file(self, path: str) -> None:
        failing = False
        while True:
            try:
                await asyncio.to_thread(_replace, Path(path), msgspec.json.encode(self.document()))
                failing = False
            except OSError as error:
                if not failing:
                    log.warning("status_file_not_written", path=path, error=str(error))
                failing = True
            await asyncio.sleep(HEARTBEAT_S)


async def require_health(daemon: DaemonState) -> None:
    """Raises HotbedError with the cause, unless a turn would start at once."""
    if daemon.queue.stopped:
        raise HotbedError("shutting_down", "The daemon is shutting down.")
    if problem := process_limit_problem():
        raise HotbedError("not_ready", problem)
    if is_full(home := os.path.dirname(daemon.database.path)):
        raise HotbedError("storage_failed", f"Cannot write in {home}. {NO_SPACE}")
    await daemon.recovery.require()
    if daemon.database.failing:
        await daemon.sessions.require_writable()
    if not daemon.pool.warm:
        raise HotbedError("not_ready", "The daemon is up, but no runner is waiting yet.")


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.draft")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.unlink(missing_ok=True)
    with draft.open("xb") as file:  # never through a link that someone left in a shared folder
        file.write(content + b"\n")
    draft.replace(path)
