"""What a ceiling takes from a profile, besides its settings."""

from msgspec.structs import replace

from hotbed.errors import HotbedError
from hotbed.policy.ceiling import checked, require_workspace
from hotbed.settings.ceiling import Ceiling
from hotbed.settings.profile import Hook
from supervisor.mcp.config import Configured


def require_usable(ceiling: Ceiling, workspace: str) -> None:
    """Raises HotbedError."""
    if checked(ceiling) != ceiling:
        raise HotbedError("forbidden", "A folder of the ceiling is not a real path: it goes through a link.")
    require_workspace(ceiling, workspace)


def hooks_under(ceiling: Ceiling | None, hooks: tuple[Hook, ...]) -> tuple[Hook, ...]:
    """A hook often runs the workspace's files, which the turn can write."""
    return tuple(replace(hook, sandbox=True) for hook in hooks) if ceiling else hooks


def servers_under(ceiling: Ceiling | None, configured: Configured) -> Configured:
    """A server runs with the user's own rights, so a turn gets only those that its ceiling names."""
    if ceiling is None:
        return configured
    return replace(
        configured,
        sources=[source for source in configured.sources if source.rules.name in ceiling.mcp_servers],
        unusable=[entry for entry in configured.unusable if entry.name in ceiling.mcp_servers],
    )
