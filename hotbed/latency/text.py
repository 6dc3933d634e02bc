"""The report for a terminal."""

from hotbed.latency import tables
from hotbed.latency.report import LatencyReport


def render(report: LatencyReport) -> str:
    shown = [
        tables.stage_table(report),
        *tables.arm_tables(report),
        *tables.cost_tables(report),
        *tables.difference_tables(report),
    ]
    return "\n\n".join(
        [
            "\n".join([tables.headline(report), *report.notes]),
            *(aligned(table) for table in shown if table.rows),
            *(f"{tables.verdict(comparison)}\n{comparison.summary}" for comparison in report.comparisons),
            *map(aligned, tables.cause_tables(report)),
        ]
    )


def aligned(table: tables.Table) -> str:
    has_parts = any(row[0] in table.totals for row in table.rows)
    rows = [table.head] + [
        ["  " + row[0], *row[1:]] if has_parts and row[0] not in table.totals else row for row in table.rows
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def line(row: list[str]) -> str:
        cells = (c.ljust(widths[i]) if i in table.words else c.rjust(widths[i]) for i, c in enumerate(row))
        return "  " + "   ".join(cells).rstrip()

    return "\n".join([table.title, *map(line, rows)])
