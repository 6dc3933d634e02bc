"""What changes between turns goes into a note ahead of the prompt, so that the prefix stays as it was.

A skill that a person starts, with a prompt of the form `/NAME ARGUMENTS`, goes there too.
"""

import contextlib
import dataclasses
import os
import re
import time

from harness_host.tools.base import ToolContext, ToolError
from harness_host.tools.files.descriptors import opened_file
from harness_host.tools.shell import Shell
from hotbed.instructions.front_matter import split_front_matter
from hotbed.instructions.reader import FILE_LIMIT, decoded
from hotbed.protocol.frames import WorkspacePrompt
from hotbed.protocol.records import Content, Text
from hotbed.settings.declared import TurnSettings

_COMMAND = re.compile(r"\s*/(\S+)(.*)", re.DOTALL)
_ARGUMENTS = "$ARGUMENTS"


def started_skill(workspace: WorkspacePrompt, prompt: Content) -> str | None:
    """What the model is told about the skill that the prompt names, if it names one."""
    command = _COMMAND.match(prompt[0].text) if prompt and isinstance(prompt[0], Text) else None
    if not command or not (skill := workspace.skills.get(command[1].lower())):
        return None
    try:
        # The runner approved this real path. A command may since have put a link there.
        with opened_file(skill.file) as (descriptor, _):
            body = split_front_matter(decoded(os.read(descriptor, FILE_LIMIT)))[1]
    except (OSError, ToolError, ValueError) as error:
        return f"The user started the skill {command[1]}, which cannot be read ({error}). Tell them so."
    arguments = command[2].strip()
    if body.count(_ARGUMENTS) * len(arguments) <= FILE_LIMIT:  # else the prompt alone has them
        body = body.replace(_ARGUMENTS, arguments)
    return (
        f"The user started the skill {command[1]}. Follow it. Its relative paths start at {skill.folder}.\n\n"
        f"<skill>\n{body}\n</skill>"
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
        completed = await shell.run(_GIT, timeout_s=2)
    except ToolError:
        return ""
    if completed.status != 0:
        return ""
    branch, *commits = (line.rstrip() for line in completed.output.splitlines() or [""])
    return "\n".join([f"Git branch {branch}, latest commits:", *commits])


def compose_note(workspace: WorkspacePrompt, settings: TurnSettings, arrived_tools: str = "") -> str:
    tools = arrived_tools and f"These tools are ready now, for mcp_describe and mcp_call:\n{arrived_tools}"
    parts = (
        f"Date: {time.strftime('%Y-%m-%d')}. Permission mode: {settings.permission_mode}.",
        "\n".join(f"The project also has the folder {path}" for path in settings.additional_directories),
        workspace.git,
        workspace.memory,
        tools,
    )
    return "<context>\n{}\n</context>".format("\n\n".join(part for part in parts if part))
