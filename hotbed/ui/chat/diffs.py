"""A change to a file, with line numbers, context, and the changed words marked."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from hotbed.content.line_diff import line_hunks
from hotbed.protocol.events import Hunk
from hotbed.ui.chat.blocks import Hanging, shared_start
from hotbed.ui.items import FileChange
from hotbed.ui.terminal import inert

_STYLES = {"+": "green", "-": "red"}
_HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_CONTEXT_LINES = 3
_LONGEST_MARKED = 1000  # characters


class _Line(NamedTuple):
    number: int
    sign: str
    text: Text


def hunks_of_patch(patch: str) -> list[Hunk]:
    hunks: list[Hunk] = []
    for line in patch.split("\n"):
        if header := _HUNK_HEADER.match(line):
            hunks.append(Hunk(int(header[1]), int(header[2]), []))
        elif hunks and line.startswith((" ", "+", "-")):
            hunks[-1].lines.append(line)
    return hunks


def hunks_of_change(change: FileChange) -> list[Hunk]:
    """From a call's arguments alone, which do not say where in the file the text is."""
    old, new = (
        text.encode(errors="replace").splitlines() for text in (change.old_text or "", change.new_text)
    )
    return [
        Hunk(hunk.old_start + 1, hunk.new_start + 1, [line.decode() for line in hunk.lines])
        for hunk in line_hunks(old, new, _CONTEXT_LINES)
    ]


def counts(added: int, removed: int) -> Text:
    return Text.assemble((f" +{added}" * bool(added), "green"), (f" -{removed}" * bool(removed), "red"))


def diff_lines(hunks: list[Hunk], *, numbered: bool = True) -> Iterator[RenderableType]:
    """A removed line has its old number, and any other its new one."""
    digits = max((len(str(max(h.old_start, h.new_start) + len(h.lines))) for h in hunks), default=0)
    for index, hunk in enumerate(hunks):
        if index:
            yield Text("⋮".rjust(digits if numbered else 0), "dim")
        for number, sign, text in _with_marks(_numbered(hunk)):
            gutter = (f"{number:{digits}} " if numbered else "", "dim"), (f"{sign} ", _STYLES.get(sign, ""))
            yield Hanging(Text.assemble(*gutter), text)


def _numbered(hunk: Hunk) -> Iterator[_Line]:
    old, new = hunk.old_start, hunk.new_start
    for line in hunk.lines:
        sign = line[:1]
        text = Text(inert(line[1:].removesuffix("\r")), _STYLES.get(sign, "dim"))
        yield _Line(old if sign == "-" else new, sign, text)
        old, new = old + (sign != "+"), new + (sign != "-")


def _with_marks(lines: Iterable[_Line]) -> Iterator[_Line]:
    """Each added line is compared with the one that it replaces."""
    for is_context, group in itertools.groupby(lines, lambda line: line.sign == " "):
        run = list(group)
        removed, added = ([line.text for line in run if line.sign == sign] for sign in "-+")
        if not is_context:
            for old, new in zip(removed, added, strict=False):
                _mark_difference(old, new)
        yield from run


def _mark_difference(old: Text, new: Text) -> None:
    if max(len(old), len(new)) > _LONGEST_MARKED:
        return
    before, after = re.findall(r"\w+|\W", old.plain), re.findall(r"\w+|\W", new.plain)
    start = before[: shared_start(before, after)]
    end = before[len(before) - shared_start(before[len(start) :][::-1], after[len(start) :][::-1]) :]
    if "".join([*start, *end]).strip():
        for text in (old, new):
            text.stylize("bold underline", len("".join(start)), len(text) - len("".join(end)))
