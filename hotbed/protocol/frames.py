"""The messages between supervisor, runner and harness. Requests go down and events come up."""

from enum import StrEnum
from typing import Any, Literal

from msgspec import Raw, Struct

from hotbed.protocol.context import Context
from hotbed.protocol.events import (
    EventPayload,
    PermissionRequested,
    RuleKind,
    RunCompleted,
    RunFailed,
    ToolRequested,
    decode_payload,
    encode_payload,
)
from hotbed.protocol.jobs import JobInfo, JobReport, JobRights, JobSummary
from hotbed.protocol.records import Compaction, Content, ResumePoint, Step, StepKey, Usage
from hotbed.protocol.tool_spec import ToolLists
from hotbed.settings.agents import AgentDefinition
from hotbed.settings.fingerprints import FileFingerprints
from hotbed.settings.prices import Rates
from hotbed.settings.profile import Endpoint, Profile

Stages = dict[str, int]  # nanoseconds by stage name
BILLED_PREFILL_DELAY_S = 0.25  # so that a prompt right behind its hint is not paid for twice
EXIT_GRACE_OVER = 75
EXIT_OTHER_BUILD = 78


class ChannelFrame(Struct, omit_defaults=True, tag_field="frame", tag=True):
    """One line on a channel between two of Hotbed's processes."""


class SkillPaths(Struct, frozen=True, array_like=True):
    """Both are free of links."""

    folder: str
    file: str


class WorkspacePrompt(Struct, omit_defaults=True):
    """What a workspace's files say to the model. It holds until one of `inputs` changes."""

    system: str  # the built-in agent's part of the system prompt
    memory: str
    readable: tuple[str, ...]
    inputs: FileFingerprints
    warnings: tuple[str, ...] = ()
    git: str | None = ""  # None until the harness, which has the sandbox, has asked git
    skills: dict[str, SkillPaths] = {}  # by the command that starts each
    instructions: str = ""  # the rest of the system prompt
    agents: dict[str, str] = {}  # the descriptions of those in files, by name


class LiveRange(Struct, frozen=True):
    """The part of a log that holds the live context. An `offset` of 0 means its top."""

    path: str
    offset: int
    seq: int
    end: int


class TurnConfig(Struct, frozen=True):
    """Where a turn runs and under which rules."""

    session_id: str
    workspace: str
    state_folder: str
    config_folder: str
    profile: Profile
    env: dict[str, str]  # for tools, so without keys
    relay_socket: str = ""  # where the supervisor lends the session's WebSocket to the model
    relay_token: str = ""


class TurnKind(StrEnum):
    PROMPT = "prompt"
    SIDE_QUESTION = "side_question"  # sees the conversation and adds nothing to it
    COMPACTION = "compaction"  # its content is the instructions for the summary, if there are any


class Resume(Struct, frozen=True):
    """Where a suspended turn goes on. Calls are named by their ids in that step."""

    point: ResumePoint
    not_started: tuple[str, ...] = ()
    announced: tuple[str, ...] = ()  # those whose start clients have been told of
    denied: dict[str, str] = {}  # with why each needed approval
    at: Literal["calls", "next_step", "prompt"] = "calls"  # the last two are for a turn that was handed over
    lost_processes: bool = False


# From the supervisor to a runner.


class PrimeRunner(ChannelFrame):
    config: TurnConfig
    live: LiveRange | None
    workspace_prompt: WorkspacePrompt | None  # an earlier runner's, which may be out of date


class CatchUp(ChannelFrame):
    """For a runner that was primed during the session's previous turn: the log has grown."""

    live: LiveRange | None
    turn_over: bool


class CheckFiles(ChannelFrame):
    """A prompt is arriving. The runner wakes and checks its files while the supervisor reads the request."""


class StartTurn(ChannelFrame):
    input_id: str
    content: Content
    sent_ns: int
    grace_ms: int
    prime: PrimeRunner | None = None  # for a runner that was not primed
    env: dict[str, str] | None = None  # if not the one it was primed with
    wants_title: bool = False
    kind: TurnKind = TurnKind.PROMPT
    resume: Resume | None = None
    jobs: JobSummary = "none"
    output_schema: dict[str, Any] | None = None
    within_cost: bool = False  # under a limit: the first request needs no `CheckCost`


# From the runner to its harness.


class LoadHarness(ChannelFrame):
    config: TurnConfig
    workspace_prompt: WorkspacePrompt
    context: Context
    tool_lists: ToolLists = {}


class ExtendContext(ChannelFrame):
    """Whole steps that follow those of `LoadHarness`, and the context's note after them."""

    steps: list[Step]
    note: str


class RunHarness(ChannelFrame):
    turn: StartTurn
    load: LoadHarness | None  # if there was none before, or that one is out of date
    stages: Stages
    sent_ns: int
    runner_pid: int
    warning: str = ""


# Control, which the runner passes on.


class Cancel(ChannelFrame):
    pass


class Steer(ChannelFrame):
    input_id: str
    content: Content


class Pause(ChannelFrame):
    """Send a `RequestPause` before the next step. With `break_off`, give up a reply that has no call yet."""

    break_off: bool = False


class Reconnect(ChannelFrame):
    """Open the model connection again if it has closed."""


class ExpectPrompt(ChannelFrame):
    """A client has hinted that a prompt is coming. Only one of a session's standbys is told."""


class StartPrefill(ChannelFrame):
    """Have the server read the conversation so far. It is answered by `PrefillEnded`."""

    billed: bool


class StopPrefill(ChannelFrame):
    """A turn needs the server."""


class CallerResult(Struct, frozen=True):
    text: str
    failed: bool


class SubAgent(Struct, frozen=True):
    definition: AgentDefinition
    model: Endpoint | None  # if it has one of its own
    warnings: list[str]
    rates: Rates = ()  # of that model


class RequestResult(ChannelFrame):
    """The reply to the RunnerRequest with that request_id."""

    request_id: int
    refusal: str | None = None  # why it is not granted
    message: str | None = None  # from the person who was asked
    compaction: Compaction | None = None  # one that landed after the harness read the log
    ruled: bool | None = None  # for CheckRules: whether the rules allow it, if they say
    job: JobReport | None = None
    ended_jobs: list[JobInfo] = []
    caller_result: CallerResult | None = None
    sub_agent: SubAgent | None = None
    windows: dict[str, int] = {}  # for FindWindows, by the models' labels
    at_cost_limit: bool = False


Control = Cancel | Steer | Pause | Reconnect | ExpectPrompt | StartPrefill | StopPrefill | RequestResult
ToRunner = PrimeRunner | CatchUp | CheckFiles | StartTurn | Control
ToHarness = LoadHarness | ExtendContext | RunHarness | Control


# Up to the supervisor.


class Ready(ChannelFrame):
    """The harness is loaded and warm."""


class PromptCompiled(ChannelFrame):
    workspace_prompt: WorkspacePrompt


class PrefillEnded(ChannelFrame):
    outcome: Literal["done", "stopped", "failed", "unsupported"]
    usage: Usage | None = None
    problem: str = ""


class BootstrapFailed(ChannelFrame):
    """The runner could not build the harness's request."""

    type: str
    message: str


class EventFrame(ChannelFrame, gc=False):
    """An event that is not terminal. The supervisor numbers it, and decodes only those that it acts on."""

    event_type: str
    timestamp: str
    payload: Raw

    def decoded(self) -> EventPayload:
        return decode_payload(self.event_type, self.payload)


class TurnCompleted(ChannelFrame):
    outcome: RunCompleted


class TurnFailed(ChannelFrame):
    outcome: RunFailed


def frame_for(event: EventPayload, timestamp: str) -> EventFrame | TurnCompleted | TurnFailed:
    if isinstance(event, RunCompleted):
        return TurnCompleted(event)
    if isinstance(event, RunFailed):
        return TurnFailed(event)
    return EventFrame(event.event_type, timestamp, encode_payload(event))


class Append(ChannelFrame):
    record: Raw


class Timed(ChannelFrame):
    stages: Stages
    output_ns: int = 0  # when the model's first output arrived
    setup: Stages = {}  # what session_setup went on
    hooks_ns: int = 0
    usage: Usage | None = None  # of the request that the first token came from
    sent_bytes: int = 0  # to the model, between the prompt and the first token
    outcomes: dict[str, str] = {}  # of the ways of sending or computing less, by name


# A request's server has reported all of its tokens, has been kept from that, or has answered without any count.
RequestEnd = Literal["whole", "cut_short", "uncounted"]


class Spent(ChannelFrame):
    """Tokens that a provider has billed for a request since the last such frame. The last one has `end`."""

    request: int
    model: str
    usage: Usage
    cache_ttl: str = ""
    end: RequestEnd | None = None
    key: StepKey | None = None
    cost_usd: float | None = None  # as another harness reports it


class Progress(ChannelFrame):
    """The model is at work with no event to show for it, so the turn is not idle."""


class Idle(ChannelFrame):
    """While a call waits for a person: no process of the turn's tools is running."""


class Reaped(ChannelFrame):
    pid: int


class Log(ChannelFrame):
    level: Literal["info", "warning", "error"]
    event: str
    fields: dict[str, Any] = {}


class RunnerRequest(ChannelFrame, kw_only=True):
    request_id: int = 0  # 0 wants no answer


class Sync(RunnerRequest):
    """Answered once the prompt and every record so far are on disk."""


class PrepareWrite(RunnerRequest):
    """A `Sync` that is answered once the files that may change are in the turn's checkpoint too."""

    call_id: str = ""  # they may change until that call ends, or else until the turn does
    paths: tuple[str, ...] | None = None  # None for any


class Spawned(RunnerRequest):
    pid: int


class Subject(Struct, frozen=True, omit_defaults=True):
    """Something that a call needs approval for, in the form that rules are matched against."""

    kind: RuleKind
    value: str
    port: int = 0
    commands: tuple[tuple[str, ...], ...] = ()  # those of a plain command line
    guarded: bool = False  # a path that no rule for a folder above it covers


class CheckRules(RunnerRequest):
    subjects: tuple[Subject, ...]


class CheckCost(RunnerRequest):
    """Under a limit, before a request to that model. It is refused if the cost could not be known."""

    model: str


class RequestApproval(RunnerRequest):
    request: PermissionRequested  # the supervisor gives it its request_id
    point: ResumePoint | None = None  # if another runner could go on from there


class RequestPause(RunnerRequest):
    """Between two steps. It is answered only if the turn is to go on in this runner."""

    point: ResumePoint
    has_processes: bool  # that its commands left running


class WithdrawQuestion(RunnerRequest):
    """The MCP server that asked during this call no longer waits for the answer."""

    call_id: str


class RequestTool(RunnerRequest):
    """A `Sync` that is answered once the caller has run its tool, or has failed to in time."""

    request: ToolRequested  # the supervisor gives it its request_id


class FindSubAgent(RunnerRequest):
    name: str


class StartJob(RunnerRequest):
    command: str
    env: dict[str, str]
    rights: JobRights
    terminal: bool


class UseJob(RunnerRequest):
    """Only `read` is answered with output, so none is lost when another action is cancelled."""

    id: int
    action: Literal["describe", "read", "wait", "write", "stop"]
    input: str = ""
    timeout_s: float = 0


class TakeEndedJobs(RunnerRequest):
    """Those whose end the model has not been told of."""


class FindWindows(RunnerRequest):
    """The context windows that were still being looked up when the turn began."""


class ClaimCompaction(RunnerRequest):
    base: int
    wait: bool


class ReleaseCompaction(RunnerRequest):
    """Ends a claim, with a record or without."""

    compaction: Compaction | None


FromRunner = (
    Ready
    | PromptCompiled
    | PrefillEnded
    | BootstrapFailed
    | EventFrame
    | TurnCompleted
    | TurnFailed
    | Append
    | Timed
    | Progress
    | Spent
    | Idle
    | Reaped
    | Log
    | Sync
    | PrepareWrite
    | Spawned
    | CheckRules
    | CheckCost
    | RequestApproval
    | WithdrawQuestion
    | RequestTool
    | FindSubAgent
    | RequestPause
    | StartJob
    | UseJob
    | TakeEndedJobs
    | FindWindows
    | ClaimCompaction
    | ReleaseCompaction
)


# Between the supervisor and the fork server.


class Launch(ChannelFrame):
    """How to start a runner. Its channel and lifeline travel beside this as descriptors."""

    in_process: bool
    standby: bool


class Forked(ChannelFrame):
    pid: int


class Exited(ChannelFrame):
    pid: int
    status: int
