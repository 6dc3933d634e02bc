"""The live context, kept encoded for the model as it grows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from harness_host.model.portable import says_something
from harness_host.model.types import Model, ModelClient, ToolDefinition
from hotbed.protocol.context import Context, with_note
from hotbed.protocol.records import (
    AssistantMessage,
    Compaction,
    Exchange,
    LearnedWindow,
    Step,
    StepKey,
    Text,
    UserMessage,
)
from hotbed.settings.declared import TurnSettings

_SUMMARY = "<summary>\nThe earlier part of this conversation, summarised:\n\n{}\n</summary>"
_NO_START = UserMessage("", 0, (Text("(The start of this conversation is not available.)"),))
_GO_ON = UserMessage("", 0, (Text("(Go on.)"),))
_NO_ANSWER = Exchange("", 0, AssistantMessage("", 0, (Text("(No reply yet.)"),)))


class Alternation:
    """Keeps the order of roles that strict chat templates demand, in one request that is being built.

    The user speaks first, and then only after a reply without calls. A reply follows the user or tool results.
    """

    def __init__(self) -> None:
        self._started = self._reply_due = False

    def filled(self, steps: Iterable[Step]) -> Iterator[Step]:
        """The next steps, with a placeholder wherever the other role has to speak first."""
        for step in steps:
            if isinstance(step, UserMessage):
                if self._reply_due:
                    yield _NO_ANSWER
                self._started = self._reply_due = True
            elif says_something(step.reply.content):  # one that says nothing is not sent
                if not self._reply_due:
                    yield _GO_ON if self._started else _NO_START
                self._started, self._reply_due = True, bool(step.results)
            yield step


class Conversation:
    def __init__(
        self,
        context: Context,
        model: Model,
        settings: TurnSettings,
        system: str,
        tools: Sequence[ToolDefinition],
    ) -> None:
        self.context = context
        self.settings = settings
        self.accepted = 0  # tokens in the largest request that this model is known to have taken
        self.late_windows: dict[str, int] | None = None  # by label, once the supervisor has been asked
        self._system, self._tools = system, tools
        self._output_schema: dict[str, Any] | None = None
        self._use(model)

    @property
    def tokens(self) -> int:
        """The provider's last count and an estimate for what came since, or the estimate if that is more."""
        return self.client.estimated_tokens + self._uncounted

    @property
    def full_window(self) -> int:
        return (self.late_windows or {}).get(self.model.label, self.model.context_window)

    @property
    def window(self) -> int:
        """The model's context window, or less if the server has rejected requests that should have fitted."""
        learned, assumed = self.context.window, self.full_window
        if learned and (learned.model, learned.assumed) == (self.model.label, assumed):
            return min(assumed, max(learned.tokens, self.accepted))
        return assumed

    def lower_window(self, tokens: int) -> None:
        """The next compaction stores it."""
        if tokens < self.window:
            self.context.window = LearnedWindow(self.model.label, self.full_window, tokens)

    def add(self, step: Step) -> None:
        if isinstance(step, Exchange):
            self.accepted = max(self.accepted, self.tokens)
        self.context.kept.append(step)
        self._encode([step])

    def take_back(self, key: StepKey) -> Step | None:
        """Remove the last step and return it, if it is that one."""
        kept = self.context.kept
        if not (kept and kept[-1].key == key):
            return None
        last = kept.pop()
        self.client.clear()
        self._encode_all()
        return last

    def catch_up(self, steps: Sequence[Step]) -> None:
        """Add steps from the log, with the same result as if they had been there from the start."""
        had_steps = bool(self.context.carried or self.context.kept)
        self.context.kept += steps
        if had_steps:
            self._encode_logged(steps)
        else:  # a summary goes into the first of them
            self.client.clear()
            self._encode_all()

    def apply(self, compaction: Compaction) -> None:
        self.context.apply(compaction)
        self.client.clear()
        self._encode_all()

    def switch_to(self, model: Model) -> None:
        self.client.close()
        self.accepted = 0
        self._use(model)

    def offer(self, tools: Sequence[ToolDefinition], system: str) -> None:
        if tools != self._tools or system != self._system:
            self._tools, self._system = tools, system
            self.switch_to(self.model)

    def hold_to(self, schema: dict[str, Any]) -> None:
        """Have the provider hold the model's answers to it, as far as it can."""
        if self._output_schema is None:
            self._output_schema = schema
            self.client.hold_to(schema)

    def client_for(self, steps: Sequence[Step], *, summary: bool = True) -> ModelClient:
        """A second client with the same system prompt, tools and summary, and these steps."""
        client = self.model.client(self._system, self._tools)
        client.extend(Alternation().filled(self._headed(steps) if summary else steps))
        return client

    def _use(self, model: Model) -> None:
        self.model = model
        self.client = self.model.client(self._system, self._tools, continuing=True)
        if self._output_schema is not None:
            self.client.hold_to(self._output_schema)
        self._encode_all()

    def _encode_all(self) -> None:
        self._alternation = Alternation()
        self._uncounted = 0
        self._encode_logged(self._headed(self.context.steps))

    def _encode_logged(self, steps: Sequence[Step]) -> None:
        counted = next((i + 1 for i in reversed(range(len(steps))) if self._count_at(steps[i])), 0)
        self._encode(steps[:counted])
        self._encode(steps[counted:])

    def _encode(self, steps: Sequence[Step]) -> None:
        if steps:
            self.client.extend(self._alternation.filled(steps))
            if count := self._count_at(steps[-1]):
                self._uncounted = max(0, count - self.client.estimated_tokens)
                if isinstance(last := steps[-1], Exchange) and last.reply.model == self.model.label:
                    self.accepted = max(self.accepted, count)

    def _count_at(self, step: Step) -> int:
        """The provider's count of tokens up to this step, if it still applies."""
        if isinstance(step, Exchange) and step.reply.usage and step.reply.boundary == self.context.boundary:
            return step.reply.usage.input_tokens
        return 0

    def _headed(self, steps: Sequence[Step]) -> list[Step]:
        if not self.context.summary:
            return list(steps)
        summary = _SUMMARY.format(self.context.summary)
        if steps and isinstance(steps[0], UserMessage):
            return [with_note(steps[0], summary), *steps[1:]]
        return [UserMessage("", 0, (Text(summary),)), *steps]
