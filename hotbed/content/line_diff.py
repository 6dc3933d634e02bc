"""How two versions of a file differ, line by line, in bounded time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

# Lines. difflib's time can grow with their cube, so it gets small parts.
_SPLIT_OVER, _MATCHED_UP_TO = 20, 200
_MOST_WORK = 600_000  # lines looked at, and pairs of them compared: about a third of a second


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
    for change in _changes(old, new):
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


def _changes(old: list[bytes], new: list[bytes]) -> Iterator[_Change]:
    """In order. Once the work allowed is spent, each part that is left counts as replaced whole."""
    parts, work = [(old, new, 0, 0)], _MOST_WORK
    while parts:
        old, new, old_at, new_at = parts.pop()
        prefix, suffix = common_ends(old, new)
        old, new = old[prefix : len(old) - suffix], new[prefix : len(new) - suffix]
        old_at, new_at, longest = old_at + prefix, new_at + prefix, max(len(old), len(new))
        work -= longest
        if work < 0 or set(old).isdisjoint(new):
            if longest:
                yield _Change(range(old_at, old_at + len(old)), range(new_at, new_at + len(new)))
        elif longest > _SPLIT_OVER and (middle := _middle(old, new)):
            ours, theirs = middle
            parts.append((old[ours:], new[theirs:], old_at + ours, new_at + theirs))
            parts.append((old[:ours], new[:theirs], old_at, new_at))
        else:
            work -= len(old) * len(new)
            yield from _matched(old, new, old_at, new_at)


def _matched(old: list[bytes], new: list[bytes], old_at: int, new_at: int) -> Iterator[_Change]:
    import difflib  # most edits need none

    for kind, old_from, old_to, new_from, new_to in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            yield _Change(
                range(old_at + old_from, old_at + old_to), range(new_at + new_from, new_at + new_to)
            )


def _middle(old: list[bytes], new: list[bytes]) -> tuple[int, int] | None:
    """Where to split both: at a line that each has once, or else, if they are too long to match, in half."""
    in_old, in_new = Counter(old), Counter(new)
    unique = [at for at, line in enumerate(old) if in_old[line] == 1 and in_new[line] == 1]
    if not unique:
        return (len(old) // 2, len(new) // 2) if max(len(old), len(new)) > _MATCHED_UP_TO else None
    middle = unique[len(unique) // 2]
    return middle, new.index(old[middle])
