"""What an agent has seen of each file, which is all that its `write` may replace.

Results record it, so it goes wherever the conversation goes. Nothing is looked up before a file is changed.
A result counts once the model has received it, so a `read` does not cover a `write` in the same reply.
"""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from harness_host.tools.arguments import parse
from harness_host.tools.base import ToolError
from harness_host.tools.files.edit_arguments import EditArguments, replaced_in_order
from harness_host.tools.files.line_endings import in_style_of
from hotbed.content.text import load_foreign_json, well_formed
from hotbed.protocol.context import Context
from hotbed.protocol.records import Call, Exchange, Seen, Text, ToolResult

_READ_ON = re.compile(r"\n\[Lines \d+-\d+[ .][^\]]*\]\Z")


def seen_range(path: str, data: bytes, start: int = 0, size: int | None = None) -> Seen:
    """By default `data` is the whole file."""
    return Seen(
        well_formed(path), len(data) if size is None else size, start, start + len(data), _digest(data)
    )


def _digest(data: bytes | memoryview) -> str:
    import hashlib  # slow to load, and no first token needs it

    return hashlib.sha256(data).hexdigest()[:32]


class SeenFiles:
    def __init__(self, history: Context, resolve: Callable[[str], str]) -> None:
        self._history, self._resolve = history, resolve
        self._written: dict[str, Seen] = {}  # counts at once, since the model chose it

    def wrote(self, path: str, content: bytes) -> Seen:
        self._written[path] = seen_range(path, content)
        return self._written[path]

    def first_unseen(self, path: str, content: bytes) -> int | None:
        """The position of the first byte that was not seen as it is now."""
        if not content or (path in self._written and self._written[path] == seen_range(path, content)):
            return None
        name, view, covered = well_formed(path), memoryview(content), 0
        ranges = [seen for seen in self._history.seen_before() if seen.path == name]
        for seen in sorted(ranges, key=lambda seen: seen.start):
            if seen.start <= covered < seen.end and _digest(view[seen.start : seen.end]) == seen.digest:
                covered = seen.end
        if covered < len(content):
            return covered
        return None if ranges[-1].size == len(content) else len(content) - 1  # or else its end was cut off

    def last_version(self, path: str) -> bytes:
        """The file, or its start, as the calls that are still in the context show it."""
        version = b""
        for call, result in self._successful_calls():
            with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, ToolError):
                arguments = load_foreign_json(call.arguments)
                if path == (result.seen[0].path if result.seen else self._resolve(arguments["path"])):
                    version = _after(version, call.name, arguments, result)
        return version

    def _successful_calls(self) -> Iterator[tuple[Call, ToolResult]]:
        for step in self._history.steps:
            if isinstance(step, Exchange):
                calls = (block for block in step.reply.content if isinstance(block, Call))
                for call, result in zip(calls, step.results, strict=False):
                    if call.name in ("read", "write", "edit") and not result.is_error:
                        yield call, result


def _after(version: bytes, tool: str, arguments: dict[str, Any], result: ToolResult) -> bytes:
    if tool == "write":
        return in_style_of(version, arguments["content"].encode())
    if tool == "edit":
        return replaced_in_order(version, parse(EditArguments, arguments).replacements())[0]
    if not result.seen and str(arguments["path"]).endswith((".ipynb", ".pdf")):
        return version
    if result.seen and not result.seen[0].size:
        return b""
    if not isinstance(block := result.content[0], Text) or int(arguments.get("column") or 1) > 1:
        return version
    page, line = _READ_ON.sub("", block.text).encode(), int(arguments.get("offset") or 1)
    if line <= 1:
        return page
    return version + page if line == version.count(b"\n") + 1 else version
