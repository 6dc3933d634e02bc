"""What one runner spends: its requests are priced as they end, and held to the session's limit."""

import asyncio
from collections import deque

import msgspec

from hotbed.protocol.events import ModelUsage, TurnWarning
from hotbed.protocol.frames import CheckCost, RequestResult, Spent
from hotbed.protocol.records import Usage
from hotbed.protocol.usage import Tally
from hotbed.settings.prices import Rates, cost_usd, is_free
from supervisor.profiles.resolved import Resolved
from supervisor.profiles.resolver import Profiles
from supervisor.turns.context import TurnContext
from supervisor.turns.ledger import Ledger, has_reached

_PRICES_WAIT_S = 10.0


class Spending:
    def __init__(self, turn: TurnContext, resolved: Resolved, ledger: Ledger, profiles: Profiles) -> None:
        self._turn, self._resolved, self._ledger, self._profiles = turn, resolved, ledger, profiles
        self._limit_usd = resolved.profile.settings.max_cost_usd
        self.rates: dict[str, Rates] = {each.endpoint.label: each.rates for each in resolved.served.values()}
        self._has_rates = resolved.models.has_all_facts or all(self.rates.values())
        self._lookup: asyncio.Task[None] | None = None
        self._open: dict[int, Spent] = {}  # each with its sums so far
        self._unpriced: deque[Spent] = deque()  # they have ended, and wait for the rates
        self._late: list[Spent] = []  # they ended after the turn did, and wait for its terminal event
        self._silent: set[str] = set()  # the models that have answered without counting
        self._has_warned = False

    def add(self, spent: Spent) -> None:
        if earlier := self._open.pop(spent.request, None):
            spent.usage = earlier.usage + spent.usage
        if spent.end is None:
            self._open[spent.request] = spent
        elif self._turn.state.ended and not self._turn.writer.feed.ended_at:
            self._late.append(spent)
        else:
            self._end(spent)

    def cut_off(self, *, awaits_model: bool) -> None:
        """The runner can report no more. A request may have been under way that it had not told of yet."""
        if awaits_model and not self._open:
            self._open[0] = Spent(0, self._resolved.profile.model_label, Usage())
        while self._open:
            self._end(msgspec.structs.replace(self._open.pop(next(iter(self._open))), end="cut_short"))

    async def settle(self) -> None:
        """Returns once the requests that have ended are charged."""
        if self._unpriced:
            await self._learn_rates()

    async def close(self) -> None:
        """Once the runner has gone."""
        while self._late:
            self._end(self._late.pop(0))
        self.cut_off(awaits_model=False)
        await self.settle()

    async def check(self, asked: CheckCost) -> RequestResult:
        """Whether a request to that model may go out."""
        await self._learn_rates()
        result, rates = RequestResult(asked.request_id), self.rates.get(asked.model, ())
        if self._limit_usd is None or is_free(rates):
            return result
        spent = self._ledger.spent(self._turn.session.stored)
        if has_reached(spent, self._limit_usd):
            result.at_cost_limit = True
        elif not (rates or self._resolved.profile.harness):
            result.refusal = _no_price(asked.model)
        elif asked.model in self._silent and not self._resolved.profile.harness:
            result.refusal = (
                f"HB_MAX_COST_USD is set, but {asked.model} does not report its tokens, so the limit cannot "
                "be kept. Use another model, or remove the limit."
            )
        return result

    def _end(self, spent: Spent) -> None:
        if not self._unpriced and (self._has_rates or self.rates.get(spent.model)):
            self._charge(spent)
        else:
            self._unpriced.append(spent)
            self._start_lookup()

    def _start_lookup(self) -> asyncio.Task[None]:
        self._lookup = self._lookup or asyncio.create_task(self._look_up())
        return self._lookup

    async def _learn_rates(self) -> None:
        if not self._has_rates:
            await asyncio.shield(self._start_lookup())

    async def _look_up(self) -> None:
        """Only at a home's first use of the catalogue, or of a provider's list."""
        try:
            asking = asyncio.create_task(self._profiles.models.rates_of(self._resolved))
            if (await asyncio.wait([asking], timeout=_PRICES_WAIT_S))[0]:
                self.rates |= asking.result()
        finally:
            self._has_rates = True
            while self._unpriced:
                self._charge(self._unpriced.popleft())

    def _charge(self, spent: Spent) -> None:
        turn, rates = self._turn, self.rates.get(spent.model, ())
        cost = cost_usd(rates, spent.usage, spent.cache_ttl) if rates else spent.cost_usd
        partial = spent.end != "whole" and not is_free(rates)
        if spent.end == "uncounted":
            self._silent.add(spent.model)
        charge = self._ledger.charge(
            turn.session.stored, turn.input_id, spent.model, spent.usage, cost, partial=partial
        )
        step = spent.key.step if spent.key and spent.key.input_id == turn.input_id else None
        is_late = bool(turn.writer.feed.ended_at)
        event = turn.writer.publish(ModelUsage(spent.model, Tally.of(charge).counts(), step))
        if is_late:
            turn.session.add_post_turn_event(turn.input_id, event)
        else:
            self._warn_if_incomplete()
        turn.writer.write(msgspec.json.encode(charge))

    def _warn_if_incomplete(self) -> None:
        if self._limit_usd is None or self._has_warned:
            return
        if unknown := self._ledger.spent(self._turn.session.stored).unknown:
            self._has_warned = True
            message = (
                f"The cost of {unknown} of this session's requests is not known, or only in part. "
                "HB_MAX_COST_USD counts only what is known."
            )
            self._turn.writer.publish(TurnWarning(message))


def _no_price(model: str) -> str:
    provider, _, name = model.partition("/")
    return (
        f"HB_MAX_COST_USD is set, but the price of {model} is not known, so the limit cannot be kept. "
        f'Set `prices = {{input = ..., output = ...}}` under [providers.{provider}.models."{name}"] in '
        "config.toml, or remove the limit."
    )
