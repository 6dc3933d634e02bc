"""A batch's way to the daemon, which may crash or restart under it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from hotbed.backoff import backoff_s
from hotbed.client.client import AsyncClient
from hotbed.client.pool import ABSENT
from hotbed.client.requests import session_path
from hotbed.errors import HotbedError

T = TypeVar("T")
_PASSING = (*ABSENT, "daemon_lost", "not_ready", "queue_full", "out_of_descriptors")
_MOST_TRIES = 12
_ENDING_S, _POLL_S = 10.0, 0.05


class DaemonUnavailable(HotbedError):
    """No task can run, so none is to blame."""


class DaemonLink:
    def __init__(self) -> None:
        self.client = AsyncClient(autostart=False)  # or every task would start a daemon of its own
        self._starter, self._starting = AsyncClient(), asyncio.Lock()

    async def persist(self, request: Callable[[], Awaitable[T]]) -> T:
        """Repeat it until a daemon has answered, starting one if need be. Raises HotbedError."""
        for failures in range(_MOST_TRIES):
            await asyncio.sleep(backoff_s(max(failures - 1, 0), 0.1, 10))
            try:
                return await request()
            except (HotbedError, ConnectionError) as error:
                if isinstance(error, HotbedError) and error.type not in _PASSING:
                    raise
                cause = str(error)
            await self._start()
        raise DaemonUnavailable("no_daemon", f"The daemon takes no more work: {cause}")

    async def turns_in(self, session_id: str) -> int | None:
        """None if there is no such session."""
        try:
            info = await self.persist(lambda: self.client.call("GET", session_path(session_id)))
        except HotbedError as error:
            if error.type != "session_not_found":
                raise
            return None
        return int(info["turns"])

    async def stop_session(self, session_id: str) -> bool:
        """End its turn and its jobs, if it exists and a daemon runs. Returns whether they are known to have ended."""
        path = session_path(session_id)
        with contextlib.suppress(HotbedError, ConnectionError, TimeoutError):
            async with asyncio.timeout(_ENDING_S):
                while (await self.client.call("GET", path))["active_turns"]:
                    await self.client.call("POST", f"{path}/cancel")
                    await asyncio.sleep(_POLL_S)
                await self.stop_jobs(session_id)
                return True
        return False

    async def stop_jobs(self, session_id: str) -> None:
        path = session_path(session_id, "jobs")
        for job in (await self.client.call("GET", path))["jobs"]:
            await self.client.call("POST", f"{path}/{job['id']:d}/stop")

    def close(self) -> None:
        self.client.close()
        self._starter.close()

    async def _start(self) -> None:
        async with self._starting:
            try:
                await self._starter.call("GET", "/v1/status")
            except ConnectionError:
                pass
            except HotbedError as error:
                if error.type not in _PASSING:
                    raise DaemonUnavailable(error.type, error.message) from None
