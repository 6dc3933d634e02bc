"""`hotbed usage`."""

import json
import re
from datetime import UTC, date, datetime, timedelta
from typing import get_args

import click

from hotbed.client.blocking import Client
from hotbed.client.replies import read_reply
from hotbed.latency.tables import Table
from hotbed.latency.text import aligned
from hotbed.protocol.events import ModelCounts
from hotbed.protocol.usage import Grouping, UsageReport
from hotbed.ui.costs import shown_cost
from hotbed.ui.terminal import one_line

_FIGURES = ["requests", "input", "cached", "output", "cost"]
_INCOMPLETE = "A cost with + or n/a lacks requests whose price is not known, or whose reply was cut short."


def _day(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    if given is None:
        return None
    if days := re.fullmatch(r"([1-9][0-9]{0,4})d", given):
        return str(datetime.now(UTC).date() - timedelta(days=int(days[1]) - 1))
    try:
        return str(date.fromisoformat(given))
    except ValueError:
        raise click.BadParameter(
            f"{given!r} is neither a day, as in 2026-12-31, nor days, as in 7d."
        ) from None


@click.command()
@click.option("--by", type=click.Choice(get_args(Grouping)), default="day", show_default=True)
@click.option("--since", metavar="DAY", callback=_day, help="The first day in UTC, or 7d for the last seven.")
@click.option("--until", metavar="DAY", callback=_day, help="The last day.")
@click.option("--folder", metavar="DIR", help="Only the sessions in and below this folder.")
@click.option("--session", "session_id", metavar="ID", help="Only this session.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=50, show_default=True, help="Rows.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON, on one line.")
def usage(
    by: Grouping,
    since: str | None,
    until: str | None,
    folder: str | None,
    session_id: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """Report tokens and dollars by day, model, session, folder or agent."""
    document = Client().usage(
        by, since=since, until=until, workspace=folder, session_id=session_id, limit=limit
    )
    click.echo(json.dumps(document) if as_json else _as_text(read_reply(document, UsageReport)))


def _as_text(report: UsageReport) -> str:
    if not report.groups:
        return "No usage was found."
    rows = [
        [one_line(group.key or "(none)", 200), *_figures(group.usage), one_line(group.title or "", 50)]
        for group in report.groups
    ]
    head = [report.by, *_FIGURES, "title" if report.by == "session" else ""]
    rows.append(["total", *_figures(report.total), ""])
    lines = [aligned(Table(f"Usage by {report.by}", head, rows, words=(0, len(head) - 1), totals=()))]
    if report.omitted:
        lines.append(f"The total includes {report.omitted:,} more, which a higher --limit shows.")
    if report.total["cost_usd"] is None:
        lines.append(_INCOMPLETE)
    return "\n".join(lines)


def _figures(used: ModelCounts) -> list[str]:
    given = used["input_tokens"]
    cached = f"{used['cache_read'] / given:.0%}" if given else ""
    return [
        f"{used['requests']:,}",
        f"{given:,}",
        cached,
        f"{used['output_tokens']:,}",
        shown_cost(used) or "n/a",
    ]
