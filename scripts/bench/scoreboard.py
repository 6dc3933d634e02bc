"""A measured figure beside its peer or control, and whether it meets the target."""

from typing import NamedTuple

import click

_COLUMNS = "  {:<43}{:>11}  {:<31}{:>9}  {:<17}"
HEADING = _COLUMNS.format("", "Hotbed", "Beside", "Ratio", "Target").rstrip()


class Row(NamedTuple):
    label: str
    ours: str
    beside: str
    ratio: str
    target: str
    met: bool


Line = Row | str


def better(label: str, ours: float, peer: str, theirs: float, *, times: float, unit: str = "ms") -> Row:
    """Ours must be smaller than theirs by that factor."""
    beside = f"{peer} {figure(theirs, unit)}"
    ratio = f"{theirs / ours:,.2f}x" if ours else "n/a"
    return Row(label, figure(ours, unit), beside, ratio, f"{times:,g}x better", ours * times <= theirs)


def within(label: str, ours: float, control: str, base: float, *, times: float, unit: str = "ms") -> Row:
    """Ours may exceed the control's by that factor."""
    beside = f"{control} {figure(base, unit)}"
    return Row(
        label, figure(ours, unit), beside, f"{ours / base:.2f}x", f"within {times:.3g}x", ours <= base * times
    )


def none_of(label: str, count: int, beside: str = "") -> Row:
    return Row(label, str(count), beside, "", "0", count == 0)


def figure(value: float, unit: str = "ms") -> str:
    decimals = 3 if value < 0.1 else 2 if value < 10 else 1 if value < 1000 else 0
    return f"{value:,.{decimals}f} {unit}"


def render(line: Line) -> str:
    if isinstance(line, str):
        return click.style(f"      {line}", dim=True)
    verdict = click.style("met", fg="green") if line.met else click.style("MISSED", fg="red", bold=True)
    return _COLUMNS.format(*line[:-1]) + verdict
