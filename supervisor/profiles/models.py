"""The built-in harness's models: those that are set, else one that a key or a local Ollama implies."""

import ssl
from collections.abc import Mapping

import aiohttp
from msgspec import structs

from hotbed.errors import HotbedError
from hotbed.settings import providers
from hotbed.settings.config import Config
from hotbed.settings.declared import TurnSettings
from hotbed.settings.profile import Endpoint, Profile


async def built_in_profile(
    settings: TurnSettings, config: Config, env: Mapping[str, str]
) -> tuple[Profile, bool]:
    """And whether its model had to be discovered."""
    providers.check_models(settings, config.providers)
    model = settings.model or providers.model_from_keys(env, config.providers)
    settings = structs.replace(settings, model=model or await _ollama_model(env, config))

    def endpoint(label: str) -> Endpoint:
        return providers.endpoint_for(label, env, config.providers, settings)

    profile = Profile(
        settings=settings,
        model=endpoint(settings.model),
        fast_model=endpoint(settings.fast_model) if settings.fast_model else None,
        fallback_model=endpoint(settings.fallback_model) if settings.fallback_model else None,
        hooks=config.hooks,
    )
    return profile, not model


async def _ollama_model(env: Mapping[str, str], config: Config) -> str:
    """The newest model that a local Ollama has, embedders aside."""
    ollama = config.providers.get("ollama", providers.BUILT_IN["ollama"])
    url = providers.base_url_of(ollama, env).removesuffix("/v1") + "/api/tags"
    try:
        tls = ssl.create_default_context() if url.startswith("https") else True
        async with aiohttp.request("GET", url, ssl=tls, timeout=aiohttp.ClientTimeout(total=2)) as response:
            names = [model["name"] for model in (await response.json(content_type=None))["models"]]
        return next(f"ollama/{name}" for name in names if "embed" not in name)
    except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError, StopIteration):
        raise HotbedError("no_model", providers.NO_MODEL) from None
