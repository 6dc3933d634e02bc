"""A turn's items as things to draw: those that are finished, and those that still change."""

import time
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from hotbed.client.turn import Event
from hotbed.ui import items
from hotbed.ui.chat import calls
from hotbed.ui.chat.approvals import request_block
from hotbed.ui.chat.blocks import ScreenBlock, Show, plain_text, under
from hotbed.ui.chat.calls import CallState
from hotbed.ui.chat.footer import SessionFacts
from hotbed.ui.chat.prompts import prompt_block
from hotbed.ui.costs import shown_cost
from hotbed.ui.reducer import EventReducer
from hotbed.ui.terminal import one_line

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_THOUGHT_CHARACTERS = 200


def spinner() -> str:
    return _SPINNER[int(time.monotonic() * 10) % len(_SPINNER)]


def _closing_line(ending: items.TurnEnded) -> str:
    """The timings are the daemon's own."""
    parts = [ending.message] if ending.message else []
    if ttft := ending.first_token:
        ours, model = _duration(ttft.total - ttft.model), _duration(ttft.model)
        parts.append(f"first token {_duration(ttft.total)} (hotbed {ours}, model {model})")
    if (usage := ending.usage) and usage.get("input_tokens"):
        cached = f" ({usage['cache_read'] / usage['input_tokens']:.0%} cached)" if usage["cache_read"] else ""
        parts.append(f"{usage['input_tokens']:,} in{cached}, {usage['output_tokens']:,} out")
        if usage.get("known_cost_usd"):
            parts.append(shown_cost(usage))
    return " · ".join(parts)


def _duration(us: int) -> str:
    return f"{us / 1e6:.1f} s" if us >= 1e6 else f"{us / 1000:.{1 if us < 10_000 else 0}f} ms"


class TurnView:
    """It takes a running turn's events, or the items of a history."""

    def __init__(self, show: Show, status: SessionFacts, activity: str = "working") -> None:
        # Markdown's libraries are a third of the chat's imports, and its first screen has no use for them.
        from hotbed.ui.chat.markdown import MarkdownStream

        self.unsent = ""  # its prompt, if it was cancelled before the model had it
        self.approvals: dict[str, items.ApprovalOpened] = {}  # by request id, oldest first
        self._show_block, self._status, self._activity = show, status, activity
        self._answer = MarkdownStream()
        self._thoughts: list[str] = []
        self._reducer = EventReducer()
        self._running: dict[str, CallState] = {}  # by key
        self._writing: items.CallWriting | None = None
        self._doing = ""  # from the to-do list, or a compaction
        self._after_one_line = False
        self._shown_id = ""  # the request that the person has been shown
        self._began = time.monotonic()

    def take(self, event: Event) -> None:
        for item in self._reducer.reduce(event):
            self.draw(item)

    @property
    def shown_request(self) -> items.ApprovalOpened | None:
        """The request that an answer would settle: one that is waiting, and has been shown."""
        return self.approvals.get(self._shown_id)

    def settle(self, *, final: bool = False) -> None:
        """Hand on what will not change again."""
        if final:
            self._end_thought()
        for block in self._answer.take_settled(final=final):
            self._show(block)
        if self.approvals and not self.shown_request:
            self._shown_id, request = next(iter(self.approvals.items()))
            if running := self._running.get(request.call.key):
                running.asked = True
            self._show(request_block(request))

    def live_blocks(self, height: int) -> Iterator[ScreenBlock]:
        if self.shown_request:
            return
        if block := self._answer.unsettled(height):
            yield block
        for state in self._running.values():
            if state.call.parent_key not in self._running:
                yield ScreenBlock(calls.running(state, spinner()))
        if self._writing:
            yield ScreenBlock(calls.being_written(self._writing, spinner()))
        if self._thoughts:
            thought = "".join(self._thoughts[-_THOUGHT_CHARACTERS:])[-_THOUGHT_CHARACTERS:]
            yield ScreenBlock(Text(one_line(thought, _THOUGHT_CHARACTERS), "dim italic"))
        if not (self._running or self._writing):
            activity = "thinking" if self._thoughts else one_line(self._doing) or self._activity
            lasted = time.monotonic() - self._began
            yield ScreenBlock(Text.assemble((spinner(), "cyan"), (f" {activity} {lasted:.0f} s", "dim")))

    def draw(self, item: items.Item) -> None:
        match item:
            case items.UserText() if item.text:
                self._show(prompt_block(item.text))
            case items.AnswerText():
                self._end_thought()
                self._answer.add(item.text)
            case items.AnswerBreak():
                self.settle(final=True)
            case items.ThinkingText():
                self._thoughts.append(item.text)
            case items.CallWriting():
                self.settle(final=True)
                self._writing = item
            case items.CallWritingEnded():
                self._writing = None
            case items.CallStarted():
                self._start(item.call)
            case items.CallOutput() if item.call.key in self._running:
                self._running[item.call.key].output = item.text
            case items.CallEnded():
                self._end(item.call, item)
            case items.CallAbandoned() if item.call.key in self._running:
                self._end(item.call, None)
            case items.TodoList():
                self._doing = next((todo.text for todo in item.todos if todo.status == "in_progress"), "")
                self._show(calls.todo_list(item.todos))
            case items.ApprovalOpened():
                self.approvals[item.request_id] = item
            case items.ApprovalClosed():
                self.approvals.pop(item.request_id, None)
            case items.PlanShown():
                self._status.has_plan = True
            case items.Compacting():
                self._doing = "compacting"
            case items.ContextCompacted():
                self._doing, self._status.tokens = "", item.tokens
                self._show(plain_text(f"Compacted to about {item.tokens:,} tokens."))
            case items.HistoryMark():
                self._show(plain_text(f"-- {item.text} --"))
            case items.Notice():
                self._show(plain_text(item.text, "yellow"))
            case items.TurnEnded():
                self._end_turn(item)

    def _show(self, item: ScreenBlock | RenderableType) -> None:
        self._after_one_line = False
        self._show_block(item)

    def _end_thought(self) -> None:
        thought, self._thoughts = "".join(self._thoughts).strip(), []
        if thought:
            title = Text("thought: ", "dim italic", no_wrap=True, overflow="ellipsis")
            whole = under(title.copy(), [plain_text(thought, "italic")])
            self._show(ScreenBlock(title.append(one_line(thought, _THOUGHT_CHARACTERS)), lambda: whole))

    def _start(self, call: items.ShownCall) -> None:
        self._running[call.key] = state = CallState(call)
        if parent := self._running.get(call.parent_key):
            parent.sub_calls.append(state)

    def _end(self, call: items.ShownCall, end: items.CallEnded | None) -> None:
        """A sub-agent's call is shown with the call that started that agent."""
        state = self._running.pop(call.key, None) or CallState(call)
        state.end = end
        is_todo_list = call.tool_name == "todo" and end and not end.failed  # which is an item of its own
        if state.call.parent_key in self._running or is_todo_list:
            return
        for sub_call in state.sub_calls:
            self._running.pop(sub_call.call.key, None)
        is_one_line = calls.is_one_line(state)
        self._show(calls.finished(state)._replace(joined=is_one_line and self._after_one_line))
        self._after_one_line = is_one_line

    def _end_turn(self, ending: items.TurnEnded) -> None:
        if ending.context:
            self._status.tokens, self._status.window = ending.context.tokens, ending.context.window
        while self._running:
            self._end(next(iter(self._running.values())).call, None)
        if ending.status in ("failed", "refused"):
            self._show(plain_text(ending.message, "red"))
        elif ending.unsent:
            self.unsent = ending.unsent
            self._show(plain_text(f"not sent: {one_line(ending.unsent)}"))
        elif line := _closing_line(ending):
            self._show(plain_text(line))
