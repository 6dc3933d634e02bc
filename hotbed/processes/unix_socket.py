"""Reaching a Unix socket whose path is longer than the OS allows."""

import os
from collections.abc import Callable

_PATH_LIMIT = 100  # sun_path holds 104 bytes on macOS and 108 on Linux


def at_short_path(path: str, use: Callable[[str], None]) -> None:
    """Call `use` (a bind or a connect) with `path`, or with a short-lived short name for it."""
    if len(os.fsencode(path)) <= _PATH_LIMIT:
        use(path)
        return
    import tempfile

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.symlink(os.path.dirname(path), os.path.join(folder, "home"))
        use(os.path.join(folder, "home", os.path.basename(path)))
