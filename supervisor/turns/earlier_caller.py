"""The caller of a turn that an earlier daemon accepted. Its keys, variables and MCP servers are never stored.

The last daemon may have passed them on in memory. Otherwise the caller may bring them again, or this daemon has them.
"""

import asyncio
import contextlib

from msgspec import Struct

from hotbed.errors import HotbedError
from hotbed.protocol.api import Caller
from supervisor.profiles.resolved import Resolved
from supervisor.profiles.resolver import Profiles
from supervisor.store.session import StoredSession
from supervisor.turns.request import StoredRequest

_RETURN_S = 1.0  # from the daemon's start, for a client that follows the turn to connect again


class InheritedCaller(Struct):
    """What one daemon passes on to the next for a turn."""

    caller: Caller | None = None
    attended: bool = False  # by a client that may answer its requests
    is_promised: bool = False  # such an answer, by a client that need not stay connected


class EarlierCaller:
    def __init__(self, inherited: Caller | None) -> None:
        self.known = inherited
        self._brought: Caller | None = None
        self._returned = asyncio.Event()
        self._expected_until = asyncio.get_running_loop().time() + _RETURN_S

    def bring(self, caller: Caller) -> None:
        self._brought = caller
        self._returned.set()

    async def resolve(
        self,
        request: StoredRequest,
        session: StoredSession,
        profiles: Profiles,
        answering: Caller | None = None,
    ) -> Resolved:
        """Raises HotbedError."""
        if self.known is not None:
            return await request.resolve(session, profiles, self.known, is_the_caller=True)
        if request.env is not None and answering is None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(self._expected_until):
                    await self._returned.wait()
        # Whoever follows a turn offers their variables, though it may have been sent with none.
        if self._brought and request.env is None:
            self._brought.env = None
        for brought in (self._brought, answering):
            if brought is None or not (brought.env or brought.mcp_servers):
                continue
            try:
                resolved = await request.resolve(session, profiles, brought)
            except HotbedError as error:
                if error.type != "credentials_lost":
                    raise
            else:
                self.known = brought
                return resolved
        return await request.resolve(session, profiles)
