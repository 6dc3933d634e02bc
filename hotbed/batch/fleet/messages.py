"""What travels through Temporal. No key and no variable does."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from hotbed.batch.output_folder import RunId
from hotbed.batch.tasks import Task

WORKFLOW, ACTIVITY = "hotbed-task", "hotbed-run-task"
Part = Literal["result", "patch", "log"]


class Assignment(Struct, forbid_unknown_fields=True):
    """The input of a task's workflow, and of its activity."""

    run_id: RunId
    batch: Annotated[str, Meta(max_length=256)]
    task: Task
    store: str  # a folder that workers may share with the command
    heartbeat_timeout_s: Annotated[float, Meta(ge=1, le=86_400)]

    def encoded(self) -> bytes:
        return msgspec.json.encode(self)

    @staticmethod
    def decoded(payload: bytes) -> "Assignment":
        return msgspec.json.decode(payload, type=Assignment)


class Outcome(Struct):
    """The output of both. A finished task has its parts, each in one of the two tables."""

    ending: Literal["finished", "cancelled", "lost"]
    is_contained: bool = False  # it can have had no effect outside its checkout
    cause: str = ""
    compressed: dict[Part, bytes] = {}
    stored: dict[Part, Annotated[str, Meta(pattern=r"^[0-9a-f]+\.[a-z]+$")]] = {}  # in the run's folder there

    def encoded(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @staticmethod
    def decoded(payload: bytes) -> "Outcome":
        return msgspec.msgpack.decode(payload, type=Outcome)


def is_contained(task: Task) -> bool:
    """Whether it can have no effect outside its checkout on any worker. `ceiling.py` makes that so."""
    return task.permission_mode != "full" and not task.network_allow
