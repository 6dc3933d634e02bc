"""Where the daemon learns about models and gets credentials for them, other than from a nearby server."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

from cache.lru import LruCache
from hotbed.settings.home import Home
from hotbed.settings.profile import SCRIPTED, Endpoint
from supervisor.model_servers.cache import worth_asking
from supervisor.model_servers.catalogue_file import CatalogueFile
from supervisor.model_servers.cloud_tokens import CloudTokens
from supervisor.model_servers.facts import NO_FACTS, ModelFacts
from supervisor.model_servers.hosted import HostedListings
from supervisor.processes.children import Children

_REMEMBERED = 64
_REMEMBERED_S = 3600


class _Found(NamedTuple):
    facts: ModelFacts
    is_complete: bool  # nothing was still on its way
    at: float


class ModelSources:
    def __init__(
        self, home: Home, catalogue_file: str, children: Children, on_change: Callable[[], None]
    ) -> None:
        """`on_change` is called when something has been learned in the background."""
        self._on_change = on_change
        path = os.path.expanduser(catalogue_file) or os.path.join(home.models, "catalogue.json")
        self.catalogue = CatalogueFile(home, path, children, self.forget)
        self.hosted = HostedListings(os.path.join(home.models, "listings"), self.forget)
        self.tokens = CloudTokens(os.path.join(home.state, "cloud-tokens"), children)
        self._found = LruCache[tuple[str, str], _Found](_REMEMBERED)

    async def facts(self, endpoint: Endpoint, *, wait: bool) -> tuple[ModelFacts, bool]:
        """And whether they are complete. Without `wait`, only the disk is read, which is empty at the first use."""
        if endpoint.provider == SCRIPTED:
            return NO_FACTS, True
        key = endpoint.label, endpoint.base_url
        found = self._found.get(key)
        if found is None or (wait and not found.is_complete) or time.monotonic() - found.at > _REMEMBERED_S:
            self._found.put(key, found := await self._look_up(endpoint, wait))
        return found.facts, found.is_complete

    async def _look_up(self, endpoint: Endpoint, wait: bool) -> _Found:
        catalogue = await self.catalogue.whole() if wait else self.catalogue.current()
        facts, is_complete = catalogue.facts(endpoint, endpoint.model), self.catalogue.was_read
        if is_listed_in_background(endpoint):
            if not (facts.window and facts.rates):
                if wait:
                    await self.hosted.wait_for_first(endpoint)
                is_complete &= self.hosted.has(endpoint)
            facts = self.hosted.current(endpoint).get(endpoint.model, NO_FACTS).over(facts)
        return _Found(facts, is_complete or wait, time.monotonic())

    def forget(self) -> None:
        """What was looked up, since a source has changed."""
        self._found = LruCache(_REMEMBERED)
        self._on_change()


def is_listed_in_background(endpoint: Endpoint) -> bool:
    return endpoint.provider != SCRIPTED and endpoint.dialect.listing != "none" and not worth_asking(endpoint)
