"""Running totals of the turns that have ended. Plain numbers, so that Prometheus's client can load late."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from hotbed.protocol.records import Charge
from hotbed.protocol.usage import Tally
from supervisor.telemetry.ttft import STAGES, STATUSES, FinishedTurn

# From 50 µs, since our stages are that short, to the 100 s that a model may think.
BOUNDS_NS = [int(factor * 10**power) for power in range(4, 12) for factor in (1, 2.5, 5)][2:-2]
LABEL_LIMIT = 64  # callers choose models' names, and each value of a label is a series for good
_CACHE_LOSSES = ("model_changed", "compacted", "idle", "prefix_changed")


class Histogram:
    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS_NS) + 1)
        self.sum_ns = 0

    def add(self, ns: int) -> None:
        self.counts[bisect_left(BOUNDS_NS, ns)] += 1
        self.sum_ns += ns


class Totals:
    def __init__(self) -> None:
        self.stages: defaultdict[tuple[str, str], Histogram] = defaultdict(Histogram)  # by stage and arm
        self.turns = Counter[tuple[str, str]]()  # by status and arm
        self.spent = defaultdict[str, Tally](Tally)  # by model
        self.failures = Counter[str]()  # by type
        self.cache_losses = Counter(dict.fromkeys(_CACHE_LOSSES, 0))

    def start_at_zero(self, arms: Iterable[str]) -> None:
        """Prometheus sees no increase in a series whose first sample is already 1."""
        for arm in arms:
            for status in STATUSES:
                self.turns.setdefault((status, arm), 0)
            for stage in (*STAGES, "total_ttft", "overhead"):
                self.stages.setdefault((stage, arm), Histogram())

    def add_charge(self, charge: Charge) -> None:
        self.spent[_bounded(charge.model, self.spent)] += Tally.of(charge)

    def add(self, turn: FinishedTurn) -> None:
        timing = turn.timing
        self.turns[turn.status, timing.arm] += 1
        stages, total = timing.all_stages(), timing.total_ns()
        if total and "model_ttft" in stages:
            stages |= {"total_ttft": total, "overhead": total - stages["model_ttft"]}
        for stage, ns in stages.items():
            self.stages[stage, timing.arm].add(ns)
        if turn.failure:
            self.failures[_bounded(turn.failure, self.failures)] += 1
        if timing.cache_lost:
            self.cache_losses[timing.cache_lost] += 1


def _bounded(label: str, known: Collection[str]) -> str:
    return label if label in known or len(known) < LABEL_LIMIT else "other"
