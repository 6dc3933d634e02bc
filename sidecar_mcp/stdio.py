"""A server's process as a transport for the SDK.

The SDK's own keeps the pid to itself, puts no bound on a line, and leaves what the server started running.
"""

import asyncio
import contextlib
import math
import os
import re
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

import anyio
import msgspec
import psutil
from mcp.shared.message import SessionMessage
from mcp_types import INTERNAL_ERROR, jsonrpc_message_adapter

from hotbed.content.text import load_foreign_json
from hotbed.processes.child import ChildProcess, StdioPipes, stdio_pipes
from hotbed.processes.groups import LINEAGE, kill_trees, off_loop
from hotbed.processes.reaper import describe_exit
from hotbed.protocol.frames import Reaped, Spawned
from hotbed.settings.sources import Source
from sidecar_mcp.confinement import starter_for
from sidecar_mcp.connection import MESSAGE_LIMIT, SourceError
from sidecar_mcp.context import SidecarContext

_EXIT_WAIT_S = 1.0  # after its stdin closes, and again after SIGTERM
_FLUSH_S = 0.1
_STDERR_LINE_BYTES = 1 << 16
_STDERR_PAUSE_S = 0.002  # between reads, so that a flood cannot take over the event loop
_EDGE_BYTES = 200
_PRIVATE_FOLDER_HINT = (
    " (it starts in a private folder until you run `hotbed trust` in the workspace or give it a `cwd`)"
)
# SDKs put a response's id first or last.
_ID = re.compile(rb'^\{(?:\s*"jsonrpc":\s*"2.0",)?\s*"id":\s*(\d+)|"id":\s*(\d+)\s*\}\s*$')


class _Lines(asyncio.Protocol):
    """Of a line past the limit, only the two ends are kept."""

    def __init__(self, limit: int, on_line: Callable[[bytearray, bool], None], pause_s: float = 0) -> None:
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._limit, self._on_line, self._pause_s = limit, on_line, pause_s
        self._partial, self._whole = bytearray(), True

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        *lines, rest = data.split(b"\n") if b"\n" in data else (data,)  # `in` is much the quicker
        for line in lines:
            self._add(line)
            self._emit()
        self._add(rest)
        if self._pause_s:
            self._transport.pause_reading()
            self.ended.get_loop().call_later(self._pause_s, self._transport.resume_reading)

    def connection_lost(self, exc: Exception | None) -> None:
        self._emit()
        self.ended.set_result(None)

    def _add(self, piece: bytes) -> None:
        self._partial += piece
        if len(self._partial) > self._limit:
            self._whole = False
            del self._partial[_EDGE_BYTES:-_EDGE_BYTES]

    def _emit(self) -> None:
        line, whole = self._partial, self._whole
        self._partial, self._whole = bytearray(), True
        if line and not line.isspace():
            self._on_line(line, whole)


def _decoded(line: bytearray) -> object:
    """Raises ValueError."""
    try:
        return msgspec.json.decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # such as for half a surrogate pair
        return load_foreign_json(line.decode(errors="replace"))


class _Stdin:
    def __init__(self, pipe: asyncio.WriteTransport) -> None:
        self._pipe = pipe

    async def send(self, item: SessionMessage, /) -> None:
        if self._pipe.is_closing():
            raise anyio.BrokenResourceError
        self._pipe.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def aclose(self) -> None:
        self._pipe.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class ServerProcess:
    def __init__(self, source: Source, context: SidecarContext, on_end: Callable[[], None]) -> None:
        self.pid: int | None = None
        self._source = source
        self.died = False  # of its own accord
        self._name, self._address, self._context, self._on_end = (
            source.rules.name,
            source.address,
            context,
            on_end,
        )
        self._inbox, self._messages = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        self._stderr_lines: list[str] = []
        self._stopping = False

    def exit_message(self) -> str:
        how = describe_exit(self._child.status)
        said = self._context.redact(" ".join(self._stderr_lines))
        hint = _PRIVATE_FOLDER_HINT if self._address.folder.private else ""
        return f"its process {how}{hint}" + (f", saying: {said}" if said else "")

    @contextlib.asynccontextmanager
    async def transport(self) -> AsyncIterator[tuple[Any, Any]]:
        async with starter_for(self._source, self._context) as start, self._streams(start) as streams:
            yield streams

    @contextlib.asynccontextmanager
    async def _streams(self, start: Callable[..., ChildProcess]) -> AsyncIterator[tuple[Any, Any]]:
        loop = asyncio.get_running_loop()
        stdin, stdout, stderr = self._start(start)
        output = _Lines(MESSAGE_LIMIT, self._on_output)
        errors = _Lines(_STDERR_LINE_BYTES, self._on_stderr, _STDERR_PAUSE_S)
        with contextlib.ExitStack() as pipes:
            try:
                writer, _ = await loop.connect_write_pipe(asyncio.Protocol, stdin)
                pipes.callback(writer.abort)
                pipes.callback((await loop.connect_read_pipe(lambda: output, stdout))[0].close)
                pipes.callback((await loop.connect_read_pipe(lambda: errors, stderr))[0].close)
                output.ended.add_done_callback(lambda _: self._end())
                # A child of the server may keep its stdout open.
                self._child.exited.add_done_callback(lambda _: loop.call_later(_FLUSH_S, self._end))
                yield self._messages, _Stdin(writer)
            finally:
                self._stopping = True
                with anyio.CancelScope(shield=True):
                    await self._stop(pipes, errors)

    def _start(self, start: Callable[..., ChildProcess]) -> StdioPipes:
        address = self._address
        try:
            with stdio_pipes() as (ours, theirs):
                self._child = start(
                    address.command,
                    cwd=address.folder.prepare(),
                    env=address.env | {LINEAGE: os.environ[LINEAGE]},
                    stdin=theirs.stdin,
                    stdout=theirs.stdout,
                    stderr=theirs.stderr,
                )
        except OSError as error:
            raise SourceError(f"it cannot be started: {error.filename}: {error.strerror}") from None
        self.pid = self._child.pid
        self._context.send(Spawned(self.pid))
        return ours

    async def _stop(self, pipes: contextlib.ExitStack, errors: _Lines) -> None:
        child = self._child
        descendants: list[psutil.Process] = []  # some may have left its group
        try:
            with contextlib.suppress(psutil.Error):
                if child.status is None:
                    server = psutil.Process(child.pid)
                    descendants = await off_loop(lambda: server.children(recursive=True))
            if self.died:
                await asyncio.wait([errors.ended], timeout=_FLUSH_S)
            pipes.close()
            await child.stop(_EXIT_WAIT_S, after_s=_EXIT_WAIT_S)
        finally:
            child.kill()
            await off_loop(lambda: kill_trees(descendants))
            self._context.send(Reaped(child.pid))

    def _end(self) -> None:
        self.died = self.died or not self._stopping
        self._on_end()
        # Calls in flight fail once the exit status is known, so that they can tell it.
        self._child.exited.add_done_callback(lambda _: self._inbox.close())
        self._child.exited.get_loop().call_later(_EXIT_WAIT_S, self._inbox.close)

    def _on_output(self, line: bytearray, whole: bool) -> None:
        if not whole:
            self._refuse(line)
            return
        start = max(line.find(b"{"), 0)
        noise = line[:start]
        try:
            self._deliver(_decoded(line[start:] if start else line))
        except ValueError:
            noise = line
        if noise.strip():
            self._context.log("mcp_stdout_skipped", self._name, noise.decode(errors="replace"))

    def _refuse(self, ends: bytearray) -> None:
        problem = f"The server sent a message over the limit of {MESSAGE_LIMIT} bytes."
        self._context.log("mcp_stdout_skipped", self._name, problem)
        if found := _ID.search(ends):
            error = {"code": INTERNAL_ERROR, "message": problem}
            self._deliver({"jsonrpc": "2.0", "id": int(found[1] or found[2]), "error": error})

    def _deliver(self, message: object) -> None:
        """Raises ValueError."""
        checked = jsonrpc_message_adapter.validate_python(message, by_name=False)
        with contextlib.suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            self._inbox.send_nowait(SessionMessage(checked))

    def _on_stderr(self, line: bytearray, whole: bool) -> None:
        text = line.decode(errors="replace").strip() if whole else "(a very long line)"
        self._stderr_lines = [*self._stderr_lines[-4:], text]
        self._context.log("mcp_stderr", self._name, text)
