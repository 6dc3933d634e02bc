"""The command's side of a fleet: it starts a workflow for each task, under the id of the task's run."""

import asyncio
import contextlib
import itertools
import secrets
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from temporalio import exceptions
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.service import RPCError, RPCStatusCode

from hotbed.backoff import backoff_s
from hotbed.batch.backend import Backend
from hotbed.batch.fleet.connection import connect
from hotbed.batch.fleet.messages import WORKFLOW, Assignment, Outcome, is_contained
from hotbed.batch.fleet.parts import unpack
from hotbed.batch.fleet.workflow import MOST_ATTEMPTS
from hotbed.batch.output_folder import TaskRun
from hotbed.batch.results import Finished, without_work
from hotbed.batch.tasks import Task
from hotbed.errors import HotbedError
from hotbed.ui.terminal import report

T = TypeVar("T")
_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
)
_SHORTEST_RETENTION_S = 3600  # for which Temporal remembers a workflow that has ended
_STOP_S, _COMPLAIN_EVERY_S = 10.0, 60.0
_MAY_HAVE_ACTED = "It may have acted outside its checkout, so it was not started again."


class Fleet:
    is_fleet = True

    def __init__(self, client: Client, queue: str, store: Path, heartbeat_timeout_s: float) -> None:
        self._client, self._queue, self._store = client, queue, store
        self._heartbeat_timeout_s = heartbeat_timeout_s
        self._batch = secrets.token_hex(8)
        self._complained_at = float("-inf")

    async def require_model(self, model: str | None) -> None:
        """Each worker has models and keys of its own, which it checks as it starts."""

    async def has_workers(self) -> bool:
        request = DescribeTaskQueueRequest(
            namespace=self._client.namespace,
            task_queue=TaskQueue(name=self._queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        return bool(
            (await self._persist(lambda: self._client.workflow_service.describe_task_queue(request))).pollers
        )

    async def run(self, run: TaskRun, task: Task, *, is_new: bool) -> Finished:
        if not (is_new or is_contained(task)) and await self._is_forgotten(run):
            return without_work(
                task.id, "unknown", "forgotten", f"Temporal no longer knows it. {_MAY_HAVE_ACTED}"
            )
        await asyncio.to_thread(self._make_folder, run)
        try:
            try:
                outcome = await self._join(run, task)
            except WorkflowFailureError as error:
                if is_new or not isinstance(error.cause, exceptions.CancelledError):
                    raise
                outcome = await self._join(run, task)  # an earlier command's cancel has only now taken effect
        except WorkflowFailureError as error:
            if isinstance(error.cause, exceptions.CancelledError):
                return without_work(task.id, "cancelled", "cancelled", "Its workflow was cancelled.")
            return without_work(task.id, "unknown", "workflow_failed", f"Its workflow ended: {error.cause}")
        except asyncio.CancelledError:
            await self.stop(run)
            raise
        if outcome.ending == "finished":
            return await asyncio.to_thread(unpack, outcome, self._store / run.id)
        if outcome.ending == "cancelled":
            return without_work(task.id, "cancelled", "cancelled", f"It was cancelled. {_MAY_HAVE_ACTED}")
        if outcome.is_contained:
            message = f"It was started {MOST_ATTEMPTS} times, and the last time {outcome.cause}."
            return without_work(task.id, "failed", "worker_lost", message)
        return without_work(
            task.id, "unknown", "worker_lost", f"It began, and {outcome.cause}. {_MAY_HAVE_ACTED}"
        )

    async def stop(self, run: TaskRun) -> None:
        handle, is_told = self._client.get_workflow_handle(run.id), False
        try:
            async with asyncio.timeout(_STOP_S):
                await self._persist(handle.cancel)
                is_told = True
                await self._persist(handle.result)
        except WorkflowFailureError:
            pass
        except (HotbedError, TimeoutError) as error:
            if not is_told and not (isinstance(error, HotbedError) and error.type == "not_found"):
                self._complain(
                    "Temporal was not told to stop every task. Try again with --cancel.", always=True
                )

    async def discard(self, run: TaskRun) -> None:
        await asyncio.to_thread(shutil.rmtree, self._store / run.id, ignore_errors=True)

    def _make_folder(self, run: TaskRun) -> None:
        """As open as the store is, since the workers may be other users."""
        (folder := self._store / run.id).mkdir(exist_ok=True)
        shutil.copymode(self._store, folder)

    async def _join(self, run: TaskRun, task: Task) -> Outcome:
        payload = Assignment(run.id, self._batch, task, str(self._store), self._heartbeat_timeout_s).encoded()

        async def start() -> None:
            with contextlib.suppress(exceptions.WorkflowAlreadyStartedError):
                await self._client.start_workflow(
                    WORKFLOW,
                    payload,
                    id=run.id,
                    task_queue=self._queue,
                    id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
                    static_summary=f"`{task.id}`",
                )

        starting = asyncio.create_task(self._persist(start))
        try:
            await asyncio.shield(starting)
        except asyncio.CancelledError:  # a cancel that overtook the start would find nothing to stop
            await asyncio.wait([starting], timeout=_STOP_S)
            starting.cancel()
            raise
        return Outcome.decoded(await self._persist(self._client.get_workflow_handle(run.id).result))

    async def _is_forgotten(self, run: TaskRun) -> bool:
        if time.time() - run.started_at < _SHORTEST_RETENTION_S:
            return False
        try:
            await self._persist(self._client.get_workflow_handle(run.id).describe)
        except HotbedError as error:
            if error.type != "not_found":
                raise
            return True
        return False

    async def _persist(self, request: Callable[[], Awaitable[T]]) -> T:
        """Through any outage. Raises HotbedError."""
        for failures in itertools.count(1):
            try:
                return await request()
            except RPCError as error:
                if error.status not in _PASSING:
                    kind = "not_found" if error.status == RPCStatusCode.NOT_FOUND else "temporal_failed"
                    raise HotbedError(kind, f"Temporal refused: {error.message}") from None
                self._complain(f"Waiting for Temporal: {error.message}")
            await asyncio.sleep(backoff_s(failures, 0.5, 30))
        raise AssertionError

    def _complain(self, message: str, *, always: bool = False) -> None:
        if always or time.monotonic() - self._complained_at > _COMPLAIN_EVERY_S:
            self._complained_at = time.monotonic()
            report(message)


@contextlib.asynccontextmanager
async def fleet(address: str, queue: str, store: Path, heartbeat_timeout_s: float) -> AsyncIterator[Backend]:
    """Raises HotbedError."""
    opened = Fleet(await connect(address), queue, store, heartbeat_timeout_s)
    if not await opened.has_workers():
        report(f"No worker has the queue {queue} yet. Tasks wait for `hotbed worker --temporal {address}`.")
    yield opened
