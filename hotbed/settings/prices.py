"""What a model's tokens cost."""

import time
from typing import Annotated, Protocol

from msgspec import Meta, Struct
from msgspec.structs import astuple

Dollars = Annotated[float, Meta(ge=0, le=1_000_000)]
_DAY_S = 86_400


class Prices(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """US dollars for a million tokens. A cache's token with no price of its own costs as much as any input."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None


class Rate(Struct, frozen=True, omit_defaults=True):
    """Prices, and the requests that they apply to."""

    prices: Prices
    above_tokens: int = 0  # of input
    since: float = 0  # Unix time
    daily: tuple[int, int] | None = None  # from and until, in seconds after midnight UTC

    def applies(self, input_tokens: int, at: float) -> bool:
        if at < self.since or (self.above_tokens and input_tokens <= self.above_tokens):
            return False
        if self.daily is None:
            return True
        start, end = self.daily
        return (at - start) % _DAY_S < (end - start) % _DAY_S


Rates = tuple[Rate, ...]  # the last that applies wins. There are none if the prices are unknown
FREE: Rates = (Rate(Prices(0, 0)),)


class BilledTokens(Protocol):
    """Those of one request. `input_tokens` includes the cached ones."""

    @property
    def input_tokens(self) -> int: ...
    @property
    def output_tokens(self) -> int: ...
    @property
    def cache_read(self) -> int: ...
    @property
    def cache_write(self) -> int: ...


def is_free(rates: Rates) -> bool:
    return bool(rates) and not any(any(astuple(rate.prices)) for rate in rates)


def prices_for(rates: Rates, input_tokens: int = 0, at: float | None = None) -> Prices | None:
    moment = time.time() if at is None else at
    return next((rate.prices for rate in reversed(rates) if rate.applies(input_tokens, moment)), None)


def cost_usd(rates: Rates, used: BilledTokens, cache_ttl: str = "", at: float | None = None) -> float | None:
    """Of one request, and not of a sum, since a long request may have higher prices."""
    prices = prices_for(rates, used.input_tokens, at)
    if prices is None:
        return None
    write = prices.cache_write
    if cache_ttl == "1h" and prices.cache_write_1h is not None:
        write = prices.cache_write_1h
    uncached = max(0, used.input_tokens - used.cache_read - used.cache_write)
    return (
        uncached * prices.input
        + used.cache_read * (prices.input if prices.cache_read is None else prices.cache_read)
        + used.cache_write * (prices.input if write is None else write)
        + used.output_tokens * prices.output
    ) / 1_000_000
