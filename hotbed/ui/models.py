"""The list of usable models, as `hotbed models` and the pickers show it."""

from collections.abc import Iterable, Mapping

from hotbed.client.blocking import Client
from hotbed.client.replies import read_reply
from hotbed.client.requests import caller
from hotbed.protocol.models import UsableModel, UsableModels
from hotbed.ui.terminal import inert


def usable_models(client: Client, env: Mapping[str, str], **fields: object) -> UsableModels:
    """`fields` are further ones of `ListModels`."""
    brought = {} if client.url else caller({}, env)  # a remote daemon has its own keys
    return read_reply(client.call("POST", "/v1/models", brought | fields), UsableModels)


def summary(model: UsableModel) -> str:
    """Such as `1M window, $2 in, $10 out`."""
    window = f"{_tokens(model.context_window)} window" if model.context_window else ""
    prices = model.prices
    cost = f"{_dollars(prices.input)} in, {_dollars(prices.output)} out" if prices else ""
    return ", ".join(filter(None, (window, "free" if cost == "$0 in, $0 out" else cost)))


def table(models: Iterable[UsableModel], default: str | None) -> list[str]:
    rows = [("  MODEL", "WINDOW", "INPUT", "CACHED", "OUTPUT")]
    for model in models:
        prices = (model.prices.input, model.prices.cache_read, model.prices.output) if model.prices else ()
        name = f"{'*' if model.model == default else ' '} {' '.join(inert(model.model).split())}"
        input_, cached, output = map(_dollars, prices or (None, None, None))
        rows.append((name, _tokens(model.context_window), input_, cached, output))
    width = max(len(row[0]) for row in rows)
    return [name.ljust(width) + "".join(cell.rjust(9) for cell in cells) for name, *cells in rows]


def _tokens(count: int | None) -> str:
    if count is None:
        return "-"
    return f"{count / 1e6:.3g}M" if count >= 999_500 else f"{count / 1000:.0f}K"


def _dollars(amount: float | None) -> str:
    return "-" if amount is None else f"${amount:.4g}"
