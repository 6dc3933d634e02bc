"""Looks models up in the catalogue: the windows and prices of the genai-prices package, as exported to JSON."""

import re
from collections.abc import Iterator
from typing import Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw, Struct

from hotbed.settings.addresses import is_private
from hotbed.settings.prices import Rates
from hotbed.settings.profile import Endpoint
from hotbed.settings.vendors import VENDORS, input_window
from supervisor.model_servers.capabilities import ModelCapabilities
from supervisor.model_servers.facts import ModelFacts

FORMAT = 1
_SOURCE = "the catalogue's"
_COMPACT_DATE = r"-(20\d\d)(\d\d)(\d\d)(?=[-:]|$)"


class NamePattern(Struct, array_like=True, gc=False):
    """Which names mean a model, or belong to a provider."""

    kind: Literal["equals", "starts_with", "ends_with", "contains", "regex", "any", "all"]
    text: str
    parts: "list[NamePattern]"

    def accepts(self, name: str) -> bool:
        match self.kind:
            case "equals":
                return name == self.text
            case "starts_with":
                return name.startswith(self.text)
            case "ends_with":
                return name.endswith(self.text)
            case "contains":
                return self.text in name
            case "regex":
                return re.search(self.text, name) is not None
            case "any":
                return any(part.accepts(name) for part in self.parts)
        return all(part.accepts(name) for part in self.parts)


class ModelEntry(Struct, array_like=True, gc=False):
    name: str
    match: NamePattern
    window: int
    rates: Rates
    deprecated: bool


class Seller(Struct):
    """One of the catalogue's providers."""

    id: str
    address_pattern: str
    makes: NamePattern | None  # the names of its own models
    resells: list[str]  # the sellers whose models it also has, at their prices
    entries: Raw  # decoded only when needed


class Export(Struct):
    stamp: str  # of the package that it was made from
    sellers: list[Seller]


class ModelCatalogue:
    """Holds the whole export, so it is kept only for a batch of look-ups."""

    def __init__(self, export: Export, capabilities: ModelCapabilities) -> None:
        self._capabilities = capabilities
        self._sellers = {seller.id: seller for seller in export.sellers}
        self._entries: dict[str, list[ModelEntry]] = {}

    def facts(self, server: Endpoint, model: str) -> ModelFacts:
        """Prices are its seller's alone. A window can also go by the model's maker."""
        name, seller_id = model.lower(), self._seller_of(server)
        sold, described = (
            self.find(seller_id, name),
            self._capabilities.facts(seller_id, server.base_url, name),
        )
        window = sold.window if sold else 0
        if not (window or described.window):
            window = self._makers_window(name.rpartition("/")[2])
        if not (sold or window):
            return described
        return ModelFacts(input_window(name, window), _SOURCE, rates=sold.rates if sold else ()).over(
            described
        )

    def names(self, endpoint: Endpoint) -> list[str]:
        """The models that its seller still offers."""
        return [entry.name for entry in self._entries_of(self._seller_of(endpoint)) if not entry.deprecated]

    def find(self, seller_id: str, name: str) -> ModelEntry | None:
        seller = self._sellers.get(seller_id)
        for spelling in dict.fromkeys((name, re.sub(_COMPACT_DATE, r"-\1-\2-\3", name))):
            for each in (seller.id, *seller.resells) if seller else ():
                for entry in self._entries_of(each):
                    if entry.match.accepts(spelling):
                        return entry
        return None

    def _seller_of(self, endpoint: Endpoint) -> str:
        """By the address, since `openai` can be pointed at any provider, and else by the provider's name."""
        vendor, host = VENDORS.get(endpoint.provider), urlsplit(endpoint.base_url).hostname or ""
        by_name = vendor.catalogue_id if vendor else ""
        if is_private(host) or (vendor and endpoint.base_url == vendor.provider.base_url):
            return by_name
        sellers = self._sellers.values()
        return next((s.id for s in sellers if re.match(s.address_pattern, endpoint.base_url)), by_name)

    def _makers_window(self, name: str) -> int:
        return next((entry.window for entry in self._by_makers(name) if entry.window), 0)

    def _by_makers(self, name: str) -> Iterator[ModelEntry]:
        for seller in self._sellers.values():
            if seller.makes and seller.makes.accepts(name) and (entry := self.find(seller.id, name)):
                yield entry

    def _entries_of(self, seller_id: str) -> list[ModelEntry]:
        if seller_id not in self._entries:
            seller = self._sellers.get(seller_id)
            self._entries[seller_id] = (
                msgspec.json.decode(seller.entries, type=list[ModelEntry]) if seller else []
            )
        return self._entries[seller_id]
