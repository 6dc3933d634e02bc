"""What changes between turns goes into a note ahead of the prompt, so that the prefix stays as it was."""

import contextlib
import dataclasses
import time

from harness_host.tools.base import ToolContext, ToolError
from harness_host.tools.shell import Shell
from hotbed.policy.policy import mode_in_force
from hotbed.protocol.frames import WorkspacePrompt
from hotbed.settings.declared import TurnSettings

_PLAN_MODE = (
    "Plan mode is on, until a later note lacks this paragraph. Nothing can be changed, so do not try. "
    "Study what the task touches, and end with a plan for the user to accept: the changes, file by file, "
    "and how you will check them. If the user replies with remarks, give the whole plan again, revised."
)
# Only what stays true until HEAD moves: the state of the files could be stale by the time the prompt comes.
_GIT = (
    "git rev-parse --abbrev-ref HEAD && "
    "git log -5 --no-show-signature --no-color --format='%h %<(100,trunc)%s'"
)


async def ask_git_ahead(context: ToolContext) -> str:
    """In a sandbox of its own, since a standby must not wait for minutes on ageing rules."""
    with contextlib.closing(Shell(dataclasses.replace(context))) as shell:
        return await ask_git(shell)


async def ask_git(shell: Shell) -> str:
    try:
        completed = await shell.run_git(_GIT)
    except ToolError:
        return ""
    if completed.status != 0:
        return ""
    branch, *commits = (line.rstrip() for line in completed.output.splitlines() or [""])
    return "\n".join([f"Git branch {branch}, latest commits:", *commits])


def compose_note(
    workspace: WorkspacePrompt, settings: TurnSettings, arrived_tools: str = "", *, is_sub_agent: bool = False
) -> str:
    tools = arrived_tools and f"These tools are ready now, for mcp_describe and mcp_call:\n{arrived_tools}"
    parts = (
        f"Date: {time.strftime('%Y-%m-%d')}. Permission mode: {mode_in_force(settings)}.",
        "\n".join(f"The project also has the folder {path}" for path in settings.additional_directories),
        _PLAN_MODE if settings.plan and not is_sub_agent else "",
        workspace.git,
        workspace.memory,
        tools,
    )
    return "<context>\n{}\n</context>".format("\n\n".join(part for part in parts if part))
