"""Hotbed's own tools. To add one, write a `TypedTool` and list it here."""

from collections.abc import Sequence

from harness_host.tools.base import Tool, ToolContext
from harness_host.tools.files.edit import Edit
from harness_host.tools.files.paths import PathResolver
from harness_host.tools.files.read import Read
from harness_host.tools.files.search import Glob, Grep
from harness_host.tools.files.seen import SeenFiles
from harness_host.tools.files.write import Write
from harness_host.tools.output import NOTICE_BYTES, result_limit
from harness_host.tools.remember import Remember
from harness_host.tools.shell import Shell
from harness_host.tools.source import FixedTools
from harness_host.tools.web.fetch import WebFetch
from hotbed.protocol.context import Context


def builtin_tools(
    context: ToolContext, context_window: int = 0, history: Context | None = None
) -> list[Tool]:
    """Always in this order. Give OutputBudget the same `context_window`, so a page of `read` fits it."""
    paths = PathResolver(context)
    files = SeenFiles(history or Context(), paths.resolve)
    page_bytes = result_limit(context_window) - NOTICE_BYTES
    return [
        Read(context, paths, page_bytes),
        Write(context, paths, files, page_bytes),
        Edit(context, paths, files),
        Grep(context, paths),
        Glob(context, paths),
        WebFetch(context),
        Remember(context),
    ]


class BuiltinTools(FixedTools):
    def __init__(
        self, context: ToolContext, shell: Shell, window: int, history: Context, extra: Sequence[Tool]
    ) -> None:
        super().__init__([*builtin_tools(context, window, history), *shell.tools(), *extra])
        self._shell = shell

    def close(self) -> None:
        self._shell.close()
