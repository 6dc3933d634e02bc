"""An MCP result, resource or prompt as the text and images that a model can be shown."""

import base64
from typing import Any

import msgspec
from mcp_types import (
    BlobResourceContents,
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    GetPromptResult,
    ImageContent,
    ReadResourceResult,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from hotbed.protocol.records import Image, Text
from hotbed.protocol.sidecar import Returned

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def tool_result(result: CallToolResult) -> Returned:
    blocks = [_block(block) for block in result.content]
    if result.structured_content is not None and not _repeats(result.structured_content, result.content):
        blocks.append(Text(msgspec.json.encode(result.structured_content).decode()))
    return Returned(tuple(blocks), bool(result.is_error))


def resource_result(result: ReadResourceResult) -> Returned:
    return Returned(tuple(map(_resource, result.contents)))


def prompt_result(result: GetPromptResult) -> Returned:
    """All of it becomes one message of the user's, so a dialogue is told with its roles."""
    is_dialogue = any(message.role != "user" for message in result.messages)
    blocks: list[Text | Image] = []
    for message in result.messages:
        if is_dialogue:
            blocks.append(Text(f"[{message.role}]"))
        blocks.append(_block(message.content))
    return Returned(tuple(blocks))


def _repeats(structured: Any, content: list[ContentBlock]) -> bool:
    """Whether the content says the same. SDKs wrap a value that is no object in one with a single key."""
    if not content:
        return False
    values = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        values += structured.values()
    texts = [block.text for block in content if isinstance(block, TextContent)]
    if any(value == texts or [value] == texts for value in values):
        return True
    parsed = [_parsed(text) for text in texts]
    if any(value == parsed or value in parsed for value in values):
        return True
    return [block.model_dump(by_alias=True, mode="json", exclude_none=True) for block in content] in values


def _parsed(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def _block(block: ContentBlock) -> Text | Image:
    match block:
        case TextContent():
            return Text(block.text)
        case ImageContent():
            return Image(block.mime_type, block.data)
        case ResourceLink():
            return Text(f"[Link to {block.name}: {block.uri}] {block.description or ''}".strip())
        case EmbeddedResource():
            return _resource(block.resource)
    return Text(f"[Content of type {block.type} is left out.]")


def _resource(resource: TextResourceContents | BlobResourceContents) -> Text | Image:
    if isinstance(resource, TextResourceContents):
        return Text(f"[{resource.uri}]\n{resource.text}")
    if (resource.mime_type or "").startswith(("text/", "application/json")):
        return Text(f"[{resource.uri}]\n{base64.b64decode(resource.blob).decode(errors='replace')}")
    if resource.mime_type in _IMAGE_TYPES:
        return Image(resource.mime_type, resource.blob)
    return Text(f"[{resource.uri} is binary ({resource.mime_type}), and is left out.]")
