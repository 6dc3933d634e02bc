"""The charges in the database. A trigger sums them by session, day and model, which is what reports read."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec.structs import astuple

from hotbed.protocol.records import Charge
from hotbed.protocol.usage import Tally

SUMS = ", ".join(f"sum({name})" for name in Tally.__struct_fields__)
_COLUMNS = ("session_id", "input_id", "id", "day", "model", "agent", *Tally.__struct_fields__)
_INSERT = f"INSERT OR IGNORE INTO charges ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
_IS_SAVED = "SELECT 1 FROM charges WHERE session_id = ? AND input_id = ? AND id = ?"


def save_charge(charge: Charge) -> tuple[str, tuple[Any, ...]]:
    """Saving it again changes nothing."""
    names = charge.owner, charge.input_id, charge.id, charge.at[:10], charge.model, charge.agent
    return _INSERT, (*names, *astuple(Tally.of(charge)))


def charge_older_turns(session_id: str) -> tuple[str, tuple[Any, ...]]:
    """For a session whose row and turns are saved."""
    return "INSERT OR IGNORE INTO charges SELECT * FROM older_charges WHERE session_id = ?", (session_id,)


def tallies_by_model(
    connection: sqlite3.Connection, session_id: str, input_id: str | None, recent: Iterable[Charge]
) -> dict[str, Tally]:
    """Of a session, or of one of its turns. The `recent` charges may have been saved meanwhile, or not."""
    source, values = "daily_usage WHERE session_id = ?", [session_id]
    if input_id is not None:
        source, values = "charges WHERE session_id = ? AND input_id = ?", [session_id, input_id]
    tallies = defaultdict[str, Tally](Tally)
    with connection:
        connection.execute("BEGIN")  # so that each charge is seen either in the sums or apart from them
        for model, *sums in connection.execute(f"SELECT model, {SUMS} FROM {source} GROUP BY model", values):
            tallies[model] = Tally(*sums)
        for charge in recent:
            is_wanted = charge.owner == session_id and input_id in (None, charge.input_id)
            key = charge.owner, charge.input_id, charge.id
            if is_wanted and not connection.execute(_IS_SAVED, key).fetchone():
                tallies[charge.model] += Tally.of(charge)
    return dict(tallies)
