"""Plain lines: a turn for `hotbed run`, and a history for `hotbed sessions show`."""

from hotbed.client.turn import Event
from hotbed.ui import items
from hotbed.ui.items import Item
from hotbed.ui.reducer import EventReducer
from hotbed.ui.terminal import AnswerWriter, one_line, report

_INTERRUPTED_LINES = 20
_TODO_MARKS = {"pending": " ", "in_progress": ">", "completed": "x"}


class TurnPrinter:
    """The answer goes to stdout, and everything else to stderr."""

    def __init__(self, answer: AnswerWriter) -> None:
        self._answer = answer
        self._reducer = EventReducer()
        self._failed_output: list[str] = []  # of the calls that ended last

    def show(self, event: Event) -> None:
        for item in self._reducer.reduce(event):
            self._draw(item)

    def _draw(self, item: Item) -> None:
        match item:
            case items.AnswerText():
                self._failed_output.clear()
                self._answer.write(item.text)
            case items.AnswerBreak():
                self._answer.end_line()
            case items.CallStarted() if item.call.tool_name == "todo":
                pass
            case items.TodoList():
                report(
                    "\n".join(
                        ["> todo", *(f"  [{_TODO_MARKS[todo.status]}] {todo.text}" for todo in item.todos)]
                    )
                )
            case items.CallStarted():
                self._failed_output.clear()
                report(f"{item.call.indent}> {item.call.title}")
            case items.CallEnded(failed=True):
                *earlier, last = item.result.strip().split("\n")
                self._failed_output += [f"  | {line[:500]}" for line in earlier[-_INTERRUPTED_LINES:]]
                report(f"{item.call.indent}  ! {one_line(last)}")
            case items.ApprovalClosed() if item.denial:
                report(item.denial)
            case items.Compacting():
                report("compacting the conversation")
            case items.Notice():
                report(item.text)
            case items.TurnEnded(status="cancelled"):
                report("\n".join([*self._failed_output, item.message]))
            case items.TurnEnded(status="limit"):
                report(item.message)
            case items.TurnEnded(status="failed" | "refused"):
                report(f"hotbed: {item.message}")


def history_text(item: Item) -> str:
    """Empty for an item that is not printed."""
    match item:
        case items.UserText():
            return f"\n## user ({item.input_id})\n{item.text}\n"
        case items.AnswerText():
            return item.text
        case items.CallStarted():
            return f"> {one_line(f'{item.call.tool_name} {item.arguments_text}')}"
        case items.CallEnded():
            return f"  {'!' if item.failed else '='} {one_line(item.result)}"
        case items.HistoryMark():
            return f"\n-- {item.text} --"
    return ""
