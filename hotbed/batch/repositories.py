"""Fetches a repository's ref once, for all the tasks that name it."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hotbed.batch.git import git, git_as_user
from hotbed.batch.removal import remove_tree
from hotbed.batch.tasks import is_url
from hotbed.errors import HotbedError

BRANCH = "task"
_MOST_UNUSED = 16
_FETCHED = "refs/hotbed/base"
_SHA256_DIGITS = 64


class Fetched(NamedTuple):
    git_folder: Path  # with the history up to the commit, and nothing later
    commit: str


@dataclass
class _Entry:
    folder: Path
    fetched: Fetched | None = None
    users: int = 0
    fetching: asyncio.Lock = field(default_factory=asyncio.Lock)


class Repositories:
    def __init__(self, folder: Path) -> None:
        self._folders = (folder / str(number) for number in itertools.count())
        self._entries: dict[tuple[str, str, str], _Entry] = {}  # least recently used first

    @contextlib.asynccontextmanager
    async def fetched(self, batch: str, repo: str, ref: str) -> AsyncIterator[Fetched]:
        """Another `batch` fetches afresh, since a branch moves. Raises HotbedError."""
        key = batch, repo, ref
        entry = self._entries.pop(key) if key in self._entries else _Entry(next(self._folders))
        self._entries[key] = entry
        entry.users += 1
        try:
            async with entry.fetching:
                entry.fetched = entry.fetched or await _fetch(repo, ref, entry.folder)
            yield entry.fetched
        finally:
            entry.users -= 1
            unused = [key for key, each in self._entries.items() if not each.users]
            if len(unused) > _MOST_UNUSED:
                await asyncio.to_thread(remove_tree, self._entries.pop(unused[0]).folder)


async def _fetch(repo: str, ref: str, folder: Path) -> Fetched:
    wanted = ref if is_url(repo) or os.path.isfile(repo) else await _commit_in(repo, ref)
    await asyncio.to_thread(remove_tree, folder)  # what a fetch that failed has left
    is_sha256 = wanted != ref and len(wanted) == _SHA256_DIGITS
    hashing = f"--object-format={'sha256' if is_sha256 else 'sha1'}"
    await git("init", "--quiet", "--template=", f"--initial-branch={BRANCH}", hashing, folder)
    own = f"--git-dir={folder / '.git'}"
    await git_as_user(
        *(own, "-c", "fetch.unpackLimit=1", "fetch", "--quiet", "--update-shallow", "--no-write-fetch-head"),
        *("--no-auto-gc", "--no-recurse-submodules", "--", repo, f"{wanted}:{_FETCHED}"),
    )
    commit = await git(own, "rev-parse", "--verify", f"{_FETCHED}^{{commit}}")
    await git(own, "-c", "core.logAllRefUpdates=false", "update-ref", f"refs/heads/{BRANCH}", commit)
    await git(own, "pack-refs", "--all")  # fewer files for each task to copy
    return Fetched(folder / ".git", commit)


async def _commit_in(repo: str, ref: str) -> str:
    """A fetch takes neither a short hash nor the likes of `HEAD~1`."""
    if not os.path.isdir(repo):
        raise HotbedError("git_failed", f"The repository {repo} does not exist.")
    try:
        return await git_as_user("-C", repo, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except HotbedError as error:
        raise HotbedError("git_failed", f"Cannot find {ref} in {repo}: {error.message}") from None
