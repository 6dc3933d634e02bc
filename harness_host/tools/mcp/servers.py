"""Requests to MCP servers, with the progress and the questions that come before an answer."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable

from harness_host.tools.base import Observed, ToolContext, ToolError
from harness_host.tools.mcp.link import SidecarLink
from hotbed.protocol import sidecar
from hotbed.protocol.events import Question
from hotbed.protocol.frames import RequestResult
from hotbed.protocol.records import Content, text_of
from hotbed.settings.sources import SourceRules

_REACHING_S = sidecar.START_TIMEOUT_S + sidecar.LIST_TIMEOUT_S
Ask = Callable[[Question], Awaitable[RequestResult]]  # on behalf of the current call


class Servers:
    def __init__(self, link: SidecarLink, context: ToolContext, ask: Ask) -> None:
        self.context, self._link, self._ask = context, link, ask

    async def request(
        self, rules: SourceRules, request: sidecar.ServerRequest, observed: Observed | None = None
    ) -> sidecar.SidecarAnswer | None:
        """None if it was sent and no answer came."""
        call = contextvars.copy_context()  # frames arrive outside the call's task
        asking: asyncio.Task[None] | None = None

        def on_interim(frame: sidecar.Interim) -> None:
            nonlocal asking
            if isinstance(frame, sidecar.Progressed):
                if observed:
                    observed.recent_output = lambda: (0, frame.text)
                return
            if asking:
                asking.cancel()
            if isinstance(frame, sidecar.Elicit):
                asking = asyncio.create_task(self._elicit(rules.name, frame), context=call.copy())

        try:
            return await self._link.ask(request, rules.timeout_s + _REACHING_S, on_interim)
        finally:
            if asking:
                asking.cancel()

    async def _elicit(self, server: str, request: sidecar.Elicit) -> None:
        from harness_host.tools.mcp.elicitation import answer_form  # few turns need it

        answer = sidecar.Elicited(request.number)
        try:
            answer = await answer_form(server, request, self._ask)
        finally:
            answer.request_id = request.request_id
            self._link.tell(answer)


def content_of(answer: sidecar.SidecarAnswer | None, server: str) -> Content:
    """Of a request that changes nothing. Raises ToolError."""
    match answer:
        case sidecar.Returned(content, failed=False):
            return content
        case sidecar.Returned(content):
            raise ToolError(text_of(content))
        case sidecar.Unavailable(reason):
            raise ToolError(f"{server} is unavailable: {reason}")
    raise ToolError("The sidecar was lost before it answered.")
