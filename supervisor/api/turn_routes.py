"""Submitting, following and controlling turns."""

import asyncio
from time import monotonic_ns

from aiohttp import web
from msgspec.structs import asdict

from hotbed.errors import HotbedError
from hotbed.protocol import api
from supervisor.api.replies import read_body, read_query, reply
from supervisor.api.streams import find_turn, stream_session, stream_turn
from supervisor.store.rows import TurnRow
from supervisor.store.session import Session
from supervisor.turns.intake import accept_compaction, accept_prompt
from supervisor.turns.services import Services
from supervisor.turns.turn import Turn


class TurnRoutes:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def submit(self, request: web.Request) -> web.StreamResponse:
        received_ns = monotonic_ns()
        body = await read_body(request, api.NewTurn)
        session = await self._session(request)
        turn = await accept_prompt(self._services, session, body, received_ns)
        return await self._answer(request, session, turn, body)

    async def steer(self, request: web.Request) -> web.StreamResponse:
        """A steer is a queued turn, and as safe as one, that the running turn is asked to take in."""
        received_ns = monotonic_ns()
        body = await read_body(request, api.NewTurn)
        session = await self._session(request)
        running = self._first_unfinished(session)
        if body.env is None and not body.settings and running.resolved:
            body.env, body.settings = running.resolved.env, running.resolved.settings
        body.aside, known = False, set(session.turns)
        turn = await accept_prompt(self._services, session, body, received_ns)
        if isinstance(turn, Turn) and turn.input_id not in known:
            turn.stored.add_done_callback(lambda _: running.steer(turn))
        return await self._answer(request, session, turn, body)

    async def compact(self, request: web.Request) -> web.StreamResponse:
        received_ns = monotonic_ns()
        body = api.NewTurn(text="", **asdict(await read_body(request, api.Compact)))
        session = await self._session(request)
        turn = await accept_compaction(self._services, session, body, received_ns)
        return await self._answer(request, session, turn, body)

    async def cancel(self, request: web.Request) -> web.Response:
        body = await read_body(request, api.CancelTurn)
        session = await self._session(request)
        turn = (
            find_turn(self._services, session, body.input_id) if body.input_id else self._unfinished(session)
        )
        active = isinstance(turn, Turn) and not turn.ending.done()
        if isinstance(turn, Turn) and active:
            turn.cancel()
        return reply({"cancelled": active, "input_id": turn and turn.input_id})

    async def decide(self, request: web.Request) -> web.Response:
        body = await read_body(request, api.Decision)
        session, request_id = await self._session(request), request.match_info["request_id"]
        for turn in session.turns.values():
            if turn.permissions.answer(request_id, allow=body.allow):
                return reply({"request_id": request_id, "allowed": body.allow})
        raise HotbedError("request_not_found", f"No permission request {request_id!r} is waiting.")

    async def turn_events(self, request: web.Request) -> web.StreamResponse:
        query, session = read_query(request, api.EventsQuery), await self._session(request)
        turn = find_turn(self._services, session, request.match_info["input_id"])
        return await stream_turn(request, session, turn, query.can_answer)

    async def session_events(self, request: web.Request) -> web.StreamResponse:
        query, session = read_query(request, api.EventsQuery), await self._session(request)
        return await stream_session(request, self._services, session, query.can_answer)

    async def _answer(
        self, request: web.Request, session: Session, turn: Turn | TurnRow, body: api.NewTurn
    ) -> web.StreamResponse:
        if "text/event-stream" in request.headers.get("Accept", ""):
            return await stream_turn(request, session, turn, body.can_answer)
        if isinstance(turn, Turn):
            turn.permissions.listeners[True] += bool(body.can_answer)  # a promise that lasts the whole turn
            turn.hurry()
            if error := await asyncio.shield(turn.stored):
                raise error
        return reply({"session_id": session.id, "input_id": turn.input_id}, 202)

    async def _session(self, request: web.Request) -> Session:
        return await self._services.sessions.get(request.match_info["session_id"])

    def _unfinished(self, session: Session) -> Turn | None:
        return next((t for t in session.turns.values() if t.holds_session and not t.ending.done()), None)

    def _first_unfinished(self, session: Session) -> Turn:
        if turn := self._unfinished(session):
            return turn
        raise HotbedError(
            "no_running_turn", "No turn is running in this session. Send this as a turn instead."
        )
