"""The harness as both transports see it: frames in, frames out, one turn."""

import asyncio
from time import monotonic_ns

from harness_host.builtin.harness import BuiltinHarness
from harness_host.builtin.turn import BuiltinTurn
from harness_host.builtin.warm_up import QUIET_S, warm_up, warm_up_dialling
from harness_host.harness import Harness, HarnessTurn
from harness_host.processes import ToolProcesses
from harness_host.supervisor_client import SupervisorClient
from hotbed.failpoints import failpoint
from hotbed.protocol.channel import Channel
from hotbed.protocol.frames import (
    Cancel,
    ExpectPrompt,
    ExtendContext,
    LoadHarness,
    Pause,
    Ready,
    Reconnect,
    RequestResult,
    RunHarness,
    StartPrefill,
    Steer,
    StopPrefill,
    ToHarness,
)


def harness_for(load: LoadHarness, supervisor: SupervisorClient, processes: ToolProcesses) -> Harness:
    if load.config.profile.harness is None:
        return BuiltinHarness(load, supervisor, processes)
    from harness_host.acp.harness import AcpHarness  # here, to keep it out of the fork server

    return AcpHarness(load, supervisor, processes)


class Host:
    def __init__(self, channel: Channel, *, standby: bool) -> None:
        self._supervisor = SupervisorClient(channel)
        self._processes = ToolProcesses(self._supervisor)
        self._standby = standby
        self._harness: Harness | None = None
        self._turn: asyncio.Future[HarnessTurn] = asyncio.get_running_loop().create_future()
        self._warming: asyncio.Task[None] | None = None

    async def serve(self) -> None:
        if self._standby and self._harness is None:
            self._warming = asyncio.create_task(self._warm_blank())
        turn = await self._turn
        await turn.run()

    def receive(self, frame: ToHarness) -> None:
        match frame:
            case RunHarness():
                self._start(frame)
            case RequestResult():
                self._supervisor.answer(frame)
            case LoadHarness():
                self._load(frame).prime()
            case ExtendContext():
                assert isinstance(self._harness, BuiltinHarness)  # no other is primed during a turn
                self._harness.extend(frame)
            case Reconnect() if self._harness and not self._turn.done():
                self._harness.prime()
            case ExpectPrompt() if self._harness and not self._turn.done():
                self._harness.expect_prompt()
            case StartPrefill() | StopPrefill() if isinstance(self._harness, BuiltinHarness):
                self._harness.control_prefill(frame)
            case Cancel() if self._turn.done():
                self._turn.result().cancel()
            case Steer() if self._turn.done():
                self._turn.result().steer(frame)
            case Pause() if self._turn.done() and isinstance(turn := self._turn.result(), BuiltinTurn):
                turn.pause(frame)

    def _load(self, load: LoadHarness) -> Harness:
        if self._warming is not None:
            self._warming.cancel()
        if self._harness is not None:
            self._harness.close()
        self._harness = harness_for(load, self._supervisor, self._processes)
        return self._harness

    def _start(self, start: RunHarness) -> None:
        received_ns = monotonic_ns()
        failpoint("harness.turn_received", start.turn.content, self._supervisor.channel)
        harness = self._load(start.load) if start.load else self._harness
        assert harness is not None
        self._turn.set_result(harness.start(start, received_ns))

    async def _warm_blank(self) -> None:
        """No session is known yet, so this guesses the commonest harness and API."""
        await asyncio.sleep(QUIET_S)
        await warm_up_dialling()
        await warm_up("openai")
        self._supervisor.send(Ready())
