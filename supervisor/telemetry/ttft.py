"""A turn's timings, and the `[ttft]` line that reports them."""

from time import monotonic_ns
from typing import Literal
from urllib.parse import quote

import orjson
from msgspec import Struct

from hotbed.processes.programs import build_id
from hotbed.protocol.events import RunCompleted, RunFailed, TerminalPayload, TokenCounts
from hotbed.protocol.frames import PrefillEnded, Stages, Timed
from supervisor.telemetry.steps import Steps

STAGES = ("queue", "ts_runner_load", "bootstrap", "harness_load", "session_setup", "model_ttft", "relay")
STARTS = ("primed", "blank", "fork", "exec")
MISSES = (
    *("no_standby", "expired", "evicted", "standby_died", "standby_off"),
    *("log_changed", "settings_changed", "files_changed"),
)
_EXIT = {"success": 0, "limit": 3, "cancelled": 130, "failed": 1}
STATUSES = tuple(_EXIT)


class PrefillReport(Struct):
    """What came of the hints before one turn."""

    outcome: str = ""
    tokens: int = 0

    def note_skipped(self, reason: Literal["busy", "warm"]) -> None:
        if self.outcome in ("", "busy", "warm"):
            self.outcome = reason

    def note_prompt(self) -> None:
        if self.outcome == "running":
            self.outcome = "joined"

    def note_end(self, ended: PrefillEnded) -> None:
        self.tokens += ended.usage.input_tokens if ended.usage else 0
        if (self.outcome, ended.outcome) != ("joined", "done"):
            self.outcome = ended.outcome


class Timing(Struct):
    """Nanoseconds on the monotonic clock, which all processes share."""

    received_ns: int
    stages: Stages = {}
    harness: Timed | None = None
    delivered_ns: int = 0  # when the first output was written to a client, or published if none listened
    first_output: int = 0  # that event's sequence
    written: bool = False
    start: str = ""
    miss: str = ""
    in_process: bool | None = None
    scripted: bool = False
    compaction_failed: str = ""
    arm: str = ""
    warm_up: bool = False
    cache_lost: str = ""
    prefill: PrefillReport | None = None
    steps: Steps | None = None

    def end_queue_stage(self) -> None:
        self.stages["queue"] = monotonic_ns() - self.received_ns

    def mark_written(self, at_ns: int) -> None:
        if not self.written:
            self.written, self.delivered_ns = True, at_ns

    def all_stages(self) -> Stages:
        stages = self.stages | (self.harness.stages if self.harness else {})
        if self.delivered_ns and self.harness and self.harness.output_ns:
            stages["relay"] = self.delivered_ns - self.harness.output_ns
        return {name: stages[name] for name in STAGES if name in stages}

    def total_ns(self) -> int | None:
        return self.delivered_ns - self.received_ns if self.delivered_ns else None


class FinishedTurn(Struct, frozen=True):
    """All that telemetry learns of a turn."""

    session_id: str
    input_id: str
    model: str
    timing: Timing
    outcome: TerminalPayload

    @property
    def status(self) -> str:
        return self.outcome.status if isinstance(self.outcome, RunCompleted) else "failed"

    @property
    def failure(self) -> str:
        return self.outcome.type if isinstance(self.outcome, RunFailed) else ""

    @property
    def usage(self) -> TokenCounts:
        return self.outcome.usage or {}


def ttft_line(turn: FinishedTurn) -> str:
    timing = turn.timing
    stages, total, harness = timing.all_stages(), timing.total_ns(), timing.harness or Timed({})
    usage, status = harness.usage, turn.status
    fields: dict[str, object] = {
        "session": turn.session_id,
        "exit": _EXIT[status],
        "ts_runner_load_ms": _ms(stages.get("ts_runner_load")),
        "bootstrap_ms": _ms(stages.get("bootstrap")),
        "harness_load_ms": _ms(stages.get("harness_load")),
        "in_process": None if timing.in_process is None else str(timing.in_process).lower(),
        "session_setup_ms": _ms(stages.get("session_setup")),
        "model_ttft_ms": _ms(stages.get("model_ttft")),
        "total_ttft_ms": _ms(total),
        "input_tokens": usage.input_tokens if usage else None,
        "cache_read": usage.known_cache_read if usage else None,
    }
    if usage and usage.input_tokens and usage.known_cache_read is not None:
        fields["cache_hit"] = f"{round(100 * usage.cache_read / usage.input_tokens)}%"
    if harness.setup:
        largest_first = sorted(harness.setup.items(), key=lambda item: -item[1])
        fields["setup"] = _listed({name: _ms(ns) for name, ns in largest_first})
    if timing.compaction_failed:
        fields["compaction_failed"] = _quoted(timing.compaction_failed[:200])
    micros = {name: ns // 1000 for name, ns in stages.items()}
    overhead = total // 1000 - micros["model_ttft"] if total and "model_ttft" in micros else None
    if total:
        micros["unattributed"] = total // 1000 - sum(micros.values())
    fields |= {
        "input": turn.input_id,
        "status": status,
        "start": timing.start or None,
        "overhead_us": overhead,
    }
    fields["stages_us"] = _listed(micros)
    extras = {
        "arm": timing.arm,
        "warmup": timing.warm_up and "true",
        "miss": timing.miss,
        "cache_lost": timing.cache_lost,
        "sent_bytes": harness.sent_bytes,
        **harness.outcomes,
        "prefill": timing.prefill and timing.prefill.outcome,
        "prefill_tokens": timing.prefill and timing.prefill.tokens,
        "failure": turn.failure,
        "hooks_ms": harness.hooks_ns and str(_ms(harness.hooks_ns)),
        "scripted": timing.scripted and "true",
    }
    fields |= {key: value for key, value in extras.items() if value}
    cost = turn.usage.get("cost_usd") if turn.usage.get("requests") else None
    fields |= {
        "model": quote(turn.model[:200], safe="/:@+", errors="replace") or None,
        "build": build_id(),
        "cost_usd": None if cost is None else f"{cost:.8f}".rstrip("0").rstrip("."),
    }
    return "[ttft] " + " ".join(f"{key}={'n/a' if value is None else value}" for key, value in fields.items())


def _quoted(text: str) -> str:
    """A JSON string with nothing in it that a terminal or a reader of lines would act on."""
    printable = "".join(each if each.isprintable() or each < " " else " " for each in text)
    return orjson.dumps(printable.replace('"', "'")).decode()


def _ms(ns: int | None) -> int | None:
    return None if ns is None else round(ns / 1e6)


def _listed(values: dict[str, int] | dict[str, int | None]) -> str:
    return "[" + ",".join(f"{name}={value}" for name, value in values.items()) + "]"
