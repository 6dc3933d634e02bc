"""The `bash` tool."""

import re
import shlex
from functools import partial
from typing import Annotated, Any

from msgspec.structs import replace

from harness_host.tools.arguments import Arguments, TypedTool, about
from harness_host.tools.base import Action, Observed, ToolContext, ToolError
from harness_host.tools.shell.job_client import JobClient
from harness_host.tools.shell.launcher import Launcher
from harness_host.tools.shell.outcome import DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S, report_exit, report_timeout
from hotbed.policy.effects import ReadFile, RunCommand, RunWithoutSandbox, WriteFile
from hotbed.policy.policy import Allow
from hotbed.protocol.frames import StartJob
from hotbed.sandbox.bash import unattended_env
from hotbed.sandbox.sandbox import Sandbox
from hotbed.sandbox.spec import NoSandbox

# None of these has an option that writes a file or starts a program.
_READING_PROGRAMS = frozenset({"cat", "echo", "grep", "head", "ls", "pwd", "stat", "tail", "true", "wc"})
_PLAIN_WORDS = re.compile(r"[\w ./,:=+@-]+", re.ASCII)
_LEADING_CD = re.compile(r"cd +([\w./-]+) *(?:&&|;|\n)")


def is_read_only(command: str) -> bool:
    """Recognises the few commands that provably change nothing."""
    return bool(_PLAIN_WORDS.fullmatch(command)) and command.strip().partition(" ")[0] in _READING_PROGRAMS


class BashArguments(Arguments, frozen=True):
    command: Annotated[str, about("The command or script", min_length=1)]
    cwd: Annotated[str, about("The folder to run in; by default the workspace")] = ""
    timeout_s: Annotated[
        float, about(f"Default {DEFAULT_TIMEOUT_S}, at most {MAX_TIMEOUT_S}; a background job has none", ge=0)
    ] = DEFAULT_TIMEOUT_S
    background: Annotated[bool, about("Return at once with an id for the `job` tool")] = False
    terminal: Annotated[bool, about("Give a background job a terminal")] = False
    read_paths: Annotated[tuple[str, ...], about("Hidden paths that it needs; the user is asked")] = ()
    write_paths: Annotated[tuple[str, ...], about("Read-only paths that it must change; likewise")] = ()
    outside_sandbox: Annotated[
        str,
        about(
            "Only when the sandbox is in the way and no path helps: the reason, which the user must approve"
        ),
    ] = ""


class Bash(TypedTool[BashArguments]):
    name = "bash"
    description = (
        "Run a command in a new bash, and return its stdout and stderr. It has no terminal "
        "and no input, and `cd` and variables do not carry over. It may run in a sandbox that writes only "
        "to the workspace, temp folders and package caches, and asks the user before it connects to a new "
        "host. Its processes end with this turn, but a background job, such as a server, goes on until stopped."
    )
    arguments = BashArguments

    def __init__(self, context: ToolContext, launcher: Launcher, jobs: JobClient) -> None:
        super().__init__(context)
        self._launcher = launcher
        self._jobs = jobs

    def is_concurrent(self, arguments: dict[str, Any]) -> bool:
        command = arguments.get("command")
        asks = any(map(arguments.get, ("outside_sandbox", "read_paths", "write_paths")))
        if not isinstance(command, str) or not is_read_only(command) or asks:
            return False
        return self.context.policy.decide(RunCommand(command)) == Allow()

    def action_for(self, call: BashArguments) -> Action:
        if "\0" in call.command:
            raise ToolError("The command holds a NUL character, which bash cannot take.")
        if call.terminal and not call.background:
            raise ToolError("Only a job can have a terminal. Set `background` too.")
        observed, paths, folder = Observed(), self._paths(call), self._resolved(call.cwd or ".")
        script = call.command
        if folder != self.context.policy.folders.real_workspace:
            # The policy and the user's rules judge it as they would that `cd`.
            change = f"cd {shlex.quote(folder)}"
            script, call = f"{change} || exit; {script}", replace(call, command=f"{change} && {script}")
        elif leading := _LEADING_CD.match(script):
            folder = self._resolved(leading[1])
        return Action(
            partial(self._run, call, script, paths, observed),
            (RunCommand(call.command, call.outside_sandbox), *paths),
            observed=observed,
            folders=(folder,),
            prints_log=True,
        )

    def _paths(self, call: BashArguments) -> list[ReadFile | WriteFile]:
        reads = [ReadFile(self._resolved(path)) for path in call.read_paths]
        return [*reads, *(WriteFile(self._resolved(path)) for path in call.write_paths)]

    def _resolved(self, path: str) -> str:
        try:
            return self.context.policy.folders.resolve(path)
        except (ValueError, OSError) as error:
            raise ToolError(f"One of the paths is not usable: {error}") from None

    async def _run(
        self, call: BashArguments, script: str, paths: list[ReadFile | WriteFile], observed: Observed
    ) -> str:
        sandbox = await self._sandbox(call, paths)
        if call.background:
            return await self._start_job(call, script, sandbox)
        command = await self._launcher.start(script, sandbox)
        observed.output, observed.recent_output = command.output.take, command.output.recent
        self._launcher.start_spare(sandbox)
        timeout_s = min(call.timeout_s or DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S)
        status = await command.finish(timeout_s)
        if status is None:
            raise report_timeout(command, timeout_s)
        return report_exit(command, status)

    async def _start_job(self, call: BashArguments, script: str, sandbox: Sandbox | None) -> str:
        """The supervisor opens a sandbox like this one, since this one ends with the turn."""
        policy = self.context.policy
        env = unattended_env(policy.command_env(), self.context.workspace)
        if call.terminal:
            env["TERM"] = "xterm"
        rights = policy.job_rights(sandbox.spec if sandbox else None)
        job = await self._jobs.ask(StartJob(script, env, rights, call.terminal))
        return f"Started job {job.info.id}. Use the `job` tool to read, await, type into or stop it."

    async def _sandbox(self, call: BashArguments, paths: list[ReadFile | WriteFile]) -> Sandbox | None:
        if call.outside_sandbox:
            return None
        try:
            return await self._launcher.sandbox(paths)
        except NoSandbox as cause:
            by_rule = RunCommand(call.command) in self.context.allowed_by_rule
            await self.context.authorize(RunWithoutSandbox(str(cause), call.command, by_rule))
            return None
