"""What a call would do if it ran: read, write, run or connect. Paths are absolute and free of symlinks."""

from msgspec import Struct

from hotbed.protocol.jobs import JobRights


class ReadFile(Struct, frozen=True):
    path: str  # or a folder, with all that is in it


class WriteFile(Struct, frozen=True):
    path: str


class WriteMemory(Struct, frozen=True):
    entry: str
    everywhere: bool  # for all of the user's workspaces


class RunCommand(Struct, frozen=True):
    command: str
    unsandboxed_reason: str = ""  # why the model wants to leave the sandbox, if it does


class RunWithoutSandbox(Struct, frozen=True):
    """A `RunCommand` that was allowed or approved, when it turns out that no sandbox is available."""

    cause: str
    command: str = ""
    allowed_by_rule: bool = False  # by one for the sandbox, and not by a person


class TypeIntoJob(Struct, frozen=True):
    text: str
    command: str  # the job's
    rights: JobRights


class StopJob(Struct, frozen=True):
    rights: JobRights


class RunMcpTool(Struct, frozen=True):
    server: str
    tool: str
    read_only: bool
    confirm: bool = False  # the server or the user's config wants it approved


class RunCallerTool(Struct, frozen=True):
    tool: str
    read_only: bool
    confirm: bool = False  # the caller wants it approved


class RunHarnessTool(Struct, frozen=True):
    """A call that another harness would make itself."""

    title: str
    read_only: bool
    sandboxed: bool = False


class Connect(Struct, frozen=True):
    """Before the host is even looked up."""

    url: str
    host: str
    redirected_from: str = ""  # a host
    port: int = 443
    approved_before: bool = False  # in this turn, for another URL of the host


class ConnectToPrivateAddress(Struct, frozen=True):
    """A `Connect` that was allowed or approved, when its host turns out to have a private address."""

    url: str
    address: str
    port: int = 443


class ConnectFromCommand(Struct, frozen=True):
    """A sandboxed process connects to something that its session did not start."""

    host: str  # as `normal_host` spells it
    port: int
    private_address: str = ""  # the host's, once it is known to have one


Effect = (
    ReadFile
    | WriteFile
    | WriteMemory
    | RunCommand
    | RunWithoutSandbox
    | TypeIntoJob
    | StopJob
    | RunMcpTool
    | RunCallerTool
    | RunHarnessTool
    | Connect
    | ConnectToPrivateAddress
    | ConnectFromCommand
)
