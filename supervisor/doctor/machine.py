"""The checks of the daemon's PATH and its disk. Both block."""

import os
import shutil
import tempfile

from hotbed.protocol.doctor import Check
from hotbed.settings.home import Home

_PROGRAMS = ("git", "node", "npx", "uvx", "python3", "docker")  # what tools and MCP servers most often need
_LOW_BYTES, _TOO_LOW_BYTES = 1 << 30, 64 << 20


def check_path(callers_path: str | None) -> list[Check]:
    found = [name for name in _PROGRAMS if shutil.which(name)]
    missing = [name for name in _PROGRAMS if name not in found and shutil.which(name, path=callers_path)]
    if missing:
        detail = f"The daemon's PATH lacks {', '.join(missing)}, which this shell has."
        fix = "Run `hotbed service install` from this shell, or with no service `hotbed stop`."
        return [Check("path", "warn", detail, fix)]
    if "git" not in found:
        return [Check("path", "warn", "The daemon's PATH has no git.", "Install git.")]
    return [Check("path", "ok", f"The daemon's PATH has {', '.join(found)}.")]


def check_disk(home: Home) -> list[Check]:
    fix = "Free some space (`hotbed sessions rm` removes a session), or set HB_HOME to another disk."
    try:
        free = shutil.disk_usage(home.state).free
        with tempfile.TemporaryFile(dir=home.state, buffering=0) as trial:
            trial.write(b"hotbed")
            os.fsync(trial.fileno())
    except OSError as error:
        detail = f"Cannot write in {home.state}: {error.strerror}."
        return [Check("disk", "fail", detail, f"Check its owner and mode. {fix}")]
    detail = f"{home.state} is writable, with {free / 2**30:.2f} GiB free."
    if free >= _LOW_BYTES:
        return [Check("disk", "ok", detail)]
    return [Check("disk", "warn" if free >= _TOO_LOW_BYTES else "fail", detail, fix)]
