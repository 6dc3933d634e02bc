"""Opens a sandbox with the best mechanism that works here."""

import asyncio
import contextlib
import enum
import os
import subprocess
import sys
from collections.abc import Collection
from functools import partial

from harness_host.tools.base import Processes, ToolContext
from harness_host.tools.shell.programs import system_bash, system_program
from harness_host.tools.shell.sandbox import bubblewrap, landlock, mounts, seatbelt
from harness_host.tools.shell.sandbox.paths import is_within
from harness_host.tools.shell.sandbox.policy import Access, NoSandbox, Policy, policy_for
from harness_host.tools.shell.sandbox.sandbox import Sandbox
from hotbed.processes.groups import signal_group

_PROBE_TIMEOUT_S = 5


class Mechanism(enum.Enum):
    """In order of preference."""

    MOUNTS = enum.auto()  # root: one thread with its own mounts and Landlock
    WRAPPER = enum.auto()  # bubblewrap or Seatbelt
    NAMESPACE = enum.auto()  # other users: a fork for each command, so only where Landlock falls short
    LANDLOCK = enum.auto()  # alone


class Mechanisms:
    """The arguments take abilities away, to stand in for a poorer machine."""

    def __init__(self, offered: Collection[Mechanism] = tuple(Mechanism), max_abi: int = sys.maxsize) -> None:
        self._root = os.geteuid() == 0
        self._abi = min(landlock.kernel_abi(), max_abi) if sys.platform == "linux" else 0
        possible = {
            Mechanism.MOUNTS: self._root and self._abi >= landlock.REFER_ABI,
            Mechanism.WRAPPER: True,
            Mechanism.NAMESPACE: not self._root and sys.platform == "linux",
            Mechanism.LANDLOCK: self._abi >= landlock.TRUNCATE_ABI,
        }
        self._offered = {mechanism for mechanism in offered if possible[mechanism]}
        self._proven: set[Mechanism] = set()

    async def prepare(self, context: ToolContext) -> None:
        """The slow parts. Rules bind to inodes, so they are made only when the first command needs them."""
        policy = policy_for(context)
        if Mechanism.MOUNTS not in self._offered:
            await self._child_mechanism(context, policy)

    async def open(self, context: ToolContext) -> Sandbox:
        """Raises NoSandbox."""
        sandbox = Sandbox(context.processes)
        try:
            await self._confine(sandbox, context)
        except BaseException as error:
            sandbox.close()
            if isinstance(error, OSError):
                raise NoSandbox(f"setting it up failed: {error}") from error
            raise
        return sandbox

    async def _confine(self, sandbox: Sandbox, context: ToolContext) -> None:
        policy = policy_for(context)
        if context.settings.permission_mode == "read-only":
            policy.grant(sandbox.scratch(), Access.WRITE)
        if Mechanism.MOUNTS in self._offered:
            with contextlib.suppress(OSError):  # root in a container may not mount
                sandbox.confine_thread(partial(_mount_and_restrict, policy, self._abi))
                return
        if mechanism := await self._child_mechanism(context, policy):
            _confine_children(sandbox, mechanism, policy)
            if self._abi >= landlock.SIGNAL_ABI and not self._root:  # bubblewrap needs root's capabilities
                sandbox.confine_thread(partial(landlock.restrict_signals, self._abi))
            return
        if lack := self._what_landlock_lacks(context, policy):
            raise NoSandbox(lack)
        if os.path.realpath(context.env.get("TMPDIR") or "/tmp") in policy.pinned():
            policy.entries[sandbox.scratch()] = Access.WRITE  # the usual one takes no new entries
        sandbox.confine_thread(partial(landlock.restrict, policy, self._abi))

    async def _child_mechanism(self, context: ToolContext, policy: Policy) -> Mechanism | None:
        """One that confines each child as it starts."""
        if await self._works(Mechanism.WRAPPER, context.processes):
            return Mechanism.WRAPPER
        needed = policy.pinned() or self._what_landlock_lacks(context, policy)
        if needed and await self._works(Mechanism.NAMESPACE, context.processes):
            return Mechanism.NAMESPACE
        return None

    async def _works(self, mechanism: Mechanism, processes: Processes) -> bool:
        """Only trying tells: containers and AppArmor refuse namespaces, and Seatbelt cannot nest."""
        if mechanism in self._offered and mechanism not in self._proven:
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                _confine_children(trial := Sandbox(processes), mechanism, Policy({}))
                if await _starts_a_shell(trial):
                    self._proven.add(mechanism)
                    return True
            self._offered.discard(mechanism)
        return mechanism in self._proven

    def _what_landlock_lacks(self, context: ToolContext, policy: Policy) -> str:
        if sys.platform != "linux":
            return "sandbox-exec does not work here"
        if Mechanism.LANDLOCK not in self._offered:
            lack = "Landlock is missing or older than Linux 6.2's"
        elif context.settings.permission_mode == "read-only":
            lack = "Landlock alone cannot protect files' modes and times"
        elif any(is_within(path, os.path.realpath(context.workspace)) for path in policy.hidden()):
            lack = "Landlock alone cannot hide Hotbed's folder inside the workspace"
        else:
            return ""
        return f"{lack}, and neither bubblewrap nor a user namespace can be had"


def _mount_and_restrict(policy: Policy, abi: int) -> None:
    mounts.enter_view(policy)
    writable = {path: access for path, access in policy.entries.items() if access is Access.WRITE}
    landlock.restrict(Policy(writable), abi)


def _confine_children(sandbox: Sandbox, mechanism: Mechanism, policy: Policy) -> None:
    if mechanism is Mechanism.NAMESPACE:
        sandbox.before_exec = partial(mounts.enter_view_unprivileged, policy)
    elif sys.platform == "darwin":
        sandbox.wrapper = seatbelt.wrapper(policy)
    elif program := system_program("bwrap"):
        sandbox.wrapper = bubblewrap.wrapper(program, policy)
    else:
        raise FileNotFoundError("bubblewrap is not installed")


async def _starts_a_shell(sandbox: Sandbox) -> bool:
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    pid, exited = sandbox.spawn([system_bash(), "--norc", "-c", ":"], env={}, cwd="/", **quiet)
    try:
        await asyncio.wait([exited], timeout=_PROBE_TIMEOUT_S)
    finally:
        if not exited.done():
            signal_group(pid)
    return exited.done() and exited.result() == 0
