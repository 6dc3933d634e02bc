"""What each permission mode means. No other file acts on the mode."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import assert_never

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hotbed.policy.ceiling import includes
from hotbed.policy.effects import (
    Connect,
    ConnectFromCommand,
    ConnectToPrivateAddress,
    Effect,
    ReadFile,
    RunCallerTool,
    RunCommand,
    RunHarnessTool,
    RunMcpTool,
    RunWithoutSandbox,
    StopJob,
    TypeIntoJob,
    WriteFile,
    WriteMemory,
)
from hotbed.policy.folders import Folders
from hotbed.policy.hosts import entry_for, is_listed, is_pre_approved, is_private_literal
from hotbed.policy.package_caches import cache_variables
from hotbed.policy.project import project_of
from hotbed.policy.secret_variables import without_secret_variables
from hotbed.protocol.jobs import JobRights
from hotbed.protocol.network import NetworkSpec
from hotbed.sandbox.paths import is_within_any
from hotbed.sandbox.spec import SandboxSpec
from hotbed.settings.ceiling import Ceiling
from hotbed.settings.declared import MODES, PermissionMode, TurnSettings, narrowed
from hotbed.settings.home import Home
from hotbed.settings.host_patterns import authority
from hotbed.settings.profile import Profile

# The file tools run outside the sandbox, where these show more than a command would see.
_KERNEL_FOLDERS = ("/proc", "/dev", "/sys")


class Allow(Struct, frozen=True):
    pass


class Ask(Struct, frozen=True):
    reason: str  # for the person


class Deny(Struct, frozen=True):
    reason: str  # for the model


Verdict = Allow | Ask | Deny


class Policy:
    def __init__(
        self,
        settings: TurnSettings,
        workspace: str,
        home: Home,
        *,
        spill: str,
        session_id: str = "",
        readable: Iterable[str] = (),
        under_ask: bool = False,
        env: Callable[[], Mapping[str, str]] = dict,
        ceiling: Ceiling | None = None,
    ) -> None:
        """`under_ask` says that the mode was narrowed from `ask`, which must not spare it any request.

        `env` gives the caller's variables, which come later than the rest. `settings` must be held to the `ceiling`.
        """
        self._env, self._passed_variables = env, settings.pass_env
        self._mode = mode_in_force(settings)
        self._under_ask = under_ask or (settings.plan and settings.permission_mode == "ask")
        self._ceiling = ceiling
        self._approved_hosts = settings.web_fetch_approved
        self._allowed_hosts = settings.network_allow
        self._network = NetworkSpec(home.network_socket, session_id) if session_id else None
        self.folders = Folders(
            workspace,
            writable_roots=settings.further_folders,
            readable_roots=settings.readable_roots,
            hidden=(home.state, home.config),
            caches=home.package_caches,
            env=env,
            spill=spill,
            readable=readable,
            ceiling=ceiling,
        )

    @property
    def is_unrestricted(self) -> bool:
        """Nothing is asked, denied or sandboxed."""
        return self._mode == "full"

    @property
    def allows_changes(self) -> bool:
        """Whether the workspace may be changed without asking."""
        return self._mode in ("workspace", "full")

    @property
    def approves_changes(self) -> bool:
        """Whether each change to the workspace needs approval, and can get it."""
        return self._mode == "ask"

    def decide(self, *effects: Effect) -> Verdict:
        """The strictest verdict on any of a call's effects."""
        if self.is_unrestricted:
            return Allow()
        verdicts = list(map(self._decide, effects))
        if denials := [verdict for verdict in verdicts if isinstance(verdict, Deny)]:
            return denials[0]
        reasons = dict.fromkeys(verdict.reason for verdict in verdicts if isinstance(verdict, Ask))
        return Ask("; ".join(reasons)) if reasons else Allow()

    def hides(self, path: str, root: str) -> bool:
        """Whether a search of `root`, which may be read, must leave out a file that it found."""
        if self.is_unrestricted:
            return False
        if self.folders.is_hidden(path):
            return not self.folders.is_exempt(root)
        return self.folders.is_secret(path) and not self.folders.is_secret(root)

    def command_env(self) -> dict[str, str]:
        """The caller's variables that commands, hooks and jobs get."""
        if self.is_unrestricted:
            return dict(self._env())
        return without_secret_variables(self._env(), self._passed_variables)

    def sandbox_spec(self, approved: Iterable[ReadFile | WriteFile] = ()) -> SandboxSpec:
        """`approved` holds what one command may do besides."""
        folders, spec = self.folders, replace(self.folders.spec, network=self._network)
        for effect in approved:
            spec = _widened(spec, effect, folders)
        if self._mode == "read-only":
            return replace(spec, writable=(), temp=(), unprotected=())
        return replace(
            spec, env=tuple(cache_variables(folders.caches, folders.workspace, self._env()).items())
        )

    def job_rights(self, spec: SandboxSpec | None) -> JobRights:
        """Those of a job that starts now, in that sandbox or in none."""
        return JobRights(
            self._mode, msgspec.json.encode(spec).decode() if spec else "", self._passed_variables
        )

    def _past(self, ceiling: Ceiling, effect: Effect) -> str | None:
        """What it would do that nobody can approve. An effect that is not named here is past any ceiling."""
        folders = self.folders
        if folders.real_workspace != folders.workspace:
            return "use a workspace that has been replaced by a link"
        match effect:
            case ReadFile(path):
                is_open = not (folders.is_secret(path) or is_within_any(path, _KERNEL_FOLDERS))
                return None if is_open else f"read {path}"
            case WriteFile(path):
                is_open = folders.is_writable(path) and not (
                    folders.is_secret(path) or folders.is_protected(path)
                )
                return None if is_open else f"write {path}"
            case WriteMemory():
                is_own = not effect.everywhere and includes(ceiling, project_of(folders.workspace).root)
                return None if is_own else "remember anything for other folders"
            case RunCommand(unsandboxed_reason="") | StopJob() | RunMcpTool() | RunCallerTool():
                return None
            case RunWithoutSandbox():
                return f"run a command without a sandbox, and none is available: {effect.cause}"
            case TypeIntoJob():
                return None if self._has_same_rights(effect) else "type into a job that has other rights"
            case Connect(host=host) | ConnectToPrivateAddress(address=host):
                return _unless_listed(host, effect.port, ceiling)
            case ConnectFromCommand():
                return _unless_listed(effect.private_address or effect.host, effect.port, ceiling)
        return "leave the sandbox"

    def _decide(self, effect: Effect) -> Verdict:
        if self._ceiling and (past := self._past(self._ceiling, effect)):
            return Deny(f"This turn's ceiling does not let it {past}. No approval can change that.")
        match effect:
            case ReadFile():
                return self._read_file(effect.path)
            case WriteFile():
                return self._write_file(effect.path)
            case WriteMemory():
                return self._write_memory(effect)
            case RunCommand():
                return self._run_command(effect)
            case RunWithoutSandbox():
                return self._run_without_sandbox(effect)
            case TypeIntoJob():
                return self._type_into_job(effect)
            case StopJob():
                return self._stop_job(effect)
            case RunMcpTool():
                return self._run_mcp_tool(effect)
            case RunCallerTool():
                return self._run_caller_tool(effect)
            case RunHarnessTool():
                return self._run_harness_tool(effect)
            case Connect():
                return self._connect(effect)
            case ConnectToPrivateAddress():
                return self._connect_to_private_address(effect)
            case ConnectFromCommand():
                return self._connect_from_command(effect)
            case _:
                assert_never(effect)

    def _read_file(self, path: str) -> Verdict:
        if self.folders.is_hidden(path) and not self.folders.is_exempt(path):
            return _deny_hidden(path)
        if self.folders.is_secret(path):
            return Ask(f"Read {path}, which may hold credentials and is not in HB_READABLE_ROOTS")
        # In the other modes a command could read it unasked.
        asks = self._mode == "ask" or self._under_ask or is_within_any(path, _KERNEL_FOLDERS)
        if asks and not self.folders.is_readable(path):
            return Ask(f"Read {path}, which is outside the workspace and HB_READABLE_ROOTS")
        return Allow()

    def _write_file(self, path: str) -> Verdict:
        if self._mode == "read-only":
            return Deny("This turn is read-only, so no file can be changed.")
        if self.folders.is_hidden(path):
            return _deny_hidden(path)
        if self.folders.is_secret(path):
            return Ask(f"Write {path}, which may hold credentials and is not in HB_WRITABLE_ROOTS")
        if not self.folders.is_writable(path):
            return Ask(f"Write {path}, which is outside the workspace and HB_WRITABLE_ROOTS")
        if self.folders.is_protected(path):
            return Ask(f"Write {path}, which can make git, Hotbed or another program run commands")
        return Ask(f"Write {path}") if self._mode == "ask" else Allow()

    def _write_memory(self, effect: WriteMemory) -> Verdict:
        if self._mode == "read-only":
            return Deny("This turn is read-only, so nothing can be remembered.")
        if effect.everywhere:
            return Ask(f"Remember for every workspace: {effect.entry}")
        return Ask(f"Remember for this workspace: {effect.entry}") if self._mode == "ask" else Allow()

    def _run_command(self, effect: RunCommand) -> Verdict:
        if effect.unsandboxed_reason:
            if self._mode == "read-only":
                return Deny("This session is read-only, so no command can leave the sandbox.")
            return Ask(f"Run outside the sandbox: {effect.unsandboxed_reason}")
        if self._mode == "ask":
            return Ask("Every command needs approval in `ask` mode")
        return self._ask_if_narrowed("bash")

    def _run_without_sandbox(self, effect: RunWithoutSandbox) -> Verdict:
        cause = effect.cause
        if self._mode == "read-only":
            return Deny(f"This session is read-only, and no sandbox is available: {cause}.")
        if self._mode == "ask" and not effect.allowed_by_rule:  # the user has approved this very command
            return Allow()
        return Ask(f"Run without a sandbox, since none is available: {cause}")

    def _type_into_job(self, effect: TypeIntoJob) -> Verdict:
        """What is typed can do all that the job can."""
        mode = effect.rights.mode
        if MODES.index(mode) > MODES.index(self._mode):
            return Deny(
                f"The job was started in `{mode}` mode, so a turn in `{self._mode}` mode cannot type into it."
            )
        typing = f"Type {effect.text!r} into the job {effect.command!r}"
        is_alike = self._has_same_rights(effect)
        if not is_alike and self._mode == "read-only":
            return Deny("This turn is read-only, and the job has rights that its commands lack.")
        if not is_alike:
            return Ask(f"{typing}, which has other rights than this turn's commands")
        return Ask(typing) if self._mode == "ask" or self._under_ask else Allow()

    def _has_same_rights(self, effect: TypeIntoJob) -> bool:
        return replace(effect.rights, mode=self._mode) == self.job_rights(self.sandbox_spec())

    def _stop_job(self, effect: StopJob) -> Verdict:
        if self._mode == "read-only" and effect.rights.mode != "read-only":
            return Deny(
                "This turn is read-only, so it cannot stop that job. The user can, with `hotbed ps stop`."
            )
        return Allow()

    def _run_mcp_tool(self, effect: RunMcpTool) -> Verdict:
        if self._mode == "read-only" and not effect.read_only:
            return Deny(f"This turn is read-only, and {effect.server} does not mark this tool as such.")
        if effect.confirm or (self._mode == "ask" and not effect.read_only):
            return Ask(f"Call {effect.tool} on {effect.server}, outside the sandbox")
        return Allow()

    def _run_caller_tool(self, effect: RunCallerTool) -> Verdict:
        if self._mode == "read-only" and not effect.read_only:
            return Deny(f"This turn is read-only, and {effect.tool} is not declared as such.")
        if effect.confirm or (self._mode == "ask" and not effect.read_only):
            return Ask(f"Call {effect.tool}")
        return Allow()

    def _run_harness_tool(self, effect: RunHarnessTool) -> Verdict:
        if self._mode == "read-only" and not effect.read_only:
            return Deny("This turn is read-only.")
        if not effect.sandboxed:
            return Ask(f"{effect.title}, which runs outside Hotbed's sandbox")
        return Ask(effect.title) if self._mode == "ask" or self._under_ask else Allow()

    def _connect(self, effect: Connect) -> Verdict:
        host, port = effect.host, effect.port
        known = is_pre_approved(host, self._approved_hosts) or is_listed(host, port, self._allowed_hosts)
        # A private address raises a request of its own, next.
        settled = self._mode != "ask" and (effect.approved_before or is_private_literal(host))
        if not (known or settled):
            redirect = f", to which {effect.redirected_from} redirects" if effect.redirected_from else ""
            return _ask_for_host(f"Fetch {effect.url}{redirect}", host, port)
        return Allow() if effect.redirected_from else self._ask_if_narrowed("web_fetch")

    def _connect_to_private_address(self, effect: ConnectToPrivateAddress) -> Verdict:
        if is_listed(effect.address, effect.port, self._allowed_hosts):
            return Allow()
        reason = f"Fetch {effect.url}, which is at the private or local address {effect.address}"
        return _ask_for_host(reason, effect.address, effect.port)

    def _connect_from_command(self, effect: ConnectFromCommand) -> Verdict:
        needed = effect.private_address or effect.host
        if is_listed(needed, effect.port, self._allowed_hosts):
            return Allow()
        reason = f"Let commands connect to {authority(effect.host, effect.port)}"
        if effect.private_address and not is_private_literal(effect.host):
            reason += f", which is at the private or local address {effect.private_address}"
        return _ask_for_host(reason, needed, effect.port)

    def _ask_if_narrowed(self, tool: str) -> Verdict:
        return Ask(f"A sub-agent's {tool} needs approval in `ask` mode") if self._under_ask else Allow()


def mode_in_force(settings: TurnSettings) -> PermissionMode:
    return "read-only" if settings.plan else settings.permission_mode


def for_sandboxed_commands(settings: TurnSettings) -> TurnSettings:
    """A turn in `full` mode has no sandbox, so these are an earlier turn's jobs, and gain nothing from it."""
    return replace(settings, permission_mode=narrowed(settings.permission_mode, "workspace"))


def narrowed_to_read_only(profile: Profile) -> Profile:
    """For a side question or a read-only sub-agent."""
    under_ask = profile.under_ask or profile.settings.permission_mode == "ask"
    return replace(
        profile, settings=replace(profile.settings, permission_mode="read-only"), under_ask=under_ask
    )


def _unless_listed(host: str, port: int, ceiling: Ceiling) -> str | None:
    return None if is_listed(host, port, ceiling.hosts) else f"connect to {authority(host, port)}"


def narrowed_to(profile: Profile, limit: PermissionMode | None) -> Profile:
    """For a sub-agent that has a mode of its own."""
    if limit == "read-only":
        return narrowed_to_read_only(profile)
    mode = narrowed(profile.settings.permission_mode, limit)
    return replace(profile, settings=replace(profile.settings, permission_mode=mode))


def _ask_for_host(reason: str, host: str, port: int) -> Ask:
    return Ask(f"{reason} (HB_NETWORK_ALLOW={entry_for(host, port)} would allow it)")


def _widened(spec: SandboxSpec, effect: ReadFile | WriteFile, folders: Folders) -> SandboxSpec:
    """Only by a path that needed approval for itself: naming a folder does not open what is closed in it."""
    path = effect.path
    if folders.is_hidden(path):
        return spec
    if folders.is_secret(path):
        spec = replace(spec, readable=(*spec.readable, path))
        spec = replace(spec, hidden=tuple(p for p in spec.hidden if os.path.realpath(p) != path))
        if isinstance(effect, ReadFile):
            return replace(spec, protected=(*spec.protected, path))
    elif isinstance(effect, ReadFile) or (folders.is_writable(path) and not folders.is_protected(path)):
        return spec
    elif os.path.isdir(path) and not folders.is_writable(path):
        return replace(spec, writable=(*spec.writable, path))
    return replace(spec, unprotected=(*spec.unprotected, path))


def _deny_hidden(path: str) -> Deny:
    return Deny(f"{path} is part of Hotbed's own state or config, which tools may not use.")
