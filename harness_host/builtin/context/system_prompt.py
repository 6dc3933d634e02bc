"""An agent's system prompt: its own or the built-in one, the workspace's instructions, and what it appends."""

from msgspec.structs import replace

from hotbed.protocol.frames import WorkspacePrompt
from hotbed.settings.agents import AgentDefinition


def system_prompt(workspace: WorkspacePrompt, agent: AgentDefinition) -> str:
    opening = workspace.system if agent.system_prompt is None else agent.system_prompt
    return "\n\n".join(filter(None, (opening, workspace.instructions, agent.append_prompt)))


def as_seen_by(agent: AgentDefinition, workspace: WorkspacePrompt) -> WorkspacePrompt:
    """For a sub-agent that opts out of more than its parent did."""
    if not agent.instructions:
        workspace = replace(workspace, instructions="", git="")
    return workspace if agent.memory else replace(workspace, memory="")
