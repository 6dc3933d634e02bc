"""What `edit` does when `old_text` is not in the file as it is given.

A single match that differs only in typography, normalisation, trailing whitespace or line endings is
used, and keeps its own characters outside the part that the call changes. Anything looser is quoted.
"""

import bisect
import codecs
import re
import unicodedata
from typing import NamedTuple

from harness_host.tools.base import ToolError
from harness_host.tools.files.line_endings import as_lf, ending_near, with_local_endings
from harness_host.tools.files.lookalikes import named_lookalikes, plain
from hotbed.content.line_diff import common_ends

_BLOCK_BYTES = 4096
_MOST_PLACES = 20
_PLACES_QUOTED = 3
_QUOTED_BYTES = 4000
_USED_UP_TO_BYTES = 50_000
_MARGIN_BYTES = 200
# A line's end with the blanks before it, or a character with its combining marks.
_TOKEN = re.compile(
    r"(?<![ \t\xa0])[ \t\xa0]*+\r?\n|.[\u0300-\u036f\u1160-\u11ff\u3099\u309a\ufe0f\u200b]*", re.DOTALL
)


class _Span(NamedTuple):
    start: int
    end: int


def replaced_near_match(data: bytes, old: bytes, new: bytes) -> bytes:
    """Raises ToolError, which quotes what came closest."""
    index = _LooseIndex(data)
    places = index.find(old)
    if len(places) <= _MOST_PLACES and len(old) <= _USED_UP_TO_BYTES:
        matches = {match for place in places for match in _close_matches(data, place, old)}
        if len(matches) == 1 and (result := _merged(data, matches.pop(), old, new)) != data:
            return result
    raise ToolError(f"old_text was not found. {_advice(data, old, places, index)}")


def _decoded(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _loose(text: str) -> bytes:
    """Without typography, case and whitespace. It works character by character."""
    folded = plain(unicodedata.normalize("NFKD", text)).casefold()
    return _encoded(folded).translate(None, b" \t\r\n\f\v")


class _LooseIndex:
    """A file in its loose form, and the way back to its bytes."""

    def __init__(self, data: bytes) -> None:
        self._data, self._loose = data, bytearray()
        self._starts, self._loose_starts = [0], [0]  # of each block
        while (start := self._starts[-1]) < len(data):
            end = start + _BLOCK_BYTES
            text, used = codecs.utf_8_decode(data[start:end], "surrogateescape", end >= len(data))
            self._loose += _loose(text)
            self._starts.append(start + used)
            self._loose_starts.append(len(self._loose))

    def find(self, text: bytes) -> list[_Span]:
        """One more than the most, if there are more."""
        wanted, found = _loose(_decoded(text)), -1
        places: list[_Span] = []
        while wanted and len(places) <= _MOST_PLACES and (found := self._loose.find(wanted, found + 1)) >= 0:
            places.append(_Span(self._character(found).start, self._character(found + len(wanted) - 1).end))
        return places

    def _character(self, loose_position: int) -> _Span:
        block = bisect.bisect_right(self._loose_starts, loose_position) - 1
        start, left = self._starts[block], loose_position - self._loose_starts[block]
        for character in _decoded(self._data[start : self._starts[block + 1]]):
            end = start + len(_encoded(character))
            if (left := left - len(_loose(character))) < 0:
                break
            start = end
        return _Span(start, end)


def _tokens(data: bytes) -> list[str]:
    return _TOKEN.findall(_decoded(data))


def _size(tokens: list[str]) -> int:
    return len(_encoded("".join(tokens)))


def _key(tokens: list[str]) -> str:
    """Each token between separators that no text holds."""
    return (
        "".join("\ud800\n" if token.endswith("\n") else f"\ud800{plain(token)}" for token in tokens)
        + "\ud800"
    )


def _close_matches(data: bytes, place: _Span, old: bytes) -> list[_Span]:
    """The first two around that place."""
    margin = len(old) - len(old.strip()) + _MARGIN_BYTES
    window = max(0, place.start - margin)
    tokens, wanted = _tokens(data[window : place.end + margin]), _tokens(old)
    key, wanted_key, found = _key(tokens), _key(wanted), -1
    matches: list[_Span] = []
    while len(matches) < 2 and (found := key.find(wanted_key, found + 1)) >= 0:
        first = key.count("\ud800", 0, found)
        start = window + _size(tokens[:first])
        matches.append(_Span(start, start + _size(tokens[first : first + len(wanted)])))
    return matches


def _merged(data: bytes, match: _Span, old: bytes, new: bytes) -> bytes:
    """`data` as it is, where the new text would leave it open which form of a character is meant."""
    actual, given, wanted = _tokens(data[match.start : match.end]), _tokens(as_lf(old)), _tokens(as_lf(new))
    if len(actual) != len(given):
        return data
    prefix, suffix = common_ends(given, wanted)
    changed = range(prefix, len(given) - suffix)
    inserted = wanted[prefix : len(wanted) - suffix]
    mistyped = {
        typed
        for index, (typed, real) in enumerate(zip(given, actual, strict=True))
        if typed != real.replace("\r\n", "\n") and (index in changed or not typed.isspace())
    }
    if mistyped.intersection(inserted):
        return data
    start, end = match.start + _size(actual[:prefix]), match.start + _size(actual[: changed.stop])
    middle = with_local_endings(_encoded("".join(inserted)), data[start:end], ending_near(data, end))
    return b"".join((memoryview(data)[:start], middle, memoryview(data)[end:]))


def _advice(data: bytes, old: bytes, places: list[_Span], index: _LooseIndex) -> str:
    if "\ufffd".encode() in old:
        return "U+FFFD stands for bytes that are not UTF-8; match the text on one side of it."
    if places:
        quotes = "\n".join(_quoted(data, place) for place in places[:_PLACES_QUOTED])
        more = "\nThere are more such places." if len(places) > _PLACES_QUOTED else ""
        return f"This differs only in whitespace, case or the form of a character. Copy it exactly.\n{quotes}{more}"
    lines = old.strip().split(b"\n")
    longest = max(range(len(lines)), key=lambda number: len(lines[number].strip()))
    found = [(number, index.find(lines[number])) for number in dict.fromkeys((0, longest, len(lines) - 1))]
    if not (found := [(number, places) for number, places in found if places]):
        return "Read the file again and copy the text exactly."
    number, places = min(found, key=lambda anchor: len(anchor[1]))
    quote = _quoted(data, places[0], before=number, after=len(lines) - 1 - number)
    return f"Its line {number + 1} is in the file, but the rest differs.\n{quote}"


def _quoted(data: bytes, place: _Span, before: int = 0, after: int = 0) -> str:
    """The lines that hold the place, with that many around them. Very long ones are cut."""
    earliest = max(0, place.start - _QUOTED_BYTES // 2)
    lead = b"\n".join(data[earliest : place.start].split(b"\n")[-1 - before :])
    rest = b"\n".join(data[place.end : place.end + _QUOTED_BYTES // 2].split(b"\n")[: 1 + after])
    start, end = place.start - len(lead), place.end + len(rest)
    text = data[start : min(end, start + _QUOTED_BYTES)].decode(errors="replace").removesuffix("\r")
    line = data.count(b"\n", 0, start) + 1
    cut = "\n[Read the file for the rest.]" if end - start > _QUOTED_BYTES else ""
    return f"[From line {line}.{named_lookalikes(text)}]\n{text}{cut}"
