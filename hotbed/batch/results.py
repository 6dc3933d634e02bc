"""What became of a task, as a line of `results.jsonl` says it."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import Struct

Status = Literal["success", "check_failed", "limit", "failed", "cancelled", "unknown"]
FileKind = Literal["patch", "log"]


class TaskError(Struct):
    type: str
    message: str


class CheckResult(Struct):
    passed: bool
    exit_code: int | None  # None if it ran out of time
    output: str  # its end


class TaskResult(Struct):
    id: str
    status: Status
    error: TaskError | None = None
    answer: str = ""
    output: Any = None  # the parsed answer, with an `output_schema`
    check: CheckResult | None = None
    cost_usd: float | None = None
    usage: dict[str, Any] = {}  # its session's
    duration_ms: int = 0
    commit: str | None = None  # what the patch applies to
    patch: str | None = None  # a file's name, like `log`
    log: str | None = None
    session_id: str | None = None
    worker: str | None = None
    digest: str = ""  # of the task as its line had it


class Finished(NamedTuple):
    result: TaskResult
    files: dict[FileKind, Path | bytes]


def without_work(task_id: str, status: Status, error_type: str, message: str) -> Finished:
    return Finished(TaskResult(task_id, status, TaskError(error_type, message)), {})
