"""Sessions with a past, written straight into each side's stored format before it starts."""

import json
import random
import uuid
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from cache.frames import compress
from cache.layout import encode_header
from cache.layout import number as numbered
from cache.log import LogWriter
from hotbed.protocol.records import (
    AssistantMessage,
    Call,
    Compaction,
    Intent,
    Text,
    ToolResult,
    UserMessage,
    text_of,
)
from scripts.bench import pi, realistic
from scripts.bench.daemon import Daemon

MESSAGES = 1500
_ROWS_PER_FRAME = 256  # each frame is synced, so small ones would take minutes for a gigabyte


@cache
def live_context(messages: int = MESSAGES) -> list[realistic.Row]:
    """1,500 messages make about 600 KB on the wire. A turn is prompt, call, result, call, result, answer."""
    rng = random.Random(0)

    def text(length: int) -> tuple[Text]:
        return (Text(realistic.source_text(rng, length)),)

    rows: list[realistic.Row] = []
    for turn in range(messages // 6):
        input_id = f"live-{turn}"
        rows.append(UserMessage(input_id, 0, text(140)))
        for step in (1, 2):
            call = Call(f"call_{turn}_{step}", "read", json.dumps({"path": f"src/module_{turn}.py"}))
            rows.append(AssistantMessage(input_id, step, (*text(60), call)))
            rows += [Intent(input_id, step, call), ToolResult(input_id, step, call.id, text(650))]
        rows.append(AssistantMessage(input_id, 3, text(250)))
    return rows


def create_log(daemon: Daemon, session_id: str) -> LogWriter:
    return LogWriter.open(daemon.home.session_log(session_id), _header(daemon, session_id))


def write_log(daemon: Daemon, session_id: str, records: Iterable[bytes]) -> None:
    """Unsynced, since thousands of syncs would take minutes."""
    path = Path(daemon.home.session_log(session_id))
    path.parent.mkdir(0o700, parents=True)
    lines = b"".join(numbered(record, seq) + b"\n" for seq, record in enumerate(records, 1))
    path.write_bytes(compress(encode_header(_header(daemon, session_id))) + compress(lines))


def _header(daemon: Daemon, session_id: str) -> dict[str, str]:
    return {"session_id": session_id, "workspace": str(daemon.workspace), "created_at": _now()}


def give_hotbed_history(daemon: Daemon, compacted_bytes: int = 0, messages: int = MESSAGES) -> None:
    """The live context, after that many bytes of JSON that a last record compacts away."""
    daemon.session_id = "history"
    log = create_log(daemon, daemon.session_id)
    _append(log, _past(compacted_bytes))
    _append(log, map(msgspec.json.encode, live_context(messages)))
    if compacted_bytes:
        first, *_, last = live_context(messages)
        log.append([msgspec.json.encode(Compaction(last.input_id, base=0, first_kept=first.key))])


def give_pi_history(peer: pi.Pi, messages: int = MESSAGES) -> None:
    now = _now()
    header = {"type": "session", "version": 3, "id": str(uuid.uuid4()), "cwd": str(peer.workspace)}
    entries = [header]
    for number, message in enumerate(
        filter(None, (_pi_message(row, peer.api) for row in live_context(messages)))
    ):
        parent = entries[-1]["id"] if number else None
        entries.append({"type": "message", "id": f"{number:08x}", "parentId": parent, "message": message})
    peer.session_file.write_text("".join(json.dumps({**entry, "timestamp": now}) + "\n" for entry in entries))


def _past(size: int) -> Iterator[bytes]:
    """Whole turns, until they fill `size` bytes."""
    for row in realistic.conversation(seed=1):
        if size <= 0 and isinstance(row, UserMessage):
            return
        encoded = msgspec.json.encode(row)
        size -= len(encoded)
        yield encoded


def _append(log: LogWriter, rows: Iterable[bytes]) -> None:
    pending = iter(rows)
    while frame := list(islice(pending, _ROWS_PER_FRAME)):
        log.append(frame)


def _pi_message(row: realistic.Row, api: str) -> dict[str, Any] | None:
    if isinstance(row, Intent):
        return None
    message: dict[str, Any] = {"content": [{"type": "text", "text": text_of(row.content)}], "timestamp": 0}
    if isinstance(row, UserMessage):
        return message | {"role": "user"}
    if isinstance(row, ToolResult):
        return message | {
            "role": "toolResult",
            "toolCallId": row.call_id,
            "toolName": "read",
            "isError": False,
        }
    calls = [block for block in row.content if isinstance(block, Call)]
    message["content"] += [
        {"type": "toolCall", "id": call.id, "name": call.name, "arguments": json.loads(call.arguments)}
        for call in calls
    ]
    nothing = dict.fromkeys(["input", "output", "cacheRead", "cacheWrite"], 0)
    message["usage"] = {**nothing, "totalTokens": 0, "cost": {**nothing, "total": 0}}
    message["stopReason"] = "toolUse" if calls else "stop"
    return message | {"role": "assistant", "api": api, "provider": pi.PROVIDER, "model": pi.MODEL}


def _now() -> str:
    return datetime.now(UTC).isoformat()
