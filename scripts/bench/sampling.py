"""Takes samples from several sides in turn, so that a change in the machine's mood hits all alike."""

import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import median
from typing import TypeVar

from scripts.bench.agent import Agent

Sample = TypeVar("Sample")
PAUSE_S = 0.2
WARM_UP_ROUNDS = 15  # untimed; pi gets faster for about this many turns, as Node compiles its hot paths


def alternate(rounds: int, *sides: Callable[[], Sample], warm_up: int = WARM_UP_ROUNDS) -> list[list[Sample]]:
    """`rounds` samples from each side, with a pause before every one."""
    samples: list[list[Sample]] = [[] for _ in sides]
    for _ in range(warm_up + rounds):
        for side, taken in zip(sides, samples, strict=True):
            time.sleep(PAUSE_S)
            taken.append(side())
    return [taken[warm_up:] for taken in samples]


def first_text(agent: Agent, *, in_new_session: bool = False) -> Callable[[], float]:
    return lambda: agent.turn(in_new_session=in_new_session).first_text_ms


def p95(samples: Sequence[float]) -> float:
    return sorted(samples)[math.ceil(len(samples) * 0.95) - 1]


def stage_summary(ttft_lines: Sequence[str]) -> str:
    """How those turns started, and the p50 of each stage."""
    starts: Counter[str] = Counter()
    stages: defaultdict[str, list[int]] = defaultdict(list)
    for line in ttft_lines:
        starts.update(re.findall(r" start=(\w+)", line))
        for name, micros in re.findall(r"(\w+)=(-?\d+)", line.partition("stages_us=")[2].partition("]")[0]):
            stages[name].append(int(micros))
    how = ", ".join(f"{count} {start}" for start, count in starts.most_common())
    return f"{how}; p50 us: " + " ".join(f"{name}={median(times):.0f}" for name, times in stages.items())
