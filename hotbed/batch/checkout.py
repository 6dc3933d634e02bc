"""A task's checkout, and the patch that says what was done to it.

The task gets a copy of the git folder, to use as it likes. The patch is made with the original, which lies in the
state folder, where no tool can reach it. So no hook, filter or config of the task's is ever read.
"""

import asyncio
import contextlib
import os
import shutil
from pathlib import Path

from cache import durable
from hotbed.batch.git import git
from hotbed.batch.patch import write_patch
from hotbed.batch.removal import remove_tree
from hotbed.batch.repositories import Fetched
from hotbed.errors import HotbedError
from hotbed.processes.boot import boot_id
from hotbed.settings.home import Home

_SYNCED = b"synced"
_IDENTITY = "[user]\n\tname = Hotbed\n\temail = hotbed@localhost\n"


class Checkout:
    def __init__(self, home: Home, name: str) -> None:
        self.workspace = Path(os.path.realpath(home.state) + "-checkouts", name)
        self.private = Path(home.batches, name)
        self.patch, self.log = self.private / "patch", self.private / "log"
        self._git_folder, self._commit_file = self.private / "git", self.private / "commit"
        self._boot_file = self.private / "boot"  # names the boot that has its unsynced changes
        self._places = f"--git-dir={self._git_folder}", f"--work-tree={self.workspace}"

    @property
    def commit(self) -> str:
        """Empty until the checkout is whole."""
        return self._commit_file.read_text() if self._commit_file.exists() else ""

    @property
    def is_whole(self) -> bool:
        """A power cut may empty any file that was not synced, which the patch would show as the task's work."""
        with contextlib.suppress(FileNotFoundError):
            is_intact = self._boot_file.read_bytes() in (_SYNCED, boot_id().encode())
            return is_intact and bool(self.commit) and self.workspace.is_dir()
        return False

    def mark_synced(self) -> None:
        if self.is_whole:
            self._note_boot(_SYNCED)

    def reopen(self) -> None:
        """Blocking. Before a whole checkout is changed again."""
        self._note_boot(boot_id().encode())

    async def create(self, fetched: Fetched) -> None:
        await asyncio.to_thread(self._prepare, fetched.git_folder)
        await git(*self._places, "read-tree", "--reset", "-u", fetched.commit)
        await asyncio.to_thread(self._hand_over, fetched.commit)

    async def make_patch(self) -> None:
        """Only once, since the check that follows may leave files of its own."""
        if self.patch.exists():
            return
        if self.workspace.is_symlink() or not self.workspace.is_dir():
            raise HotbedError("checkout_lost", "The task's checkout has been removed or replaced.")
        draft = self.patch.with_suffix(".draft")
        with draft.open("wb") as file:
            await write_patch(self._git_folder, self.workspace, self.commit, file)
            await asyncio.to_thread(durable.sync, file.fileno())  # or a power cut could leave it empty
        draft.rename(self.patch)

    def remove(self) -> None:
        """Blocking."""
        remove_tree(self.workspace)
        remove_tree(self.private)

    def _prepare(self, source: Path) -> None:
        self.remove()
        for parent in (self.workspace.parent, self.private.parent):
            durable.make_folders(parent)
        self.workspace.mkdir()
        shutil.copytree(source, self._git_folder, copy_function=_link_or_copy)

    def _hand_over(self, commit: str) -> None:
        """With no hard links, through which a command could change the original."""
        shutil.copytree(self._git_folder, self.workspace / ".git")
        with open(self.workspace / ".git" / "config", "a") as config:
            config.write(_IDENTITY)
        self._commit_file.write_text(commit)
        self._boot_file.write_text(boot_id())

    def _note_boot(self, content: bytes) -> None:
        with durable.replacing(self._boot_file) as file:
            file.write(content)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # the file system has no hard links
        shutil.copy2(source, target)
