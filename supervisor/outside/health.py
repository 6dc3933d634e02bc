"""Each configured server's health, found from inside the daemon. For `hotbed mcp list` and `doctor`."""

import asyncio

import msgspec

from hotbed.errors import HotbedError
from hotbed.protocol.api import Caller
from hotbed.protocol.sidecar import Health
from hotbed.settings.sources import Source
from supervisor.outside.sidecar import Sidecar
from supervisor.turns.services import Services


async def server_health(
    services: Services, workspace: str, caller: Caller, *, wait_s: float = 20, only: str | None = None
) -> list[Health]:
    """Starts each server as that caller's turn would, and lists its tools. `Caller()` is the daemon itself."""
    configured = services.profiles.outside(workspace, caller)
    sources = [source for source in configured.sources if only in (None, source.rules.name)]
    checked = await asyncio.gather(*(_check(services.sidecar, source, wait_s) for source in sources))
    return [*checked, *(entry for entry in configured.unusable if only in (None, entry.name))]


async def _check(sidecar: Sidecar, source: Source, wait_s: float) -> Health:
    health = Health(source.rules.name, "starting", source.address.transport, source.origin, source.workspace)
    try:
        async with asyncio.timeout(wait_s):
            return msgspec.convert((await sidecar.errand("check", source))["server"], Health)
    except TimeoutError:
        health.error = f"it has not listed its tools in {wait_s:g} s, and is still being waited for"
    except HotbedError as error:
        health.state, health.error = "failed", error.message
    return health
