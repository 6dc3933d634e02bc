"""The bodies that the HTTP API accepts."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from hotbed.content.images import IMAGE_BYTES
from hotbed.protocol.events import RuleKind
from hotbed.settings.agents import AgentDefinition, AgentName, CallerTool
from hotbed.settings.ceiling import Ceiling
from hotbed.settings.declared import ApprovalMode, PermissionMode
from hotbed.settings.harnesses import HarnessName

BODY_LIMIT = 32 << 20
RESULT_LIMIT = 4 << 20  # of a caller's tool
METADATA_LIMIT = 16 << 10
SESSION_ID = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
SESSION_ID_RULE = (
    "a session_id is 1 to 128 letters, digits, `_`, `.` or `-`, and starts with neither of the last two"
)
SessionId = Annotated[str, Meta(pattern=rf"^{SESSION_ID}$(?!\n)")]


class Body(Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class Caller(Body, kw_only=True):
    """What a client brings to a turn. Without `env`, the daemon's own environment applies."""

    settings: dict[str, Any] = {}
    env: dict[str, str] | None = None
    mcp_servers: dict[str, dict[str, Any]] = {}  # further servers, shaped like `mcpServers` in mcp.json
    ceiling: Ceiling | None = None  # a token that has one always brings its own


class NewSession(Caller, kw_only=True):
    workspace: str
    session_id: SessionId | None = None
    model: str | None = None
    permission_mode: PermissionMode | None = None
    harness: HarnessName | None = None
    worktree: bool = False  # work in a new git worktree of the workspace's repository
    agent: AgentName | AgentDefinition | None = None
    caller_tools: tuple[CallerTool, ...] = ()
    metadata: dict[str, Any] = {}


class ChangeSession(Body):
    model: str | None = None
    max_permission_mode: PermissionMode | None = None  # a wider one than the session has changes nothing
    workspace: str | None = None  # where the workspace has moved to
    title: Annotated[str, Meta(pattern=r"\S", max_length=1000)] | None = None
    seen: bool = False  # takes a finished session out of the inbox
    plan: bool | None = None
    # Each of these replaces what the session has. An agent of null is the built-in one.
    agent: AgentName | AgentDefinition | UnsetType | None = UNSET
    caller_tools: tuple[CallerTool, ...] | UnsetType = UNSET
    metadata: dict[str, Any] | UnsetType = UNSET


class AttachedImage(Body):
    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"]
    data: Annotated[bytes, Meta(min_length=1, max_length=IMAGE_BYTES)]


IdempotencyKey = Annotated[str, Meta(min_length=1, max_length=256)]


class NewTurn(Caller, kw_only=True):
    text: str
    images: tuple[AttachedImage, ...] = ()
    model: str | None = None  # these three are short for the same keys in `settings`
    permission_mode: PermissionMode | None = None
    approvals: ApprovalMode | None = None
    idempotency_key: IdempotencyKey | None = None
    can_answer: bool | None = None
    aside: bool = False
    plan: bool | None = None  # enters plan mode, or leaves it; by default the session stays as it is
    output_schema: dict[str, Any] | None = None  # a JSON Schema that the answer must match


class Compact(Caller, kw_only=True):
    instructions: Annotated[str, Meta(max_length=10_000)] = ""  # what the summary should keep or leave out
    idempotency_key: IdempotencyKey | None = None


class CancelTurn(Body):
    input_id: str | None = None


RuleScope = Literal["session", "project", "always"]


class Decision(Body):
    """`env` and `mcp_servers` are for a turn whose keys the daemon has lost in a restart."""

    allow: bool
    remember: RuleScope | None = None  # stores the request's `rules`
    message: Annotated[str, Meta(max_length=100_000)] | None = None  # with a denial, or a question's answer
    env: dict[str, str] | None = None
    mcp_servers: dict[str, dict[str, Any]] = {}


class ToolAnswer(Body):
    """`result` is text or any other JSON. With `error`, the model is told that the call failed."""

    result: Any = UNSET
    error: bool | str | None = None


class RulesQuery(Body):
    workspace: str | None = None
    session_id: str | None = None


class NewRule(RulesQuery, kw_only=True):
    scope: RuleScope
    kind: RuleKind
    value: str
    exact: bool = False
    allow: bool = True


class ForkSession(Body):
    session_id: SessionId | None = None
    before: str | None = None  # the input_id of the first turn to leave out


class VerifySession(Body):
    repair: bool = False


class TrustFolder(Body):
    workspace: str
    digest: str | None = None  # of the config that the user was shown; None withdraws trust


class CheckServers(Caller, kw_only=True):
    workspace: str
    name: str | None = None
    wait_s: Annotated[float, Meta(ge=0, le=300)] = 20


class LogIn(Caller, kw_only=True):
    workspace: str
    name: str
    step: Literal["login", "finish"] = "login"  # first for a URL to visit, then to wait for the visit


class Integrate(Caller, kw_only=True):
    workspace: str
    step: Literal["accounts", "connect", "finish", "disconnect"] = "accounts"
    toolkit: Annotated[str, Meta(pattern=r"^[a-z0-9_-]{0,100}$(?!\n)")] = ""


class Credentials(Body):
    """What a turn was sent with, for a daemon that has started since."""

    env: dict[str, str] | None = None
    mcp_servers: dict[str, dict[str, Any]] = {}


class Shutdown(Body):
    force: bool = False


PageSize = Annotated[int, Meta(ge=1, le=1000)]
Seq = Annotated[int, Meta(ge=0, le=2**53)]


class SessionsQuery(Body):
    limit: PageSize = 50
    cursor: str | None = None  # the last page's `next`
    workspace: str | None = None
    q: Annotated[str, Meta(max_length=1000)] = ""  # words that were said in the session
    agent: AgentName | None = None
    metadata: Annotated[dict[str, str], Meta(max_length=16)] = {}  # as `metadata[KEY]` or `metadata.KEY`


class ApprovalsQuery(Body):
    session_id: str | None = None


class HistoryQuery(Body):
    limit: PageSize = 100
    after: Seq | None = None
    before: Seq | None = None


class TtftQuery(Body):
    after: Seq = 0  # the last page's `next`
    since: str = ""  # a UTC time in ISO 8601


class EventsQuery(Body):
    can_answer: bool | None = None


class FeedQuery(Body):
    after: Seq | None = None  # a position, or 0 for the oldest that is kept. `Last-Event-ID` wins over it
    session_id: str | None = None  # one, or several with commas between
    workspace: str | None = None  # sessions in or below that folder
    event_type: str | None = None  # one, or several with commas between
    deltas: bool = True
