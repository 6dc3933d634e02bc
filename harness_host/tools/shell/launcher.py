"""Starts commands, and keeps what makes the next one quick: the sandbox and a waiting shell."""

import asyncio
import contextlib
from collections.abc import Sequence
from subprocess import SubprocessError

from harness_host.tools.base import ToolContext, ToolError, check_workspace
from harness_host.tools.shell.command import BashProcess
from hotbed.errors import HotbedError
from hotbed.policy.effects import ReadFile, WriteFile
from hotbed.processes.groups import signal_group
from hotbed.sandbox.opening import open_sandbox
from hotbed.sandbox.sandbox import Sandbox
from hotbed.sandbox.spec import NoSandbox


class Launcher:
    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._opening = asyncio.Lock()
        self._opened: dict[tuple[ReadFile | WriteFile, ...], Sandbox] = {}  # by what was approved for each
        self._commands: list[BashProcess] = []
        self._spare: BashProcess | None = None
        self._preparing: asyncio.Task[None] | None = None
        self._groups: list[int] = []  # of the commands that were started

    async def sandbox(self, approved: Sequence[ReadFile | WriteFile] = ()) -> Sandbox | None:
        """The same one for the same approvals, so that commands can signal each other's processes.

        None if the policy wants none. Raises NoSandbox.
        """
        context = self._context
        if context.policy.is_unrestricted:
            return None
        async with self._opening:
            self._need_workspace()  # opening a sandbox makes folders, which may be within it
            sandbox = self._opened.get(key := tuple(approved))
            if sandbox is None or not sandbox.is_open:
                spec = context.policy.sandbox_spec(approved)
                sandbox = self._opened[key] = await open_sandbox(spec, context.processes.start)
            return sandbox

    async def start(self, text: str, sandbox: Sandbox | None, stdin: bytes = b"") -> BashProcess:
        if "\0" in text:
            raise ToolError("The command holds a NUL character, which bash cannot take.")
        self._need_workspace()  # a spare shell would run in the folder under its new name
        try:
            command = (None if stdin else self._take_spare(sandbox)) or self._spawn(sandbox, stdin)
            await command.start(text)
        except (OSError, ValueError, SubprocessError) as error:
            raise ToolError(f"The shell could not start: {error}") from error
        self._groups.append(command.child.pid)
        return command

    def prepare(self) -> None:
        """Open the sandbox and start a shell while the model writes the turn's first command."""
        if self._preparing is None:
            self._preparing = asyncio.create_task(self._prepare())

    def start_spare(self, sandbox: Sandbox | None) -> None:
        """Have the next command's shell start up while this one runs and the model thinks."""
        if self._spare is None:
            with contextlib.suppress(OSError, SubprocessError):  # the next command reports it
                self._spare = self._spawn(sandbox)

    def has_processes(self) -> bool:
        """Whether a command runs, or has left something in its group or writing to its output."""
        self._groups = [group for group in self._groups if signal_group(group, 0)]
        started = (command for command in self._commands if command is not self._spare)
        return bool(self._groups) or not all(command.is_over for command in started)

    def close(self) -> None:
        if self._preparing:
            self._preparing.cancel()
            self._preparing = None
        for command in self._commands:
            command.close()
        for sandbox in self._opened.values():
            sandbox.close()
        self._commands, self._opened, self._spare = [], {}, None

    async def _prepare(self) -> None:
        with contextlib.suppress(NoSandbox, ToolError):  # the command reports it
            self.start_spare(await self.sandbox())

    def _need_workspace(self) -> None:
        try:
            check_workspace(self._context.workspace)
        except HotbedError as error:
            raise ToolError(error.message) from None

    def _take_spare(self, sandbox: Sandbox | None) -> BashProcess | None:
        spare, self._spare = self._spare, None
        if spare and (not spare.is_running or spare.sandbox is not sandbox or spare.env != self._context.env):
            spare.close()
            return None
        return spare

    def _spawn(self, sandbox: Sandbox | None, stdin: bytes = b"") -> BashProcess:
        command = BashProcess(self._context, sandbox, stdin)
        self._commands = [old for old in self._commands if not old.is_over]
        self._commands.append(command)
        return command
