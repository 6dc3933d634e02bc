"""A turn's settings once resolved: which servers to call, with which credentials, under which rules."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from hotbed.content.redaction import redact
from hotbed.settings.agents import AgentDefinition, CallerTool
from hotbed.settings.ceiling import Ceiling
from hotbed.settings.declared import TurnSettings
from hotbed.settings.harnesses import AcpCommand
from hotbed.settings.sources import McpAccess

Api = Literal["openai", "openai-responses", "anthropic", "ollama"]
CacheTtl = Literal["", "1h", "12h", "24h"]
OLLAMA, SCRIPTED = "ollama", "scripted"  # the providers that are treated unlike the others


class Dialect(Struct, frozen=True, omit_defaults=True):
    """How a provider departs from the API that it offers."""

    key_header: str = ""  # in place of the API's own
    session_header: str = ""  # takes the session's id, by which requests are routed to their cache
    cache_key: bool = False  # chat completions take `prompt_cache_key`
    stream_options: bool = True
    call_ids: str = ""  # the pattern that the ids of other models' tool calls must have
    marks_last_block: bool = False  # Claude's cache marker cannot be at the top level
    raw_predict: bool = False  # the model is named in the path and the API's version in the body
    listing: Literal["models", "gemini", "none"] = "models"
    key_route: str = ""  # where a key is checked, if models are listed to anyone


class Endpoint(Struct, frozen=True, omit_defaults=True):
    """One model on one server."""

    provider: str
    model: str  # the name that the server knows
    api: Api
    base_url: str  # as the vendor's SDK takes it: with /v1 for OpenAI and Ollama, without for Anthropic
    context_window: int
    max_output_tokens: int = 0  # 0 leaves it to the server, where the API allows that
    key: str = ""
    key_name: str = ""  # the variable that holds the key, or would
    headers: tuple[tuple[str, str], ...] = ()  # further headers, which win over the API's own
    compress: Literal["", "gzip", "zstd"] = ""
    proxy: str = ""  # NO_PROXY and loopback are already accounted for
    ca_file: str = ""  # trusted beside the OS store
    ca_dir: str = ""
    num_ctx: int = 0  # the window to ask of Ollama, which reloads the model whenever this changes
    continuation: bool = False  # the server can keep a conversation, so that only what is new is sent
    cache_ttl: CacheTtl = ""
    eager_tool_input: bool = False
    extra_body: str = ""  # a JSON object
    dialect: Dialect = Dialect()
    token_file: str = ""  # holds the key, and is rewritten before that expires
    takes_images: bool = True  # unless its server says otherwise
    can_think: bool = True  # likewise
    self_hosted: bool = False  # the server is known to be llama-server, LM Studio, vLLM or SGLang

    @property
    def takes_schema_beside_tools(self) -> bool:
        """Whether the model can still call tools while its answer is held to a schema."""
        vendors = ("anthropic", "openai", "openai-responses", SCRIPTED)
        return self.provider in vendors and not (self.self_hosted or self.is_ollama)

    @property
    def label(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def is_ollama(self) -> bool:
        return self.provider == OLLAMA or self.api == "ollama"

    def key_headers(self) -> dict[str, str]:
        name = self.dialect.key_header or ("x-api-key" if self.api == "anthropic" else "authorization")
        return {name: f"Bearer {self.key}" if name == "authorization" else self.key} if self.key else {}

    def __repr__(self) -> str:
        return f"Endpoint({self.label})"  # never the key


class Hook(Struct, frozen=True, forbid_unknown_fields=True):
    event: Literal["before_tool", "after_tool", "turn_end"]
    command: str
    tools: tuple[str, ...] = ()  # glob patterns; none means every tool
    background: bool = False
    timeout_s: Annotated[float, Meta(gt=0, le=600)] = 30
    sandbox: bool = True  # a hook often runs workspace files, which the model can edit


class Profile(Struct, frozen=True):
    """Everything but the conversation and the workspace's files that shapes a turn."""

    settings: TurnSettings
    model: Endpoint | None = None  # an ACP agent has its own
    fast_model: Endpoint | None = None
    fallback_model: Endpoint | None = None
    hooks: tuple[Hook, ...] = ()
    trusted: bool = False
    secrets: tuple[str, ...] = ()  # values that must appear in no event or log
    harness: AcpCommand | None = None  # if not the built-in one
    mcp: McpAccess | None = None
    under_ask: bool = False  # it was narrowed from `ask` mode, and must still ask for what that asks for
    asks_user: bool = False  # the agent has the `ask_user` tool
    ceiling: Ceiling | None = None
    agent: AgentDefinition = AgentDefinition()
    parent_agents: tuple[AgentDefinition, ...] = ()  # of a named sub-agent, which has no tool that they lack
    caller_tools: tuple[CallerTool, ...] = ()

    @property
    def model_label(self) -> str:
        return self.model.label if self.model else f"harness/{self.settings.harness}"

    @property
    def scripted(self) -> bool:
        return self.model is not None and self.model.provider == SCRIPTED

    @property
    def offers_mcp(self) -> bool:
        return all(agent.offers_mcp for agent in (self.agent, *self.parent_agents))

    def offers(self, tool: str) -> bool:
        return all(agent.offers(tool) for agent in (self.agent, *self.parent_agents))

    def redact(self, text: str) -> str:
        return redact(text, self.secrets)
