"""The caller's side of its own tools: what waits, who runs it, and its result."""

import msgspec
from aiohttp import web

from hotbed.content.schemas import require_shallow
from hotbed.errors import HotbedError
from hotbed.protocol import api, replies
from hotbed.protocol.frames import CallerResult
from supervisor.api.grant import grant_of
from supervisor.api.replies import read_body
from supervisor.api.route import Route, get, post
from supervisor.api.session_routes import SESSION
from supervisor.sessions.tool_requests import OpenToolRequest
from supervisor.state import DaemonState
from supervisor.turns.turn import LiveTurn


class ToolRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._sessions, self._turns = daemon.sessions, daemon.turns

    def table(self) -> list[Route]:
        return [
            post(
                f"{SESSION}/tool_results/{{request_id}}",
                self.answer,
                "Give a tool's result",
                scope="run",
                body=api.ToolAnswer,
            ),
            post(
                f"{SESSION}/tool_requests/{{request_id}}/claim",
                self.claim,
                "Claim a tool request",
                scope="run",
            ),
            get(f"{SESSION}/tool_requests", self.pending, "List the tool requests that wait", scope="read"),
        ]

    async def answer(self, request: web.Request) -> replies.ToolRequestTaken:
        result = _result_of(await read_body(request, api.ToolAnswer))
        (await self._waiting(request)).settle(result)
        return replies.ToolRequestTaken(request.match_info["request_id"])

    async def claim(self, request: web.Request) -> replies.ToolRequestTaken:
        (await self._waiting(request)).claim()
        return replies.ToolRequestTaken(request.match_info["request_id"])

    async def pending(self, request: web.Request) -> replies.ToolRequestList:
        session, listed = await self._sessions.get(request.match_info["session_id"]), []
        for waiting in session.tool_requests.pending():
            state = {"input_id": waiting.input_id, "asked_at": waiting.asked_at, "claimed": waiting.claimed}
            fields = msgspec.structs.asdict(waiting.request) | state
            listed.append(msgspec.convert(fields, replies.WaitingToolRequest))
        return replies.ToolRequestList(listed)

    async def _waiting(self, request: web.Request) -> OpenToolRequest:
        session = await self._sessions.get(request.match_info["session_id"])
        waiting = session.tool_requests.find(request.match_info["request_id"])
        if isinstance(turn := self._turns.find(session, waiting.input_id), LiveTurn):
            grant_of(request).require_turn(turn)
        return waiting


def _result_of(body: api.ToolAnswer) -> CallerResult:
    """Text stays as it is, and any other value becomes its JSON."""
    reason = body.error if isinstance(body.error, str) else ""
    if body.result is msgspec.UNSET and not body.error:
        raise HotbedError("bad_request", "Give the tool's `result`, or an `error`.")
    if body.result is msgspec.UNSET or (body.result is None and body.error):
        text = ""
    elif isinstance(body.result, str):
        text = body.result
    else:
        try:
            require_shallow(body.result)
        except ValueError as error:
            raise HotbedError("bad_request", f"The `result` cannot be taken: {error}.") from None
        text = msgspec.json.encode(body.result).decode()
    text = "\n".join(filter(None, (reason, text)))
    if len(text.encode()) > api.RESULT_LIMIT:
        raise HotbedError("too_large", f"A tool's result is over the limit of {api.RESULT_LIMIT} bytes.")
    return CallerResult(text, failed=bool(body.error))
