"""Dollars, as people are shown them."""

from hotbed.protocol.events import ModelCounts


def dollars(amount: float) -> str:
    if 0 < amount < 0.0001:
        return "<$0.0001"
    return f"${amount:,.{2 if amount >= 0.1 or not amount else 4}f}"


def shown_cost(usage: ModelCounts) -> str:
    """With a `+` if only a part is known. Empty if nothing is."""
    if (cost := usage.get("cost_usd")) is not None:
        return dollars(cost)
    return f"{dollars(known)}+" if (known := usage.get("known_cost_usd")) else ""
