"""The tool that starts a sub-agent. The agent that owns it does the running."""

from collections.abc import Callable, Mapping
from typing import Annotated

from msgspec.structs import replace

from harness_host.model.types import ToolDefinition
from harness_host.tools.arguments import Arguments, TypedTool, about
from harness_host.tools.base import Action, ToolContext, ToolError

MAX_DEPTH = 2
_DESCRIBED_AGENTS = 64  # any further ones are only named


class Delegation(Arguments, frozen=True):
    prompt: Annotated[str, about("The whole task: it sees nothing of this conversation", min_length=1)]
    read_only: Annotated[bool, about("It changes nothing, so several can run at once")] = False
    agent: Annotated[str, about("One of the listed agents, or else a general one")] = ""


class TaskTool(TypedTool[Delegation]):
    name = "task"
    description = "Give a self-contained task, such as a wide search, to a sub-agent. Returns its report."
    arguments = Delegation

    def __init__(
        self, context: ToolContext, delegate: Callable[[Delegation], Action], agents: Mapping[str, str]
    ) -> None:
        """`agents` has the descriptions of those that a call can name."""
        super().__init__(context)
        self._delegate, self._agents = delegate, agents

    @property
    def definition(self) -> ToolDefinition:
        plain, names = self._definition, sorted(self._agents)
        properties = dict(plain.parameters["properties"])
        agent = properties.pop("agent")
        if not names:
            return replace(plain, parameters=plain.parameters | {"properties": properties})
        listing = "".join(f"\n- {name}: {self._agents[name]}" for name in names[:_DESCRIBED_AGENTS])
        properties["agent"] = agent | {"enum": names}
        description = f"{plain.description} The agents:{listing}"
        return ToolDefinition(plain.name, description, plain.parameters | {"properties": properties})

    def is_concurrent(self, arguments: dict[str, object]) -> bool:
        return arguments.get("read_only") is True

    def action_for(self, call: Delegation) -> Action:
        if call.agent and call.agent not in self._agents:
            known = ", ".join(sorted(self._agents)) or "none"
            raise ToolError(f"There is no agent named {call.agent!r}. The agents are: {known}.")
        return self._delegate(call)
