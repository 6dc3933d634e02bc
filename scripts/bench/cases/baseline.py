"""Each first-token situation on this checkout and on another commit, in turn."""

import random
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from statistics import median, quantiles

from scripts.bench.cases.clients import through_acp, through_python_client
from scripts.bench.cases.first_token import LONG_CONTEXT_BYTES, request_bytes
from scripts.bench.daemon import Daemon
from scripts.bench.errors import BenchError, require
from scripts.bench.install import THIS_BUILD, Build
from scripts.bench.rig import Rig, started
from scripts.bench.sampling import alternate, first_text, p95
from scripts.bench.scoreboard import Line, figure, within

Sampler = Callable[[], float]
Situation = Callable[[Rig, Build], AbstractContextManager[Sampler]]
_WARM_UP_ROUNDS = 3
# Two daemons of one build differ by about 3% for as long as they run, which more turns do not even out.
_TURNS_PER_DAEMON = 20
_BACK_TO_BACK_TURNS = 5
_RESAMPLINGS = 1000
# Each commit writes the history with its own code, since one may not read the other's format.
_WRITE_HISTORY = """
import sys
from pathlib import Path
from scripts.bench.daemon import Daemon
from scripts.bench.histories import give_hotbed_history

daemon = Daemon(Path(sys.argv[1]), Path(sys.argv[2]), "", {})
give_hotbed_history(daemon)
print(daemon.session_id)
"""


def compare(rig: Rig) -> Iterator[Line]:
    if (baseline := rig.baseline) is None:
        raise BenchError("name the commit to compare with: --baseline REV")
    situations: dict[str, Situation] = {
        "Next turn of a short session": _sampling(first_text),
        "Next turn, harness in a child": _sampling(first_text, HB_HARNESS_IN_PROCESS="0"),
        "600 KB in 1,500 messages": _long_context,
        "New session and its first turn": _sampling(partial(first_text, in_new_session=True)),
        "No standby, forked on demand": _sampling(first_text, HB_STANDBY="0"),
        "Turns back to back": _sampling(lambda daemon: partial(_back_to_back, daemon)),
        "hotbed run, exec to first text": _sampling(lambda daemon: daemon.run_command),
        "Through the Python client": partial(_through, through_python_client),
        "Through hotbed acp": partial(_through, through_acp),
    }
    for label, situation in situations.items():
        ours, theirs = _samples(rig, situation, THIS_BUILD, baseline)
        row = within(f"{label}, p50", median(ours), baseline.name, median(theirs), times=1)
        yield row._replace(target="no worse")
        yield f"p95 {figure(p95(ours))}, {baseline.name} {figure(p95(theirs))}; {_noise_note(ours, theirs)}"


def _samples(rig: Rig, situation: Situation, *builds: Build) -> list[list[float]]:
    """From several daemons of each build, which take turns at going first."""
    samples: dict[Build, list[float]] = {build: [] for build in builds}
    order = list(builds)
    for taken in range(0, rig.turns, _TURNS_PER_DAEMON):
        with ExitStack() as running:
            sides = [running.enter_context(situation(rig, build)) for build in order]
            new = alternate(min(_TURNS_PER_DAEMON, rig.turns - taken), *sides, warm_up=_WARM_UP_ROUNDS)
        for build, more in zip(order, new, strict=True):
            samples[build] += more
        order.reverse()
    return list(samples.values())


@contextmanager
def _running(daemon: Daemon) -> Iterator[Daemon]:
    """Stopped straight afterwards, so that it takes nothing from the next situation."""
    try:
        yield started(daemon)
    finally:
        daemon.stop()


def _sampling(sampler: Callable[[Daemon], Sampler], **settings: str) -> Situation:
    @contextmanager
    def situation(rig: Rig, build: Build) -> Iterator[Sampler]:
        with _running(rig.hotbed_of(build, settings)) as daemon:
            yield sampler(daemon)

    return situation


@contextmanager
def _through(
    client: Callable[[Daemon], AbstractContextManager[Sampler]], rig: Rig, build: Build
) -> Iterator[Sampler]:
    with _running(rig.hotbed_of(build, {})) as daemon, client(daemon) as sampler:
        yield sampler


@contextmanager
def _long_context(rig: Rig, build: Build) -> Iterator[Sampler]:
    daemon = rig.hotbed_of(build, {})
    command = [str(build.python), "-c", _WRITE_HISTORY, str(daemon.folder), str(daemon.workspace)]
    written = subprocess.run(command, cwd=build.source, capture_output=True, text=True)
    require(written.returncode == 0, f"{build.name} could not write a history: {written.stderr[-500:]}")
    daemon.session_id = written.stdout.strip()
    started(daemon).stop()  # the first start builds the index
    with _running(daemon):
        require(request_bytes(rig, daemon) >= LONG_CONTEXT_BYTES, f"{build.name} did not send the history")
        yield first_text(daemon)


def _back_to_back(daemon: Daemon) -> float:
    daemon.turn(in_new_session=True)  # which came after a pause
    return median(daemon.turn().first_text_ms for _ in range(_BACK_TO_BACK_TURNS))


def _noise_note(ours: list[float], theirs: list[float]) -> str:
    """Two equal builds miss the target half the time. An interval that holds 1 shows no difference."""
    choices = random.Random(0).choices
    ratios = [
        median(choices(ours, k=len(ours))) / median(choices(theirs, k=len(theirs)))
        for _ in range(_RESAMPLINGS)
    ]
    low, *_, high = quantiles(ratios, n=40)
    return f"95% interval of the ratio {low:.2f} to {high:.2f}"
