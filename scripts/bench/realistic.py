"""Seeded conversations shaped like a coding agent's: mostly tool calls and the source code they return.

The median row is about 800 bytes, a few are over 100 KB, and 40,000 rows make about 95 MB of JSON.
The text comes from the standard library, so a seed gives the same rows for the same Python version.
"""

import random
import sysconfig
from collections.abc import Iterator
from functools import cache
from itertools import count, islice
from pathlib import Path

import msgspec

from cache.log import LogWriter
from hotbed.protocol.records import AssistantMessage, Call, Intent, Text, ToolResult, Usage, UserMessage

Row = UserMessage | AssistantMessage | Intent | ToolResult

_LARGEST_RESULT = 300_000


def conversation(seed: int = 0) -> Iterator[Row]:
    """Whole turns without end: a prompt, some tool calls with their results, and an answer."""
    rng = random.Random(seed)
    for turn in count():
        input_id = f"turn-{seed}-{turn}"
        yield UserMessage(input_id, 0, (Text(source_text(rng, rng.randint(60, 900))),))
        last_step = rng.randint(2, 14)
        for step in range(1, last_step):
            yield from _exchange(rng, input_id, step)
        yield _reply(rng, input_id, last_step)


def rows(total: int, seed: int = 0) -> Iterator[bytes]:
    """The first `total` rows of a conversation, encoded for `LogWriter.append`."""
    return map(msgspec.json.encode, islice(conversation(seed), total))


def write_log(path: Path, total: int, seed: int = 0, rows_per_frame: int = 4) -> LogWriter:
    """Append `total` rows to the log at `path`, and return its writer."""
    writer = LogWriter.open(path, {"session_id": path.name.partition(".")[0]})
    pending = rows(total, seed)
    while batch := list(islice(pending, rows_per_frame)):
        writer.append(batch)
    return writer


def source_text(rng: random.Random, length: int) -> str:
    """`length` characters of real source code."""
    start = rng.randrange(len(_corpus()) - length)
    return _corpus()[start : start + length]


def _exchange(rng: random.Random, input_id: str, step: int) -> Iterator[Row]:
    call = _call(rng)
    yield _reply(rng, input_id, step, call)
    yield Intent(input_id, step, call)
    length = min(int(rng.lognormvariate(7.62, 1.44)), _LARGEST_RESULT)
    yield ToolResult(input_id, step, call.id, (Text(source_text(rng, length + 1)),))


def _reply(rng: random.Random, input_id: str, step: int, *calls: Call) -> AssistantMessage:
    text = Text(source_text(rng, rng.randint(40, 660)))
    usage = Usage(rng.randint(2_000, 150_000), rng.randint(20, 900))
    return AssistantMessage(input_id, step, (text, *calls), model="openai/bench", usage=usage)


def _call(rng: random.Random) -> Call:
    path = f"src/module_{rng.randrange(200)}.py"
    old, new = (source_text(rng, rng.randint(40, 900)) for _ in range(2))
    name, arguments = rng.choice(
        [
            ("read", {"path": path}),
            ("bash", {"command": f"git log -p -3 -- {path}"}),
            ("edit", {"path": path, "old_text": old, "new_text": new}),
        ]
    )
    return Call(f"call_{rng.getrandbits(96):024x}", name, msgspec.json.encode(arguments).decode())


@cache
def _corpus() -> str:
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    return "".join(module.read_text(encoding="utf-8", errors="replace") for module in modules)
