"""The live context, kept encoded for the model as it grows."""

from collections.abc import Iterable, Iterator, Sequence

from harness_host.model.client import ModelClient
from harness_host.model.types import ToolDefinition
from hotbed.protocol.context import Context, with_note
from hotbed.protocol.records import AssistantMessage, Compaction, Exchange, Step, Text, UserMessage
from hotbed.settings.declared import TurnSettings
from hotbed.settings.profile import Endpoint

_SUMMARY = "<summary>\nThe earlier part of this conversation, summarised:\n\n{}\n</summary>"
_NO_START = (Text("(The start of this conversation is not available.)"),)
_NO_ANSWER = (Text("(No reply yet.)"),)


class Conversation:
    def __init__(
        self,
        context: Context,
        endpoint: Endpoint,
        settings: TurnSettings,
        system: str,
        tools: Sequence[ToolDefinition],
        session_id: str,
    ) -> None:
        self.context = context
        self.settings = settings
        self._system, self._tools, self._session_id = system, tools, session_id
        self._use(endpoint)

    @property
    def tokens(self) -> int:
        """The provider's last count and an estimate for what came since, or the estimate if that is more."""
        return self.client.estimated_tokens + self._uncounted

    def add(self, step: Step) -> None:
        self.context.kept.append(step)
        self._encode([step])

    def apply(self, compaction: Compaction) -> None:
        self.context.apply(compaction)
        self.client.clear()
        self._encode_all()

    def switch_to(self, endpoint: Endpoint) -> None:
        self.client.close()
        self._use(endpoint)

    def offer(self, tools: Sequence[ToolDefinition]) -> None:
        self._tools = tools
        self.switch_to(self.endpoint)

    def client_for(self, steps: Sequence[Step]) -> ModelClient:
        """A second client with the same system prompt, tools and summary, and these steps."""
        client = self._new_client()
        client.extend(_alternating(None, self._headed(steps)))
        return client

    def _new_client(self) -> ModelClient:
        return ModelClient(
            self.endpoint, self.settings, self._system, self._tools, cache_key=self._session_id
        )

    def _use(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.client = self._new_client()
        self._encode_all()

    def _encode_all(self) -> None:
        self._last: Step | None = None
        self._uncounted = 0
        steps = self._headed(self.context.steps)
        counted = next((i + 1 for i in reversed(range(len(steps))) if self._count_at(steps[i])), 0)
        self._encode(steps[:counted])
        self._encode(steps[counted:])

    def _encode(self, steps: Sequence[Step]) -> None:
        if steps:
            self.client.extend(_alternating(self._last, steps))
            self._last = steps[-1]
            if count := self._count_at(steps[-1]):
                self._uncounted = max(0, count - self.client.estimated_tokens)

    def _count_at(self, step: Step) -> int:
        """The provider's count of tokens up to this step, if it still applies."""
        if isinstance(step, Exchange) and step.reply.usage and step.reply.boundary == self.context.boundary:
            return step.reply.usage.input_tokens
        return 0

    def _headed(self, steps: Sequence[Step]) -> list[Step]:
        if not self.context.summary:
            headless = steps and isinstance(steps[0], Exchange)  # some servers want the user to speak first
            return [UserMessage("", 0, _NO_START), *steps] if headless else list(steps)
        summary = _SUMMARY.format(self.context.summary)
        if steps and isinstance(steps[0], UserMessage):
            return [with_note(steps[0], summary), *steps[1:]]
        return [UserMessage("", 0, (Text(summary),)), *steps]


def _alternating(previous: Step | None, steps: Iterable[Step]) -> Iterator[Step]:
    """Some chat templates refuse two user messages in a row, which a failed turn would leave."""
    for step in steps:
        if isinstance(step, UserMessage) and isinstance(previous, UserMessage):
            yield Exchange("", 0, AssistantMessage("", 0, _NO_ANSWER))
        yield step
        previous = step
