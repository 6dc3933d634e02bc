"""What a ceiling means for a turn's workspace, its settings and its sandbox. `policy.py` holds each call to it."""

import hashlib
import os
import sys
from collections.abc import Iterable

from msgspec.structs import replace

import hotbed
from hotbed.errors import HotbedError
from hotbed.policy.project import project_of
from hotbed.sandbox import protected
from hotbed.sandbox.paths import is_within, is_within_any
from hotbed.sandbox.spec import SandboxSpec
from hotbed.settings.ceiling import Ceiling
from hotbed.settings.declared import TurnSettings, narrowed
from hotbed.settings.harnesses import BUILT_IN
from hotbed.settings.host_patterns import parse_pattern

# What programs need to run. Every other entry of `/` is closed.
_SYSTEM = {
    "bin",
    "sbin",
    "lib",
    "lib32",
    "lib64",
    "libx32",
    "usr",
    "etc",
    "dev",
    "proc",
    "sys",
    "nix",
    "snap",
}
_SYSTEM |= {"System", "Library", "Applications"}
_SYSTEM_PARTS = ("/run/current-system", "/private/etc", "/private/var/db", "/private/var/select")


def checked(ceiling: Ceiling) -> Ceiling:
    """With real paths. Raises HotbedError."""
    if not ceiling.folders:
        raise HotbedError("bad_request", "A ceiling needs at least one folder.")
    if ceiling.mode == "full":
        raise HotbedError("bad_request", "`full` mode has no sandbox, so no ceiling could hold in it.")
    for path in (*ceiling.folders, *ceiling.readable):
        if not os.path.isabs(path) or not os.path.isdir(path):
            raise HotbedError("bad_request", f"{path!r} in the ceiling is not the absolute path of a folder.")
    for entry in ceiling.hosts:
        try:
            parse_pattern(entry)
        except ValueError:
            raise HotbedError("bad_request", f"{entry!r} is not HOST, *.HOST or HOST:PORT.") from None
    folders, readable = (tuple(map(os.path.realpath, paths)) for paths in (ceiling.folders, ceiling.readable))
    return replace(ceiling, folders=folders, readable=readable)


def includes(ceiling: Ceiling, path: str) -> bool:
    return is_within_any(path, ceiling.folders)


def covers(outer: Ceiling, inner: Ceiling | None) -> bool:
    """Whether a turn under `inner` can do nothing that `outer` forbids."""
    return (
        inner is not None
        and narrowed(inner.mode, outer.mode) == inner.mode
        and all(includes(outer, folder) for folder in inner.folders)
        and all(is_within_any(folder, (*outer.folders, *outer.readable)) for folder in inner.readable)
        and set(inner.hosts) <= set(outer.hosts)
        and set(inner.mcp_servers) <= set(outer.mcp_servers)
    )


def require_workspace(ceiling: Ceiling, workspace: str) -> None:
    """It lies in the folders, or in a worktree of a repository there. Raises HotbedError."""
    place = workspace if includes(ceiling, workspace) else project_of(workspace).folder
    root = max((folder for folder in ceiling.folders if is_within(place, folder)), key=len, default=None)
    if root is None or os.path.realpath(workspace) != workspace:
        raise HotbedError("forbidden", f"The workspace is not within {', '.join(ceiling.folders)}.")
    # Names are protected only below a workspace, so one inside `.git` or `.vscode` would lift that.
    names = protected.names_below(root, place) if place != root else ()
    if any(name.startswith(".") for name in names) or (names and protected.is_protected(root, place)):
        raise HotbedError(
            "forbidden", f"{workspace} may hold another program's settings, so it is no workspace."
        )


def own_caches(ceiling: Ceiling, caches: str) -> str:
    """Package caches hold code, so only turns in the same folders share them."""
    return f"{caches}/{hashlib.sha256(repr(sorted(ceiling.folders)).encode()).hexdigest()[:16]}"


def held_to(ceiling: Ceiling, settings: TurnSettings) -> TurnSettings:
    """Whoever set them. Raises HotbedError."""
    if settings.harness != BUILT_IN:
        raise HotbedError(
            "forbidden",
            f"The harness {settings.harness} has keys and tools of its own, which no ceiling holds.",
        )
    return replace(
        settings,
        permission_mode=narrowed(settings.permission_mode, narrowed(ceiling.mode, "workspace")),
        writable_roots=_included(ceiling, settings.writable_roots),
        additional_directories=_included(ceiling, settings.additional_directories),
        editor_id="",
        readable_roots=(),
        pass_env=(),
    )


def confined(ceiling: Ceiling, spec: SandboxSpec) -> SandboxSpec:
    """Commands get a temp folder of their own, and see only the system and the ceiling's folders."""
    # A job's leader is a part of Hotbed that starts inside the sandbox.
    own = (sys.prefix, sys.base_prefix, os.path.dirname(hotbed.__path__[0]))
    opened = (*ceiling.folders, *ceiling.readable, *own, *_SYSTEM_PARTS)
    tops = (f"/{name}" for name in sorted(set(os.listdir("/")) - _SYSTEM))
    return replace(
        spec,
        writable=(spec.workspace, *_included(ceiling, spec.writable)),
        temp=(),
        closed=tuple(top for top in tops if not (os.path.islink(top) or is_within_any(top, opened))),
        readable=(*spec.readable, *opened),
        shared=ceiling.folders,
    )


def _included(ceiling: Ceiling, paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(path for path in paths if includes(ceiling, os.path.realpath(path)))
