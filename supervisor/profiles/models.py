"""The built-in harness's models: those that are set, else one that a key or a local server implies."""

from msgspec import Struct, structs

from hotbed.settings import providers
from hotbed.settings.addresses import server_of
from hotbed.settings.declared import TurnSettings
from hotbed.settings.prices import FREE, Rate
from hotbed.settings.profile import Endpoint, Profile
from supervisor.model_servers import ollama
from supervisor.model_servers.cache import ServerCache, worth_asking
from supervisor.model_servers.cloud_tokens import TokenRequest
from supervisor.model_servers.facts import ModelFacts
from supervisor.model_servers.windows import Served, Wanted, Window, runs_at_home, serve
from supervisor.profiles.usable_models import CallersProviders

_ROLES = ("model", "fast_model", "fallback_model")


class Models(Struct, frozen=True):
    """A profile's models, by their roles. An ACP harness has none."""

    wanted: dict[str, Wanted] = {}
    discovered: bool = False  # one of them is whatever a server had just then
    tokens: tuple[TokenRequest, ...] = ()  # that they need in place of a key
    has_all_facts: bool = True  # or else the catalogue or a list of models was still on its way

    @property
    def askable(self) -> list[Endpoint]:
        return [wanted.endpoint for wanted in self.wanted.values() if wanted.askable]

    def served(self, servers: ServerCache) -> dict[str, Served]:
        served: dict[str, Served] = {}
        for role, wanted in self.wanted.items():
            this = serve(wanted, servers.info(wanted.endpoint))
            twin = next((other for other in served.values() if _one_ollama_model(this, other)), None)
            if twin:  # a second window would make Ollama reload it for every request
                tokens = twin.window.tokens
                endpoint = structs.replace(this.endpoint, context_window=tokens, num_ctx=tokens)
                this = Served(endpoint, twin.window, free=this.free, rates=this.rates)
            served[role] = this
        return served


async def built_in_profile(
    settings: TurnSettings, known: CallersProviders, *, wait_for_facts: bool = False
) -> tuple[Profile, Models]:
    """The profile has its models as the settings give them, before any server is asked."""
    providers.check_models(settings, known.config.providers)
    names = {role: name for role in _ROLES if (name := getattr(settings, role))}
    names = {"model": settings.model or await known.default_model()} | names
    labels = {role: await known.full_name(name) for role, name in names.items()}
    settings = structs.replace(settings, **labels)
    located = {role: await known.endpoint(label, settings) for role, label in labels.items()}
    endpoints = {role: endpoint for role, (endpoint, _) in located.items()}
    wanted, has_all_facts = {}, True
    for role, endpoint in endpoints.items():
        facts, is_complete = await known.sources.facts(endpoint, wait=wait_for_facts)
        wanted[role] = _wanted(role, endpoint, facts, settings, known)
        has_all_facts &= is_complete
    main, fast, fallback = map(endpoints.get, _ROLES)
    tokens = tuple({token for _, token in located.values() if token})
    models = Models(wanted, known.has_asked_a_server, tokens, has_all_facts)
    return Profile(settings, main, fast, fallback, hooks=known.config.hooks), models


def _wanted(
    role: str, endpoint: Endpoint, facts: ModelFacts, settings: TurnSettings, known: CallersProviders
) -> Wanted:
    table = providers.provider_of(endpoint.label, known.config.providers).table_for(endpoint.model)
    window = None
    if settings.context_window:
        window = Window(settings.context_window, "set by HB_CONTEXT_WINDOW")
    elif table.context_window:
        window = Window(table.context_window, f"set in [providers.{endpoint.provider}]")
    length = known.env.get("OLLAMA_CONTEXT_LENGTH", "").strip().strip("\"'")
    is_free = not endpoint.is_ollama and runs_at_home(endpoint, endpoint.model)  # Ollama says so itself
    return Wanted(
        endpoint,
        worth_asking(endpoint),
        window,
        window_is_a_cap=role != "model" and settings.context_window > 0,
        ollama_context_length=int(length) if length.isdecimal() and len(length) < 10 else 0,
        output_is_set=bool(settings.max_output_tokens or table.max_output_tokens),
        rates=(Rate(table.prices),) if table.prices else FREE if is_free else (),
        facts=facts,
    )


def _one_ollama_model(first: Served, second: Served) -> bool:
    def identity(endpoint: Endpoint) -> tuple[str, str]:
        return server_of(endpoint.base_url), ollama.full_name(endpoint.model)

    native = first.endpoint.api == second.endpoint.api == "ollama"
    return native and identity(first.endpoint) == identity(second.endpoint)
