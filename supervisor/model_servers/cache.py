"""Asks each server about each model, and keeps the answers so that a primed turn waits for nothing."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine, Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from msgspec import Struct

from cache.lru import LruCache
from hotbed.settings.addresses import OLLAMA_PORT, is_private
from hotbed.settings.profile import OLLAMA, SCRIPTED, Endpoint
from hotbed.settings.vendors import is_hosted
from supervisor.model_servers import ollama
from supervisor.model_servers.client import NoAnswer, Unreachable
from supervisor.model_servers.listing import ModelListing, fetch_listing
from supervisor.model_servers.ollama import OllamaModel

_ENTRIES = 64
_FRESH_S = 30
_FRESH_FOR_A_NEW_SESSION_S = 1
_REFRESH_DELAY_S = 1  # clear of the turn's first token
_DEFAULT_KEPT_S = 3600


class ServerInfo(Struct, frozen=True):
    listed: ModelListing | None = None
    ollama: OllamaModel | None = None
    ollama_default: int = 0  # the window that Ollama last chose for this model by itself
    default_is_recent: bool = False


@dataclass
class _Answers:
    listed: ModelListing | None = None
    ollama: OllamaModel | None = None
    asked_at: float | None = None  # None if the next use must wait for a new answer
    answered: bool = False
    default: int = 0
    default_at: float | None = None
    asking: asyncio.Task[None] | None = None
    loading: asyncio.Task[None] | None = None
    refresh: asyncio.TimerHandle | None = None


class ServerCache:
    def __init__(self) -> None:
        self._entries = LruCache[Endpoint, _Answers](_ENTRIES)
        self._tasks: set[asyncio.Task[None]] = set()

    def info(self, endpoint: Endpoint) -> ServerInfo:
        if (entry := self._entries.get(endpoint)) is None:
            return ServerInfo()
        recent = entry.default_at is not None and time.monotonic() - entry.default_at < _DEFAULT_KEPT_S
        return ServerInfo(entry.listed, entry.ollama, entry.default, recent)

    async def update(self, endpoints: Iterable[Endpoint], *, new_session: bool) -> None:
        """Waits only for what is missing. What is merely old is used once more, and asked again later."""
        awaited = []
        for endpoint in endpoints:
            entry = self._entry(endpoint)
            age = 0 if entry.asked_at is None else time.monotonic() - entry.asked_at
            # A server nearby is often restarted with another window, and is quick to ask.
            recheck = (
                new_session and age > _FRESH_FOR_A_NEW_SESSION_S and _tells_window_nearby(endpoint, entry)
            )
            if entry.asked_at is None or recheck:
                awaited.append(self._ask(endpoint, entry))
            elif age > _FRESH_S and entry.refresh is None:
                entry.refresh = asyncio.get_running_loop().call_later(
                    _REFRESH_DELAY_S, self._ask, endpoint, entry
                )
        if awaited:
            await asyncio.wait(awaited)

    def expire(self, endpoints: Iterable[Endpoint]) -> None:
        for endpoint in endpoints:
            if entry := self._entries.get(endpoint):
                entry.asked_at = entry.default_at = None

    def learn_default(self, endpoint: Endpoint) -> asyncio.Task[None]:
        """Ollama shows its default window only on a model that it has loaded with it."""
        entry = self._entry(endpoint)
        if entry.loading is None or entry.loading.done():
            entry.loading = self._start(self._load(endpoint, entry))
        return entry.loading

    def _entry(self, endpoint: Endpoint) -> _Answers:
        entry = self._entries.get(endpoint) or _Answers()
        self._entries.put(endpoint, entry)
        return entry

    def _ask(self, endpoint: Endpoint, entry: _Answers) -> asyncio.Task[None]:
        if entry.asking is None or entry.asking.done():
            entry.asking = self._start(_ask(endpoint, entry))
        return entry.asking

    async def _load(self, endpoint: Endpoint, entry: _Answers) -> None:
        await self._ask(endpoint, entry)
        if entry.ollama and not entry.ollama.loaded:
            with contextlib.suppress(NoAnswer):
                await ollama.load(endpoint)
            await _ask(endpoint, entry)
            entry.default, entry.default_at = entry.ollama.loaded if entry.ollama else 0, time.monotonic()

    def _start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def worth_asking(endpoint: Endpoint) -> bool:
    host = urlsplit(endpoint.base_url).hostname or ""
    if endpoint.provider == SCRIPTED or endpoint.dialect.listing == "none":
        return False
    return _looks_like_ollama(endpoint) or is_private(host) or not is_hosted(host, endpoint.model)


def _looks_like_ollama(endpoint: Endpoint) -> bool:
    return endpoint.provider == OLLAMA or urlsplit(endpoint.base_url).port == OLLAMA_PORT


def _tells_window_nearby(endpoint: Endpoint, entry: _Answers) -> bool:
    tells = entry.ollama is not None or (entry.listed is not None and entry.listed.facts.window > 0)
    return tells and entry.answered and is_private(urlsplit(endpoint.base_url).hostname or "")


async def _ask(endpoint: Endpoint, entry: _Answers) -> None:
    """Whatever gets no answer keeps its last one."""
    listing, model = await asyncio.gather(
        fetch_listing(endpoint), ollama.describe(endpoint), return_exceptions=True
    )
    if not isinstance(listing, BaseException):
        entry.listed = listing
    if not isinstance(model, BaseException):
        entry.ollama = model
    elif entry.ollama is None and urlsplit(endpoint.base_url).port == OLLAMA_PORT:
        entry.ollama = OllamaModel()  # too busy to say so, and it must still not cut the prompt
    entry.answered = not isinstance(model, BaseException)
    down = isinstance(listing, Unreachable) and not isinstance(model, OllamaModel)
    entry.asked_at, entry.refresh = None if down else time.monotonic(), None
