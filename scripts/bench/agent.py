"""What a case needs from either side."""

import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from scripts.bench.errors import require
from scripts.bench.instant_model import MARK

PROMPT = "Say that you are done."
CONTEXT_WINDOW = 10_000_000  # so that nobody compacts
_EXIT_GRACE_S = 20


class Turn(NamedTuple):
    """A turn that completed, with no tool call failing."""

    first_text_ms: float
    total_ms: float
    text: str


class Agent(Protocol):
    """A resident program with a current session."""

    @property
    def pid(self) -> int: ...

    def turn(self, *, in_new_session: bool = False) -> Turn: ...

    def start(self) -> None: ...

    def stop(self) -> None: ...


class ResidentProgram:
    """What every driver has: a workspace, and a process once it has been started."""

    def __init__(self, workspace: Path) -> None:
        self.workspace = workspace
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    def stop(self) -> None:
        if self._process:
            end(self._process)


class Stopwatch:
    def __init__(self) -> None:
        self._began = time.perf_counter()

    def ms(self) -> float:
        return (time.perf_counter() - self._began) * 1000


def exec_to_first_text(command: Sequence[str | Path], workspace: Path, variables: Mapping[str, str]) -> float:
    stopwatch = Stopwatch()
    with subprocess.Popen(
        command,
        cwd=workspace,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        assert process.stdout
        first = process.stdout.read(len(MARK))
        elapsed = stopwatch.ms()
        _, complaint = process.communicate()
    require(first == MARK.encode() and process.returncode == 0, f"{command} said {first!r}, {complaint!r}")
    return elapsed


def end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.terminate()
        try:
            process.wait(_EXIT_GRACE_S)
        except subprocess.TimeoutExpired:
            process.kill()
