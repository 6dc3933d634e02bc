"""The folders that a turn's permissions speak of, for the file tools and the sandbox alike."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from hotbed.policy.ceiling import confined, own_caches
from hotbed.policy.git_folder import git_folder
from hotbed.policy.protected_files import protected_files
from hotbed.policy.secret_files import secret_files, user_homes
from hotbed.policy.temp_folders import temp_folders
from hotbed.sandbox import protected
from hotbed.sandbox.paths import Resolver, is_redirectable, is_within, is_within_any
from hotbed.sandbox.rules import Access, PathRules
from hotbed.sandbox.spec import SandboxSpec, rules_for
from hotbed.settings.ceiling import Ceiling


class Folders:
    """The attributes are as given. The methods take real paths.

    Roots are resolved once, so that a job cannot widen one by replacing it with a symlink. What depends on
    the environment is worked out at the first tool call, when the turn has brought its own.
    """

    def __init__(
        self,
        workspace: str,
        *,
        writable_roots: Iterable[str],
        readable_roots: Iterable[str],
        hidden: Iterable[str],
        spill: str,
        caches: str,
        readable: Iterable[str],
        env: Callable[[], Mapping[str, str]],
        ceiling: Ceiling | None = None,
    ) -> None:
        self._ceiling, caches = ceiling, own_caches(ceiling, caches) if ceiling else caches
        self.workspace, self.spill, self.caches = workspace, spill, caches
        self.writable = (workspace, *(os.path.join(workspace, os.path.expanduser(r)) for r in writable_roots))
        self.hidden = tuple(hidden)  # Hotbed's own
        self.readable = (spill, caches, *readable)  # even inside a hidden folder
        resolver = Resolver()
        self.real_workspace, self.real_spill = resolver.real(workspace), resolver.real(spill)
        self._env = env
        self._writable = (self.real_workspace, *self._real_roots(self.writable[1:], resolver))
        self._readable = tuple(map(resolver.real, self.readable))
        self._hidden = {_folded(resolver.real(folder)) for folder in self.hidden}
        self._exempt = [f for f in self._readable if self.is_hidden(f) and _folded(f) not in self._hidden]
        readable_roots = self._real_roots(readable_roots, resolver)
        self._readable_roots = [root for root in readable_roots if not self.is_hidden(root)]

    def resolve(self, given: str) -> str:
        """The real path. Raises ValueError or OSError."""
        return os.path.realpath(os.path.join(self.real_workspace, os.path.expanduser(given)))

    def relative(self, path: str) -> str:
        """From the workspace, if it is in there."""
        return path.removeprefix(self.real_workspace + "/")

    def is_writable(self, path: str) -> bool:
        """Leaving aside whether it is protected."""
        return is_within_any(path, self._writable) or self._rules.is_writable(path)

    def is_readable(self, path: str) -> bool:
        """Whether the user, or Hotbed, has named it for the agent's use."""
        return is_within_any(path, (*self._readable, *self._readable_roots)) or self.is_writable(path)

    def is_hidden(self, path: str) -> bool:
        return is_within_any(_folded(path), self._hidden)

    def is_exempt(self, path: str) -> bool:
        """Whether it is in a readable folder inside a hidden one."""
        return is_within_any(path, self._exempt)

    def is_secret(self, path: str) -> bool:
        return self._folded_rules.access(_folded(path)) is Access.NONE and not self.is_hidden(path)

    def is_protected(self, path: str) -> bool:
        """For a writable path. All of .git counts, since only commands have what they write there checked."""
        root = max((r for r in (*self._writable, self._rules.root(path)) if is_within(path, r)), key=len)
        closed = self._folded_rules.root(_folded(path))
        if len(closed) >= len(_folded(root)) and not self._folded_rules.is_writable(closed):
            return True
        names = protected.names_below(root, path)
        return ".git" in names or protected.is_protected(root, path) or protected.makes_repository(path)

    @cached_property
    def spec(self) -> SandboxSpec:
        """What commands may do in a mode that lets them write."""
        env, git = self._env(), git_folder(self.real_workspace)
        resolver = Resolver()
        stores = {path: resolver.real(path) for path in secret_files(env)}
        # A history file that is a link to /dev/null, say, is no store.
        stores = {path: real for path, real in stores.items() if not real.startswith("/dev/")}
        given = {*self._writable, *(r for r in stores.values() if is_within_any(r, self._readable_roots))}
        # A home is not temporary, wherever it lies.
        homes = [h for h in user_homes(env) if not is_within_any(os.path.realpath(h), self._writable)]
        spec = SandboxSpec(
            workspace=self.workspace,
            writable=(*self.writable, *([git] if git else [])),
            temp=tuple(temp_folders(env)),
            unprotected=(self.caches,),
            protected=(
                *homes,
                *(path for path, real in stores.items() if real in given),
                *protected_files(self.real_workspace, git, env),
            ),
            hidden=(*self.hidden, *(path for path, real in stores.items() if real not in given)),
            readable=(*self.readable, *self._readable_roots),
            created=(*self.hidden, self.spill, self.caches),
        )
        return confined(self._ceiling, spec) if self._ceiling else spec

    def _real_roots(self, roots: Iterable[str], resolver: Resolver) -> list[str]:
        """Without those that lead through a link that a command could have made."""
        writable = [resolver.real(folder) for folder in self.writable]
        given = (os.path.join(self.real_workspace, os.path.expanduser(root)) for root in roots)
        return [os.path.realpath(root) for root in given if not is_redirectable(root, writable)]

    @cached_property
    def _rules(self) -> PathRules:
        return rules_for(self.spec)

    @cached_property
    def _folded_rules(self) -> PathRules:
        """Where two names fold to one, the stricter rule counts."""
        entries = sorted(self._rules.entries.items(), key=lambda entry: entry[1], reverse=True)
        return PathRules({_folded(path): access for path, access in entries})


def _folded(path: str) -> str:
    """For rules that forbid: macOS takes every case and composition of a name for the same file."""
    return unicodedata.normalize("NFD", path).casefold()
