"""A task, and the file of them that a user writes."""

import difflib
import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from hotbed.content.schemas import Schema, require_shallow
from hotbed.content.text import load_foreign_json
from hotbed.errors import HotbedError
from hotbed.protocol.api import SESSION_ID
from hotbed.settings.agents import AgentDefinition, AgentName
from hotbed.settings.declared import PermissionMode
from hotbed.settings.host_patterns import parse_pattern

LINE_LIMIT = 1 << 20  # half of what Temporal takes in a payload
_FAULTS_SHOWN = 10
_SCHEMES = ("https", "http", "ssh", "git", "file")
_Text = Annotated[str, Meta(min_length=1)]
_Count = Annotated[int, Meta(ge=1, le=2**31)]


class Task(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Making or decoding one checks it, so a worker need not trust whoever sent it."""

    id: str
    repo: _Text
    prompt: str
    ref: _Text = "HEAD"
    agent: AgentName | AgentDefinition | None = None
    output_schema: dict[str, Any] | None = None
    check: _Text | None = None
    check_timeout_ms: _Count = 1_800_000
    max_cost_usd: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    max_steps: _Count | None = None
    model: _Text | None = None
    permission_mode: PermissionMode | None = None
    network_allow: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(SESSION_ID, self.id):
            raise ValueError(
                "`id` names the task's files, so it is 1 to 128 letters, digits, `_`, `.` or `-`, "
                "and starts with neither of the last two"
            )
        if not self.prompt.strip():
            raise ValueError("`prompt` is empty")
        if re.search(r"^[-+^]|[\x00-\x20\x7f:*?\[\\]|\.\.", self.ref):
            raise ValueError(f"`ref` {self.ref!r} is not a branch, a tag or a commit")
        if "\0" in (self.check or ""):
            raise ValueError("`check` holds a NUL")
        _check_repo(self.repo)
        for entry in self.network_allow:
            parse_pattern(entry)

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()[:16]


def is_url(repo: str) -> bool:
    """As git tells them from paths: a colon comes before any slash."""
    return ":" in repo.partition("/")[0]


def located(task: Task, folder: str) -> Task:
    """With a relative `repo` taken from that folder."""
    if is_url(task.repo):
        return task
    return replace(task, repo=os.path.join(folder, os.path.expanduser(task.repo)))


def read_tasks(path: str) -> Iterator[tuple[int, Task]]:
    """With their lines' numbers. After the last, raises HotbedError if any line was bad."""
    faults: list[str] = []
    lines_of: dict[str, int] = {}
    for number, line in _lines(path):
        try:
            task = _parse(line)
            # Some file systems take two cases of a name for one file.
            if (first := lines_of.setdefault(task.id.lower(), number)) != number:
                raise ValueError(f"line {first} already has the id {task.id!r}")
        except ValueError as error:
            faults.append(f"{path}, line {number}: {str(error).removesuffix('.')}.")
            if len(faults) == _FAULTS_SHOWN:
                faults.append("The rest was not read.")
                break
        else:
            yield number, task
    if faults or not lines_of:
        raise HotbedError("bad_request", "\n".join(faults) or f"{path} holds no task.")


def _lines(path: str) -> Iterator[tuple[int, str]]:
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        for number in itertools.count(1):
            if not (line := file.readline(LINE_LIMIT + 1)):
                return
            try:
                size = len(line.encode())
            except UnicodeEncodeError:
                raise HotbedError(
                    "bad_request", f"{path}, line {number}: it is not UTF-8. Save the file as UTF-8."
                ) from None
            if size > LINE_LIMIT:
                raise HotbedError("bad_request", f"{path}, line {number}: it is over {LINE_LIMIT} bytes.")
            if line := line.lstrip("\ufeff").strip():  # files that were joined have a BOM each
                yield number, line


def _parse(line: str) -> Task:
    try:
        fields = load_foreign_json(line)
    except ValueError as error:
        where = f"{error.msg}, column {error.colno}" if hasattr(error, "colno") else error  # type: ignore[attr-defined]
        raise ValueError(f"it is not JSON ({where}). Write each task as an object on one line") from None
    if not isinstance(fields, dict):
        raise ValueError("it is not an object. Write each task as an object on a line of its own")
    require_shallow(fields)
    for name in fields:
        if name not in Task.__struct_fields__:
            close = difflib.get_close_matches(name.lower(), Task.__struct_fields__, 1)
            hint = f"The closest is `{close[0]}`" if close else f"It has {', '.join(Task.__struct_fields__)}"
            raise ValueError(f"a task has no field {name!r}. {hint}")
    if type(fields.get("id")) is int:
        fields["id"] = str(fields["id"])
    task = msgspec.convert({name: value for name, value in fields.items() if value is not None}, Task)
    if task.output_schema is not None:
        try:
            Schema(task.output_schema)
        except ValueError as error:
            raise ValueError(f"`output_schema` is not a usable JSON Schema: {error}") from None
    return task


def _check_repo(repo: str) -> None:
    if repo.startswith("-") or re.search(r"[\x00-\x1f\x7f]", repo):
        raise ValueError(f"`repo` {repo!r} is not a path or a git URL")
    if is_url(repo):
        scheme, _, rest = repo.partition(":")
        if rest.startswith(":") or (rest.startswith("//") and scheme not in _SCHEMES):
            raise ValueError(f"`repo` may be a path, HOST:PATH, or a URL with one of {', '.join(_SCHEMES)}")
