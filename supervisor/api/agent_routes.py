"""The agents that a workspace's files and the user's define."""

import asyncio
import os

from aiohttp import web

from hotbed.errors import HotbedError
from hotbed.protocol.agents import AgentList, AgentsQuery
from supervisor.api.grant import grant_of
from supervisor.api.replies import read_query
from supervisor.api.route import Route, get
from supervisor.api.session_routes import existing_folder
from supervisor.state import DaemonState


class AgentRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._profiles = daemon.profiles

    def table(self) -> list[Route]:
        return [get("/v1/agents", self.list_agents, "List agents", scope="read", query=AgentsQuery)]

    async def list_agents(self, request: web.Request) -> AgentList:
        query, grant = read_query(request, AgentsQuery), grant_of(request)
        if "\0" not in query.workspace and not grant.sees(os.path.realpath(query.workspace)):
            raise HotbedError("forbidden", "That workspace is outside this token's folders.")
        lookup = self._profiles.workspaces.agents_in(existing_folder(query.workspace), grant.ceiling)
        return await asyncio.to_thread(lookup.listing)
