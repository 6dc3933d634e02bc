"""What the built-in tools cost: bytes in the first request, and time between the model's replies."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from statistics import median

from hotbed.scripted import Reply
from hotbed.settings.agents import BUILT_IN_TOOLS
from scripts.bench.agent import Agent
from scripts.bench.errors import require
from scripts.bench.rig import Rig, started
from scripts.bench.sampling import alternate
from scripts.bench.scoreboard import Line, figure, within

_REQUEST_BYTES = 10_000
_STEPS, _ROUNDS = 5, 3
_FILE_LINES = (300, 15_000)


def first_request(rig: Rig) -> Iterator[Line]:
    """A session whose turns wait for a person has `ask_user` too."""
    hotbed = rig.hotbed(HB_APPROVALS="wait")
    sides: dict[str, Agent] = {
        "Hotbed": hotbed,
        "pi": rig.pi(),
        "codex": rig.codex(),
        "opencode": rig.opencode(),
    }
    bodies = {}
    for name, side in sides.items():
        started(side)
        rig.model.script(keep_bodies=True)
        side.turn()
        bodies[name] = max(
            (served.body for served in rig.model.served()), key=len
        )  # another asks for a title
        side.stop()
    ours = bodies.pop("Hotbed")
    offered = {tool["function"]["name"] for tool in json.loads(ours)["tools"]}
    require(offered == set(BUILT_IN_TOOLS), f"the request offers {sorted(offered)}")
    label = "First request, with every built-in tool"
    yield within(label, len(ours), "its limit", _REQUEST_BYTES, times=1, unit="B")
    yield ", ".join(f"{name} {figure(len(body), 'B')}" for name, body in bodies.items())


def each_tool(rig: Rig) -> Iterator[Line]:
    """From a reply with one call to the next request. Only Hotbed syncs, checkpoints and parses a changed file."""
    sides: list[Agent] = [started(rig.hotbed()), started(rig.pi())]
    for lines in _FILE_LINES:
        source = "".join(f"def f{n}(a):\n    return a + {n}\n\n" for n in range(lines // 3))
        for tool in ("read", "edit", "write"):

            def gap_ms(agent: Agent, tool: str = tool, source: str = source) -> float:
                for old in rig.workspace.glob("*.py"):
                    old.unlink()
                (rig.workspace / "a.py").write_text(source)
                calls = [
                    (tool, _arguments(tool, step, source, for_pi=agent is sides[1])) for step in range(_STEPS)
                ]
                return _gap_ms(rig, agent, [Reply(calls=[call]) for call in calls], in_new_session=True)

            ours, theirs = alternate(
                min(rig.turns, _ROUNDS), *(partial(gap_ms, side) for side in sides), warm_up=0
            )
            yield f"{tool}, {lines:,} lines of Python: {figure(median(ours))}, pi {figure(median(theirs))}"
    thinking = [Reply(thinking=["Hm. "] * 15, calls=[("bash", {"command": "true"})], pace_s=0.02)]
    turns = (partial(_gap_ms, rig, side, thinking, in_new_session=False) for side in sides)
    ours, theirs = alternate(min(rig.turns, 2 * _ROUNDS), *turns, warm_up=1)
    label = "A later turn's first command, after 300 ms of thinking, p50"
    yield within(label, median(ours), "resident pi", median(theirs), times=1)


def _arguments(tool: str, step: int, source: str, *, for_pi: bool) -> dict[str, object]:
    if tool == "read":
        return {"path": "a.py", "offset": step + 1}
    if tool == "write":
        return {"path": f"new_{step}.py", "content": source}
    old, new = ("oldText", "newText") if for_pi else ("old_text", "new_text")
    return {"path": "a.py", "edits": [{old: f"def f{step}(", new: f"def g{step}("}]}


def _gap_ms(rig: Rig, agent: Agent, replies: Sequence[Reply], *, in_new_session: bool) -> float:
    rig.model.script(replies)
    agent.turn(in_new_session=in_new_session)
    return median(
        (after.received_ns - before.answered_ns) / 1e6 for before, after in pairwise(rig.model.served())
    )
