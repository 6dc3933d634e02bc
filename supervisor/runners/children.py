"""The supervisor's own children: how they start, where their stray output goes, and their orphans."""

import asyncio
import contextlib
import os
import subprocess
from collections.abc import Sequence

import psutil
import structlog

from hotbed.processes.groups import LINEAGE, kill_tree
from hotbed.processes.programs import build_id, command
from hotbed.processes.reaper import Reaper, adopt_orphans
from supervisor.runners.ledger import Ledger

log = structlog.get_logger()
_OUTPUT_PAUSE_S = 0.005  # between reads, so that a flood of prints cannot take over the event loop


class Children:
    def __init__(self, ledger: Ledger, env: dict[str, str]) -> None:
        self._inherited = psutil.Process().children()  # as after `something & exec hotbed serve`
        adopt_orphans()
        self.reaper = Reaper()
        self.ledger = ledger
        self._env = env | {LINEAGE: ledger.lineage}
        self._loop = asyncio.get_running_loop()
        self._output, self._output_sink = os.pipe()
        self._watch_output()

    def spawn(
        self, module: str, *arguments: object, descriptors: Sequence[int]
    ) -> tuple[int, asyncio.Future[int]]:
        return self.reaper.spawn(
            command(module, build_id(), *descriptors, *arguments),
            env=self._env,
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=self._output_sink,
            stderr=self._output_sink,
        )

    def end_orphans(self) -> None:
        """End what was adopted from runners that died. Nothing of theirs is in the supervisor's session."""
        for child in psutil.Process().children():
            if not self.reaper.watches(child.pid) and child not in self._inherited:
                with contextlib.suppress(OSError):
                    if os.getsid(child.pid) != os.getsid(0):
                        kill_tree(child)

    def _watch_output(self) -> None:
        self._loop.add_reader(self._output, self._log_output)

    def _log_output(self) -> None:
        log.warning("child_output", output=os.read(self._output, 1 << 16).decode(errors="replace").rstrip())
        self._loop.remove_reader(self._output)
        self._loop.call_later(_OUTPUT_PAUSE_S, self._watch_output)
