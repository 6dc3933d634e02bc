"""Makes the patch from a commit to a task's checkout, with a git folder that the task could not write.

The files come from the checkout, which is only read. The task's own index settles only what they cannot: which
ignored files are tracked, and which commit each submodule is at.
"""

import contextlib
import filecmp
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import IO, NamedTuple

from hotbed.batch.git import git
from hotbed.errors import HotbedError

_SUBMODULE_MODE = "160000"


class _Listing(NamedTuple):
    submodules: dict[str, str]  # their commits, by path
    repositories: list[str]  # untracked ones that are not ignored


class _Index:
    def __init__(self, file: Path, git_folder: Path, workspace: Path) -> None:
        self.file, self._places = file, (f"--git-dir={git_folder}", f"--work-tree={workspace}")

    async def git(self, *arguments: str, output: IO[bytes] | None = None) -> str:
        return await git(*self._places, *arguments, index=self.file, output=output)

    async def update(self, *options: str, lines: Collection[str]) -> None:
        if not lines:
            return
        with tempfile.TemporaryFile() as given:
            given.writelines(os.fsencode(line) + b"\0" for line in lines)
            given.seek(0)
            await git(*self._places, "update-index", "-z", *options, index=self.file, given=given)

    async def listing(self, *options: str) -> _Listing:
        found = _Listing({}, [])
        for line in await self._list("-t", "--stage", *options):
            tag, rest = line.split(" ", 1)
            if tag == "?" and rest.endswith("/"):
                found.repositories.append(rest)
            elif tag != "?" and rest.startswith(_SUBMODULE_MODE):
                entry, path = rest.split("\t", 1)
                found.submodules[path] = entry.split()[1]
        return found

    async def ignored_files(self) -> set[str]:
        """Those that it tracks all the same."""
        return set(await self._list("--cached", "--ignored"))

    async def _list(self, *options: str) -> list[str]:
        return (await self.git("ls-files", "-z", "--exclude-standard", *options)).split("\0")[:-1]


async def write_patch(git_folder: Path, workspace: Path, commit: str, output: IO[bytes]) -> None:
    """It works on a copy of the index, so a try that was cut short leaves no lock or entry. Raises HotbedError."""
    with tempfile.TemporaryDirectory(dir=git_folder) as folder:
        ours, theirs = (_Index(Path(folder, name), git_folder, workspace) for name in ("ours", "theirs"))
        shutil.copy2(git_folder / "index", ours.file)  # with its time, which git compares the files' to
        listing = await ours.listing("--others")
        submodules = {path: at for path, at in listing.submodules.items() if os.path.isdir(workspace / path)}
        ignored = None
        if _copy_if_changed(workspace / ".git" / "index", theirs.file, ours.file):
            with contextlib.suppress(HotbedError):  # it is damaged, or lies in several files
                staged, ignored = (await theirs.listing()).submodules, await theirs.ignored_files()
                submodules = {path: staged[path] for path in submodules if path in staged}
        if removed := listing.submodules.keys() - submodules.keys():
            await ours.update("--force-remove", "--stdin", lines=removed)
            listing = await ours.listing("--others")
        await _enter(ours, listing.repositories, commit)
        entries = [f"{_SUBMODULE_MODE} {at}\t{path}" for path, at in submodules.items()]
        await ours.update("--index-info", lines=entries)
        # Or `add` would run git in each of them, with a config that the task has written.
        await ours.update("--skip-worktree", "--stdin", lines=submodules)
        await ours.git("add", "--all")
        if ignored is not None:
            tracked = await ours.ignored_files()
            await ours.update("--force-remove", "--stdin", lines=tracked - ignored)
            forced = [path for path in ignored - tracked if _is_file_in(workspace, path)]
            await ours.update("--add", "--replace", "--stdin", lines=forced)
        await ours.git("diff-index", "--cached", "--patch", "--binary", commit, output=output)


def _copy_if_changed(index: Path, target: Path, original: Path) -> bool:
    """A link or a pipe that has taken its place is not read."""
    try:
        if not stat.S_ISREG(index.lstat().st_mode) or index.parent.is_symlink():
            return False
        if filecmp.cmp(index, original, shallow=False):
            return False
        shutil.copyfile(index, target)
    except OSError:
        return False
    return True


async def _enter(index: _Index, repositories: list[str], any_hash: str) -> None:
    """Git leaves out the files of a nested repository, unless the index has an entry in its folder.

    So each gets one for a file that does not exist, which `add` then drops.
    """
    while repositories:
        missing = secrets.token_hex(16)
        await index.update(
            "--index-info", lines=[f"100644 {any_hash}\t{path}{missing}" for path in repositories]
        )
        deeper = (await index.listing("--others")).repositories
        if refused := set(deeper) & set(repositories):
            raise HotbedError("git_failed", f"A patch cannot hold the folder {min(refused)!r}.")
        repositories = deeper


def _is_file_in(workspace: Path, path: str) -> bool:
    """Or a link, but nothing that is reached through one."""
    file = workspace / path
    is_inside = ".." not in file.parts and file.is_relative_to(workspace)
    if not is_inside or os.path.realpath(file.parent) != str(file.parent):
        return False
    return os.path.islink(file) or os.path.isfile(file)
