"""Ends what dead runners and sidecars have left behind, off the event loop."""

import asyncio
import contextlib
import functools
import os

import psutil
import structlog

from hotbed.backoff import Backoff
from hotbed.processes.groups import off_loop
from hotbed.processes.reaper import Reaper
from hotbed.sandbox.private_temp import remove_abandoned
from supervisor.processes.registry import Owner, ProcessRegistry, Registration

log = structlog.get_logger()


class Sweeper:
    """One sweep runs at a time, and the next serves all who asked meanwhile."""

    def __init__(self, registry: ProcessRegistry, reaper: Reaper) -> None:
        self._registry, self._reaper = registry, reaper
        self._inherited = set(psutil.Process().children())  # as after `something & exec hotbed serve`
        self._entries: list[Registration] = []
        self._orphans = False
        self._waiting: list[asyncio.Future[None]] = []
        self._task: asyncio.Task[None] | None = None
        self._backoff = Backoff()

    def sweep(self, owner: Owner = None, *, orphans: bool) -> asyncio.Future[None]:
        """End that owner's processes, and perhaps all that the supervisor has adopted.

        The future is done after the first try. A sweep that fails is tried again.
        """
        return self._request(self._registry.take(owner), orphans)

    def _request(self, entries: list[Registration], orphans: bool) -> asyncio.Future[None]:
        self._entries += entries
        self._orphans |= orphans
        tried = asyncio.get_running_loop().create_future()
        self._waiting.append(tried)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        return tried

    async def _run(self) -> None:
        while self._waiting:
            waiting, entries, orphans = self._waiting, self._entries, self._orphans
            self._waiting, self._entries, self._orphans = [], [], False
            try:
                adopted = await self._adopted() if orphans else []
                await off_loop(functools.partial(self._registry.end, entries, adopted))
                if orphans:
                    await off_loop(functools.partial(remove_abandoned, self._registry.lineage))
                self._backoff.succeeded()
            except (OSError, psutil.Error) as error:  # such as being out of descriptors
                log.warning("sweep_failed", error=str(error))
                asyncio.get_running_loop().call_later(self._backoff.failed(), self._request, entries, orphans)
            finally:
                for tried in waiting:
                    if not tried.done():
                        tried.set_result(None)

    async def _adopted(self) -> list[psutil.Process]:
        children = await off_loop(_children_in_other_sessions)
        # Back on the loop, where a child that was being started during the listing is watched by now.
        return [
            child for child in children if not (self._reaper.watches(child.pid) or child in self._inherited)
        ]


def _children_in_other_sessions() -> list[psutil.Process]:
    """Nothing of a runner's is in the supervisor's session."""
    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(OSError):
            if os.getsid(child.pid) != os.getsid(0):
                found.append(child)
    return found
