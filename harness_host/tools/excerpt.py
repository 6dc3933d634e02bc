"""Picks the lines of a long build or test log that matter: how it began, what failed, and the summary."""

import re
from collections.abc import Iterable, Iterator

_HEAD_SHARE, _TAIL_SHARE = 0.05, 0.3
_LINE_CHARACTERS = 400
_GAP_BYTES = 45  # for the line that stands for those left out
_SUMMARY_CHARACTERS = 2000
# What test runners and compilers print for a failure, and then what any program might.
_FAILURE = re.compile(
    r"^(?:E   |_{3,} .* _{3,}$|error(?:\[\w+\])?:|FAIL|--- FAIL|Traceback|panic:|test result: FAILED)"
    r"|^\s*(?:not ok |[●✖✗] |[\w.]*(?:Error|Exception)\b.*:)"
    r"|: (?:fatal )?error\b|panicked at|undefined reference|: \*\*\* "
)
_TROUBLE = re.compile(r"(?i)\b(?:error|fail(?:ed|ure)?|fatal|exception)\b")
_FAILED_RUN = re.compile(
    r"\b[1-9]\d* (?:failed|failing)\b|^\S fail [1-9]|^FAIL|^error: |^\S*make\S*: \*\*\* ", re.MULTILINE
)
_AROUND = (
    (0, 1),
    (3, 8),
    (6, 25),
)  # lines before and after: first each failure's message, then its surroundings


def ends_in_failure(log: str) -> bool:
    """For a command whose status says nothing, as after `| cat` or `; echo done`."""
    return _FAILED_RUN.search(log[-_SUMMARY_CHARACTERS:]) is not None


def excerpt(log: str, room: int) -> str | None:
    """In about `room` bytes. None if no line tells of a failure."""
    lines = [
        line
        if len(line) <= _LINE_CHARACTERS
        else f"{line[: _LINE_CHARACTERS // 2]} […] {line[-_LINE_CHARACTERS // 2 :]}"
        for line in log.split("\n")
    ]
    failures = _distinct(lines, _FAILURE) or _distinct(lines, _TROUBLE)
    if not failures:
        return None
    chosen: set[int] = set()
    left = room - _choose(reversed(range(len(lines))), lines, chosen, int(room * _TAIL_SHARE))
    left -= _choose(range(len(lines)), lines, chosen, int(room * _HEAD_SHARE))
    # The first failure comes first, since later ones often follow from it.
    left -= _choose(_around(failures[:2], *_AROUND[-1], len(lines)), lines, chosen, left // 2)
    for before, after in _AROUND:
        left -= _choose(_around(failures, before, after, len(lines)), lines, chosen, left)
    return "\n".join(_with_gaps(lines, sorted(chosen)))


def _distinct(lines: list[str], pattern: re.Pattern[str]) -> list[int]:
    """The first of the matching lines that differ only in their numbers."""
    first: dict[str, int] = {}
    for number, line in enumerate(lines):
        if pattern.search(line):
            first.setdefault(re.sub(r"\d+", "", line), number)
    return list(first.values())


def _around(numbers: list[int], before: int, after: int, count: int) -> Iterator[int]:
    for number in numbers:
        yield from range(number, min(number + after + 1, count))
        yield from range(number - 1, max(number - before, 0) - 1, -1)


def _choose(wanted: Iterable[int], lines: list[str], chosen: set[int], room: int) -> int:
    """Adds lines until one does not fit. Returns the bytes that they take."""
    used = 0
    for number in wanted:
        if number not in chosen:
            stands_alone = chosen.isdisjoint((number - 1, number + 1))
            size = len(lines[number].encode()) + 1 + _GAP_BYTES * stands_alone
            if used + size > room:
                break
            used += size
            chosen.add(number)
    return used


def _with_gaps(lines: list[str], numbers: list[int]) -> Iterator[str]:
    expected = 0
    for number in numbers:
        if number > expected:
            yield f"[Lines {expected + 1}-{number} are left out.]"
        yield lines[number]
        expected = number + 1
