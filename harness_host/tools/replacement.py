"""Replaces text in a file's bytes and leaves every other byte alone.

Models write "\\n" whatever the file uses. So a bare "\\n" matches either line ending, and new lines get
the ending in use where they land. An `old` that spells out "\\r" makes both texts literal.
"""

import itertools
import re
from collections import defaultdict, deque

from harness_host.tools.base import ToolError

_ANY_ENDING = rb"(?:\r\n|(?<!\r)\n)"
_LINE = re.compile(rb"^(.*?)(\r?\n)", re.MULTILINE)
_PLACES_NAMED = 10


def replaced(data: bytes, old: bytes, new: bytes, *, everywhere: bool) -> tuple[bytes, int]:
    """The new bytes and the count of replacements. Raises ToolError."""
    literal = b"\r" in old or b"\r\n" not in data
    pattern = re.compile(re.escape(old) if literal else _ANY_ENDING.join(map(re.escape, old.split(b"\n"))))
    first = pattern.search(data)
    if first is None:
        raise ToolError(f"old_text was not found. {_why_missing(data, old)}")
    if not everywhere and pattern.search(data, first.start() + 1):
        raise ToolError(
            f"old_text matches in more than one place, starting at lines {_places(data, pattern)}. "
            "Include more of the text around it, or set replace_all."
        )
    verbatim = literal or b"\n" not in new
    return pattern.subn(lambda match: new if verbatim else _with_local_endings(new, match), data)


def _with_local_endings(new: bytes, match: re.Match[bytes]) -> bytes:
    """A line that stays keeps its ending. Any other takes that of the old line in its place."""
    old_lines: list[tuple[bytes, bytes]] = _LINE.findall(match[0])
    kept: defaultdict[bytes, deque[bytes]] = defaultdict(deque)
    for text, ending in old_lines:
        kept[text].append(ending)
    beyond = itertools.repeat(_ending_near(match.string, match.end()))
    in_place = itertools.chain((ending for _, ending in old_lines), beyond)

    def ended(line: re.Match[bytes]) -> bytes:
        local = next(in_place)
        if line[2] == b"\r\n":
            return line[0]
        return line[1] + (kept[line[1]].popleft() if kept[line[1]] else local)

    return _LINE.sub(ended, new)


def _ending_near(data: bytes, position: int) -> bytes:
    end = data.find(b"\n", position)
    if end < 0:
        end = data.rfind(b"\n")
    return b"\r\n" if data.endswith(b"\r", 0, end) else b"\n"


def _line_at(data: bytes, position: int) -> int:
    return data.count(b"\n", 0, position) + 1


def _places(data: bytes, pattern: re.Pattern[bytes]) -> str:
    matches = itertools.islice(pattern.finditer(data), _PLACES_NAMED)
    return ", ".join(str(_line_at(data, match.start())) for match in matches)


def _why_missing(data: bytes, old: bytes) -> str:
    if "\ufffd".encode() in old:
        return "U+FFFD stands for bytes that are not UTF-8; match the text on one side of it."
    if words := old.split():
        if loose := re.search(rb"\s+".join(map(re.escape, words)), data):
            return f"The text at line {_line_at(data, loose.start())} differs from it only in whitespace."
        if (opening := data.find(old.strip().splitlines()[0])) >= 0:
            return (
                f"Its first line is at line {_line_at(data, opening)}, but the rest differs. Read it again."
            )
    return "Read the file again and copy the text exactly."
