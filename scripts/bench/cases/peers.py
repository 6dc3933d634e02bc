"""The next turn of a short session on every resident peer, and what each holds while idle."""

from collections.abc import Iterator
from statistics import median

from scripts.bench import process_tree
from scripts.bench.agent import Agent
from scripts.bench.cases.first_token import stages
from scripts.bench.errors import require
from scripts.bench.instant_model import MARK
from scripts.bench.rig import Rig, started
from scripts.bench.sampling import alternate, first_text, p95
from scripts.bench.scoreboard import Line, better, figure


def next_turn(rig: Rig) -> Iterator[Line]:
    hotbed = rig.hotbed()
    sides: dict[str, Agent] = {
        "Hotbed": hotbed,
        "pi": rig.pi(),
        "codex": rig.codex(),
        "opencode": rig.opencode(),
    }
    for name, side in sides.items():
        require(started(side).turn().text.startswith(MARK), f"{name} did not relay the model's answer")
    samples = dict(zip(sides, alternate(rig.turns, *map(first_text, sides.values())), strict=True))
    ours = median(samples["Hotbed"])
    for name in list(sides)[1:]:
        yield better(
            "Next turn of a short session, p50", ours, f"resident {name}", median(samples[name]), times=2
        )
    yield "p95: " + ", ".join(f"{name} {figure(p95(times))}" for name, times in samples.items())
    idle = (f"{name} {figure(process_tree.idle_memory_mib(side.pid), 'MiB')}" for name, side in sides.items())
    yield f"idle {process_tree.MEMORY} after those turns: " + ", ".join(idle)
    yield stages(hotbed, rig.turns)
