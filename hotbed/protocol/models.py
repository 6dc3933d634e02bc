"""`POST /v1/models`: the models that a caller can use, and the state of each provider."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from hotbed.protocol.api import Caller
from hotbed.settings.prices import Prices

ProviderState = Literal["ready", "unchecked", "refused", "unreachable", "misconfigured", "not_set_up"]


class ListModels(Caller, kw_only=True):
    workspace: Annotated[str | None, Meta(description="A folder whose trusted config also applies")] = None
    provider: Annotated[str | None, Meta(description="Only this one, whether or not it is set up")] = None
    detect: Annotated[bool, Meta(description="Also look for local servers at their usual ports")] = False
    check: Annotated[bool, Meta(description="Off: a distant server's last list will do")] = True


class UsableModel(Struct):
    """What is not known is null."""

    model: str  # PROVIDER/NAME
    context_window: int | None
    max_output_tokens: int | None
    images: bool | None
    reasoning: bool | None
    prices: Prices | None  # for a short request, now


class ProviderStatus(Struct):
    name: str
    title: str
    state: ProviderState
    detail: str = ""


class UsableModels(Struct):
    default: str | None  # what a new session of this caller would use
    models: list[UsableModel]
    providers: list[ProviderStatus]
