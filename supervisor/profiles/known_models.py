"""What the daemon knows of a profile's models, from their servers and from the catalogue."""

import asyncio
from collections.abc import Callable, Mapping

from msgspec import structs

from hotbed.settings.config import Config
from hotbed.settings.declared import TurnSettings
from hotbed.settings.home import Home
from hotbed.settings.prices import Rates
from supervisor.model_servers.cache import ServerCache
from supervisor.model_servers.sources import ModelSources
from supervisor.model_servers.windows import Served
from supervisor.processes.children import Children
from supervisor.profiles.models import Models
from supervisor.profiles.resolved import Resolved
from supervisor.profiles.usable_models import CallersProviders


class KnownModels:
    def __init__(
        self, home: Home, catalogue_file: str, children: Children, on_change: Callable[[], None]
    ) -> None:
        """`on_change` is called when something has been learned in the background."""
        self._servers = ServerCache()
        self._sources = ModelSources(home, catalogue_file, children, on_change)

    async def prepare(self, models: Models, *, new_session: bool) -> bool:
        """Get their tokens, and ask their servers if that is due. False if no server has anything to add."""
        for token in models.tokens:
            await self._sources.tokens.require(token)
        if askable := models.askable:
            await self._servers.update(askable, new_session=new_session)
        return bool(askable)

    def served(self, models: Models) -> dict[str, Served]:
        return models.served(self._servers)

    def as_served(self, resolved: Resolved) -> Resolved:
        """With what the servers last said of its models."""
        return resolved.as_served(self.served(resolved.models))

    def load_model(self, resolved: Resolved) -> asyncio.Task[None]:
        """For one that is provisional. Afterwards, `as_served` has the window that Ollama chose."""
        return self._servers.learn_default(resolved.models.wanted["model"].endpoint)

    def look_up_again(self) -> None:
        self._sources.forget()

    def ask_servers_again(self, resolved: Resolved) -> None:
        self._servers.expire(resolved.models.askable)
        self._sources.tokens.expire(resolved.models.tokens)

    async def rates_of(self, resolved: Resolved) -> dict[str, Rates]:
        """The prices of its models, by their labels. At the catalogue's first use this waits for it."""
        rates = {served.endpoint.label: served.rates for served in resolved.served.values()}
        for wanted in () if resolved.models.has_all_facts else resolved.models.wanted.values():
            if not rates.get(label := wanted.endpoint.label):
                rates[label] = (await self._sources.facts(wanted.endpoint, wait=True))[0].rates
        return rates

    async def late_windows(self, resolved: Resolved) -> dict[str, int]:
        """Its models' windows, by their labels, if it was made before the catalogue or a list of models came."""
        if (models := resolved.models).has_all_facts:
            return {}
        wanted = {}
        for role, each in models.wanted.items():
            facts, _ = await self._sources.facts(each.endpoint, wait=True)
            wanted[role] = structs.replace(each, facts=facts)
        served = self.served(structs.replace(models, wanted=wanted))
        return {each.endpoint.label: each.window.tokens for each in served.values()}

    def providers(
        self, workspace: str, config: Config, env: Mapping[str, str], settings: TurnSettings
    ) -> CallersProviders:
        chosen = (settings.model, env.get("HB_MODEL"), config.values.get("model"))
        return CallersProviders(workspace, config, env, self._sources, chosen)
