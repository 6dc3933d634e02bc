"""Runs the ripgrep that was installed with Hotbed, never one from PATH."""

import asyncio
import contextlib
import socket
import subprocess
from collections.abc import AsyncIterator, Sequence

from harness_host.tools.base import ToolContext, ToolError
from hotbed.processes.reaper import describe_exit
from hotbed.processes.ripgrep_path import ripgrep_path

OUTPUT_BYTES = 64_000_000
# Without the messages about single files, stderr holds only what is wrong with the call itself.
_ALWAYS = ("--no-config", "--no-messages", "--no-ignore-messages", "--null")
_PASSED_ON = ("HOME", "XDG_CONFIG_HOME")  # they lead to git's global ignore file


async def ripgrep(
    context: ToolContext, arguments: Sequence[str], *, cwd: str = "/", descriptors: Sequence[int] = ()
) -> bytes:
    """Its output. Cancelling stops it. Raises ToolError, or OSError if it cannot start."""
    if any("\0" in argument for argument in arguments):
        raise ToolError("A pattern cannot hold a NUL character.")
    async with _channel() as (output, stdout), _channel() as (errors, stderr):
        with stdout, stderr:
            child = context.processes.start(
                [ripgrep_path(), *_ALWAYS, *arguments],
                cwd=cwd,
                env={name: context.env[name] for name in _PASSED_ON if name in context.env},
                stdin=subprocess.DEVNULL,
                stdout=stdout.fileno(),
                stderr=stderr.fileno(),
                pass_fds=descriptors,
            )
        async with child:
            found = await _bounded(output)
            message = (await errors.read()).decode(errors="replace").strip()
            status = await child.wait()
    if message or status is None or status < 0:
        raise ToolError(message or f"The search {describe_exit(status)}.")
    return found


async def _bounded(output: asyncio.StreamReader) -> bytes:
    try:
        await output.readexactly(OUTPUT_BYTES)
    except asyncio.IncompleteReadError as ended:
        return ended.partial
    raise ToolError("There is too much to search here. Give a narrower path.")


@contextlib.asynccontextmanager
async def _channel() -> AsyncIterator[tuple[asyncio.StreamReader, socket.socket]]:
    """Our end, and the end for the child to write to."""
    ours, theirs = socket.socketpair()
    with theirs:
        reader, writer = await asyncio.open_connection(sock=ours)
        try:
            yield reader, theirs
        finally:
            writer.close()
            await writer.wait_closed()
