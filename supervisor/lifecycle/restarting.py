"""Restarts when asked to, or when a child is of another build, but never into a daemon that cannot start."""

import asyncio
import contextlib
import os
import subprocess
from collections.abc import Callable

import structlog

from hotbed.errors import HotbedError
from hotbed.processes.capture import OutputCapture
from hotbed.processes.child import pipe
from hotbed.processes.programs import build_id, command
from hotbed.processes.reaper import Reaper, describe_exit
from hotbed.settings.home import Home

log = structlog.get_logger()
_PREFLIGHT_LIMIT_S = 60.0
_UPGRADE_TRIES, _UPGRADE_RETRY_S = 3, 1.0  # the installer may still be at work


class Restarter:
    def __init__(self, home: Home, reaper: Reaper, begin: Callable[[bool], None]) -> None:
        """`begin` starts the drain, or raises HotbedError."""
        self._home, self._reaper, self._begin = home, reaper, begin
        self._upgrading: asyncio.Task[bool] | None = None

    async def restart(self, force: bool) -> None:
        """Raises HotbedError, and the daemon then goes on as it is."""
        await self._installed_build()
        self._begin(force)

    def on_other_build(self) -> asyncio.Future[bool]:
        """Resolves to whether a daemon of that build can take over."""
        if self._upgrading is None or (self._upgrading.done() and not self._upgrading.result()):
            self._upgrading = asyncio.create_task(self._upgrade())
        return asyncio.shield(self._upgrading)

    async def _upgrade(self) -> bool:
        for _ in range(_UPGRADE_TRIES):
            try:
                build = await self._installed_build()
            except HotbedError:
                await asyncio.sleep(_UPGRADE_RETRY_S)
                continue
            if build == build_id():
                break
            log.info("upgrade_found", build=build)
            with contextlib.suppress(HotbedError):  # it is stopping already
                self._begin(False)
            return True
        return False

    async def _installed_build(self) -> str:
        try:
            status, output = await self._preflight()
        except OSError as error:
            status, output = 1, str(error)
        last_line = output.strip().rpartition("\n")[2]
        if status == 0:
            return last_line
        reason = last_line or f"Its check {describe_exit(status)}."
        log.error("restart_refused", error=reason)
        raise HotbedError(
            "restart_refused", f"The daemon goes on as it is, since the next could not start: {reason}"
        )

    async def _preflight(self) -> tuple[int | None, str]:
        argv = command("supervisor.preflight", self._home.state, self._home.config)
        with contextlib.ExitStack() as ends:
            source, sink = pipe(ends, ends)
            output = OutputCapture(os.dup(source.fileno()))
            ends.callback(output.close)
            async with self._reaper.start(argv, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink) as child:
                status = await child.wait(_PREFLIGHT_LIMIT_S)
            return status, output.take()
