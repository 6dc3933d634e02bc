"""Runs git outside the sandbox, for worktrees and for batches."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from typing import IO

from hotbed.processes.child import ChildProcess

_WITHOUT_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
_CAUSE_BYTES = 4000


class GitFailed(Exception):
    """Its message is the cause, which may quote a URL's password."""


async def run_git(
    start: Callable[..., ChildProcess],
    program: str,
    arguments: Sequence[str],
    timeout_s: int,
    *,
    given: IO[bytes] | None = None,
    output: IO[bytes] | None = None,
) -> str:
    """What it prints, unless that goes to `output`. `start` takes an argv and Popen's streams."""
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as errors:
        streams = {"stdin": given or subprocess.DEVNULL, "stdout": output or printed, "stderr": errors}
        try:
            child = start([program, *_WITHOUT_HOOKS, *arguments], **streams)
        except (OSError, subprocess.SubprocessError) as error:
            raise GitFailed(f"git did not start: {error}") from None
        async with child:
            status = await child.wait(timeout_s)
        printed.seek(0)
        errors.seek(0)
        if status is None:
            raise GitFailed(f"it took over {timeout_s} s")
        if status:
            said = errors.read(_CAUSE_BYTES) or printed.read(_CAUSE_BYTES)
            raise GitFailed(said.decode(errors="replace").strip() or "it gave no reason")
        return os.fsdecode(printed.read()).removesuffix("\n")
