"""Runs one command in the sandbox, as `bash` would, and sees that Hotbed's own files are closed to it."""

import asyncio
import contextlib
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from harness_host.tools.base import ToolContext, ToolError
from harness_host.tools.output import spill_folder
from harness_host.tools.shell import Shell
from hotbed.processes.reaper import Reaper
from hotbed.protocol.doctor import Check, Probe
from hotbed.settings.home import Home

_TIMEOUT_S = 10
_FIX = (
    "Start the daemon outside any other sandbox, since sandbox-exec cannot nest."
    if sys.platform == "darwin"
    else "Install bubblewrap, or use Linux 6.2 or newer with Landlock on. Until then commands need approval."
)


class _Processes:
    def __init__(self) -> None:
        self._reaper = Reaper()

    def spawn(self, argv: Sequence[str], **options: Any) -> tuple[int, asyncio.Future[int]]:
        return self._reaper.spawn(argv, **options)

    async def announced(self, pid: int) -> None:
        """The command ends by itself at once, so the supervisor need not know of it."""


async def _deny(reason: str) -> None:
    raise ToolError(reason)


async def check_sandbox(probe: Probe) -> list[Check]:
    home, unused = Home(probe.state_folder, probe.config_folder), probe.settings.permission_mode == "full"
    settings = replace(probe.settings, permission_mode="workspace") if unused else probe.settings
    context = ToolContext(
        Path(probe.workspace), home, ".doctor", settings, probe.env, (), _Processes(), _deny
    )
    problem = await _problem(context)
    with contextlib.suppress(OSError):
        os.rmdir(spill_folder(context))
    if problem:
        return [Check("sandbox", "warn" if unused else "fail", problem, _FIX)]
    if unused:
        detail = (
            "It works, but the permission mode is `full`, so tools can read anything, the keys file included."
        )
        return [Check("sandbox", "warn", detail, "Set HB_PERMISSION_MODE to `workspace`.")]
    return [Check("sandbox", "ok", "A command ran in it, and could not read Hotbed's files.")]


async def _problem(context: ToolContext) -> str:
    shell = Shell(context)
    command = f"if (: < {shlex.quote(context.home.lock)}) 2>/dev/null; then echo open; else echo closed; fi"
    try:
        status, output = await shell.run(command, timeout_s=_TIMEOUT_S)
    except ToolError as error:
        return str(error)
    finally:
        shell.close()
    if status != 0:
        return f"A command in it {'timed out' if status is None else 'failed'}: {output.strip()}"
    return "" if output.strip().endswith("closed") else "A command could read Hotbed's files."
