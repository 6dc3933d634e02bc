"""A program on a pseudo-terminal, whose keys and output are timed."""

import os
import re
import select
import subprocess
import termios
import time
import tty
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from scripts.bench.agent import Stopwatch, end
from scripts.bench.errors import require

ROWS, COLUMNS = 40, 120
_PATIENCE_S = 60.0
_PROBE, _PROBE_EVERY_S = "§", 0.002
# As a terminal answers them, so that no program waits for a timeout.
_ANSWERS = {
    b"\x1b[c": b"\x1b[?62;22c",
    b"\x1b[6n": b"\x1b[1;1R",
    b"\x1b]10;?": b"\x1b]10;rgb:dddd/dddd/dddd\x1b\\",
    b"\x1b]11;?": b"\x1b]11;rgb:1111/1111/1111\x1b\\",
}
_QUERY = re.compile(b"|".join(map(re.escape, _ANSWERS)))
_CONTROL = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]")


class Terminal:
    def __init__(self, command: Sequence[str | Path], folder: Path, variables: Mapping[str, str]) -> None:
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (ROWS, COLUMNS))
        tty.setcbreak(slave)  # so that any echo is the program's
        self._output = b""  # since the last key
        env = {**variables, "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        self._since_exec = Stopwatch()
        with open(slave, "r+b", 0) as ours:
            self._process = subprocess.Popen(
                command, cwd=folder, env=env, stdin=ours, stdout=ours, stderr=ours, start_new_session=True
            )

    def exec_to_echo(self) -> float:
        """Milliseconds until it shows a typed character. Keys keep coming, since early ones may be dropped."""
        while _PROBE.encode() not in self._output:
            require(self._since_exec.ms() < _PATIENCE_S * 1000, f"no prompt in {self._output[-500:]!r}")
            os.write(self._master, _PROBE.encode())
            self._read(_PROBE_EVERY_S)
        return self._since_exec.ms()

    def type(self, keys: str, *, until: str = "") -> float:
        """Milliseconds until that text is drawn."""
        self._output, stopwatch = b"", Stopwatch()
        os.write(self._master, keys.encode())
        while until.encode() not in _CONTROL.sub(b"", self._output):
            require(stopwatch.ms() < _PATIENCE_S * 1000, f"no {until!r} in {self._output[-500:]!r}")
            self._read(1.0)
        return stopwatch.ms()

    def wait(self, seconds: float) -> bytes:
        """Returns what has been drawn since the last key."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._read(left)
        return _CONTROL.sub(b"", self._output)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._master)
        end(self._process)

    def _read(self, timeout_s: float) -> None:
        if select.select([self._master], [], [], timeout_s)[0]:
            received = os.read(self._master, 1 << 16)
            self._output += received
            for query in _QUERY.findall(received):
                os.write(self._master, _ANSWERS[query])
