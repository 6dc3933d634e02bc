"""The tool with which the model lists and reads the resources of MCP servers."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from harness_host.model.types import ToolDefinition
from harness_host.tools.arguments import Arguments, about, parse, schema_of
from harness_host.tools.base import Action, ToolError
from harness_host.tools.mcp.servers import Servers, content_of
from harness_host.tools.mcp.tool import matches
from hotbed.policy.effects import RunMcpTool
from hotbed.protocol.records import Content
from hotbed.protocol.sidecar import ListResources, ReadResource, ResourcesListed
from hotbed.settings.sources import SourceRules

RESOURCES = "resources"  # stands for them in an entry's `ask` and `disabledTools`, rules and agents


class ResourceArguments(Arguments, frozen=True):
    server: Annotated[str, about("The server's name")]
    uri: Annotated[str, about("Leave it out to list them")] = ""


class Resources:
    definition = ToolDefinition(
        "mcp_resource",
        "List an MCP server's resources, or read one, such as one that a tool's result links to.",
        schema_of(ResourceArguments),
    )

    def __init__(self, servers: Servers, offering: Callable[[], list[SourceRules]]) -> None:
        self._servers, self._offering = servers, offering

    def is_concurrent(self, arguments: dict[str, Any]) -> bool:
        return True

    def prepare(self, arguments: dict[str, Any]) -> Action:
        call, offering = (
            parse(ResourceArguments, arguments),
            {rules.name: rules for rules in self._offering()},
        )
        if (rules := offering.get(call.server)) is None:
            raise ToolError(f"The servers with resources are: {', '.join(offering) or 'none'}.")
        effect = RunMcpTool(rules.name, RESOURCES, read_only=True, confirm=matches(RESOURCES, rules.ask))
        run = partial(self._read, rules, call.uri) if call.uri else partial(self._list, rules)
        return Action(run, (effect,), side_effects=False)

    async def _read(self, rules: SourceRules, uri: str) -> Content | str:
        answer = await self._servers.request(rules, ReadResource(rules.key, uri, rules.timeout_s))
        return content_of(answer, rules.name) or "The resource is empty."

    async def _list(self, rules: SourceRules) -> Content | str:
        answer = await self._servers.request(rules, ListResources(rules.key, rules.timeout_s))
        if not isinstance(answer, ResourcesListed):
            return content_of(answer, rules.name)
        lines = (f"{each.uri} ({each.name}) {each.description}".rstrip() for each in answer.resources)
        return "\n".join(lines) or f"{rules.name} lists no resources."
