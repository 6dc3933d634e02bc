"""A worker: it takes tasks from Temporal, and runs each as a local batch would, under its own ceiling."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from datetime import timedelta
from pathlib import Path

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker

from hotbed.batch.daemon_link import DaemonUnavailable
from hotbed.batch.fleet.ceiling import WorkerCeiling
from hotbed.batch.fleet.connection import identity
from hotbed.batch.fleet.messages import ACTIVITY, Assignment, Outcome
from hotbed.batch.fleet.parts import pack
from hotbed.batch.fleet.workflow import TaskWorkflow
from hotbed.batch.results import without_work
from hotbed.batch.task_runner import TaskRunner
from hotbed.batch.tasks import Task
from hotbed.errors import HotbedError
from hotbed.settings.ceiling import Ceiling
from hotbed.settings.home import Home
from hotbed.ui.terminal import report

_HEARTBEAT_S = 3.0  # a cancel comes in the reply to one
_WORKFLOW_TASKS = 8  # a busy machine that took hundreds would let them time out
_NO_LIMIT = timedelta(days=30)


class TaskWorker:
    def __init__(self, runner: TaskRunner, ceiling: WorkerCeiling, store: Path | None) -> None:
        self._runner, self._ceiling, self._store = runner, ceiling, store
        self._stopping = asyncio.Event()
        self._failure: DaemonUnavailable | None = None
        self._running: set[asyncio.Task[Outcome]] = set()

    async def serve(self, client: Client, queue: str, concurrency: int) -> None:
        """Returns after `stop`, once its tasks are over. Raises HotbedError."""
        try:
            async with Worker(
                client,
                task_queue=queue,
                workflows=[TaskWorkflow],
                activities=[self.run_task],
                max_concurrent_activities=concurrency,
                max_concurrent_workflow_tasks=_WORKFLOW_TASKS,
                max_cached_workflows=0,  # or a dead worker's workflows would first be offered to it again
                max_heartbeat_throttle_interval=timedelta(seconds=_HEARTBEAT_S),
                graceful_shutdown_timeout=_NO_LIMIT,
            ):
                report(f"{identity()} takes tasks from the queue {queue}.")
                await self._stopping.wait()
        except RuntimeError as error:
            raise HotbedError("temporal_failed", f"The worker cannot go on: {error}") from None
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        """Take no further task. A second call gives up those under way."""
        if self._stopping.is_set():
            for running in self._running:
                running.cancel()
        else:
            report("Stopping once the tasks under way are over. A second signal gives them up.")
            self._stopping.set()

    @activity.defn(name=ACTIVITY)
    async def run_task(self, payload: bytes) -> bytes:
        assignment = Assignment.decoded(payload)
        task, ceiling = self._ceiling.hold(assignment.task)
        is_contained = ceiling is not None and not ceiling.hosts
        running = asyncio.create_task(self._run(assignment, task, ceiling))
        self._running.add(running)
        try:
            async with _heartbeats(is_contained, min(_HEARTBEAT_S, assignment.heartbeat_timeout_s / 4)):
                return (await running).encoded()
        except asyncio.CancelledError:
            report(f"{task.id}: stopped")
            return Outcome("lost", is_contained, "its worker was stopped").encoded()
        except DaemonUnavailable as error:  # or this worker would take every task, and lose each
            self._failure = error
            self._stopping.set()
            return Outcome("lost", is_contained, "its worker had no daemon").encoded()
        finally:
            self._running.remove(running)

    async def _run(self, assignment: Assignment, task: Task, ceiling: Ceiling | None) -> Outcome:
        session_id = f"{self._runner.name}-{secrets.token_hex(8)}"
        try:
            try:
                self._ceiling.require_repo(task.repo)
            except HotbedError as error:
                finished = without_work(task.id, "failed", error.type, error.message)
            else:
                finished = await self._runner.run(task, session_id, assignment.batch, ceiling)
            finished.result.worker = identity()
            report(f"{task.id}: {finished.result.status}")
            shared = Path(self._store or assignment.store, assignment.run_id)
            spare = Path(Home.from_environment().batches, "unsent", session_id)
            return await asyncio.to_thread(pack, finished, shared, spare)
        finally:
            await self._runner.discard(session_id)


@contextlib.asynccontextmanager
async def _heartbeats(is_contained: bool, every_s: float) -> AsyncIterator[None]:
    async def beat() -> None:
        while True:
            activity.heartbeat(is_contained)
            await asyncio.sleep(every_s)

    beating = asyncio.create_task(beat())
    try:
        yield
    finally:
        beating.cancel()
