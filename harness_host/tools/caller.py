"""The tools that the session's caller runs. The supervisor passes each call on, and waits for its result."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import Any

from harness_host.model.types import ToolDefinition
from harness_host.tools.base import Action, ToolError, UnknownOutcome
from hotbed.content.schemas import Schema
from hotbed.policy.effects import RunCallerTool
from hotbed.protocol.frames import CallerResult
from hotbed.settings.agents import CallerTool

AskCaller = Callable[[CallerTool, dict[str, Any]], Awaitable[CallerResult | None]]


class RemoteTool:
    def __init__(self, declared: CallerTool, ask: AskCaller) -> None:
        self._declared, self._ask = declared, ask
        self.definition = ToolDefinition(declared.name, declared.description, declared.parameters)

    def is_concurrent(self, arguments: dict[str, Any]) -> bool:
        return self._declared.read_only

    def expect_call(self) -> None:
        """Has the validator, which is slow to import, built while the model writes the arguments."""
        asyncio.get_running_loop().call_soon(lambda: self._schema)

    def prepare(self, arguments: dict[str, Any]) -> Action:
        declared = self._declared
        try:
            self._schema.check(arguments)
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {error}. Call the tool again.") from None
        effect = RunCallerTool(declared.name, declared.read_only, declared.confirm)
        # The supervisor syncs the intent itself before it tells the caller, and takes no checkpoint.
        return Action(partial(self._call, arguments), (effect,), side_effects=False)

    @cached_property
    def _schema(self) -> Schema:
        return Schema(self._declared.parameters)

    async def _call(self, arguments: dict[str, Any]) -> str:
        result = await self._ask(self._declared, arguments)
        if result is None:
            raise UnknownOutcome(
                f"No result came within {self._declared.timeout_ms} ms, so the outcome of this call is "
                "unknown: it may have had its effects. Check them before you repeat it."
            )
        if result.failed:
            raise ToolError(result.text or "The tool failed and gave no reason.")
        return result.text
