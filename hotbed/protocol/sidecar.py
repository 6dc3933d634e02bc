"""The messages to and from the MCP sidecar: the supervisor's on its control channel, a harness's on the socket."""

from typing import Any, Literal

from msgspec import Raw, Struct, field

from hotbed.protocol.frames import ChannelFrame, Log, Ready, Reaped, Spawned
from hotbed.protocol.records import Content
from hotbed.protocol.tool_spec import ResourceSpec, ToolCatalogue, ToolSpec
from hotbed.settings.sources import Source

TOKEN_BYTES = 64  # a harness's first line
START_TIMEOUT_S = 120.0  # `npx` may have to download the server
LIST_TIMEOUT_S = 60.0
UNKNOWN_OUTCOME = "Its effects are unknown, and it was not sent again. Check them before you repeat it."

State = Literal["starting", "ready", "stopped", "failed"]
Task = Literal["check", "login", "connect", "finish", "disconnect", "accounts", "prompts", "resources"]


class Health(Struct):
    name: str
    state: State | Literal["invalid", "disabled"]
    transport: str = ""
    origin: str = ""
    workspace: str = ""
    tools: int | None = None
    protocol: str = ""
    pid: int | None = None
    error: str = ""
    needs_login: bool = False


# From the supervisor.


class Configure(ChannelFrame):
    token: str
    state_folder: str
    config_folder: str


class Want(ChannelFrame):
    """A turn may soon use this source."""

    source: Source


class Retire(ChannelFrame):
    """Its entry was edited or removed."""

    key: str


class RunTask(ChannelFrame):
    request_id: int
    task: Task
    key: str
    argument: str = ""


ToSidecar = Configure | Want | Retire | RunTask


# To the supervisor.


class Changed(ChannelFrame):
    """Reading that catalogue would now give something else."""

    key: str


COUNTERS = (
    "connects",
    "calls",
    "fetches",
    "fetch_failures",
    "unchanged_fetches",
    "catalogue_writes",
    "invalidations",
    "turn_waits",
)


class HealthReport(ChannelFrame):
    servers: list[Health]
    counters: dict[str, int]


class SidecarTaskResult(ChannelFrame):
    request_id: int
    document: dict[str, Any] = field(default_factory=dict)
    error: str = ""


FromSidecar = Ready | Changed | HealthReport | SidecarTaskResult | Spawned | Reaped | Log


# From a harness.


class HarnessExchange(ChannelFrame, kw_only=True):
    """A request of a harness's, or the answer to it."""

    request_id: int = 0


class Fetch(HarnessExchange):
    key: str
    wait_s: float
    patient: bool  # the wait counts from now, and not from when the server was started
    afresh: bool  # the turn has the cache off, though others that share the server may not


class Upload(Struct):
    place: tuple[str | int, ...]  # in the arguments
    name: str
    data: bytes


class Invoke(HarnessExchange):
    key: str
    tool: str
    digest: str  # of the definition that the model saw
    arguments: Raw
    timeout_s: float
    uploads: tuple[Upload, ...] = ()


class ListResources(HarnessExchange):
    key: str
    timeout_s: float


class ReadResource(HarnessExchange):
    key: str
    uri: str
    timeout_s: float


class GetPrompt(HarnessExchange):
    key: str
    name: str
    arguments: dict[str, str]
    timeout_s: float


class Elicited(HarnessExchange):
    """The answer to the `Elicit` with that number."""

    number: int = 0
    action: Literal["accept", "decline", "cancel"] = "cancel"
    content: dict[str, Any] | None = None


class Abandon(HarnessExchange):
    pass


ServerRequest = Invoke | ListResources | ReadResource | GetPrompt
FromHarness = Fetch | ServerRequest | Elicited | Abandon


# To a harness.


class Listed(HarnessExchange):
    catalogue: ToolCatalogue


class ResourcesListed(HarnessExchange):
    resources: tuple[ResourceSpec, ...]


class Returned(HarnessExchange):
    content: Content
    failed: bool = False


class Redefined(HarnessExchange):
    """The call was not made."""

    tool: ToolSpec | None  # None if it is gone


class Unavailable(HarnessExchange):
    reason: str


class Progressed(HarnessExchange):
    text: str


class Elicit(HarnessExchange):
    """The server wants the user to fill in a form, or else to visit a URL. A request has one of these at a time."""

    number: int
    message: str
    schema: dict[str, Any]
    url: str


class ElicitationEnded(HarnessExchange):
    """The server no longer waits for the answer."""


SidecarAnswer = Listed | ResourcesListed | Returned | Redefined | Unavailable
Interim = Progressed | Elicit | ElicitationEnded  # any number of these may come before the answer
ToCaller = SidecarAnswer | Interim
