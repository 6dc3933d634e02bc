"""The folder that `--out` names: each task's files, its result, and a record of the tasks under way."""

import contextlib
import fcntl
import os
import secrets
import shutil
import threading
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple

import msgspec
from msgspec import Meta, Struct

from cache import durable
from hotbed.batch.results import Finished, Status, TaskResult
from hotbed.errors import HotbedError
from hotbed.failpoints import failpoint

RunId = Annotated[str, Meta(pattern=r"^batch-[0-9a-f]{24}$(?!\n)")]


class TaskRun(Struct, frozen=True):
    """One go at a task. It is on disk before anything starts, so a rerun can find the work by its `id`."""

    id: RunId
    task_id: str
    digest: str
    on_fleet: bool
    started_at: float


class Recorded(NamedTuple):
    """As much of a result as stays in memory."""

    digest: str
    status: Status


class OutputFolder:
    """Its methods block. Any thread may call `begin`, `record` and `forget`."""

    def __init__(self, path: Path) -> None:
        self.path, self.results_file = path, path / "results.jsonl"
        self.running = path / ".running"
        self.recorded: dict[str, Recorded] = {}
        self._appending = threading.Lock()

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Raises HotbedError if another command has it."""
        self.path.mkdir(parents=True, exist_ok=True)
        with open(self.path / ".lock", "ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise HotbedError(
                    "batch_running", f"Another `hotbed batch` is using {self.path}. Wait for it, or stop it."
                ) from None
            self.running.mkdir(exist_ok=True)
            for draft in (*self.path.glob(".*.draft"), *self.running.glob(".*.draft")):
                draft.unlink()
            if not self.results_file.exists():
                self._keep_only_lines(())
            self.recorded = {result.id: _brief(result) for result, _ in self._lines()}
            try:
                yield
            finally:
                with contextlib.suppress(OSError):  # some tasks are unfinished
                    self.running.rmdir()

    def results(self) -> Iterator[TaskResult]:
        return (result for result, _ in self._lines())

    def runs(self) -> dict[str, TaskRun]:
        """Those that an earlier command began, by their tasks' ids."""
        found = {}
        for path in self.running.glob("*.json"):
            try:
                run = msgspec.json.decode(path.read_bytes(), type=TaskRun)
            except msgspec.DecodeError as error:
                raise HotbedError("bad_request", f"{path} is damaged ({error}). Remove it.") from None
            found[run.task_id] = run
        return found

    def begin(self, task_id: str, digest: str, *, on_fleet: bool) -> TaskRun:
        run = TaskRun(f"batch-{secrets.token_hex(12)}", task_id, digest, on_fleet, time.time())
        with durable.replacing(self.running / f"{run.id}.json") as file:
            file.write(msgspec.json.encode(run))
        return run

    def record(self, run: TaskRun, finished: Finished) -> TaskResult:
        """The files come first, so that a result never names one that is not whole."""
        result = finished.result
        result.id, result.digest = run.task_id, run.digest
        for kind, content in finished.files.items():
            with durable.replacing(self.path / f"{result.id}.{kind}") as file:
                write_content(content, file)
        result.patch = f"{result.id}.patch" if "patch" in finished.files else None
        result.log = f"{result.id}.log" if "log" in finished.files else None
        failpoint("batch.before_result", result.id)
        with open(self.results_file, "ab") as file:
            with self._appending:
                file.write(msgspec.json.encode(result) + b"\n")
                file.flush()
            durable.sync(file.fileno())
        self.recorded[result.id] = _brief(result)
        return result

    def forget(self, run: TaskRun) -> None:
        (self.running / f"{run.id}.json").unlink(missing_ok=True)

    def drop(self, task_ids: Collection[str]) -> None:
        """Take out those tasks' results and files, so that they run again."""
        self._keep_only_lines(line for result, line in self._lines() if result.id not in task_ids)
        for task_id in task_ids:
            del self.recorded[task_id]
            for kind in ("patch", "log"):
                (self.path / f"{task_id}.{kind}").unlink(missing_ok=True)

    def _keep_only_lines(self, lines: Iterator[bytes] | tuple[()]) -> None:
        with durable.replacing(self.results_file) as file:
            file.writelines(lines)

    def _lines(self) -> Iterator[tuple[TaskResult, bytes]]:
        """Also mends the last line, if a crash or an editor left it without its end."""
        with open(self.results_file, "r+b") as file:
            for number, line in enumerate(file, 1):
                if not line.strip():
                    continue
                is_whole = line.endswith(b"\n")
                try:
                    result = msgspec.json.decode(line, type=TaskResult)
                except (msgspec.DecodeError, UnicodeDecodeError) as error:
                    if is_whole or isinstance(error, msgspec.ValidationError):
                        raise HotbedError(
                            "bad_request",
                            f"{self.results_file}, line {number}: it is not a task's result ({error}). "
                            "Remove the line, or choose another --out.",
                        ) from None
                    file.truncate(file.seek(-len(line), os.SEEK_END))
                    return
                if not is_whole:
                    file.write(b"\n")
                yield result, line if is_whole else line + b"\n"


def _brief(result: TaskResult) -> Recorded:
    return Recorded(result.digest, result.status)


def write_content(content: Path | bytes, file: BinaryIO) -> None:
    if isinstance(content, bytes):
        file.write(content)
    else:
        with content.open("rb") as source:
            shutil.copyfileobj(source, file)
