"""The models that a caller can use: those of the providers that its variables and config set up."""

import asyncio
import contextlib
import difflib
import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from hotbed.errors import HotbedError
from hotbed.protocol.models import ProviderState, ProviderStatus, UsableModel, UsableModels
from hotbed.settings import providers
from hotbed.settings.config import Config
from hotbed.settings.declared import TurnSettings
from hotbed.settings.prices import FREE, Rate, prices_for
from hotbed.settings.profile import OLLAMA, SCRIPTED, Endpoint
from hotbed.settings.short_names import matching
from hotbed.settings.vendors import VENDORS
from supervisor.model_servers import ollama
from supervisor.model_servers.catalogue import ModelCatalogue
from supervisor.model_servers.client import NoAnswer
from supervisor.model_servers.cloud_tokens import TokenRequest
from supervisor.model_servers.facts import NO_FACTS, ModelFacts
from supervisor.model_servers.hosted import TIMEOUT_S, Listed
from supervisor.model_servers.listing import KeyRefused, fetch_models
from supervisor.model_servers.sources import ModelSources, is_listed_in_background
from supervisor.model_servers.windows import is_nearby, runs_at_home

# Most servers list these beside their chat models, and say nothing that tells them apart.
_NOT_FOR_CHAT = (
    r"embed|rerank|whisper|\btts\b|transcribe|moderation|dall-e|\bimage|\bsora\b|realtime|\baudio\b|\blive\b"
    r"|\bocr\b|davinci|babbage|prompt-guard|\bveo\b"
)
_NAMED_IN_AN_ERROR = 12
_ANY = "any"  # as the model of a request that is about the server


class _Offer(Struct):
    """One provider's models, by their names there."""

    state: ProviderState
    detail: str = ""
    endpoint: Endpoint | None = None
    listed: Listed | None = None  # None if the server has given no list


class CallersProviders:
    def __init__(
        self,
        workspace: str,
        config: Config,
        env: Mapping[str, str],
        sources: ModelSources,
        chosen: Iterable[object] = (),
    ) -> None:
        """`chosen` has the models that settings name. Their providers come first."""
        self.config, self.env, self.sources = config, env, sources
        self._workspace = workspace
        self._known = {**providers.BUILT_IN, **config.providers}
        self._chosen = [str(label).partition("/")[0] for label in chosen]
        self._offers: dict[str, _Offer] = {}
        self.has_asked_a_server = False  # so the same name may mean another model later

    async def endpoint(self, label: str, settings: TurnSettings) -> tuple[Endpoint, TokenRequest | None]:
        """With the request for its access token, if a cloud's credentials stand in for its key."""
        tables, env = self.config.providers, self.env
        if (cloud := providers.cloud_of(providers.provider_of(label, tables), env)) is None:
            return providers.endpoint_for(label, env, tables, settings), None
        request = TokenRequest.of(cloud, env, self._workspace)
        token_file, found = await self.sources.tokens.require(request)
        return providers.endpoint_for(label, {**env, **found}, tables, settings, token_file), request

    async def default_model(self) -> str:
        """That of the first built-in provider that has a key, or is a local server with a model."""
        passed_over: list[str] = []
        for provider, vendor in VENDORS.items():
            if provider == OLLAMA:
                server, _ = await self.endpoint(f"{OLLAMA}/{_ANY}", TurnSettings())
                self.has_asked_a_server = True
                name, passed_over = await ollama.newest_with_tools(server)
                if name:
                    return f"{OLLAMA}/{name}"
            elif vendor.is_local:
                if provider in self._set_up() and (names := await self._names_at(provider)):
                    return f"{provider}/{names[0]}"
            elif label := providers.model_from_key(provider, self.env, self.config.providers):
                return label
        message = providers.NO_MODEL
        if passed_over:
            message += f" Ollama is running, but none of its models can call tools ({_some(passed_over)})."
        raise HotbedError("no_model", message)

    async def full_name(self, name: str) -> str:
        """`PROVIDER/NAME`, for a name that may be a short one or a provider's alone."""
        if "/" in name:
            return name
        if name in self._known:
            return await self._default_of(name)
        passed_over: list[str] = []
        for provider in self._set_up():
            names = await self._names_at(provider)
            found = [f"{provider}/{each}" for each in matching(name, names, _default_name(provider))]
            if len(found) == 1:
                return found[0]
            if found:
                raise HotbedError("bad_setting", f"The model {name!r} could be any of: {_some(found)}.")
            passed_over += (f"{provider}/{each}" for each in names)
        has_key = any(providers.model_from_key(each, self.env, self.config.providers) for each in VENDORS)
        if not (passed_over or has_key):
            raise HotbedError("no_model", f"No provider has the model {name!r}. {providers.NO_MODEL}")
        by_name = {label.partition("/")[2]: label for label in passed_over}
        nearest = [by_name[each] for each in difflib.get_close_matches(name[:100], by_name, cutoff=0.4)]
        raise HotbedError(
            "bad_setting",
            f"No model of {', '.join(self._set_up())} is called {name!r}. "
            + (f"Nearest: {_some(nearest)}. " if nearest else "")
            + "`hotbed models` lists them, and `hotbed login` adds a provider. PROVIDER/NAME is taken as it is.",
        )

    async def listing(self, default: str, only: str | None, detect: bool, check: bool) -> UsableModels:
        """With `check` it asks every server afresh, which also checks its key."""
        if only is not None and only not in self._known:
            known = ", ".join(self._known)
            raise HotbedError("bad_request", f"There is no provider {only!r}. Choose from: {known}.")
        local = [name for name, vendor in VENDORS.items() if detect and vendor.is_local]
        asked = list(dict.fromkeys([only] if only else [*self._set_up(), *local]))
        catalogue, offers = await asyncio.gather(
            self.sources.catalogue.whole(),
            asyncio.gather(*map(self._ask, asked)) if check else self._offers_in_use(asked, default, only),
        )
        label = await self._label(default, only)
        by_name = dict(zip(asked, offers, strict=True))
        models = [
            model
            for name, offer in by_name.items()
            for model in self._usable(name, offer, catalogue, label or "")
        ]
        names = [only] if only else [name for name in self._known if name != SCRIPTED or name in by_name]
        return UsableModels(label, models, [self._status(name, by_name.get(name)) for name in names])

    def _set_up(self) -> list[str]:
        tables = self.config.providers
        found = [
            name for name in self._known if name == OLLAMA or providers.is_set_up(name, self.env, tables)
        ]
        return list(dict.fromkeys([*(name for name in self._chosen if name in self._known), *found]))

    async def _label(self, default: str, only: str | None) -> str | None:
        with contextlib.suppress(HotbedError):
            if only and not default.startswith(f"{only}/"):
                return await self._default_of(only)
            return await self.full_name(default) if default else await self.default_model()
        return None

    async def _default_of(self, provider: str) -> str:
        """Its default model, unless its server has only others."""
        default, offer = _default_name(provider), await self._offer_at(provider)
        if offer.listed and not matching(default, names := self._models_in(provider, offer, None)):
            default = next(iter(names), default)
        if not default:
            raise HotbedError(
                "bad_setting", f"{provider} lists no model. Start it, or name one as {provider}/NAME."
            )
        return f"{provider}/{default}"

    async def _names_at(self, provider: str) -> list[str]:
        offer = await self._offer_at(provider)
        catalogue = None if offer.listed is not None else await self.sources.catalogue.whole()
        return list(self._models_in(provider, offer, catalogue))

    async def _offer_at(self, provider: str) -> _Offer:
        """Waits for a distant server only if it has never been asked."""
        try:
            endpoint, _ = await self.endpoint(f"{provider}/{_ANY}", TurnSettings())
        except HotbedError as error:
            return _Offer("misconfigured", error.message)
        if provider in self._offers or not is_listed_in_background(endpoint):
            offer = await self._ask(provider)
            self.has_asked_a_server |= offer.listed is not None or offer.state == "unreachable"
            return offer
        await self.sources.hosted.wait_for_first(endpoint)
        return _Offer("unchecked", "", endpoint, self.sources.hosted.current(endpoint) or None)

    async def _offers_in_use(self, names: list[str], default: str, only: str | None) -> list[_Offer]:
        """An exported key alone does not show that a provider is in use, so it is not sent anywhere."""
        label = await self._label(default, only) or ""
        in_use = {label.partition("/")[0], only, *self._chosen, *self.config.providers}

        async def offer_of(provider: str) -> _Offer:
            if provider not in in_use and not VENDORS[provider].is_local:
                with contextlib.suppress(HotbedError):
                    endpoint, _ = await self.endpoint(f"{provider}/{_ANY}", TurnSettings())
                    if not is_nearby(endpoint):
                        return _Offer("unchecked", "", endpoint, self.sources.hosted.last(endpoint) or None)
            return await self._offer_at(provider)

        return await asyncio.gather(*map(offer_of, names))

    async def _ask(self, provider: str) -> _Offer:
        if provider not in self._offers:
            self._offers[provider] = await self._fetch_offer(provider)
        return self._offers[provider]

    async def _fetch_offer(self, provider: str) -> _Offer:
        try:
            endpoint, token = await self.endpoint(f"{provider}/{_ANY}", TurnSettings())
        except HotbedError as error:
            return _Offer("misconfigured", error.message)
        place = providers.shown_address(endpoint)
        try:
            listing = await fetch_models(endpoint, TIMEOUT_S, check_key=True)
        except KeyRefused:
            key = endpoint.key_name or "its key"
            has_key = endpoint.key or endpoint.headers
            return _Offer("refused", f"{place} refuses {key}." if has_key else f"{place} wants {key}.")
        except NoAnswer:
            kept = self.sources.hosted.current(endpoint) if is_listed_in_background(endpoint) else {}
            state: ProviderState = "unchecked" if endpoint.proxy.startswith("socks") else "unreachable"
            return _Offer(state, f"{place} gives no answer.", endpoint, kept or None)
        if listing is None:
            what = "The credentials work, but only a turn shows what they may use."
            return _Offer(
                "unchecked",
                what if token else f"{place} gives no list of models, so only a turn can check a key.",
                endpoint,
            )
        if is_listed_in_background(endpoint):
            await self.sources.hosted.keep(endpoint, listing.models)
        listed = listing.models
        if provider == OLLAMA:
            listed = listed | await ollama.facts_of(endpoint, listed)
        return _Offer("ready", f"{place} answers.", endpoint, listed)

    def _models_in(self, provider: str, offer: _Offer, catalogue: ModelCatalogue | None) -> Listed:
        if offer.endpoint is None or (offer.state == "unreachable" and is_nearby(offer.endpoint)):
            return {}
        listed = offer.listed or {}
        if offer.listed is None and catalogue:
            pattern = VENDORS[provider].catalogue_names if provider in VENDORS else ""
            listed = {name: NO_FACTS for name in catalogue.names(offer.endpoint) if re.search(pattern, name)}
        usable = {name: facts for name, facts in listed.items() if _can_be_an_agent(name, facts)}
        return dict.fromkeys(self._known[provider].models, NO_FACTS) | usable

    def _usable(
        self, provider: str, offer: _Offer, catalogue: ModelCatalogue, default: str
    ) -> list[UsableModel]:
        if (server := offer.endpoint) is None:
            return []
        listed, models = self._models_in(provider, offer, catalogue), []
        if default.startswith(f"{provider}/") and offer.state != "unreachable":
            listed.setdefault(default.partition("/")[2], NO_FACTS)
        for name, said in sorted(listed.items()):
            facts, table = said.over(catalogue.facts(server, name)), self._known[provider].table_for(name)
            rates = FREE if runs_at_home(server, name) else facts.rates
            models.append(
                UsableModel(
                    f"{provider}/{name}",
                    table.context_window or facts.window or None,
                    table.max_output_tokens or facts.max_output_tokens or None,
                    facts.images,
                    facts.reasoning,
                    prices_for((Rate(table.prices),) if table.prices else rates),
                )
            )
        return models

    def _status(self, name: str, offer: _Offer | None) -> ProviderStatus:
        title = VENDORS[name].title if name in VENDORS else ""
        was_a_guess = name not in self._chosen and not providers.is_set_up(
            name, self.env, self.config.providers
        )
        if offer is None or (was_a_guess and offer.state == "unreachable"):
            return ProviderStatus(name, title or name, "not_set_up", offer.detail if offer else "")
        return ProviderStatus(name, title or name, offer.state, offer.detail)


def _default_name(provider: str) -> str:
    return VENDORS[provider].default_model if provider in VENDORS else ""


def _can_be_an_agent(name: str, facts: ModelFacts) -> bool:
    """llama-server names a model by its file's path, whose folders say nothing about it."""
    if facts.tools is not None:
        return facts.tools
    return not re.search(_NOT_FOR_CHAT, name.rpartition("/")[2].lower())


def _some(names: list[str]) -> str:
    more = len(names) - _NAMED_IN_AN_ERROR
    return ", ".join(names[:_NAMED_IN_AN_ERROR]) + (f" and {more} more" if more > 0 else "")
