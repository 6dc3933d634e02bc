"""Works out what sandboxed commands may read and write, whichever mechanism enforces it."""

import contextlib
import enum
import os
import sys
from collections.abc import Iterable, Mapping

from harness_host.tools.base import ToolContext
from harness_host.tools.output import spill_folder
from harness_host.tools.shell.sandbox.caches import package_caches
from harness_host.tools.shell.sandbox.paths import is_redirectable, is_within, parents
from harness_host.tools.shell.sandbox.repository import git_folder

SHARED_TEMP = ("/tmp", "/var/tmp", "/dev/shm")
_DARWIN_USER_FOLDERS = (65537, 65538)  # _CS_DARWIN_USER_TEMP_DIR and _CS_DARWIN_USER_CACHE_DIR


class NoSandbox(Exception):
    """Nothing on this machine can enforce the policy. The message says why."""


class Access(enum.Enum):
    NONE = enum.auto()
    READ = enum.auto()
    WRITE = enum.auto()


class Policy:
    """Real paths and the access beneath each. The deepest entry wins, and the rest is read-only."""

    def __init__(self, entries: Mapping[str, Access]) -> None:
        self.entries = dict(entries)

    def access(self, path: str) -> Access:
        return next((self.entries[p] for p in (path, *parents(path)) if p in self.entries), Access.READ)

    def grant(self, path: str, access: Access) -> None:
        if self.access(path) is not access:
            self.entries[path] = access

    def hidden(self) -> list[str]:
        return [path for path, access in self.entries.items() if access is Access.NONE]

    def pinned(self) -> set[str]:
        """Writable folders above hidden ones. Renaming one would carry its secrets out of hiding."""
        return {p for path in self.hidden() for p in parents(path) if self.access(p) is Access.WRITE}

    def layers(self) -> list[tuple[str, Access]]:
        """Outermost first. The pinned folders are among them, because a mount point cannot be renamed."""
        return sorted((dict.fromkeys(self.pinned(), Access.WRITE) | self.entries).items())


def policy_for(context: ToolContext) -> Policy:
    """Also creates the folders that it names, since only what exists can be granted or hidden."""
    roots = [] if context.settings.permission_mode == "read-only" else _writable_roots(context)
    real_roots = {os.path.realpath(root) for root in roots}
    workspace, own = str(context.workspace), (context.home.state, context.home.config)
    for path in (workspace, *own):
        if is_redirectable(path, real_roots):
            raise NoSandbox(f"{path} goes through a symbolic link that commands could replace")
    for folder in (*own, spill_folder(context)):
        os.makedirs(folder, 0o700, exist_ok=True)
    policy = Policy({os.path.realpath(folder): Access.NONE for folder in own})
    if (workspace := os.path.realpath(workspace)) in policy.entries:
        raise NoSandbox("the workspace is Hotbed's own folder")
    for root in _resolved(roots, real_roots):
        if policy.access(root) is Access.READ:
            policy.grant(root, Access.WRITE)
    if policy.access(workspace) is Access.NONE:
        policy.grant(workspace, Access.WRITE if roots else Access.READ)
    for folder in _resolved(map(str, (spill_folder(context), *context.readable)), real_roots):
        if policy.access(folder) is Access.NONE and folder not in policy.entries and os.path.isdir(folder):
            policy.grant(folder, Access.READ)
    return policy


def _resolved(paths: Iterable[str], writable: set[str]) -> list[str]:
    """Outermost first, without those that an earlier command could have pointed elsewhere."""
    kept = (path for path in paths if os.path.exists(path) and not is_redirectable(path, writable))
    return sorted(set(map(os.path.realpath, kept)))


def _writable_roots(context: ToolContext) -> list[str]:
    workspace = str(context.workspace)
    user_home = context.env.get("HOME") or os.path.expanduser("~")
    chosen = [os.path.join(workspace, os.path.expanduser(root)) for root in context.settings.writable_roots]
    implied = [*_temp_folders(context.env), *package_caches(context.env, user_home)]
    git = git_folder(os.path.realpath(workspace))
    # A variable such as TMPDIR=~ must not open up the user's config files.
    safe = [root for root in implied if not is_within(os.path.realpath(user_home), os.path.realpath(root))]
    return [workspace, *chosen, *safe, *SHARED_TEMP, *([git] if git else [])]


def _temp_folders(env: Mapping[str, str]) -> list[str]:
    folders = [env.get("TMPDIR", "")]
    if sys.platform == "darwin":
        with contextlib.suppress(OSError):
            folders += [os.confstr(name) or "" for name in _DARWIN_USER_FOLDERS]
    return [folder for folder in folders if os.path.isabs(folder)]
