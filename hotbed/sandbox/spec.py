"""What a sandbox is asked to enforce, as plain data that can go to another process."""

import os
from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from hotbed.protocol.network import NetworkSpec
from hotbed.sandbox.paths import Resolver, is_redirectable
from hotbed.sandbox.rules import Access, PathRules


class NoSandbox(Exception):
    """Nothing on this machine can enforce the spec. The message says why."""


class SandboxSpec(Struct, frozen=True):
    """Paths are absolute. Their symlinks are resolved when the sandbox opens. What is not named is read-only."""

    workspace: str  # never hidden, even inside a hidden folder
    writable: tuple[str, ...] = ()  # except for the names that `protected.py` lists
    temp: tuple[str, ...] = ()  # writable too; with none, processes get a temp folder of their own
    unprotected: tuple[str, ...] = ()  # wholly writable, whatever else is said of them
    protected: tuple[str, ...] = ()  # read-only inside a writable folder, even if they do not exist yet
    hidden: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()  # although they are inside a hidden folder
    created: tuple[str, ...] = ()  # made if missing, since only what exists can be mounted
    env: tuple[tuple[str, str], ...] = ()  # further variables for every process
    network: NetworkSpec | None = None  # with none, processes reach only their own listeners
    read_only: tuple[str, ...] = ()  # even inside an unprotected folder
    closed: tuple[str, ...] = ()  # hidden, but for the writable and readable folders inside
    shared: tuple[str, ...] = ()  # other sandboxes write there, so no link there is followed

    @property
    def is_read_only(self) -> bool:
        return not self.writable


def prepare_folders(spec: SandboxSpec) -> None:
    """Raises NoSandbox or OSError."""
    roots = _roots(spec)
    for path in (spec.workspace, *spec.created):
        if is_redirectable(path, roots):
            raise NoSandbox(f"{path} goes through a symbolic link that commands could replace")
    if os.path.realpath(spec.workspace) in map(os.path.realpath, spec.created):
        raise NoSandbox("the workspace is Hotbed's own folder")
    for folder in spec.created:
        os.makedirs(folder, 0o700, exist_ok=True)


def rules_for(spec: SandboxSpec) -> PathRules:
    roots, workspace = _roots(spec), os.path.realpath(spec.workspace)
    resolver = Resolver()
    rules = PathRules(dict.fromkeys(map(resolver.real, spec.hidden), Access.NONE))
    closed = set(spec.closed) - rules.entries.keys()
    rules.entries |= dict.fromkeys(closed, Access.NONE)
    for paths, access in ((spec.temp, Access.TEMP), (spec.writable, Access.WRITE)):
        for root in filter(os.path.exists, _resolved(paths, roots)):
            # A root inside another would be a mount of its own, across which nothing can be renamed.
            if rules.access(root) not in (Access.NONE, access) or rules.root(root) in closed:
                rules.entries[root] = access
    if rules.access(workspace) is Access.NONE:
        rules.entries[workspace] = Access.WRITE if spec.writable else Access.READ
    for path in _with_links(resolver, spec.protected, spec.hidden):
        if rules.is_writable(path) and path not in rules.entries:
            rules.entries[path] = Access.READ
    for path in filter(os.path.exists, _resolved(spec.readable, roots)):
        if rules.access(path) is Access.NONE and path not in rules.entries:
            rules.entries[path] = Access.READ
    rules.entries |= dict.fromkeys(_resolved(spec.unprotected, roots), Access.UNPROTECTED)
    rules.entries |= dict.fromkeys(
        filter(rules.is_writable, _with_links(resolver, spec.read_only, ())), Access.READ
    )
    return rules


def _roots(spec: SandboxSpec) -> set[str]:
    return {os.path.realpath(root) for root in (*spec.writable, *spec.temp, *spec.unprotected, *spec.shared)}


def _with_links(resolver: Resolver, protected: Iterable[str], hidden: Iterable[str]) -> Iterator[str]:
    """Replacing a link would replace what it leads to."""
    yield from map(resolver.real, protected)
    for path in (*protected, *hidden):
        yield from resolver.links(path)


def _resolved(paths: Iterable[str], writable: Collection[str]) -> list[str]:
    """Outermost first, without those that an earlier command could have pointed elsewhere."""
    return sorted({os.path.realpath(path) for path in paths if not is_redirectable(path, writable)})
