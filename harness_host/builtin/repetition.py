"""Notices a model that keeps making the same calls and getting the same results."""

import contextlib
import re
from collections import defaultdict

import orjson

from harness_host.builtin.budget import Limit
from hotbed.protocol.context import Draft
from hotbed.protocol.records import Call, Text, ToolResult, text_of

# A round is a reply with its calls' results.
_WARN_AT = 4  # rounds in a row that only repeat
_STOP_AT = 18  # rounds of a loop, with its first pass
# A first repeat counts only within this many rounds: reading many files again after a compaction is no loop.
_RECENT = 8

WARNING = (
    "You are looping: you keep repeating the same tool calls and getting the same results. "
    "Try a different approach, or stop and say what is in the way. If you go on repeating, the turn will be ended."
)


class Repetition:
    def __init__(self, spill_folder: str) -> None:
        self._spill_folder = spill_folder
        self._rounds = self._repeats = self._period = 0
        self._last_round: dict[int, int] = {}  # by fingerprint
        self._times: dict[int, int] = defaultdict(int)

    def exceeded(self) -> Limit | None:
        return "repetition" if self._repeats + min(self._period, _RECENT) >= _STOP_AT else None

    def reset(self) -> None:
        self._repeats = 0

    def add(self, draft: Draft) -> bool:
        """Takes in a round, and returns whether the model is now to be warned."""
        pairs = zip(draft.calls(), draft.exchange().results, strict=True)
        fingerprints = {self._fingerprint(call, result) for call, result in pairs if not _waits(call, result)}
        if not fingerprints:
            return False
        self._rounds += 1
        self._repeats = self._repeats + 1 if all(map(self._is_repeat, fingerprints)) else 0
        self._period = self._rounds - min(self._last_round.get(mark, self._rounds) for mark in fingerprints)
        self._last_round |= dict.fromkeys(fingerprints, self._rounds)
        for fingerprint in fingerprints:
            self._times[fingerprint] += 1
        return self._repeats == _WARN_AT

    def _is_repeat(self, fingerprint: int) -> bool:
        times = self._times[fingerprint]
        return times > 1 or (times == 1 and self._rounds - self._last_round[fingerprint] <= _RECENT)

    def _fingerprint(self, call: Call, result: ToolResult) -> int:
        arguments: str | bytes = call.arguments
        with contextlib.suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
            arguments = orjson.dumps(orjson.loads(arguments), option=orjson.OPT_SORT_KEYS)
        spill_file = re.escape(self._spill_folder) + r"\S+"  # the same long output gets a new one each time
        content = (re.sub(spill_file, "", b.text) if isinstance(b, Text) else b for b in result.content)
        return hash((call.name, arguments, *content))


def _waits(call: Call, result: ToolResult) -> bool:
    if call.name == "job":
        return not result.is_error and "is still running" in text_of(result.content)
    return call.name == "bash" and re.search(r"(\b|\\n)sleep +\d", call.arguments) is not None
