"""The report as headed tables of words and figures, which the terminal and the page both show."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hotbed.latency.causes import LABELS
from hotbed.latency.comparison import RISK, Comparison
from hotbed.latency.report import Arm, LatencyReport, Spread

_NAMES = {"overhead_ms": "our overhead", "model_ttft_ms": "the model", "total_ttft_ms": "total"}
_SKIPPED = {"other": "of other logging", "malformed": "cut or garbled", "too_long": "too long"}


class Table(NamedTuple):
    title: str
    head: list[str]
    rows: list[list[str]]
    words: tuple[int, ...] = (0,)  # the columns that are not figures
    totals: tuple[str, ...] = tuple(_NAMES.values())  # the rows that sum up


def figure(ms: float, sign: str = "") -> str:
    return f"{ms:{sign}z,.{2 if abs(ms) < 10 else 1 if abs(ms) < 100 else 0}f}"


def headline(report: LatencyReport) -> str:
    counts = {"failed": report.failed, "warm-up": report.warm_up_turns}
    if report.arms:
        counts["in no arm"] = report.turns_in_no_arm
    parts = [f"{report.turns:,} turn{'s' * (report.turns != 1)}"]
    parts += [f"{count:,} {what}" for what, count in counts.items() if count]
    skipped = [f"{count:,} {_SKIPPED[why]}" for why, count in report.skipped_by_reason.items() if count]
    return ", ".join(parts) + "." + (f" Lines skipped: {', '.join(skipped)}." if skipped else "")


def verdict(comparison: Comparison) -> str:
    return f"{comparison.arm} against {comparison.baseline}: {comparison.verdict}."


def stage_table(report: LatencyReport) -> Table:
    rows = [[_name(stage), *_figures(spread)] for stage, spread in report.stages.items()]
    return Table("Time to first token, ms", ["stage", "p50", "p95", "max"], rows)


def arm_tables(report: LatencyReport) -> Iterator[Table]:
    if report.arms:
        rows = [
            [
                name,
                f"{arm.turns:,}",
                f"{arm.failed:,}",
                *_figures(arm.stages.get("overhead_ms")),
                _figures(arm.stages.get("model_ttft_ms"))[0],
            ]
            for name, arm in report.arms.items()
        ]
        head = [report.by, "turns", "failed", "overhead p50", "p95", "max", "model p50"]
        yield Table("Arms: ms, leaving out warm-up turns", head, rows, totals=())


def cost_tables(report: LatencyReport) -> Iterator[Table]:
    if report.costs.turns_with_cost or report.costs.cache_hit is not None:
        groups: Mapping[str, Arm | LatencyReport] = report.arms or {"all turns": report}
        rows = [
            [
                name,
                *_figures(group.stages.get("total_ttft_ms"))[:2],
                "n/a" if group.costs.cache_hit is None else f"{group.costs.cache_hit:.0%}",
                "n/a" if group.costs.mean_cost_usd is None else f"${group.costs.mean_cost_usd:,.4f}",
                f"{group.costs.turns_with_cost:,} of {group.turns:,}",
            ]
            for name, group in groups.items()
        ]
        head = [
            report.by if report.arms else "",
            "total p50",
            "p95",
            "cache hit",
            "mean cost",
            "turns with a cost",
        ]
        yield Table("First token in ms, prompt cache and cost", head, rows, totals=())


def difference_tables(report: LatencyReport) -> Iterator[Table]:
    for comparison in (comparison for comparison in report.comparisons if comparison.stages):
        rows = [
            [_name(stage), figure(d.difference, "+"), f"{figure(d.low, '+')} to {figure(d.high, '+')}"]
            for stage, d in comparison.stages.items()
        ]
        head = ["stage", "difference", f"{1 - RISK:.0%} interval"]
        yield Table(f"{comparison.arm} minus {comparison.baseline}, ms", head, rows)


def cause_tables(report: LatencyReport) -> Iterator[Table]:
    if report.outliers:
        rows = [
            [
                f"{o.turn:,}",
                o.input or o.session,
                _name(o.stage),
                figure(o.ms),
                figure(o.usual_ms),
                f"{LABELS[o.cause]}: {o.detail}"
                + (" (warm-up)" if o.warm_up and o.cause != "warm_up" else ""),
            ]
            for o in report.outliers
        ]
        total = max(len(rows), sum(report.outlier_counts.values()))
        title = f"Outliers: the worst {len(rows)} of {total:,}" if total > len(rows) else "Outliers"
        yield Table(title, ["turn", "id", "slow in", "ms", "usual", "likely cause"], rows, (1, 2, 5), ())
    if report.signs:
        rows = [[LABELS[s], f"{count:,}", f"{count / report.turns:.0%}"] for s, count in report.signs.items()]
        yield Table("Seen in any turn, slow or not", ["sign", "turns", "share"], rows)


def _name(stage: str) -> str:
    return _NAMES.get(stage) or stage.removesuffix("_ms")


def _figures(spread: Spread | None) -> list[str]:
    return [figure(ms) for ms in (spread.p50, spread.p95, spread.max)] if spread else ["n/a"] * 3
