"""A change to a file as the model and the clients are shown it, bounded in time and size."""

import io
from collections.abc import Callable
from itertools import accumulate

from hotbed.content.line_diff import LineHunk, line_hunks
from hotbed.protocol.events import CallDiff, Hunk

_MOST_BYTES = 4_000_000  # from the first difference to the last
_BLOCK_BYTES = 16_384
_SHOWN_LINES, _SHOWN_CHARACTERS, _LINE_CHARACTERS = 400, 32_000, 2000
_QUOTED_CHARACTERS = 2000


def difference(old: bytes, new: bytes, room: int) -> bytes | None:
    """For the model. None if it would take too long, or more than `room` bytes."""
    if len(new) > len(old) + room or (hunks := _hunks(old, new, 2, str)) is None:
        return None
    lines = (line for hunk in hunks for line in (b"@@ line %d @@" % (hunk.new_start + 1), *hunk.lines))
    diff = b"".join(line.removesuffix(b"\n") + b"\n" for line in lines)
    return diff if len(diff) <= room else None


def call_diff(path: str, old: bytes | None, new: bytes, redact: Callable[[str], str]) -> CallDiff | None:
    """For clients. None for a binary file, or if it would take too long."""
    if b"\0" in new or b"\0" in (old or b"") or (hunks := _hunks(old or b"", new, 3, redact)) is None:
        return None
    marks = bytes(line[0] for hunk in hunks for line in hunk.lines)
    shown: list[Hunk] = []
    taken = whole = size = 0
    for hunk in hunks:
        lines = []
        for line in hunk.lines:
            if taken == _SHOWN_LINES or size > _SHOWN_CHARACTERS:
                break
            text = line.removesuffix(b"\n").removesuffix(b"\r").decode(errors="replace")
            lines.append(text if len(text) <= _LINE_CHARACTERS else f"{text[:_LINE_CHARACTERS]}…")
            taken, whole, size = taken + 1, whole + (lines[-1] == text), size + len(lines[-1])
        if lines:
            shown.append(Hunk(hunk.old_start + 1, hunk.new_start + 1, lines))
    return CallDiff(path, old is None, marks.count(b"+"), marks.count(b"-"), shown, len(marks) - whole)


def changed_lines(diff: CallDiff) -> str:
    """The changed places as they are now, in the form that `read` gives, so that they can be quoted."""
    quotes, room, is_cut = [], _QUOTED_CHARACTERS, bool(diff.omitted)
    for hunk in diff.hunks:
        lines = [line[1:] for line in hunk.lines if line[0] != "-"]
        count = sum(size <= room for size in accumulate(len(line) + 1 for line in lines))
        if count:
            quotes.append(
                "\n".join([f"[Lines {hunk.new_start}-{hunk.new_start + count - 1}]", *lines[:count]])
            )
            room -= len(quotes[-1])
        if count < len(lines):
            is_cut = True
            break
    return "\n".join([*quotes, "[Not all of the change is shown.]"] if is_cut else quotes)


def _hunks(old: bytes, new: bytes, context: int, redact: Callable[[str], str]) -> list[LineHunk] | None:
    start, end = far_from_changes(old, new, _BLOCK_BYTES)
    if max(len(old), len(new)) - start - end > _MOST_BYTES:
        return None
    before, after = (_lines(data[start : len(data) - end], redact) for data in (old, new))
    skipped = old.count(b"\n", 0, start)
    return [
        LineHunk(skipped + hunk.old_start, skipped + hunk.new_start, hunk.lines)
        for hunk in line_hunks(before, after, context)
    ]


def _lines(data: bytes, redact: Callable[[str], str]) -> list[bytes]:
    """Secrets are hidden first, since one may span lines."""
    hidden = redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return io.BytesIO(hidden).readlines()


def far_from_changes(old: bytes, new: bytes, block: int) -> tuple[int, int]:
    """How many bytes at each end are whole lines that lie at least `block` bytes from any change."""
    shared, start, end = min(len(old), len(new)), 0, 0
    while start + block <= shared and old[start : start + block] == new[start : start + block]:
        start += block
    while (
        start + end + block <= shared and old[-end - block : -end or None] == new[-end - block : -end or None]
    ):
        end += block
    last_line_end = old.find(b"\n", len(old) - end + block)
    return old.rfind(b"\n", 0, max(start - block, 0)) + 1, len(
        old
    ) - last_line_end - 1 if last_line_end >= 0 else 0
