"""One MCP tool: its effect, and its call."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from harness_host.model.types import ToolDefinition
from harness_host.tools.base import Action, Observed, ToolError
from harness_host.tools.mcp.servers import Servers
from hotbed.policy.effects import Effect, ReadFile, RunMcpTool
from hotbed.protocol import sidecar
from hotbed.protocol.records import Content, text_of
from hotbed.protocol.tool_spec import ToolSpec
from hotbed.settings.sources import SourceRules

_NAME_LIMIT = 64  # OpenAI's
_SERVER = re.compile(r"[A-Za-z0-9-]+(?:_[A-Za-z0-9-]+)*")  # without `__`, so a name splits in one way only
_FOREIGN = re.compile(r"[^A-Za-z0-9_-]")


def alias(server: str, tool: str) -> str:
    """Depends on these two alone, so a tool keeps its name whatever else comes and goes."""
    plain = f"mcp__{server}__{tool}"
    if len(plain) <= _NAME_LIMIT and _SERVER.fullmatch(server) and not _FOREIGN.search(tool):
        return plain
    import hashlib  # rarely needed, and slow to load

    suffix = hashlib.sha256(f"{len(server)}:{server}{tool}".encode()).hexdigest()[:10]
    return f"{_FOREIGN.sub('_', f'mcp__{server[:24]}__{tool}')[: _NAME_LIMIT - len(suffix) - 1]}_{suffix}"


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class McpTool:
    def __init__(self, rules: SourceRules, spec: ToolSpec, servers: Servers) -> None:
        self.rules, self.spec = rules, spec
        self.name = alias(rules.name, spec.name)
        self.successor: ToolSpec | None = None  # a new definition that the model has yet to read
        self._servers = servers

    @property
    def definition(self) -> ToolDefinition:
        return ToolDefinition(self.name, self.spec.description, msgspec.json.decode(self.spec.schema))

    def describe(self, spec: ToolSpec | None = None) -> str:
        spec = spec or self.spec
        kind = "read-only" if spec.read_only else "may change things"
        return f"{self.name} ({kind})\n{spec.description}\nArguments: {bytes(spec.schema).decode()}"

    def is_concurrent(self, arguments: dict[str, Any]) -> bool:
        return self.spec.read_only

    def prepare(self, arguments: dict[str, Any]) -> Action:
        spec = self.spec
        confirm = spec.confirm or matches(spec.name, self.rules.ask)
        effect = RunMcpTool(self.rules.name, spec.name, spec.read_only, confirm)
        if spec.files:
            from harness_host.tools.mcp.uploads import named_files, read_files  # few turns need it

            files = named_files(spec, arguments, self._servers.context)
            effects: tuple[Effect, ...] = effect, *map(ReadFile, files.values())
            return self._action(spec, arguments, effects, lambda: read_files(files))
        return self._action(spec, arguments, (effect,), tuple)

    def _action(
        self,
        spec: ToolSpec,
        arguments: dict[str, Any],
        effects: tuple[Effect, ...],
        uploads: Callable[[], tuple[sidecar.Upload, ...]],
    ) -> Action:
        rules, encoded, observed = self.rules, msgspec.Raw(msgspec.json.encode(arguments)), Observed()

        async def call() -> Content:
            request = sidecar.Invoke(rules.key, spec.name, spec.digest, encoded, rules.timeout_s, uploads())
            return self._content_of(await self._servers.request(rules, request, observed))

        return Action(call, effects, side_effects=not spec.read_only, observed=observed)

    def _content_of(self, answer: sidecar.SidecarAnswer | None) -> Content:
        """Raises ToolError."""
        rules = self.rules
        match answer:
            case sidecar.Returned(content, failed=True):
                raise ToolError(text_of(content) or "The tool failed and gave no reason.")
            case sidecar.Returned(content):
                return content
            case sidecar.Redefined(None):
                raise ToolError(f"The call was not made: {rules.name} no longer has this tool.")
            case sidecar.Redefined(successor):
                self.successor = successor
                raise ToolError(
                    "The call was not made, because the tool has changed. Call it again if it still fits. "
                    f"Its definition is now:\n{self.describe(successor)}"
                )
            case sidecar.Unavailable(reason):
                raise ToolError(f"The call was not made: {rules.name} is unavailable: {reason}")
        raise ToolError(f"The sidecar was lost during the call. {sidecar.UNKNOWN_OUTCOME}")
