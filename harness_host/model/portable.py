"""Rewrites a stored step into one that any server accepts, so that no oddity can wedge a session."""

import re
import zlib
from collections.abc import Iterator

from msgspec.structs import replace

from harness_host.model.arguments import lenient_object, strict_object
from hotbed.content.text import dump_foreign_json
from hotbed.protocol.records import Call, Content, Exchange, Image, ReplyContent, Text, Thinking, ToolResult

_PORTABLE_ID = r"[A-Za-z0-9_-]{1,40}"
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_NO_IMAGE = Text("(An image is left out here, because this model cannot take it.)")
_NO_RESULT = (Text("(No result was recorded. The call's effects are unknown.)"),)


def portable_content(content: Content, *, images: bool, if_empty: str) -> Content:
    kept = [block for block in content if not _is_blank(block)]
    if not images:
        kept = [_NO_IMAGE if isinstance(block, Image) else block for block in kept]
    return tuple(kept) or (Text(if_empty),)


def says_something(content: ReplyContent) -> bool:
    return any(not isinstance(block, Thinking) and not _is_blank(block) for block in content)


def portable_reply(content: ReplyContent, *, replay: bool) -> ReplyContent:
    """Empty if the reply said nothing. Thinking stays only with its replay data."""
    return tuple(_portable_blocks(content, replay)) if says_something(content) else ()


def portable_result(exchange: Exchange, call: Call, *, images: bool) -> ToolResult:
    answers = (result for result in exchange.results if result.call_id == call.id)
    result = next(answers, None) or ToolResult(exchange.input_id, exchange.step, call.id, _NO_RESULT, True)
    return replace(result, content=portable_content(result.content, images=images, if_empty="(no output)"))


class CallIds:
    """Gives the calls of a conversation distinct ids, changing as few as it can."""

    def __init__(self, pattern: str = "") -> None:
        self._pattern = pattern or _PORTABLE_ID
        self._taken: set[str] = set()

    def claim(self, call_id: str, *, any_spelling: bool) -> str:
        acceptable = bool(call_id) if any_spelling else re.fullmatch(self._pattern, call_id)
        while not acceptable or call_id in self._taken:
            # Nine letters and digits, which is all that Mistral takes.
            call_id = f"c{zlib.crc32(ascii((call_id, len(self._taken))).encode()):08x}"
            acceptable = True
        self._taken.add(call_id)
        return call_id


def _is_blank(block: object) -> bool:
    return isinstance(block, Text) and (not block.text or block.text.isspace())


def _portable_blocks(content: ReplyContent, replay: bool) -> Iterator[Text | Thinking | Call]:
    for block in content:
        if isinstance(block, Call):
            name = _NOT_IN_NAMES.sub("_", block.name)[:64] or "unnamed"
            yield Call(block.id, name, _portable_arguments(block.arguments), block.replay if replay else None)
        elif isinstance(block, Thinking):
            if replay and block.replay:
                yield block
        elif not _is_blank(block):
            yield block


def _portable_arguments(arguments: str) -> str:
    if strict_object(arguments) is not None:
        return arguments
    repaired = dump_foreign_json(lenient_object(arguments.strip() or "{}"))
    if strict_object(repaired) is not None:
        return repaired
    return dump_foreign_json({"invalid_arguments": arguments.encode(errors="replace").decode()})
