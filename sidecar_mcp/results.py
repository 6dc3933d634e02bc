"""An MCP result as the text and images that a model can be shown."""

import msgspec
from mcp_types import (
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ImageContent,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from hotbed.protocol.records import Image, Text
from hotbed.protocol.sidecar import Returned


def returned(result: CallToolResult) -> Returned:
    blocks = [_block(block) for block in result.content]
    if result.structured_content is not None and not any(isinstance(b, TextContent) for b in result.content):
        blocks.append(Text(msgspec.json.encode(result.structured_content).decode()))
    return Returned(tuple(blocks), bool(result.is_error))


def _block(block: ContentBlock) -> Text | Image:
    match block:
        case TextContent():
            return Text(block.text)
        case ImageContent():
            return Image(block.mime_type, block.data)
        case ResourceLink():
            return Text(f"[Link to {block.name}: {block.uri}] {block.description or ''}".strip())
        case EmbeddedResource(resource=TextResourceContents() as resource):
            return Text(f"[{resource.uri}]\n{resource.text}")
        case EmbeddedResource():
            return Text(f"[{block.resource.uri} is binary ({block.resource.mime_type}), and is left out.]")
    return Text(f"[Content of type {block.type} is left out.]")
