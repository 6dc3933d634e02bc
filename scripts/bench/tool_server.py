"""An MCP server on the Python SDK, with a hundred read-only tools of a usual size.

They echo their text, or with an argument return that many bytes of a log.
"""

import sys
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations
from pydantic import Field

_VERBS = ("list", "get", "search", "count", "export", "compare", "check", "summarise", "trace", "rank")
_NOUNS = ("issues", "pages", "users", "builds", "alerts", "orders", "files", "events", "tables", "labels")
_LINE = '12:00:07 INFO the request "GET /issues" took 12 ms\n'
_LOG = _LINE * (int(sys.argv[1]) // len(_LINE)) if sys.argv[1:] else ""


async def _echo(
    text: Annotated[str, Field(description="What to look for")],
    limit: Annotated[int, Field(description="The most results to return")] = 10,
) -> str:
    return _LOG or text


def main() -> None:
    server = MCPServer("bench", log_level="ERROR")
    for verb in _VERBS:
        for noun in _NOUNS:
            about = f"{verb.title()} the {noun} of a project that match a query, newest first."
            hints = ToolAnnotations(read_only_hint=True)
            server.add_tool(
                _echo, f"{verb}_{noun}", description=about, annotations=hints, structured_output=False
            )
    server.run()


if __name__ == "__main__":
    main()
