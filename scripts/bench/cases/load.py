"""No pauses, many sessions, many turns at once, and a long life."""

import asyncio
import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterator
from statistics import median

import psutil

from hotbed.scripted import Reply, Request, ScriptedModel
from scripts.bench import process_tree
from scripts.bench.agent import Agent
from scripts.bench.crowd import crowd_at
from scripts.bench.daemon import Daemon
from scripts.bench.rig import Rig, started
from scripts.bench.sampling import alternate, first_text, stage_summary
from scripts.bench.scoreboard import Line, Row, figure, none_of, within

_ROTATION = 50
_STREAMS, _MANY_STREAMS = 64, 256
_BURST_SESSIONS, _BURST_EACH = 100, 50
_SOAK_TURNS, _SOAK_SESSION_TURNS = 10_000, 25
_FLAT = 1.1
_IDLE_S = 30


def no_pauses(rig: Rig) -> Iterator[Line]:
    hotbed, pi = started(rig.hotbed()), started(rig.pi())
    theirs = median(alternate(rig.turns, first_text(pi))[0])
    turns = 4 * rig.turns
    ours = _back_to_back(hotbed, rig.turns)
    yield within("Turns back to back, p50", ours, "resident pi, paced", theirs, times=2)
    yield stage_summary(hotbed.ttft_lines()[-turns:])
    yield f"pi back to back: {figure(_back_to_back(pi, rig.turns))}"

    sessions = itertools.cycle([_new_session(hotbed) for _ in range(_ROTATION)])

    def next_in_rotation() -> float:
        hotbed.session_id = next(sessions)
        return hotbed.turn().first_text_ms

    paced = median(alternate(_ROTATION, next_in_rotation, warm_up=0)[0])
    yield within(f"{_ROTATION} sessions in rotation, p50", paced, "resident pi, paced", theirs, times=2)
    yield stage_summary(hotbed.ttft_lines()[-_ROTATION:])
    hurried = median(next_in_rotation() for _ in range(turns))
    yield within("In rotation and back to back, p50", hurried, "resident pi, paced", theirs, times=2)
    yield stage_summary(hotbed.ttft_lines()[-turns:])


def first_turn(rig: Rig) -> Iterator[Line]:
    ours, theirs = list[float](), list[float]()
    for _ in range(min(rig.turns, 5)):
        for side, samples in ((rig.hotbed(), ours), (rig.pi(), theirs)):
            samples.append(started(side).turn().first_text_ms)
            side.stop()
    yield within("First turn once ready, p50", median(ours), "pi's first", median(theirs), times=1)


def streams(rig: Rig) -> Iterator[Line]:
    each_mib, wrong = _stream_at_once(rig, _STREAMS)
    label = f"{process_tree.MEMORY} of each of {_STREAMS} streaming turns"
    yield within(label, each_mib, "a further pi", _further_pi_mib(rig), times=0.25, unit="MiB")
    yield none_of(f"{_STREAMS} at once: lost or crossed", wrong)
    each_mib, wrong = _stream_at_once(rig, _MANY_STREAMS)
    yield none_of(f"{_MANY_STREAMS} at once: lost or crossed", wrong)
    yield f"{figure(each_mib, 'MiB')} each"


def burst(rig: Rig) -> Iterator[Line]:
    """Sessions submit all their turns one session after another, which is the unfair order."""
    total, gate = _BURST_SESSIONS * _BURST_EACH, threading.Event()
    with ScriptedModel(lambda _: Reply("Done.", hold=gate, hold_after=0)) as model:
        hotbed = started(_on(rig, model, HB_QUEUE_MAX=str(total)))
        yield from asyncio.run(_burst(hotbed, gate))
        lead = _greatest_lead([request.prompt.split()[-1] for request in model.requests])
    yield Row(
        "Most turns that a session got ahead",
        str(lead),
        f"of {_BURST_EACH} each",
        "",
        "3 or fewer",
        lead <= 3,
    )


def soak(rig: Rig) -> Iterator[Line]:
    hotbed = started(rig.hotbed())
    early = _footprint_after(hotbed, _SOAK_TURNS // 5)
    late = _footprint_after(hotbed, _SOAK_TURNS - _SOAK_TURNS // 5)
    for (what, unit), before, after in zip(_FOOTPRINT, early, late, strict=True):
        yield within(f"{what} after 10,000 turns", after, "after 2,000", before, times=_FLAT, unit=unit)


def idle_cpu(rig: Rig) -> Iterator[Line]:
    hotbed = started(rig.hotbed())
    hotbed.turn()
    process_tree.wait_until_idle(hotbed.pid)
    before = process_tree.cpu_ms(hotbed.pid)
    time.sleep(_IDLE_S)
    share = (process_tree.cpu_ms(hotbed.pid) - before) / (_IDLE_S * 10)
    yield Row(f"CPU of an idle daemon over {_IDLE_S} s", f"{share:.2f} %", "", "", "under 0.1 %", share < 0.1)


def _back_to_back(agent: Agent, turns: int) -> float:
    """Four sessions of that many turns, so that none grows longer than the paced one."""
    times = [agent.turn(in_new_session=number % turns == 0).first_text_ms for number in range(4 * turns)]
    return median(times)


def _new_session(hotbed: Daemon) -> str:
    hotbed.turn(in_new_session=True)
    return hotbed.session_id


def _on(rig: Rig, model: ScriptedModel, **settings: str) -> Daemon:
    return rig.hotbed(SCRIPTED_BASE_URL=f"{model.url}/v1", **settings)


def _further_pi_mib(rig: Rig) -> float:
    sides, totals = [], []
    for _ in range(2):
        sides.append(started(rig.pi()))
        sides[-1].turn()
        process_tree.wait_until_idle(sides[-1].pid)
        totals.append(sum(process_tree.memory_mib(side.pid) for side in sides))
    return totals[1] - totals[0]


def _stream_at_once(rig: Rig, count: int) -> tuple[float, int]:
    """Every reply stops halfway until all have, and each echoes its own prompt."""
    gate = threading.Event()

    def echo(request: Request) -> Reply:
        return Reply([request.prompt.split()[-1] + " "] * 200, hold=gate, hold_after=100)

    async def run(hotbed: Daemon, model: ScriptedModel) -> tuple[float, int]:
        idle_mib = process_tree.idle_memory_mib(hotbed.pid)
        async with crowd_at(hotbed) as crowd:
            sessions = [await crowd.session() for _ in range(count)]
            turns = asyncio.gather(*(crowd.turn(session, session) for session in sessions))
            await asyncio.to_thread(model.wait_for_requests, count, 120)
            busy_mib = await asyncio.to_thread(process_tree.idle_memory_mib, hotbed.pid)
            gate.set()
            wrong = sum(
                answer != f"{session} " * 200 for session, answer in zip(sessions, await turns, strict=True)
            )
        return (busy_mib - idle_mib) / count, wrong

    with ScriptedModel(echo) as model:
        hotbed = started(_on(rig, model, HB_QUEUE_WORKER_CONCURRENCY=str(count)))
        outcome = asyncio.run(run(hotbed, model))
        hotbed.stop()
    return outcome


async def _burst(hotbed: Daemon, gate: threading.Event) -> list[Line]:
    async with crowd_at(hotbed) as crowd:
        sessions = [await crowd.session() for _ in range(_BURST_SESSIONS)]
        probing, began = asyncio.create_task(crowd.probe_health()), time.monotonic()
        replies = []
        for session in sessions:
            replies += await asyncio.gather(*(crowd.submit(session, session) for _ in range(_BURST_EACH)))
        queued_s = time.monotonic() - began
        for session in sessions:  # the running turns have left room for a few more
            replies.append(await crowd.submit(session, session))
        gate.set()
        await crowd.wait_until_done()
        probing.cancel()
    accepted, last = sum(reply.status == 202 for reply in replies), replies[-1]
    succeeded = sum(" status=success " in line for line in hotbed.ttft_lines())
    refused = last.status == 429 and "Retry-After" in last.headers
    return [
        none_of(f"Burst of {accepted:,} queued: unfinished", accepted - succeeded),
        f"queued in {queued_s:.1f} s, all done in {time.monotonic() - began:.0f} s",
        none_of("Health checks that failed meanwhile", crowd.unhealthy, f"of {len(crowd.health_ms):,}"),
        f"/healthz p50 {figure(median(crowd.health_ms))}, slowest {figure(max(crowd.health_ms))}",
        Row("Past the queue's limit", str(last.status), "", "", "429 and a delay", refused),
    ]


def _greatest_lead(order: list[str]) -> int:
    done, lead = Counter(dict.fromkeys(order, 0)), 0
    for session in order:
        done[session] += 1
        lead = max(lead, done[session] - min(done.values()))
    return lead


_FOOTPRINT = ((process_tree.MEMORY, "MiB"), ("Descriptors", ""), ("Processes", ""))


def _footprint_after(hotbed: Daemon, turns: int) -> tuple[float, int, int]:
    for number in range(turns):
        hotbed.turn(in_new_session=number % _SOAK_SESSION_TURNS == 0)
    memory, members = process_tree.idle_memory_mib(hotbed.pid), process_tree.members(hotbed.pid)
    return memory, sum(map(psutil.Process.num_fds, members)), len(members)
