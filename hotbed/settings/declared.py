"""Every setting, declared once. Its variable, config key, parsing and reference entry come from here."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

PermissionMode = Literal["read-only", "ask", "workspace", "full"]
MODES: tuple[PermissionMode, ...] = get_args(PermissionMode)  # narrowest first
ApprovalMode = Literal["connected", "wait"]
ThinkingLevel = Literal["default", "off", "minimal", "low", "medium", "high", "xhigh", "max"]
CacheLifetime = Literal["default", "5m", "1h", "12h", "24h"]
TOKEN_VARIABLE = "HB_TOKEN"  # a secret, so it is no setting and no config file holds it
_LARGEST = 2**53
_Tries = Annotated[int, Meta(ge=0, le=_LARGEST)]
_Dollars = Annotated[float, Meta(ge=0, le=_LARGEST)]
PERMISSION = "permission"  # marks a setting that can widen what tools may do
_ABOUT_RETRIES = "Further tries after a model request fails. Unset: 4, or over a minute's for a rate limit"
_EDITOR_ID = Meta(
    description="Set by `hotbed acp`, for its editor's unsaved buffers", pattern=r"^[0-9a-f]{0,32}$(?!\n)"
)


def narrowed(mode: PermissionMode, limit: PermissionMode | None) -> PermissionMode:
    return min(mode, limit or mode, key=MODES.index)


def _about(description: str) -> Meta:
    return Meta(description=description)


def _paths(description: str) -> Meta:
    """A list of absolute paths, which a variable may also separate with colons."""
    return Meta(description=description, extra={"paths": True})


def _hosts(description: str) -> Meta:
    """A list of entries such as `HOST`, `*.HOST` and `HOST:PORT`."""
    return Meta(description=description, extra={"hosts": True})


def _count(description: str, least: int = 0) -> Meta:
    return Meta(description=description, ge=least, le=_LARGEST)


class TurnSettings(Struct, frozen=True, omit_defaults=True):
    """Settings that a caller may choose for one turn."""

    model: Annotated[str, _about("`PROVIDER/NAME`, or a short name. Unset: from the keys present")] = ""
    fast_model: Annotated[str, _about("For titles, page summaries and sub-agents")] = ""
    fallback_model: Annotated[str, _about("Takes over the turn when the model is overloaded")] = ""
    thinking: Annotated[ThinkingLevel, _about("How hard the model reasons")] = "default"
    cache_ttl: Annotated[CacheLifetime, _about("How long the provider caches a prompt")] = "default"
    context_window: Annotated[int, _count("Tokens; 0 goes by the server, else the model")] = 0
    max_output_tokens: Annotated[int, _count("Tokens in one reply; 0 goes by the model")] = 0
    max_retries: Annotated[_Tries | None, _about(_ABOUT_RETRIES)] = None
    max_steps: Annotated[int, _count("Model replies in one turn; 0 disables")] = 1000
    max_turn_tokens: Annotated[int, _count("Input and output tokens in one turn; 0 disables")] = 0
    max_turn_ms: Annotated[int, _count("No new step starts after this long; 0 disables")] = 0
    max_cost_usd: Annotated[_Dollars | None, _about("No request starts once the session has cost this")] = (
        None
    )
    permission_mode: Annotated[PermissionMode, _about("What tools may do without asking"), PERMISSION] = (
        "workspace"
    )
    plan: Annotated[bool, _about("Begin in plan mode: read-only until a plan is accepted"), PERMISSION] = (
        False
    )
    approvals: Annotated[ApprovalMode, _about("`wait`: requests wait for a person, connected or not")] = (
        "connected"
    )
    ask_user: Annotated[bool, _about("The agent may put questions to a connected client that answers")] = (
        False
    )
    suspend_after_ms: Annotated[int, _count("How long a turn keeps its slot while a client is asked")] = 5000
    writable_roots: Annotated[
        tuple[str, ...], _paths("Further folders that tools may write to"), PERMISSION
    ] = ()
    additional_directories: Annotated[
        tuple[str, ...], _paths("The same, and the model is told of them"), PERMISSION
    ] = ()
    network_allow: Annotated[
        tuple[str, ...], _hosts("Hosts that tools may reach without asking"), PERMISSION
    ] = ()
    readable_roots: Annotated[
        tuple[str, ...], _paths("Hidden paths that tools may read after all"), PERMISSION
    ] = ()
    pass_env: Annotated[
        tuple[str, ...], _about("Secret variables that commands get after all"), PERMISSION
    ] = ()
    web_fetch_approved: Annotated[
        tuple[str, ...], _about("Further pre-approved `web_fetch` hosts"), PERMISSION
    ] = ()
    harness: Annotated[str, _about("For a new session: `builtin`, or a `[harnesses.NAME]`"), PERMISSION] = (
        "builtin"
    )
    harness_in_process: Annotated[bool, _about("Off: the harness is the runner's child, on NDJSON")] = True
    checkpoints: Annotated[bool, _about("Record what turns do to files, for `diff` and `undo`")] = True
    git_status: Annotated[bool, _about("Tell the model which files were already changed")] = True
    standby: Annotated[bool, _about("Use runners that were started and primed ahead of time")] = True
    fork_server: Annotated[bool, _about("Off, as always on macOS: each runner is a fresh interpreter")] = True
    early_upload: Annotated[bool, _about("Send the known part of the next request ahead of time")] = True
    session_cache: Annotated[bool, _about("Keep parsed session logs in memory")] = True
    continuation: Annotated[bool, _about("Send only what is new, where the server keeps the rest")] = True
    prefill: Annotated[bool, _about("After a hint, have a free local server read the conversation")] = True
    prefill_billed: Annotated[bool, _about("Have any other server do so too, which it bills")] = False
    first_event_timeout_ms: Annotated[int, _count("Until the harness's first event; 0 disables")] = 60_000
    idle_timeout_ms: Annotated[int, _count("Without progress; 0 disables")] = 900_000
    turn_timeout_ms: Annotated[int, _count("The whole turn; 0 disables")] = 7_200_000
    stream_idle_timeout_ms: Annotated[int, _count("Without output from the model; 0 disables")] = 300_000
    composio_cache: Annotated[bool, _about("Keep the catalogues of MCP and Composio tools on disk")] = True
    composio_cache_ttl_ms: Annotated[int, _count("How long a catalogue is good for", 1)] = 900_000
    mcp_wait_ms: Annotated[int, _count("For a server with no catalogue yet, from when it is started")] = 1000
    mcp_required_wait_ms: Annotated[int, _count("The same for a required server, from the prompt")] = 30_000
    mcp_idle_ms: Annotated[int, _count("An MCP server that no turn needs stops after this", 1)] = 1_800_000
    mcp_inline_bytes: Annotated[int, _count("Past this, MCP tools are defined on demand")] = 32_000
    editor_id: Annotated[str, _EDITOR_ID, PERMISSION] = ""

    @property
    def further_folders(self) -> tuple[str, ...]:
        """Those that tools may write to, besides the workspace."""
        return self.writable_roots + self.additional_directories


class DaemonSettings(Struct, frozen=True):
    """Settings that are read once, when the daemon starts."""

    queue_worker_concurrency: Annotated[int, _count("Turns at once; one at a time in a session", 1)] = 32
    queue_max: Annotated[int, _count("Waiting turns; past it a new one gets 429", 1)] = 10_000
    harness_in_process_grace_ms: Annotated[int, _count("How long SIGTERM waits for a turn")] = 120_000
    standby_max: Annotated[int, _count("Primed runners kept, most recently used first")] = 8
    standby_ttl_ms: Annotated[int, _count("How long a primed runner waits", 1)] = 900_000
    session_cache_max_entries: Annotated[int, _count("Logs kept in memory", 1)] = 8
    session_cache_max_bytes: Annotated[int, _count("Bytes of them", 1)] = 134_217_728
    listen: Annotated[str, _about("Also serve on `HOST:PORT`, always behind a bearer token")] = ""
    tls_cert: Annotated[str, _about("A PEM certificate chain. With it, `HB_LISTEN` speaks TLS")] = ""
    tls_key: Annotated[str, _about("Its private key, unless that is in the same file")] = ""
    allowed_hosts: Annotated[tuple[str, ...], _about("Further names that TCP clients may use for it")] = ()
    ab: Annotated[str, _about("Settings to draw at random, as in `HB_THINKING=low,high`")] = ""
    session_ttl_ms: Annotated[
        int, _count("A session is removed this long after its last turn; 0 disables")
    ] = 0
    telemetry_ttl_ms: Annotated[int, _count("How long a `[ttft]` line is stored; 0 disables")] = 2_592_000_000
    telemetry_max_turns: Annotated[int, _count("Stored `[ttft]` lines, newest first")] = 100_000
    spill_ttl_ms: Annotated[int, _count("How long spilled tool output is kept; 0 disables")] = 604_800_000
    spill_max_bytes: Annotated[int, _count("Bytes of it, newest first")] = 1_073_741_824
    checkpoint_ttl_ms: Annotated[int, _count("How long a checkpoint is kept; 0 disables")] = 2_592_000_000
    checkpoint_max_bytes: Annotated[int, _count("Bytes of all checkpoints, newest first")] = 4_294_967_296
    job_idle_ms: Annotated[
        int, _count("A session's jobs stop after this long without a turn; 0 disables")
    ] = 28_800_000
    feed_max_bytes: Annotated[int, _count("Bytes of events that the feed can resume among")] = 134_217_728
    keep_alive_ms: Annotated[int, _count("Between a stream's keep-alive comments", 1)] = 10_000
    catalogue_file: Annotated[str, _about("Keeps the model catalogue here, for homes to share")] = ""
    status_file: Annotated[str, _about("Keeps the status document in this file")] = ""
