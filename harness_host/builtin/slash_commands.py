"""A prompt of the form `/NAME ARGUMENTS` starts a skill or a saved prompt, whose text goes ahead of it."""

import os
import re
from typing import TYPE_CHECKING

from harness_host.builtin.agent import AgentRuntime
from harness_host.reporter import Reporter
from harness_host.tools.base import ToolError
from harness_host.tools.files.descriptors import opened_file
from harness_host.tools.output import OutputBudget
from hotbed.content.text import well_formed
from hotbed.instructions.front_matter import split_front_matter
from hotbed.instructions.reader import FILE_LIMIT, decoded
from hotbed.policy.effects import RunCommand
from hotbed.policy.policy import Allow
from hotbed.processes.reaper import describe_exit
from hotbed.protocol.frames import PrepareWrite, SkillPaths
from hotbed.protocol.records import Content, Text, text_of

if TYPE_CHECKING:
    from hotbed.instructions.placeholders import EmbeddedCommand

_COMMAND = re.compile(r"\s*/(\S+)(.*)", re.DOTALL)
_ARGUMENTS = "$ARGUMENTS"
_TIMEOUT_S = 30


async def started_command(runtime: AgentRuntime, reporter: Reporter, prompt: Content) -> str | None:
    """What the model is told about the skill or the saved prompt that the prompt names, if it names one."""
    command = _COMMAND.match(prompt[0].text) if prompt and isinstance(prompt[0], Text) else None
    if not command:
        return None
    name, arguments = command[1], command[2].strip()
    if skill := runtime.workspace_prompt.skills.get(name.lower()):
        return _skill(name, skill, arguments)
    if not runtime.profile.agent.instructions:
        return None
    return await _saved_prompt(runtime, reporter, name, arguments)


def _skill(name: str, skill: SkillPaths, arguments: str) -> str:
    try:
        # The runner approved this real path. A command may since have put a link there.
        with opened_file(skill.file) as (descriptor, _):
            body = split_front_matter(decoded(os.read(descriptor, FILE_LIMIT)))[1]
    except (OSError, ToolError, ValueError) as error:
        return f"The user started the skill {name}, which cannot be read ({error}). Tell them so."
    if body.count(_ARGUMENTS) * len(arguments) <= FILE_LIMIT:  # else the prompt alone has them
        body = body.replace(_ARGUMENTS, arguments)
    return (
        f"The user started the skill {name}. Follow it. Its relative paths start at {skill.folder}.\n\n"
        f"<skill>\n{body}\n</skill>"
    )


async def _saved_prompt(runtime: AgentRuntime, reporter: Reporter, name: str, arguments: str) -> str | None:
    """It is looked for only now, so that no other turn has to check whether these files have changed."""
    from hotbed.instructions.placeholders import filled_in
    from hotbed.instructions.saved_prompts import find_prompt_files, read_saved_prompt

    context, trusted = runtime.tool_context, runtime.profile.trusted
    reader = runtime.reader()
    if not (file := find_prompt_files(reader).get(name.lower())):
        return None
    saved = read_saved_prompt(reader, file)
    for warning in reader.warnings:
        reporter.warn(well_formed(warning))
    try:
        if saved is None:
            raise ValueError("it is empty or cannot be read")
        parts = filled_in(saved.body, arguments, saved.argument_names)
    except ValueError as error:
        return f"The user started the saved prompt {name}, but {error}. Tell them so."
    may_run = file.from_user or (trusted and context.policy.decide(RunCommand(name)) == Allow())
    has_shell = runtime.profile.offers("bash")
    may_run &= has_shell
    if not may_run and not all(isinstance(part, str) for part in parts):
        cause = (
            "commands need approval in this mode" if trusted else "the folder is not trusted (`hotbed trust`)"
        )
        cause = cause if has_shell else "the session's agent has no `bash` tool"
        reporter.warn(well_formed(f"The commands in {file.path} were not run, since {cause}."))
    budget, texts = OutputBudget(context, runtime.conversation.window), []
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
        elif may_run:
            texts.append(text_of(budget.fit(await _output(runtime, reporter, part))))
        else:
            texts.append(f"{part.written} [This command was not run.]")
    return well_formed(
        f"The user's /{name} stands for this request:\n\n<request>\n{''.join(texts)}\n</request>"
    )


async def _output(runtime: AgentRuntime, reporter: Reporter, command: "EmbeddedCommand") -> str:
    await reporter.supervisor.ask(PrepareWrite())
    try:
        done = await runtime.shell.run(command.script, timeout_s=_TIMEOUT_S)
    except ToolError as error:
        output, problem = "", f"could not run: {str(error).removesuffix('.')}"
    else:
        output = runtime.profile.redact(done.output).rstrip()
        if done.status == 0:
            return output
        problem = f"timed out after {_TIMEOUT_S} s" if done.status is None else describe_exit(done.status)
    reporter.warn(f"The command {command.written} {problem}.")
    return f"{output}\n[The command {command.written} {problem}.]"
