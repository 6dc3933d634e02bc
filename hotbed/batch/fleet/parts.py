"""Brings a finished task's result, patch and log back: in the payload if they are small, or else through a folder."""

import os
import secrets
import shutil
import zlib
from pathlib import Path

import msgspec

from cache import durable
from hotbed.batch.fleet.messages import Outcome, Part
from hotbed.batch.output_folder import write_content
from hotbed.batch.results import Finished, TaskError, TaskResult

# Temporal warns of a payload at 256 KB, and refuses one at 2 MB.
_SMALL, _LARGEST = 200_000, 1_800_000
_WORTH_COMPRESSING = 32 << 20

_Parts = dict[Part, Path | bytes]


def pack(finished: Finished, shared: Path, spare: Path) -> Outcome:
    """Blocking. `shared` exists only if the command, which makes it, has the same folder.

    Without it, what is too large is kept in `spare`, and the task fails.
    """
    result = finished.result
    parts: _Parts = {"result": msgspec.json.encode(result)}
    parts.update((kind, content) for kind, content in finished.files.items())
    if shared.is_dir() and not shared.is_symlink():
        compressed = _compressed(parts, _SMALL)
        stored = {part: f"{secrets.token_hex(8)}.{part}" for part in parts if part not in compressed}
        try:
            for part, name in stored.items():
                _save(parts[part], shared / name)
                os.chmod(shared / name, shared.stat().st_mode & 0o666)  # the command may be another user's
        except OSError as error:
            return _without_folder(result, parts, spare, f"{shared} cannot be written: {error.strerror}")
        return Outcome("finished", compressed=compressed, stored=stored)
    return _without_folder(result, parts, spare, f"this worker does not have the folder {shared.parent}")


def unpack(outcome: Outcome, shared: Path) -> Finished:
    """Blocking."""
    parts: _Parts = {part: zlib.decompress(content) for part, content in outcome.compressed.items()}
    parts |= {part: shared / name for part, name in outcome.stored.items()}
    result = parts["result"]
    return Finished(
        msgspec.json.decode(result if isinstance(result, bytes) else result.read_bytes(), type=TaskResult),
        {part: content for part, content in parts.items() if part != "result"},
    )


def _without_folder(result: TaskResult, parts: _Parts, spare: Path, cause: str) -> Outcome:
    compressed = _compressed(parts, _LARGEST)
    if too_large := [part for part in parts if part not in compressed]:
        shutil.rmtree(spare, ignore_errors=True)
        durable.make_folders(spare)
        for part, content in parts.items():
            _save(content, spare / part)
        advice = (
            f"Its {' and '.join(too_large)} cannot go through Temporal, and {cause}. "
            f"Its files are in {spare} on {result.worker}. See --store."
        )
        error = TaskError("too_large", advice)
        brief = msgspec.structs.replace(result, status="failed", error=error, answer="", output=None)
        compressed["result"] = zlib.compress(msgspec.json.encode(brief))
    return Outcome("finished", compressed=compressed)


def _compressed(parts: _Parts, room: int) -> dict[Part, bytes]:
    """Those that fit."""
    fitting = {}
    for part, content in parts.items():
        if isinstance(content, Path) and content.stat().st_size > _WORTH_COMPRESSING:
            continue
        if (
            len(packed := zlib.compress(content.read_bytes() if isinstance(content, Path) else content))
            <= room
        ):
            fitting[part], room = packed, room - len(packed)
    return fitting


def _save(content: Path | bytes, path: Path) -> None:
    with durable.replacing(path) as file:
        write_content(content, file)
