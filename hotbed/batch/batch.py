"""A batch from its file to its last result. Only the tasks under way are in memory."""

import asyncio
import itertools
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import IO

import msgspec

from hotbed.batch.backend import Backend
from hotbed.batch.output_folder import OutputFolder, TaskRun
from hotbed.batch.results import Status, TaskResult
from hotbed.batch.tasks import Task, located, read_tasks
from hotbed.errors import HotbedError

_NAMES_SHOWN = 10


class Batch:
    def __init__(
        self, path: str, copy: IO[bytes], complete: Callable[[Task], Task], out: OutputFolder
    ) -> None:
        """Checks every line. The tasks run from their `copy`, since the file may be a pipe, or be edited meanwhile.

        `complete` adds the command's options to a task, and may refuse it with ValueError. Raises HotbedError.
        """
        self._copy, self._out = copy, out
        self._runs: dict[str, TaskRun] = {}
        self._models: set[str | None] = set()
        self.digests: dict[str, str] = {}
        folder = os.path.dirname(os.path.abspath(path)) if _is_plain_file(path) else os.getcwd()
        for number, written in read_tasks(path):
            try:
                task = complete(located(written, folder))
            except ValueError as error:
                raise HotbedError("bad_request", f"{path}, line {number}: {error}.") from None
            self.digests[task.id] = written.digest
            if task.agent is None:  # which could name a model of its own
                self._models.add(task.model)
            copy.write(msgspec.json.encode(task) + b"\n")

    @property
    def statuses(self) -> Counter[Status]:
        """Of the tasks that have a result."""
        return Counter(each.status for task_id, each in self._out.recorded.items() if task_id in self.digests)

    async def prepare(self, backend: Backend, rerun: Collection[str]) -> None:
        """Square the file with what earlier commands have left. Raises HotbedError before it changes anything."""
        recorded, runs = self._out.recorded, self._runs_on(backend)
        earlier = {task_id: each.digest for task_id, each in (runs | recorded).items()}
        changed = [each for each, digest in self.digests.items() if earlier.get(each, digest) != digest]
        if changed and "changed" not in rerun:
            raise HotbedError(
                "bad_request",
                f"These tasks were edited after they had started: {listed(changed)}. "
                "Add `--rerun changed` to run them afresh, or choose another --out.",
            )
        again = set(changed)
        if "failed" in rerun:
            again |= {
                each for each in self.digests if each in recorded and recorded[each].status != "success"
            }
        if again or self.digests.keys() - recorded.keys():
            for model in self._models:
                await backend.require_model(model)
        for task_id, run in runs.items():
            if task_id in self.digests and task_id not in recorded and task_id not in again:
                self._runs[task_id] = run
            else:
                await backend.stop(run)
                await self._discard(backend, run)
        if dropped := again & recorded.keys():
            self._out.drop(dropped)

    async def run(self, backend: Backend, concurrency: int, on_result: Callable[[TaskResult], None]) -> None:
        """Cancelling stops the tasks under way, and leaves them to the next command. Raises HotbedError or OSError."""
        pending = itertools.chain(self._tasks(begun=True), self._tasks(begun=False))

        async def run_in_turn() -> None:
            for task in pending:
                on_result(await self._run_one(backend, task))

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(concurrency, len(self.digests))):
                    group.create_task(run_in_turn())
        except* (HotbedError, OSError) as errors:
            raise errors.exceptions[0] from None

    async def cancel(self, backend: Backend) -> int:
        """Stop what a command that was killed has left running. Returns how many tasks had begun."""
        runs = self._runs_on(backend)
        await asyncio.gather(*map(backend.stop, runs.values()))
        return len(runs)

    async def _run_one(self, backend: Backend, task: Task) -> TaskResult:
        begun = self._runs.get(task.id)
        run = begun or await asyncio.to_thread(
            self._out.begin, task.id, self.digests[task.id], on_fleet=backend.is_fleet
        )
        finished = await backend.run(run, task, is_new=begun is None)
        result = await asyncio.to_thread(self._out.record, run, finished)
        await self._discard(backend, run)
        return result

    async def _discard(self, backend: Backend, run: TaskRun) -> None:
        await backend.discard(run)
        self._out.forget(run)

    def _runs_on(self, backend: Backend) -> dict[str, TaskRun]:
        runs = self._out.runs()
        if elsewhere := [task_id for task_id, run in runs.items() if run.on_fleet != backend.is_fleet]:
            how = "without" if backend.is_fleet else "with"
            raise HotbedError(
                "bad_request",
                f"These tasks began {how} --temporal, and must end that way: {listed(elsewhere)}.",
            )
        return runs

    def _tasks(self, *, begun: bool) -> Iterator[Task]:
        """Those without a result that an earlier command had begun, which may still be running, or the others."""
        self._copy.seek(0)
        for line in self._copy if self._runs or not begun else ():
            task = msgspec.json.decode(line, type=Task)
            if task.id not in self._out.recorded and (task.id in self._runs) == begun:
                yield task


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(itertools.islice(names, _NAMES_SHOWN)) + more


def _is_plain_file(path: str) -> bool:
    return os.path.isfile(path) and not path.startswith("/dev/std")
