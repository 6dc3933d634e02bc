"""What Hotbed reads of ACP version 1. Other fields and other kinds of update are ignored."""

from typing import Annotated, Any

from msgspec import Meta, field

from harness_host.acp.json_rpc import RpcMessage

VERSION = 1
Dollars = Annotated[float, Meta(ge=0, le=1e9)]


class OfferedCapabilities(RpcMessage):
    load_session: bool | None = None
    prompt_capabilities: dict[str, Any] | None = None
    session_capabilities: dict[str, Any] | None = None


class Initialized(RpcMessage):
    protocol_version: int
    agent_capabilities: OfferedCapabilities | None = None


class Opened(RpcMessage):
    session_id: str
    meta: Any = field(default=None, name="_meta")


class ReportedTokens(RpcMessage):
    total_tokens: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    thought_tokens: int | None = None
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None


class Stopped(RpcMessage):
    stop_reason: str
    usage: ReportedTokens | None = None  # from a draft of the protocol, which agents still follow


class TokensUsed(RpcMessage):
    usage: ReportedTokens


class Cost(RpcMessage):
    amount: Dollars
    currency: str


class ContextSize(RpcMessage):
    used: int
    size: int
    cost: Cost | None = None  # of the whole session


class PlanEntry(RpcMessage):
    content: str
    status: str


class AgentNotice(RpcMessage):
    severity: str
    title: str
    description: str | None = None


class ContentBlock(RpcMessage):
    type: str
    text: str = ""
    uri: str | None = None

    def shown(self) -> str:
        return self.text if self.type == "text" else f"[{self.uri or self.type}]"


class Chunk(RpcMessage):
    content: ContentBlock


class CallContent(RpcMessage):
    type: str
    content: ContentBlock | None = None
    path: str = ""  # of a diff


class Location(RpcMessage):
    path: str


class CallUpdate(RpcMessage):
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


class UpdateParams(RpcMessage):
    session_id: str
    update: dict[str, Any]


class Option(RpcMessage):
    option_id: str
    kind: str


class PermissionParams(RpcMessage):
    tool_call: CallUpdate
    options: list[Option]
