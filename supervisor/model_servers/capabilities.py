"""Looks models up in the user's copy of models.dev, which has the output limits and capabilities."""

from hotbed.settings import models_dev
from hotbed.settings.home import Home
from hotbed.settings.models_dev import DescribedModel
from hotbed.settings.vendors import input_window
from supervisor.model_servers.facts import NO_FACTS, ModelFacts

# Where it names a provider otherwise than genai-prices does.
_IDS = {"x-ai": ("xai",), "aws": ("amazon-bedrock",), "google": ("google", "google-vertex")}


class ModelCapabilities:
    """Holds the whole copy, so it is kept only for a batch of look-ups."""

    def __init__(self, home: Home) -> None:
        self._providers = models_dev.load(home)
        self._models: dict[tuple[str, str], dict[str, DescribedModel]] = {}

    def facts(self, seller_id: str, base_url: str, name: str) -> ModelFacts:
        """Only by the provider, since each sets limits of its own for a model."""
        if (seller_id, base_url) not in self._models:
            self._models[seller_id, base_url] = self._models_at(seller_id, base_url)
        if (model := self._models[seller_id, base_url].get(name)) is None:
            return NO_FACTS
        return ModelFacts(
            model.limit.input or input_window(name, model.limit.context),
            "that of models.dev",
            model.limit.output,
            model.tool_call,
            "image" in model.modalities.input if model.modalities.input else None,
            model.reasoning,
        )

    def _models_at(self, seller_id: str, base_url: str) -> dict[str, DescribedModel]:
        providers = self._providers
        at_address = [each for each in providers.values() if each.api and _root(each.api) == _root(base_url)]
        by_id = [providers[each] for each in _IDS.get(seller_id, (seller_id,)) if each in providers]
        return {
            name: model
            for each in (*by_id, *at_address)
            for name, model in models_dev.models_of(each).items()
        }


def _root(base_url: str) -> str:
    return base_url.rstrip("/").removesuffix("/v1")
