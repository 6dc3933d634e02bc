"""Fetches the server's prompt and the resources that a person's text names."""

import asyncio
import re
import shlex
from collections.abc import Callable

from harness_host.tools.base import ToolError
from harness_host.tools.mcp.link import SidecarLink
from harness_host.tools.mcp.servers import content_of
from hotbed.protocol.mcp_references import command_name, mentions_in
from hotbed.protocol.records import Content, Text
from hotbed.protocol.sidecar import START_TIMEOUT_S, GetPrompt, ReadResource
from hotbed.protocol.tool_spec import PromptSpec, ToolLists
from hotbed.settings.sources import SourceRules

_MENTIONS_LIMIT = 20
_ANSWER_S = 60.0
_COMMAND = re.compile(r"\s*/(\S+)(.*)", re.DOTALL)


def named_servers(text: str, sources: tuple[SourceRules, ...]) -> list[SourceRules]:
    mentioned = {server for server, _ in mentions_in(text, (source.name for source in sources))}
    return [
        source
        for source in sources
        if source.name in mentioned or text.lstrip().startswith(f"/{command_name(source.name, '')}")
    ]


async def fetch_prompt(text: str, sources: list[SourceRules], lists: ToolLists, link: SidecarLink) -> Content:
    """Empty if the text is no command of those servers. Raises ToolError."""
    if not (command := _COMMAND.match(text)):
        return ()
    for source in sources:
        if not command[1].startswith(command_name(source.name, "")):
            continue
        if source.name not in lists:
            raise ToolError(
                f"/{command[1]} cannot be run, since {source.name} is unavailable. See `hotbed mcp list`."
            )
        prompts = {command_name(source.name, each.name): each for each in lists[source.name].prompts}
        if (prompt := prompts.get(command[1])) is None:
            known = ", ".join(f"/{name}" for name in prompts) or "none"
            raise ToolError(f"There is no prompt /{command[1]}. {source.name} has: {known}.")
        request = GetPrompt(
            source.key, prompt.name, prompt_arguments(command[1], prompt, command[2]), _ANSWER_S
        )
        content = content_of(await link.ask(request, _ANSWER_S + START_TIMEOUT_S), source.name)
        return (Text(f"The user's command /{command[1]} stands for this prompt:"), *content)
    return ()


def prompt_arguments(command: str, prompt: PromptSpec, typed: str) -> dict[str, str]:
    """By `name=value`, or else in order, with the last one taking all that is left. Raises ToolError."""
    names = [argument.name for argument in prompt.arguments]
    given: dict[str, str] = {}
    unnamed = []
    for word in _words(typed):
        name, sign, value = word.partition("=")
        if sign and name in names:
            given[name] = value
        else:
            unnamed.append(word)
    if len(names) == 1 and not given and len(unnamed) > 1:
        return {names[0]: typed.strip()}  # as it was typed, with its quotes and lines
    if left := [name for name in names if name not in given]:
        rest = unnamed[len(left) - 1 :]
        given |= dict(
            zip(left, [*unnamed[: len(left) - 1], *([" ".join(rest)] if rest else ())], strict=False)
        )
    if missing := [each.name for each in prompt.arguments if each.required and each.name not in given]:
        raise ToolError(f"/{command} needs {', '.join(missing)}. Its usage is: /{command} {prompt.usage}")
    return given


def _words(typed: str) -> list[str]:
    """Only double quotes group words, since prose has apostrophes."""
    lexer = shlex.shlex(typed, posix=True)
    lexer.whitespace_split, lexer.quotes, lexer.escape, lexer.commenters = True, '"', "", ""
    try:
        return list(lexer)
    except ValueError:  # a quote that is never closed
        return typed.split()


async def fetch_resources(
    text: str, sources: list[SourceRules], link: SidecarLink, warn: Callable[[str], None]
) -> list[Content]:
    """One that cannot be read is a warning, since the text may only look like a mention."""

    async def fetch(server: str, uri: str) -> Content:
        request = ReadResource(by_name[server].key, uri, _ANSWER_S)
        try:
            content = content_of(await link.ask(request, _ANSWER_S + START_TIMEOUT_S), server)
        except ToolError as error:
            warn(problem := f"The resource {uri} of {server} is not attached. {error}")
            return (Text(problem),)
        return (Text(f"The user attached this resource of {server}:"), *content)

    by_name = {source.name: source for source in sources}
    mentions = mentions_in(text, by_name)
    if len(mentions) > _MENTIONS_LIMIT:
        warn(f"Only the first {_MENTIONS_LIMIT} resources are attached.")
    return await asyncio.gather(*(fetch(server, uri) for server, uri in mentions[:_MENTIONS_LIMIT]))
