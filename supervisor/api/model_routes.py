"""The route behind `hotbed models` and `hotbed login`."""

from aiohttp import web

from hotbed.protocol.models import ListModels, UsableModels
from supervisor.api.replies import read_body
from supervisor.api.route import Route, post
from supervisor.api.session_routes import existing_folder
from supervisor.state import DaemonState


class ModelRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._daemon = daemon

    def table(self) -> list[Route]:
        return [
            post(
                "/v1/models",
                self.list_models,
                "List the models that can be used",
                scope="run",
                body=ListModels,
            )
        ]

    async def list_models(self, request: web.Request) -> UsableModels:
        body = await read_body(request, ListModels)
        workspace = "/" if body.workspace is None else existing_folder(body.workspace)
        return await self._daemon.profiles.workspaces.usable_models(workspace, body)
