"""Adding, listing, running, pausing and removing schedules."""

import asyncio

from aiohttp import web
from msgspec.structs import asdict

from hotbed.content.text import well_formed
from hotbed.errors import HotbedError
from hotbed.protocol.schedules import (
    AddedSchedule,
    ChangeSchedule,
    NewSchedule,
    ScheduleInfo,
    ScheduleList,
    ScheduleRun,
)
from supervisor.api.grant import grant_of
from supervisor.api.replies import read_body
from supervisor.api.route import Route, delete, get, patch, post
from supervisor.api.session_routes import existing_folder
from supervisor.schedules.checks import check_run, definition_of
from supervisor.schedules.cron import Cron
from supervisor.schedules.runs import SessionRuns
from supervisor.schedules.scheduler import Scheduler, no_such_schedule
from supervisor.state import DaemonState
from supervisor.store.schedule_table import Definition

_NOT_SHOWN = ("env", "address_digests")

_SCHEDULE = "/v1/schedules/{name}"


class ScheduleRoutes:
    def __init__(self, daemon: DaemonState, scheduler: Scheduler) -> None:
        self._daemon, self._scheduler, self._runs = daemon, scheduler, SessionRuns(daemon)

    def table(self) -> list[Route]:
        return [
            get("/v1/schedules", self.listing, "List schedules", scope="read"),
            post("/v1/schedules", self.add, "Add a schedule", scope="run", body=NewSchedule, status=201),
            get(_SCHEDULE, self.show, "Show a schedule", scope="read"),
            patch(_SCHEDULE, self.change, "Pause or resume a schedule", scope="run", body=ChangeSchedule),
            delete(_SCHEDULE, self.remove, "Remove a schedule", scope="run"),
            post(f"{_SCHEDULE}/run", self.run, "Run a schedule now", scope="run", status=202),
        ]

    async def listing(self, request: web.Request) -> ScheduleList:
        sees, scheduler = grant_of(request).sees, self._scheduler
        visible = (name for name in scheduler.names() if sees(scheduler.get(name)[0].workspace))
        return ScheduleList(list(map(self._described, visible)))

    async def add(self, request: web.Request) -> AddedSchedule:
        body, token = await read_body(request, NewSchedule), grant_of(request).token.name or None
        definition = definition_of(self._daemon, body, existing_folder(body.workspace), token)
        warnings = await check_run(self._daemon, definition, body.env)
        await asyncio.shield(self._scheduler.add(definition))
        return AddedSchedule(**asdict(self._described(definition.name)), warnings=warnings)

    async def show(self, request: web.Request) -> ScheduleInfo:
        return self._described(self._visible(request).name)

    async def change(self, request: web.Request) -> ScheduleInfo:
        body, name = await read_body(request, ChangeSchedule), self._own(request)
        await asyncio.shield(self._scheduler.set_paused(name, body.paused))
        return self._described(name)

    async def remove(self, request: web.Request) -> ScheduleInfo:
        removed = self._described(self._own(request))
        await asyncio.shield(self._scheduler.remove(removed.name))
        return removed

    async def run(self, request: web.Request) -> ScheduleRun:
        return self._runs.described(await asyncio.shield(self._scheduler.run_now(self._own(request))))

    def _visible(self, request: web.Request) -> Definition:
        name = well_formed(request.match_info["name"])
        definition = self._scheduler.get(name)[0]
        if not grant_of(request).sees(definition.workspace):
            raise no_such_schedule(name)
        return definition

    def _own(self, request: web.Request) -> str:
        """Another's schedule may do more than this token."""
        definition, grant = self._visible(request), grant_of(request)
        if not grant.has("admin") and definition.token != grant.token.name:
            raise HotbedError("forbidden", "This token may run and change only the schedules that it added.")
        return definition.name

    def _described(self, name: str) -> ScheduleInfo:
        definition, progress = self._scheduler.get(name)
        paused, due_at = self._scheduler.is_paused(progress), progress.due_at
        cron = Cron(definition.cron, definition.time_zone)
        return ScheduleInfo(
            **{field: value for field, value in asdict(definition).items() if field not in _NOT_SHOWN},
            paused=paused,
            next_run_at=None if paused or due_at is None else cron.local(due_at).isoformat(),
            last_run=self._runs.described(progress.last_run) if progress.last_run else None,
        )
