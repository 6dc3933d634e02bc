"""A turn's states, and the one place that moves it between them."""

import asyncio
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any

from hotbed.protocol.events import TerminalPayload
from supervisor.store.rows import StoredState, TurnRow


class TurnState(IntEnum):
    QUEUED = auto()  # behind its session's earlier turns, or waiting for a slot
    ADMITTED = auto()  # it has a slot
    STARTING = auto()  # it has its place in the conversation, and no runner yet
    RUNNING = auto()  # a runner has its request
    SUSPENDED = auto()  # it has no slot and no runner, and waits for a person or the next daemon
    ENDING = auto()  # its outcome is decided, and the terminal event is on its way to the disk
    DONE = auto()  # the terminal event is published; the runner may still compact the session
    CLOSED = auto()  # it is stored as done, and its runner has gone


_NEXT = {
    # A turn that was suspended before a restart is suspended again from the queue.
    TurnState.QUEUED: (TurnState.ADMITTED, TurnState.SUSPENDED, TurnState.ENDING),
    TurnState.ADMITTED: (TurnState.STARTING, TurnState.ENDING),
    TurnState.STARTING: (TurnState.RUNNING, TurnState.ENDING),
    TurnState.RUNNING: (TurnState.SUSPENDED, TurnState.ENDING),
    TurnState.SUSPENDED: (TurnState.STARTING, TurnState.ENDING),
    TurnState.ENDING: (TurnState.DONE, TurnState.CLOSED),  # the latter only after an error of ours
    TurnState.DONE: (TurnState.CLOSED,),
    TurnState.CLOSED: (),
}
# A restart needs to know only whether a turn may have had effects, and whether it is over.
_STORED_AS = {TurnState.STARTING: StoredState.RUNNING, TurnState.DONE: StoredState.DONE}


class StateMachine:
    def __init__(self, row: TurnRow, on_ending: Callable[[], None]) -> None:
        self.current = TurnState.QUEUED
        self.outcome: TerminalPayload | None = None
        self._row, self._on_ending = row, on_ending
        self._waiters: list[tuple[TurnState, asyncio.Future[None]]] = []

    @property
    def ended(self) -> bool:
        return self.outcome is not None

    def move(self, state: TurnState) -> None:
        assert state in _NEXT[self.current], f"{self.current.name} to {state.name}"
        self.current = state
        self._row.state = _STORED_AS.get(state, self._row.state)
        if self._waiters:
            self._wake()

    def end(self, outcome: TerminalPayload) -> None:
        """The first outcome stands."""
        if not self.ended:
            self.outcome = outcome
            self.move(TurnState.ENDING)
            self._on_ending()

    def reached(self, state: TurnState) -> asyncio.Future[None]:
        """Resolves once the turn is in that state or a later one. Each caller gets its own, to cancel at will."""
        future = asyncio.get_running_loop().create_future()
        if state <= self.current:
            future.set_result(None)
        else:
            self._waiters.append((state, future))
        return future

    async def wait_unless_ended(self, work: asyncio.Future[Any]) -> None:
        await asyncio.wait((work, self.reached(TurnState.ENDING)), return_when=asyncio.FIRST_COMPLETED)

    def _wake(self) -> None:
        for state, future in self._waiters:
            if state <= self.current and not future.done():
                future.set_result(None)
        self._waiters = [(state, future) for state, future in self._waiters if not future.done()]
