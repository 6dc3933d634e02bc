"""The database's rows. Each field has the name of its column."""

from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Raw, Struct

from cache.log import Position
from hotbed.protocol.events import RuleKind
from hotbed.protocol.records import Configuration, ConfigurationRecord, Metadata, SessionSettings
from hotbed.settings.agents import AgentDefinition, CallerTool
from hotbed.settings.declared import PermissionMode, narrowed

# Between a turn's logged events and those made up for it after a crash. It is more than can be sent and
# not yet logged: a runner is paused long before that.
SEQUENCE_JUMP = 1_000_000
_decode_agent = msgspec.json.Decoder(str | AgentDefinition).decode


def position(offset: int, seq: int) -> Position | None:
    """An offset of 0 stands for the top of a log."""
    return Position(offset, seq) if offset else None


class SessionRow(Struct):
    session_id: str
    workspace: str
    created_at: str
    updated_at: str = ""
    model: str | None = None
    permission_mode: PermissionMode | None = None
    forked_from: str | None = None
    title: str = ""
    turns: int = 0
    # The index into the log: where its live context starts, and where it was last known to end.
    live_offset: int = 0
    live_seq: int = 0
    end_offset: int = 0
    end_seq: int = 0
    harness: str = "builtin"  # empty only while a new session's settings are being resolved
    max_permission_mode: PermissionMode | None = None  # unless a turn's own request names a wider one
    exposure: str | None = None  # as JSON, the secrets that its first turn's settings gave back
    shares_spill: bool = False  # a fork whose log may still name its source's spilled output
    asks_user: bool = False
    unseen: str | None = None  # how its last turn ended, until someone has looked
    planning: bool | None = None  # None while the settings decide on plan mode
    agent_json: str | None = None
    caller_tools_json: str | None = None
    metadata_json: str | None = None

    @property
    def agent(self) -> str | AgentDefinition | None:
        return _decode_agent(self.agent_json) if self.agent_json else None

    @property
    def caller_tools(self) -> tuple[CallerTool, ...]:
        return msgspec.json.decode(self.caller_tools_json or "[]", type=tuple[CallerTool, ...])

    @property
    def metadata(self) -> dict[str, Any]:
        return msgspec.json.decode(self.metadata_json or "{}", type=dict[str, Any])

    def configure(self, record: ConfigurationRecord) -> None:
        if isinstance(record, Metadata):
            self.metadata_json = _unless_empty(record.metadata)
            return
        if record.agent:
            self.agent_json = _unless_empty(record.agent)
        if record.caller_tools:
            self.caller_tools_json = _unless_empty(record.caller_tools)

    def changes_to(self, other: "SessionRow") -> list[ConfigurationRecord]:
        """The records that would give it the other's agent, tools and metadata."""
        records: list[ConfigurationRecord] = []
        if (self.agent_json, self.caller_tools_json) != (other.agent_json, other.caller_tools_json):
            records.append(
                Configuration(Raw(other.agent_json or "null"), Raw(other.caller_tools_json or "[]"))
            )
        if self.metadata_json != other.metadata_json:
            records.append(Metadata(Raw(other.metadata_json or "{}")))
        return records

    @property
    def settings(self) -> SessionSettings:
        return SessionSettings(
            self.model,
            self.max_permission_mode,
            self.workspace,
            bool(self.asks_user),
            self.exposure,
            plan=None if self.planning is None else bool(self.planning),
        )

    def apply(self, change: SessionSettings) -> None:
        """The limit never widens."""
        self.model = change.model or self.model
        self.title = change.title or self.title
        self.exposure = self.exposure or change.exposure
        self.workspace = change.workspace or self.workspace
        self.asks_user = change.asks_user or self.asks_user
        if change.plan is not None:
            self.planning = change.plan
        if change.max_permission_mode:
            self.max_permission_mode = narrowed(change.max_permission_mode, self.max_permission_mode)

    def header(self) -> dict[str, object]:
        """What heads the log. Only a `settings` record changes any of it."""
        names = (
            "session_id",
            "workspace",
            "created_at",
            "model",
            "permission_mode",
            "forked_from",
            "harness",
            "max_permission_mode",
            "exposure",
        )
        plan = {} if self.planning is None else {"planning": bool(self.planning)}
        return (
            {name: getattr(self, name) for name in names}
            | plan
            | ({"asks_user": True} if self.asks_user else {})
        )


def _unless_empty(encoded: Raw) -> str | None:
    text = bytes(encoded).decode()
    return None if text in ("null", "[]", "{}") else text


class StoredState(StrEnum):
    """As much of a turn's state as a restart needs."""

    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"


class TurnRow(Struct):
    session_id: str
    input_id: str
    created_at: str
    state: str = StoredState.QUEUED
    aside: bool = False
    idempotency_key: str | None = None
    request: bytes | None = None  # until the log has the prompt
    log_offset: int = 0  # none of its records lies before this
    log_seq: int = 0
    terminal: bytes | None = None  # its last event, for when the log cannot give it
    ttft: str | None = None


class RuleRow(Struct):
    rule_id: str
    scope: str
    owner: str
    kind: RuleKind
    value: str
    exact: bool
    allow: bool
    created_at: str


class PostTurnRow(Struct):
    session_id: str
    at_us: int  # when it came
    input_id: str
    sequence: int
    event_type: str
    json: bytes
