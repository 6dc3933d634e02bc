"""The report as one HTML page, which runs no script and loads nothing."""

from collections.abc import Iterator
from html import escape
from importlib.resources import files

from hotbed.latency import charts, tables
from hotbed.latency.report import LatencyReport
from hotbed.latency.tally import LineTally, ranked

_HEAD = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><title>Time to first token</title>'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def render(report: LatencyReport, tally: LineTally) -> str:
    style = (files("hotbed.latency") / "page.css").read_text("utf-8")
    narrow = [tables.stage_table(report), *tables.difference_tables(report)]
    wide = [*tables.arm_tables(report), *tables.cost_tables(report), *tables.cause_tables(report)]
    parts = [
        f"{_HEAD}<style>{style}</style><main><h1>Time to first token</h1>",
        f'<p class="quiet">{escape(" ".join([tables.headline(report), *report.notes]))}</p>',
        *(
            f'<p class="verdict {c.verdict.replace(" ", "-")}">'
            f"<b>{escape(tables.verdict(c))}</b> {escape(c.summary)}</p>"
            for c in report.comparisons
        ),
        *_charts(report, tally),
        f'<div class="columns">{"".join(map(_table, narrow))}</div>',
        *map(_table, wide),
        "</main></html>\n",
    ]
    return "\n".join(parts)


def _charts(report: LatencyReport, tally: LineTally) -> Iterator[str]:
    arms = list(report.arms)
    if turns := [(sample, tally.group_of(sample)) for sample in tally.recent if "overhead" in sample.times]:
        keys = [(stage, stage) for stage in charts.STACKED if f"{stage}_ms" in report.stages]
        which = f"the last {len(turns)} turns" if report.turns > len(tally.recent) else "each turn"
        marks = "w: warm-up turn &ensp; ▲: bar cut off"
        strip = _legend([(charts.arm_class(arms, name), name) for name in arms], marks)
        yield _section(f"Our overhead in {which}, ms", _legend(keys) + charts.turn_bars(turns, arms) + strip)
    rows = {name: [tally.groups[name]] for name in arms} or {"all turns": list(tally.groups.values())}
    overheads = {name: ranked("overhead", groups, with_warm_ups=not arms) for name, groups in rows.items()}
    if overheads := {name: times for name, times in overheads.items() if times.size}:
        yield _section("How that overhead is spread, ms", charts.distributions(overheads, arms))


def _legend(keys: list[tuple[str, str]], remark: str = "") -> str:
    items = "".join(f'<span><i class="{kind}"></i>{escape(name)}</span>' for kind, name in keys)
    return f'<p class="legend">{items}<span class="quiet">{remark}</span></p>'


def _table(table: tables.Table) -> str:
    def row(cells: list[str], tag: str) -> str:
        inner = "".join(
            f'<{tag} class="{"words" if index in table.words else "figure"}">{escape(cell)}</{tag}>'
            for index, cell in enumerate(cells)
        )
        return f'<tr class="total">{inner}</tr>' if cells[0] in table.totals else f"<tr>{inner}</tr>"

    body = "".join(row(cells, "td") for cells in table.rows)
    return _section(table.title, f"<table>{row(table.head, 'th')}{body}</table>")


def _section(title: str, content: str) -> str:
    return f"<section><h2>{escape(title)}</h2>{content}</section>"
