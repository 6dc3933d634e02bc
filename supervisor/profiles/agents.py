"""A session's agent and its caller's tools: checked when they are given, and resolved for its turns."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from hotbed.content.schemas import Schema
from hotbed.content.text import well_formed
from hotbed.errors import HotbedError
from hotbed.instructions.reader import Reader
from hotbed.protocol.agents import AgentList, ListedAgent
from hotbed.settings import parsing, providers
from hotbed.settings.agents import (
    BUILT_IN_TOOLS,
    FAST_MODEL,
    MOST_CALLER_TOOLS,
    AgentDefinition,
    CallerTool,
    matches,
)
from hotbed.settings.ceiling import Ceiling
from hotbed.settings.declared import TurnSettings, narrowed
from hotbed.settings.harnesses import BUILT_IN
from hotbed.settings.home import Home
from hotbed.settings.tool_names import own_names
from supervisor.profiles.files import Files

CONFIGURATION_BYTES = 1 << 20
_TOOL_NAME = re.compile(r"(?!mcp_)[A-Za-z0-9_-]{1,64}")  # what every provider takes
_NAME_RULE = "a name is 1 to 64 letters, digits, `_` or `-`, and does not start with `mcp_`"


class ChosenAgent(NamedTuple):
    definition: AgentDefinition = AgentDefinition()
    warnings: Sequence[str] = ()
    untrusted: str = ""  # the path of its file, if that may not widen anything

    def under(self, values: parsing.Values) -> tuple[parsing.Values, list[str]]:
        """Those settings with the agent's model and mode, and warnings about what it may not have."""
        if not (self.definition.model or self.definition.permission_mode):
            return values, [*self.warnings]
        usual = TurnSettings(**parsing.only(parsing.TURN, values))
        model, mode, refused = self.definition.model, self.definition.permission_mode, []
        if model == FAST_MODEL:
            model = usual.fast_model
        elif model and self.untrusted:
            model, refused = None, [f"the model {model}"]
        if mode and self.untrusted and narrowed(mode, usual.permission_mode) != mode:
            mode, refused = None, [*refused, f"{mode} mode"]
        chosen = parsing.from_keys({"model": model or None, "permission_mode": mode}, "the agent")
        refusal = f"{self.untrusted} does not get {' or '.join(refused)} until you run `hotbed trust` there."
        return values | chosen, [*self.warnings, refusal] if refused else [*self.warnings]


class AgentLookup:
    """The files that it reads join `files.inputs`. Each method raises HotbedError."""

    def __init__(self, workspace: str, home: Home, files: Files, ceiling: Ceiling | None) -> None:
        self._workspace, self._home, self._files = workspace, home, files
        self._within = ceiling.folders if ceiling else ()

    def session_agent(self, agent: str | AgentDefinition | None, tools: Sequence[CallerTool]) -> ChosenAgent:
        """A caller who gives its own tools and an empty list wants those alone. Any other list is exact."""
        names = tuple(tool.name for tool in tools)
        if isinstance(agent, AgentDefinition) and agent.tools == ():
            agent = replace(agent, tools=names)
        chosen = self.agent(agent)
        if not names or any(map(chosen.definition.offers, names)):
            return chosen
        unused = (
            f"The agent is offered none of the session's own tools, such as {names[0]!r}. Check its `tools`."
        )
        return chosen._replace(warnings=[*chosen.warnings, unused])

    def agent(self, agent: str | AgentDefinition | None) -> ChosenAgent:
        if not isinstance(agent, str):
            return ChosenAgent(_with_own_names(agent)) if agent else ChosenAgent()
        from hotbed.instructions.agents import find_agent  # which loads a YAML parser

        found = find_agent(self._reader(), agent)
        is_trusted = not found.needs_trust or found.digest in self._files.trusted_agents
        return ChosenAgent(found.definition, found.warnings, "" if is_trusted else str(found.path))

    def sub_agent(self, parent: AgentDefinition, name: str) -> ChosenAgent:
        if isinstance(parent.agents, dict) and name in parent.agents:
            return self.agent(AgentDefinition(**asdict(parent.agents[name])))
        return self.agent(name)

    def check(self, agent: str | AgentDefinition) -> None:
        """That the agents and the providers which it names exist."""
        chosen = self.agent(agent)
        names = chosen.definition.agents if isinstance(agent, AgentDefinition) else None
        for each in (chosen, *(self.sub_agent(chosen.definition, name) for name in names or ())):
            if (model := each.definition.model) and model != FAST_MODEL and not each.untrusted:
                providers.check_models(TurnSettings(model=model), self._files.config.providers)

    def listing(self) -> AgentList:
        from hotbed.instructions.agents import find_agents

        reader = self._reader()
        found = [agent for _, agent in sorted(find_agents(reader).items())]
        listed = [
            ListedAgent(each.name, each.definition.description, well_formed(str(each.path))) for each in found
        ]
        warnings = [*reader.warnings, *(warning for agent in found for warning in agent.warnings)]
        return AgentList(listed, list(map(well_formed, warnings)))

    def _reader(self) -> Reader:
        files = self._files
        return Reader(
            Path(self._workspace), self._home, trusted=files.trusted, within=self._within, inputs=files.inputs
        )


def require_built_in(harness: str) -> None:
    if harness != BUILT_IN:
        problem = (
            f"The harness {harness} has its own prompt and tools, so it takes no `agent` or `caller_tools`."
        )
        raise HotbedError("bad_request", problem)


def check_configuration(agent: str | AgentDefinition | None, tools: Sequence[CallerTool]) -> None:
    """All that needs no file. Raises HotbedError."""
    if len(tools) > MOST_CALLER_TOOLS:
        raise HotbedError("too_large", f"A session takes {MOST_CALLER_TOOLS} caller_tools, not {len(tools)}.")
    for tool in tools:
        _check_tool(tool)
    names = Counter(tool.name for tool in tools)
    if twice := [name for name, count in names.items() if count > 1]:
        raise HotbedError("bad_tool", f"There is more than one tool named {twice[0]!r}.")
    if len(msgspec.json.encode((agent, tools))) > CONFIGURATION_BYTES:
        problem = f"`agent` and `caller_tools` together are over the limit of {CONFIGURATION_BYTES} bytes."
        raise HotbedError("too_large", problem)
    if isinstance(agent, AgentDefinition):
        for each in (agent, *(agent.agents.values() if isinstance(agent.agents, dict) else ())):
            _check_tool_names((*(each.tools or ()), *each.disallowed_tools), names)


def _check_tool(tool: CallerTool) -> None:
    if not _TOOL_NAME.fullmatch(tool.name):
        raise HotbedError("bad_tool", f"A tool cannot be named {tool.name[:100]!r}: {_NAME_RULE}.")
    if tool.name in BUILT_IN_TOOLS:
        raise HotbedError("bad_tool", f"A built-in tool is named {tool.name!r}. Give yours another name.")
    try:
        Schema(tool.parameters)
        if tool.parameters.get("type", "object") != "object":
            raise ValueError('its `type` must be "object"')
    except ValueError as error:
        problem = f"The `parameters` of the tool {tool.name!r} are not a usable JSON Schema: {error}."
        raise HotbedError("bad_schema", problem) from None


def _check_tool_names(patterns: Sequence[str], callers: Collection[str]) -> None:
    """A server's tools are known only once it runs."""
    known = (*BUILT_IN_TOOLS, *callers)
    for pattern in patterns:
        names = (pattern, *own_names(pattern))
        if not pattern.startswith("mcp_") and not any(matches(name, names) for name in known):
            listing = f"The tools are {', '.join(known)} and mcp__SERVER__TOOL."
            raise HotbedError("unknown_tool", f"The agent names the unknown tool {pattern!r}. {listing}")


def _with_own_names(agent: AgentDefinition) -> AgentDefinition:
    def translated(patterns: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for pattern in patterns for name in (pattern, *own_names(pattern))))

    tools = None if agent.tools is None else translated(agent.tools)
    return replace(agent, tools=tools, disallowed_tools=translated(agent.disallowed_tools))
