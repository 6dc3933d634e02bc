"""The report as data, which is also its JSON. Times are milliseconds."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from hotbed.latency import causes
from hotbed.latency.comparison import Comparison, compare
from hotbed.latency.lines import STAGES
from hotbed.latency.tally import GROUP_LIMIT, JUDGED, UNGROUPED, Group, LineTally, ranked

_OUTLIERS_LISTED = 10  # of each kind
_FEWEST_TO_JUDGE = 5


class Spread(Struct):
    turns: int
    p50: float
    p95: float
    max: float


class Costs(Struct):
    """The mean is over the `turns_with_cost`. `cache_hit` is the cached share of the turns' first requests."""

    turns_with_cost: int
    mean_cost_usd: float | None
    cache_hit: float | None


class Arm(Struct):
    turns: int
    failed: int
    warm_up_turns: int
    stages: dict[str, Spread]  # without the warm-up turns
    costs: Costs


class Outlier(Struct):
    turn: int
    session: str
    input: str | None
    arm: str | None
    warm_up: bool
    stage: str
    ms: float
    usual_ms: float
    cause: str
    detail: str


class LatencyReport(Struct):
    turns: int
    failed: int
    warm_up_turns: int
    scripted: bool
    skipped: int
    skipped_by_reason: dict[str, int]
    stages: dict[str, Spread]
    costs: Costs
    by: str
    arms: dict[str, Arm]
    turns_in_no_arm: int
    comparisons: list[Comparison]
    signs: dict[str, int]
    outlier_counts: dict[str, int]
    outliers: list[Outlier]
    notes: list[str]


def build(tally: LineTally, baseline: str | None) -> LatencyReport:
    groups = list(tally.groups.values())
    arms = {name: tally.groups[name] for name in sorted(tally.groups) if name != UNGROUPED}
    baseline = baseline or next(iter(arms), "")
    counts, outliers = _outliers(tally)
    return LatencyReport(
        turns=tally.turns,
        failed=sum(group.failed for group in groups),
        warm_up_turns=sum(group.warm_ups for group in groups),
        scripted=tally.scripted,
        skipped=tally.skipped.total(),
        skipped_by_reason=dict(tally.skipped),
        stages=_spreads(groups, with_warm_ups=True),
        costs=_costs(groups),
        by=tally.by,
        arms={
            name: Arm(
                group.turns,
                group.failed,
                group.warm_ups,
                _spreads([group], with_warm_ups=False),
                _costs([group]),
            )
            for name, group in arms.items()
        },
        turns_in_no_arm=tally.turns - sum(group.turns for group in arms.values()),
        comparisons=[compare(arms, name, baseline) for name in arms if name != baseline and baseline in arms],
        signs=dict(sum((group.signs for group in groups), Counter[str]()).most_common()),
        outlier_counts=counts,
        outliers=outliers,
        notes=list(_notes(tally, list(arms), baseline)),
    )


def _costs(groups: list[Group]) -> Costs:
    turns, given = sum(group.turns_with_cost for group in groups), sum(group.input_tokens for group in groups)
    return Costs(
        turns,
        round(sum(group.cost_usd for group in groups) / turns, 8) if turns else None,
        round(sum(group.cache_read for group in groups) / given, 4) if given else None,
    )


def _spreads(groups: list[Group], *, with_warm_ups: bool) -> dict[str, Spread]:
    times = {stage: ranked(stage, groups, with_warm_ups=with_warm_ups) for stage in STAGES}
    return {
        f"{stage}_ms": Spread(r.size, r.median / 1000, r.percentile(0.95) / 1000, r.max / 1000)
        for stage, r in times.items()
        if r.size
    }


def _outliers(tally: LineTally) -> tuple[dict[str, int], list[Outlier]]:
    """Each turn is held against its own arm, or a slower arm would be nothing but outliers."""
    counts, found = dict.fromkeys(JUDGED, 0), {stage: list[Outlier]() for stage in JUDGED}
    for name, group in tally.groups.items():
        usual = {stage: ranked(stage, [group], with_warm_ups=True) for stage in STAGES}
        for stage in (stage for stage in JUDGED if usual[stage].size >= _FEWEST_TO_JUDGE):
            fence = causes.fence(usual[stage])
            counts[stage] += usual[stage].size - usual[stage].at_most(fence)
            found[stage] += _explained(name, group, stage, fence, usual)
    listed = (sorted(found[stage], key=lambda outlier: -outlier.ms)[:_OUTLIERS_LISTED] for stage in JUDGED)
    return {f"{stage}_ms": count for stage, count in counts.items()}, [o for kind in listed for o in kind]


def _explained(arm: str, group: Group, stage: str, fence: int, usual: causes.Usual) -> Iterable[Outlier]:
    misses_are_usual = group.signs["missed_standby"] > group.turns / 2
    for sample in (sample for sample in group.slowest[stage] if sample.times.get(stage, fence) > fence):
        if stage == "overhead":
            cause, detail = causes.of_overhead(sample, usual, misses_are_usual=misses_are_usual)
        else:
            cause, detail = causes.of_model_time(sample)
        yield Outlier(
            turn=sample.number,
            session=sample.fields.get("session", ""),
            input=sample.fields.get("input"),
            arm=arm or None,
            warm_up=sample.warm_up,
            stage=f"{stage}_ms",
            ms=sample.times[stage] / 1000,
            usual_ms=usual[stage].median / 1000,
            cause=cause,
            detail=detail,
        )


def _notes(tally: LineTally, arms: list[str], baseline: str) -> Iterable[str]:
    if tally.scripted:
        yield "Some or all of these turns ran on the scripted model, whose times say nothing of a real one."
    if tally.too_many_groups:
        yield f"`{tally.by}` has over {GROUP_LIMIT} values. Turns with the later ones are in no arm."
    if baseline and baseline not in arms:
        yield f"No turn has {tally.by}={baseline}, so there is no baseline to compare with."
    elif len(arms) == 1:
        yield f"Not enough turns to compare: all have {tally.by}={arms[0]}."
    elif not arms and tally.by != "arm":
        yield f"Not enough turns to compare: none has a value for `{tally.by}`."
