"""Starting Hotbed's own programs, and making sure that they are all one build."""

import functools
import os
import sys
import zlib

import hotbed

_PACKAGE = os.path.dirname(hotbed.__file__)


def command(module: str, *arguments: object) -> list[str]:
    # -P keeps the current folder off sys.path: a workspace may have its own `cache.py`.
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


@functools.cache
def build_id() -> str:
    """Changes with every install, and in a checkout with the types that processes exchange."""
    stamps = sorted(
        (entry.name, entry.stat().st_mtime_ns)
        for entry in os.scandir(os.path.join(_PACKAGE, "protocol"))
        if entry.name.endswith(".py")
    )
    return f"{hotbed.__version__}+{zlib.crc32(repr(stamps).encode()):08x}"
