"""Shows clients a text while it grows: a command's output, or an argument that the model is writing.

An event says what the text is from some line on, so it can add lines, redraw a progress bar or skip a flood.
Events are logged like all others, so they are small, and grow rarer the more has been sent.
"""

import asyncio
import json
import re
from collections.abc import Callable, Collection

from harness_host.model.types import UnfinishedCall
from hotbed.content.line_diff import common_prefix
from hotbed.content.redaction import DeltaRedactor
from hotbed.content.text import well_formed

_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 0.1, 2.0
_BYTES_PER_SECOND_OF_WAIT = 50_000
_EVENT_BYTES = 200  # besides its text
_SHOWN_CHARACTERS = 2000
_SEARCHED_CHARACTERS = 32_000  # for secrets that reach into what is shown
_STRING = re.compile(r'(:\s*)?"((?:[^"\\]++|\\u[0-9a-fA-F]{4}|\\[^u])*+)("?)')


class LiveText:
    """`read` gives the end of the text and the number of lines before that. `send` takes a line's number and text."""

    def __init__(
        self, read: Callable[[], tuple[int, str]], send: Callable[[int, str], None], secrets: Collection[str]
    ) -> None:
        self._read, self._send, self._secrets = read, send, secrets
        self._first, self._lines, self._sent_bytes = 0, [""], 0  # what clients have
        self._timer = asyncio.get_running_loop().call_later(_SHORTEST_WAIT_S, self._update)

    def close(self) -> None:
        self._timer.cancel()

    def _update(self) -> None:
        first, lines = self._latest()
        known = self._lines[first - self._first :] if first >= self._first else []
        if lines != known:
            same = min(common_prefix(known, lines), len(lines) - 1)
            self._send(first + same + 1, text := "\n".join(lines[same:]))
            self._sent_bytes += len(text.encode()) + _EVENT_BYTES
        self._first, self._lines = first, lines
        wait_s = min(max(self._sent_bytes / _BYTES_PER_SECOND_OF_WAIT, _SHORTEST_WAIT_S), _LONGEST_WAIT_S)
        self._timer = asyncio.get_running_loop().call_later(wait_s, self._update)

    def _latest(self) -> tuple[int, list[str]]:
        before, text = self._read()
        before += text.count("\n", 0, -_SEARCHED_CHARACTERS)
        # What may be the start of a secret is held back.
        text = DeltaRedactor(self._secrets).feed(well_formed(text[-_SEARCHED_CHARACTERS:]))
        start = max(len(text) - _SHOWN_CHARACTERS, 0)
        if start and (line_end := text.find("\n", start - 1, -1)) >= 0:
            start = line_end + 1
        return before + text.count("\n", 0, start), text[start:].split("\n")


class UnfinishedArguments:
    """Reads the strings in JSON that is still being written."""

    def __init__(self, call: UnfinishedCall) -> None:
        self.path: str | None = None
        self._call = call
        self._position, self._key, self._value = 0, "", ""

    def last_value(self) -> tuple[int, str]:
        for string in _STRING.finditer(self._call.text, self._position):
            is_value, content, has_ended = string.groups()
            if is_value and self._key != "path":
                self._value = content
            if not has_ended:
                break
            self._position = string.end()
            if not is_value:
                self._key = content
            elif self._key == "path":
                self.path = _decoded(content)[:_SHOWN_CHARACTERS]
        return 0, _decoded(self._value)


def _decoded(escaped: str) -> str:
    try:
        return well_formed(json.loads(f'"{escaped}"', strict=False))
    except ValueError:
        return ""
