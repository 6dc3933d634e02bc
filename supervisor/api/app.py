"""The routes, and what every request passes through."""

from collections.abc import Callable

from aiohttp import web

from hotbed.errors import HotbedError
from hotbed.processes.programs import build_id
from hotbed.protocol import api
from supervisor.api.replies import Handler, explain, read_body, reply
from supervisor.api.session_routes import SessionRoutes
from supervisor.api.tcp import Admit
from supervisor.api.telemetry_routes import TelemetryRoutes
from supervisor.api.turn_routes import TurnRoutes
from supervisor.telemetry.status import Status
from supervisor.turns.services import Services


def build_app(
    services: Services, status: Status, stop: Callable[[bool], None], admit: Admit
) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            admit(request)
            return await handler(request)
        except Exception as error:
            return explain(request, error)

    async def health(_: web.Request) -> web.Response:
        if services.queue.stopped:
            raise HotbedError("shutting_down", "The daemon is shutting down.")
        if not services.pool.warm:
            raise HotbedError("not_ready", "The daemon is up, but no runner is waiting yet.")
        return reply({"status": "ok", "build": build_id()})

    async def show_status(_: web.Request) -> web.Response:
        return reply(status.document())

    async def shutdown(request: web.Request) -> web.Response:
        body = await read_body(request, api.Shutdown)
        document = status.document()
        stop(body.force)
        return reply(document, 202)

    sessions, turns, one = SessionRoutes(services), TurnRoutes(services), "/v1/sessions/{session_id}"
    telemetry = TelemetryRoutes(services, status)
    app = web.Application(middlewares=[guard], client_max_size=api.BODY_LIMIT + 1)
    app.add_routes(
        [
            web.post(f"{one}/turns", turns.submit),
            web.get(f"{one}/turns/{{input_id}}/events", turns.turn_events, allow_head=False),
            web.get(f"{one}/events", turns.session_events, allow_head=False),
            web.post(f"{one}/cancel", turns.cancel),
            web.post(f"{one}/compact", turns.compact),
            web.post(f"{one}/steer", turns.steer),
            web.post(f"{one}/permissions/{{request_id}}", turns.decide),
            web.post(f"{one}/prewarm", sessions.prewarm),
            web.post(f"{one}/fork", sessions.fork),
            web.post(f"{one}/verify", sessions.verify),
            web.get(f"{one}/history", sessions.history),
            web.get(one, sessions.show),
            web.delete(one, sessions.remove),
            web.post("/v1/sessions", sessions.create),
            web.get("/v1/sessions", sessions.list),
            web.post("/v1/trust", sessions.trust),
            web.get("/v1/status", show_status),
            web.get("/v1/ttft", telemetry.ttft),
            web.get("/metrics", telemetry.metrics),
            web.post("/v1/shutdown", shutdown),
            web.get("/healthz", health),
        ]
    )
    return app
