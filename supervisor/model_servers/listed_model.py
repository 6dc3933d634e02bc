"""One entry of a server's list of models, in the spellings of the servers that say more than a name."""

import math
from typing import Any

from hotbed.settings.prices import Prices, Rate, Rates
from hotbed.settings.vendors import MOST_LISTED_TOKENS
from supervisor.model_servers.facts import ModelFacts

Document = dict[str, Any]

_WINDOW_FIELDS = (
    "meta.n_ctx",  # llama-server
    "max_model_len",  # vLLM and SGLang
    "context_length",  # OpenRouter
    "context_window",  # Groq
    "max_context_length",  # Mistral
    "max_input_tokens",  # Anthropic
    "inputTokenLimit",  # Gemini
)
_OUTPUT_FIELDS = (
    "top_provider.max_completion_tokens",
    "max_completion_tokens",
    "max_tokens",
    "outputTokenLimit",
)
_PRICE_FIELDS = ("prompt", "completion", "input_cache_read", "input_cache_write", "input_cache_write_1h")


def facts_in(entry: Document) -> ModelFacts:
    """A field of another shape is passed over, so that it costs no other."""
    window, field = next(((n, name) for name in _WINDOW_FIELDS if (n := tokens_at(entry, name))), (0, ""))
    return ModelFacts(
        window,
        from_field(field) if window else "",
        next(filter(None, (tokens_at(entry, name) for name in _OUTPUT_FIELDS)), 0),
        _first_known(
            _includes(entry, "supported_parameters", "tools"),
            value_at(entry, "capabilities.function_calling"),
            _can_chat(entry),
        ),
        _first_known(
            _includes(entry, "architecture.input_modalities", "image"),
            value_at(entry, "capabilities.vision"),
            value_at(entry, "capabilities.image_input.supported"),
        ),
        _first_known(
            _includes(entry, "supported_parameters", "reasoning"),
            value_at(entry, "capabilities.reasoning"),
            value_at(entry, "capabilities.thinking.supported"),
            entry.get("thinking"),
        ),
        _rates(entry),
    )


def from_field(field: str) -> str:
    return f"the server's `{field}`"


def value_at(document: object, path: str) -> object:
    for name in path.split("."):
        document = document.get(name) if isinstance(document, dict) else None
    return document


def tokens_at(document: object, path: str) -> int:
    value = value_at(document, path)
    return value if type(value) is int and 0 < value <= MOST_LISTED_TOKENS else 0


def _includes(entry: Document, path: str, word: str) -> bool | None:
    words = value_at(entry, path)
    return word in words if isinstance(words, list) else None


def _can_chat(entry: Document) -> bool | None:
    """False for a model of Gemini's that cannot, which then calls no tools either."""
    return False if _includes(entry, "supportedGenerationMethods", "generateContent") is False else None


def _first_known(*answers: object) -> bool | None:
    return next((answer for answer in answers if isinstance(answer, bool)), None)


def _rates(entry: Document) -> Rates:
    """OpenRouter gives dollars for one token as text, and -1 where a router picks the model."""
    prompt, completion, *cached = (_per_million(value_at(entry, f"pricing.{name}")) for name in _PRICE_FIELDS)
    return () if prompt is None or completion is None else (Rate(Prices(prompt, completion, *cached)),)


def _per_million(per_token: object) -> float | None:
    try:
        dollars = float(per_token) if isinstance(per_token, str) else math.nan
    except ValueError:
        return None
    return round(dollars * 1_000_000, 9) if 0 <= dollars < 0.01 else None
