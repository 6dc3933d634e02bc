"""A runner's call to one of the caller's tools."""

from msgspec.structs import replace

from hotbed.protocol.events import ToolRequested
from hotbed.protocol.frames import CallerResult
from supervisor.sessions.repository import new_id
from supervisor.turns.context import TurnContext
from supervisor.turns.state import TurnState


async def ask_caller(turn: TurnContext, request: ToolRequested) -> CallerResult | None:
    """For a call whose intent is on disk. None if no result came in time."""
    if turn.state.ended:
        return None
    request = replace(request, request_id=new_id())
    ending = turn.state.reached(TurnState.ENDING)
    with turn.session.tool_requests.opened(turn.input_id, request) as waiting:
        ending.add_done_callback(lambda _: waiting.settle(None))
        turn.writer.publish(request)
        try:
            return await waiting.result
        finally:
            ending.cancel()
