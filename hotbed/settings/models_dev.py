"""The saved copy of models.dev, an open database of models' limits and capabilities.

It has the database's own shape, with only the fields below.
"""

import contextlib
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from cache.durable import make_folders, replacing
from hotbed.errors import HotbedError
from hotbed.settings.home import Home
from hotbed.settings.vendors import ListedTokens

ADDRESS = "https://models.dev/api.json"
M = TypeVar("M")


class Limit(Struct, frozen=True, omit_defaults=True):
    context: ListedTokens = 0
    input: ListedTokens = 0  # if less than the context
    output: ListedTokens = 0


class Modalities(Struct, frozen=True, omit_defaults=True):
    input: tuple[str, ...] = ()


class DescribedModel(Struct, omit_defaults=True):
    limit: Limit = Limit()
    modalities: Modalities = Modalities()
    tool_call: bool | None = None
    reasoning: bool | None = None


class DescribedProvider(Struct, Generic[M], omit_defaults=True):
    models: M
    api: str | None = None  # its base URL, which the best-known ones lack


def save(home: Home, document: bytes) -> int:
    """Returns how many models it has. Raises HotbedError or OSError, and then the earlier copy stays."""
    try:
        given = msgspec.json.decode(document, type=dict[str, DescribedProvider[dict[str, Raw]]])
    except (ValueError, RecursionError) as error:
        raise HotbedError("bad_request", f"That is not the database of models.dev: {error}.") from None
    kept = {name: DescribedProvider(_readable(each.models), each.api) for name, each in given.items()}
    if not (count := sum(len(each.models) for each in kept.values())):
        raise HotbedError("bad_request", "That is not the database of models.dev: it describes no model.")
    make_folders((path := Path(home.models_dev)).parent)
    with replacing(path) as file:
        file.write(msgspec.json.encode(kept))
    return count


def load(home: Home) -> dict[str, DescribedProvider[Raw]]:
    """By the providers' ids. Empty if there is no sound copy."""
    try:
        return msgspec.json.decode(Path(home.models_dev).read_bytes(), type=dict[str, DescribedProvider[Raw]])
    except (OSError, ValueError):
        return {}


def models_of(provider: DescribedProvider[Raw]) -> dict[str, DescribedModel]:
    try:
        return msgspec.json.decode(provider.models, type=dict[str, DescribedModel])
    except ValueError:
        return {}


def _readable(models: dict[str, Raw]) -> dict[str, DescribedModel]:
    """One odd entry costs no other. Vertex AI takes a model's default version without that word."""
    found = {}
    for name, entry in models.items():
        with contextlib.suppress(ValueError):
            found[name.lower().removesuffix("@default")] = msgspec.json.decode(entry, type=DescribedModel)
    return found
