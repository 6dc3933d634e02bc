"""Why a turn was slow, as far as its line can tell."""

from collections.abc import Iterator, Mapping

from hotbed.latency.distribution import Ranked
from hotbed.latency.lines import OURS, Sample

_SIDECAR_STEPS = ("mcp_connect", "composio_inline")
_COLD_SIDECAR_US = 20_000
_CACHEABLE_TOKENS = 4096
_NOTICEABLE_US = 1000
_MISSES = {
    "no_standby": "none had been primed for the session",
    "log_changed": "the session moved on after it was primed",
    "settings_changed": "the turn's settings were not those it was primed with",
    "files_changed": "instruction files changed after it was primed",
    "standby_died": "it had died",
    "expired": "it had waited longer than HB_STANDBY_TTL_MS",
    "evicted": "other sessions had filled HB_STANDBY_MAX",
}
_CACHE_LOSSES = {
    "model_changed": "the model changed",
    "compacted": "the session was compacted",
    "idle": "the session had been idle for minutes",
    "prefix_changed": "the prompt's start changed, or the provider dropped it",
}
LABELS = {
    "cold_sidecar": "cold sidecar",
    "missed_standby": "missed standby",
    "lost_prompt_cache": "lost prompt cache",
    "uncached_prompt": "prompt mostly uncached",
    "busy_machine": "busy machine",
    "queued": "queued",
    "warm_up": "warm-up",
    "slow_model": "slow model",
    "slow_stage": "slow stage",
}
Cause = tuple[str, str]  # a key of LABELS, and the evidence
Usual = Mapping[str, Ranked]


def signs(sample: Sample) -> Iterator[str]:
    """What is worth counting even where it is too common to stand out."""
    if sample.setup and _sidecar_wait(sample) >= _COLD_SIDECAR_US:
        yield "cold_sidecar"
    if sample.fields.get("miss", "standby_off") != "standby_off":
        yield "missed_standby"
    if "cache_lost" in sample.fields:
        yield "lost_prompt_cache"
    elif _mostly_uncached(sample):
        yield "uncached_prompt"


def fence(usual: Ranked) -> int:
    """A time past this is an outlier. The spread is taken below the median, where outliers cannot widen it."""
    spread = usual.median - usual.percentile(0.25)
    return usual.median + max(usual.median, 6 * spread, _NOTICEABLE_US)


def of_overhead(sample: Sample, usual: Usual, *, misses_are_usual: bool) -> Cause:
    excess = sample.times["overhead"] - usual["overhead"].median
    over = {
        stage: sample.times[stage] - usual[stage].median
        for stage in (*OURS, "unattributed")
        if stage in sample.times and usual[stage].size
    }
    if (waited := _sidecar_wait(sample)) > excess / 2:
        return "cold_sidecar", f"waited {waited / 1000:,.0f} ms for MCP tools"
    if over.get("queue", 0) > excess / 2:
        return "queued", "it waited for an earlier turn, a free slot or its session's log"
    if "missed_standby" in signs(sample) and not misses_are_usual:
        return "missed_standby", _MISSES.get(miss := sample.fields["miss"], miss)
    if sample.warm_up:
        return "warm_up", "the first turn of its arm since the daemon started"
    worst = max(over, key=over.__getitem__, default="overhead")
    measured = [stage for stage in OURS if stage in over]
    inflated = [stage for stage in measured if over[stage] > usual[stage].median / 2]
    if len(inflated) >= max(3, 2 * len(measured) / 3) and over[worst] < 0.8 * excess:
        return "busy_machine", f"{len(inflated)} of {len(measured)} stages were slow at once"
    steps = sample.setup if worst == "session_setup" else {}
    step = f", most of all {max(steps, key=steps.__getitem__)}" if steps else ""
    return "slow_stage", f"{worst} took {over.get(worst, excess) / 1000:,.1f} ms more than usual{step}"


def of_model_time(sample: Sample) -> Cause:
    cached = (
        f"{sample.count('cache_read') or 0:,} of {sample.count('input_tokens') or 0:,} tokens were cached"
    )
    if reason := sample.fields.get("cache_lost"):
        return (
            "lost_prompt_cache",
            f"{cached}: {_CACHE_LOSSES[reason]}" if reason in _CACHE_LOSSES else cached,
        )
    if _mostly_uncached(sample):
        return "lost_prompt_cache", f"{cached}: it was lost, or never there"
    return "slow_model", "the time went to the provider or the network"


def _sidecar_wait(sample: Sample) -> int:
    return sum(sample.setup.get(step, 0) for step in _SIDECAR_STEPS)


def _mostly_uncached(sample: Sample) -> bool:
    tokens = sample.count("input_tokens") or 0
    return (
        tokens >= _CACHEABLE_TOKENS
        and (cached := sample.count("cache_read")) is not None
        and cached < tokens / 2
    )
