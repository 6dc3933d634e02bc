"""The daemon itself: its health, status, metrics and timings, the doctor, a reload and a shutdown."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from hotbed.errors import HotbedError
from hotbed.processes.programs import build_id
from hotbed.protocol import api, replies, ttft_records
from hotbed.protocol.doctor import DoctorReport, Examine
from hotbed.protocol.status import DaemonStatus
from hotbed.settings.experiment import Experiment
from supervisor.api.replies import error_reply, read_body, read_query
from supervisor.api.route import Route, get, post
from supervisor.api.session_routes import existing_folder
from supervisor.doctor.examination import Doctor
from supervisor.state import DaemonState
from supervisor.status import StatusReporter, require_health
from supervisor.telemetry import memory


class DaemonRoutes:
    def __init__(
        self,
        daemon: DaemonState,
        status: StatusReporter,
        doctor: Doctor,
        stop: Callable[[bool], None],
        restart: Callable[[bool], Awaitable[None]],
        reload: Callable[[], list[str]],
    ) -> None:
        self._daemon, self._status, self._doctor = daemon, status, doctor
        self._stop, self._restart, self._reload = stop, restart, reload

    def table(self) -> list[Route]:
        return [
            get("/v1/status", self.status, "Show the daemon's counters"),
            get("/v1/ttft", self.ttft, "Read stored timings", query=api.TtftQuery),
            get("/metrics", self.metrics, "Scrape metrics", scope="metrics", media_type="text/plain"),
            post("/v1/doctor", self.examine, "Check the set-up", body=Examine),
            post("/v1/reload", self.reload, "Read the config and keys again"),
            post("/v1/shutdown", self.shutdown, "Stop the daemon", body=api.Shutdown, status=202),
            post("/v1/restart", self.restart, "Restart the daemon", body=api.Shutdown, status=202),
            get("/healthz", self.health, "Whether a turn would start at once", scope="any"),
        ]

    async def health(self, _: web.Request) -> replies.Healthy | web.Response:
        try:
            await require_health(self._daemon)
        except HotbedError as error:
            return error_reply(error, 503)
        return replies.Healthy("ok", build_id())

    async def status(self, _: web.Request) -> DaemonStatus:
        return self._status.document()

    async def shutdown(self, request: web.Request) -> DaemonStatus:
        body = await read_body(request, api.Shutdown)
        document = self._status.document()
        self._stop(body.force)
        return document

    async def restart(self, request: web.Request) -> DaemonStatus:
        await self._restart((await read_body(request, api.Shutdown)).force)
        return self._status.document()

    async def reload(self, _: web.Request) -> replies.Reloaded:
        return replies.Reloaded(self._reload())

    async def examine(self, request: web.Request) -> DoctorReport:
        body = await read_body(request, Examine)
        return await self._doctor.examine(existing_folder(body.workspace), body)

    async def metrics(self, _: web.Request) -> web.Response:
        # A daemon that nobody scrapes never pays for the library, and turns go on while it loads.
        await asyncio.to_thread(importlib.import_module, "supervisor.telemetry.metrics")
        from supervisor.telemetry.metrics import CONTENT_TYPE, exposition

        footprint = await asyncio.to_thread(memory.measure, self._daemon.pool.roles())
        totals = self._daemon.recorder.totals
        totals.start_at_zero(Experiment(self._daemon.settings).labels())
        body = exposition(totals, msgspec.to_builtins(self._status.document()), footprint)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def ttft(self, request: web.Request) -> ttft_records.TtftPage:
        query, database = read_query(request, api.TtftQuery), self._daemon.database.path
        return await asyncio.to_thread(ttft_records.read_page, database, query.after, query.since)
