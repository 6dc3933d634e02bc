"""Runs git outside the sandbox, so with none of the programs that a repository's config or hooks name."""

import functools
import os
import tempfile
from collections.abc import Mapping

from hotbed.errors import HotbedError
from hotbed.policy.project import project_of
from hotbed.processes.git import GitFailed, run_git
from hotbed.processes.reaper import Reaper
from hotbed.processes.search_path import safe_path

_TIMEOUT_S = 600
_ALWAYS = {
    "commit.gpgSign": "false",
    "merge.verifySignatures": "false",
    "merge.autoStash": "false",
    "submodule.recurse": "false",
    "maintenance.auto": "false",
    "gc.auto": "0",
}
_IDENTITY = {"user.name": "Hotbed", "user.email": "hotbed@localhost"}


class Git:
    """In one checkout. Every method may raise HotbedError."""

    def __init__(self, reaper: Reaper, top: str) -> None:
        self._reaper, self._top = reaper, top
        self._path = safe_path(os.environ, top, project_of(top).root)

    async def run(self, *arguments: str, stdin: str = "", unfiltered: bool = False) -> str:
        """A file that needs one of the repository's own filters is an error, unless `unfiltered` is set."""
        return await self._run(arguments, await self._overrides(unfiltered), stdin)

    async def succeeds(self, *arguments: str) -> bool:
        try:
            await self.run(*arguments)
        except HotbedError:
            return False
        return True

    async def _overrides(self, unfiltered: bool) -> dict[str, str]:
        """The user's own config keeps its filters, such as that of Git LFS."""
        fields = (await self._run(("config", "--list", "--show-scope", "-z"), {}, "")).split("\0")
        entries = [
            (scope, *entry.partition("\n")[::2])
            for scope, entry in zip(fields[::2], fields[1::2], strict=False)
        ]
        users = {key: value for scope, key, value in entries if scope in ("system", "global")}
        overrides = {
            key: value for key, value in _IDENTITY.items() if all(key != entry[1] for entry in entries)
        }
        for key in (key for _, key, value in entries if users.get(key) != value):
            driver, _, field = key.rpartition(".")
            if key.startswith("filter.") and field != "required":
                overrides |= {key: "", f"{driver}.required": str(not unfiltered)}
            elif key.startswith("merge.") and field == "driver":
                overrides[key] = "false"
            elif key.startswith("branch.") and field == "mergeoptions":
                overrides[key] = ""
        return overrides | _ALWAYS

    async def _run(self, arguments: tuple[str, ...], config: Mapping[str, str], stdin: str) -> str:
        env = {name: value for name, value in os.environ.items() if name in ("HOME", "XDG_CONFIG_HOME")}
        env |= {"PATH": self._path, "GIT_ALLOW_PROTOCOL": "none", "GIT_CONFIG_COUNT": str(len(config))}
        for number, (key, value) in enumerate(config.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        if os.path.lexists(f"{self._top}/.git"):  # whatever `core.worktree` says
            env["GIT_WORK_TREE"] = self._top
        start = functools.partial(self._reaper.start, env=env)
        with tempfile.TemporaryFile() as given:
            given.write(os.fsencode(stdin))
            given.seek(0)
            try:
                return await run_git(start, "git", ("-C", self._top, *arguments), _TIMEOUT_S, given=given)
            except GitFailed as error:
                raise HotbedError(
                    "git_failed", f"`git {arguments[0]}` failed in {self._top}: {error}"
                ) from None
