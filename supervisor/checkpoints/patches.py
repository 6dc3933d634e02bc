"""A checkpoint's changes as people read them. Blocking."""

import io
import os
import stat
from collections.abc import Iterable

from hotbed.content.line_diff import line_hunks
from hotbed.protocol.checkpoints import ChangedFile, LeftOut
from supervisor.checkpoints.states import ABSENT, Change, FileState
from supervisor.checkpoints.store import CheckpointStore

_PATCH_BYTES = 8 << 20  # in one reply
_CONTEXT = 3


def shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


def left_out_of(changes: Iterable[Change]) -> list[LeftOut]:
    reasons = {change.path: change.left_out for change in changes}
    return [LeftOut(shown(path), reason) for path, reason in sorted(reasons.items()) if reason]


def changed_files(store: CheckpointStore, changes: Iterable[Change]) -> list[ChangedFile]:
    files, room = [], _PATCH_BYTES
    for change in changes:
        before, after = _as_file(change.before), _as_file(change.after or change.before)
        if before != after and not change.left_out:
            patch = _patch(store, change.path, before, after, room)
            room -= len(patch)
            files.append(
                ChangedFile(
                    shown(change.path),
                    "added" if before == ABSENT else "deleted" if after == ABSENT else "modified",
                    patch,
                    change.shared,
                )
            )
    return files


def _as_file(state: FileState) -> FileState:
    return ABSENT if stat.S_ISDIR(state.mode) else state


def _patch(store: CheckpointStore, path: bytes, before: FileState, after: FileState, room: int) -> str:
    old_name, new_name = _quoted(b"a/" + path), _quoted(b"b/" + path)
    head = f"diff --git {old_name} {new_name}\n"
    if before == ABSENT:
        head, old_name = f"{head}new file mode {after.mode:o}\n", os.devnull
    elif after == ABSENT:
        head, new_name = f"{head}deleted file mode {before.mode:o}\n", os.devnull
    elif before.mode != after.mode:
        head += f"old mode {before.mode:o}\nnew mode {after.mode:o}\n"
    too_long = f"{head}Files {old_name} and {new_name} differ by more than can be shown\n"
    if room <= 0:
        return too_long
    old, new = store.content(before), store.content(after)
    if old == new:
        return head
    if b"\0" in old or b"\0" in new:
        return f"{head}Binary files {old_name} and {new_name} differ\n"
    hunks = _hunks(io.BytesIO(old).readlines(), io.BytesIO(new).readlines())
    return f"{head}--- {old_name}\n+++ {new_name}\n{shown(hunks)}" if len(hunks) < room else too_long


def _hunks(old: list[bytes], new: list[bytes]) -> bytes:
    lines = []
    for hunk in line_hunks(old, new, _CONTEXT):
        marks = bytes(line[0] for line in hunk.lines)
        old_end, new_end = (
            hunk.old_start + len(marks) - marks.count(b"+"),
            hunk.new_start + len(marks) - marks.count(b"-"),
        )
        lines.append(b"@@ -%b +%b @@\n" % (_range(hunk.old_start, old_end), _range(hunk.new_start, new_end)))
        lines += hunk.lines
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _quoted(name: bytes) -> str:
    """As git writes a name that would otherwise break the line, or that is not UTF-8."""
    text = shown(name)
    if text.isprintable() and not {'"', "\\"} & set(text):
        return text
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in name) + '"'
