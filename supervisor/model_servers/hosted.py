"""The lists of models of distant servers. They are slow to ask and seldom change, so they are kept on disk."""

import asyncio
import hashlib
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct

from cache.lru import LruCache
from hotbed.settings.profile import Endpoint
from supervisor.model_servers.catalogue_file import DELAY_S, save_json
from supervisor.model_servers.client import NoAnswer
from supervisor.model_servers.facts import ModelFacts
from supervisor.model_servers.listing import fetch_models

Listed = dict[str, ModelFacts]  # by the model's name

TIMEOUT_S = 8.0
_FRESH_S = 86_400
_RETRY_S = 600
_SERVERS = 64


class _Kept(Struct):
    asked_at: float
    models: Listed


class HostedListings:
    def __init__(self, folder: str, on_change: Callable[[], None]) -> None:
        self._folder, self._on_change = Path(folder), on_change
        self._tried_at = LruCache[Path, float](_SERVERS)
        self._asking: dict[Path, asyncio.Task[None]] = {}

    def current(self, endpoint: Endpoint) -> Listed:
        """Never waits. What is missing or a day old is asked for in the background."""
        kept = self._read(endpoint)
        if kept is None or not 0 <= time.time() - kept.asked_at < _FRESH_S:
            asyncio.get_running_loop().call_later(DELAY_S, self._ask, endpoint)
        return kept.models if kept else {}

    def last(self, endpoint: Endpoint) -> Listed:
        """Asks nothing, however old it is."""
        kept = self._read(endpoint)
        return kept.models if kept else {}

    def has(self, endpoint: Endpoint) -> bool:
        return self._path(endpoint).exists()

    async def wait_for_first(self, endpoint: Endpoint) -> None:
        if not self.has(endpoint) and (asking := self._ask(endpoint)):
            await asyncio.shield(asking)

    async def keep(self, endpoint: Endpoint, models: Listed) -> None:
        before = self._read(endpoint)
        try:
            await asyncio.to_thread(self._save, self._path(endpoint), _Kept(time.time(), models))
        except OSError:
            return  # the catalogue's figures stand in
        if models != (before.models if before else {}):
            self._on_change()

    def _ask(self, endpoint: Endpoint) -> asyncio.Task[None] | None:
        path = self._path(endpoint)
        tried_at = self._tried_at.get(path)
        if tried_at is None or time.monotonic() - tried_at > _RETRY_S:
            self._tried_at.put(path, time.monotonic())
            self._asking[path] = task = asyncio.create_task(self._fetch(endpoint))
            task.add_done_callback(lambda _: self._asking.pop(path, None))
        return self._asking.get(path)

    async def _fetch(self, endpoint: Endpoint) -> None:
        try:
            listing = await fetch_models(endpoint, TIMEOUT_S)
        except NoAnswer:
            return
        if listing or not self.has(endpoint):  # a passing refusal must not replace a list
            await self.keep(endpoint, listing.models if listing else {})

    def _read(self, endpoint: Endpoint) -> _Kept | None:
        try:
            return msgspec.json.decode(self._path(endpoint).read_bytes(), type=_Kept)
        except (OSError, msgspec.DecodeError):
            return None

    def _save(self, path: Path, kept: _Kept) -> None:
        save_json(path, kept)
        by_age = sorted(self._folder.glob("*.json"), key=lambda each: each.stat().st_mtime)
        for oldest in by_age[:-_SERVERS]:
            oldest.unlink(missing_ok=True)

    def _path(self, endpoint: Endpoint) -> Path:
        """A digest, since a URL may hold a password."""
        digest = hashlib.sha256(endpoint.base_url.encode(errors="replace")).hexdigest()
        return self._folder / f"{digest[:16]}.json"
