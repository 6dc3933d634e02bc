"""A model that is a real network away, and a person who thinks between turns."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from scripts.bench.agent import Agent
from scripts.bench.daemon import Daemon
from scripts.bench.distant_model import ROUND_TRIP_S, UPSTREAM_BITS_PER_S, DistantModel, distant_model
from scripts.bench.errors import BenchError
from scripts.bench.rig import Rig, started
from scripts.bench.sampling import PAUSE_S
from scripts.bench.scoreboard import Line, Row, better, figure, none_of

_THINKING_S, _ROUNDS, _WARM_UP_TURNS = 10, 5, 5
_OVERHEAD_MS = 5
_IDLE_LIMIT_S, _TYPING_S = 5, 1


def after_thinking(rig: Rig) -> Iterator[Line]:
    """Each side has a proxy of its own, which counts the connections that it opens."""
    with ExitStack() as stack:
        names = ("Hotbed", "pi", "codex", "opencode")
        far = {name: stack.enter_context(distant_model(rig.model.port, rig.folder(), None)) for name in names}
        hotbed = _hotbed(rig, far["Hotbed"])
        sides: dict[str, Agent] = {
            "Hotbed": hotbed,
            **{name: getattr(rig, name)(far[name].url, Path(far[name].ca_file)) for name in names[1:]},
        }
        for side in sides.values():
            started(side)
            for _ in range(_WARM_UP_TURNS):
                side.turn()
        samples: dict[str, list[tuple[float, bool]]] = {name: [] for name in names}
        for _ in range(min(rig.turns, _ROUNDS)):
            time.sleep(_THINKING_S)
            for name, side in sides.items():
                samples[name].append(_timed(side, far[name]))
                time.sleep(PAUSE_S)
        sent_bytes = int(hotbed.ttft_lines()[-1].partition(" sent_bytes=")[2].split()[0])
    p50 = {name: median(ms for ms, _ in taken) for name, taken in samples.items()}
    upload_ms = sent_bytes * 8 / UPSTREAM_BITS_PER_S * 1000
    overhead = p50["Hotbed"] - ROUND_TRIP_S * 1000 - upload_ms
    target = f"under {_OVERHEAD_MS} ms"
    yield Row(
        "Over a round trip and the upload, p50", figure(overhead), "", "", target, overhead < _OVERHEAD_MS
    )
    yield f"uploading Hotbed's {sent_bytes:,} bytes takes {figure(upload_ms)}"
    for name, taken in samples.items():
        reconnects = sum(opened for _, opened in taken)
        if name != "Hotbed" and reconnects > len(taken) / 2:
            yield better(
                f"First token after {_THINKING_S} s idle, p50", p50["Hotbed"], name, p50[name], times=2
            )
        yield f"{name}: {figure(p50[name])}, connected during {reconnects} of {len(taken)} turns"


def idle_close(rig: Rig) -> Iterator[Line]:
    with distant_model(rig.model.port, rig.folder(), _IDLE_LIMIT_S) as far:
        hotbed = started(_hotbed(rig, far))
        hotbed.turn()
        failed, unhinted, hinted = 0, list[tuple[float, bool]](), list[tuple[float, bool]]()
        for samples in (unhinted, hinted) * min(rig.turns, 3):
            time.sleep(_IDLE_LIMIT_S + 1)
            if samples is hinted:
                hotbed.prewarm()
                time.sleep(_TYPING_S)
            try:
                samples.append(_timed(hotbed, far))
            except BenchError:
                failed += 1
    yield none_of(f"Server closes after {_IDLE_LIMIT_S} s: failed turns", failed)
    yield none_of("Handshakes in a turn after a hint", sum(opened for _, opened in hinted))
    with_hint, without = (figure(median(ms for ms, _ in samples)) for samples in (hinted, unhinted))
    yield f"p50 {with_hint} after a hint, {without} without"


def _hotbed(rig: Rig, far: DistantModel) -> Daemon:
    return rig.hotbed(SCRIPTED_BASE_URL=f"{far.url}/v1", SSL_CERT_FILE=far.ca_file)


def _timed(side: Agent, far: DistantModel) -> tuple[float, bool]:
    """The first token's time, and whether a connection was opened before it came."""
    began = time.monotonic()
    first_text_ms = side.turn().first_text_ms
    # The one that primes the next turn comes later than this; a handshake on the path, earlier.
    latest = began + first_text_ms / 1000 - ROUND_TRIP_S
    return first_text_ms, any(began <= at <= latest for at in far.connections())
