"""What a wire format provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import msgspec

from harness_host.model.draft import ReplyDraft
from harness_host.model.thinking import ThinkingRequest
from harness_host.model.types import ToolDefinition
from hotbed.content.text import dump_foreign_json, load_foreign_json
from hotbed.protocol.records import Content, Image, ReplyContent, Thinking, ToolResult
from hotbed.settings.declared import ThinkingLevel
from hotbed.settings.profile import Endpoint

Json = dict[str, Any]


class ReportedError(Exception):
    """The server sent an error where output was due."""

    def __init__(self, event: Json) -> None:
        self.event = event


class Decoder(ABC):
    def __init__(self, draft: ReplyDraft) -> None:
        self._draft = draft

    @abstractmethod
    def feed(self, event: Json) -> None:
        """Raises ReportedError, or whatever an event of the wrong shape causes."""

    def finish(self) -> None:  # noqa: B027
        """No more events will come."""


class WireFormat(ABC):
    """The steps that it is given are portable already: nothing in them is empty or malformed."""

    path: ClassVar[str]
    decoder: ClassVar[type[Decoder]]
    sample: ClassVar[tuple[str, ...]]  # the events of a short reply, for the warm-up
    no_tools: ClassVar[str | Json] = "none"  # as `tool_choice`
    keeps_own_ids: ClassVar[bool] = False  # the model wants its call ids back, however it spelled them
    kept_in: ClassVar[Literal["", "thread", "websocket"]] = ""  # where a server can keep a conversation
    optional_fields: ClassVar[tuple[str, ...]] = ()  # a request can do without them, if they are refused

    def __init__(self, endpoint: Endpoint, thinking: ThinkingLevel, cache_key: str) -> None:
        self.endpoint = endpoint
        self.thinking = ThinkingRequest(endpoint, thinking)
        self.cache_key = cache_key[:64]
        self.continuing = False  # requests ask the server to keep the conversation
        self.refused_fields: set[str] = set()
        self.output_format: Json = {}  # from `format_for`

    @property
    def request_path(self) -> str:
        return self.path

    @property
    def binds_thinking(self) -> bool:
        """Whether replayed thinking is valid only after the very messages that led to it."""
        return "claude" in self.endpoint.model

    def headers(self) -> dict[str, str]:
        return self.endpoint.key_headers() | self._session_header()

    def all_options(self) -> Json:
        """With the provider's `extra_body`, which wins."""
        extra: Json = load_foreign_json(self.endpoint.extra_body) if self.endpoint.extra_body else {}
        own = {name: value for name, value in self.options().items() if name not in self.refused_fields}
        options = own | extra
        for name, fields in self.output_format.items():  # such as `output_config`, which has the effort too
            options[name] = options.get(name, {}) | fields if isinstance(options.get(name), dict) else fields
        return options

    def marked_ending(self) -> tuple[bytes, bytes] | None:
        """How the last message ends, and what replaces that to put Claude's cache marker there."""
        return None

    def format_for(self, schema: Json) -> Json:
        """The options that hold an answer to that JSON Schema. Empty if this API has no way to."""
        return {}

    def continuing_from(self, reply_id: str, preamble: Json) -> Json:
        """What replaces `preamble` in a request that holds only the messages after that reply."""
        raise NotImplementedError(self.path)

    @abstractmethod
    def options(self) -> Json:
        """The fields that are not part of the conversation."""

    @abstractmethod
    def preamble(self, system: str, tools: Sequence[ToolDefinition]) -> Json:
        """The fields that are, ending with the array that messages are appended to."""

    @abstractmethod
    def user(self, content: Content) -> list[Json]: ...

    @abstractmethod
    def reply(self, content: ReplyContent) -> list[Json]: ...

    @abstractmethod
    def results(self, results: Sequence[ToolResult]) -> list[Json]: ...

    def _served_by(self, provider: str, domain: str = "") -> bool:
        return self.endpoint.provider == provider or (domain or f"{provider}.") in self.endpoint.base_url

    def _session_header(self) -> dict[str, str]:
        """The provider then sends a session's requests to where their cache is."""
        name = "x-session-id" if self._served_by("openrouter") else self.endpoint.dialect.session_header
        return present(**{name: self.cache_key}) if name else {}

    def _marked_for_gateway(self) -> tuple[bytes, bytes] | None:
        """Gateways to Claude such as LiteLLM take the marker on a message of OpenAI's. OpenRouter does not."""
        is_wanted = "claude" in self.endpoint.model and not self._served_by("openrouter")
        return self._marked(b"}") if is_wanted and "cache_control" not in self.refused_fields else None

    def _marked(self, ending: bytes) -> tuple[bytes, bytes]:
        return ending, b",%b%b" % (msgspec.json.encode(self._claude_cache_marker())[1:-1], ending)

    def _claude_cache_marker(self) -> Json:
        lifetime = {"ttl": "1h"} if self.endpoint.cache_ttl == "1h" else {}
        return {"cache_control": {"type": "ephemeral", **lifetime}}

    def _openai_cache_lifetime(self) -> Json:
        match self.endpoint.cache_ttl:
            case "12h":
                return {"prompt_cache_options": {"ttl": "12h"}}
            case "24h":
                return {"prompt_cache_retention": "24h"}
        return {}


def present(**fields: Any) -> Json:
    """Those of `fields` that are not empty."""
    return {name: value for name, value in fields.items() if value}


def function_of(tool: ToolDefinition, schema_field: str = "parameters") -> Json:
    return {**present(name=tool.name, description=tool.description), schema_field: _object_schema(tool)}


def _object_schema(tool: ToolDefinition) -> Json:
    return {"type": "object", "properties": {}} | tool.parameters


def answered(content: ReplyContent) -> ReplyContent:
    """`content` without thinking that was cut off before it led to anything, which servers refuse."""
    while isinstance(content[-1], Thinking):
        content = content[:-1]
    return content


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def storable(replay: Json) -> Json:
    """`replay` with well-formed strings, as the session log needs."""
    scrubbed: Json = load_foreign_json(dump_foreign_json(replay))
    return scrubbed


def string(fields: Json, name: str) -> str:
    """A text field that a server may leave out or set to null."""
    value = fields.get(name) or ""
    if not isinstance(value, str):
        raise TypeError(name)
    return value


def id_in(reply: Json) -> str:
    """Empty unless it is fit to be stored and sent back."""
    value = reply.get("id")
    return value if isinstance(value, str) and re.fullmatch(r"[!-~]{1,1024}", value) else ""


def count(fields: Json | None, name: str) -> int:
    return count_if_given(fields, name) or 0


def count_if_given(fields: Json | None, name: str) -> int | None:
    value = fields.get(name) if fields else None
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**53 else None
