"""What a limit on cost adds to the first token, and how long the usage report takes."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from statistics import median
from typing import get_args

import msgspec

from hotbed.protocol.records import Charge, Usage
from hotbed.protocol.usage import Grouping, UsageReport
from scripts.bench.agent import Stopwatch
from scripts.bench.daemon import Daemon
from scripts.bench.errors import require
from scripts.bench.rig import Rig, started
from scripts.bench.sampling import alternate, first_text
from scripts.bench.scoreboard import Line, Row, figure, within
from supervisor.store.charges import save_charge
from supervisor.store.database import save_session
from supervisor.store.rows import SessionRow

_TURNS = 100_000
_REPORT_MS = 500


def limit_and_report(rig: Rig) -> Iterator[Line]:
    plain, limited = rig.hotbed(), rig.hotbed(HB_MAX_COST_USD="1000")
    config = Path(limited.home.config_file)
    config.parent.mkdir(mode=0o700, exist_ok=True)
    config.write_text("providers.scripted.prices = { input = 3, output = 15 }")
    base, ours = alternate(rig.turns, first_text(started(plain)), first_text(started(limited)))
    yield within("First token with prices and a limit, p50", median(ours), "neither", median(base), times=1.1)

    _add_turns(plain)
    for by in get_args(Grouping):
        stopwatch = Stopwatch()
        reply = plain.get(f"/v1/usage?by={by}")
        took = stopwatch.ms()
        require(msgspec.json.decode(reply, type=UsageReport).total["requests"] > _TURNS, "turns are missing")
        yield Row(
            f"Usage of {_TURNS:,} turns by {by}",
            figure(took),
            "",
            "",
            f"under {_REPORT_MS} ms",
            took < _REPORT_MS,
        )
    yield "those turns are written straight to the database, each in a session of its own, which is the slowest case"


def _add_turns(daemon: Daemon) -> None:
    with closing(sqlite3.connect(daemon.home.database)) as database, database:
        for number in range(_TURNS):
            name, day = os.urandom(8).hex(), str(date(2026, 1, 1) + timedelta(days=number % 365))
            database.execute(*save_session(SessionRow(name, f"/work/{number % 50}", day, title="A title")))
            charge = Charge(name, name, name, day, f"scripted/{number % 5}", Usage(20_000, 500), 0.07)
            database.execute(*save_charge(charge))
