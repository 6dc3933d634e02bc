"""What a person can start with a slash in a session."""

from aiohttp import web

from hotbed.protocol import api
from hotbed.protocol.commands import CommandList, SlashCommand
from hotbed.protocol.mcp_references import command_name
from hotbed.settings.harnesses import BUILT_IN
from supervisor.api.replies import read_body
from supervisor.api.route import Route, post
from supervisor.api.session_routes import SESSION
from supervisor.mcp.offers import prompts_of
from supervisor.state import DaemonState


class CommandRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._daemon = daemon

    def table(self) -> list[Route]:
        summary = "List skills and saved prompts"
        return [post(f"{SESSION}/commands", self.commands, summary, scope="run", body=api.Caller)]

    async def commands(self, request: web.Request) -> CommandList:
        body, profiles = await read_body(request, api.Caller), self._daemon.profiles
        row = (await self._daemon.sessions.get(request.match_info["session_id"])).stored.row
        if row.harness != BUILT_IN:  # it has commands of its own
            return CommandList([], [])
        listed = await profiles.workspaces.commands(row.workspace, body)
        taken = {command.name for command in listed.commands}
        for server, prompt in await prompts_of(
            self._daemon.sidecar, profiles.workspaces.mcp_sources(row.workspace, body).sources
        ):
            if (name := command_name(server, prompt.name)) not in taken:
                listed.commands.append(SlashCommand(name, "mcp", prompt.description, prompt.usage, server))
        listed.commands.sort(key=lambda command: command.name)
        return listed
