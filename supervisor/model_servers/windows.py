"""Chooses a model's context window, limits and prices from the settings, the server and the catalogue."""

from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from hotbed.settings.addresses import is_private
from hotbed.settings.prices import FREE, Rates
from hotbed.settings.profile import Endpoint
from hotbed.settings.vendors import LONGEST_REPLY, VENDORS
from supervisor.model_servers.cache import ServerInfo
from supervisor.model_servers.facts import NO_FACTS, ModelFacts
from supervisor.model_servers.ollama import OllamaModel

AGENT_WINDOW = 32_768  # room for real work, in memory that a laptop has
_OLLAMAS_SMALL_DEFAULT = 4096  # what it takes with under 24 GiB of video memory, so nobody's choice


class Window(Struct, frozen=True):
    tokens: int
    source: str  # continues "The window is ..."


class Wanted(Struct, frozen=True):
    """One model as the settings give it."""

    endpoint: Endpoint
    askable: bool
    window: Window | None  # if a setting names one
    window_is_a_cap: bool  # it was set for the main model, and must not inflate a smaller one beside it
    ollama_context_length: int  # that variable, as the caller has it
    output_is_set: bool = False
    rates: Rates = ()  # if the config has prices
    facts: ModelFacts = NO_FACTS  # from the catalogue, and from a distant server's last list


class Served(Struct, frozen=True):
    """And as its server has it."""

    endpoint: Endpoint
    window: Window
    provisional: bool = False  # Ollama may turn out to have a window of its own, once the model is loaded
    free: bool = False  # it runs on this machine or its network, so a request costs nothing
    rates: Rates = ()


def serve(wanted: Wanted, info: ServerInfo) -> Served:
    endpoint, listed = wanted.endpoint, info.listed
    if info.ollama or endpoint.api == "ollama":
        return _by_ollama(wanted, info, info.ollama or OllamaModel())
    facts = listed.facts.over(wanted.facts) if listed else wanted.facts
    if facts.window:
        window = _setting_or(wanted, Window(facts.window, facts.window_source))
    else:
        window = wanted.window or Window(endpoint.context_window, "a guess, since nothing gives a figure")
    free = listed is not None and listed.runs_there and is_nearby(endpoint)
    endpoint = replace(
        endpoint,
        base_url=listed.base_url if listed else endpoint.base_url,
        context_window=window.tokens,
        max_output_tokens=_output_limit(wanted, facts),
        takes_images=facts.images is not False,
        can_think=facts.reasoning is not False,
        self_hosted=listed is not None and (listed.runs_there or "max_model_len" in facts.window_source),
    )
    return Served(endpoint, window, free=free, rates=wanted.rates or (FREE if free else facts.rates))


def _output_limit(wanted: Wanted, facts: ModelFacts) -> int:
    """None is sent unless one is needed, since Groq and OpenRouter count it against a quota."""
    endpoint = wanted.endpoint
    is_needed = endpoint.max_output_tokens or endpoint.api == "anthropic"
    if wanted.output_is_set or not (is_needed and facts.max_output_tokens):
        return endpoint.max_output_tokens
    return min(facts.max_output_tokens, LONGEST_REPLY, facts.window // 2 or LONGEST_REPLY)


def is_nearby(endpoint: Endpoint) -> bool:
    """That alone does not make it free: it may be a gateway to a provider."""
    return is_private(urlsplit(endpoint.base_url).hostname or "") and not endpoint.proxy


def runs_at_home(server: Endpoint, model: str) -> bool:
    """As far as the names tell. Those of the models that Ollama passes on to its cloud end in that word."""
    is_local = server.provider in VENDORS and VENDORS[server.provider].is_local
    return is_local and is_nearby(server) and not model.endswith("cloud")


def _setting_or(wanted: Wanted, servers: Window) -> Window:
    if wanted.window is None or (wanted.window_is_a_cap and servers.tokens < wanted.window.tokens):
        return servers
    return wanted.window


def _by_ollama(wanted: Wanted, info: ServerInfo, model: OllamaModel) -> Served:
    window = _setting_or(wanted, _ollamas_window(wanted, info, model))
    if 0 < model.trained < window.tokens:
        window = Window(model.trained, "all that the model was trained for")
    chosen = wanted.window or model.modelfile or wanted.ollama_context_length or model.loaded
    # Where the default proved useless, loading with it again would only make Ollama load twice.
    useless = info.default_is_recent and info.ollama_default in (0, _OLLAMAS_SMALL_DEFAULT)
    endpoint = replace(wanted.endpoint, api="ollama", context_window=window.tokens, num_ctx=window.tokens)
    free = model.loadable and model.trained > 0 and is_nearby(endpoint)
    provisional = model.loadable and not chosen and not useless
    return Served(endpoint, window, provisional, free, wanted.rates or (FREE if free else ()))


def _ollamas_window(wanted: Wanted, info: ServerInfo, model: OllamaModel) -> Window:
    if model.remote:
        return Window(model.trained or wanted.endpoint.context_window, "that of a model in Ollama's cloud")
    if model.modelfile:
        return Window(model.modelfile, "the Modelfile's `num_ctx`")
    if wanted.ollama_context_length:
        return Window(wanted.ollama_context_length, "set by OLLAMA_CONTEXT_LENGTH")
    if model.loaded not in (0, _OLLAMAS_SMALL_DEFAULT):
        return Window(model.loaded, "what Ollama has the model loaded with")
    if not model.loaded and info.ollama_default not in (0, _OLLAMAS_SMALL_DEFAULT):
        return Window(info.ollama_default, "Ollama's own setting")
    return Window(AGENT_WINDOW, "what Hotbed asks Ollama for")
