"""`hotbed batch`: beside pi under xargs, on a fleet, and at length."""

import os
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from hotbed.scripted import Reply, Request, ScriptedModel
from scripts.bench.agent import Stopwatch, end
from scripts.bench.daemon import Daemon
from scripts.bench.errors import require
from scripts.bench.process_tree import cpu_ms
from scripts.bench.rig import Rig, started
from scripts.bench.scoreboard import Line, better, figure, within
from tests.live.servers import install_package
from tests.live.temporal import temporal_server
from tests.support.batches import repository, write_tasks

_PROMPT, _ADDED = "Add a note.", "A note."
_FILES = 20
_TASKS_FOR_EACH_TURN = 5  # 200 with the default --turns
_SLOTS, _FLEET_TASKS, _THINKING_S = 2, 24, 2.0
_SAMPLE_EVERY_S = 0.5


class _Measured(NamedTuple):
    ms_per_task: float
    command_mib: float  # at its peak
    supervisor_mib: float


def small_tasks(rig: Rig) -> Iterator[Line]:
    """Each clones a repository, has the model write a file, leaves a patch and removes the clone."""
    count, repo = rig.turns * _TASKS_FOR_EACH_TURN, _repository(rig)
    with _writing_model() as model:
        ours = _run_batch(rig, _daemon(rig, model), repo, count).ms_per_task
        pi, out = rig.pi(model.url), rig.folder()
        script = (
            f'git clone -q --no-hardlinks {shlex.quote(str(repo))} "$0" && cd "$0" && '
            f"{shlex.join([*map(str, pi.command), '-p', _PROMPT])} < /dev/null > /dev/null && git add -A && "
            f'git diff --cached --binary > {shlex.quote(str(out))}/"$0".patch && cd .. && rm -rf "$0"'
        )
        command = ["xargs", "-n", "1", "-P", str(os.cpu_count()), "sh", "-c", script]
        names, stopwatch = "\n".join(map(str, range(count))), Stopwatch()
        subprocess.run(command, input=names, text=True, cwd=rig.workspace, env=pi.variables, check=True)
        theirs = stopwatch.ms() / count
        _require_patches(out, count)
    yield better(f"Batch of {count}: time per task", ours, "pi under xargs", theirs, times=5)


def many_tasks(rig: Rig) -> Iterator[Line]:
    """It takes minutes."""
    fewer, repo = rig.turns * 25, _repository(rig)
    with _writing_model() as model:
        base, ours = (_run_batch(rig, _daemon(rig, model), repo, count) for count in (fewer, 10 * fewer))
    label, control = f"Batch of {10 * fewer:,}", f"of {fewer:,}"
    yield within(f"{label}: time per task", ours.ms_per_task, control, base.ms_per_task, times=1.1)
    memory = ours.command_mib + ours.supervisor_mib, base.command_mib + base.supervisor_mib
    yield within(f"{label}: peak memory", memory[0], control, memory[1], times=1.1, unit="MiB")
    for name, each in ((control, base), (f"of {10 * fewer:,}", ours)):
        yield f"{name}: the command {each.command_mib:.0f} MiB, the supervisor {each.supervisor_mib:.0f} MiB"


def three_workers(rig: Rig) -> Iterator[Line]:
    """With a model that takes 2 s, and two tasks at once on each worker."""
    install_package("temporal")
    repo = _repository(rig)
    with ExitStack() as stack:
        model = stack.enter_context(ScriptedModel(lambda _: Reply("Done.", delay_s=_THINKING_S)))
        address = stack.enter_context(temporal_server(rig.folder()))
        user, times = rig.hotbed(), []
        for further in (1, 2):
            for _ in range(further):
                stack.enter_context(_worker(_daemon(rig, model), address, _SLOTS))
            stopwatch = Stopwatch()
            command, out = _start_batch(rig, user, repo, _FLEET_TASKS, "--temporal", address)
            _require_success(command.wait(), out)
            times.append(stopwatch.ms() / 1000)
    yield better("Fleet: three workers", times[1], "one worker", times[0], times=2.7, unit="s")


def fleet_cost(rig: Rig) -> Iterator[Line]:
    """What a small task costs each part of a fleet, which is what bounds a large one."""
    install_package("temporal")
    count, repo = rig.turns * _TASKS_FOR_EACH_TURN, _repository(rig)
    with _writing_model() as model, temporal_server(rig.folder()) as address:
        (server,) = (child.pid for child in psutil.Process().children() if child.name() == "temporal")
        with _worker(daemon := _daemon(rig, model), address, 8) as worker:
            parts = {"Temporal's server": server, "the worker": worker, "its daemon": daemon.pid}
            before = {name: cpu_ms(pid) for name, pid in parts.items()}
            command, out = _start_batch(rig, rig.hotbed(), repo, count, "--temporal", address)
            _, command.returncode, usage = os.wait4(command.pid, 0)
            _require_success(command.returncode, out)
            spent = {name: cpu_ms(pid) - before[name] for name, pid in parts.items()}
        _require_patches(out, count)
    spent["the command"] = (usage.ru_utime + usage.ru_stime) * 1000
    yield "Fleet: CPU per task: " + ", ".join(f"{name} {figure(ms / count)}" for name, ms in spent.items())


@contextmanager
def _writing_model() -> Iterator[ScriptedModel]:
    def script(request: Request) -> Reply:
        model.requests.clear()
        write = ("write", {"path": "note.txt", "content": _ADDED})
        return Reply("Done.") if request.tool_results else Reply(calls=[write])

    with ScriptedModel(script) as model:
        yield model


@contextmanager
def _worker(daemon: Daemon, address: str, slots: int) -> Iterator[int]:
    """Gives its pid, once it takes tasks."""
    command = [str(daemon.build.program), "worker", "--temporal", address, "-j", str(slots)]
    log = daemon.folder / "worker.log"
    with log.open("wb") as output:
        worker = subprocess.Popen(command, env=daemon.variables, stderr=output)
    try:
        while "takes tasks" not in log.read_text():
            require(worker.poll() is None, log.read_text())
            time.sleep(0.05)
        yield worker.pid
    finally:
        end(worker)


def _repository(rig: Rig) -> Path:
    files = {f"module_{number}.py": f"value = {number}\n" * 100 for number in range(_FILES)}
    return Path(repository(rig.workspace / "repo", **files))


def _daemon(rig: Rig, model: ScriptedModel) -> Daemon:
    return started(rig.hotbed(SCRIPTED_BASE_URL=f"{model.url}/v1"))


def _start_batch(
    rig: Rig, daemon: Daemon, repo: Path, count: int, *options: str
) -> tuple[subprocess.Popen[bytes], Path]:
    tasks, out = rig.folder() / "tasks.jsonl", rig.folder()
    write_tasks(
        tasks, *({"id": str(number), "repo": str(repo), "prompt": _PROMPT} for number in range(count))
    )
    command = [str(daemon.build.program), "batch", str(tasks), "--out", str(out), *options]
    with open(out / "printed", "wb") as printed:
        return subprocess.Popen(command, env=daemon.variables, stdout=printed, stderr=printed), out


def _require_success(status: int, out: Path) -> None:
    require(status == 0, f"hotbed batch failed: {(out / 'printed').read_text()[-1000:]}")


def _run_batch(rig: Rig, daemon: Daemon, repo: Path, count: int) -> _Measured:
    command, out = _start_batch(rig, daemon, repo, count)
    stopwatch, peaks = Stopwatch(), [0.0, 0.0]
    processes = psutil.Process(command.pid), psutil.Process(daemon.pid)
    while command.poll() is None:
        peaks = [
            max(peak, each.memory_info().rss / 2**20) for peak, each in zip(peaks, processes, strict=True)
        ]
        with suppress(subprocess.TimeoutExpired):
            command.wait(_SAMPLE_EVERY_S)
    elapsed_ms = stopwatch.ms()
    daemon.stop()
    _require_success(command.returncode, out)
    _require_patches(out, count)
    return _Measured(elapsed_ms / count, *peaks)


def _require_patches(out: Path, count: int) -> None:
    whole = sum(f"+{_ADDED}" in patch.read_text() for patch in out.glob("*.patch"))
    require(whole == count, f"{whole} of {count} patches hold the change")
