"""Many turns stream at once, and many readers follow them all."""

import asyncio
import multiprocessing
import threading
import time
from collections.abc import Iterator
from statistics import median, quantiles

from hotbed.scripted import Reply, Request, ScriptedModel
from scripts.bench import feed_readers, process_tree
from scripts.bench.crowd import crowd_at
from scripts.bench.daemon import Daemon
from scripts.bench.rig import Rig, started
from scripts.bench.scoreboard import Line, Row, figure, none_of

_TURNS, _READERS = 256, 20
_DELTAS, _PACE_S = 100, 0.05
_MOST_MS = 50


def many_readers(rig: Rig) -> Iterator[Line]:
    gate = threading.Event()

    def count(request: Request) -> Reply:
        return Reply(_deltas(request.prompt.split()[-1]), hold=gate, hold_after=0, pace_s=_PACE_S)

    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with ScriptedModel(count) as model:
        hotbed = started(
            rig.hotbed(SCRIPTED_BASE_URL=f"{model.url}/v1", HB_QUEUE_WORKER_CONCURRENCY=str(_TURNS))
        )
        context.Process(
            target=feed_readers.follow, args=(hotbed.home.socket, _READERS, theirs), daemon=True
        ).start()
        theirs.close()
        ours.recv()
        sessions, seconds = asyncio.run(_stream_at_once(hotbed, model, gate))
        ours.send(None)
        readings: list[feed_readers.Reading] = ours.recv()
        hotbed.stop()
    label = f"{_TURNS} turns, {_READERS} feed readers"
    lost = sum(each.answers.get(name) != "".join(_deltas(name)) for each in readings for name in sessions)
    yield none_of(f"{label}: lost or reordered", lost + sum(each.out_of_order for each in readings))
    delays = [delay for each in readings for delay in each.delays_ms]
    p95 = quantiles(delays, n=20)[-1]
    yield Row(f"{label}: delay, p95", figure(p95), "", "", f"under {_MOST_MS} ms", p95 < _MOST_MS)
    rate = _TURNS * _DELTAS / seconds
    yield f"p50 {figure(median(delays))}, slowest {figure(max(delays))}; each got {rate:,.0f} deltas a second"


def _deltas(session: str) -> list[str]:
    return [f"{session[:4]}{number} " for number in range(_DELTAS)]


async def _stream_at_once(
    hotbed: Daemon, model: ScriptedModel, gate: threading.Event
) -> tuple[list[str], float]:
    """Every reply waits until all turns have reached the model. Also returns how long they then took."""
    async with crowd_at(hotbed) as crowd:
        sessions = [await crowd.session() for _ in range(_TURNS)]
        for session in sessions:
            await crowd.submit(session, session)
        await asyncio.to_thread(model.wait_for_requests, _TURNS, 120)
        await asyncio.to_thread(process_tree.wait_until_idle, hotbed.pid)
        began = time.monotonic()
        gate.set()
        await crowd.wait_until_done()
    return sessions, time.monotonic() - began
