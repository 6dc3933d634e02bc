"""The most that a turn may do. `hotbed/policy/ceiling.py` says what that means."""

from msgspec import Struct

from hotbed.settings.declared import PermissionMode


class Ceiling(Struct, frozen=True, forbid_unknown_fields=True):
    """No setting, rule or approval takes a turn past it. Paths are absolute, and free of symbolic links."""

    folders: tuple[str, ...]  # its workspace lies in one of these, and its tools write nowhere else
    mode: PermissionMode = "workspace"
    hosts: tuple[str, ...] = ()  # that can be allowed, in the form of HB_NETWORK_ALLOW
    readable: tuple[str, ...] = ()  # further folders to read, such as those of a toolchain
    mcp_servers: tuple[str, ...] = ()  # the configured ones that it gets, by name
