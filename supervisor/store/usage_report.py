"""The usage report, from the daily sums. Blocking, on a connection of its own."""

from hotbed.protocol.ttft_records import read_only
from hotbed.protocol.usage import Grouping, Tally, UsageGroup, UsageQuery, UsageReport
from supervisor.store.charges import SUMS
from supervisor.store.session_filter import SessionFilter

_KEYS: dict[Grouping, str] = {
    "day": "day",
    "model": "daily_usage.model",
    "session": "daily_usage.session_id",
    "folder": "workspace",
    "agent": "agent",
}
_TOTALS = ", ".join(f"sum(sum({name})) OVER ()" for name in Tally.__struct_fields__)
_DEAREST = "sum(known_cost_usd) DESC, sum(input_tokens) DESC, 1"


def read_report(database: str, query: UsageQuery, filters: list[SessionFilter]) -> UsageReport:
    conditions = [each.condition() for each in filters]
    for condition, value in (
        ("day >= ?", query.since),
        ("day <= ?", query.until),
        ("sessions.session_id = ?", query.session_id),
    ):
        if value is not None:
            conditions.append((condition, [str(value)]))
    rows = read_only(
        database,
        f"SELECT {_KEYS[query.by]}, title, count(*) OVER (), {SUMS}, {_TOTALS} "
        "FROM daily_usage JOIN sessions ON sessions.session_id = daily_usage.session_id "
        f"WHERE {' AND '.join(condition for condition, _ in conditions)} "
        f"GROUP BY 1 ORDER BY {'day DESC' if query.by == 'day' else _DEAREST} LIMIT ?",
        *(value for _, values in conditions for value in values),
        query.limit,
    )
    if not rows:
        return UsageReport(query.by, [], 0, Tally().counts())
    width = len(Tally.__struct_fields__)
    groups = [
        UsageGroup(key, Tally(*sums[:width]).counts(), title if query.by == "session" else None)
        for key, title, _, *sums in rows
    ]
    return UsageReport(query.by, groups, rows[0][2] - len(groups), Tally(*rows[0][-width:]).counts())
