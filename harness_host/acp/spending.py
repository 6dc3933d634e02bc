"""What another harness says that it has spent. Hotbed has no prices for it, so only its own figures count."""

from harness_host.acp.messages import ReportedTokens
from harness_host.reporter import Reporter
from hotbed.protocol.frames import RequestEnd, Spent
from hotbed.protocol.records import Usage


class AgentSpending:
    """Tokens and dollars come apart from each other and in either order, so they are gathered and then charged."""

    def __init__(self, reporter: Reporter, label: str) -> None:
        self.total_usd = 0.0  # the harness's running total for its session
        self.has_tokens = self._has_cost = self._lacks_price = False  # for the prompt under way
        self._reporter, self._label = reporter, label
        self._cost_usd = 0.0  # not charged yet
        self._requests = 0

    def begin_prompt(self) -> None:
        self.has_tokens = self._has_cost = self._lacks_price = False

    def add_tokens(self, tokens: ReportedTokens, cost_usd: float | None = None) -> None:
        """pi and opencode give a reply that they have no price for the cost 0."""
        read, written = tokens.cached_read_tokens or 0, tokens.cached_write_tokens or 0
        given, made = tokens.input_tokens or 0, tokens.output_tokens or 0
        if tokens.total_tokens > given + made:  # as in the draft, which counts each part on its own
            given, made = given + read + written, made + (tokens.thought_tokens or 0)
        usage = Usage(given, made, read, written)
        self.has_tokens = True
        self._reporter.supervisor.send(Spent(self._requests, self._label, usage))
        self._reporter.timed.usage = self._reporter.timed.usage or usage
        if cost_usd:
            self._cost_usd, self._has_cost = self._cost_usd + cost_usd, True
        elif cost_usd is not None and (given or made):
            self._lacks_price = True

    def note_total(self, total_usd: float) -> bool:
        """Whether it has risen. A lower total has begun again from zero."""
        increase = total_usd - self.total_usd if total_usd >= self.total_usd else total_usd
        self._cost_usd, self.total_usd, self._has_cost = self._cost_usd + increase, total_usd, True
        return increase > 0

    def charge(self, end: RequestEnd = "whole") -> None:
        cost = self._cost_usd if self._has_cost else None
        end = "uncounted" if self._lacks_price else end
        self._reporter.supervisor.send(Spent(self._requests, self._label, Usage(), end=end, cost_usd=cost))
        self._requests, self._cost_usd = self._requests + 1, 0.0
