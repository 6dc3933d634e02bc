"""A program in a tmux server of its own."""

import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

_PATIENCE_S = 30


class Tmux:
    def __init__(
        self, command: Sequence[str | Path], folder: Path, env: Mapping[str, str], columns: int, rows: int
    ) -> None:
        self.columns = columns
        self._sockets = tempfile.TemporaryDirectory(dir="/tmp")  # a socket's path must be short
        self._env = {**env, "LANG": "C.UTF-8"}
        size = ["-x", str(columns), "-y", str(rows)]
        self._tmux("new-session", "-d", *size, "-c", str(folder), *map(str, command))

    def type(self, text: str) -> Self:
        self._tmux("send-keys", "-l", "--", text)
        return self

    def press(self, *keys: str) -> Self:
        """By tmux's names, such as `Enter` and `C-o`."""
        self._tmux("send-keys", *keys)
        return self

    def resize(self, columns: int, rows: int) -> Self:
        self.columns = columns
        self._tmux("resize-window", "-x", str(columns), "-y", str(rows))
        return self

    def text(self) -> str:
        """With the scrollback."""
        return self._tmux("capture-pane", "-p", "-S", "-").rstrip()

    def styled(self, *, scrollback: bool = False) -> str:
        """With the escape sequences for colours."""
        return self._tmux("capture-pane", "-p", "-e", *(["-S", "-"] if scrollback else [])).rstrip()

    def cursor(self) -> tuple[int, int]:
        """Its column and row."""
        column, row = self._tmux("display-message", "-p", "#{cursor_x} #{cursor_y}").split()
        return int(column), int(row)

    def sees(self, text: str, times: int = 1) -> Self:
        deadline = time.monotonic() + _PATIENCE_S
        while (shown := self.text()).count(text) < times:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{text!r} is not on the screen:\n{shown}")
            time.sleep(0.05)
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._sockets:
            self._tmux("kill-server", check=False)  # it has ended if its program has

    def _tmux(self, *arguments: str, check: bool = True) -> str:
        command = ["tmux", "-u", "-f", "/dev/null", "-S", f"{self._sockets.name}/tmux", *arguments]
        done = subprocess.run(command, env=self._env, capture_output=True, encoding="utf-8", check=check)
        return done.stdout
