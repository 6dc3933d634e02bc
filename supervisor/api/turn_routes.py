"""Submitting, following and controlling turns."""

from functools import partial
from time import monotonic_ns

from aiohttp import web
from msgspec.structs import asdict

from hotbed.content.text import well_formed
from hotbed.protocol import api, replies
from supervisor.api.grant import grant_of
from supervisor.api.replies import read_body, read_query
from supervisor.api.route import Route, get, post
from supervisor.api.rule_routes import answer_alike, remember
from supervisor.api.session_routes import SESSION
from supervisor.api.session_stream import SessionStream
from supervisor.api.sse import EventStream
from supervisor.api.streams import last_seen, stream_turn
from supervisor.sessions.session import LiveSession
from supervisor.state import DaemonState
from supervisor.turns.intake import Accept
from supervisor.turns.turn import LiveTurn


class TurnRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._daemon, self._turns, self._intake = daemon, daemon.turns, daemon.intake

    def table(self) -> list[Route]:
        submit = partial(post, scope="run", status=202, streams=True)
        follow = partial(get, scope="read", query=api.EventsQuery, streams=True)
        return [
            submit(f"{SESSION}/turns", self.submit, "Submit a turn", body=api.NewTurn),
            submit(f"{SESSION}/steer", self.steer, "Steer a turn", body=api.NewTurn),
            submit(f"{SESSION}/compact", self.compact, "Compact a session", body=api.Compact),
            follow(f"{SESSION}/turns/{{input_id}}/events", self.turn_events, "Follow a turn"),
            follow(f"{SESSION}/events", self.session_events, "Follow a session"),
            post(
                f"{SESSION}/turns/{{input_id}}/credentials",
                self.bring_credentials,
                "Bring a turn's keys again",
                body=api.Credentials,
            ),
            post(f"{SESSION}/cancel", self.cancel, "Cancel a turn", scope="run", body=api.CancelTurn),
            post(
                f"{SESSION}/permissions/{{request_id}}",
                self.decide,
                "Allow or deny a call",
                scope="run",
                body=api.Decision,
            ),
        ]

    async def submit(self, request: web.Request) -> replies.TurnAccepted | web.StreamResponse:
        received_ns = monotonic_ns()
        self._daemon.pool.check_files(request.match_info["session_id"])
        return await self._take(
            request, await read_body(request, api.NewTurn), self._intake.prompt, received_ns
        )

    async def steer(self, request: web.Request) -> replies.TurnAccepted | web.StreamResponse:
        received_ns = monotonic_ns()
        return await self._take(
            request, await read_body(request, api.NewTurn), self._intake.steer, received_ns
        )

    async def compact(self, request: web.Request) -> replies.TurnAccepted | web.StreamResponse:
        received_ns = monotonic_ns()
        fields = asdict(await read_body(request, api.Compact))
        body = api.NewTurn(text=fields.pop("instructions").strip(), **fields)
        return await self._take(request, body, self._intake.compaction, received_ns)

    async def bring_credentials(self, request: web.Request) -> replies.CredentialsTaken:
        body, session = await read_body(request, api.Credentials), await self._session(request)
        turn = self._turns.find(session, well_formed(request.match_info["input_id"]))
        earlier = turn.starter.earlier_caller if isinstance(turn, LiveTurn) else None
        if earlier is None or earlier.known is not None:
            return replies.CredentialsTaken(False)
        earlier.bring(api.Caller(env=body.env, mcp_servers=body.mcp_servers))
        return replies.CredentialsTaken(True)

    async def cancel(self, request: web.Request) -> replies.CancelOutcome:
        body = await read_body(request, api.CancelTurn)
        session = await self._session(request)
        turn = self._turns.find(session, body.input_id) if body.input_id else self._turns.current(session)
        cancelled = isinstance(turn, LiveTurn) and await self._turns.cancel(turn)
        return replies.CancelOutcome(cancelled, turn.input_id if turn else None)

    async def decide(self, request: web.Request) -> replies.DecisionRecorded:
        body = await read_body(request, api.Decision)
        session, request_id = await self._session(request), request.match_info["request_id"]
        grant_of(request).require_turn(self._turns.asking(session, request_id))
        recorded = replies.DecisionRecorded(request_id, body.allow)

        async def store_rules() -> None:  # before the turn goes on, so that its next call finds them
            recorded.remembered = await remember(self._daemon, session, request_id, body)

        await self._turns.answer(session, request_id, body, store_rules if body.remember else None)
        if recorded.remembered:
            await answer_alike(self._daemon, grant_of(request), session, recorded.remembered, body)
        return recorded

    async def turn_events(self, request: web.Request) -> web.StreamResponse:
        query, session = read_query(request, api.EventsQuery), await self._session(request)
        turn = self._turns.find(session, well_formed(request.match_info["input_id"]))
        return await stream_turn(self._stream(request), session, turn, last_seen(request), query.can_answer)

    async def session_events(self, request: web.Request) -> web.StreamResponse:
        query, session = read_query(request, api.EventsQuery), await self._session(request)
        return await SessionStream(request, self._daemon, session, query.can_answer).serve()

    async def _take(
        self, request: web.Request, body: api.NewTurn, accept: Accept, received_ns: int
    ) -> replies.TurnAccepted | web.StreamResponse:
        session = await self._session(request)
        streams = "text/event-stream" in request.headers.get("Accept", "")
        after = last_seen(request) if streams else 0  # first, so that a refused request starts nothing
        turn = await accept(session, body, received_ns)
        if streams:
            return await stream_turn(self._stream(request), session, turn, after, body.can_answer)
        if isinstance(turn, LiveTurn):
            await turn.require_stored_prompt(body.can_answer)
        return replies.TurnAccepted(session.id, turn.input_id)

    def _stream(self, request: web.Request) -> EventStream:
        return EventStream(request, self._daemon.keep_alives)

    async def _session(self, request: web.Request) -> LiveSession:
        await self._daemon.recovery.require()
        return await self._daemon.sessions.get(request.match_info["session_id"])
