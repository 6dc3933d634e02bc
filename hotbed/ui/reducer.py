"""Turns events into the items that `hotbed run`, the chat and an editor show."""

from collections.abc import Iterator

from hotbed.client.turn import Event
from hotbed.protocol import events
from hotbed.ui import items
from hotbed.ui.items import Item, ShownCall
from hotbed.ui.live_text import GrowingText
from hotbed.ui.terminal import scripted_notice

_LIMITS = {
    "max_cost": "HB_MAX_COST_USD",
    "repetition": "repetition: the model kept making the same calls",
}  # those that are no setting
_AFTER_WRITING = (
    events.ToolCall,
    events.ModelRetry,
    events.ModelFallback,
    events.RunCompleted,
    events.RunFailed,
)


class OpenCalls:
    """The calls that have no result yet.

    An id is unique only within one reply. A sub-agent may use its parent's, and its own sub-agent that pair
    again, so calls with the same id are told apart by what else their events say.
    """

    def __init__(self) -> None:
        self._calls: dict[str, tuple[str, ShownCall]] = {}  # by key, with the model's id

    def add(self, call_id: str, call: ShownCall) -> None:
        self._calls[call.key] = call_id, call

    def key_of(self, call_id: str, like: ShownCall) -> str:
        """Empty if no open call has that id."""

        def likeness(call: ShownCall) -> tuple[bool, ...]:
            return (
                call.parent_call_id == like.parent_call_id,
                call.tool_name == like.tool_name,
                call.tool_args == like.tool_args,
            )

        same_id = (call for its_id, call in self._calls.values() if its_id == call_id)
        best = max(same_id, key=likeness, default=None)
        return best.key if best else ""

    def __getitem__(self, key: str) -> ShownCall:
        return self._calls[key][1]

    def pop(self, key: str) -> ShownCall | None:
        return self._calls.pop(key)[1] if key else None

    def abandon(self) -> list[Item]:
        calls, self._calls = self._calls, {}
        return [items.CallAbandoned(call) for _, call in calls.values()]


class EventReducer:
    """Takes a turn's events in order."""

    def __init__(self) -> None:
        self._open = OpenCalls()
        self._connections: dict[str, str] = {}  # the reasons of their requests, by id
        self._server_questions: set[str] = set()  # by id
        self._outputs: dict[str, GrowingText] = {}  # by key
        self._input: GrowingText | None = None

    def reduce(self, event: Event) -> Iterator[Item]:
        payload = events.decode_payload(event.event_type, event.payload)
        if self._input and isinstance(payload, _AFTER_WRITING) and not _is_completion(payload):
            self._input = None
            yield items.CallWritingEnded()
        match payload:
            case events.OutputDelta():
                yield items.AnswerText(payload.delta)
            case events.ThinkingDelta():
                yield items.ThinkingText(payload.delta)
            case events.RunStarted():
                yield items.ModelNamed(payload.model)
                if payload.scripted:
                    yield items.Notice(scripted_notice(payload.model), minor=True)
            case events.ToolCall():
                yield items.AnswerBreak()
                yield self._call_item(payload, f"{event.input_id}-{event.sequence}")
            case events.ToolInput():
                self._input = written = self._input or GrowingText()
                written.replace_from(payload.line, payload.text)
                yield items.CallWriting(
                    payload.tool_name, payload.path or "", written.text, written.line_count
                )
            case events.ToolOutput():
                yield from self._output_items(payload)
            case events.PlanProposed():
                yield items.PlanShown(payload.text)
            case events.TodosChanged():
                yield items.TodoList(payload.todos)
            case events.PermissionRequested():
                yield self._approval(payload)
            case events.PermissionResolved() if payload.request_id in self._server_questions:
                self._server_questions.discard(payload.request_id)
                unanswered = (
                    "" if payload.allowed else f"  the server's question got no answer: {payload.reason}"
                )
                yield items.ApprovalClosed(payload.request_id, unanswered)
            case events.PermissionResolved():
                yield items.ApprovalClosed(
                    payload.request_id, _denial(payload, self._connections.pop(payload.request_id, ""))
                )
            case events.Steered():
                yield items.AnswerBreak()
            case events.ModelRetry():
                yield items.AnswerBreak()
                yield items.Notice(f"{payload.message} Trying again in {payload.delay_ms / 1000:.1f} s.")
            case events.OutputRejected():
                yield items.AnswerBreak()
                yield items.Notice(f"the answer was refused: {payload.message}")
            case events.ModelFallback():
                yield items.AnswerBreak()
                yield items.Notice(f"{payload.message} Going on with {payload.model}.")
            case events.TurnWarning() | events.McpServerUnavailable():
                yield items.Notice(f"warning: {payload.message}")
            case events.CompactionEnded() | events.HookRan() if payload.error:
                yield items.Notice(f"warning: {payload.error}", minor=True)
            case events.CompactionStarted():
                yield items.Compacting()
            case events.CompactionEnded():
                yield items.ContextCompacted(payload.tokens or 0)
            case events.RunCompleted() | events.RunFailed():
                yield items.AnswerBreak()
                yield _ending(payload)
                yield from self._open.abandon()

    def _call_item(self, payload: events.ToolCall, new_key: str) -> Item:
        call = ShownCall(new_key, payload.tool_name, payload.tool_args, payload.parent_call_id)
        if payload.phase == "started":
            if payload.parent_call_id is not None:
                call.parent_key = self._open.key_of(payload.parent_call_id, ShownCall("", "task", None))
            self._open.add(payload.call_id, call)
            return items.CallStarted(call)
        call.key = self._open.key_of(payload.call_id, call)
        self._open.pop(call.key)
        self._outputs.pop(call.key, None)
        call.diff = payload.diff
        return items.CallEnded(call, payload.result or "", failed=bool(payload.error))

    def _output_items(self, payload: events.ToolOutput) -> Iterator[Item]:
        if key := self._open.key_of(payload.call_id, ShownCall("", "bash", None, payload.parent_call_id)):
            output = self._outputs.setdefault(key, GrowingText())
            output.replace_from(payload.line, payload.text)
            yield items.CallOutput(self._open[key], output.text, output.line_count)

    def _approval(self, payload: events.PermissionRequested) -> Item:
        call = ShownCall(payload.request_id, payload.tool_name, payload.tool_args, payload.parent_call_id)
        call.diff = payload.diff
        if payload.question and payload.question.server:
            self._server_questions.add(payload.request_id)
        if payload.tool_name == events.NETWORK_TOOL and not payload.call_id:
            self._connections[payload.request_id] = payload.reason
        elif key := self._open.key_of(payload.call_id, call):
            call.key = key
        else:
            self._open.add(payload.call_id, call)
        return items.ApprovalOpened(
            payload.request_id, call, payload.reason, tuple(payload.rules or ()), payload.question
        )


def _is_completion(payload: events.EventPayload) -> bool:
    """An earlier call may end while the model writes the next one."""
    return isinstance(payload, events.ToolCall) and payload.phase == "completed"


def _denial(payload: events.PermissionResolved, connection: str) -> str:
    if payload.allowed:
        return ""
    if connection:  # no call fails with its reason
        return f"  denied: {payload.reason} It was needed because: {connection}"
    indent = "" if payload.parent_call_id is None else "  "
    return f"{indent}  denied: {payload.reason} (--permission-mode sets what needs no approval)"


def _ending(payload: events.TerminalPayload) -> items.TurnEnded:
    if isinstance(payload, events.RunFailed):
        refused = payload.type == "refused"
        return items.TurnEnded(status="refused" if refused else "failed", message=payload.message)
    ending = items.TurnEnded(status=payload.status, usage=payload.usage, first_token=payload.ttft_us)
    ending.context = payload.context
    if payload.status == "cancelled":
        ending.message, ending.unsent = "cancelled", payload.text or ""
    elif payload.status == "limit":
        ending.limit = limit = payload.reason or ""
        ending.message = f"stopped at the limit {_LIMITS.get(limit, f'HB_{limit.upper()}')}"
    return ending
