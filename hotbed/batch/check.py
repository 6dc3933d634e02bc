"""Runs a task's check command, as its agent's commands ran: in the sandbox, and on its session's network."""

import contextlib
import os
import subprocess
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from hotbed.batch.children import start_child
from hotbed.errors import HotbedError
from hotbed.policy.policy import Policy
from hotbed.processes.capture import OutputCapture
from hotbed.processes.child import ChildProcess
from hotbed.sandbox.bash import script_arguments, unattended_env, unnamed_file
from hotbed.sandbox.opening import open_sandbox
from hotbed.sandbox.spec import NoSandbox


async def run_check(command: str, timeout_s: float, policy: Policy, private: Path) -> tuple[int | None, str]:
    """Its exit code, unless it ran out of time, and its output. Raises HotbedError."""
    workspace = Path(policy.folders.workspace)
    env = unattended_env(policy.command_env(), workspace)
    async with _starter(policy) as start:
        source, sink = os.pipe()
        with contextlib.closing(OutputCapture(source)) as capture:
            with open(sink, "wb", 0) as output, unnamed_file(str(private), f"{command}\0".encode()) as script:
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                arguments = script_arguments(script.fileno())
                child = start(arguments, env=env, cwd=workspace, pass_fds=[script.fileno()], **streams)
            async with child:
                status = await child.wait(timeout_s)
            return status, capture.take()


@contextlib.asynccontextmanager
async def _starter(policy: Policy) -> AsyncIterator[Callable[..., ChildProcess]]:
    if policy.is_unrestricted:
        yield start_child
        return
    try:
        sandbox = await open_sandbox(policy.sandbox_spec(), start_child)
    except NoSandbox as cause:
        raise HotbedError(
            "no_sandbox", f"The check was not run, since no sandbox is available: {cause}."
        ) from None
    with contextlib.closing(sandbox):
        yield sandbox.start
