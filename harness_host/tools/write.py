"""The tools that change files: `write` and `edit`."""

import asyncio
from functools import partial
from typing import Annotated

from harness_host.tools.access import PathArgument, PathTool
from harness_host.tools.arguments import Arguments, about
from harness_host.tools.base import Action, ToolError
from harness_host.tools.files import explained, opened_file, replace_file
from harness_host.tools.replacement import replaced

EDIT_BYTES = 32_000_000


class WriteArguments(Arguments, frozen=True):
    path: PathArgument
    content: str


class Write(PathTool[WriteArguments]):
    name = "write"
    description = "Create or overwrite a file, making its folders. To change part of a file, use edit."
    arguments = WriteArguments

    def plan(self, call: WriteArguments) -> Action:
        target = self.access.to_write(call.path)
        if call.path.endswith("/"):
            raise ToolError(f"{call.path} names a folder. Give the path of a file.")
        return Action(partial(asyncio.to_thread, self._write, target.path, call), approval=target.approval)

    def _write(self, path: str, call: WriteArguments) -> str:
        content = call.content.encode()
        with explained("write", path):
            replace_file(path, content)
        return f"Wrote {len(content)} bytes to {self.access.shown(path)}."


class EditArguments(Arguments, frozen=True):
    path: PathArgument
    old_text: Annotated[str, about("The exact text to replace, whitespace included", min_length=1)]
    new_text: str
    replace_all: Annotated[bool, about("Replace every match")] = False


class Edit(PathTool[EditArguments]):
    name = "edit"
    description = (
        "Replace text in a file. old_text must match in exactly one place unless replace_all is set. "
        "The file's line endings are kept."
    )
    arguments = EditArguments

    def plan(self, call: EditArguments) -> Action:
        target = self.access.to_write(call.path)
        if call.old_text == call.new_text:
            raise ToolError("old_text and new_text are the same, so there is nothing to change.")
        return Action(partial(asyncio.to_thread, self._edit, target.path, call), approval=target.approval)

    def _edit(self, path: str, call: EditArguments) -> str:
        old, new = call.old_text.encode(), call.new_text.encode()
        with explained("edit", path):
            content, count = replaced(_load(path), old, new, everywhere=call.replace_all)
            replace_file(path, content)
        return f"Replaced {count} {'match' if count == 1 else 'matches'} in {self.access.shown(path)}."


def _load(path: str) -> bytes:
    with opened_file(path) as (descriptor, size), open(descriptor, "rb", closefd=False) as file:
        if size > EDIT_BYTES:
            raise ToolError(f"{path} is larger than {EDIT_BYTES} bytes. Change it with bash.")
        return file.read()
