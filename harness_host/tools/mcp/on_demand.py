"""For tools whose definitions are not in the prompt: a directory, and tools to search, describe and call."""

import math
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any

from harness_host.model.types import ToolDefinition
from harness_host.tools.arguments import Arguments, about, parse, schema_of
from harness_host.tools.base import Action, ToolError
from harness_host.tools.mcp.tool import McpTool
from hotbed.content.text import load_foreign_json

CALL = "mcp_call"
DIRECTORY_BYTES = 3_000
_SUMMARY_CHARACTERS = 160
Tools = Mapping[str, McpTool]
Gather = Callable[[], Awaitable[list[str]]]  # waits for late catalogues; returns what is still wrong


class Query(Arguments, frozen=True):
    query: Annotated[str, about("Words for what the tool does, or a server's name", max_length=500)]
    offset: Annotated[int, about("Matches to skip", ge=0)] = 0


class Named(Arguments, frozen=True):
    name: Annotated[str, about("The tool's full name")]


_QUERY, _NAMED = schema_of(Query), schema_of(Named)


def directory(deferred: Sequence[McpTool], late: Sequence[str]) -> str:
    """Each server gets an equal share of the room."""
    servers: dict[str, list[str]] = {}
    for tool in deferred:
        servers.setdefault(tool.rules.name, []).append(tool.name)
    lines = []
    for server, names in servers.items():
        listed = ", ".join(names)
        if len(listed) > (share := DIRECTORY_BYTES // len(servers)):
            listed = listed[:share].rpartition(" ")[0] + " and more"
        lines.append(f"- {server} ({len(names)} tools): {listed}")
    return "\n".join([*lines, *(f"- {server}: not listed yet; a search waits for it" for server in late)])


def unwrapped(name: str, arguments: object) -> tuple[str, object]:
    """The call that an `mcp_call` stands for, which is the one that hooks and people must see."""
    if name == CALL and isinstance(arguments, dict) and str(arguments.get("name")).startswith("mcp__"):
        try:
            return arguments["name"], _inner_arguments(arguments)
        except ToolError:
            pass
    return name, arguments


def _inner_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        inner = arguments.get("arguments") or {}
        inner = load_foreign_json(inner) if isinstance(inner, str) else inner
    except ValueError:
        inner = None
    if not isinstance(inner, dict) or arguments.keys() - {"name", "arguments"}:
        raise ToolError("Give `name`, and the tool's own arguments as an object in `arguments`.")
    return inner


def _find(tools: Tools, name: object) -> McpTool:
    if not isinstance(name, str) or name not in tools:
        raise ToolError(f"There is no MCP tool named {name!r}. Find its full name with mcp_search.")
    return tools[name]


def _words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\x00-\x7f]+", text)]


def ranked(tools: Sequence[McpTool], query: str) -> list[McpTool]:
    """Rare words count for more, and a word in the name for more than one in the description."""
    if not (words := set(_words(query))):
        return list(tools)
    names = [set(_words(f"{tool.rules.name} {tool.spec.name}")) for tool in tools]
    texts = [f"{tool.name} {tool.spec.description}".lower() for tool in tools]
    scores = [100.0 * (query in (tool.name, tool.spec.name)) for tool in tools]
    for word in sorted(words):
        stem = word.removesuffix("s") or word
        hits = [at for at, text in enumerate(texts) if stem in text or word in names[at]]
        for at in hits:
            scores[at] += math.log(1 + len(tools) / len(hits)) * (3 if {word, stem} & names[at] else 1)
    return [tools[at] for at in sorted(range(len(tools)), key=lambda at: -scores[at]) if scores[at]]


class Search:
    page = 20

    def __init__(self, tools: Tools, gather: Gather, listing: str) -> None:
        self._tools, self._gather = tools, gather
        purpose = "Find tools of MCP servers. Read one with mcp_describe, then run it with mcp_call."
        self.definition = ToolDefinition("mcp_search", f"{purpose} The servers:\n{listing}", _QUERY)

    def is_concurrent(self, arguments: dict[str, Any]) -> bool:
        return True

    def prepare(self, arguments: dict[str, Any]) -> Action:
        call = parse(Query, arguments)
        return Action(lambda: self._search(call), side_effects=False)

    async def _search(self, call: Query) -> str:
        problems = await self._gather()
        found, end = ranked(list(self._tools.values()), call.query), call.offset + self.page
        lines = [
            f"{tool.name}: {' '.join(tool.spec.description.split())[:_SUMMARY_CHARACTERS]}"
            for tool in found[call.offset : end]
        ]
        if len(found) > end:
            lines.append(f"[{len(found) - end} more; search again with offset={end}]")
        return "\n".join([*(lines or ["No tool matches."]), *problems])


class Describe:
    definition = ToolDefinition("mcp_describe", "Get an MCP tool's description and argument schema.", _NAMED)

    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    def is_concurrent(self, arguments: dict[str, Any]) -> bool:
        return True

    def prepare(self, arguments: dict[str, Any]) -> Action:
        tool = _find(self._tools, parse(Named, arguments).name)

        async def describe() -> str:
            return tool.describe(tool.successor)

        return Action(describe, side_effects=False)


class Relay:
    _inner = {"type": "object", "description": "As its schema says", "additionalProperties": True}  # noqa: RUF012
    definition = ToolDefinition(
        CALL, "Run an MCP tool.", _NAMED | {"properties": _NAMED["properties"] | {"arguments": _inner}}
    )

    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    def is_concurrent(self, arguments: dict[str, Any]) -> bool:
        tool = self._tools.get(str(arguments.get("name")))
        return tool is not None and tool.spec.read_only

    def prepare(self, arguments: dict[str, Any]) -> Action:
        return _find(self._tools, arguments.get("name")).prepare(_inner_arguments(arguments))
