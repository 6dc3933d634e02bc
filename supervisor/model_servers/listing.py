"""What a server says of its models in its list of them."""

import re
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from hotbed.settings.addresses import with_version, without_version
from hotbed.settings.profile import Dialect, Endpoint
from hotbed.settings.vendors import input_window, is_own_host
from supervisor.model_servers.client import TIMEOUT_S, NoAnswer, decoded, fetch, request
from supervisor.model_servers.facts import NO_FACTS, ModelFacts
from supervisor.model_servers.listed_model import Document, facts_in, from_field, tokens_at, value_at

_LLAMA_SERVER, _LM_STUDIO = "llamacpp", "organization_owner"  # as the owners of their models
# Gemini and xAI refuse a key with a 400, and so does a LiteLLM that has no database of keys.
_BAD_KEY = rb"(?i)api[ _-]key|no_db_connection"
_MAY_NOT_LIST = b"Missing scopes"  # a restricted key of OpenAI's, which may still call models


class KeyRefused(NoAnswer):
    pass


class ServerListing(Struct):
    base_url: str  # with /v1, if that is where the list was
    models: dict[str, ModelFacts]
    aliases: dict[str, str]
    owners: set[str]


class ModelListing(Struct, frozen=True):
    """One model's part of a listing."""

    base_url: str
    facts: ModelFacts = NO_FACTS
    runs_there: bool = False  # the server is known to run the model itself


class _Models(Struct):
    data: list[Document] | None


class _NativeModels(Struct):
    """As Gemini's and LM Studio's own APIs have them."""

    models: list[Document]


async def fetch_listing(endpoint: Endpoint) -> ModelListing | None:
    """None if the server has no list."""
    if (listing := await fetch_models(endpoint)) is None:
        return None
    name = endpoint.model if endpoint.model in listing.models else listing.aliases.get(endpoint.model, "")
    if len(listing.models) == 1 and _LLAMA_SERVER in listing.owners:  # which answers to any name
        [name] = listing.models
    facts = listing.models.get(name, NO_FACTS)
    runs_there = facts.window > 0 and not listing.owners.isdisjoint((_LLAMA_SERVER, _LM_STUDIO))
    return ModelListing(listing.base_url, facts, runs_there)


async def fetch_models(
    endpoint: Endpoint, timeout_s: float = TIMEOUT_S, *, check_key: bool = False
) -> ServerListing | None:
    """None if the server has no list. With `check_key` it may raise KeyRefused."""
    dialect, given = endpoint.dialect, endpoint.base_url
    if dialect.listing == "none":
        return None

    async def get(server: Endpoint, base_url: str, path: str) -> bytes:
        status, content = await request(server, base_url, path, timeout_s=timeout_s)
        is_refused = status == 401 or (status in (400, 403) and re.search(_BAD_KEY, content))
        if check_key and is_refused and _MAY_NOT_LIST not in content:
            raise KeyRefused
        return content if status == 200 else b""

    if check_key and dialect.key_route:
        await get(endpoint, given, dialect.key_route)
    if dialect.listing == "gemini" and given.endswith("/openai"):  # its compatible list has only names
        native = replace(endpoint, dialect=Dialect(key_header="x-goog-api-key"))
        content = await get(native, f"{given.removesuffix('/openai')}?pageSize=1000", "/models")
        if gemini := decoded(content, _NativeModels):
            names = (str(entry.get("name", "")).removeprefix("models/") for entry in gemini.models)
            return _listing(given, [e | {"id": n} for e, n in zip(gemini.models, names, strict=True)])
    for base_url in (given,) if endpoint.api == "anthropic" else dict.fromkeys((given, with_version(given))):
        if models := decoded(await get(endpoint, *_route(endpoint, base_url)), _Models):
            return await _completed(endpoint, _listing(base_url, models.data or []))
    return None


def _route(endpoint: Endpoint, base_url: str) -> tuple[str, str]:
    if endpoint.api != "anthropic":
        return base_url, "/models"
    url = urlsplit(base_url)
    is_paged = is_own_host("anthropic", url.hostname or "")
    return url._replace(query="limit=1000").geturl() if is_paged else base_url, "/v1/models"


def _listing(base_url: str, entries: list[Document]) -> ServerListing:
    listing = ServerListing(base_url, {}, {}, set())
    for entry in entries:
        if (name := entry.get("id")) and isinstance(name, str):
            facts = facts_in(entry)
            if "max_input_tokens" not in facts.window_source:
                facts = replace(facts, window=input_window(name, facts.window))
            listing.models[name] = facts
            listing.owners.add(str(entry.get("owned_by")))
            listing.aliases |= {str(alias): name for alias in _items(entry, "aliases")}
    return listing


async def _completed(endpoint: Endpoint, listing: ServerListing) -> ServerListing:
    """With what some servers say only elsewhere."""
    root, models = without_version(endpoint.base_url), listing.models
    if _LLAMA_SERVER in listing.owners and len(models) == 1 and not any(f.window for f in models.values()):
        props = await fetch(endpoint, root, "/props", object)  # an older build
        [name] = models
        models[name] = ModelFacts(tokens_at(props, "default_generation_settings.n_ctx"), from_field("n_ctx"))
    if _LM_STUDIO in listing.owners:
        library = await fetch(endpoint, root, "/api/v1/models", _NativeModels)
        for entry in library.models if library else ():
            models |= {name: facts for name, facts in _in_lm_studio(entry).items() if name in models}
    return listing


def _in_lm_studio(entry: Document) -> dict[str, ModelFacts]:
    """A model has no window until it is loaded."""
    vision = value_at(entry, "capabilities.vision")
    facts = ModelFacts(
        window_source=from_field("context_length"), images=vision if isinstance(vision, bool) else None
    )
    loaded = {
        str(value_at(instance, "id")): replace(facts, window=tokens_at(instance, "config.context_length"))
        for instance in _items(entry, "loaded_instances")
    }
    return {str(entry.get("key")): facts} | loaded


def _items(entry: Document, field: str) -> list[object]:
    value = entry.get(field)
    return value if isinstance(value, list) else []
