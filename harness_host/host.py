"""The harness as both transports see it: frames in, frames out, one turn."""

import asyncio
from time import monotonic_ns
from typing import TYPE_CHECKING

from harness_host.processes import ToolProcesses
from harness_host.rehearsal import rehearse
from harness_host.turn import Turn
from harness_host.uplink import Uplink
from harness_host.workbench import Workbench
from hotbed.protocol.channel import Channel
from hotbed.protocol.frames import Answer, Cancel, Load, Ready, Reconnect, Start, Steer, ToHarness

if TYPE_CHECKING:
    from harness_host.acp.host import OutsideHost

_QUIET_S = 0.02  # a prompt often follows its priming at once, and should not wait behind a rehearsal


class Host:
    def __init__(self, channel: Channel, *, standby: bool) -> None:
        self._uplink = Uplink(channel)
        self._processes = ToolProcesses(self._uplink)
        self._standby = standby
        self._workbench: Workbench | None = None
        self._turn: Turn | None = None
        self._outside: OutsideHost | None = None
        self._started: asyncio.Future[Turn | OutsideHost] = asyncio.get_running_loop().create_future()
        self._warming: asyncio.Task[None] | None = None

    async def serve(self) -> None:
        if self._standby and self._warming is None:
            self._warming = asyncio.create_task(self._warm_blank())
        turn = await self._started
        await turn.run()

    def receive(self, frame: ToHarness) -> None:
        match frame:
            case _ if self._outside:
                self._outside.receive(frame)
            case Load(scope=scope) | Start(load=Load(scope=scope)) if scope.profile.harness:
                self._go_outside().receive(frame)
            case Start():
                self._start(frame)
            case Answer():
                self._uplink.answer(frame)
            case Load():
                self._warm(self._load(frame))
            case Reconnect() if self._workbench and not self._turn:
                self._warm(self._workbench)
            case Cancel() if self._turn:
                self._turn.cancel()
            case Steer() if self._turn:
                self._turn.steering.append(frame)

    def _go_outside(self) -> "OutsideHost":
        from harness_host.acp.host import OutsideHost  # here, to keep it out of the fork server

        if self._warming is not None:
            self._warming.cancel()
        self._outside = OutsideHost(self._uplink, self._processes)
        self._started.set_result(self._outside)
        return self._outside

    def _load(self, load: Load) -> Workbench:
        if self._workbench is not None:
            self._workbench.close()
        self._workbench = Workbench(load, self._uplink, self._processes)
        return self._workbench

    def _start(self, start: Start) -> None:
        received_ns = monotonic_ns()
        if self._warming is not None:
            self._warming.cancel()
        workbench = self._load(start.load) if start.load else self._workbench
        assert workbench is not None
        self._turn = Turn(start, workbench, received_ns)
        self._started.set_result(self._turn)

    def _warm(self, workbench: Workbench) -> None:
        if self._warming is not None:
            self._warming.cancel()
        workbench.prime()
        self._warming = asyncio.create_task(self._warm_primed(workbench))

    async def _warm_blank(self) -> None:
        await rehearse("openai")
        self._uplink.send(Ready())

    async def _warm_primed(self, workbench: Workbench) -> None:
        await asyncio.sleep(_QUIET_S)
        await workbench.shell.prepare()
        await rehearse(workbench.profile.model.api)
        self._uplink.send(Ready())
