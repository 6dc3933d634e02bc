"""What is kept of the lines as they stream past. Its size does not depend on how many there are."""

import heapq
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable

from hotbed.latency import causes
from hotbed.latency.distribution import Distribution, Ranked
from hotbed.latency.lines import MARK, STAGES, Sample, parse
from hotbed.latency.sources import LINE_LIMIT

GROUP_LIMIT = 32
RECENT_TURNS = 160
UNGROUPED = ""
JUDGED = ("overhead", "model_ttft")
_SLOWEST_KEPT = 20
_BATCH = 2000
_SESSIONS_KEPT = 10_000
_MARK_AS_BYTES = re.compile(", ?".join(map(str, MARK.encode())))


class Group:
    def __init__(self) -> None:
        self.turns = self.failed = self.warm_ups = 0
        self.turns_with_cost, self.cost_usd = 0, 0.0
        self.input_tokens = self.cache_read = 0  # of the turns that tell both
        self.signs = Counter[str]()
        self.slowest: dict[str, list[Sample]] = {stage: [] for stage in JUDGED}
        self.steady = {stage: Distribution() for stage in STAGES}
        self.warming = {stage: Distribution() for stage in STAGES}

    def add(self, samples: list[Sample]) -> None:
        steady = [sample.times for sample in samples if not sample.warm_up]
        warming = [sample.times for sample in samples if sample.warm_up]
        self.turns += len(samples)
        self.warm_ups += len(warming)
        self.failed += sum(sample.failed for sample in samples)
        for sample in samples:
            if (cost := sample.cost_usd) is not None:
                self.turns_with_cost += 1
                self.cost_usd += cost
            if (given := sample.count("input_tokens")) and (cached := sample.count("cache_read")) is not None:
                self.input_tokens += given
                self.cache_read += min(cached, given)
        self.signs.update(sign for sample in samples for sign in causes.signs(sample))
        for distributions, rows in ((self.steady, steady), (self.warming, warming)):
            for stage, distribution in distributions.items():
                distribution.add([times[stage] for times in rows if stage in times])
        for stage, kept in self.slowest.items():
            kept[:] = _slowest(stage, kept + samples)


def _slowest(stage: str, samples: list[Sample]) -> list[Sample]:
    return heapq.nlargest(_SLOWEST_KEPT, samples, key=lambda sample: sample.times.get(stage, 0))


def ranked(stage: str, groups: Iterable[Group], *, with_warm_ups: bool) -> Ranked:
    sets = [(group.steady, group.warming) if with_warm_ups else (group.steady,) for group in groups]
    return Ranked(distributions[stage] for both in sets for distributions in both)


class LineTally:
    def __init__(self, by: str) -> None:
        self.by = by
        self.turns = 0
        self.skipped = Counter(other=0, malformed=0, too_long=0)
        self.groups: defaultdict[str, Group] = defaultdict(Group)
        self.recent: deque[Sample] = deque(maxlen=RECENT_TURNS)
        self.scripted = self.binary = self.too_many_groups = False
        self._switch = by.lower().removeprefix("hb_") + ":"
        self._waiting: list[Sample] = []
        self._last_cached: dict[str, int] = {}

    def read(self, lines: Iterable[str]) -> None:
        try:
            for line in lines:
                if len(line) >= LINE_LIMIT:
                    self.skipped["too_long"] += 1
                elif MARK in line or _MARK_AS_BYTES.search(line):
                    self._take(line)
                elif not line.isspace():
                    self.skipped["other"] += 1
                    self.binary = self.binary or "\0" in line
        finally:
            self._absorb()

    def group_of(self, sample: Sample) -> str:
        """`by` is a key of the line, or one setting of its arm."""
        fields = sample.fields
        arm = fields.get("arm", "")
        if arm == "none" and self.by in ("arm", "in_process"):
            return UNGROUPED  # its caller chose the setting, so it was not drawn at random
        if self.by in fields:
            return UNGROUPED if fields[self.by] == "n/a" else fields[self.by][:200]
        parts = (part for part in arm.split("+") if part.startswith(self._switch))
        return next(parts, UNGROUPED).removeprefix(self._switch)[:200]

    def _take(self, line: str) -> None:
        try:
            sample = parse(line)
        except ValueError:
            self.skipped["malformed"] += 1
            return
        if sample is None:
            self.skipped["other"] += 1
            return
        self.turns += 1
        sample.number = self.turns
        self._waiting.append(sample)
        if len(self._waiting) == _BATCH:
            self._absorb()

    def _absorb(self) -> None:
        samples, self._waiting = self._waiting, []
        by_group: dict[str, list[Sample]] = {name: [] for name in self.groups}
        for sample in samples:
            self._notice_lost_cache(sample)
            name = self.group_of(sample)
            if name and name not in by_group and len(by_group) > GROUP_LIMIT:
                name, self.too_many_groups = UNGROUPED, True
            by_group.setdefault(name, []).append(sample)
        for name, members in by_group.items():
            self.groups[name].add(members)
        self.scripted = self.scripted or any("scripted" in sample.fields for sample in samples)
        self.recent.extend(samples)

    def _notice_lost_cache(self, sample: Sample) -> None:
        """Hotbed's own lines say so, and why. For others, compare with what the session last had cached."""
        if "stages_us" in sample.fields or (cached := sample.count("cache_read")) is None:
            return
        session = sample.fields.get("session", "")[:200]
        if cached < self._last_cached.pop(session, 0) // 2:
            sample.fields["cache_lost"] = "unknown"
        self._last_cached[session] = cached
        if len(self._last_cached) > _SESSIONS_KEPT:
            self._last_cached = dict(list(self._last_cached.items())[_SESSIONS_KEPT // 2 :])
