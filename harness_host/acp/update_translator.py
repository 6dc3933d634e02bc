"""Turns an agent's updates into the events and log records of a built-in turn."""

import contextlib
from collections.abc import Callable
from itertools import groupby
from typing import Any, get_args

import msgspec
from msgspec import structs

from harness_host.acp.agent_call import AgentCall
from harness_host.acp.approvals import CHANGES, HARMLESS
from harness_host.acp.messages import AgentNotice, CallUpdate, Chunk, ContextSize, PlanEntry, TokensUsed
from harness_host.acp.spending import AgentSpending
from harness_host.model.draft import MAX_CHARACTERS
from harness_host.reporter import Reporter
from harness_host.tools.base import ToolContext
from harness_host.tools.live_text import LiveText
from harness_host.tools.output import OutputBudget
from hotbed.content.redaction import DeltaRedactor, redact_json
from hotbed.errors import HotbedError
from hotbed.protocol.context import MISSING_RESULT
from hotbed.protocol.events import (
    ContextUse,
    OutputDelta,
    ThinkingDelta,
    Todo,
    TodosChanged,
    TodoStatus,
    ToolOutput,
)
from hotbed.protocol.records import (
    AssistantMessage,
    Call,
    Intent,
    StepRecord,
    Text,
    Thinking,
    ToolResult,
    UserMessage,
    text_of,
)
from hotbed.settings.profile import Profile

DeltaKind = type[OutputDelta] | type[ThinkingDelta]
_DELTAS: dict[str, DeltaKind] = {"agent_message_chunk": OutputDelta, "agent_thought_chunk": ThinkingDelta}
_ERROR_CHARACTERS = 2_000
_MOST_TODOS, _TODO_CHARACTERS = 100, 500
_ENDED = ("completed", "failed")


class UpdateTranslator:
    def __init__(self, reporter: Reporter, profile: Profile, context: ToolContext, *, stored: bool) -> None:
        self.spending = AgentSpending(reporter, profile.model_label)
        self.on_total_cost: Callable[[float], None] = lambda _: None
        self.steps = 0
        self.context: ContextUse | None = None
        self.error: str | None = None  # codex's, which ends its prompt as if nothing were wrong
        self.confined = False  # the sandbox enforces the mode
        self._reporter, self._profile, self._context, self._stored = reporter, profile, context, stored
        self._redactors = {kind: DeltaRedactor(profile.secrets) for kind in _DELTAS.values()}
        self._said: list[tuple[DeltaKind, str]] = []  # the deltas of the reply under way
        self._characters = 0
        self._made: list[Call] = []  # and its calls
        self._calls: dict[str, AgentCall] = {}
        self._warned = False

    @property
    def runs_approved_call(self) -> bool:
        return any(
            call.approved and not call.ended and call.state.kind not in HARMLESS
            for call in self._calls.values()
        )

    def take(self, update: dict[str, Any]) -> None:
        kind = str(update.get("sessionUpdate"))
        match update:
            case {"_meta": {"codex": {"threadStatus": {"type": str(status)}}}} if status != "idle":
                self.error = "" if status == "systemError" else None
        if kind == "agent_message_chunk" and self.error is not None:
            self.error = (self.error + msgspec.convert(update, Chunk).content.shown())[:_ERROR_CHARACTERS]
        elif kind in _DELTAS:
            self._chunk(_DELTAS[kind], msgspec.convert(update, Chunk).content.shown())
        elif kind in ("tool_call", "tool_call_update"):
            call = self.track(msgspec.convert(update, CallUpdate), is_new=kind == "tool_call")
            # A call that starts as pending often gets its arguments later.
            has_arguments = kind == "tool_call_update" and call.state.raw_input
            if has_arguments or call.state.status not in (None, "pending"):
                self.announce(call)
            if call.state.status in _ENDED and not call.ended:
                self._complete(call)
            elif call.recent and not (call.live or call.ended):
                self._show_output(call)
        elif kind == "token_usage":
            self.spending.add_tokens(msgspec.convert(update, TokensUsed).usage)
        else:
            with contextlib.suppress(msgspec.ValidationError):  # the turn can do without these
                self._take_status(kind, update)

    def track(self, update: CallUpdate, *, is_new: bool = False) -> AgentCall:
        self._reporter.on_output()
        call = self._calls.get(update.tool_call_id)
        if call is None or (is_new and call.ended):  # ids can repeat from one reply to the next
            call = self._calls[update.tool_call_id] = AgentCall(CallUpdate(update.tool_call_id))
        call.take_output(update)
        fields = redact_json(msgspec.to_builtins(structs.replace(update, meta=None)), self._profile.secrets)
        changed = structs.asdict(msgspec.convert(fields, CallUpdate)).items()
        call.state = structs.replace(
            call.state, **{name: value for name, value in changed if value is not None}
        )
        return call

    def announce(self, call: AgentCall) -> None:
        if call.step:
            return
        self._flush_deltas()
        call.step, started = self.steps + 1, call.started()
        arguments = msgspec.json.encode(started.tool_args).decode()
        self._made.append(Call(started.call_id, started.tool_name, arguments))
        self._reporter.emit(started)
        self.record(Intent(self._reporter.input_id, call.step, self._made[-1]))

    def record(self, record: StepRecord) -> None:
        if self._stored:
            self._reporter.record(record)

    def take_answer(self) -> str:
        """What the agent has said since its last call, which ends that reply."""
        self._flush_deltas()
        answer = "" if self._made else "".join(text for kind, text in self._said if kind is OutputDelta)
        self._end_reply()
        return answer

    def add_message(self, text: str) -> None:
        """One in the user's role, between two replies."""
        self.steps += 1
        self.record(UserMessage(self._reporter.input_id, self.steps, (Text(text),)))

    def finish(self) -> None:
        self._end_reply()
        for call in self._calls.values():
            if call.step and not call.ended:
                if call.refusal:
                    self._complete(call)
                else:
                    self._report_result(call, MISSING_RESULT["unknown"], failed=True)

    def _take_status(self, kind: str, update: dict[str, Any]) -> None:
        if kind == "plan":
            self._show_plan(update.get("entries"))
        elif kind == "usage_update":
            size = msgspec.convert(update, ContextSize)
            self.context = ContextUse(size.used, size.size) if size.size > 0 else self.context
            if size.cost and size.cost.currency == "USD":
                self.on_total_cost(size.cost.amount)
        elif kind == "notice" and (notice := msgspec.convert(update, AgentNotice)).severity != "info":
            text = ": ".join(filter(None, (notice.title, notice.description)))
            self._reporter.warn(self._profile.redact(text)[:_ERROR_CHARACTERS])

    def _show_plan(self, entries: object) -> None:
        statuses: dict[str, TodoStatus] = {status: status for status in get_args(TodoStatus)}
        todos = [
            Todo(
                " ".join(self._profile.redact(entry.content).split())[:_TODO_CHARACTERS],
                statuses[entry.status],
            )
            for entry in msgspec.convert(entries, list[PlanEntry])[:_MOST_TODOS]
            if entry.status in statuses  # opencode also has `cancelled`
        ]
        self._reporter.emit(TodosChanged(todos))

    def _show_output(self, call: AgentCall) -> None:
        self.announce(call)
        call.live = LiveText(
            lambda: (call.lines_before, call.recent),
            lambda line, text: self._reporter.emit(ToolOutput(call.state.tool_call_id, line, text)),
            self._profile.secrets,
        )

    def _chunk(self, kind: DeltaKind, text: str) -> None:
        if text and self._made:
            self._end_reply()
        self._delta(kind, self._redactors[kind].feed(text))

    def _delta(self, kind: DeltaKind, text: str) -> None:
        self._characters += len(text)
        if self._characters > MAX_CHARACTERS >= self._characters - len(text):
            raise HotbedError("too_large", f"One reply is over the limit of {MAX_CHARACTERS:,} characters.")
        if text and self._characters <= MAX_CHARACTERS:
            self._reporter.on_output()
            self._reporter.delta(kind(text))
            self._said.append((kind, text))

    def _flush_deltas(self) -> None:
        for kind, redactor in self._redactors.items():
            self._delta(kind, redactor.flush())

    def _end_reply(self) -> None:
        self._flush_deltas()
        runs = [(kind, "".join(t for _, t in run)) for kind, run in groupby(self._said, lambda said: said[0])]
        blocks = [Text(text) if kind is OutputDelta else Thinking(text) for kind, text in runs]
        if content := (*blocks, *self._made):
            self.steps += 1
            self.record(
                AssistantMessage(self._reporter.input_id, self.steps, content, self._profile.model_label)
            )
        self._said, self._made, self._characters = [], [], 0

    def _complete(self, call: AgentCall) -> None:
        if call.step > self.steps:
            self._end_reply()
        failed, raw_output = call.failed, call.state.raw_output
        content = OutputBudget(self._context).fit(
            call.refusal if failed and call.refusal else self._profile.redact(call.output())
        )
        self.record(ToolResult(self._reporter.input_id, call.step, call.state.tool_call_id, content, failed))
        if (
            call.state.status == "completed"
            and call.state.kind in CHANGES
            and (call.refusal or not call.asked)
        ):
            self._warn_of_bypass(call.started().tool_name)
        self._report_result(call, text_of(content), failed=failed)
        match raw_output:
            case {"metadata": {"todos": todos}}:  # opencode sends no plan
                with contextlib.suppress(msgspec.ValidationError):
                    self._show_plan(todos)

    def _report_result(self, call: AgentCall, result: str, *, failed: bool) -> None:
        call.ended = True
        if call.live:
            call.live.close()
        self._reporter.emit(structs.replace(call.started(), phase="completed", result=result, error=failed))
        # A long turn would otherwise hold every output.
        call.state, call.printed, call.recent = CallUpdate(call.state.tool_call_id), [], ""

    def _warn_of_bypass(self, name: str) -> None:
        mode = self._profile.settings.permission_mode
        if not self._context.policy.allows_changes and not (self._warned or self.confined):
            self._warned = True
            message = (
                f"The harness ran `{name}` without approval, so the mode {mode} did not apply to it. "
                "Have it ask, in its own config or with `modes`."
            )
            self._reporter.warn(message)
