"""The prompts and resources of a session's MCP servers, for a client's menus."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from hotbed.errors import HotbedError
from hotbed.protocol.sidecar import Task
from hotbed.protocol.tool_spec import PromptSpec, ResourceSpec
from hotbed.settings.sources import Source
from supervisor.mcp.sidecar import Sidecar

_WAIT_S = 10.0
T = TypeVar("T")


async def prompts_of(sidecar: Sidecar, sources: Sequence[Source]) -> list[tuple[str, PromptSpec]]:
    return await _listed(sidecar, sources, "prompts", PromptSpec)


async def resources_of(sidecar: Sidecar, sources: Sequence[Source]) -> list[tuple[str, ResourceSpec]]:
    return await _listed(sidecar, sources, "resources", ResourceSpec)


async def _listed(
    sidecar: Sidecar, sources: Sequence[Source], task: Task, kind: type[T]
) -> list[tuple[str, T]]:
    """Each with its server's name. A server that fails or is slow has none."""

    async def of(source: Source) -> list[tuple[str, T]]:
        with contextlib.suppress(TimeoutError, HotbedError):
            async with asyncio.timeout(_WAIT_S):
                items = (await sidecar.run_task(task, source))[task]
            return [(source.rules.name, msgspec.convert(item, kind)) for item in items]
        return []

    lists = await asyncio.gather(
        *(of(source) for source in sources if source.address.transport != "composio")
    )
    return [item for items in lists for item in items]
