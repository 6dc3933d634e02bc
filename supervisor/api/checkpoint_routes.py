"""Showing and taking back what turns did."""

from aiohttp import web

from hotbed.protocol.checkpoints import DiffQuery, PromptList, RewindSession, Rewound, TurnDiff
from supervisor.api.grant import grant_of
from supervisor.api.replies import read_body, read_query
from supervisor.api.route import Route, get, post
from supervisor.api.session_routes import SESSION
from supervisor.rewinding import Rewinding
from supervisor.sessions.session import LiveSession
from supervisor.state import DaemonState


class CheckpointRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._sessions, self._control, self._checkpoints = daemon.sessions, daemon.control, daemon.checkpoints

    def table(self) -> list[Route]:
        return [
            get(
                f"{SESSION}/diff", self.diff, "Show a turn's changes to files", scope="read", query=DiffQuery
            ),
            get(f"{SESSION}/prompts", self.prompts, "List the prompts that a rewind can go to", scope="read"),
            post(
                f"{SESSION}/rewind",
                self.rewind,
                "Take turns back, or redo them",
                scope="run",
                body=RewindSession,
            ),
        ]

    async def diff(self, request: web.Request) -> TurnDiff:
        query, session = read_query(request, DiffQuery), await self._session(request)
        return await Rewinding(self._checkpoints, session).diff(query.input_id)

    async def prompts(self, request: web.Request) -> PromptList:
        return await Rewinding(self._checkpoints, await self._session(request)).prompts()

    async def rewind(self, request: web.Request) -> Rewound:
        body, session = await read_body(request, RewindSession), await self._session(request)
        return await self._control.rewind(session, body, grant_of(request).ceiling)

    async def _session(self, request: web.Request) -> LiveSession:
        return await self._sessions.get(request.match_info["session_id"])
