"""The replies of the HTTP API. `/openapi.json` is built from these types, with their docstrings."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from hotbed.protocol.api import RuleScope
from hotbed.protocol.events import CallDiff, Question, Rule, RuleKind, Todo, TokenCounts
from hotbed.protocol.sidecar import Health
from hotbed.settings.agents import AgentDefinition, CallerTool
from hotbed.settings.declared import PermissionMode

# A line of the log, passed on as it is stored.
RawRecord = Annotated[Raw, Meta(extra_json_schema={"$ref": "#/components/schemas/HistoryRecord"})]


class ErrorDetail(Struct):
    """`type` names the cause for a program, and `message` explains it to a person."""

    type: str
    message: str


class ErrorReply(Struct):
    error: ErrorDetail


class SessionSummary(Struct, kw_only=True):
    """`model` and `permission_mode` are null where they are left to the settings.

    In the state `unseen`, its last turn has ended and nobody has looked. `outcome` then says how it ended.
    """

    session_id: str
    workspace: str
    created_at: str
    updated_at: str
    model: str | None
    permission_mode: PermissionMode | None
    max_permission_mode: PermissionMode | None = None  # a daemon from before an upgrade may not send it
    forked_from: str | None
    harness: str
    title: str
    turns: int
    state: Literal["idle", "running", "waiting", "unseen"] = "idle"
    outcome: str | None = None
    plan: bool = False  # it is in plan mode
    agent: str | AgentDefinition | None = None
    metadata: dict[str, Any] = {}
    snippet: str | UnsetType = UNSET  # only in a search's results


class ActiveTurn(Struct):
    input_id: str
    state: Literal["queued", "running", "waiting"]
    aside: bool


class SessionDetail(SessionSummary, kw_only=True):
    """`log` is the path of its log. Only a GET has `last_ttft`, the latest `[ttft]` line, and `usage`.

    `cost_usd` repeats that of `usage`, which is what the session has spent in all.
    """

    active_turns: list[ActiveTurn]
    log: str
    caller_tools: tuple[CallerTool, ...] = ()
    last_ttft: str | UnsetType | None = UNSET
    usage: TokenCounts | UnsetType = UNSET
    cost_usd: float | UnsetType | None = UNSET


class SessionPage(Struct):
    """Most recently updated first, or in a search by the latest match. Pass `next` as `cursor` until it is null."""

    sessions: list[SessionSummary]
    next: str | None


class WaitingRequest(Struct, kw_only=True):
    """The payload of a `permission_request` event, with where and when it was made."""

    session_id: str
    input_id: str
    request_id: str
    asked_at: str
    call_id: str
    tool_name: str
    tool_args: Any
    reason: str
    parent_call_id: str | None = None
    rules: list[Rule] | None = None
    question: Question | None = None
    diff: CallDiff | None = None


class ApprovalList(Struct):
    """Oldest first."""

    approvals: list[WaitingRequest]


class WaitingToolRequest(Struct, kw_only=True):
    """The payload of a `tool_request` event, with its turn. `claimed` says that a caller has set out to run it."""

    input_id: str
    request_id: str
    asked_at: str
    claimed: bool
    call_id: str
    tool_name: str
    tool_args: dict[str, Any]
    timeout_ms: int
    parent_call_id: str | None = None


class ToolRequestList(Struct):
    """Oldest first."""

    tool_requests: list[WaitingToolRequest]


class ToolRequestTaken(Struct):
    request_id: str


class Inbox(Struct):
    """The sessions that wait, then those that run, then the latest 1,000 that have finished unseen."""

    sessions: list[SessionSummary]
    approvals: list[WaitingRequest]


class HistoryPage(Struct):
    """Oldest first. Pass `next` as the same parameter, `after` or `before`, until it is null."""

    records: list[RawRecord]
    next: int | None


class SessionTodos(Struct):
    todos: list[Todo]


class SessionRemoved(Struct):
    session_id: str
    removed: bool


class Prewarmed(Struct):
    """`model` is null if another harness picks it."""

    session_id: str
    model: str | None


class TurnAccepted(Struct):
    """The prompt is on disk."""

    session_id: str
    input_id: str


class CredentialsTaken(Struct):
    """`taken` is false for a turn that has no use for them."""

    taken: bool


class CancelOutcome(Struct):
    """`cancelled` is false if there was nothing to end."""

    cancelled: bool
    input_id: str | None


class StoredRule(Struct):
    rule_id: str
    scope: RuleScope
    owner: str  # the session's id or the project's root; empty for `always`
    kind: RuleKind
    value: str
    exact: bool
    allow: bool
    created_at: str


class RuleList(Struct):
    rules: list[StoredRule]


class DecisionRecorded(Struct):
    request_id: str
    allowed: bool
    remembered: list[StoredRule] | UnsetType = UNSET  # only for an answer with `remember`


class FolderTrust(Struct):
    workspace: str
    trusted: bool


class CheckedServers(Struct):
    servers: list[Health]


class ServerResource(Struct):
    """A prompt that holds its `mention` has it attached. A template's has `{variables}` to fill in first."""

    server: str
    uri: str
    name: str
    description: str
    template: bool
    mention: str


class ServerResources(Struct):
    resources: list[ServerResource]


class LoginProgress(Struct):
    """First a `url` to visit, which is null if no visit is needed. The step `finish` gives `server`."""

    url: str | UnsetType | None = UNSET
    server: Health | UnsetType = UNSET


class ConnectedAccount(Struct):
    toolkit: str
    status: str
    id: str


class IntegrationProgress(LoginProgress):
    """The step `accounts` gives `accounts`, `connect` gives `url`, and the others give `server`."""

    accounts: list[ConnectedAccount] | UnsetType = UNSET


class Reloaded(Struct):
    """`needs_restart` names the changed settings that a reload cannot apply."""

    needs_restart: list[str]


class Healthy(Struct):
    status: Literal["ok"]
    build: str
