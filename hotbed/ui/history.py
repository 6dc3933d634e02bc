"""Turns a session's history into the same items that its events were shown as."""

from collections.abc import Iterator

import msgspec

from hotbed.client.connection import Document
from hotbed.content.text import load_foreign_json
from hotbed.protocol import records
from hotbed.ui import items
from hotbed.ui.items import Item, ShownCall
from hotbed.ui.reducer import OpenCalls
from hotbed.ui.terminal import counted

_MARKS = {
    "compaction": "compacted",
    "withdrawal": "refused: the model no longer sees this turn",
    "gap": "records were lost to damage here",
}
_Message = records.UserMessage | records.AssistantMessage | records.ToolResult
_MESSAGE_TYPES = ("user", "assistant", "result")


class _Header(msgspec.Struct):
    type: str
    input_id: str = ""


class HistoryReducer:
    """Takes records in order. Of the turns in `replayed` it shows only the user's part, as their events follow."""

    def __init__(self, replayed: frozenset[str] = frozenset()) -> None:
        self._replayed = replayed
        self._open = OpenCalls()
        # A call can start mid-stream, so its result can precede its reply. These wait for it, by call id.
        self._early: dict[str, records.ToolResult] = {}

    def reduce(self, document: Document) -> Iterator[Item]:
        header = msgspec.convert(document, _Header)
        if header.type in _MARKS:
            yield items.HistoryMark(_MARKS[header.type])
        if header.type == "rewind":
            yield items.HistoryMark(_rewind_mark(msgspec.convert(document, records.RewindSummary)))
        if header.type not in _MESSAGE_TYPES:
            return
        match record := msgspec.convert(document, _Message):
            case records.UserMessage():
                yield from self.finish()
                yield from _user_items(record)
            case _ if header.input_id in self._replayed:
                pass
            case records.AssistantMessage():
                yield from self._reply_items(record)
                yield from self._early_result_items(record)
            case records.ToolResult():
                yield from self._result_items(record)

    def finish(self) -> list[Item]:
        return self._open.abandon()

    def _result_items(self, result: records.ToolResult) -> Iterator[Item]:
        call = self._open.pop(self._open.key_of(result.call_id, ShownCall("", "", None)))
        if call is None:
            self._early[result.call_id] = result
            return
        call = msgspec.structs.replace(call, diff=result.diff)
        yield items.CallEnded(call, records.text_of(result.content), failed=result.is_error)
        if result.todos is not None:
            yield items.TodoList(list(result.todos))

    def _early_result_items(self, reply: records.AssistantMessage) -> Iterator[Item]:
        """A result whose reply never comes, as at the start of a part of the history, is left out."""
        early, self._early = self._early, {}
        for result in early.values():
            if (result.input_id, result.step) == (reply.input_id, reply.step):
                yield from self._result_items(result)

    def _reply_items(self, reply: records.AssistantMessage) -> Iterator[Item]:
        for index, block in enumerate(reply.content):
            match block:
                case records.Text():
                    yield items.AnswerText(block.text)
                case records.Thinking():
                    yield items.ThinkingText(block.text)
                case records.Call():
                    key = f"{reply.input_id}-{reply.step}-{index}"
                    call = ShownCall(key, block.name, _parsed(block.arguments))
                    self._open.add(block.id, call)
                    yield items.CallStarted(call, block.arguments)


def _rewind_mark(rewind: records.RewindSummary) -> str:
    what = (
        "" if rewind.turns and rewind.files else "the conversation of " if rewind.turns else "the files of "
    )
    return (
        f"{'put' if rewind.redo else 'took'} back {what}{counted(len(rewind.turns or rewind.files), 'turn')}"
    )


def _user_items(message: records.UserMessage) -> Iterator[Item]:
    yield items.UserText(message.input_id, records.text_of(message.content))
    for block in message.content:
        if isinstance(block, records.Image):
            yield items.UserImage(block.media_type, block.data)


def _parsed(arguments: str) -> object:
    try:
        return load_foreign_json(arguments)
    except ValueError:
        return arguments
