"""An editor does not say when its user types, so a prompt is expected for a while after each reply."""

import asyncio
import contextlib

from hotbed.client.session import AsyncSession
from hotbed.errors import HotbedError

_FIRST_S = 0.05  # a prompt that the editor had queued comes sooner, and should not wait behind a hint
_EVERY_S, _COUNT = 8.0, 6


class PromptHints:
    """For the session that was used last, which is where the user is."""

    def __init__(self) -> None:
        self._hinting: asyncio.Task[None] | None = None
        self._session: AsyncSession | None = None

    def start(self, session: AsyncSession) -> None:
        self.stop()
        self._session, self._hinting = session, asyncio.create_task(_hint(session))

    def stop(self, only_for: AsyncSession | None = None) -> None:
        if self._hinting and only_for in (None, self._session):
            self._hinting.cancel()


async def _hint(session: AsyncSession) -> None:
    await asyncio.sleep(_FIRST_S)
    with contextlib.suppress(HotbedError, OSError):  # the prompt will say what is wrong
        for _ in range(_COUNT):
            await session.prewarm(autostart=False)  # a daemon that was stopped stays so
            await asyncio.sleep(_EVERY_S)
