"""What the Python client and `hotbed acp` add to the first token."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from scripts.bench.acp_editor import editor_of, encoded_request
from scripts.bench.agent import PROMPT, Stopwatch, end
from scripts.bench.daemon import Daemon
from scripts.bench.errors import require
from scripts.bench.inbox import Inbox
from scripts.bench.rig import Rig, started
from scripts.bench.sampling import alternate, first_text, p95
from scripts.bench.scoreboard import Line, better, figure, within

# The clients send their environment with each turn, so it is as large here as a developer's shell's.
_SHELL = {f"SHELL_VARIABLE_{number}": "/some/folder" * 4 for number in range(60)}
_COLD_ROUNDS = 15
_TIMED_CLIENT = Path(__file__).parents[1] / "timed_client.py"


def python_client(rig: Rig) -> Iterator[Line]:
    hotbed = started(rig.hotbed())
    with through_python_client(hotbed) as first_text_ms:
        ours, raw = alternate(rig.turns, first_text_ms, first_text(hotbed))
    yield within("Through the Python client, p50", median(ours), "raw HTTP", median(raw), times=1.25)
    yield f"p95 {figure(p95(ours))}, raw HTTP {figure(p95(raw))}"


def no_daemon(rig: Rig) -> Iterator[Line]:
    sides = rig.hotbed().run_command_and_stop, rig.pi().run_command
    ours, theirs = alternate(min(rig.turns, _COLD_ROUNDS), *sides, warm_up=2)
    yield better("hotbed run with no daemon up, p50", median(ours), "pi -p", median(theirs), times=1.5)
    yield f"p95 {figure(p95(ours))}, pi {figure(p95(theirs))}"


def acp(rig: Rig) -> Iterator[Line]:
    hotbed, pi = started(rig.hotbed()), started(rig.pi())
    with through_acp(hotbed) as first_text_ms:
        ours, theirs = alternate(rig.turns, first_text_ms, first_text(pi))
    yield within("Through hotbed acp, p50", median(ours), "resident pi", median(theirs), times=1)
    yield f"p95 {figure(p95(ours))}, pi {figure(p95(theirs))}"


@contextmanager
def through_python_client(hotbed: Daemon) -> Iterator[Callable[[], float]]:
    with _client_process(hotbed, "-P", _TIMED_CLIENT, hotbed.workspace, PROMPT) as (requests, inbox):

        def first_text_ms() -> float:
            os.write(requests, b"\n")
            return float(inbox.take_through(b"\n"))

        yield first_text_ms


@contextmanager
def through_acp(hotbed: Daemon) -> Iterator[Callable[[], float]]:
    with editor_of([hotbed.build.python, "-P", "-m", "hotbed", "acp"], hotbed.variables | _SHELL) as editor:
        session_id = editor.ask("session/new", cwd=str(hotbed.workspace), mcpServers=[])["sessionId"]
        blocks = [{"type": "text", "text": PROMPT}]
        prompt = encoded_request("session/prompt", sessionId=session_id, prompt=blocks)

        def first_text_ms() -> float:
            stopwatch = Stopwatch()
            editor.send(prompt)
            editor.inbox.wait_for(b'"agent_message_chunk"', b'"id":1')
            elapsed = stopwatch.ms()
            require(editor.result()["stopReason"] == "end_turn", "the turn did not succeed")
            return elapsed

        yield first_text_ms


@contextmanager
def _client_process(hotbed: Daemon, *arguments: str | Path) -> Iterator[tuple[int, Inbox]]:
    """The daemon's own Python with those arguments. Yields its input and its output."""
    command, pipe = [hotbed.build.python, *arguments], subprocess.PIPE
    client = subprocess.Popen(command, env=hotbed.variables | _SHELL, stdin=pipe, stdout=pipe)
    try:
        assert client.stdin and client.stdout
        yield client.stdin.fileno(), Inbox(client.stdout.fileno(), "the client")
    finally:
        end(client)
