"""A server's prompts and resources, read page by page up to a limit."""

from collections.abc import Awaitable, Callable
from typing import Any

from mcp import Client
from mcp.shared.exceptions import MCPError
from mcp_types import METHOD_NOT_FOUND

from hotbed.protocol.tool_spec import PromptArgument, PromptSpec, ResourceSpec
from sidecar_mcp.definitions import PAGES_LIMIT

_PROMPTS_LIMIT = 1_000
_RESOURCES_LIMIT = 10_000
_DESCRIPTION_CHARACTERS = 300


async def list_prompts(client: Client) -> tuple[PromptSpec, ...]:
    if client.server_capabilities.prompts is None:
        return ()
    prompts = await _every(client.list_prompts, "prompts", _PROMPTS_LIMIT)
    return tuple(
        PromptSpec(
            prompt.name,
            _described(prompt),
            tuple(PromptArgument(each.name, bool(each.required)) for each in prompt.arguments or ()),
        )
        for prompt in sorted(prompts, key=lambda prompt: prompt.name)
    )


async def list_resources(client: Client) -> tuple[ResourceSpec, ...]:
    if client.server_capabilities.resources is None:
        return ()
    templates = await _every(client.list_resource_templates, "resource_templates", _RESOURCES_LIMIT)
    resources = await _every(client.list_resources, "resources", _RESOURCES_LIMIT)
    return (
        *(ResourceSpec(each.uri_template, each.name, _described(each), template=True) for each in templates),
        *(ResourceSpec(str(each.uri), each.name, _described(each)) for each in resources),
    )


async def _every(method: Callable[..., Awaitable[Any]], field: str, limit: int) -> list[Any]:
    items: list[Any] = []
    cursor = None
    try:
        for _ in range(PAGES_LIMIT):
            page = await method(cursor=cursor)
            items += getattr(page, field)
            if not (cursor := page.next_cursor) or len(items) >= limit:
                break
    except MCPError as error:
        if error.code != METHOD_NOT_FOUND:  # many servers have resources and no templates
            raise
    return items[:limit]


def _described(item: Any) -> str:
    return " ".join((item.description or item.title or "").split())[:_DESCRIPTION_CHARACTERS]
