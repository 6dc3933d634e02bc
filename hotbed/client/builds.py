"""Tells a client's user when the daemon is another build. The daemon names its own in each JSON reply."""

import functools
import warnings

from hotbed.processes.programs import build_id


class OtherBuildWarning(RuntimeWarning):
    pass


def check_header(lines: bytes) -> None:
    """Takes one line of a reply's head, or all of them."""
    if build := lines.lower().partition(b"hotbed-build:")[2].partition(b"\r")[0].strip():
        check_build(build.decode(errors="replace"))


@functools.cache  # once is enough
def check_build(build: str) -> None:
    if build != build_id().lower():
        message = (
            f"The daemon is version {build!r}, and this client is {build_id()!r}. "
            "After an upgrade in place, run `hotbed restart`. Otherwise `hotbed service install` moves a service "
            "to this version, and `hotbed stop` ends any other daemon."
        )
        warnings.warn(message, OtherBuildWarning, stacklevel=1)
