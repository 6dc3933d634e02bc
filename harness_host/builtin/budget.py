"""What a turn has spent and may spend. Its sub-agents draw on the same budget."""

import contextlib
import time
from collections.abc import Iterator
from typing import Literal

from harness_host.supervisor_client import SupervisorClient
from hotbed.errors import HotbedError
from hotbed.protocol.frames import CheckCost, RequestEnd, Spent
from hotbed.protocol.records import ResumePoint, StepKey, Usage
from hotbed.settings.declared import TurnSettings
from hotbed.settings.profile import Endpoint

Limit = Literal["max_steps", "max_turn_tokens", "max_turn_ms", "max_cost", "max_output_tokens", "repetition"]


class CostLimitReached(HotbedError):
    def __init__(self) -> None:
        super().__init__("max_cost", "The session has reached HB_MAX_COST_USD.")


class Meter:
    """Counts the tokens of every request that a turn makes, whoever makes it and however it ends.

    The supervisor has the prices and the session's total, so under a limit it is asked before each request.
    """

    def __init__(self, supervisor: SupervisorClient, *, limited: bool = False) -> None:
        self.total = Usage()
        self.limited = limited
        self.allowed_model = ""  # the supervisor has said so, and no request has ended since
        self._supervisor = supervisor
        self._requests = 0

    async def has_room(self, model: str) -> bool:
        """Raises HotbedError if the limit could not be kept with that model."""
        if not self.limited or model == self.allowed_model:
            return True
        answer = await self._supervisor.ask(CheckCost(model))
        if answer.refusal:
            raise HotbedError("price_unknown", answer.refusal)
        self.allowed_model = "" if answer.at_cost_limit else model
        return not answer.at_cost_limit

    async def require_room(self, model: str) -> None:
        if not await self.has_room(model):
            raise CostLimitReached

    def next_request(self) -> int:
        self._requests += 1
        return self._requests

    def add(self, request: int, endpoint: Endpoint, usage: Usage) -> None:
        """The supervisor hears at once, since this process may not live to report a total."""
        self.total += usage
        self._supervisor.send(Spent(request, endpoint.label, usage, endpoint.cache_ttl))

    def end(self, request: int, endpoint: Endpoint, key: StepKey | None, end: RequestEnd) -> None:
        self.allowed_model = ""
        self._supervisor.send(Spent(request, endpoint.label, Usage(), endpoint.cache_ttl, end, key))


class Budget:
    def __init__(self, settings: TurnSettings, meter: Meter) -> None:
        self._settings, self._meter = settings, meter
        self._started = time.monotonic()
        self._paused_at, self._pauses = 0.0, 0
        self.steps = 0
        self.first_usage: Usage | None = None  # of the request that the first token came from

    @property
    def usage(self) -> Usage:
        return self._meter.total

    @property
    def elapsed_ms(self) -> int:
        return round(((self._paused_at if self._pauses else time.monotonic()) - self._started) * 1000)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """While a person is being asked. Pauses may overlap."""
        if not self._pauses:
            self._paused_at = time.monotonic()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._started += time.monotonic() - self._paused_at

    def carry_over(self, point: ResumePoint) -> None:
        """What the turn spent in earlier runners, which the supervisor has counted already."""
        self.steps += point.steps
        self._meter.total += point.usage
        self._started -= point.elapsed_ms / 1000

    def count_step(self, usage: Usage | None) -> None:
        self.steps += 1
        self.first_usage = self.first_usage or usage

    async def exceeded(self, model: str) -> Limit | None:
        """Before a request to that model. Raises HotbedError if its cost must be known and is not."""
        settings = self._settings
        if 0 < settings.max_steps <= self.steps:
            return "max_steps"
        if 0 < settings.max_turn_tokens <= self.usage.input_tokens + self.usage.output_tokens:
            return "max_turn_tokens"
        if self.steps and 0 < settings.max_turn_ms <= self.elapsed_ms:
            return "max_turn_ms"
        if self._meter.limited and not await self._meter.has_room(model):
            return "max_cost"
        return None
