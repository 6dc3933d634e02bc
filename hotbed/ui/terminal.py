"""Text from a model or a tool is shown on a terminal, never obeyed by it."""

import os
import sys
from collections.abc import Sequence

BELL = "\a"
_CONTROLS = [*range(9), *range(11, 32), *range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_VISIBLE = {code: ascii(chr(code))[1:-1] for code in _CONTROLS}


def inert(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_VISIBLE)


def one_line(text: str, width: int = 120) -> str:
    line = inert(" ".join(text[: 4 * width].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def in_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def scripted_notice(model: str) -> str:
    return f"{model} is a scripted model, not a real one"


def report(line: str) -> None:
    print(inert(line), file=sys.stderr, flush=True)


def is_interactive() -> bool:
    try:
        return (
            sys.stdin is not None and sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
        )
    except OSError:
        return False


class AnswerWriter:
    """The model's answer on stdout. A pipe or a file gets it exactly as it was written."""

    def __init__(self, *, enabled: bool = True) -> None:
        self._enabled = enabled
        self._on_terminal = sys.stdout.isatty()
        self._mid_line = False

    def write(self, text: str) -> None:
        if self._enabled:
            sys.stdout.buffer.write((inert(text) if self._on_terminal else text).encode())
            sys.stdout.buffer.flush()
            self._mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._mid_line:
            self.write("\n")
