"""What Ollama's own API says of its models."""

import asyncio
import contextlib
import re
from collections.abc import Iterable

from msgspec import Struct

from hotbed.settings.addresses import without_version
from hotbed.settings.profile import Endpoint
from hotbed.settings.vendors import ListedTokens
from supervisor.model_servers.client import NoAnswer, fetch
from supervisor.model_servers.facts import ModelFacts

_LOAD_TIMEOUT_S = 300  # as long as Ollama itself waits
_DISCOVERY_TIMEOUT_S = 10


class OllamaModel(Struct, frozen=True):
    """Its windows in tokens, where 0 means that it has no such one."""

    trained: int = 0
    modelfile: int = 0
    loaded: int = 0
    loadable: bool = False  # it is pulled, and runs on this Ollama
    remote: bool = False  # Ollama only passes its requests on


class _ListedModel(Struct):
    name: str
    context_length: ListedTokens = 0


class _ModelList(Struct):
    models: list[_ListedModel] | None


class _Shown(Struct):
    parameters: str = ""
    model_info: dict[str, object] | None = None
    capabilities: list[str] | None = None
    remote_host: str = ""

    @property
    def trained(self) -> int:
        info = self.model_info or {}
        tokens = info.get(f"{info.get('general.architecture')}.context_length")
        return tokens if isinstance(tokens, int) and tokens > 0 else 0


def full_name(model: str) -> str:
    name = model.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


async def describe(endpoint: Endpoint) -> OllamaModel | None:
    """None if the server is not an Ollama. Only one that is gets a POST."""
    windows = await _loaded_windows(endpoint)
    if windows is None:
        return None
    loaded = windows.get(full_name(endpoint.model), 0)
    with contextlib.suppress(NoAnswer):
        if shown := await _show(endpoint, endpoint.model):
            num_ctx = re.search(r"^num_ctx\s+(\d{1,9})\s*$", shown.parameters, re.MULTILINE)
            return OllamaModel(
                trained=shown.trained,
                modelfile=int(num_ctx[1]) if num_ctx else 0,
                loaded=loaded,
                loadable=not shown.remote_host,
                remote=bool(shown.remote_host),
            )
    return OllamaModel(loaded=loaded)


async def is_unloaded(endpoint: Endpoint) -> bool:
    """False if Ollama does not say."""
    with contextlib.suppress(NoAnswer):
        windows = await _loaded_windows(endpoint)
        return windows is not None and full_name(endpoint.model) not in windows
    return False


async def _loaded_windows(endpoint: Endpoint) -> dict[str, int] | None:
    running = await fetch(endpoint, without_version(endpoint.base_url), "/api/ps", _ModelList)
    if running is None:
        return None
    return {full_name(entry.name): entry.context_length for entry in running.models or ()}


async def load(endpoint: Endpoint) -> None:
    """Have Ollama load the model with its own default window. Nothing is generated."""
    root, body = without_version(endpoint.base_url), {"model": endpoint.model, "stream": False}
    await fetch(endpoint, root, "/api/generate", object, body, _LOAD_TIMEOUT_S)


async def newest_with_tools(endpoint: Endpoint) -> tuple[str, list[str]]:
    """The newest model that can call tools, if there is one, and those that were passed over."""
    passed_over: list[str] = []
    with contextlib.suppress(NoAnswer, TimeoutError):
        async with asyncio.timeout(_DISCOVERY_TIMEOUT_S):
            pulled = await fetch(endpoint, without_version(endpoint.base_url), "/api/tags", _ModelList)
            for entry in (pulled and pulled.models) or ():
                if await _can_call_tools(endpoint, entry.name):
                    return entry.name, passed_over
                passed_over.append(entry.name)
    return "", passed_over


async def facts_of(endpoint: Endpoint, models: Iterable[str]) -> dict[str, ModelFacts]:
    """Of those that it describes in time. The window is the most that a model can be given."""
    facts = {}
    with contextlib.suppress(NoAnswer, TimeoutError):
        async with asyncio.timeout(_DISCOVERY_TIMEOUT_S):
            for model in models:
                if (shown := await _show(endpoint, model)) and (can := shown.capabilities) is not None:
                    facts[model] = ModelFacts(
                        shown.trained,
                        tools="tools" in can,
                        images="vision" in can,
                        reasoning="thinking" in can,
                    )
    return facts


async def _can_call_tools(endpoint: Endpoint, model: str) -> bool:
    if "embed" in model:
        return False
    shown = await _show(endpoint, model)
    return shown is None or shown.capabilities is None or "tools" in shown.capabilities


async def _show(endpoint: Endpoint, model: str) -> _Shown | None:
    return await fetch(endpoint, without_version(endpoint.base_url), "/api/show", _Shown, {"model": model})
