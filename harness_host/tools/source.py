"""Where an agent's tools come from."""

from collections.abc import Sequence
from typing import Protocol

from harness_host.reporter import Reporter
from harness_host.tools.base import Tool


class ToolSource(Protocol):
    def tools(self) -> Sequence[Tool]:
        """What is known now, in an order that never varies, since providers cache a request's prefix."""

    async def discover(self, reporter: Reporter) -> bool:
        """Before a turn's first request, wait briefly for more tools. Returns whether any came."""

    def refresh(self) -> None:
        """Called between replies, so that no call runs under a definition that the model has not read."""

    def close(self) -> None: ...


class FixedTools:
    """A source whose tools are all known from the start."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools

    def tools(self) -> Sequence[Tool]:
        return self._tools

    async def discover(self, reporter: Reporter) -> bool:
        return False

    def refresh(self) -> None:
        pass

    def close(self) -> None:
        pass
