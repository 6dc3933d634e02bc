"""The supervisor's own children: how they start, where their stray output goes, and their orphans."""

import asyncio
import contextlib
import os
import subprocess
from collections.abc import Sequence

import psutil

from hotbed.processes.groups import LINEAGE, kill_tree
from hotbed.processes.programs import build_id, command
from hotbed.processes.reaper import Reaper, adopt_orphans
from supervisor.runners.ledger import Ledger
from supervisor.runners.stray_output import StrayOutput


class Children:
    def __init__(self, ledger: Ledger, env: dict[str, str]) -> None:
        self._inherited = psutil.Process().children()  # as after `something & exec hotbed serve`
        adopt_orphans()
        self.reaper = Reaper()
        self.ledger = ledger
        self._env = env | {LINEAGE: ledger.lineage}
        self.output = StrayOutput()

    def spawn(
        self, module: str, *arguments: object, descriptors: Sequence[int]
    ) -> tuple[int, asyncio.Future[int]]:
        return self.reaper.spawn(
            command(module, build_id(), *descriptors, *arguments),
            env=self._env,
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=self.output.sink.fileno(),
            stderr=self.output.sink.fileno(),
        )

    def end_orphans(self) -> None:
        """End what was adopted from runners that died. Nothing of theirs is in the supervisor's session."""
        for child in psutil.Process().children():
            if not self.reaper.watches(child.pid) and child not in self._inherited:
                with contextlib.suppress(OSError):
                    if os.getsid(child.pid) != os.getsid(0):
                        kill_tree(child)
