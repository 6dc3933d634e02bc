"""The live context: what the model is shown."""

from collections.abc import Container, Iterable
from typing import Literal

import msgspec
from msgspec import Struct

from hotbed.protocol.events import CallReport, Todo
from hotbed.protocol.records import (
    AgentSession,
    AssistantMessage,
    Call,
    Compaction,
    Exchange,
    Intent,
    LearnedWindow,
    RestoredContext,
    Seen,
    Step,
    StepKey,
    Text,
    ToolResult,
    UserMessage,
)

CallOutcome = Literal["confirmed", "not_started", "unknown"]
MISSING_RESULT: dict[CallOutcome, str] = {
    "not_started": "This call was not started, so it had no effects.",
    "unknown": "This call was interrupted and its effects are unknown. Check them before you repeat it.",
}
SEEN_CARRIED = 2000  # ranges that outlive a compaction, so that a session's age does not slow its priming


class Context(Struct):
    summary: str = ""
    carried: list[Step] = []  # steps that live in the last compaction's record
    kept: list[Step] = []  # steps that live in the log itself
    boundary: int = 0
    note: str = ""  # the last one among the kept steps when the log was read
    agent_session: AgentSession | None = None
    seen: tuple[Seen, ...] = ()  # in the steps before `kept`
    window: LearnedWindow | None = None
    todos: tuple[Todo, ...] = ()  # as the steps before `kept` left the list

    @property
    def steps(self) -> list[Step]:
        return self.carried + self.kept

    def seen_before(self, cut: int | None = None) -> tuple[Seen, ...]:
        """What the model saw of files ahead of `steps[cut]`, or in all. Each file's latest range is last."""
        recent = (seen for result in self._results_before(cut) for seen in result.seen)
        files: dict[str, dict[tuple[int, int], Seen]] = {}
        for seen in (*self.seen, *recent):
            ranges = files.pop(seen.path, {})
            if seen.is_whole:
                ranges.clear()
            ranges.pop((seen.start, seen.end), None)
            ranges[seen.start, seen.end] = seen
            files[seen.path] = ranges
        return tuple(seen for ranges in files.values() for seen in ranges.values())[-SEEN_CARRIED:]

    def todos_before(self, cut: int | None = None) -> tuple[Todo, ...]:
        """The to-do list ahead of `steps[cut]`, or as it is now."""
        lists = [result.todos for result in self._results_before(cut) if result.todos is not None]
        return lists[-1] if lists else self.todos

    def _results_before(self, cut: int | None) -> Iterable[ToolResult]:
        exchanges = (step for step in self.steps[len(self.carried) : cut] if isinstance(step, Exchange))
        return (result for step in exchanges for result in step.results)

    def apply(self, compaction: Compaction) -> None:
        # If `first_kept` was lost to damage, keeping too much is the safe mistake.
        first = next((i for i, step in enumerate(self.kept) if step.key == compaction.first_kept), 0)
        del self.kept[:first]
        self.summary, self.carried = compaction.summary, list(compaction.carried)
        self.boundary, self.seen = compaction.base + 1, compaction.seen
        self.window, self.todos = compaction.window or self.window, compaction.todos

    def restorable(self) -> RestoredContext:
        """Without another harness's session, which remembers what came later."""
        return RestoredContext(
            self.summary,
            tuple(self.carried),
            tuple(self.kept),
            self.boundary,
            self.note,
            self.seen,
            self.window,
            self.todos,
        )

    def without(self, input_ids: Container[str]) -> "Context":
        """A copy that lacks the steps of those turns."""
        carried = [step for step in self.carried if step.input_id not in input_ids]
        kept = [step for step in self.kept if step.input_id not in input_ids]
        return msgspec.structs.replace(self, carried=carried, kept=kept)


class Draft:
    """The records of one reply, which a crash may have cut short at any point."""

    def __init__(self, key: StepKey) -> None:
        self.key = key
        self.message: AssistantMessage | None = None
        self.started: dict[str, Call] = {}
        self.results: dict[str, ToolResult] = {}

    def add(self, record: AssistantMessage | Intent | ToolResult) -> None:
        if isinstance(record, AssistantMessage):
            self.message = record
        elif isinstance(record, Intent):
            self.started[record.call.id] = record.call
        else:
            self.results[record.call_id] = record

    def calls(self) -> list[Call]:
        if self.message is None:
            return list(self.started.values())
        return [block for block in self.message.content if isinstance(block, Call)]

    def outcome(self, call: Call) -> CallOutcome:
        if call.id in self.results:
            return "unknown" if self.results[call.id].interrupted else "confirmed"
        return "unknown" if call.id in self.started else "not_started"

    def not_started(self) -> tuple[str, ...]:
        return tuple(call.id for call in self.calls() if self.outcome(call) == "not_started")

    def exchange(self) -> Exchange:
        """The reply with a result for every call, whether or not one was recorded."""
        input_id, step, calls = self.key.input_id, self.key.step, self.calls()
        results = (
            self.results.get(call.id)
            or ToolResult(input_id, step, call.id, (Text(MISSING_RESULT[self.outcome(call)]),), True)
            for call in calls
        )
        message = self.message or AssistantMessage(input_id, step, tuple(calls))
        return Exchange(input_id, step, message, tuple(results))


def call_outcomes(drafts: Iterable[Draft]) -> list[CallReport]:
    return [CallReport(call.id, call.name, draft.outcome(call)) for draft in drafts for call in draft.calls()]


def with_note(prompt: UserMessage, note: str) -> UserMessage:
    return UserMessage(prompt.input_id, prompt.step, (Text(note), *prompt.content))
