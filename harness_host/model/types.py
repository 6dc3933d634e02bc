"""What the agent loop and the model client say to each other."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from hotbed.protocol.frames import RequestEnd
from hotbed.protocol.records import AssistantMessage, Call, Step, StepKey, Usage
from hotbed.settings.profile import Endpoint

FailureType = Literal[
    "auth_failed",
    "model_unreachable",
    "model_not_found",
    "rate_limited",
    "overloaded",
    "context_overflow",
    "stream_interrupted",
    "stream_idle_timeout",
    "refused",
    "model_error",
]


class ToolDefinition(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema


class Failure(Struct, frozen=True):
    type: FailureType
    message: str  # says what to do, and never holds the key
    retryable: bool = False
    retry_after_s: float | None = None
    unexplained: bool = False  # the request was rejected in words that name no known cause
    correction: str = ""  # what to tell the model before it is asked again
    code: str = ""  # the server's own name for the error


class ModelReply(Struct, frozen=True):
    """How one request ended. A model failure is a result, never an exception."""

    message: AssistantMessage  # whatever arrived, but only the calls that went to `on_call`
    stop: Literal["end", "length", "refusal", "window", "failed"]  # the last three come with a failure
    failure: Failure | None = None
    unfinished_calls: tuple[Call, ...] = ()  # cut off mid-arguments; they must never run


class UnfinishedCall(Protocol):
    """A call as far as the model has written it."""

    name: str

    @property
    def text(self) -> str: ...


class ReplyListener(Protocol):
    """Told of a reply as it streams. Only `ready` may wait, and none may raise."""

    def on_sent(self) -> None:
        """The request is on the wire."""

    def on_bytes_sent(self, count: int) -> None:
        """That much was written for this reply, not counting what had been sent ahead."""

    def on_outcome(self, name: str, value: str) -> None:
        """How a way of sending or computing less turned out, for the `[ttft]` line."""

    def on_output(self) -> None:
        """The first text, thinking or tool-call output has arrived. Comes before that output's callback."""

    def on_text(self, delta: str) -> None: ...

    def on_thinking(self, delta: str) -> None: ...

    def on_call_begun(self, call: UnfinishedCall) -> None:
        """The model has begun to write a call, which it may never finish."""

    def on_call(self, call: Call) -> None:
        """A call is complete. Calls come in order, with ids that are unique within the reply."""

    def on_progress(self) -> None:
        """The model is at work, with nothing to show yet."""

    def on_warning(self, message: str) -> None:
        """For the user: the model is not being sent quite what was asked."""

    async def ready(self) -> None:
        """Awaited between reads, so that a slow consumer slows the stream and not the heap."""


class ModelClient(Protocol):
    """One conversation with a model. Steps are handed over as they happen, so a request is ready when asked for."""

    @property
    def size(self) -> int:
        """Bytes in the request so far."""

    @property
    def estimated_tokens(self) -> int: ...

    def extend(self, steps: Iterable[Step]) -> None: ...

    def clear(self) -> None:
        """Forget the steps. The system prompt, the tools and the connection stay."""

    async def connect(self) -> None:
        """Get ready ahead of time. It asks the model nothing, and leaves failures to `stream`."""

    def upload_early(self) -> None:
        """A request is likely soon, so what is known of it may be sent. That asks the model nothing."""

    def abandon_upload(self) -> None:
        """No request is coming after all."""

    def hold_to(self, schema: dict[str, Any]) -> None:
        """Ask for the provider's structured output. It is left out where the schema or the server rules it out."""

    def stop_continuing(self) -> None:
        """What follows is a digression, which must not use up what the server keeps of the conversation."""

    async def prefill(self, *, billed: bool) -> ModelReply | None:
        """Have the server cache all but the last message, with next to no output. None if it cannot."""

    async def stream(
        self, key: StepKey, listener: ReplyListener, *, forbid_tools: bool = False, upload_next: bool = False
    ) -> ModelReply:
        """Ask for the next reply. Retrying is up to the caller. `upload_next` says that another may follow."""

    def close(self) -> None: ...


class UsageMeter(Protocol):
    """Is told of billed tokens at once, however a request ends."""

    limited: bool

    async def require_room(self, model: str) -> None:
        """Raises HotbedError if the limit on cost allows no request."""

    def next_request(self) -> int: ...

    def add(self, request: int, endpoint: Endpoint, usage: Usage) -> None: ...

    def end(self, request: int, endpoint: Endpoint, key: StepKey | None, end: RequestEnd) -> None: ...


class Model(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def context_window(self) -> int: ...

    def client(
        self, system: str, tools: Sequence[ToolDefinition], *, continuing: bool = False
    ) -> ModelClient:
        """A new, empty conversation, which the caller closes. If `continuing`, the server may keep it."""
