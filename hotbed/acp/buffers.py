"""Serves one session's turns the editor's unsaved buffers.

The protocol gives a buffer's text, but not whether it has unsaved changes. One that differs from its file may
also be out of date, and saving that would lose the file's changes. So what each has held is remembered.
"""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from hotbed.acp.editor import REQUEST_FAILURES, Editor
from hotbed.content.text import well_formed
from hotbed.processes.unix_socket import at_short_path
from hotbed.protocol.buffers import (
    BUFFER_BYTES,
    LINE_BYTES,
    BufferState,
    FileWritten,
    ReadBuffer,
    as_buffer_text,
    buffers_socket,
)
from hotbed.sandbox.paths import is_within
from hotbed.settings.home import Home

_RELOAD_S = 0.5  # for an editor to notice that a file has changed
_JUST_BOUND_S = 60


@dataclass
class _Versions:
    """Hashes of what a file and its buffer held when they were last compared."""

    saved: int | None = None  # the file's text, when that was last accounted for
    buffer: int | None = None
    was_clean: bool = False


class BufferServer:
    def __init__(self, editor: Editor, home: Home, roots: list[str]) -> None:
        """`roots` are the session's folders as the editor names them."""
        self.id = os.urandom(8).hex()
        self._editor, self._path = editor, buffers_socket(home, self.id)
        self._roots = {os.path.realpath(root): root for root in roots}
        self._versions: dict[str, _Versions] = {}
        self._turns: list[list[int]] = []  # when each began and, if it has, ended
        self._server: asyncio.Server | None = None

    async def start(self, session_id: str) -> None:
        self._session_id = session_id
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        _remove_abandoned(os.path.dirname(self._path))
        listener = socket.socket(socket.AF_UNIX)
        at_short_path(self._path, listener.bind)
        self._server = await asyncio.start_unix_server(self._serve, sock=listener, limit=LINE_BYTES)

    def close(self) -> None:
        if self._server:
            self._server.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)

    @contextlib.contextmanager
    def during_turn(self) -> Iterator[None]:
        self._turns.append(span := [time.time_ns()])
        try:
            yield
        finally:
            span.append(time.time_ns())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ValueError, ConnectionError):
            request = msgspec.json.decode(await reader.readline(), type=ReadBuffer | FileWritten)
            answering = self._read(request) if isinstance(request, ReadBuffer) else self._follow(request)
            writer.write(msgspec.json.encode(await answering) + b"\n")
            await writer.drain()

    async def _read(self, request: ReadBuffer) -> BufferState:
        known, saved = self._versions.setdefault(request.path, _Versions()), _hash(request.saved)
        text = await self._text(request.path, request.saved)
        age_s = max(0, time.time_ns() - request.changed_ns) / 1e9
        if text not in (None, request.saved) and _hash(text) != known.buffer and age_s < _RELOAD_S:
            await asyncio.sleep(_RELOAD_S - age_s)
            text = await self._text(request.path, request.saved)
        is_unchanged = _hash(text) == known.buffer
        if text == request.saved:
            self._versions[request.path] = _Versions(saved, saved, was_clean=True)
        if text in (None, request.saved) or (is_unchanged and known.was_clean):
            return BufferState()
        if saved != known.saved and (is_unchanged or self._was_in_a_turn(request.changed_ns)):
            return BufferState(text, conflict=True)
        self._versions[request.path] = _Versions(saved, _hash(text))
        return BufferState(text, writable=self._editor.writes_files)

    async def _follow(self, written: FileWritten) -> BufferState:
        known, saved = self._versions.setdefault(written.path, _Versions()), _hash(written.saved)
        if not written.update:  # the editor reloads a clean buffer by itself
            known.saved = saved
            return BufferState()
        if _hash(await self._text(written.path, written.saved)) not in (known.buffer, saved):
            return BufferState(problem="it has changed meanwhile")
        try:
            await self._editor.client.write_text_file(
                session_id=self._session_id, path=self._named(written.path), content=written.saved
            )
        except REQUEST_FAILURES as error:
            return BufferState(problem=str(error) or "the editor refused")
        self._versions[written.path] = _Versions(saved, saved, was_clean=True)
        return BufferState()

    async def _text(self, path: str, saved: str) -> str | None:
        """None if the editor does not give it, as for a file outside its project."""
        try:
            reply = await self._editor.client.read_text_file(
                session_id=self._session_id, path=self._named(path)
            )
        except REQUEST_FAILURES:
            return None
        text = as_buffer_text(well_formed(reply.content))
        if _hash(text) == _hash(saved):
            return saved
        return text if len(text.encode()) <= BUFFER_BYTES else None

    def _named(self, path: str) -> str:
        """Tools use real paths, but an editor may have opened its folder through a link."""
        real = max((root for root in self._roots if is_within(path, root)), key=len, default=None)
        return path if real is None else os.path.join(self._roots[real], os.path.relpath(path, real))

    def _was_in_a_turn(self, at_ns: int) -> bool:
        """Then a command may have made the change."""
        return any(began <= at_ns and (not ended or at_ns <= ended[0]) for began, *ended in self._turns)


def _hash(text: str | None) -> int:
    """Some editors add or drop the last line's ending."""
    return hash(text and text.removesuffix("\n"))


def _remove_abandoned(folder: str) -> None:
    """An editor may kill its agent, which then leaves its sockets behind."""
    for entry in list(os.scandir(folder)):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                at_short_path(entry.path, probe.connect)
            except ConnectionRefusedError:
                if entry.stat().st_mtime < time.time() - _JUST_BOUND_S:
                    os.unlink(entry.path)
