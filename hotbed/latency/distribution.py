"""Any number of times in bounded memory, and the shift between two such sets."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from statistics import NormalDist

_EXACT_VALUES = 5000


def _three_digits(value: int) -> int:
    return round(value, 3 - len(str(abs(value))))


class Distribution:
    """Exact until it has seen thousands of different values, then to three significant digits."""

    def __init__(self) -> None:
        self.counts = Counter[int]()
        self.max = 0

    def add(self, values: list[int]) -> None:
        if not values:
            return
        self.max = max(self.max, max(values)) if self.counts else max(values)
        self.counts.update(values)
        if len(self.counts) > _EXACT_VALUES:
            exact, self.counts = self.counts, Counter()
            for value, count in exact.items():
                self.counts[_three_digits(value)] += count


class Ranked:
    """One or more distributions, in order."""

    def __init__(self, parts: Iterable[Distribution]) -> None:
        filled = [part for part in parts if part.counts]
        self.counts = Counter[int]()
        for part in filled:
            self.counts.update(part.counts)
        self.max = max((part.max for part in filled), default=0)
        self.size = self.counts.total()
        self.values = sorted(self.counts)
        self._below = [0, *accumulate(self.counts[value] for value in self.values)]

    def percentile(self, share: float) -> int:
        """By nearest rank, so it is a time that some turn took."""
        rank = max(1, math.ceil(self.size * share))
        return min(self.max, self.values[bisect_left(self._below, rank) - 1])

    @cached_property
    def median(self) -> int:
        return self.percentile(0.5)

    def at_most(self, value: int) -> int:
        return self._below[bisect_right(self.values, value)]


def critical_z(risk: float) -> float:
    return NormalDist().inv_cdf(1 - risk / 2)


def shift(base: Ranked, other: Ranked, risk: float) -> tuple[int, int, int]:
    """The median of all differences `other - base` (Hodges-Lehmann), and its Mann-Whitney interval.

    Latencies are skewed and have far outliers, so nothing here assumes a shape or takes a mean.
    """
    pairs = base.size * other.size
    spread = critical_z(risk) * math.sqrt(pairs * (base.size + other.size + 1) / 12)
    outer = max(1, math.floor(pairs / 2 - spread))
    differences = range(other.values[0] - base.values[-1], other.values[-1] - base.values[0] + 1)

    def pairs_within(difference: int) -> int:
        return sum(count * other.at_most(value + difference) for value, count in base.counts.items())

    def ranked(rank: int) -> int:
        return differences[bisect_left(differences, rank, key=pairs_within)]

    return ranked((pairs + 1) // 2), ranked(outer), ranked(pairs + 1 - outer)
