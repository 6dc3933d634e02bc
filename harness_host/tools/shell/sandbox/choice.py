"""Opens a sandbox with the strongest mechanism that works here."""

import asyncio
import contextlib
import os
import subprocess
import sys

from harness_host.tools.base import Processes, ToolContext
from harness_host.tools.shell.programs import system_bash, system_program
from harness_host.tools.shell.sandbox import bubblewrap, landlock, mounts, seatbelt
from harness_host.tools.shell.sandbox.paths import is_within
from harness_host.tools.shell.sandbox.policy import Access, NoSandbox, Policy, policy_for
from harness_host.tools.shell.sandbox.sandbox import Sandbox
from hotbed.processes.groups import signal_group

_PROBE_TIMEOUT_S = 5


class Mechanisms:
    """The arguments take abilities away, to stand in for a poorer machine."""

    def __init__(self, *, max_abi: int = sys.maxsize, mounts: bool = True, wrapper: bool = True) -> None:
        self._max_abi = max_abi
        self._may_mount = mounts and sys.platform == "linux" and os.geteuid() == 0
        self._wrapper_works: bool | None = None if wrapper else False

    async def prepare(self, context: ToolContext) -> None:
        """The slow parts. Rules bind to inodes, so they are made only when the first command needs them."""
        policy_for(context)
        if not self._may_mount:
            await self._probe_wrapper(context.processes)

    async def open(self, context: ToolContext) -> Sandbox:
        """Raises NoSandbox."""
        sandbox = Sandbox(context.processes)
        try:
            sandbox.mechanism = await self._confine(sandbox, context)
        except BaseException as error:
            sandbox.close()
            if isinstance(error, OSError):
                raise NoSandbox(f"setting it up failed: {error}") from error
            raise
        return sandbox

    async def _confine(self, sandbox: Sandbox, context: ToolContext) -> str:
        policy = policy_for(context)
        if context.settings.permission_mode == "read-only":
            policy.grant(sandbox.scratch(), Access.WRITE)
        abi = min(landlock.kernel_abi(), self._max_abi) if sys.platform == "linux" else 0
        if self._may_mount and abi >= landlock.REFER_ABI:
            with contextlib.suppress(OSError):  # root in a container may not mount
                sandbox.confine_thread(lambda: _mount_and_restrict(policy, abi))
                return "mounts"
        if await self._probe_wrapper(context.processes):
            sandbox.wrapper = _wrapper(policy)
            if abi >= landlock.SIGNAL_ABI and os.geteuid() != 0:  # bubblewrap needs root's capabilities
                sandbox.confine_thread(lambda: landlock.restrict_signals(abi))
            return "wrapper"
        _require_landlock_to_suffice(context, policy, abi)
        if os.path.realpath(context.env.get("TMPDIR") or "/tmp") in policy.pinned():
            policy.entries[sandbox.scratch()] = Access.WRITE  # the usual one takes no new entries
        sandbox.confine_thread(lambda: landlock.restrict(policy, abi))
        return "landlock"

    async def _probe_wrapper(self, processes: Processes) -> bool:
        """It may be there yet not work: containers and AppArmor refuse namespaces; Seatbelt cannot nest."""
        if self._wrapper_works is None:
            wrapper = _wrapper(Policy({}))
            self._wrapper_works = bool(wrapper) and await _succeeds(
                [*wrapper, system_bash(), "-c", ":"], processes
            )
        return self._wrapper_works


def _mount_and_restrict(policy: Policy, abi: int) -> None:
    mounts.enter_view(policy)
    writable = {path: access for path, access in policy.entries.items() if access is Access.WRITE}
    landlock.restrict(Policy(writable), abi)


def _wrapper(policy: Policy) -> list[str]:
    if sys.platform == "darwin":
        return seatbelt.wrapper(policy)
    program = system_program("bwrap")
    return bubblewrap.wrapper(program, policy) if program else []


async def _succeeds(argv: list[str], processes: Processes) -> bool:
    quiet = subprocess.DEVNULL
    pid, exited = processes.spawn(argv, env={}, cwd="/", stdin=quiet, stdout=quiet, stderr=quiet)
    try:
        await asyncio.wait([exited], timeout=_PROBE_TIMEOUT_S)
    finally:
        if not exited.done():
            signal_group(pid)
    return exited.done() and exited.result() == 0


def _require_landlock_to_suffice(context: ToolContext, policy: Policy, abi: int) -> None:
    if sys.platform != "linux":
        raise NoSandbox("sandbox-exec does not work here")
    if abi < landlock.TRUNCATE_ABI:
        lack = "this kernel's Landlock is missing or older than Linux 6.2"
    elif context.settings.permission_mode == "read-only":
        lack = "Landlock alone cannot protect files' modes and times"
    elif any(is_within(path, os.path.realpath(context.workspace)) for path in policy.hidden()):
        lack = "Landlock alone cannot hide Hotbed's folder inside the workspace"
    else:
        return
    raise NoSandbox(f"{lack}, and bubblewrap is not installed or may not create namespaces")
