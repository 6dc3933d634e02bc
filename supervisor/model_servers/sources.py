"""Where the daemon learns about models and gets credentials for them, other than from a nearby server."""

import os
from collections.abc import Callable, Sequence

from hotbed.settings.home import Home
from hotbed.settings.profile import SCRIPTED, Endpoint
from supervisor.model_servers.cache import worth_asking
from supervisor.model_servers.catalogue_file import CatalogueFile
from supervisor.model_servers.cloud_tokens import CloudTokens
from supervisor.model_servers.facts import NO_FACTS, ModelFacts
from supervisor.model_servers.hosted import HostedListings
from supervisor.processes.children import Children


class ModelSources:
    def __init__(
        self, home: Home, catalogue_file: str, children: Children, on_change: Callable[[], None]
    ) -> None:
        """`on_change` is called when something has been learned in the background."""
        folder = os.path.join(home.state, "models")
        path = os.path.expanduser(catalogue_file) or os.path.join(folder, "catalogue.json")
        self.catalogue = CatalogueFile(path, children, on_change)
        self.hosted = HostedListings(os.path.join(folder, "listings"), on_change)
        self.tokens = CloudTokens(os.path.join(home.state, "cloud-tokens"), children)

    async def facts(self, endpoints: Sequence[Endpoint], *, wait: bool) -> list[ModelFacts]:
        """Without `wait`, it has only what is on disk, which is nothing at the first use."""
        if all(endpoint.provider == SCRIPTED for endpoint in endpoints):
            return [NO_FACTS] * len(endpoints)
        catalogue = await self.catalogue.whole() if wait else self.catalogue.current()
        found = []
        for endpoint in endpoints:
            facts = catalogue.facts(endpoint, endpoint.model)
            if is_listed_in_background(endpoint):
                if wait and not (facts.window and facts.rates):
                    await self.hosted.wait_for_first(endpoint)
                facts = self.hosted.current(endpoint).get(endpoint.model, NO_FACTS).over(facts)
            found.append(facts)
        return found

    def has_all_facts(self, endpoints: Sequence[Endpoint]) -> bool:
        """Whether `facts` had nothing to wait for."""
        if all(endpoint.provider == SCRIPTED for endpoint in endpoints):
            return True
        hosted = filter(is_listed_in_background, endpoints)
        return self.catalogue.was_read and all(map(self.hosted.has, hosted))


def is_listed_in_background(endpoint: Endpoint) -> bool:
    return endpoint.provider != SCRIPTED and endpoint.dialect.listing != "none" and not worth_asking(endpoint)
