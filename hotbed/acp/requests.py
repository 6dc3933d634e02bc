"""What Hotbed reads of an editor's requests and replies. Other fields are ignored."""

from typing import Any, Literal

from hotbed.protocol.json_rpc import Message


class Initialize(Message):
    protocol_version: int
    client_capabilities: Any = None


class AboutSession(Message):
    session_id: str


class NamedValue(Message):
    name: str
    value: str


class McpServer(Message):
    name: str
    type: Literal["stdio", "http", "sse"] = "stdio"
    command: str = ""
    args: tuple[str, ...] = ()
    env: tuple[NamedValue, ...] = ()
    url: str = ""
    headers: tuple[NamedValue, ...] = ()


class Resource(Message):
    uri: str
    text: str | None = None
    blob: str = ""


class ContentBlock(Message, tag_field="type"):
    pass


class TextBlock(ContentBlock, tag="text"):
    text: str


class ImageBlock(ContentBlock, tag="image"):
    data: str


class LinkBlock(ContentBlock, tag="resource_link"):
    uri: str


class ResourceBlock(ContentBlock, tag="resource"):
    resource: Resource


class AudioBlock(ContentBlock, tag="audio"):
    pass


class Prompt(AboutSession):
    prompt: list[TextBlock | ImageBlock | LinkBlock | ResourceBlock | AudioBlock]


class Choice(Message):
    config_id: str
    value: str | bool


class SetConfigOption(Choice):
    session_id: str


class SetMode(AboutSession):
    mode_id: str


class SetTitle(AboutSession):
    title: str


class SystemPrompt(Message):
    mode: Literal["append", "override"]
    content: list[TextBlock]


class NewSession(Message, kw_only=True):
    cwd: str
    additional_directories: list[str] | None = None
    mcp_servers: list[McpServer] | None = None
    config_options: list[Choice] | None = None
    system_prompt: SystemPrompt | None = None


class ReopenSession(NewSession, kw_only=True):
    session_id: str


class ShowOptions(Message):
    cwd: str
    session_id: str | None = None


class ListSessions(Message):
    cwd: str | None = None
    cursor: str | None = None


class Outcome(Message):
    outcome: str
    option_id: str = ""


class PermissionReply(Message):
    outcome: Outcome


class FormReply(Message):
    action: str
    content: dict[str, Any] | None = None


class FileText(Message):
    content: str
