"""From `PROVIDER/NAME` and an environment to an Endpoint."""

import re
import urllib.parse
from collections.abc import Mapping

import msgspec

from hotbed.errors import HotbedError
from hotbed.settings import addresses
from hotbed.settings.clouds import ADDRESS_PARTS, VERTEX_PROJECT, Cloud, cloud_base_url
from hotbed.settings.declared import TOKEN_VARIABLE, TurnSettings
from hotbed.settings.network import network_for
from hotbed.settings.parsing import variable
from hotbed.settings.profile import Endpoint
from hotbed.settings.vendors import (
    OTHER_MODEL_KEYS,
    UNKNOWN_WINDOW,
    VENDORS,
    Provider,
    Vendor,
    is_own_host,
    reply_limit,
    vendor_at,
)

Env = Mapping[str, str]

BUILT_IN = {name: vendor.provider for name, vendor in VENDORS.items()}
COMPOSIO = Provider(
    "https://backend.composio.dev", base_url_env="COMPOSIO_BASE_URL", api_key_env="COMPOSIO_API_KEY"
)
ACCOUNT_VARIABLES = {name for vendor in VENDORS.values() for name in vendor.header_env}
_BY_KEY = {vendor.provider.api_key_env: vendor for vendor in VENDORS.values() if vendor.provider.api_key_env}
_BY_ADDRESS = {vendor.provider.base_url_env: vendor for vendor in VENDORS.values()}
_COLLECTOR_KEYS = ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")

NO_MODEL = (
    "No model is set up. Run `hotbed login`; or export a key, such as ANTHROPIC_API_KEY or OPENAI_API_KEY; "
    "or install Ollama and `ollama pull` a model. `hotbed demo` shows a turn on a scripted model."
)


def _value(env: Env, name: str) -> str:
    return env.get(name, "").strip() if name else ""


def _vendor_of_key(provider: Provider) -> Vendor:
    """A table that uses a vendor's key variable also gets what goes with that key."""
    return _BY_KEY.get(provider.api_key_env) or Vendor(provider)


def vendor_of(provider: Provider) -> Vendor:
    """A table is a vendor's if it adjusts that provider, and so has its address variable."""
    return _BY_ADDRESS.get(provider.base_url_env) or Vendor(provider)


def key_variables(provider: Provider) -> tuple[str, ...]:
    """Those that hold nothing but its key."""
    return tuple(filter(None, (provider.api_key_env, _vendor_of_key(provider).bearer_token_env)))


def address_variables(provider: Provider) -> tuple[str, ...]:
    """Those that say where its server is."""
    cloud = vendor_of(provider).cloud
    return (provider.base_url_env, *(ADDRESS_PARTS[cloud] if cloud else ()))


def _possible_key_variables(provider: Provider) -> tuple[str, ...]:
    return (*key_variables(provider), *filter(None, [_vendor_of_key(provider).shared_key_env]))


def _has_key(provider: Provider, env: Env) -> bool:
    return bool(provider.api_key) or any(_value(env, name) for name in key_variables(provider))


def cloud_of(provider: Provider, env: Env) -> Cloud | None:
    """The cloud whose credentials it needs, for want of a key."""
    return None if _has_key(provider, env) else vendor_of(provider).cloud


def keyed_servers(providers: Mapping[str, Provider]) -> tuple[Provider, ...]:
    """Everything whose key and address may come from the environment."""
    return (*BUILT_IN.values(), *providers.values(), COMPOSIO)


def _key_variables_of(providers: Mapping[str, Provider]) -> set[str]:
    return {name for provider in providers.values() for name in key_variables(provider)}


_KNOWN_MODEL_KEYS = {*_key_variables_of(BUILT_IN), *OTHER_MODEL_KEYS}


def model_key_variables(providers: Mapping[str, Provider]) -> set[str]:
    return _KNOWN_MODEL_KEYS | _key_variables_of(providers)


def secret_variables(providers: Mapping[str, Provider]) -> set[str]:
    return model_key_variables(providers) | {COMPOSIO.api_key_env, *_COLLECTOR_KEYS, TOKEN_VARIABLE}


def layered(under: Env, over: Env, providers: Mapping[str, Provider], *, rotating: bool) -> dict[str, str]:
    """One set of variables over another, where a key belongs to its server.

    A key from `under` never goes to another server that `over` names. A different key in `over`, with no
    server beside it, is for `under`'s server if `rotating`, and otherwise for the provider's own.
    """
    env = dict(under)
    for server in keyed_servers(providers) if over else ():
        names = _possible_key_variables(server)
        held, given = ({_value(layer, name) for name in names} - {""} for layer in (under, over))
        moved = _value(over, server.base_url_env) and base_url_of(server, over) != base_url_of(server, under)
        if moved or given:
            for name in names:
                env.pop(name, None)
        if moved:  # they may hold a key too
            env.pop(vendor_of(server).headers_env, None)
        if held and given - held and not rotating:
            env.pop(server.base_url_env, None)
    return env | {name: value for name, value in over.items() if value.strip()}


def _suits_address(vendor: Vendor, env: Env) -> bool:
    address = "other_address" if _value(env, vendor.provider.base_url_env) else "own_address"
    return vendor.default_at in ("any_address", address)


def model_from_key(name: str, env: Env, providers: Mapping[str, Provider]) -> str:
    """That built-in provider's default model, if it has a key."""
    vendor = VENDORS[name]
    has_key = _has_key(providers.get(name, vendor.provider), env)
    is_implied = has_key and vendor.default_model and _suits_address(vendor, env)
    return f"{name}/{vendor.default_model}" if is_implied else ""


def is_set_up(name: str, env: Env, providers: Mapping[str, Provider]) -> bool:
    """Whether the user has shown that they use this provider. A cloud's credentials alone do not show it."""
    if name in providers:
        return True
    vendor = VENDORS[name]
    has_address = _value(env, vendor.provider.base_url_env)
    has_project = vendor.cloud == "vertex" and _value(env, VERTEX_PROJECT[0])
    return bool(_has_key(vendor.provider, env) or has_address or has_project) and _suits_address(vendor, env)


def base_url_of(provider: Provider, env: Env) -> str:
    pasted = _value(env, provider.base_url_env) or provider.base_url
    if not pasted:
        return ""
    try:
        if parse := vendor_of(provider).parse_address:
            return parse(pasted)
        if provider.api == "anthropic":
            return addresses.anthropic_base(pasted)
        url = addresses.openai_base(pasted)
    except ValueError:
        return pasted  # which is refused where it is used
    hosted = (known.base_url for known in BUILT_IN.values() if known.base_url.startswith(f"{url}/"))
    return next(hosted, url) if url.startswith("https:") else url


def check_models(settings: TurnSettings, providers: Mapping[str, Provider], source: str = "") -> None:
    for name in ("model", "fast_model", "fallback_model"):
        if "/" in (label := getattr(settings, name)):  # a short name takes the caller's keys to check
            provider_of(label, providers, source or variable(name))


def provider_of(
    label: str, providers: Mapping[str, Provider], source: str = "HB_MODEL or --model"
) -> Provider:
    name, _, model = label.partition("/")
    known = {**BUILT_IN, **providers}
    if name not in known or not model:
        raise HotbedError(
            "bad_setting",
            f"The model {label!r} ({source}) must be PROVIDER/NAME, with a provider of: {', '.join(known)}.",
        )
    return known[name]


def endpoint_for(
    label: str, env: Env, providers: Mapping[str, Provider], settings: TurnSettings, token_file: str = ""
) -> Endpoint:
    provider = provider_of(label, providers)
    name, _, model = label.partition("/")
    vendor, table, url = vendor_of(provider), provider.table_for(model), base_url_of(provider, env)
    key_name = next((n for n in _possible_key_variables(provider) if _value(env, n)), provider.api_key_env)
    key = _value(env, key_name) or provider.api_key
    if key_name and not (key or token_file or vendor.is_local) and url == base_url_of(provider, {}):
        raise HotbedError("no_key", f"{name} needs a key. Export {key_name}, or run `hotbed login {name}`.")
    if vendor.cloud:
        url = cloud_base_url(vendor.cloud, url, env)
    _check_url(url, provider.base_url_env or f"providers.{name}.base_url")
    headers, of_key = custom_headers(env, vendor.headers_env) | provider.headers, _vendor_of_key(provider)
    if key_name and key_name == of_key.bearer_token_env:
        headers["Authorization"], key = f"Bearer {key}", ""
    headers |= {header: env[given] for given, header in of_key.header_env.items() if _value(env, given)}
    host = urllib.parse.urlsplit(url).hostname or ""
    network = network_for(url, env)
    at_vendor = is_own_host(provider.api, host)
    return Endpoint(
        provider=name,
        model=model,
        api=provider.api,
        base_url=url,
        context_window=settings.context_window or table.context_window or UNKNOWN_WINDOW,
        max_output_tokens=settings.max_output_tokens or table.max_output_tokens or reply_limit(model),
        key=key,
        key_name="" if token_file else key_name,
        headers=tuple(headers.items()),
        compress=provider.encoding_at(host),
        proxy=network.proxy,
        ca_file=network.ca_file,
        ca_dir=network.ca_dir,
        continuation=at_vendor if provider.continuation is None else provider.continuation,
        eager_tool_input=at_vendor if provider.eager_tool_input is None else provider.eager_tool_input,
        cache_ttl=provider.cache_ttl_for(settings.cache_ttl),
        extra_body=msgspec.json.encode(provider.extra_body).decode() if provider.extra_body else "",
        dialect=(vendor_at(host) or vendor).dialect,
        token_file=token_file,
    )


def custom_headers(env: Env, name: str) -> dict[str, str]:
    """The lines may also be divided by a written `\\n`, since the keys file has one line for a value."""
    headers = {}
    for line in filter(str.strip, re.split(r"\n|\\n", _value(env, name))):
        header, colon, value = line.partition(":")
        if not colon:
            raise HotbedError("bad_setting", f"Each line of {name} must be `Name: value`.")
        headers[header.strip()] = value.strip()
    return headers


def shown_address(endpoint: Endpoint) -> str:
    """Without what could be a secret."""
    url = urllib.parse.urlsplit(endpoint.base_url)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def _check_url(url: str, source: str) -> None:
    try:
        parts = urllib.parse.urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return
    except ValueError:
        pass
    raise HotbedError("bad_setting", f"{source} must be a URL that starts with http:// or https://.")
