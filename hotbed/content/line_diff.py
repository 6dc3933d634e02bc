"""How two versions of a file differ, line by line, in bounded time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_SPLIT_OVER = 300  # lines; difflib's time can grow with their square
_MATCHED_UP_TO = 5000
_DEEPEST_SPLIT = 16


class LineHunk(NamedTuple):
    """The starts count from 0. Each line has a mark ahead of it: a blank, `-` or `+`."""

    old_start: int
    new_start: int
    lines: list[bytes]


class _Change(NamedTuple):
    old: range
    new: range


def common_prefix(first: Iterable[object], second: Iterable[object]) -> int:
    length = 0
    for ours, theirs in zip(first, second, strict=False):
        if ours != theirs:
            break
        length += 1
    return length


def common_ends(first: Sequence[object], second: Sequence[object]) -> tuple[int, int]:
    """The lengths of the common prefix, and of the common suffix of the rest."""
    prefix = common_prefix(first, second)
    return prefix, common_prefix(reversed(first[prefix:]), reversed(second[prefix:]))


def line_hunks(old: list[bytes], new: list[bytes], context: int) -> list[LineHunk]:
    hunks: list[LineHunk] = []
    done = 0  # lines of `old` up to the last change
    for change in _changes(old, new, 0, 0, _DEEPEST_SPLIT):
        if hunks and change.old.start - done > 2 * context:
            hunks[-1].lines.extend(_marked(b" ", old[done : done + context]))
        if not hunks or change.old.start - done > 2 * context:
            done = max(change.old.start - context, 0)
            hunks.append(LineHunk(done, change.new.start - (change.old.start - done), []))
        lines = hunks[-1].lines
        lines += _marked(b" ", old[done : change.old.start])
        lines += _marked(b"-", old[change.old.start : change.old.stop])
        lines += _marked(b"+", new[change.new.start : change.new.stop])
        done = change.old.stop
    if hunks:
        hunks[-1].lines.extend(_marked(b" ", old[done : done + context]))
    return hunks


def _marked(mark: bytes, lines: list[bytes]) -> list[bytes]:
    return [mark + line for line in lines]


def _changes(old: list[bytes], new: list[bytes], old_at: int, new_at: int, splits: int) -> Iterator[_Change]:
    prefix, suffix = common_ends(old, new)
    old, new = old[prefix : len(old) - suffix], new[prefix : len(new) - suffix]
    old_at, new_at = old_at + prefix, new_at + prefix
    shortest, longest = sorted((len(old), len(new)))
    if not longest:
        return
    if shortest and longest > _SPLIT_OVER and splits and (anchor := _anchor(old, new)):
        ours, theirs = anchor
        yield from _changes(old[:ours], new[:theirs], old_at, new_at, splits - 1)
        yield from _changes(old[ours:], new[theirs:], old_at + ours, new_at + theirs, splits - 1)
    elif not shortest or longest == 1 or longest > _MATCHED_UP_TO:
        yield _Change(range(old_at, old_at + len(old)), range(new_at, new_at + len(new)))
    else:
        import difflib  # most edits need none

        for kind, old_from, old_to, new_from, new_to in difflib.SequenceMatcher(None, old, new).get_opcodes():
            if kind != "equal":
                yield _Change(
                    range(old_at + old_from, old_at + old_to), range(new_at + new_from, new_at + new_to)
                )


def _anchor(old: list[bytes], new: list[bytes]) -> tuple[int, int] | None:
    """The places of a line that each version has once, near the middle."""
    in_old, in_new = Counter(old), Counter(new)
    unique = [at for at, line in enumerate(old) if in_old[line] == 1 and in_new[line] == 1]
    if not unique:
        return None
    middle = unique[len(unique) // 2]
    return middle, new.index(old[middle])
