"""The file, search, web and memory tools."""

from harness_host.tools.access import Access
from harness_host.tools.base import Tool, ToolContext
from harness_host.tools.output import NOTICE_BYTES, result_limit
from harness_host.tools.read import Read
from harness_host.tools.remember import Remember
from harness_host.tools.search import Glob, Grep
from harness_host.tools.web.fetch import WebFetch
from harness_host.tools.write import Edit, Write


def builtin_tools(context: ToolContext, context_window: int = 0) -> list[Tool]:
    """Always in this order. Give OutputBudget the same `context_window`, so a page of `read` fits it."""
    access = Access(context)
    return [
        Read(context, access, page_bytes=result_limit(context_window) - NOTICE_BYTES),
        Write(context, access),
        Edit(context, access),
        Grep(context, access),
        Glob(context, access),
        WebFetch(context),
        Remember(context),
    ]
