"""The records of a session log. Changing one changes the stored format: see docs/formats.md.

A conversation is a series of steps, each named by `(input_id, step)`. Step 0 of a turn is its prompt.
A model's reply shares a step with the intents and results of its calls, so call ids need to be unique
only within that reply.
"""

from typing import Any

from msgspec import UNSET, Raw, Struct, UnsetType

from hotbed.protocol.events import (
    CallDiff,
    EventPayload,
    PermissionRequested,
    Todo,
    TokenCounts,
    encode_payload,
)
from hotbed.settings.declared import PermissionMode

BACKUP_MARK = "backup"  # on the tombstone of a turn that was unfinished when a backup was taken


class Block(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    """A part of a message."""


class Text(Block, frozen=True, tag="text"):
    text: str


class Image(Block, frozen=True, tag="image"):
    media_type: str
    data: str  # base64


class Thinking(Block, frozen=True, tag="thinking"):
    text: str
    replay: dict[str, Any] | None = None  # what the provider needs back, such as a signature


class Call(Block, frozen=True, tag="call"):
    id: str
    name: str
    arguments: str  # as the model wrote them, which may not be JSON
    replay: dict[str, Any] | None = None


Content = tuple[Text | Image, ...]
ReplyContent = tuple[Text | Thinking | Call, ...]


def text_of(content: Content | ReplyContent) -> str:
    return "\n\n".join(block.text for block in content if isinstance(block, Text))


class Usage(Struct, frozen=True):
    """Tokens. `input_tokens` counts the whole prompt, cached or not."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_unreported: bool | UnsetType = UNSET  # true for one reply whose server gave no figure

    @classmethod
    def reported(cls, input_tokens: int, output_tokens: int, read: int | None, written: int = 0) -> "Usage":
        return cls(input_tokens, output_tokens, read or 0, written, True if read is None else UNSET)

    @property
    def known_cache_read(self) -> int | None:
        return None if self.cache_unreported is True else self.cache_read

    def counts(self) -> TokenCounts:
        return TokenCounts(
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cache_read=self.cache_read,
            cache_write=self.cache_write,
        )

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
        )

    def beyond(self, other: "Usage") -> "Usage":
        """By how much each count exceeds the other's."""
        return Usage(
            max(0, self.input_tokens - other.input_tokens),
            max(0, self.output_tokens - other.output_tokens),
            max(0, self.cache_read - other.cache_read),
            max(0, self.cache_write - other.cache_write),
        )


class StepKey(Struct, frozen=True):
    input_id: str
    step: int


class StepRecord(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    input_id: str
    step: int

    @property
    def key(self) -> StepKey:
        return StepKey(self.input_id, self.step)


class UserMessage(StepRecord, frozen=True, tag="user"):
    content: Content


class Note(StepRecord, frozen=True, tag="note"):
    """What changes between turns (date, git state, memory). The model sees it ahead of that step's prompt."""

    text: str


class KeptReply(Struct, frozen=True, omit_defaults=True):
    """A server keeps the conversation up to this reply, so the next request may hold only what follows."""

    id: str  # the server's
    fingerprint: str  # of the session, the server and the whole request that the reply answers
    at: float = 0  # for a thread: Unix time, and how long from then it is relied on
    lifetime_s: float = 0
    socket_id: str = ""  # otherwise: the WebSocket that it is kept for
    proven: bool = False  # a gateway has shown that it keeps the conversation


class AssistantMessage(StepRecord, frozen=True, tag="assistant"):
    content: ReplyContent
    model: str = ""
    binding: str = ""  # names the request that `replay` data belongs to; it is void under any other
    usage: Usage | None = None
    boundary: int = 0  # how many compactions preceded the request that `usage` measures
    kept: KeptReply | None = None
    late_servers: tuple[str, ...] = ()  # MCP servers that the request's tools did not list
    known_servers: tuple[str, ...] = ()  # those that its definitions were made from, if it had `mcp_search`


class Intent(StepRecord, frozen=True, tag="intent"):
    """A call is about to run. It may come before its reply's record, since calls start mid-stream."""

    call: Call


class Seen(Struct, frozen=True, array_like=True, gc=False):
    """A range of a file's bytes that the model was shown, or wrote."""

    path: str
    size: int  # of the whole file
    start: int
    end: int
    digest: str  # of the range

    @property
    def is_whole(self) -> bool:
        return self.end - self.start == self.size


class ToolResult(StepRecord, frozen=True, tag="result"):
    call_id: str
    content: Content
    is_error: bool = False
    seen: tuple[Seen, ...] = ()
    interrupted: bool = False  # `content` is the output so far, and the call's effects are unknown
    diff: CallDiff | None = None  # for clients
    todos: tuple[Todo, ...] | None = None  # the to-do list, if the call set it


class AgentSession(StepRecord, frozen=True, tag="agent_session"):
    """From this turn on, an ACP harness keeps the conversation under that `id` of its own."""

    owner: str  # the session that wrote this record, which a fork copies
    id: str
    cost_usd: float = 0.0  # its running total, as it last reported that


class Withdrawal(StepRecord, frozen=True, tag="withdrawal"):
    """The turn's steps leave the live context, and stay in the history. It needs format version 2."""


class Exchange(StepRecord, frozen=True, tag="exchange"):
    """A reply with one result for each of its calls, in call order."""

    reply: AssistantMessage
    results: tuple[ToolResult, ...] = ()


Step = UserMessage | Exchange


class LearnedWindow(Struct, frozen=True):
    """What a server's rejections showed its window to be. It is void once either of the others changes."""

    model: str
    assumed: int  # the window that the settings or the server gave
    tokens: int


class Compaction(Struct, frozen=True, omit_defaults=True, tag_field="type", tag="compaction"):
    """The live context becomes `summary`, then `carried`, then every step from `first_kept` on."""

    input_id: str
    base: int  # the boundary it builds on, which is the count of compactions before it
    first_kept: StepKey
    summary: str = ""
    carried: tuple[Step, ...] = ()  # older steps that stay, with their large output pruned
    seen: tuple[Seen, ...] = ()  # in all the steps before `first_kept`
    window: LearnedWindow | None = None
    todos: tuple[Todo, ...] = ()  # the to-do list as those steps left it


class RestoredContext(Struct, frozen=True, omit_defaults=True):
    """A live context as it once was. The fields are those of `Context`."""

    summary: str = ""
    carried: tuple[Step, ...] = ()
    kept: tuple[Step, ...] = ()
    boundary: int = 0
    note: str = ""
    seen: tuple[Seen, ...] = ()
    window: LearnedWindow | None = None
    todos: tuple[Todo, ...] = ()


class RewindSummary(Struct, frozen=True, omit_defaults=True):
    """A rewind's record without its context, for readers that need none."""

    id: str
    turns: tuple[str, ...]  # that leave the conversation, or come back to it
    files: tuple[str, ...]  # the turns whose changes to files are taken back, or put back
    redo: bool = False


class Rewind(RewindSummary, frozen=True, tag_field="type", tag="rewind"):
    """The live context becomes `context`, if there is one. It needs format version 3."""

    context: RestoredContext | None = None


class SessionSettings(Struct, frozen=True, omit_defaults=True, tag_field="type", tag="settings"):
    """A change to those fields of the log's header. One that is None stays as it was."""

    model: str | None = None
    max_permission_mode: PermissionMode | None = None
    workspace: str | None = None
    asks_user: bool = False  # it is never taken back
    exposure: str | None = None  # the first one counts
    plan: bool | None = None
    title: str | None = None  # it wins over the first prompt's and the fast model's


class Configuration(Struct, frozen=True, omit_defaults=True, tag_field="type", tag="configuration"):
    """The session's agent and its caller's tools from here on. One that is absent stays as it was."""

    agent: Raw = Raw()
    caller_tools: Raw = Raw()


class Metadata(Struct, frozen=True, tag_field="type", tag="metadata"):
    """The caller's own data about the session, which the model never sees."""

    metadata: Raw


ConfigurationRecord = Configuration | Metadata


class ResumePoint(Struct, frozen=True, tag_field="type", tag="resume_point"):
    """The step in which a turn waits for a person, and what the turn has spent until then."""

    input_id: str
    step: int
    steps: int
    usage: Usage
    elapsed_ms: int  # without the time spent waiting


class WaitingCall(Struct, frozen=True, tag_field="type", tag="waiting_call"):
    """A request for a call of the last resume point's step. It is on disk before its event is published."""

    input_id: str
    asked_at: str
    request: PermissionRequested


class Answer(Struct, frozen=True, omit_defaults=True, tag_field="type", tag="answer"):
    """What settles a request. For a `WaitingCall`, a person's answer is on disk before it takes effect."""

    input_id: str
    request_id: str
    refusal: str | None = None
    message: str | None = None


class Handover(Struct, frozen=True, omit_defaults=True, tag_field="type", tag="handover"):
    """The next daemon goes on with the turn after the step of `point`. Before it does, it writes one with none."""

    input_id: str
    point: ResumePoint | None = None
    begun: bool = True  # or no harness has seen the prompt
    lost_processes: bool = False
    timing: dict[str, Any] = {}  # of its first token, for the `[ttft]` line


WaitingRecord = ResumePoint | WaitingCall | Answer | Handover


class Charge(Struct, frozen=True, omit_defaults=True, tag_field="type", tag="charge"):
    """What one request to a model has cost. No rewind takes it back."""

    id: str
    owner: str  # the session that paid. A fork copies the record, and does not count it
    input_id: str  # empty between turns
    at: str
    model: str
    usage: Usage
    cost_usd: float | None  # of those tokens, if the price is known
    partial: bool = False  # the server may have billed more than it reported
    agent: str = ""


class StoredEvent(Struct, frozen=True, array_like=True, gc=False):
    sequence: int
    event_type: str
    timestamp: str
    payload: Raw

    @classmethod
    def of(cls, sequence: int, payload: EventPayload, timestamp: str) -> "StoredEvent":
        return cls(sequence, payload.event_type, timestamp, encode_payload(payload))


class Events(Struct, frozen=True, omit_defaults=True, tag_field="type", tag="events"):
    """A run of one turn's events, kept so that its stream can be replayed."""

    input_id: str
    events: tuple[StoredEvent, ...]
    # The sequence of a `tool_call` whose result is in the turn's last `result` record. It needs format version 4.
    result_in: int = 0


ContextRecord = (
    UserMessage | Note | AssistantMessage | Intent | ToolResult | Compaction | AgentSession | Withdrawal
)
