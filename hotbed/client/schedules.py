"""The request that adds a schedule."""

from collections.abc import Mapping
from typing import Literal, TypedDict

from hotbed.client.connection import Document
from hotbed.client.requests import caller, caller_without_env
from hotbed.errors import HotbedError


class ScheduleOptions(TypedDict, total=False):
    name: str | None  # by default a random one
    time_zone: str | None  # by default this machine's
    worktree: bool  # each run works in a new one
    model: str | None
    permission_mode: Literal["read-only", "ask", "workspace", "full"] | None
    settings: Mapping[str, object]
    agent: str | Mapping[str, object] | None
    metadata: Mapping[str, object]
    output_schema: Mapping[str, object] | None


def schedule_fields(options: ScheduleOptions, env: Mapping[str, str], *, brings_env: bool) -> Document:
    if unknown := options.keys() - ScheduleOptions.__optional_keys__:
        raise TypeError(f"A schedule has no option {min(unknown)!r}. Settings go in `settings`.")
    fields: Document = {name: value for name, value in options.items() if value is not None}
    named: Document = {name: fields.pop(name) for name in ("model", "permission_mode") if name in fields}
    bringing = caller if brings_env else caller_without_env
    fields |= bringing({**options.get("settings", {}), **named}, env)
    return fields | {"time_zone": options.get("time_zone") or _local_time_zone()}


def _local_time_zone() -> str:
    import tzlocal

    try:
        name = getattr(tzlocal.get_localzone(), "key", None)
    except (KeyError, ValueError):
        name = None
    if name in (None, "local"):
        raise HotbedError(
            "bad_request", "This machine's time zone has no known name. Give one, such as Europe/Berlin."
        )
    return str(name)
