"""Exports the genai-prices package's data as JSON. It is a program, since the package takes 40 MiB once imported."""

import datetime
from collections.abc import Iterator

import msgspec
from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

from hotbed.settings.prices import Prices, Rate
from supervisor.model_servers.catalogue import Export, ModelEntry, NamePattern, Seller
from supervisor.processes.question import answer_question

_GATEWAY = "openrouter"  # which has a window for many a model whose maker's entry has none


def export(stamp: str) -> Export:
    providers = get_snapshot().providers
    gateway_windows = {
        model.id.rpartition("/")[2]: model.context_window
        for provider in providers
        for model in provider.models
        if provider.id == _GATEWAY and model.context_window
    }
    return Export(stamp, [_seller(provider, gateway_windows) for provider in providers])


def _seller(provider: types.Provider, gateway_windows: dict[str, int]) -> Seller:
    entries = []
    for model in provider.models:
        is_own = provider.model_match is not None and provider.model_match.is_match(model.id)
        window = model.context_window or (gateway_windows.get(model.id, 0) if is_own else 0)
        rates = tuple(_rates(model))
        entries.append(ModelEntry(model.id, _match(model.match), window, rates, bool(model.deprecated)))
    return Seller(
        provider.id,
        provider.api_pattern,
        _match(provider.model_match) if provider.model_match else None,
        provider.fallback_model_providers or [],
        msgspec.Raw(msgspec.json.encode(entries)),
    )


def _match(clause: types.MatchLogic) -> NamePattern:
    match clause:
        case types.ClauseEquals():
            return NamePattern("equals", clause.equals.lower(), [])
        case types.ClauseStartsWith():
            return NamePattern("starts_with", clause.starts_with.lower(), [])
        case types.ClauseEndsWith():
            return NamePattern("ends_with", clause.ends_with.lower(), [])
        case types.ClauseContains():
            return NamePattern("contains", clause.contains.lower(), [])
        case types.ClauseRegex():
            return NamePattern("regex", clause.regex, [])
        case types.ClauseOr():
            return NamePattern("any", "", [_match(part) for part in clause.or_])
        case types.ClauseAnd():
            return NamePattern("all", "", [_match(part) for part in clause.and_])


def _rates(model: types.ModelInfo) -> Iterator[Rate]:
    given = model.prices if isinstance(model.prices, list) else [types.ConditionalPrice(prices=model.prices)]
    for position, conditional in enumerate(given):
        since, daily = 0.0, None
        match conditional.constraint if position else None:  # the first also holds when no other does
            case types.StartDateConstraint(start_date=day):
                since = datetime.datetime.combine(day, datetime.time(), datetime.UTC).timestamp()
            case types.TimeOfDateConstraint(start_time=start, end_time=end):
                daily = _after_midnight(start), _after_midnight(end)
        for above in _tier_starts(conditional.prices):
            if prices := _prices(conditional.prices, above):
                yield Rate(prices, above, since, daily)


def _after_midnight(moment: datetime.time) -> int:
    offset = moment.utcoffset() or datetime.timedelta()
    return moment.hour * 3600 + moment.minute * 60 + moment.second - int(offset.total_seconds())


def _tier_starts(given: types.ModelPrice) -> list[int]:
    tiered = (price for price in vars(given).values() if isinstance(price, types.TieredPrices))
    return sorted({0, *(tier.start for price in tiered for tier in price.tiers)})


def _prices(given: types.ModelPrice, above: int) -> Prices | None:
    """None for a model that is not priced by the token. One with no price at all is free."""
    found = {}
    for name in Prices.__struct_fields__:
        price = getattr(given, f"{name}_mtok")
        if isinstance(price, types.TieredPrices):
            price = [price.base, *(tier.price for tier in price.tiers if tier.start <= above)][-1]
        if price is not None:
            found[name] = float(price)
    if not found and any(price is not None for price in vars(given).values()):
        return None
    return Prices(**{"input": 0, "output": 0} | found)


if __name__ == "__main__":
    answer_question(str, export)
