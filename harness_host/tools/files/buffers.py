"""The unsaved text that an editor holds for a file. Only a turn that an editor has sent imports this.

The policy has allowed the path before the editor is asked, and the tools still write the file themselves.
"""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from harness_host.tools.base import ToolContext, ToolError
from harness_host.tools.files.descriptors import explained, opened_file, read_all
from harness_host.tools.files.line_endings import in_style_of
from harness_host.tools.files.update import FileUpdate
from hotbed.processes.unix_socket import at_short_path
from hotbed.protocol.buffers import (
    BUFFER_BYTES,
    LINE_BYTES,
    BufferRequest,
    BufferState,
    FileWritten,
    ReadBuffer,
    as_buffer_text,
    buffers_socket,
)

_UNSAVED = "[This is the editor's buffer, which has unsaved changes. Commands and searches see the file.]"
_CONFLICT = "The file has changed on disk, and the editor's buffer for it differs."


class _TextFile(NamedTuple):
    content: bytes
    text: str
    changed_ns: int


class Unsaved(NamedTuple):
    saved: bytes
    content: bytes  # as it would be saved, with the file's BOM and line endings
    state: BufferState

    @property
    def note(self) -> str:
        return f"{_UNSAVED} [{_CONFLICT}]" if self.state.conflict else _UNSAVED

    def read_at(self, count: int, position: int) -> bytes:
        return self.content[position : position + count]


async def unsaved_text(context: ToolContext, path: str) -> Unsaved | None:
    if (file := _text_file(path)) is None:
        return None
    state = await _ask(context, ReadBuffer(path, file.text, file.changed_ns))
    if state.unsaved is None:
        return None
    return Unsaved(file.content, in_style_of(file.content, state.unsaved.encode()), state)


@contextlib.asynccontextmanager
async def buffer_saved(context: ToolContext, path: str) -> AsyncIterator[None]:
    """Around a change to the file, and its checkpoint: so both start from the user's text. Raises ToolError."""
    if unsaved := await unsaved_text(context, path):
        await _save(context, path, unsaved)
    try:
        yield
    finally:
        if file := _text_file(path):
            state = await asyncio.shield(_ask(context, FileWritten(path, file.text, update=bool(unsaved))))
            if state.problem and not _is_cancelled():
                raise ToolError(
                    f"{path} was saved with this call's outcome, but the editor's buffer was not updated: "
                    f"{state.problem}. Tell the user, and read the file before you change it again."
                )


async def _save(context: ToolContext, path: str, unsaved: Unsaved) -> None:
    if unsaved.state.conflict:
        raise ToolError(f"Nothing was written. {_CONFLICT} Ask the user to save or revert {path}.")
    if not unsaved.state.writable:
        raise ToolError(f"Nothing was written: {path} has unsaved changes. Ask the user to save it.")

    def change(old: bytes | None) -> bytes:
        if old != unsaved.saved:
            raise ToolError(f"Nothing was written: {path} has just changed. Read it again.")
        return unsaved.content

    with explained("write", path):
        workspace = context.policy.folders.real_workspace
        await FileUpdate(path, change, workspace, context.spill_folder, creates=False).run()


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def _text_file(path: str) -> _TextFile | None:
    """None for what an editor's text cannot stand in for. The tool itself reports a file that it cannot open."""
    with contextlib.suppress(OSError, ToolError, UnicodeError), opened_file(path) as (descriptor, size):
        path.encode()  # JSON cannot carry a name that is not UTF-8
        if size <= BUFFER_BYTES and b"\0" not in (content := read_all(descriptor)):
            return _TextFile(content, as_buffer_text(content.decode()), os.fstat(descriptor).st_ctime_ns)
    return None


async def _ask(context: ToolContext, request: BufferRequest) -> BufferState:
    """An editor that has gone has no buffers. A busy one is waited for, since the file may lack its text."""
    with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        at_short_path(buffers_socket(context.home, context.settings.editor_id), connection.connect)
        reader, writer = await asyncio.open_unix_connection(sock=connection, limit=LINE_BYTES)
        with contextlib.closing(writer):
            writer.write(msgspec.json.encode(request) + b"\n")
            return msgspec.json.decode(await reader.readline(), type=BufferState)
    return BufferState()
