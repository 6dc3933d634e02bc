"""The models that an editor's picker offers. A server that the daemon has never asked can take seconds."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

from hotbed.client.client import AsyncClient
from hotbed.client.replies import read_reply
from hotbed.client.requests import caller
from hotbed.errors import HotbedError
from hotbed.protocol.models import UsableModel, UsableModels

_KEPT_S, _WAIT_S = 300, 3


class ModelLists:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._lists: dict[str, tuple[float, asyncio.Task[Sequence[UsableModel]]]] = {}  # by workspace

    def listing(self, workspace: str) -> asyncio.Task[Sequence[UsableModel]]:
        """It is shared, so do not cancel it."""
        if workspace not in self._lists or time.monotonic() > self._lists[workspace][0]:
            self._lists[workspace] = time.monotonic() + _KEPT_S, asyncio.create_task(self._ask(workspace))
        return self._lists[workspace][1]

    async def soon(self, workspace: str) -> Sequence[UsableModel]:
        """For the reply that opens a session, since some clients take no later list. Empty if it is slow."""
        done, _ = await asyncio.wait([listing := self.listing(workspace)], timeout=_WAIT_S)
        return listing.result() if done else ()

    def forget(self) -> None:
        self._lists.clear()

    async def _ask(self, workspace: str) -> Sequence[UsableModel]:
        models: Sequence[UsableModel] = ()
        with contextlib.suppress(HotbedError, OSError):  # the session's own model is offered all the same
            listed = await self._client.call(
                "POST", "/v1/models", caller({}) | {"workspace": workspace, "check": False}
            )
            models = read_reply(listed, UsableModels).models
        if not models:  # a login may follow
            self._lists.pop(workspace, None)
        return models
