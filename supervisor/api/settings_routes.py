"""The route that tells a client what its next turn would get, so that it can show that."""

from aiohttp import web

from hotbed.errors import HotbedError
from hotbed.protocol.effective_settings import EffectiveSettings, ShowSettings
from hotbed.protocol.replies import ErrorDetail
from hotbed.settings.declared import TurnSettings, narrowed
from supervisor.api.grant import grant_of
from supervisor.api.replies import read_body
from supervisor.api.route import Route, post
from supervisor.api.session_routes import existing_folder
from supervisor.state import DaemonState

_NO_MODEL_YET = ("no_key", "no_model")


class SettingsRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._profiles, self._sessions = daemon.profiles, daemon.sessions

    def table(self) -> list[Route]:
        return [post("/v1/settings", self.show, "Show what a turn would get", scope="run", body=ShowSettings)]

    async def show(self, request: web.Request) -> EffectiveSettings:
        body = await read_body(request, ShowSettings)
        if body.session_id and body.agent:
            raise HotbedError("bad_request", "A session has its own agent, so give `agent` with `workspace`.")
        if body.session_id:
            await grant_of(request).require_session(body.session_id)
        session = await self._sessions.get(body.session_id) if body.session_id else None
        workspace = session.stored.row.workspace if session else existing_folder(body.workspace or "")
        try:
            if session:
                profile = (await self._profiles.resolve(session.stored, body, session.resolved)).profile
            else:
                profile = await self._profiles.workspaces.without_session(workspace, body, body.agent)
        except HotbedError as error:
            if error.type not in _NO_MODEL_YET:
                raise
            agent = session.stored.row.agent if session else body.agent
            shown = _shown(self._profiles.workspaces.settings_in(workspace, body, agent))
            shown.problem = ErrorDetail(error.type, error.message)
            if session and "permission_mode" not in body.settings:
                limit = session.stored.row.max_permission_mode
                shown.permission_mode = narrowed(shown.permission_mode, limit)
            if session and session.stored.row.planning is not None and "plan" not in body.settings:
                shown.plan = bool(session.stored.row.planning)
            return shown
        shown = _shown(profile.settings)
        shown.model = profile.model.label if profile.model else None
        shown.context_window = profile.model.context_window if profile.model else None
        return shown


def _shown(settings: TurnSettings) -> EffectiveSettings:
    return EffectiveSettings(
        settings.permission_mode,
        settings.thinking,
        settings.harness,
        settings.model or None,
        plan=settings.plan,
    )
