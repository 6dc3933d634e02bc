"""The built-in providers, as data. To add one, add an entry to `VENDORS`."""

import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from hotbed.settings import addresses
from hotbed.settings.clouds import Cloud
from hotbed.settings.prices import Prices
from hotbed.settings.profile import OLLAMA, SCRIPTED, Api, CacheTtl, Dialect

_CACHE_TTLS: dict[Api, tuple[CacheTtl, ...]] = {
    "anthropic": ("1h",),
    "openai": ("1h", "12h", "24h"),  # the first is for Claude behind a gateway
    "openai-responses": ("12h", "24h"),
    "ollama": (),
}
# The fields that say which conversation is sent, and how its reply comes back.
_RESERVED_FIELDS = frozenset(
    {"model", "messages", "input", "system", "instructions", "tools"}
    | {"stream", "type", "thread", "previous_response_id", "conversation"}
)
_Tokens = Annotated[int, Meta(ge=0)]
MOST_LISTED_TOKENS = 1 << 30  # that a server or a database can claim for a model
ListedTokens = Annotated[int, Meta(ge=0, le=MOST_LISTED_TOKENS)]


class ModelTable(Struct, frozen=True, forbid_unknown_fields=True):
    """A `[providers.NAME.models.MODEL]` table."""

    context_window: _Tokens = 0
    max_output_tokens: _Tokens = 0
    prices: Prices | None = None


class Provider(Struct, frozen=True, forbid_unknown_fields=True):
    """A `[providers.NAME]` table."""

    base_url: str
    api: Api = "openai"
    base_url_env: str = ""
    api_key_env: str = ""
    api_key: str = ""
    headers: dict[str, str] = {}
    compress: Literal["", "gzip", "zstd"] | None = None  # unset: gzip, but only at Anthropic's own address
    context_window: _Tokens = 0
    max_output_tokens: _Tokens = 0
    prices: Prices | None = None
    models: dict[str, ModelTable] = {}
    continuation: bool | None = None  # unset: only at the address of the API's own vendor
    eager_tool_input: bool | None = None  # likewise
    cache_ttl: CacheTtl = ""
    extra_body: dict[str, Any] = {}

    def encoding_at(self, host: str) -> Literal["", "gzip", "zstd"]:
        if self.compress is None:
            return "gzip" if self.api == "anthropic" and is_own_host(self.api, host) else ""
        return self.compress

    def cache_ttl_for(self, wanted: str) -> CacheTtl:
        """Its own, unless its API offers the one that is wanted. Five minutes need no asking."""
        offered = (ttl for ttl in _CACHE_TTLS[self.api] if ttl == wanted)
        return "" if wanted == "5m" else next(offered, self.cache_ttl)

    def __post_init__(self) -> None:
        if self.cache_ttl and self.cache_ttl not in (offered := _CACHE_TTLS[self.api]):
            raise ValueError(f"cache_ttl can be {' or '.join(offered) or 'nothing'} with the API {self.api}")
        if reserved := sorted(_RESERVED_FIELDS & self.extra_body.keys()):
            raise ValueError(f"extra_body cannot set {reserved[0]}, which Hotbed writes itself")

    def table_for(self, model: str) -> ModelTable:
        """The model's own, with the provider's values in its gaps."""
        own = self.models.get(model) or ModelTable()
        return ModelTable(
            own.context_window or self.context_window,
            own.max_output_tokens or self.max_output_tokens,
            own.prices or self.prices,
        )


class Vendor(Struct, frozen=True):
    """A built-in provider, and what is known of it that no table can say."""

    provider: Provider
    title: str = ""
    domain: str = ""  # where it hosts models
    catalogue_id: str = ""  # its name in the genai-prices package
    catalogue_names: str = ""  # a pattern for those of its names there that this API takes
    dialect: Dialect = Dialect()
    default_model: str = ""  # for when its key is present and no model is set
    default_at: Literal["any_address", "own_address", "other_address"] = "any_address"
    is_local: bool = False  # people run it themselves, mostly without a key
    cloud: Cloud | None = None  # whose credentials stand in for its key
    bearer_token_env: str = ""  # stands in for its key, and is sent as `Authorization`
    shared_key_env: str = ""  # stands in for its key, but may be meant for another service
    header_env: dict[str, str] = {}  # the header that each of these variables is sent as, with its key
    headers_env: str = ""  # holds lines of `Name: value`
    parse_address: Callable[[str], str] | None = None  # if its address variable holds no plain URL


CUSTOM_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"
_OPENAI = Vendor(
    Provider("https://api.openai.com/v1", "openai", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    domain="openai.com",
    catalogue_id="openai",
    header_env={"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"},
)
# With no model set, the first that has a key or is running is used. Add new ones after Ollama, so that a key
# which is exported for some other program never takes a local model's place.
VENDORS = {
    "anthropic": Vendor(
        Provider("https://api.anthropic.com", "anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
        title="Anthropic",
        domain="anthropic.com",
        catalogue_id="anthropic",
        default_model="claude-sonnet-5-6",
        bearer_token_env="ANTHROPIC_AUTH_TOKEN",
        headers_env=CUSTOM_HEADERS,
    ),
    # From gpt-5.6 on, OpenAI's models take tools only over Responses, which other servers seldom speak.
    "openai": replace(
        _OPENAI, title="Any OpenAI-compatible server", default_model="gpt-5.5", default_at="other_address"
    ),
    "openai-responses": replace(
        _OPENAI,
        provider=replace(_OPENAI.provider, api="openai-responses"),
        title="OpenAI",
        default_model="gpt-6.2-sol",
        default_at="own_address",
    ),
    "deepseek": Vendor(
        Provider("https://api.deepseek.com", "openai", "DEEPSEEK_BASE_URL", "DEEPSEEK_API_KEY"),
        title="DeepSeek",
        domain="deepseek.com",
        catalogue_id="deepseek",
        default_model="deepseek-flash",
    ),
    "openrouter": Vendor(
        Provider("https://openrouter.ai/api/v1", "openai", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY"),
        title="OpenRouter",
        domain="openrouter.ai",
        catalogue_id="openrouter",
        catalogue_names="/",
        dialect=Dialect(key_route="/key"),
        default_model="anthropic/claude-sonnet-5.5",
    ),
    OLLAMA: Vendor(
        Provider(f"http://127.0.0.1:{addresses.OLLAMA_PORT}/v1", "openai", "OLLAMA_HOST"),
        title="Ollama",
        domain="ollama.com",
        is_local=True,
        parse_address=addresses.ollama_base,
    ),
    "gemini": Vendor(
        Provider(
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "openai",
            "GEMINI_BASE_URL",
            "GEMINI_API_KEY",
        ),
        title="Google Gemini",
        domain="generativelanguage.googleapis.com",
        catalogue_id="google",
        catalogue_names="^gemini",
        dialect=Dialect(listing="gemini"),
        default_model="gemini-4-argon",
        shared_key_env="GOOGLE_API_KEY",
        parse_address=addresses.gemini_base,
    ),
    "xai": Vendor(
        Provider("https://api.x.ai/v1", "openai-responses", "XAI_BASE_URL", "XAI_API_KEY"),
        title="xAI",
        domain="x.ai",
        catalogue_id="x-ai",
        default_model="grok-4.7",
    ),
    "groq": Vendor(
        Provider("https://api.groq.com/openai/v1", "openai", "GROQ_BASE_URL", "GROQ_API_KEY"),
        title="Groq",
        domain="groq.com",
        catalogue_id="groq",
        default_model="openai/gpt-oss-120b",
        parse_address=partial(addresses.with_default_path, path="/openai/v1"),
    ),
    "mistral": Vendor(
        Provider("https://api.mistral.ai/v1", "openai", "MISTRAL_BASE_URL", "MISTRAL_API_KEY"),
        title="Mistral",
        domain="mistral.ai",
        catalogue_id="mistral",
        dialect=Dialect(
            stream_options=False, cache_key=True, session_header="x-affinity", call_ids="[A-Za-z0-9]{9}"
        ),
        default_model="mistral-medium-latest",
    ),
    "azure": Vendor(
        Provider("", "openai-responses", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY"),
        title="Azure OpenAI",
        catalogue_id="azure",
        catalogue_names="^gpt",
        dialect=Dialect(key_header="api-key"),
        default_model="gpt-6.2-sol",
        default_at="other_address",
        bearer_token_env="AZURE_OPENAI_AD_TOKEN",
        parse_address=addresses.azure_base,
    ),
    "bedrock": Vendor(
        Provider("", "anthropic", "ANTHROPIC_BEDROCK_BASE_URL", "AWS_BEARER_TOKEN_BEDROCK"),
        title="Claude on Amazon Bedrock",
        catalogue_id="aws",
        catalogue_names=r"^global\.anthropic\.claude-[a-z]+(-\d)+(-20\d{6}-v1:0)?$",
        dialect=Dialect(marks_last_block=True, listing="none"),
        default_model="global.anthropic.claude-sonnet-5-6",
        cloud="bedrock",
        headers_env=CUSTOM_HEADERS,
    ),
    "vertex": Vendor(
        Provider("", "anthropic", "ANTHROPIC_VERTEX_BASE_URL"),
        title="Claude on Google Vertex AI",
        catalogue_id="google",
        catalogue_names="^claude-[a-z]",
        dialect=Dialect(key_header="authorization", marks_last_block=True, listing="none", raw_predict=True),
        default_model="claude-sonnet-5-6",
        cloud="vertex",
        headers_env=CUSTOM_HEADERS,
    ),
    "lmstudio": Vendor(
        Provider("http://127.0.0.1:1234/v1", "openai", "LMSTUDIO_BASE_URL", "LMSTUDIO_API_KEY"),
        title="LM Studio",
        is_local=True,
        parse_address=addresses.with_default_path,
    ),
    "llama-server": Vendor(
        Provider("http://127.0.0.1:8080/v1", "openai", "LLAMA_BASE_URL", "LLAMA_API_KEY"),
        title="llama.cpp's server",
        is_local=True,
        parse_address=addresses.with_default_path,
    ),
    "vllm": Vendor(
        Provider("http://127.0.0.1:8000/v1", "openai", "VLLM_BASE_URL", "VLLM_API_KEY"),
        title="vLLM",
        is_local=True,
        parse_address=addresses.with_default_path,
    ),
    SCRIPTED: Vendor(Provider("", "openai", "SCRIPTED_BASE_URL")),
}
OTHER_MODEL_KEYS = ("OPENAI_ADMIN_KEY", CUSTOM_HEADERS)  # kept from tools too

UNKNOWN_WINDOW = 128_000  # a server with less says so, and the turn compacts
LONGEST_REPLY = 64_000
# Claude needs a limit in every request, and genai-prices has none. These hold until one is known.
_CLAUDE_REPLIES = (
    (r"claude-3-[^7]", 4_096),
    (r"claude-((opus|sonnet)-4[-.][6-9]|[a-z]+-[5-9])", LONGEST_REPLY),
    (r"claude", 32_000),
)
_GPT_REPLY = 128_000

_HOSTED_DOMAINS = (
    *(vendor.domain for vendor in VENDORS.values() if vendor.domain),
    "googleapis.com",
    "azure.com",
    "together.xyz",
    "fireworks.ai",
    "cerebras.ai",
    "moonshot.ai",
    "z.ai",
)
_HOSTED_ONLY_MODELS = r"claude|gemini|grok|gpt-[4-9]|(^|/)o[134]\b"


def is_own_host(api: Api, host: str) -> bool:
    """Whether the API's own vendor is there. A gateway may drop or refuse the API's newer fields."""
    return f".{host}".endswith(".api.anthropic.com" if api == "anthropic" else ".api.openai.com")


def vendor_at(host: str) -> Vendor | None:
    return next((v for v in VENDORS.values() if v.domain and f".{host}".endswith(f".{v.domain}")), None)


def is_hosted(host: str, model_name: str) -> bool:
    """Whether a vendor runs the model, so that its window does not change from one hour to the next."""
    vendors = any(f".{host}".endswith(f".{domain}") for domain in _HOSTED_DOMAINS)
    return vendors or re.search(_HOSTED_ONLY_MODELS, model_name.lower()) is not None


def reply_limit(model_name: str) -> int:
    """The output tokens to request, where 0 leaves that to the server."""
    return next((limit for pattern, limit in _CLAUDE_REPLIES if re.search(pattern, model_name.lower())), 0)


def input_window(model_name: str, window: int) -> int:
    """From GPT-5 on, OpenAI keeps a part of the window for the reply, and refuses input there."""
    return window - _GPT_REPLY if window >= 400_000 and re.search(r"gpt-[5-9]", model_name) else window
