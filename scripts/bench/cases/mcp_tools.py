"""What MCP servers cost: the first token, a call, processes and prompt bytes."""

import asyncio
import json
import os
import shlex
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from hotbed.scripted import Reply
from scripts.bench import process_tree
from scripts.bench.agent import Stopwatch
from scripts.bench.cases.first_token import request_bytes, stages
from scripts.bench.daemon import Daemon
from scripts.bench.errors import require
from scripts.bench.rig import Rig, started
from scripts.bench.sampling import alternate, first_text
from scripts.bench.scoreboard import Line, Row, better, figure, none_of, within

_SERVER = [sys.executable, "-P", str(Path(__file__).parents[1] / "tool_server.py")]
_NO_TELEMETRY = {"OTEL_SDK_DISABLED": "true"}
_SERVERS, _TOOLS_EACH, _SESSIONS, _CALLS = 5, 100, 20, 50
_SLOW_START_S = 3
_TOOL, _ARGUMENTS = "get_issues", {"text": "hello"}


def many_tools(rig: Rig) -> Iterator[Line]:
    loaded, bare = _with_servers(rig, _SERVERS), started(rig.hotbed())
    ours, control = alternate(rig.turns, first_text(loaded), first_text(bare))
    yield within("First token, 5 servers, 500 tools, p50", median(ours), "none", median(control), times=1.2)
    yield stages(loaded, rig.turns)


def after_restart(rig: Rig) -> Iterator[Line]:
    slow = ["sh", "-c", f"sleep {_SLOW_START_S}; exec {shlex.join(_SERVER)}"]
    loaded, bare = _with_servers(rig, 1, slow), started(rig.hotbed())
    bare.turn()

    def restarted_ms(daemon: Daemon) -> float:
        daemon.stop()
        return started(daemon).turn().first_text_ms

    rig.model.script(keep_bodies=True)
    sides = (lambda: restarted_ms(bare)), (lambda: restarted_ms(loaded))
    control, ours = alternate(min(rig.turns, 5), *sides, warm_up=0)
    require(_TOOL.encode() in rig.model.served()[-1].body, "the server's tools were not offered")
    waits = sum("mcp_connect" in line for line in loaded.ttft_lines()[-len(ours) :])
    yield none_of("Waits for a 3 s server after a restart", waits)
    yield f"first token {figure(median(ours))}, with no server {figure(median(control))}"


def call_overhead(rig: Rig) -> Iterator[Line]:
    ours, theirs, detail = _calls_beside_the_sdk(rig, _SERVER, _CALLS)
    yield within("A tool call through the sidecar, p50", ours, "the SDK", theirs, times=1.5)
    yield detail


def large_result(rig: Rig) -> Iterator[Line]:
    """It has no target. Hotbed's time includes hiding secrets in the result and saving it to a file."""
    ours, theirs, _ = _calls_beside_the_sdk(rig, [*_SERVER, "5000000"], 4)
    yield f"a 5 MB result takes {figure(ours)}, with the SDK {figure(theirs)}: {ours / theirs:.2f}x"


def _calls_beside_the_sdk(rig: Rig, server: list[str], count: int) -> tuple[float, float, str]:
    """Hotbed's time runs from a call's `started` event to its `completed` one.

    Its calls have a model request between them, and a server that has rested answers more slowly. So the SDK
    leaves the same gap between its own. Its time without one is shown too.
    """
    os.environ.update(_NO_TELEMETRY)
    daemon = _with_servers(rig, 1, server, pinned=[_TOOL])
    gaps_s: list[float] = []

    def through_hotbed() -> list[float]:
        # Each differs, or the turn would be stopped for repeating itself.
        calls = [(f"mcp__s0__{_TOOL}", {**_ARGUMENTS, "limit": number}) for number in range(count)]
        rig.model.script([Reply(calls=[call]) for call in calls])
        daemon.turn(in_new_session=True)
        while daemon.session_id not in daemon.ttft_lines()[-1]:
            time.sleep(0.01)
        input_id = daemon.ttft_lines()[-1].partition(" input=")[2].split()[0]
        stream = daemon.get(f"/v1/sessions/{daemon.session_id}/turns/{input_id}/events")
        events = [json.loads(line[5:]) for line in stream.splitlines() if line.startswith(b"data:")]
        times = [datetime.fromisoformat(e["timestamp"]) for e in events if e["event_type"] == "tool_call"]
        require(len(times) == 2 * count, f"{len(times)} events for {count} calls")
        spans_s = [(later - earlier).total_seconds() for earlier, later in pairwise(times)]
        gaps_s.extend(spans_s[1::2])
        return [span * 1000 for span in spans_s[::2]]

    def direct(gap_s: float) -> list[float]:
        return asyncio.run(_direct_calls_ms(server, count, gap_s))

    sides = through_hotbed, lambda: direct(median(gaps_s)), lambda: direct(0)
    rounds = alternate(min(rig.turns, 5), *sides, warm_up=1)
    ours, theirs, unbroken = (median(call for calls in side for call in calls) for side in rounds)
    return (
        ours,
        theirs,
        f"{figure(median(gaps_s) * 1000)} between calls; the SDK with no gap {figure(unbroken)}",
    )


def shared_servers(rig: Rig) -> Iterator[Line]:
    daemon, seen = _with_servers(rig, _SERVERS, pinned=[_TOOL]), set[int]()
    for _ in range(_SESSIONS):
        rig.model.script([Reply(calls=[(f"mcp__s{n}__{_TOOL}", _ARGUMENTS) for n in range(_SERVERS)])])
        daemon.turn(in_new_session=True)
        seen |= {child.pid for child in psutil.Process(_sidecar(daemon)["pid"]).children()}
    label = f"Server processes over {_SESSIONS} sessions"
    yield Row(label, str(len(seen)), f"{_SERVERS} servers", "", "one each", len(seen) == _SERVERS)


def definition_bytes(rig: Rig) -> Iterator[Line]:
    """Hotbed never puts 500 tools inline, so the control is five times what one server's hundred take."""
    base = request_bytes(rig, started(rig.hotbed()))
    ours = _first_request_bytes(rig, _with_servers(rig, _SERVERS)) - base
    inline = _first_request_bytes(rig, _with_servers(rig, 1, HB_MCP_INLINE_BYTES="1000000")) - base
    yield better(
        "Definitions of 500 tools", ours / 1000, "inline", _SERVERS * inline / 1000, times=10, unit="KB"
    )


def _with_servers(
    rig: Rig, count: int, command: list[str] = _SERVER, pinned: list[str] | None = None, **settings: str
) -> Daemon:
    """After one turn, with every catalogue cached."""
    daemon = rig.hotbed(**settings)
    entry = {"command": command[0], "args": command[1:], "env": _NO_TELEMETRY, "required": True}
    servers = {f"s{number}": entry | {"pinned": pinned or []} for number in range(count)}
    os.makedirs(daemon.home.config)
    Path(daemon.home.mcp_file).write_text(json.dumps({"mcpServers": servers}))
    started(daemon).turn()
    time.sleep(0.2)  # the status trails the sidecar
    listed = [server["tools"] for server in _sidecar(daemon)["servers"]]
    require(listed == [_TOOLS_EACH] * count, f"the servers did not load: {_sidecar(daemon)}")
    process_tree.wait_until_idle(daemon.pid)
    return daemon


def _first_request_bytes(rig: Rig, daemon: Daemon) -> int:
    daemon.session_id = ""
    return request_bytes(rig, daemon)


def _sidecar(daemon: Daemon) -> Any:
    return json.loads(daemon.get("/v1/status"))["sidecar"]


async def _direct_calls_ms(server: list[str], count: int, gap_s: float) -> list[float]:
    from mcp import Client, StdioServerParameters

    times = []
    async with Client(StdioServerParameters(command=server[0], args=server[1:], env=_NO_TELEMETRY)) as client:
        await client.list_tools()
        for _ in range(2 * count):
            await asyncio.sleep(gap_s)
            stopwatch = Stopwatch()
            result = await client.call_tool(_TOOL, _ARGUMENTS)
            times.append(stopwatch.ms())
            require(not result.is_error, "the direct call failed")
    return times[count:]  # Hotbed's server is warm too
