"""What Hotbed reads of ACP version 1. Other fields and other kinds of update are ignored."""

from typing import Annotated, Any

from msgspec import Meta, field

from harness_host.acp.json_rpc import Message

VERSION = 1
Dollars = Annotated[float, Meta(ge=0, le=1e9)]


class Capabilities(Message):
    load_session: bool | None = None
    prompt_capabilities: dict[str, Any] | None = None
    session_capabilities: dict[str, Any] | None = None


class Initialized(Message):
    protocol_version: int
    agent_capabilities: Capabilities | None = None


class Opened(Message):
    session_id: str
    meta: Any = field(default=None, name="_meta")


class Tokens(Message):
    total_tokens: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    thought_tokens: int | None = None
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None


class Stopped(Message):
    stop_reason: str
    usage: Tokens | None = None  # from a draft of the protocol, which agents still follow


class TokensUsed(Message):
    usage: Tokens


class Cost(Message):
    amount: Dollars
    currency: str


class ContextSize(Message):
    used: int
    size: int
    cost: Cost | None = None  # of the whole session


class PlanEntry(Message):
    content: str
    status: str


class Notice(Message):
    severity: str
    title: str
    description: str | None = None


class ContentBlock(Message):
    type: str
    text: str = ""
    uri: str | None = None

    def shown(self) -> str:
        return self.text if self.type == "text" else f"[{self.uri or self.type}]"


class Chunk(Message):
    content: ContentBlock


class CallContent(Message):
    type: str
    content: ContentBlock | None = None
    path: str = ""  # of a diff


class Location(Message):
    path: str


class CallUpdate(Message):
    """None leaves a field as it was."""

    tool_call_id: str
    title: str | None = None
    name: str | None = None
    kind: str | None = None
    status: str | None = None
    content: list[CallContent] | None = None
    locations: list[Location] | None = None
    raw_input: Any = None
    raw_output: Any = None
    meta: Any = field(default=None, name="_meta")


class UpdateParams(Message):
    session_id: str
    update: dict[str, Any]


class Option(Message):
    option_id: str
    kind: str


class PermissionParams(Message):
    tool_call: CallUpdate
    options: list[Option]
