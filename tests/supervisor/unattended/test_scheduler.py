"""The scheduler on a real database, with a clock that the test moves."""

import asyncio
import itertools
import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from hotbed import failpoints
from hotbed.errors import HotbedError
from supervisor.schedules.cron import Cron
from supervisor.schedules.scheduler import Scheduler
from supervisor.store.database import Database
from supervisor.store.schedule_table import Definition, ScheduleTable
from supervisor.store.tombstones import Tombstones

HOUR, DAY = 3600, 86400
# Each changes its offset in the night after that day: by an hour, by half of one, or at midnight.
CHANGES = [
    ("America/New_York", "2027-03-13"),
    ("America/New_York", "2027-11-06"),
    ("Europe/Berlin", "2027-03-27"),
    ("Europe/Berlin", "2027-10-30"),
    ("Australia/Lord_Howe", "2026-04-04"),
    ("Australia/Lord_Howe", "2026-10-03"),
    ("America/Santiago", "2026-04-04"),
    ("America/Santiago", "2026-09-05"),
]


def at(text, zone="UTC"):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp()


def times(expression, start, count):
    cron = Cron(expression, "America/New_York")
    found = itertools.islice(cron.times_after(datetime.fromisoformat(start).timestamp()), count)
    return [f"{cron.local(each):%d %H:%M %Z}" for each in found]


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-13T12:00-05:00", ["14 03:00 EDT", "15 02:30 EDT"]),
        ("*/20 2 * * *", "2027-03-13T12:00-05:00", ["14 03:00 EDT", "15 02:00 EDT"]),
        ("0 */2 * * *", "2027-03-14T01:00-05:00", ["14 03:00 EDT", "14 04:00 EDT"]),
        ("30 1 * * *", "2027-11-06T12:00-04:00", ["07 01:30 EDT", "08 01:30 EST"]),
        ("30 1 * * *", "2027-11-07T01:10-05:00", ["08 01:30 EST"]),
        ("*/30 1 * * *", "2027-11-06T12:00-04:00", ["07 01:00 EDT", "07 01:30 EDT", "08 01:00 EST"]),
        ("@hourly", "2027-11-07T00:30-04:00", ["07 01:00 EDT", "07 01:00 EST", "07 02:00 EST"]),
        (" 0\t9 * * Mon-Fri\r\n", "2027-01-01T12:00-05:00", ["04 09:00 EST"]),
    ],
)
def test_a_skipped_or_repeated_hour_gives_one_time(expression, start, expected):
    assert times(expression, start, len(expected)) == expected


@pytest.mark.parametrize(
    "expression", ["", "* * * * * *", "60 * * * *", "0 0 30 2 *", "0 0 * * 1#2/2", "@reboot"]
)
def test_a_bad_expression_is_refused_with_the_form_of_a_good_one(expression):
    with pytest.raises(HotbedError, match="minute, hour"):
        Cron(expression, "UTC")


@pytest.mark.parametrize("zone", ["", "Europe", "Mars/Olympus", "../passwd", "a\0b"])
def test_an_unknown_time_zone_is_refused(zone):
    with pytest.raises(HotbedError, match="no time zone"):
        Cron("@daily", zone)


class Crash(BaseException):
    pass


class Machine:
    """Holds the clock, and the sessions, which outlast a crash. A second submission of one changes nothing."""

    def __init__(self, folder, now):
        self.now, self.started, self.unfinished = now, {}, {}
        self.folder = str(folder)
        self.database = Database(str(folder / "db"), Tombstones(str(folder / "tombstones")))
        self.database._writer.execute("PRAGMA synchronous = OFF")
        self.restart()

    def restart(self):
        self.scheduler = Scheduler(ScheduleTable(self.database), self, self.folder, lambda: self.now)

    async def ready(self):
        pass

    async def submit(self, _, session_id):
        if session_id not in self.started:
            assert not self.unfinished, "two runs overlap"
            self.started[session_id] = self.now
            self.unfinished[session_id] = asyncio.get_running_loop().create_future()

    def ending(self, session_id):
        return self.unfinished.get(session_id)

    def under_way(self, _):
        return None

    async def end_runs(self):
        while self.unfinished:
            self.unfinished.popitem()[1].set_result(None)
        await asyncio.sleep(0)

    async def add(self, cron, zone="UTC"):
        await self.scheduler.add(Definition("job", cron, zone, "hello", "/", ""))

    async def look(self, now):
        """Returns how many runs that started."""
        self.now, before = now, len(self.started)
        await self.scheduler.start_due()
        return len(self.started) - before


def daily_times(zone, first_day, hour, minute):
    """Without the library: the first minute at which the wall clock shows that time or a later one."""
    for days in range(-1, 9):
        wanted = datetime.fromisoformat(first_day) + timedelta(days=days, hours=hour, minutes=minute)
        moment = at(wanted.isoformat(), zone) - 2 * HOUR
        while datetime.fromtimestamp(moment, ZoneInfo(zone)).replace(tzinfo=None) < wanted:
            moment += 60
        yield moment


def crash():
    failpoints.armed.clear()
    raise Crash


@pytest.mark.parametrize("seed", range(24))
def test_each_time_has_one_run_through_offset_changes_sleep_clock_changes_and_crashes(
    seed, tmp_path, monkeypatch
):
    monkeypatch.setattr(failpoints, "armed", {})
    chance, (zone, day) = random.Random(seed), CHANGES[seed % len(CHANGES)]
    hour, minute = chance.choice([23, 0, 1, 2, 2]), chance.choice([0, 15, 30, 45])

    async def scenario():
        machine = Machine(tmp_path, start := at(f"{day}T12:00", zone))
        await machine.add(f"{minute} {hour} * * *", zone)
        owed = [each for each in daily_times(zone, day, hour, minute) if each > start]
        while machine.now < start + 3 * DAY:
            steps = [
                chance.uniform(0, 2 * HOUR),
                owed[0] - machine.now,
                -chance.uniform(0, 2 * HOUR),
                1.5 * DAY,
            ]
            now = machine.now + chance.choices(steps, [20, 2, 6, 0.3])[0]
            if chance.random() < 0.5:
                await machine.end_runs()
            if chance.random() < 0.2:
                machine.restart()
            if chance.random() < 0.5:
                failpoints.armed[chance.choice(["schedules.run_stored", "schedules.run_submitted"])] = crash
            expected = len(machine.started)
            if owed[0] <= now and not machine.unfinished:
                expected, owed = expected + 1, [each for each in owed if each > now]
            try:
                await machine.look(now)
            except Crash:
                machine.restart()
                await machine.look(now)
            assert len(machine.started) == expected
        assert machine.started
        await machine.database.close()

    asyncio.run(scenario())


def test_a_clock_that_was_far_off_neither_stops_a_schedule_nor_repeats_a_run(tmp_path):
    async def scenario():
        machine = Machine(tmp_path, start := at("2027-01-01T00:30"))
        await machine.add("@hourly")
        started = []
        for hours in (1, 2, 24 * 3650, -5, 0, 1, 2, 3, 4):
            started.append(await machine.look(start + hours * HOUR))
            await machine.end_runs()
        # The leap ahead took the run of 03:00 early.
        assert started == [1, 1, 1, 0, 1, 0, 0, 0, 1]
        await machine.database.close()

    asyncio.run(scenario())


def test_times_that_pass_during_a_pause_get_no_run(tmp_path):
    async def scenario():
        machine = Machine(tmp_path, start := at("2027-01-01T00:30"))
        await machine.add("@hourly")
        await machine.scheduler.set_paused("job", True)
        assert not await machine.look(start + DAY)
        await machine.scheduler.set_paused("job", False)
        assert [await machine.look(start + DAY + delay) for delay in (0, HOUR)] == [0, 1]
        await machine.database.close()

    asyncio.run(scenario())


def test_a_home_at_another_path_runs_nothing_until_its_schedule_is_resumed(tmp_path):
    async def scenario():
        machine = Machine(tmp_path, start := at("2027-01-01T00:30"))
        await machine.add("@hourly")
        machine.folder = str(tmp_path / "restored")
        await machine.database.write(("UPDATE schedules SET from_backup = 1", ()))
        machine.restart()
        assert machine.scheduler.is_paused(machine.scheduler.get("job")[1])
        assert not await machine.look(start + DAY)
        await machine.scheduler.run_now("job")
        await machine.end_runs()
        assert not await machine.look(start + 2 * DAY)
        await machine.scheduler.set_paused("job", False)
        assert [await machine.look(start + 2 * DAY + delay) for delay in (0, HOUR)] == [0, 1]
        await machine.database.close()

    asyncio.run(scenario())
