"""Takes the built-in harness's place in a runner whose session names an outside one."""

import asyncio

from harness_host.acp.session import Session
from harness_host.acp.turn import Turn
from harness_host.processes import ToolProcesses
from harness_host.uplink import Uplink
from hotbed.protocol.frames import Answer, Cancel, Load, Ready, Reconnect, Start, ToHarness


class OutsideHost:
    def __init__(self, uplink: Uplink, processes: ToolProcesses) -> None:
        self._uplink, self._processes = uplink, processes
        self._session: Session | None = None
        self._turn: asyncio.Future[Turn] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        await (await self._turn).run()

    def receive(self, frame: ToHarness) -> None:
        """ACP cannot steer, so a Steer is left to run as the next turn."""
        match frame:
            case Start():
                self._start(frame)
            case Answer():
                self._uplink.answer(frame)
            case Load():
                self._prime(frame)
            case Reconnect() if self._session and self._session.spoiled and not self._turn.done():
                self._prime(self._session.load)
            case Cancel() if self._turn.done():
                self._turn.result().cancel()

    def _open(self, load: Load, *, aside: bool = False) -> Session:
        if self._session is not None:
            self._session.discard()
        self._session = Session(load, self._uplink, self._processes, aside=aside)
        return self._session

    def _prime(self, load: Load) -> None:
        # Ready even after a failure: the turn tries again, and has someone to tell.
        self._open(load).opening.add_done_callback(lambda _: self._uplink.send(Ready()))

    def _start(self, start: Start) -> None:
        session = waiting = self._session
        if start.load is not None:
            session = self._open(start.load, aside=start.begin.aside)
        elif waiting is not None and waiting.spoiled:
            session = self._open(waiting.load)
        assert session is not None
        self._turn.set_result(Turn(start, session, self._uplink, self._processes, primed=session is waiting))
