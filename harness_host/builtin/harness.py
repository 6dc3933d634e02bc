"""Hotbed's own harness, from loading to the start of its turn."""

import asyncio

from harness_host.builtin.budget import Meter
from harness_host.builtin.factory import load_agent
from harness_host.builtin.turn import BuiltinTurn
from harness_host.builtin.warm_up import QUIET_S, warm_up
from harness_host.supervisor_client import SupervisorClient
from harness_host.tools.base import Processes
from hotbed.failpoints import failpoint
from hotbed.protocol.frames import ExtendContext, LoadHarness, Ready, RunHarness, StartPrefill, StopPrefill


class BuiltinHarness:
    def __init__(self, load: LoadHarness, supervisor: SupervisorClient, processes: Processes) -> None:
        meter = Meter(supervisor, limited=load.config.profile.settings.max_cost_usd is not None)
        self._runtime = load_agent(load, supervisor, processes, meter)
        self._warming: asyncio.Task[None] | None = None

    def prime(self) -> None:
        self._stop_warming()
        self._runtime.prime()
        self._warming = asyncio.create_task(self._warm())

    def extend(self, gained: ExtendContext) -> None:
        conversation = self._runtime.conversation
        conversation.context.note = gained.note
        conversation.catch_up(gained.steps)

    def expect_prompt(self) -> None:
        self._runtime.conversation.client.upload_early()

    def control_prefill(self, frame: StartPrefill | StopPrefill) -> None:
        if isinstance(frame, StartPrefill):
            self._runtime.prefill.start(billed=frame.billed)
        else:
            self._runtime.prefill.stop()

    def start(self, start: RunHarness, received_ns: int) -> BuiltinTurn:
        self._stop_warming()
        self._runtime.prefill.stop_if_unsent()
        return BuiltinTurn(start, self._runtime, received_ns)

    def close(self) -> None:
        self._stop_warming()
        self._runtime.close()

    async def _warm(self) -> None:
        runtime = self._runtime
        failpoint("harness.priming")
        await asyncio.sleep(QUIET_S)
        if endpoint := runtime.profile.model:
            await warm_up(endpoint.api)
        if runtime.workspace_prompt.git is None:
            await asyncio.wait([runtime.learn_git()])  # which goes on if this is cancelled
        runtime.supervisor.send(Ready())

    def _stop_warming(self) -> None:
        if self._warming is not None:
            self._warming.cancel()
