"""The `job` tool: the commands that `bash` left running in the background, in this turn or an earlier one."""

import asyncio
from functools import partial
from time import monotonic
from typing import Annotated, Literal

import msgspec

from harness_host.tools.arguments import Arguments, TypedTool, about
from harness_host.tools.base import Action, Observed, ToolContext, ToolError
from harness_host.tools.shell.job_client import JobClient, describe_end
from harness_host.tools.shell.obstacles import Attempt, describe_obstacles
from harness_host.tools.shell.outcome import DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S, with_remark
from hotbed.policy.effects import StopJob, TypeIntoJob
from hotbed.protocol.frames import UseJob
from hotbed.protocol.jobs import JobInfo, JobReport
from hotbed.protocol.network import NetworkReport
from hotbed.sandbox.network.report import take_report
from hotbed.sandbox.spec import SandboxSpec

_LONGEST_INPUT = 65_536  # characters


class JobArguments(Arguments, frozen=True):
    id: Annotated[int, about("From `bash`")]
    action: Literal["read", "wait", "write", "stop"] = "read"
    input: Annotated[str, about("What `write` types. End a line with \\n")] = ""
    timeout_s: Annotated[
        float, about(f"How long to wait; default {DEFAULT_TIMEOUT_S}, at most {MAX_TIMEOUT_S}", ge=0)
    ] = DEFAULT_TIMEOUT_S


class JobTool(TypedTool[JobArguments]):
    name = "job"
    description = (
        "Get a background job's new output: at once (read), when it ends (wait), after typing into it (write), "
        "or after ending it (stop)."
    )
    arguments = JobArguments

    def __init__(self, context: ToolContext, jobs: JobClient) -> None:
        super().__init__(context)
        self._jobs = jobs

    def action_for(self, call: JobArguments) -> Action:
        if (call.action == "write") != bool(call.input):
            raise ToolError("The action `write` needs `input`, and no other action takes it.")
        if len(call.input) > _LONGEST_INPUT:
            raise ToolError(f"`input` holds at most {_LONGEST_INPUT} characters. Put more in a file.")
        observed, changes = Observed(), call.action in ("write", "stop")
        return Action(
            partial(self._run, call, observed), side_effects=changes, observed=observed, prints_log=True
        )

    async def _run(self, call: JobArguments, observed: Observed) -> str:
        if call.action in ("write", "stop"):
            job = await self._jobs.ask(UseJob(call.id, "describe"))
            typing = TypeIntoJob(call.input, job.info.command, job.rights)
            await self.context.authorize(typing if call.input else StopJob(job.rights))
        try:
            if call.action != "read":
                timeout_s = min(call.timeout_s, MAX_TIMEOUT_S)
                await self._jobs.ask(UseJob(call.id, call.action, call.input, timeout_s))
        except asyncio.CancelledError:
            output = (await self._jobs.ask(UseJob(call.id, "read"))).output
            observed.output = lambda: output
            raise
        job = await self._jobs.ask(UseJob(call.id, "read"))
        failed = job.info.end_reason in (None, "exited") and bool(job.info.exit_code)
        obstacles = describe_obstacles(await self._attempt(job), job.output, failed=failed)
        result = with_remark(job.output, f"{_describe_state(job.info)} {obstacles}".rstrip())
        if failed and call.action != "stop":
            raise ToolError(result)
        return result

    async def _attempt(self, job: JobReport) -> Attempt:
        spec = msgspec.json.decode(job.rights.sandbox, type=SandboxSpec) if job.rights.sandbox else None
        network = NetworkReport()
        if spec and spec.network:
            network = await take_report(spec.network, monotonic(), wait=False)
        return Attempt(job.info.command, self.context, spec, job.blocked, network)


def _describe_state(job: JobInfo) -> str:
    if not job.running:
        return f"Job {job.id} {describe_end(job)}."
    ports = f" It listens on port {', '.join(map(str, job.ports))}." if job.ports else ""
    if job.exit_code is None:
        return f"Job {job.id} is still running.{ports}"
    return f"Job {job.id} {describe_end(job)}. What it started goes on until the job is stopped.{ports}"
