"""Each configured server's health, found from inside the daemon. For `hotbed mcp list` and `doctor`."""

import asyncio

import msgspec

from hotbed.errors import HotbedError
from hotbed.protocol.api import Caller
from hotbed.protocol.doctor import Check
from hotbed.protocol.sidecar import Health
from hotbed.settings.sources import Source
from supervisor.mcp.sidecar import Sidecar
from supervisor.state import DaemonState


async def server_health(
    daemon: DaemonState, workspace: str, caller: Caller, *, wait_s: float = 20, only: str | None = None
) -> list[Health]:
    """Starts each server as that caller's turn would, and lists its tools. `Caller()` is the daemon itself."""
    configured = daemon.profiles.workspaces.mcp_sources(workspace, caller)
    sources = [source for source in configured.sources if only in (None, source.rules.name)]
    checked = await asyncio.gather(*(_check(daemon.sidecar, source, wait_s) for source in sources))
    return [*checked, *(entry for entry in configured.unusable if only in (None, entry.name))]


async def check_servers(daemon: DaemonState, workspace: str, caller: Caller) -> list[Check]:
    """For `doctor`, whose check of the config already reports the entries and settings that cannot be used."""
    try:
        servers = await server_health(daemon, workspace, caller)
    except HotbedError:
        return []
    checks = []
    for server in servers:
        if server.state == "ready":
            checks.append(
                Check("mcp", "ok", f"{server.name} has {server.tools} tool{'s' * (server.tools != 1)}.")
            )
        elif server.state not in ("invalid", "disabled"):
            detail = f"{server.name}: {server.error.rstrip('.') or server.state}."
            fix = f"Check its entry in {server.origin}. `hotbed logs` has its output."
            checks.append(Check("mcp", "fail" if server.state == "failed" else "warn", detail, fix))
    return checks


async def _check(sidecar: Sidecar, source: Source, wait_s: float) -> Health:
    health = Health(source.rules.name, "starting", source.address.transport, source.origin, source.workspace)
    try:
        async with asyncio.timeout(wait_s):
            return msgspec.convert((await sidecar.run_task("check", source))["server"], Health)
    except TimeoutError:
        health.error = f"it has not listed its tools in {wait_s:g} s, and is still being waited for"
    except HotbedError as error:
        health.state, health.error = "failed", error.message
    return health
