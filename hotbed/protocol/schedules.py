"""The API's requests and replies about schedules."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from hotbed.protocol.api import Body, Caller
from hotbed.settings.agents import AgentDefinition, AgentName
from hotbed.settings.ceiling import Ceiling

Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$(?!\n)")]


class NewSchedule(Caller, kw_only=True):
    """Of `env`, only settings and a few variables such as PATH are stored. It takes no `mcp_servers`."""

    cron: Annotated[str, Meta(max_length=500)]
    text: str
    workspace: str
    name: Name | None = None
    time_zone: Annotated[str, Meta(max_length=100)] = "UTC"
    worktree: bool = False  # each run works in a new one
    agent: AgentName | AgentDefinition | None = None
    metadata: dict[str, Any] = field(default_factory=dict)  # of each session, which also gets `schedule`
    output_schema: dict[str, Any] | None = None


class ChangeSchedule(Body):
    paused: bool


class ScheduleRun(Struct):
    """`state` is `running`, `waiting`, how its turn ended, or `removed` with its session."""

    session_id: str
    started_at: str
    state: str
    error: str | None


class ScheduleInfo(Struct):
    """`next_run_at` is in the schedule's time zone. It is in the past while the last run holds the next one up."""

    name: str
    cron: str
    time_zone: str
    text: str
    workspace: str
    worktree: bool
    agent: str | AgentDefinition | None
    metadata: dict[str, Any]
    settings: dict[str, Any]
    output_schema: dict[str, Any] | None
    ceiling: Ceiling | None
    token: str | None  # the name of the one that added it
    created_at: str
    paused: bool
    next_run_at: str | None
    last_run: ScheduleRun | None


class AddedSchedule(ScheduleInfo):
    """`warnings` say what may keep a later run from working as the caller's own turn would."""

    warnings: list[str]


class ScheduleList(Struct):
    """By name."""

    schedules: list[ScheduleInfo]
