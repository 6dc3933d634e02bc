"""`hotbed ttft`."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
import msgspec

from hotbed.errors import HotbedError
from hotbed.latency import page, sources, tables, text
from hotbed.latency.report import LatencyReport, build
from hotbed.latency.tally import LineTally
from hotbed.ui.terminal import inert

_REDRAW_S = 1.0
_EXIT_FAILED, _EXIT_UNDECIDED = 1, 3
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


@click.command()
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option(
    "--by",
    default="arm",
    metavar="KEY",
    help="Compare by a key such as model or build, or a setting of HB_AB.",
)
@click.option("--baseline", metavar="VALUE", help="The arm to hold the others against. Default: the first.")
@click.option("--since", metavar="AGE", help="Only the daemon's records of the last 30m, 2h, 7d, ...")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON, on one line.")
@click.option(
    "--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a page with charts."
)
@click.option("--follow", "-f", is_flag=True, help="Report again as turns arrive, until Ctrl-C.")
@click.option(
    "--gate", is_flag=True, help="Exit 1 if an arm is slower or fails more, 3 if it is too early to say."
)
@click.option(
    "--budget", type=click.FloatRange(min=0), metavar="MS", help="Exit 1 if p95 overhead is over this."
)
def ttft(
    file: str | None,
    by: str,
    baseline: str | None,
    since: str | None,
    as_json: bool,
    html: Path | None,
    follow: bool,
    gate: bool,
    budget: float | None,
) -> None:
    """Report where the time to first token goes. Reads FILE, stdin (-) or the daemon's records."""
    if file and since:
        raise click.UsageError("--since needs the daemon's records, since a [ttft] line has no date.")
    lines = (
        sources.from_file(file, follow=follow) if file else sources.from_records(_date(since), follow=follow)
    )
    tally = LineTally(by)

    def show() -> LatencyReport:
        report = build(tally, baseline)
        if html:
            html.write_text(page.render(report, tally), "utf-8", "replace")
        if follow and not as_json:
            click.clear()
        click.echo(msgspec.json.encode(report) if as_json else inert(text.render(report)))
        return report

    if follow:
        _follow(lines, tally, show)
    else:
        tally.read(lines)
    if not tally.turns and tally.binary:
        raise HotbedError("not_text", f"{file} is not UTF-8 text. Unpack or convert it first (zcat, iconv).")
    report = build(tally, baseline) if follow else show()
    if not report.turns:
        click.echo(f"No [ttft] lines in {'stdin' if file == '-' else file or 'the records'}.", err=True)
    objections = [*(_against_arms(report) if gate else ()), *_against_budget(report, budget)]
    for _, reason in objections:
        click.echo(inert(reason), err=True)
    sys.exit(min((code for code, _ in objections), default=0))


def _date(age: str | None) -> str:
    if age is None:
        return ""
    if not (match := re.fullmatch(r"([0-9]{1,5}) ?([smhd])", age.strip().lower())):
        raise click.UsageError(f"--since is {age!r}, but must be an age such as 90s, 30m, 2h or 7d.")
    return (datetime.now(UTC) - timedelta(seconds=int(match[1]) * _UNITS[match[2]])).isoformat()


def _follow(lines: Iterator[str], tally: LineTally, show: Callable[[], LatencyReport]) -> None:
    shown = None
    with contextlib.suppress(KeyboardInterrupt):
        for burst in sources.in_bursts(lines, _REDRAW_S):
            tally.read(burst)
            if shown != tally.turns:
                shown = show().turns
    if shown != tally.turns:
        show()


def _against_arms(report: LatencyReport) -> Iterator[tuple[int, str]]:
    if not report.comparisons:
        yield _EXIT_UNDECIDED, "Gate undecided: there are no two arms to compare."
    for comparison in report.comparisons:
        if comparison.verdict == "slower" or comparison.fails_more:
            yield _EXIT_FAILED, f"Gate failed: {tables.verdict(comparison)} {comparison.summary}"
        elif comparison.verdict == "not enough turns":
            yield _EXIT_UNDECIDED, f"Gate undecided: {tables.verdict(comparison)}"


def _against_budget(report: LatencyReport, budget: float | None) -> Iterator[tuple[int, str]]:
    if budget is None:
        return
    if (overhead := report.stages.get("overhead_ms")) is None:
        yield _EXIT_UNDECIDED, "Budget undecided: no turn was timed."
    elif not overhead.p95 <= budget:
        yield _EXIT_FAILED, f"Over budget: p95 overhead is {tables.figure(overhead.p95)} ms, not {budget:g}."
