"""Keeps the schedules, and has each run once when its time has come.

A run is stored, with its session's id, in the same write that moves the schedule on. It is then submitted, which can
be repeated without harm. So a crash at any moment neither loses a run nor doubles it.
"""

import asyncio
import contextlib
import os
import sqlite3
import time
import weakref
from collections.abc import Callable
from typing import Protocol

import structlog

from hotbed.errors import HotbedError
from hotbed.failpoints import failpoint
from hotbed.protocol.events import now
from supervisor.schedules.cron import Cron
from supervisor.store.schedule_table import Definition, ScheduleProgress, ScheduleTable, StoredRun

log = structlog.get_logger()
MOST_SCHEDULES, MOST_FOR_A_TOKEN = 1000, 100
_LOOK_EVERY_S = 15.0  # timers stand still while the machine sleeps, and do not follow the clock
_CORRECTION_S = 3 * 3600  # a clock that goes back by more was wrong before, so nothing waits for it
_SERVED_KEPT = 100


class Runs(Protocol):
    async def ready(self) -> None:
        """Returns once the last daemon's turns are known. Raises HotbedError."""

    async def submit(self, definition: Definition, session_id: str) -> None:
        """Returns once that session has the run's turn on disk, new or not. Raises HotbedError to be tried again."""

    def ending(self, session_id: str) -> asyncio.Future[None] | None:
        """None unless the run in that session is under way."""

    def under_way(self, definition: Definition) -> StoredRun | None:
        """A run that a schedule of that name and folder has started, even one that has been removed since."""


class Scheduler:
    """Its public methods may raise HotbedError or sqlite3.Error. Shield those that write from cancellation."""

    def __init__(
        self, table: ScheduleTable, runs: Runs, home: str, clock: Callable[[], float] = time.time
    ) -> None:
        self._table, self._runs, self._clock = table, runs, clock
        self._home = os.path.realpath(home)
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._awaited: set[str] = set()  # sessions whose runs hold the next ones up
        self._changed = asyncio.Event()

    def names(self) -> list[str]:
        return list(self._table.tokens_by_name())

    def get(self, name: str) -> tuple[Definition, ScheduleProgress]:
        definition, progress = self._table.definition(name), self._table.progress(name)
        if definition is None or progress is None:
            raise no_such_schedule(name)
        return definition, progress

    def is_paused(self, progress: ScheduleProgress) -> bool:
        return progress.paused or progress.home != self._home

    async def add(self, definition: Definition) -> None:
        progress = ScheduleProgress(self._home, 0, None)
        _move_past(self._clock(), definition, progress)
        if progress.due_at is None:
            raise HotbedError("bad_request", f"{definition.cron!r} names a time that never comes.")
        await self._runs.ready()
        async with self._lock(definition.name):
            _require_room(definition, self._table.tokens_by_name())
            # Removing a schedule and adding it again is the way to change it.
            progress.last_run = self._runs.under_way(definition)
            await self._table.insert(definition, progress)
        self._changed.set()

    async def remove(self, name: str) -> None:
        async with self._lock(name):
            await self._table.delete(name)

    async def set_paused(self, name: str, paused: bool) -> None:
        """Times that pass during a pause get no run."""
        async with self._lock(name):
            definition, progress = self.get(name)
            if paused != self.is_paused(progress):
                progress.paused, progress.home = paused, self._home
                await self._skip_missed(definition, progress)
        self._changed.set()

    async def run_now(self, name: str) -> StoredRun:
        """Beside its times, which stay as they are."""
        await self._runs.ready()
        async with self._lock(name):
            definition, progress = self.get(name)
            if progress.from_backup or progress.home != self._home:
                await self._skip_missed(definition, progress)
            if (last := progress.last_run) and self._is_under_way(last):
                raise HotbedError(
                    "schedule_busy",
                    f"Its last run has not ended. `hotbed inbox cancel {last.session_id}` ends it.",
                )
            try:
                return await self._start(definition, progress)
            except HotbedError as error:
                raise HotbedError(
                    error.type, f"{error.message} The run is stored, and starts once it can."
                ) from None

    async def keep_time(self) -> None:
        """Until it is cancelled. With no schedule, it does not wake."""
        while True:
            self._changed.clear()
            wait_s: float | None = _LOOK_EVERY_S
            try:
                wait_s = await self.start_due()
            except (HotbedError, sqlite3.Error) as error:
                log.warning("schedules_not_read", error=str(error))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), wait_s)

    async def start_due(self) -> float | None:
        """Returns how soon to look again."""
        if not (names := self.names()):
            return None
        await self._runs.ready()
        soonest = self._clock() + _LOOK_EVERY_S
        for name in names:
            try:
                due_at = await asyncio.shield(self._advance(name))
                soonest = min(soonest, due_at or soonest)
            except (HotbedError, sqlite3.Error) as error:
                log.warning("schedule_postponed", schedule=name, error=str(error))
            except Exception:  # the other schedules must go on
                log.exception("schedule_crashed", schedule=name)
        return min(max(0.0, soonest - self._clock()), _LOOK_EVERY_S)

    async def _advance(self, name: str) -> float | None:
        """Returns the time that it waits for."""
        async with self._lock(name):
            progress = self._table.progress(name)
            if progress is None or progress.home != self._home:
                return None
            if progress.from_backup:  # whatever it seems to owe may have run since
                await self._skip_missed(self.get(name)[0], progress)
            if progress.last_run and not progress.last_run.is_submitted:
                await self._submit(self.get(name)[0], progress)
            if self._clock() < progress.checked_at - _CORRECTION_S:
                progress.checked_at = self._clock()
                await self._skip_missed(self.get(name)[0], progress)
            if progress.due_at is None or self._clock() < progress.due_at:
                return progress.due_at
            if progress.last_run and self._is_under_way(progress.last_run):
                return None
            definition = self.get(name)[0]
            progress.served = [*progress.served, progress.due_at][-_SERVED_KEPT:]
            _move_past(max(self._clock(), progress.due_at), definition, progress)
            await self._start(definition, progress)
            return progress.due_at

    async def _start(self, definition: Definition, progress: ScheduleProgress) -> StoredRun:
        local = Cron(definition.cron, definition.time_zone).local(self._clock())
        progress.last_run = StoredRun(f"{definition.name}-{local:%Y%m%d-%H%M}-{os.urandom(3).hex()}", now())
        await self._table.save(definition.name, progress)
        failpoint("schedules.run_stored")
        await self._submit(definition, progress)
        return progress.last_run

    async def _submit(self, definition: Definition, progress: ScheduleProgress) -> None:
        assert progress.last_run is not None
        await self._runs.submit(definition, progress.last_run.session_id)
        failpoint("schedules.run_submitted")
        progress.last_run.is_submitted = True
        await self._table.save(definition.name, progress)
        log.info("schedule_ran", schedule=definition.name, session_id=progress.last_run.session_id)

    async def _skip_missed(self, definition: Definition, progress: ScheduleProgress) -> None:
        if progress.last_run:
            progress.last_run.is_submitted = True
        _move_past(max(self._clock(), progress.checked_at), definition, progress)
        await self._table.save(definition.name, progress)

    def _is_under_way(self, run: StoredRun) -> bool:
        """If so, its end has the schedules looked at again."""
        if run.session_id in self._awaited or not run.is_submitted:
            return True
        if (ending := self._runs.ending(run.session_id)) is None:
            return False
        self._awaited.add(run.session_id)
        ending.add_done_callback(lambda _: self._on_ended(run.session_id))
        return True

    def _on_ended(self, session_id: str) -> None:
        self._awaited.discard(session_id)
        self._changed.set()

    def _lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())


def no_such_schedule(name: str) -> HotbedError:
    return HotbedError("schedule_not_found", f"There is no schedule {name!r}. See `hotbed schedule list`.")


def _move_past(moment: float, definition: Definition, progress: ScheduleProgress) -> None:
    times = Cron(definition.cron, definition.time_zone).times_after(moment)
    unserved = (each for each in times if each not in progress.served)
    progress.checked_at, progress.due_at = moment, None if progress.paused else next(unserved, None)


def _require_room(new: Definition, tokens_by_name: dict[str, str | None]) -> None:
    if new.name in tokens_by_name:
        raise HotbedError("schedule_exists", f"There is already a schedule {new.name!r}.")
    if len(tokens_by_name) >= MOST_SCHEDULES:
        raise HotbedError("bad_request", f"A daemon keeps at most {MOST_SCHEDULES} schedules.")
    if new.token and list(tokens_by_name.values()).count(new.token) >= MOST_FOR_A_TOKEN:
        raise HotbedError("bad_request", f"A token has at most {MOST_FOR_A_TOKEN} schedules.")
