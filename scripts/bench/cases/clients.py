"""What the Python client and `hotbed acp` add to the first token."""

import json
import os
import subprocess
from collections.abc import Iterator
from statistics import median

from hotbed import Client
from hotbed.processes.programs import command
from scripts.bench.agent import PROMPT, Stopwatch, end
from scripts.bench.daemon import Daemon
from scripts.bench.errors import require
from scripts.bench.inbox import Inbox
from scripts.bench.rig import Rig, started
from scripts.bench.sampling import alternate, first_text, p95
from scripts.bench.scoreboard import Line, figure, within

# The clients send their environment with each turn, so it is as large here as a developer's shell's.
_SHELL = {f"SHELL_VARIABLE_{number}": "/some/folder" * 4 for number in range(60)}


def python_client(rig: Rig) -> Iterator[Line]:
    hotbed = started(rig.hotbed())
    with Client(env=hotbed.variables | _SHELL, autostart=False) as client:
        session = client.session(workspace=rig.workspace)

        def first_text_ms() -> float:
            stopwatch = Stopwatch()
            turn = session.send(PROMPT)
            next(turn.text())
            elapsed = stopwatch.ms()
            require(turn.wait().status == "success", "the turn did not succeed")
            return elapsed

        ours, raw = alternate(rig.turns, first_text_ms, first_text(hotbed))
    yield within("Through the Python client, p50", median(ours), "raw HTTP", median(raw), times=1.25)
    yield f"p95 {figure(p95(ours))}, raw HTTP {figure(p95(raw))}"


def acp(rig: Rig) -> Iterator[Line]:
    hotbed, pi = started(rig.hotbed()), started(rig.pi())
    pipe = subprocess.PIPE
    agent = subprocess.Popen(command("hotbed", "acp"), env=hotbed.variables | _SHELL, stdin=pipe, stdout=pipe)
    try:
        ours, theirs = alternate(rig.turns, _Editor(agent, hotbed).first_text_ms, first_text(pi))
    finally:
        end(agent)
    yield within("Through hotbed acp, p50", median(ours), "resident pi", median(theirs), times=1)
    yield f"p95 {figure(p95(ours))}, pi {figure(p95(theirs))}"


class _Editor:
    """JSON-RPC by hand, as pi is driven, so that neither side pays for a client library."""

    def __init__(self, agent: subprocess.Popen[bytes], hotbed: Daemon) -> None:
        assert agent.stdin and agent.stdout
        self._requests, self._inbox = agent.stdin.fileno(), Inbox(agent.stdout.fileno(), "hotbed acp")
        os.write(self._requests, _request("initialize", protocolVersion=1))
        self._result()
        os.write(self._requests, _request("session/new", cwd=str(hotbed.workspace), mcpServers=[]))
        blocks = [{"type": "text", "text": PROMPT}]
        self._prompt = _request("session/prompt", sessionId=self._result()["sessionId"], prompt=blocks)

    def first_text_ms(self) -> float:
        stopwatch = Stopwatch()
        os.write(self._requests, self._prompt)
        self._inbox.wait_for(b'"agent_message_chunk"', b'"id"')
        elapsed = stopwatch.ms()
        require(self._result()["stopReason"] == "end_turn", "the turn did not succeed")
        return elapsed

    def _result(self) -> dict[str, str]:
        while "id" not in (message := json.loads(self._inbox.take_through(b"\n"))):
            pass
        require("result" in message, f"hotbed acp refused: {message}")
        return dict(message["result"])


def _request(method: str, **params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
