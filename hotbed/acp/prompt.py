"""One `session/prompt`: the turn's events go to the editor, and its answers and cancel come back."""

import asyncio
import contextlib
from collections.abc import Awaitable

from hotbed.acp.asking import accepts_plan, ask_about
from hotbed.acp.updates import EditorView, usage_update
from hotbed.client.session import AsyncSession
from hotbed.client.turn import AsyncTurn
from hotbed.errors import HotbedError
from hotbed.ui import items
from hotbed.ui.reducer import EventReducer


class RunningPrompt:
    def __init__(self, view: EditorView, session: AsyncSession) -> None:
        self.ended = asyncio.Event()
        self.proposed_plan = False
        self._view, self._session = view, session
        self._turn: AsyncTurn | None = None
        self._approvals: dict[str, asyncio.Task[None]] = {}
        self._plan_request: asyncio.Task[bool] | None = None
        self._ending: items.TurnEnded | None = None
        self._cancelled = False

    async def follow(self, starting: Awaitable[AsyncTurn]) -> str:
        """Returns the stop reason. Raises HotbedError if the turn fails."""
        self._turn = turn = await starting
        try:
            if self._cancelled:
                await turn.cancel()
            await self._relay(turn)
        finally:
            for approval in self._approvals.values():
                approval.cancel()
            if not turn.terminal:  # the editor has withdrawn the request, or gone
                with contextlib.suppress(HotbedError, OSError):
                    await turn.cancel()
            turn.close()
        await self._view.end_compaction("cancelled" if self._cancelled else "failed")
        return await self._stop_reason(turn)

    async def plan_verdict(self) -> bool | None:
        """Whether the user accepts the plan. None if they cancel the prompt instead."""
        self._plan_request = request = asyncio.create_task(accepts_plan(self._view))
        try:
            await asyncio.wait([request])
        finally:
            request.cancel()
        return None if self._cancelled else request.result()

    async def cancel(self) -> None:
        self._cancelled = True
        if self._plan_request:
            self._plan_request.cancel()
        if self._turn:
            await self._turn.cancel()

    async def _relay(self, turn: AsyncTurn) -> None:
        reducer = EventReducer()
        async for event in turn:
            shown = list(reducer.reduce(event))
            await self._view.show(shown)
            for item in shown:
                match item:
                    case items.ApprovalOpened():
                        self._approvals[item.request_id] = asyncio.create_task(self._ask(turn, item))
                    case items.ApprovalClosed():  # perhaps by another client
                        self._approvals[item.request_id].cancel()
                    case items.PlanShown():
                        self.proposed_plan = True
                    case items.TurnEnded():
                        self._ending = item
                        if item.context:
                            cost = await self._session_cost()
                            await self._view.send(
                                usage_update(item.context.tokens, item.context.window, cost)
                            )

    async def _session_cost(self) -> float | None:
        with contextlib.suppress(HotbedError, OSError):  # the turn has ended well all the same
            cost: float | None = (await self._session.info()).get("cost_usd")
            return cost
        return None

    async def _ask(self, turn: AsyncTurn, approval: items.ApprovalOpened) -> None:
        decision = await ask_about(self._view, approval)
        with contextlib.suppress(HotbedError, OSError):
            try:
                await turn.answer(approval.request_id, **decision._asdict())
            except HotbedError:  # such as for an empty answer. The turn must not wait for ever
                await turn.answer(approval.request_id, allow=False)

    async def _stop_reason(self, turn: AsyncTurn) -> str:
        match self._ending:
            case _ if self._cancelled:  # the protocol wants this after a cancel, however the turn then ended
                return "cancelled"
            case items.TurnEnded(status="refused"):
                return "refusal"
            case items.TurnEnded(status="limit", limit=limit):
                return "max_tokens" if limit.endswith("_tokens") else "max_turn_requests"
        status = (await turn.wait()).status
        return "cancelled" if status == "cancelled" else "end_turn"
