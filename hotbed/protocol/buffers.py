"""How a turn's file tools ask `hotbed acp` about the editor's buffers: one line each way on a Unix socket.

The text does not pass through the supervisor, so it is in no event and no log. It has LF endings and no BOM.
"""

import os

from msgspec import Struct

from hotbed.settings.home import Home

BUFFER_BYTES = 8_000_000
LINE_BYTES = 7 * BUFFER_BYTES  # JSON takes up to six bytes for one


class BufferRequest(Struct, tag=True):
    path: str
    saved: str  # what the file holds


class ReadBuffer(BufferRequest):
    changed_ns: int  # when the file last changed


class FileWritten(BufferRequest):
    """A tool has written the file. With `update`, the buffer had unsaved text and must follow."""

    update: bool


class BufferState(Struct):
    unsaved: str | None = None  # the buffer's text, if it has changes of its own
    conflict: bool = False  # the file may have changes too that the buffer lacks
    writable: bool = False
    problem: str = ""  # why the buffer was not updated


def buffers_socket(home: Home, editor_id: str) -> str:
    return os.path.join(home.state, "editors", f"{editor_id}.sock")


def as_buffer_text(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")
