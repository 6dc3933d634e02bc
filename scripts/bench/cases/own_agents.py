"""What a product pays for its own agent and its own tools."""

import os
import subprocess
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median

import hotbed
from hotbed.scripted import Reply
from scripts.bench.agent import PROMPT
from scripts.bench.cases.first_token import request_bytes, stages
from scripts.bench.errors import require
from scripts.bench.install import CLAUDE_SDK_VERSION, installed_claude_sdk
from scripts.bench.rig import Rig, started
from scripts.bench.sampling import alternate, first_text, p95
from scripts.bench.scoreboard import Line, better, figure, none_of, within

_TOOLS, _STEPS, _ROUNDS = 20, 100, 3
_PERSONA = "You answer the customers of a shop."
_DRIVER = Path(__file__).parents[1] / "claude_sdk_driver.py"
_PARAMETERS = {
    "type": "object",
    "properties": {
        "customer": {"type": "string", "description": "The customer's id, as the shop's records have it"},
        "limit": {"type": "integer", "description": "At most this many records", "minimum": 1},
        "state": {"type": "string", "enum": ["open", "shipped", "refunded"]},
    },
    "required": ["customer"],
}


def first_token(rig: Rig) -> Iterator[Line]:
    """The agent keeps every built-in tool, and its prompt is as long as the built-in one."""
    own, plain = started(rig.hotbed()), started(rig.hotbed())
    about = "Look up one kind of record in the shop's database, and return the newest first."
    own.session_fields = {
        "agent": {"system_prompt": " ".join([_PERSONA] * 30)},
        "caller_tools": [
            {"name": f"records_{number}", "description": about, "parameters": _PARAMETERS}
            for number in range(_TOOLS)
        ],
        "metadata": {"tenant": "bench"},
    }
    sizes = [request_bytes(rig, side) for side in (own, plain)]
    ours, control = alternate(rig.turns, first_text(own), first_text(plain))
    label = f"First token, own agent, {_TOOLS} tools, p50"
    yield within(label, median(ours), "plain", median(control), times=1.1)
    unprimed = sum(" start=primed " not in line for line in own.ttft_lines()[-rig.turns :])
    yield none_of("Of those turns, not primed", unprimed)
    yield f"requests of {sizes[0]:,} and {sizes[1]:,} bytes"
    yield stages(own, rig.turns)


def python_tool(rig: Rig) -> Iterator[Line]:
    """At the model, from the end of a reply with one call to the next whole request. Both use Anthropic's API."""
    daemon, calls = started(rig.hotbed_on("anthropic")), list[int]()

    @hotbed.tool
    def look_up(number: int) -> str:
        """Look an order up."""
        calls.append(number)
        return f"Order {number} has shipped."

    def through_hotbed() -> int:
        calls.clear()
        agent = {"system_prompt": _PERSONA, "tools": []}
        client.session(workspace=rig.workspace, agent=agent, tools=[look_up]).send(PROMPT).wait()
        return len(calls)

    def through_sdk() -> int:
        assert sdk.stdin and sdk.stdout
        print(file=sdk.stdin, flush=True)
        return int(sdk.stdout.readline() or 0)

    with hotbed.Client(env=daemon.variables, autostart=False) as client, _sdk_driver(rig) as sdk:
        sides = _gaps(rig, "look_up", through_hotbed), _gaps(rig, "mcp__shop__look_up", through_sdk)
        rounds = alternate(min(rig.turns, _ROUNDS), *sides, warm_up=1)
    ours, theirs = ([gap for gaps in side for gap in gaps] for side in rounds)
    yield better(
        "A step that calls a Python tool, p50", median(ours), "Claude Agent SDK", median(theirs), times=2
    )
    yield f"p95 {figure(p95(ours))}, claude-agent-sdk {CLAUDE_SDK_VERSION} {figure(p95(theirs))}"
    firsts = [median(gaps[0] for gaps in side) for side in rounds]
    yield f"A turn's first call: {figure(firsts[0])}, the SDK {figure(firsts[1])}"


def _gaps(rig: Rig, tool: str, turn: Callable[[], int]) -> Callable[[], list[float]]:
    def gaps_ms() -> list[float]:
        rig.model.script([Reply(calls=[(tool, {"number": number})]) for number in range(_STEPS)])
        calls, served = turn(), rig.model.served()
        require(
            (calls, len(served)) == (_STEPS, _STEPS + 1), f"{tool}: {calls} calls, {len(served)} requests"
        )
        return [(after.received_ns - before.answered_ns) / 1e6 for before, after in pairwise(served)]

    return gaps_ms


def _sdk_driver(rig: Rig) -> subprocess.Popen[str]:
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(rig.folder()),
        "ANTHROPIC_BASE_URL": rig.model.url,
        "ANTHROPIC_API_KEY": "sk-bench",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTO_COMPACT": "1",
    }
    command = [str(installed_claude_sdk()), "-P", str(_DRIVER), str(rig.workspace), PROMPT]
    return subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
