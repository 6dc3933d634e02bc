"""The calls that wait for a session's caller to run one of its tools. Each takes one result, or times out."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from hotbed.errors import HotbedError
from hotbed.protocol.events import ToolRequested, now
from hotbed.protocol.frames import CallerResult


@dataclass(slots=True)
class OpenToolRequest:
    input_id: str
    request: ToolRequested
    asked_at: str
    result: asyncio.Future[CallerResult | None]  # None if the time ran out, or the turn ended
    claimed: bool = False
    timer: asyncio.TimerHandle | None = None

    def settle(self, result: CallerResult | None) -> None:
        if not self.result.done():
            self.result.set_result(result)

    def claim(self) -> None:
        """Only the first caller to claim a request is told to run it. Raises HotbedError."""
        if self.claimed:
            problem = f"The tool request {self.request.request_id!r} has been claimed already."
            raise HotbedError("request_claimed", problem)
        self.claimed = True
        self.restart_timer()

    def restart_timer(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
        self.timer = asyncio.get_running_loop().call_later(self.request.timeout_ms / 1000, self.settle, None)


class ToolRequests:
    def __init__(self) -> None:
        self._open: dict[str, OpenToolRequest] = {}

    def pending(self) -> list[OpenToolRequest]:
        """Oldest first."""
        return [waiting for waiting in self._open.values() if not waiting.result.done()]

    @contextlib.contextmanager
    def opened(self, input_id: str, request: ToolRequested) -> Iterator[OpenToolRequest]:
        waiting = OpenToolRequest(input_id, request, now(), asyncio.get_running_loop().create_future())
        self._open[request.request_id] = waiting
        waiting.restart_timer()
        try:
            yield waiting
        finally:
            del self._open[request.request_id]
            if waiting.timer is not None:
                waiting.timer.cancel()

    def find(self, request_id: str) -> OpenToolRequest:
        """Raises HotbedError."""
        waiting = self._open.get(request_id)
        if waiting is None or waiting.result.done():
            cause = "It may have had its result, timed out or ended with its turn."
            raise HotbedError("request_not_found", f"No tool request {request_id!r} is waiting. {cause}")
        return waiting
