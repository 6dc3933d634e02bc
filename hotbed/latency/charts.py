"""The page's two charts, as inline SVG. Colours come from classes in page.css."""

import math
from collections import Counter
from collections.abc import Iterator
from html import escape

from hotbed.latency.distribution import Ranked
from hotbed.latency.lines import OURS, Sample
from hotbed.latency.tables import figure

STACKED = (*OURS, "unattributed")
_WIDTH, _LEFT, _TOP = 1040, 48, 14
_PLOT = _WIDTH - _LEFT - 12
_BARS_HEIGHT, _ROW_HEIGHT, _BINS = 170, 62, 90
_COLOURS = 8


def arm_class(arms: list[str], name: str) -> str:
    return f"arm{arms.index(name) % _COLOURS}" if name in arms else "unattributed"


def turn_bars(turns: list[tuple[Sample, str]], arms: list[str]) -> str:
    """The scale suits most turns. A taller one is cut off, and marked."""
    heights = sorted(sample.times["overhead"] for sample, _ in turns)
    step = _round_step(min(heights[-1], 1.3 * heights[int(len(heights) * 0.9)]) / 4)
    top = step * max(1, min(4, math.ceil(heights[-1] / step)))
    floor, pitch = _TOP + _BARS_HEIGHT, min(_PLOT / len(turns), 60)
    parts = []
    for us in range(0, top + 1, step):
        y = floor - us / top * _BARS_HEIGHT
        parts += [
            _line(_LEFT, y, _LEFT + _PLOT, y, "grid"),
            _text(_LEFT - 8, y + 4, f"{us / 1000:,g}", "end"),
        ]
    for index, (sample, arm) in enumerate(turns):
        x, width = _LEFT + (index + 0.1) * pitch, pitch * 0.8
        shapes = list(_stack(sample, x, width, top))
        if arms:
            shapes.append(_rect(x, floor + 5, width, 6, arm_class(arms, arm)))
        if sample.warm_up:
            shapes.append(_text(x + width / 2, floor + 24, "w", "middle"))
        parts.append(f"<g><title>{escape(_tooltip(sample, arm))}</title>{''.join(shapes)}</g>")
    return _svg(floor + 28, "Our overhead in each turn, by stage", parts)


def _stack(sample: Sample, x: float, width: float, top: int) -> Iterator[str]:
    y = float(_TOP + _BARS_HEIGHT)
    for stage in STACKED:
        height = min(y - _TOP, sample.times.get(stage, 0) / top * _BARS_HEIGHT)
        if height > 0:
            y -= height
            yield _rect(x, y, width, height, stage)
    if sample.times["overhead"] > top:
        yield f'<path class="cut" d="M{x + width / 2:.1f} {_TOP - 9}l3 6h-6z"/>'


def _tooltip(sample: Sample, arm: str) -> str:
    name = sample.fields.get("input") or sample.fields.get("session", "")
    times = (
        f"{s} {figure(sample.times[s] / 1000)} ms"
        for s in (*STACKED, "overhead", "model_ttft")
        if s in sample.times
    )
    return "\n".join([f"turn {sample.number} {name} {arm}", *times])


def distributions(overheads: dict[str, Ranked], arms: list[str]) -> str:
    """One histogram under the other, on a shared logarithmic axis."""
    high = max(100, *(ranked.max for ranked in overheads.values())) * 1.25
    low = max(10, min(ranked.values[0] for ranked in overheads.values())) / 1.25

    def across(us: float) -> float:
        return math.log(max(us, low) / low) / math.log(high / low)

    floor = _ROW_HEIGHT * len(overheads)
    parts = []
    for us in _ticks(low, high):
        x = _LEFT + across(us) * _PLOT
        parts += [_line(x, 16, x, floor + 4, "grid"), _text(x, floor + 18, f"{us / 1000:,g}", "middle")]
    for row, (name, ranked) in enumerate(overheads.items(), 1):
        base, bins = row * _ROW_HEIGHT, Counter[int]()
        for us, count in ranked.counts.items():
            bins[int(across(us) * _BINS)] += count
        tallest, colour = max(bins.values()), arm_class(arms, name) if arms else "arm0"
        for place, count in bins.items():
            height = max(2, count / tallest * (_ROW_HEIGHT - 24))
            parts.append(
                _rect(_LEFT + place * _PLOT / _BINS, base - height, _PLOT / _BINS - 1, height, colour)
            )
        x = _LEFT + across(ranked.median) * _PLOT
        label, on_left = f"{name}: p50 {figure(ranked.median / 1000)} ms", x < _WIDTH / 2
        parts += [_line(_LEFT, base, _LEFT + _PLOT, base, "grid"), _line(x, base - 52, x, base, "median")]
        parts.append(
            _text(x + (6 if on_left else -6), base - 43, label, "start" if on_left else "end", "name")
        )
    return _svg(floor + 24, "The distribution of our overhead", parts)


def _round_step(least: float) -> int:
    power = int(10 ** math.floor(math.log10(max(least, 1))))
    return next(power * factor for factor in (1, 2, 3, 4, 5, 6, 8, 10) if power * factor >= least)


def _ticks(low: float, high: float) -> list[int]:
    factors = (1, 1.5, 2, 3, 4, 5, 7) if high / low < 30 else (1, 2, 5) if high / low < 10_000 else (1,)
    return [int(f * 10**power) for power in range(1, 14) for f in factors if low <= f * 10**power <= high]


def _svg(height: int, label: str, parts: list[str]) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _rect(x: float, y: float, width: float, height: float, kind: str) -> str:
    return f'<rect class="{kind}" x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"/>'


def _line(x1: float, y1: float, x2: float, y2: float, kind: str) -> str:
    return f'<path class="{kind}" d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}"/>'


def _text(x: float, y: float, text: str, anchor: str, kind: str = "tick") -> str:
    return f'<text class="{kind}" x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
