"""What a screen can show. The reducer makes these, and each screen draws the ones it has room for."""

import json
from typing import Any, Literal

from msgspec import Struct

from hotbed.protocol.events import CallDiff, ContextUse, FirstTokenTimes, Question, Rule, Todo, TokenCounts
from hotbed.ui.terminal import one_line

_MAIN_ARGUMENTS = ("command", "pattern", "path", "url", "prompt", "question")


class FileChange(Struct):
    old_text: str | None  # None if the whole file is written
    new_text: str


class ShownCall(Struct):
    key: str  # unique in the session, unlike the model's ids. Empty if the call's start was not seen
    tool_name: str
    tool_args: Any
    parent_call_id: str | None = None
    diff: CallDiff | None = None  # of a `write` or an `edit`, in its approval and once it has ended
    parent_key: str = ""  # of the call that started its sub-agent, as it starts

    @property
    def indent(self) -> str:
        return "" if self.parent_call_id is None else "  "

    @property
    def title(self) -> str:
        named = self.tool_args if isinstance(self.tool_args, dict) else {}
        main = [named[name] for name in _MAIN_ARGUMENTS if name in named]
        subject = main[0] if main else json.dumps(self.tool_args, ensure_ascii=False)
        return one_line(f"{self.tool_name} {subject}")

    @property
    def change(self) -> FileChange | None:
        match self.tool_name, self.tool_args:
            case "edit", {"edits": [_, *_] | str()}:  # only `diff` has them all
                return None
            case "edit", {"old_text": str(old), "new_text": str(new)}:
                return FileChange(old, new)
            case "write", {"content": str(new)}:
                return FileChange(None, new)
        return None


class Item(Struct):
    """One change to what is on screen."""


class UserText(Item):
    """In a history, a prompt or a steer. Its images follow it."""

    input_id: str
    text: str


class UserImage(Item):
    media_type: str
    data: str  # base64


class ModelNamed(Item):
    model: str


class AnswerText(Item):
    """A delta of a running turn, or a whole block of a history."""

    text: str


class AnswerBreak(Item):
    """Any text that follows does not continue the text before."""


class ThinkingText(Item):
    text: str


class CallStarted(Item):
    call: ShownCall
    arguments_text: str = ""  # in a history, as the model wrote them


class CallWriting(Item):
    """The model is still writing a call. `text` is the end of its latest argument, and replaces the last one."""

    tool_name: str
    path: str  # empty until it is known
    text: str
    lines: int  # in the whole argument so far


class CallWritingEnded(Item):
    pass


class CallOutput(Item):
    """`text` is the end of what a running call has printed, and replaces the last one."""

    call: ShownCall
    text: str
    lines: int  # in the whole output so far


class TodoList(Item):
    todos: list[Todo]


class PlanShown(Item):
    """The answer that has just been shown is a plan, which the user may accept once the turn has ended."""

    text: str


class CallEnded(Item):
    call: ShownCall
    result: str
    failed: bool


class CallAbandoned(Item):
    """Its turn ended before it had a result."""

    call: ShownCall


class ApprovalOpened(Item):
    request_id: str
    call: ShownCall
    reason: str
    rules: tuple[Rule, ...] = ()  # what the answer can be remembered for
    question: Question | None = None


class ApprovalClosed(Item):
    request_id: str
    denial: str  # a line that says why; empty if the call was allowed


class Compacting(Item):
    pass


class ContextCompacted(Item):
    tokens: int


class Notice(Item):
    text: str
    minor: bool = False  # it has no bearing on the answer, so it is kept out of an editor's conversation


class HistoryMark(Item):
    """Something that happened to the history at this point."""

    text: str


class TurnEnded(Item, kw_only=True):
    status: Literal["success", "cancelled", "limit", "refused", "failed"]
    message: str = ""  # why, unless it succeeded
    limit: str = ""  # the name of the one it reached
    unsent: str = ""  # its prompt, if it was cancelled before the model had it
    usage: TokenCounts | None = None
    first_token: FirstTokenTimes | None = None
    context: ContextUse | None = None
