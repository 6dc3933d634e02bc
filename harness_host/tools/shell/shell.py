"""A turn's shell: the `bash` and `job` tools, and Hotbed's own commands, such as hooks."""

import shlex
from typing import NamedTuple

from harness_host.tools.base import Tool, ToolContext, ToolError
from harness_host.tools.shell.bash import Bash
from harness_host.tools.shell.job_client import JobClient
from harness_host.tools.shell.jobs import JobTool
from harness_host.tools.shell.launcher import Launcher
from hotbed.processes.search_path import safe_path
from hotbed.sandbox.spec import NoSandbox

_GIT_S = 2


class Completed(NamedTuple):
    status: int | None  # None after a timeout, negative after a signal
    output: str  # stdout and stderr; of a long one, its head and its tail


class Shell:
    def __init__(self, context: ToolContext, jobs: JobClient | None = None) -> None:
        """Without `jobs`, nothing can run in the background."""
        self._context, self._launcher = context, Launcher(context)
        self.jobs = jobs = jobs or JobClient(None)
        self._tools: list[Tool] = [Bash(context, self._launcher, jobs), JobTool(context, jobs)]

    def tools(self) -> list[Tool]:
        return list(self._tools)

    async def run(
        self, command: str, *, timeout_s: float, stdin: bytes = b"", sandboxed: bool = True
    ) -> Completed:
        """For Hotbed's own commands, so it never asks. Raises ToolError, but not for a failing status."""
        try:
            sandbox = await self._launcher.sandbox() if sandboxed else None
            running = await self._launcher.start(command, sandbox, stdin)
            return Completed(await running.finish(timeout_s), running.output.take())
        except NoSandbox as cause:
            raise ToolError(f"No sandbox is available: {cause}.") from None

    async def run_git(self, script: str) -> Completed:
        """The same for a quick script that must not run a `git` that lies in the repository."""
        path = safe_path(self._context.env, self._context.workspace)
        return await self.run(f"PATH={shlex.quote(path)}\n{script}", timeout_s=_GIT_S)

    def prepare(self) -> None:
        """A command is likely soon."""
        self._launcher.prepare()

    def has_processes(self) -> bool:
        return self._launcher.has_processes()

    def close(self) -> None:
        self._launcher.close()
