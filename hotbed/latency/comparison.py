"""One arm against the baseline. The verdict rests on our overhead alone, never on the model's time."""

import math
from typing import Literal

from msgspec import Struct

from hotbed.latency.distribution import Ranked, critical_z, shift
from hotbed.latency.lines import STAGES
from hotbed.latency.tally import Group, ranked

RISK = 0.01  # people look again and again while a run goes on, which would make one in twenty too likely
FEWEST_TURNS = 10
_NEGLIGIBLE, _VAGUE = 0.01, 0.25  # as shares of the baseline's median
Verdict = Literal["faster", "slower", "no difference", "not enough turns"]


class Difference(Struct):
    """Milliseconds by which the arm takes longer than the baseline, with a confidence interval."""

    difference: float
    low: float
    high: float


class Comparison(Struct):
    arm: str
    baseline: str
    verdict: Verdict
    fails_more: bool
    summary: str
    stages: dict[str, Difference]


def compare(groups: dict[str, Group], arm: str, baseline: str) -> Comparison:
    risk = RISK / (len(groups) - 1)  # so that more arms bring no more false alarms
    pairs = {
        stage: [ranked(stage, [groups[name]], with_warm_ups=False) for name in (baseline, arm)]
        for stage in STAGES
    }
    stages = {
        f"{stage}_ms": Difference(*(us / 1000 for us in shift(base, other, risk)))
        for stage, (base, other) in pairs.items()
        if min(base.size, other.size) >= FEWEST_TURNS
    }
    verdict, summary = _judge(stages.get("overhead_ms"), *pairs["overhead"])
    model = stages.get("model_ttft_ms")
    if model and (model.low > 0 or model.high < 0):
        summary += f" The model's own time differs by {model.difference:+,.2f} ms, which is not counted."
    if fails_more := _fails_more(groups[baseline], groups[arm], risk):
        summary += f" It also fails more often: {groups[arm].failed:,} of {groups[arm].turns:,} turns."
    return Comparison(arm, baseline, verdict, fails_more, summary, stages)


def _judge(found: Difference | None, base: Ranked, other: Ranked) -> tuple[Verdict, str]:
    if found is None:
        have = f"{base.size} and {other.size}"
        return "not enough turns", f"Each arm needs {FEWEST_TURNS} timed turns past its warm-up, not {have}."
    usual = abs(base.median) / 1000
    interval = f"{1 - RISK:.0%} interval {found.low:+,.2f} to {found.high:+,.2f}"
    summary = f"Overhead differs by {found.difference:+,.2f} ms ({interval})."
    if found.low > usual * _NEGLIGIBLE:
        return "slower", summary
    if found.high < -usual * _NEGLIGIBLE:
        return "faster", summary
    if found.high - found.low > 2 * usual * _VAGUE:
        return "not enough turns", f"{summary} That is too wide to call."
    return "no difference", summary


def _fails_more(base: Group, other: Group, risk: float) -> bool:
    """A two-proportion z-test. A failed turn has no time, so an arm could otherwise win by failing."""
    pooled = (base.failed + other.failed) / (base.turns + other.turns)
    error = math.sqrt(pooled * (1 - pooled) * (1 / base.turns + 1 / other.turns))
    return other.failed / other.turns - base.failed / base.turns > critical_z(risk) * error
