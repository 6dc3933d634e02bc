"""How a tool call looks while it is written, while it runs and once it has ended."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from rich.console import Group, RenderableType
from rich.text import Text

from hotbed.protocol.events import Todo
from hotbed.ui.chat import diffs
from hotbed.ui.chat.blocks import Hanging, ScreenBlock, cut_line, plain_text, under
from hotbed.ui.chat.folding import fold_mark, folded, output_block
from hotbed.ui.items import CallEnded, CallWriting, ShownCall
from hotbed.ui.terminal import counted, one_line

LIVE_LINES = 6
_DIFF_LINES, _NEW_FILE_LINES, _SUB_CALLS = 40, 10, 5
_TODO_STYLES = {
    "completed": ("✓", "green", "dim"),
    "in_progress": ("▸", "cyan", "bold"),
    "pending": ("○", "dim", ""),
}


@dataclass
class CallState:
    call: ShownCall
    began: float = field(default_factory=time.monotonic)
    output: str = ""  # its end, while it runs
    asked: bool = False  # its change has been shown in a request for approval
    end: CallEnded | None = None
    sub_calls: list["CallState"] = field(default_factory=list)  # those of the sub-agent that it started


def heading(title: str, mark: str, style: str, suffix: Text | str = "") -> Text:
    """The suffix goes before a subject that is so long that it might be cut off."""
    name, _, subject = title.partition(" ")
    after = suffix if isinstance(suffix, Text) else Text(suffix, "dim")
    rest = (after, f" {subject}") if len(subject) > 40 else (f" {subject}".rstrip(), after)
    return Text.assemble((f"{mark} ", style), (name, "bold"), *rest, no_wrap=True, overflow="ellipsis")


def last_lines(text: str) -> list[Text]:
    return [cut_line(line, "dim") for line in text.rstrip().rsplit("\n", LIVE_LINES)[-LIVE_LINES:] if text]


def being_written(writing: CallWriting, spinner: str) -> RenderableType:
    title, size = one_line(f"{writing.tool_name} {writing.path}"), counted(writing.lines, "line")
    return under(heading(title, spinner, "cyan", f" {size}"), last_lines(writing.text))


def running(state: CallState, spinner: str) -> RenderableType:
    lasted = time.monotonic() - state.began
    title = heading(state.call.title, spinner, "cyan", f" {lasted:.0f} s" if lasted >= 1 else "")
    recent = [each for each in state.sub_calls[:-_SUB_CALLS] if not each.end] + state.sub_calls[-_SUB_CALLS:]
    below = [_ended_heading(each) if each.end else running(each, spinner) for each in recent]
    return under(title, [*below, *last_lines(state.output)])


def is_one_line(state: CallState) -> bool:
    end = state.end
    return bool(end and not end.failed and not state.sub_calls and end.call.tool_name == "read")


def finished(state: CallState) -> ScreenBlock:
    title, end = _ended_heading(state), state.end
    if state.sub_calls:
        return _with_sub_calls(state)
    if end is None or is_one_line(state):
        return ScreenBlock(title)
    if not end.failed and (end.call.diff or end.call.change):
        return ScreenBlock(title) if state.asked else _with_change(title, end.call)
    command = end.call.tool_args.get("command") if isinstance(end.call.tool_args, dict) else None
    return output_block(title, end.result, failed=end.failed, command=str(command or ""))


def change_lines(call: ShownCall) -> Iterator[RenderableType]:
    if call.diff:
        yield from diffs.diff_lines(call.diff.hunks)
        if call.diff.omitted:
            yield plain_text(f"{counted(call.diff.omitted, 'more line')} of the change are too long to show")
    elif change := call.change:
        yield from diffs.diff_lines(diffs.hunks_of_change(change), numbered=change.old_text is None)


def todo_list(todos: list[Todo]) -> RenderableType:
    lines = []
    for todo in todos:
        mark, mark_style, style = _TODO_STYLES[todo.status]
        lines.append(Hanging(Text.assemble((f"{mark} ", mark_style)), plain_text(todo.text, style)))
    done = sum(todo.status == "completed" for todo in todos)
    return under(heading("To-do", "•", "cyan", f" {done} of {len(todos)} done"), lines)


def _ended_heading(state: CallState) -> Text:
    if state.end is None:
        return heading(state.call.title, "✗", "dim", " no result")
    call = state.end.call
    if state.end.failed:
        return heading(call.title, "✗", "red")
    return heading(
        call.title, "✓", "green", diffs.counts(call.diff.added, call.diff.removed) if call.diff else ""
    )


def _with_change(title: Text, call: ShownCall) -> ScreenBlock:
    is_new = call.diff.created if call.diff else call.tool_name == "write"
    limit, lines = _NEW_FILE_LINES if is_new else _DIFF_LINES, change_lines(call)
    shown, left_out = list(itertools.islice(lines, limit)), list(lines)
    if len(left_out) <= 1:
        return ScreenBlock(under(title, shown + left_out))
    return ScreenBlock(
        under(title, [*shown, fold_mark(len(left_out))]), lambda: under(title, shown + left_out)
    )


def _with_sub_calls(state: CallState) -> ScreenBlock:
    title, result = _ended_heading(state), state.end.result.strip() if state.end else ""
    earlier = len(state.sub_calls) - _SUB_CALLS
    lines = [Text(f"… {counted(earlier, 'earlier call')} (Ctrl-O)", "dim italic")] if earlier > 0 else []
    lines += map(_ended_heading, state.sub_calls[-_SUB_CALLS:])
    lines += folded(result.splitlines(), head=3, tail=0)

    def expanded() -> RenderableType:
        blocks = map(finished, state.sub_calls)
        whole = Group(*(block.expanded() if block.expanded else block.content for block in blocks))
        return under(title, [whole, plain_text(result, "")])

    return ScreenBlock(under(title, lines), expanded)
