"""The routes behind `hotbed mcp` and `hotbed integrations`, and the list of a session's resources."""

import msgspec
from aiohttp import web

from hotbed.errors import HotbedError
from hotbed.protocol import api, replies
from hotbed.protocol.mcp_references import mention
from hotbed.protocol.sidecar import Task
from hotbed.settings.harnesses import BUILT_IN
from supervisor.api.replies import read_body
from supervisor.api.route import Route, post
from supervisor.api.session_routes import SESSION, existing_folder
from supervisor.doctor.mcp import server_health
from supervisor.mcp.config import COMPOSIO_KEY
from supervisor.mcp.offers import resources_of
from supervisor.state import DaemonState


class McpRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._daemon = daemon

    def table(self) -> list[Route]:
        return [
            post("/v1/mcp/check", self.check, "Check MCP servers", body=api.CheckServers),
            post("/v1/mcp/login", self.log_in, "Log in to an MCP server", body=api.LogIn),
            post(
                "/v1/integrations", self.integrate, "List, connect or disconnect toolkits", body=api.Integrate
            ),
            post(
                f"{SESSION}/resources",
                self.resources,
                "List the resources of MCP servers",
                scope="run",
                body=api.Caller,
            ),
        ]

    async def resources(self, request: web.Request) -> replies.ServerResources:
        body = await read_body(request, api.Caller)
        row = (await self._daemon.sessions.get(request.match_info["session_id"])).stored.row
        if row.harness != BUILT_IN:  # it gets none of Hotbed's servers
            return replies.ServerResources([])
        sources = self._daemon.profiles.workspaces.mcp_sources(row.workspace, body).sources
        resources = [
            replies.ServerResource(
                server, each.uri, each.name, each.description, each.template, mention(server, each.uri)
            )
            for server, each in await resources_of(self._daemon.sidecar, sources)
        ]
        return replies.ServerResources(resources)

    async def check(self, request: web.Request) -> replies.CheckedServers:
        body = await read_body(request, api.CheckServers)
        workspace = existing_folder(body.workspace)
        servers = await server_health(self._daemon, workspace, body, wait_s=body.wait_s, only=body.name)
        return replies.CheckedServers(servers)

    async def log_in(self, request: web.Request) -> replies.LoginProgress:
        body = await read_body(request, api.LogIn)
        configured = self._daemon.profiles.workspaces.mcp_sources(existing_folder(body.workspace), body)
        for source in configured.sources:
            if source.rules.name == body.name:
                progress = await self._daemon.sidecar.run_task(body.step, source)
                return msgspec.convert(progress, replies.LoginProgress)
        problems = [entry.error for entry in configured.unusable if entry.name == body.name]
        raise HotbedError(
            "bad_request", "".join(problems) or f"No MCP server named {body.name!r} is in use here."
        )

    async def integrate(self, request: web.Request) -> replies.IntegrationProgress:
        body = await read_body(request, api.Integrate)
        task: Task = body.step
        if task != "accounts" and not body.toolkit:
            raise HotbedError("bad_request", "`toolkit` is empty.")
        configured = self._daemon.profiles.workspaces.mcp_sources(existing_folder(body.workspace), body)
        for source in configured.sources:
            if source.address.transport == "composio":
                progress = await self._daemon.sidecar.run_task(task, source, body.toolkit)
                return msgspec.convert(progress, replies.IntegrationProgress)
        problems = configured.warnings()
        raise HotbedError("no_key", " ".join([f"Composio is not set up. Export {COMPOSIO_KEY}.", *problems]))
