"""The turns that the chat is following. A session's own come one after another; side questions do not wait."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator

from rich.console import RenderableType

from hotbed.client.turn import AsyncTurn, Event
from hotbed.errors import HotbedError
from hotbed.ui.chat.blocks import ScreenBlock, Show, plain_text
from hotbed.ui.chat.footer import SessionFacts
from hotbed.ui.chat.prompts import prompt_block
from hotbed.ui.chat.view import TurnView
from hotbed.ui.items import ApprovalOpened

_FROM_ELSEWHERE = ["from another client"]
_BEFORE_ITS_START = ("input_stored", "warning")


class FollowedTurns:
    def __init__(
        self,
        show: Show,
        refresh: Callable[[], None],
        restore_input: Callable[[str], None],
        status: SessionFacts,
    ) -> None:
        self.known: set[str] = set()  # the input_id of each turn that has been followed
        self._show, self._refresh, self._restore_input, self._status = show, refresh, restore_input, status
        self._tasks: dict[AsyncTurn, asyncio.Task[None]] = {}
        self._views: dict[AsyncTurn, TurnView] = {}
        self._asides: set[AsyncTurn] = set()
        self._from_elsewhere: set[str] = set()
        self._in_order = asyncio.Lock()

    def __bool__(self) -> bool:
        return bool(self._tasks)

    @property
    def holds_session(self) -> bool:
        return len(self._tasks) > len(self._asides)

    @property
    def shown_request(self) -> tuple[AsyncTurn, ApprovalOpened] | None:
        return next(
            ((turn, view.shown_request) for turn, view in self._views.items() if view.shown_request), None
        )

    def add(
        self,
        turn: AsyncTurn,
        activity: str = "working",
        *,
        if_silent: str = "",
        if_unsent: Callable[[], None] | None = None,
    ) -> None:
        self._start(turn, self._follow_in_order(turn, activity, if_silent, if_unsent))

    def add_aside(self, turn: AsyncTurn, question: str) -> None:
        self._asides.add(turn)
        self._start(turn, self._follow_aside(turn, question))

    def add_from_elsewhere(self, turn: AsyncTurn, prompt: Callable[[], Awaitable[str | None]]) -> None:
        """`prompt` is asked once the turn has started. A turn that has none in the conversation is not shown."""
        self._from_elsewhere.add(turn.input_id)
        self._start(turn, self._follow_from_elsewhere(turn, prompt))

    def live_blocks(self, height: int) -> Iterator[ScreenBlock]:
        for view in self._views.values():
            view.settle()
            yield from view.live_blocks(height)

    async def cancel(self) -> None:
        """Last first, so that a follow-up does not start as the turn before it ends.

        Of other clients' turns, only the one on the screen is meant.
        """
        meant = [t for t in self._tasks if t in self._views or t.input_id not in self._from_elsewhere]
        for turn in reversed(meant):
            try:
                await turn.cancel()
            except HotbedError as error:  # the turns before it must still stop
                self._show(plain_text(str(error), "red"))

    async def detach(self) -> None:
        """The turns go on in the daemon."""
        tasks = dict(self._tasks)
        for task in tasks.values():
            task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
        for turn in tasks:
            self._forget(turn)

    def _start(self, turn: AsyncTurn, following: Awaitable[None]) -> None:
        async def follow() -> None:
            try:
                await following
            except (HotbedError, OSError) as error:
                self._show(plain_text(str(error), "red"))
            finally:
                self._forget(turn)

        self.known.add(turn.input_id)
        self._tasks[turn] = asyncio.create_task(follow())

    async def _follow_in_order(
        self, turn: AsyncTurn, activity: str, if_silent: str, if_unsent: Callable[[], None] | None
    ) -> None:
        shown = False

        def show(item: ScreenBlock | RenderableType) -> None:
            nonlocal shown
            shown = True
            self._show(item)

        async with self._in_order:
            view = TurnView(show, self._status, activity)
            await self._follow(turn, view)
            if view.unsent and if_unsent:
                if_unsent()
            elif view.unsent:
                self._restore_input(view.unsent)
            if if_silent and not shown:
                self._show(plain_text(if_silent))

    async def _follow_from_elsewhere(
        self, turn: AsyncTurn, prompt: Callable[[], Awaitable[str | None]]
    ) -> None:
        async with self._in_order:
            while (event := await anext(turn)).event_type in _BEFORE_ITS_START:
                pass
            if not turn.terminal and (text := await prompt()) is not None:
                self._show(prompt_block(text, _FROM_ELSEWHERE))
                view = TurnView(self._show, self._status)
                view.take(event)
                await self._follow(turn, view)

    async def _follow_aside(self, turn: AsyncTurn, question: str) -> None:
        """Its answer comes in one piece, so that it does not mingle with a running turn's."""
        held: list[ScreenBlock | RenderableType] = [plain_text(f"btw: {question}", "cyan")]

        def show(item: ScreenBlock | RenderableType) -> None:
            held.append(item)
            if view.approvals:
                release()

        def release() -> None:
            while held:
                self._show(held.pop(0))

        view = TurnView(show, SessionFacts(), "btw")
        try:
            await self._follow(turn, view)
        finally:
            release()

    async def _follow(self, turn: AsyncTurn, view: TurnView) -> None:
        self._views[turn] = view
        self._refresh()
        try:
            async for event in turn:
                view.take(event)
                self._show_steer_from_elsewhere(event)
                self._refresh()
        finally:
            view.approvals.clear()
            view.settle(final=True)

    def _show_steer_from_elsewhere(self, event: Event) -> None:
        if event.event_type == "steered":
            input_id = event.payload["input_id"]
            if input_id in self._from_elsewhere:
                self._show(prompt_block(event.payload["text"], _FROM_ELSEWHERE))

    def _forget(self, turn: AsyncTurn) -> None:
        turn.close()
        self._tasks.pop(turn, None)
        self._views.pop(turn, None)
        self._asides.discard(turn)
        self._refresh()
