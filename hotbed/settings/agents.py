"""What a session can be given in place of the built-in agent: a definition of its own, and its caller's tools."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any

from msgspec import Meta, Struct

from hotbed.settings.declared import PermissionMode

BUILT_IN_TOOLS = (
    "read",
    "write",
    "edit",
    "grep",
    "glob",
    "web_fetch",
    "remember",
    "todo",
    "bash",
    "job",
    "task",
    "ask_user",
)
FAST_MODEL = "fast"  # as an agent's model, it stands for HB_FAST_MODEL
PROMPT_LIMIT = 256 << 10
MOST_CALLER_TOOLS = 100  # OpenAI takes 128 tools in all

AgentName = Annotated[str, Meta(min_length=1, max_length=64)]
ToolPatterns = Annotated[tuple[Annotated[str, Meta(max_length=128)], ...], Meta(max_length=256)]
_Prompt = Annotated[str, Meta(max_length=PROMPT_LIMIT)]


class SubAgentDefinition(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """An agent that `task` can name. It never has a tool or a mode that its parent lacks."""

    description: Annotated[str, Meta(max_length=1024)] = ""
    system_prompt: _Prompt | None = None  # in place of the built-in one
    append_prompt: _Prompt | None = None
    tools: ToolPatterns | None = None
    disallowed_tools: ToolPatterns = ()
    model: str | None = None
    permission_mode: PermissionMode | None = None
    instructions: bool = True  # AGENTS.md, skills, agents' files and git's state
    memory: bool = True

    @property
    def offers_mcp(self) -> bool:
        return self.tools is None or any(pattern.startswith(("mcp_", "*")) for pattern in self.tools)

    def offers(self, tool: str) -> bool:
        # These lead only to what is offered.
        if tool in ("mcp_search", "mcp_describe", "mcp_call", "mcp_resource"):
            return self.offers_mcp and not matches(tool, self.disallowed_tools)
        listed = self.tools is None or matches(tool, self.tools)
        return listed and not matches(tool, self.disallowed_tools) and (self.memory or tool != "remember")


class AgentDefinition(SubAgentDefinition, frozen=True, kw_only=True):
    """`system_prompt` replaces the built-in one. `tools` and `agents` list the only ones offered."""

    agents: (
        Annotated[dict[AgentName, SubAgentDefinition], Meta(max_length=64)]
        | Annotated[tuple[AgentName, ...], Meta(max_length=64)]
        | None
    ) = None


class CallerTool(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A tool that the session's caller runs. `parameters` is the JSON Schema of an object."""

    name: Annotated[str, Meta(max_length=1000)]
    description: Annotated[str, Meta(max_length=16_000)] = ""
    parameters: dict[str, Any] = {}
    read_only: bool = False  # so it may run beside others, and in any mode
    confirm: bool = False  # a person must agree, short of `full` mode
    timeout_ms: Annotated[int, Meta(ge=1, le=600_000)] = 120_000


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
