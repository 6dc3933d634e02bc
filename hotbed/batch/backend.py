"""Where a batch's tasks run."""

import contextlib
from collections.abc import AsyncIterator
from typing import Protocol

from hotbed.batch.output_folder import TaskRun
from hotbed.batch.results import Finished
from hotbed.batch.task_runner import TaskRunner, open_task_runner
from hotbed.batch.tasks import Task


class Backend(Protocol):
    is_fleet: bool

    async def require_model(self, model: str | None) -> None:
        """Raises HotbedError if no task with that model could run."""

    async def run(self, run: TaskRun, task: Task, *, is_new: bool) -> Finished:
        """Start it, or join it where it is. Cancelling stops it. Raises HotbedError if no task can run."""

    async def stop(self, run: TaskRun) -> None:
        """Stop it, if it is under way."""

    async def discard(self, run: TaskRun) -> None:
        """Remove what it has left behind."""


class ThisMachine:
    is_fleet = False

    def __init__(self, runner: TaskRunner, batch: str) -> None:
        self._runner, self._batch = runner, batch

    async def require_model(self, model: str | None) -> None:
        await self._runner.require_model(model)

    async def run(self, run: TaskRun, task: Task, *, is_new: bool) -> Finished:
        return await self._runner.run(task, run.id, self._batch, is_new=is_new)

    async def stop(self, run: TaskRun) -> None:
        await self._runner.stop(run.id)

    async def discard(self, run: TaskRun) -> None:
        await self._runner.discard(run.id)


@contextlib.asynccontextmanager
async def this_machine(concurrency: int, batch: str) -> AsyncIterator[Backend]:
    async with open_task_runner(concurrency) as runner:
        yield ThisMachine(runner, batch)
