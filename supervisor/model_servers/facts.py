"""What a server or the catalogue says of one model."""

from msgspec import Struct

from hotbed.settings.prices import Rates


class ModelFacts(Struct, frozen=True, omit_defaults=True):
    """Zero and None mean that it does not say."""

    window: int = 0
    window_source: str = ""  # continues "The window is ..."
    max_output_tokens: int = 0
    tools: bool | None = None
    images: bool | None = None
    reasoning: bool | None = None
    rates: Rates = ()

    def over(self, other: "ModelFacts") -> "ModelFacts":
        """With its gaps filled from `other`."""
        return ModelFacts(
            self.window or other.window,
            self.window_source if self.window else other.window_source,
            self.max_output_tokens or other.max_output_tokens,
            other.tools if self.tools is None else self.tools,
            other.images if self.images is None else self.images,
            other.reasoning if self.reasoning is None else self.reasoning,
            self.rates or other.rates,
        )


NO_FACTS = ModelFacts()
