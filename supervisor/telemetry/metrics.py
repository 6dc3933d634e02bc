"""Prometheus's view of the totals, the status document and memory. Imported by the first scrape."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4 as CONTENT_TYPE
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from hotbed.protocol.sidecar import COUNTERS
from hotbed.protocol.usage import Tally
from supervisor.telemetry.memory import Footprint
from supervisor.telemetry.totals import BOUNDS_NS, Totals
from supervisor.telemetry.ttft import MISSES, STARTS

__all__ = ["CONTENT_TYPE", "exposition"]
_NOT_MEASURES = ("settings", "pid")
# A number in the status document is a gauge, unless its key ends in one of these words.
_COUNTS = re.compile(
    r"(^|_)(hits|misses|starts|restarts|extensions|parses|evictions|fallbacks|shed_bytes|lines|calls|connects"
    r"|reconnects|errors|failures|refreshes|fetches|invalidations|timeouts|requests|writes|waits)$"
)
# Its keys that hold one number for each value of a label.
_LABELS = {"starts": "start", "misses": "reason", "fallbacks": "reason"}
# What it leaves out until the first event, though a counter must start at zero.
_EXPECTED = {"pool.starts": STARTS, "pool.misses": MISSES, "sidecar.counters": COUNTERS}
_Reading = tuple[str, dict[str, str], float]


class _Families(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def exposition(totals: Totals, status: Mapping[str, Any], footprint: Footprint) -> bytes:
    return generate_latest(_Families([*_of_turns(totals), *_of_status(status), *_of_memory(footprint)]))


def _of_turns(totals: Totals) -> Iterator[Metric]:
    stages = HistogramMetricFamily("hotbed_stage_seconds", "Time to first token.", labels=["stage", "arm"])
    bounds = [*(str(ns / 1e9) for ns in BOUNDS_NS), "+Inf"]
    for labels, histogram in totals.stages.items():
        stages.add_metric(
            labels, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.sum_ns / 1e9
        )
    yield stages
    turns = CounterMetricFamily("hotbed_turns", "Turns that have ended.", labels=["status", "arm"])
    for labels, count in totals.turns.items():
        turns.add_metric(labels, count)
    yield turns
    yield _labelled(CounterMetricFamily, "turn_failures", "Turns that have failed.", "type", totals.failures)
    yield from _of_spending(totals.spent)
    about = "Turns that found the provider's prompt cache gone."
    yield _labelled(CounterMetricFamily, "prompt_cache_losses", about, "reason", totals.cache_losses)


def _of_spending(by_model: Mapping[str, Tally]) -> Iterator[Metric]:
    about = "Input includes what was cached."
    yield _labelled(CounterMetricFamily, "tokens", about, "type", _tokens(sum(by_model.values(), Tally())))
    tokens = CounterMetricFamily("hotbed_model_tokens", about, labels=["model", "type"])
    for model, tally in by_model.items():
        for kind, count in _tokens(tally).items():
            tokens.add_metric([model, kind], count)
    yield tokens
    for name, field, about in (
        ("model_requests", "requests", "Requests that a model has taken."),
        ("cost_usd", "known_cost_usd", "US dollars, as far as they are known."),
        ("unknown_cost_requests", "unknown", "Requests whose cost is not known, or only in part."),
    ):
        values = {model: getattr(tally, field) for model, tally in by_model.items()}
        yield _labelled(CounterMetricFamily, name, about, "model", values)


def _tokens(tally: Tally) -> dict[str, int]:
    return {
        "input": tally.input_tokens,
        "output": tally.output_tokens,
        "cache_read": tally.cache_read,
        "cache_write": tally.cache_write,
    }


def _of_memory(footprint: Footprint) -> Iterator[Metric]:
    yield _labelled(GaugeMetricFamily, "memory_bytes", "PSS on Linux, else RSS.", "role", footprint.bytes)
    yield _labelled(GaugeMetricFamily, "processes", "Processes in the tree.", "role", footprint.processes)


def _labelled(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    about: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    family = kind(f"hotbed_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _of_status(status: Mapping[str, Any]) -> Iterable[Metric]:
    families: dict[str, Metric] = {}
    for path, labels, value in _readings(status, "", {}):
        name, counts = "hotbed_" + re.sub(r"[^a-zA-Z0-9]", "_", path), _COUNTS.search(path.replace(".", "_"))
        if name not in families:
            families[name] = Metric(name, f"`{path}` in /v1/status.", "counter" if counts else "gauge")
        families[name].add_sample(f"{name}_total" if counts else name, labels, value)
    return families.values()


def _readings(section: Mapping[str, Any], prefix: str, labels: dict[str, str]) -> Iterator[_Reading]:
    for key, value in section.items():
        path = prefix + key
        if path in _EXPECTED:
            value = dict.fromkeys(_EXPECTED[path], 0) | value
        if isinstance(value, int | float) and key not in _NOT_MEASURES:
            yield path, labels, value
        elif not isinstance(value, dict) or key in _NOT_MEASURES:
            continue
        elif key in _LABELS:
            yield from ((path, labels | {_LABELS[key]: name}, count) for name, count in value.items())
        elif key == "counters":
            yield from _readings(value, prefix, labels)
        elif prefix and all(
            isinstance(member, dict) for member in value.values()
        ):  # such as servers, by name
            for name, member in value.items():
                yield from _readings(member, f"{path}.", labels | {"name": name})
        else:
            yield from _readings(value, f"{path}.", labels)
