"""The events of a turn: one payload class for each `event_type`. Adding an event is adding a class here.

A field that defaults to None is left off the wire while it is None. One that is sent as null has no default.

The tag travels beside the payload, not in it, so a frame or a log record holds `event_type` and the payload's
JSON, and whoever needs the fields calls `decode_payload`. A delta can pass through without being decoded.

This module imports nothing of Hotbed's, but with msgspec it would add a quarter to the imports of `hotbed run`.
So the Python client keeps payloads as dicts, and that command prints its first text without these types.
"""

import functools
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal, TypedDict

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

PAYLOAD_TYPES: dict[str, type["EventPayload"]] = {}  # by event_type


class EventPayload(Struct, kw_only=True, omit_defaults=True, gc=False):
    event_type: ClassVar[str]
    parent_call_id: str | None = None  # in a sub-agent's events, the call that started it

    def __init_subclass__(cls) -> None:
        if event_type := vars(cls).get("event_type"):
            PAYLOAD_TYPES[event_type] = cls


class UnknownPayload(EventPayload):
    """What an event from another version decodes to, if its type or its shape is not known here."""

    event_type = ""


class ModelCounts(TypedDict, total=False):
    """`input_tokens` includes the cached ones. Unless all of the cost is known, `cost_usd` is null."""

    input_tokens: int
    output_tokens: int
    cache_read: int
    cache_write: int
    cost_usd: float | None
    known_cost_usd: float
    requests: int


class TokenCounts(ModelCounts, total=False):
    """A sum over models. Empty if the turn never ran."""

    by_model: dict[str, ModelCounts]


class CallReport(Struct):
    """What became of a tool call in a reply that was cut short."""

    call_id: str
    tool_name: str
    outcome: Literal["confirmed", "not_started", "unknown"]


class FirstTokenTimes(Struct):
    """In microseconds: from the request to the first token, and the model's share of that."""

    total: int
    model: int


class ContextUse(Struct):
    """How many tokens the context holds, of the model's window."""

    tokens: int
    window: int


RuleKind = Literal["host", "read", "write", "tool", "command", "unsandboxed"]


class Rule(Struct, frozen=True):
    """What a remembered answer covers. Unless `exact`, a path takes in all below it and a command is a prefix."""

    kind: RuleKind
    value: str
    exact: bool


class Question(Struct, omit_defaults=True):
    """From the agent, or from the MCP `server`. The answer need not be one of the `choices`."""

    text: str
    choices: list[str]
    server: str | None = None  # then allowing with no message confirms, or takes the default


class Hunk(Struct, frozen=True):
    """As in a unified diff: each line starts with a blank, `-` or `+`. The starts count from 1."""

    old_start: int
    new_start: int
    lines: list[str]


class CallDiff(Struct, frozen=True):
    """What a call changes in a file. `omitted` counts the lines that `hunks` leaves out or cuts short."""

    path: str  # relative to the workspace, if it is within it
    created: bool
    added: int
    removed: int
    hunks: list[Hunk]
    omitted: int


TodoStatus = Literal["pending", "in_progress", "completed"]


class Todo(Struct, frozen=True):
    text: str
    status: TodoStatus


class RunClaimed(EventPayload):
    """The turn has a runner. `start` is `primed`, `blank`, `fork` or `exec`."""

    event_type = "run_claimed"
    start: str


class InputStored(EventPayload):
    """The prompt is on disk. Deltas may come before this; side effects never do."""

    event_type = "input_stored"
    idempotency_key: str | None = None


class RunStarted(EventPayload):
    """The harness has begun the turn. Only a harness other than the built-in one has `harness` and `resumed`."""

    event_type = "run_started"
    harness_in_process: bool
    runner_pid: int
    harness_pid: int
    model: str
    scripted: bool
    permission_mode: str
    primed: bool
    stages_us: dict[str, int]
    sidecar_reused: bool | None = None  # the supervisor adds it
    harness: str | None = None
    resumed: bool | None = None
    plan: bool | None = None  # true in plan mode


class RunSuspended(EventPayload):
    """The turn has given up its runner. It waits for a person, or after a `handover` for the next daemon."""

    event_type = "run_suspended"
    reason: Literal["handover"] | None = None


class RunResumed(EventPayload):
    """A suspended turn goes on in a new runner."""

    event_type = "run_resumed"
    runner_pid: int


class OutputDelta(EventPayload):
    """A piece of the model's answer."""

    event_type = "output_delta"
    delta: str


class ThinkingDelta(EventPayload):
    """A piece of the model's reasoning."""

    event_type = "thinking_delta"
    delta: str


class ToolCallStreaming(EventPayload):
    """The turn's first output is a tool call, which is still being written."""

    event_type = "tool_call_streaming"


class ToolCall(EventPayload):
    """A call has started or completed. A completed one has `result` and `error`."""

    event_type = "tool_call"
    phase: Literal["started", "completed"]
    call_id: str
    tool_name: str
    tool_args: Any  # an object, unless the model or another harness gave something else
    title: str | UnsetType | None = UNSET  # only from another harness
    result: str | None = None
    error: bool | None = None
    diff: CallDiff | None = None


class ToolInput(EventPayload):
    """The model is slow to finish a call. From `line` on, the argument that it is writing is now `text`."""

    event_type = "tool_input"
    tool_name: str
    line: int
    text: str
    path: str | None = None


class ToolOutput(EventPayload):
    """A call is still running. From `line` on, its output is now `text`. Lines may have been skipped."""

    event_type = "tool_output"
    call_id: str
    line: int
    text: str


class TodosChanged(EventPayload):
    """The agent's whole to-do list."""

    event_type = "todos_changed"
    todos: list[Todo]


DENIED_BY_USER = "the user said no"  # starts the `reason` of such a resolution
NETWORK_TOOL = "network"  # the `tool_name` of a request for a command's connection, which is no call


class PermissionRequested(EventPayload):
    """A call waits for a person's approval, or for their answer to its `question`."""

    event_type = "permission_request"
    request_id: str
    call_id: str
    tool_name: str
    tool_args: Any
    reason: str
    title: str | UnsetType | None = UNSET  # only from another harness
    rules: list[Rule] | None = None  # what an answer with `remember` would store
    question: Question | None = None
    diff: CallDiff | None = None


class PermissionResolved(EventPayload):
    """A permission request is settled. `reason` is null if it was allowed."""

    event_type = "permission_resolved"
    request_id: str
    allowed: bool
    reason: str | None
    message: str | None = None  # what the person said


class ToolRequested(EventPayload):
    """A call waits for the session's caller to run one of its tools, and to send the result."""

    event_type = "tool_request"
    request_id: str
    call_id: str
    tool_name: str
    tool_args: dict[str, Any]
    timeout_ms: int


class OutputRejected(EventPayload):
    """The answer does not match the turn's `output_schema`. Unless that was its last try, the model is told why."""

    event_type = "output_rejected"
    message: str
    attempt: int


class PlanProposed(EventPayload):
    """A turn in plan mode has ended with this message. A turn with `plan: false` accepts it."""

    event_type = "plan_proposed"
    text: str


class Steered(EventPayload):
    """The turn has taken in the steer with that `input_id`."""

    event_type = "steered"
    input_id: str
    text: str


class ModelUsage(EventPayload):
    """A request to a model has ended. It has a `step` if it was for a reply of the turn's own agent."""

    event_type = "model_usage"
    model: str
    usage: ModelCounts
    step: int | None = None


class ModelRetry(EventPayload):
    """A model request failed, and is sent again after a delay."""

    event_type = "model_retry"
    type: str
    message: str
    attempt: int
    delay_ms: int
    tool_calls: list[CallReport]


class ModelFallback(EventPayload):
    """The turn goes on with another model."""

    event_type = "model_fallback"
    model: str
    message: str


class CompactionStarted(EventPayload):
    """The context, of that many tokens, is being compacted."""

    event_type = "auto_compaction_start"
    trigger: str
    tokens: int


class CompactionEnded(EventPayload):
    """A compaction is over. If `error` is null, it has `tokens` and `summarised`."""

    event_type = "auto_compaction_end"
    trigger: str
    error: str | None
    tokens: int | None = None
    summarised: bool | None = None


class HookRan(EventPayload):
    """A hook has run."""

    event_type = "hook"
    event: str
    command: str
    background: bool
    duration_ms: int
    error: str | None


class McpServerUnavailable(EventPayload):
    """The turn goes on without that server's tools."""

    event_type = "mcp_server_unavailable"
    server: str
    required: bool
    reason: str
    message: str


class TurnWarning(EventPayload):
    """Something that the user should know, and that does not stop the turn."""

    event_type = "warning"
    message: str


class SessionTitled(EventPayload):
    """The session has a new title."""

    event_type = "session_titled"
    title: str


class RunCompleted(EventPayload):
    """Terminal. With the status `limit`, `reason` names the limit."""

    event_type = "run_completed"
    status: Literal["success", "cancelled", "limit"]
    usage: TokenCounts
    reason: str | None = None
    steps: int | None = None
    steered_into: str | None = None
    ttft_us: FirstTokenTimes | None = None
    text: str | None = None  # the prompt of a turn that ended while it was still queued
    output: Any = UNSET  # the parsed answer of a turn with an `output_schema` that succeeded
    context: ContextUse | None = None


class RunFailed(EventPayload):
    """Terminal. `message` says what to do."""

    event_type = "run_failed"
    type: str
    message: str
    usage: TokenCounts | None = None
    steps: int | None = None
    tool_calls: list[CallReport] | None = None
    ttft_us: FirstTokenTimes | None = None
    text: str | None = None  # the prompt of a turn that ended while it was still queued


class SessionCreated(EventPayload):
    """Only in the feed of all sessions, like the next three. Their `input_id` is empty."""

    event_type = "session_created"
    workspace: str
    forked_from: str | None


class SessionStateChanged(EventPayload):
    """The session has a new `state`. With `unseen`, `outcome` says how its last turn ended."""

    event_type = "session_state"
    state: Literal["idle", "running", "waiting", "unseen"]
    outcome: str | None
    title: str


class SessionChanged(EventPayload):
    """What the session keeps has been changed, or its turns were rewound. Read it again."""

    event_type = "session_changed"


class SessionDeleted(EventPayload):
    """The session is gone, and its earlier events with it."""

    event_type = "session_removed"


TerminalPayload = RunCompleted | RunFailed
TERMINAL = frozenset({RunCompleted.event_type, RunFailed.event_type})
MODEL_OUTPUT = frozenset({OutputDelta.event_type, ThinkingDelta.event_type, ToolCallStreaming.event_type})
LIVE_TEXT = frozenset({ToolInput.event_type, ToolOutput.event_type})


class RawEvent(Struct, gc=False):
    """An event as clients get it, with its payload still as JSON."""

    session_id: str
    input_id: str
    sequence: int
    event_type: str
    timestamp: str
    payload: Raw


_encode = msgspec.json.Encoder().encode


def encode_payload(payload: EventPayload) -> Raw:
    return Raw(_encode(payload))


def decode_payload(event_type: str, payload: Raw | Mapping[str, Any]) -> EventPayload:
    """From its JSON, or from the dict that the Python client shows. Unknown fields are skipped."""
    payload_type = PAYLOAD_TYPES.get(event_type, UnknownPayload)
    try:
        if isinstance(payload, Raw):
            return _decoder(payload_type)(payload)
        return msgspec.convert(payload, payload_type)
    except msgspec.ValidationError:
        return UnknownPayload()


@functools.cache
def _decoder(payload_type: type[EventPayload]) -> Callable[[Raw], EventPayload]:
    return msgspec.json.Decoder(payload_type).decode


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
