"""Loading an earlier session into an editor, beside pi through its ACP adapter."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import msgspec

from scripts.bench import histories
from scripts.bench.acp_editor import editor_of
from scripts.bench.agent import Stopwatch
from scripts.bench.errors import require
from scripts.bench.install import installed_adapter, installed_pi
from scripts.bench.rig import Rig, started
from scripts.bench.sampling import alternate
from scripts.bench.scoreboard import Line, better, figure

_ROUNDS = 5
_SETTLE_S = 0.3  # a load is followed by priming, which must not compete with the other side's
_SIZES = (12, 2004)  # messages, in turns of six


class _Loaded(NamedTuple):
    start_ms: float  # until the agent has answered `initialize`
    load_ms: float


def load(rig: Rig) -> Iterator[Line]:
    for messages in _SIZES:
        sides = _hotbed(rig, messages), _pi(rig, messages)
        ours, theirs = alternate(min(rig.turns, _ROUNDS), *sides, warm_up=1)
        load_ms, start_ms, whole_ms = (
            [median(map(part, side)) for side in (ours, theirs)]
            for part in (lambda each: each.load_ms, lambda each: each.start_ms, sum)
        )
        yield better(f"Editor loads {messages:,} messages, p50", load_ms[0], "pi-acp", load_ms[1], times=3)
        yield better("The same with the agent's start, p50", whole_ms[0], "pi-acp", whole_ms[1], times=1)
        yield f"the start alone {figure(start_ms[0])}, pi-acp {figure(start_ms[1])}"


def _hotbed(rig: Rig, messages: int) -> Callable[[], _Loaded]:
    daemon = rig.hotbed()
    histories.write_log(daemon, "history", map(msgspec.json.encode, histories.live_context(messages)))
    command = started(daemon).build.program, "acp"
    return lambda: _load(command, daemon.variables, "history", rig.workspace, messages)


def _pi(rig: Rig, messages: int) -> Callable[[], _Loaded]:
    peer = rig.pi()
    home = peer.session_file.parent
    peer.session_file = home / ".pi/agent/sessions/project/history.jsonl"  # where its adapter looks
    peer.session_file.parent.mkdir(parents=True)
    histories.give_pi_history(peer, messages)
    session_id = json.loads(peer.session_file.read_text().partition("\n")[0])["id"]
    path = os.pathsep.join([*(str(program.parent) for program in installed_pi()), os.environ["PATH"]])
    variables = {"HOME": str(home), "PI_OFFLINE": "1", "PATH": path}
    return lambda: _load([installed_adapter("pi-acp")], variables, session_id, rig.workspace, messages)


def _load(
    command: Sequence[str | Path], variables: Mapping[str, str], session_id: str, cwd: Path, messages: int
) -> _Loaded:
    stopwatch = Stopwatch()
    with editor_of(command, variables) as editor:
        start_ms = stopwatch.ms()
        editor.ask("session/load", sessionId=session_id, cwd=str(cwd), mcpServers=[])
        loaded = _Loaded(start_ms, stopwatch.ms() - start_ms)
    require(editor.updates >= messages, f"only {editor.updates} updates came for {messages} messages")
    time.sleep(_SETTLE_S)
    return loaded
