"""Hotbed's public face: protocol types, settings, the client and the CLI.

Every one of Hotbed's processes imports this package, so the client's names load only when they are used.
`__init__.pyi` declares them for type checkers.
"""

__version__ = "0.2.0.dev0"

_MODULES = {
    "hotbed.client.blocking": ("Client", "Feed", "Session", "Turn"),
    "hotbed.client.client": ("AsyncClient",),
    "hotbed.client.feed": ("AsyncFeed",),
    "hotbed.client.session": ("AsyncSession",),
    "hotbed.client.tools": ("Tool", "ToolError", "ToolRequest", "tool"),
    "hotbed.client.turn": ("AsyncTurn", "Decision", "Event", "PermissionRequest", "Result"),
    "hotbed.errors": ("HotbedError",),
}
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> object:
    import importlib

    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'hotbed' has no attribute {name!r}")
