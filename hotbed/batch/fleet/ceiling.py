"""The most that a worker lets any task do."""

import os
from dataclasses import dataclass

from msgspec.structs import replace

from hotbed.batch.tasks import Task, is_url
from hotbed.errors import HotbedError
from hotbed.policy.ceiling import checked
from hotbed.policy.hosts import listed_in_both
from hotbed.sandbox.paths import is_within
from hotbed.settings.ceiling import Ceiling
from hotbed.settings.declared import PermissionMode, narrowed


@dataclass
class WorkerCeiling:
    mode: PermissionMode
    hosts: tuple[str, ...]
    readable: tuple[str, ...]
    repos: tuple[str, ...]  # folders and URLs that a task's repository must lie below; any, if there are none

    def __post_init__(self) -> None:
        """Raises HotbedError."""
        mode = narrowed(self.mode, "workspace")
        self._ceiling = checked(Ceiling(("/",), mode, self.hosts, tuple(map(os.path.abspath, self.readable))))

    def hold(self, task: Task) -> tuple[Task, Ceiling | None]:
        """The task as it may run here, and the ceiling for its turn, which has no folder yet."""
        if task.permission_mode == self.mode == "full":
            return task, None
        # A task gets no host that it does not name, whatever this machine's settings and rules allow.
        ceiling = replace(self._ceiling, folders=(), hosts=listed_in_both(self.hosts, task.network_allow))
        mode = task.permission_mode and narrowed(task.permission_mode, ceiling.mode)
        return replace(task, permission_mode=mode), ceiling

    def require_repo(self, repo: str) -> None:
        if self.repos and not any(_lies_below(repo, allowed) for allowed in self.repos):
            raise HotbedError("forbidden", f"This worker takes only repositories in {', '.join(self.repos)}.")


def _lies_below(repo: str, allowed: str) -> bool:
    if is_url(repo) != is_url(allowed):
        return False
    if is_url(repo):
        return is_within(repo, allowed.rstrip("/")) and ".." not in repo and "%" not in repo
    return is_within(os.path.realpath(repo), os.path.realpath(allowed))
