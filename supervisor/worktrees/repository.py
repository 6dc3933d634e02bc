"""Making, merging and removing the sessions' worktrees."""

import asyncio
import contextlib
import os
import shutil
from pathlib import Path

import msgspec

from cache import durable
from hotbed.errors import HotbedError
from hotbed.policy.git_folder import git_folder
from hotbed.policy.project import project_of
from hotbed.processes.reaper import Reaper
from hotbed.protocol.worktrees import Worktree
from hotbed.settings.ceiling import Ceiling
from hotbed.settings.home import Home
from supervisor.access.writable import writable_under
from supervisor.worktrees.git import Git


class Worktrees:
    """Every method may raise HotbedError or OSError. Whoever changes one holds `lock`."""

    def __init__(self, home: Home, reaper: Reaper) -> None:
        self._home, self._reaper = home, reaper
        self.lock = asyncio.Lock()
        self.origins: dict[str, str] = {}  # by the worktrees' workspaces
        for worktree in self.all():
            self.origins[worktree.workspace] = self.folder_of(worktree.original_workspace)

    def folder_of(self, workspace: str) -> str:
        """A session in a worktree belongs to the folder that the worktree was made from."""
        return self.origins.get(workspace, workspace)

    def all(self) -> list[Worktree]:
        """Oldest first."""
        paths = sorted(Path(self._home.worktrees).glob("*.json"), key=os.path.getmtime)
        return [msgspec.json.decode(path.read_bytes(), type=Worktree) for path in paths]

    def of(self, session_id: str) -> Worktree | None:
        path = self._record(session_id)
        return msgspec.json.decode(path.read_bytes(), type=Worktree) if path.exists() else None

    async def origin_of(self, workspace: str) -> str:
        """The checkout that a worktree for it would be made from. Raises HotbedError if none can be."""
        project = project_of(workspace)
        if project.git is None:
            raise HotbedError(
                "bad_request", f"A worktree needs a git repository, and {workspace} is in none."
            )
        origin = workspace.removesuffix(project.subfolder).removesuffix("/")
        git = Git(self._reaper, origin)
        if not await git.run("rev-list", "--max-count=1", "--ignore-missing", "HEAD", "--"):
            raise HotbedError("bad_request", f"A worktree starts from a commit, and {origin} has none yet.")
        return origin

    async def create(self, session_id: str, workspace: str) -> Worktree:
        """On a new branch, from the commit that the workspace is on."""
        origin, project = await self.origin_of(workspace), project_of(workspace)
        git = Git(self._reaper, origin)
        name = f"{session_id.replace('.', '-')}-{os.urandom(2).hex()}"
        path = os.path.join(self._parent_for(origin), f"{os.path.basename(origin)}-{name}")
        worktree = Worktree(session_id, path, f"hotbed/{name}", origin, project.subfolder)
        durable.make_folders(Path(self._home.worktrees))
        with durable.replacing(
            self._record(session_id)
        ) as file:  # first, so that a crash leaves none unlisted
            file.write(msgspec.json.encode(worktree))
        self.origins[worktree.workspace] = self.folder_of(worktree.original_workspace)
        try:
            await git.run(
                "worktree", "add", "--no-checkout", "--no-track", "-b", worktree.branch, path, "HEAD"
            )
            # Apart, since the repository's config may have parts that apply only on this branch.
            await Git(self._reaper, path).run("read-tree", "--reset", "-u", "HEAD", unfiltered=True)
            os.makedirs(worktree.workspace, exist_ok=True)
        except (HotbedError, OSError):
            await self.remove(worktree)
            raise
        return worktree

    async def has_work(self, worktree: Worktree) -> bool:
        """Whether removing it would lose anything but ignored files. When in doubt, it would."""
        try:
            origin, tips = Git(self._reaper, worktree.origin), [worktree.branch]
            if os.path.lexists(worktree.path):
                git = self._git_in(worktree)
                await self._files(git, worktree)
                if await git.run(
                    "status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=dirty"
                ):
                    return True
                tips.append(await git.run("rev-parse", "HEAD"))
            return bool(
                await origin.run("rev-list", "--max-count=1", "--ignore-missing", *tips, "^HEAD", "--")
            )
        except HotbedError:
            return os.path.lexists(worktree.path)

    async def merge(self, worktree: Worktree, message: str, ceiling: Ceiling | None) -> list[str]:
        """Returns the files that it changed. The merge is made in the worktree, so the origin only moves forward."""
        git, origin = self._git_in(worktree), Git(self._reaper, worktree.origin)
        if await git.run("ls-files", "--unmerged"):
            raise HotbedError("merge_conflict", f"{worktree.path} has a merge with unresolved conflicts.")
        files = await self._files(git, worktree)
        await git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=files)
        if not await git.succeeds("diff-index", "--cached", "--quiet", "HEAD", "--"):
            await git.run("commit", "--quiet", "--message", message)
        base = await origin.run("rev-parse", "HEAD")
        try:
            await git.run("merge", "--ff", "--no-stat", "--message", f"Merge {worktree.branch}", base)
        except HotbedError:
            if not (conflicts := await git.run("diff-files", "--name-only", "--diff-filter=U")):
                raise
            await git.run("merge", "--abort")
            names = ", ".join(dict.fromkeys(conflicts.splitlines()))
            advice = (
                f"Run `git merge {base[:12]}` in {worktree.path}, or ask the session to, and then try again."
            )
            raise HotbedError(
                "merge_conflict", f"Nothing was merged: both sides changed {names}. {advice}"
            ) from None
        result = await git.run("rev-parse", "HEAD")
        if ceiling:
            changed = await origin.run("diff-tree", "-r", "-z", "--name-only", base, result)
            await asyncio.to_thread(
                self._require_writable, ceiling, worktree.origin, changed.split("\0")[:-1]
            )
        await origin.run("merge", "--ff-only", "--no-stat", "--no-overwrite-ignore", result)
        return (await origin.run("diff-tree", "-r", "--name-only", base, result)).splitlines()

    def _require_writable(self, ceiling: Ceiling, origin: str, paths: list[str]) -> None:
        may_write = writable_under(ceiling, origin, self._home)
        for path in paths:
            if not may_write(os.fsencode(path)):
                problem = f"Nothing was merged: this token's ceiling does not let it write {path!r}."
                raise HotbedError("forbidden", problem)

    async def remove(self, worktree: Worktree, *, keep_unmerged_branch: bool = False) -> None:
        with contextlib.suppress(FileNotFoundError):
            await asyncio.to_thread(shutil.rmtree, worktree.path)
        origin = Git(self._reaper, worktree.origin)
        await origin.succeeds("worktree", "remove", "--force", worktree.path)
        await origin.succeeds("branch", "-d" if keep_unmerged_branch else "-D", worktree.branch)
        durable.remove(self._record(worktree.session_id))
        self.origins.pop(worktree.workspace, None)

    def _git_in(self, worktree: Worktree) -> Git:
        if (folder := git_folder(worktree.path)) is None or folder != git_folder(worktree.origin):
            raise HotbedError("git_failed", f"{worktree.path} is no longer a worktree of {worktree.origin}.")
        return Git(self._reaper, worktree.path)

    async def _files(self, git: Git, worktree: Worktree) -> str:
        """All that are tracked or not ignored, each ending in NUL. A merge could not take a repository along."""
        tracked = await git.run("ls-files", "-z", "--cached")
        files = tracked + await git.run("ls-files", "-z", "--others", "--exclude-standard")
        markers = (os.path.join(worktree.path, name, ".git") for name in files.split("\0") if name)
        if nested := await asyncio.to_thread(next, filter(os.path.lexists, markers), None):
            problem = f"{os.path.dirname(nested)} is a repository of its own, whose work a merge would lose."
            raise HotbedError("unmerged_work", f"{problem} Merge {worktree.branch} with git yourself.")
        return files

    def _parent_for(self, origin: str) -> str:
        """Beside the state folder, since tools may not enter that. Failing that, beside the repository."""
        parent = f"{os.path.realpath(self._home.state)}-worktrees"
        if not os.path.isdir(parent) and not os.access(os.path.dirname(parent), os.W_OK):
            parent = f"{origin}-worktrees"
        os.makedirs(parent, 0o700, exist_ok=True)
        return os.path.realpath(parent)

    def _record(self, session_id: str) -> Path:
        return Path(self._home.worktrees, f"{session_id.lower()}.json")
