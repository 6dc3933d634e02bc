"""Runs a whole turn against a loopback stub while nobody waits.

A forked process pays a page fault for each page that it first touches. This takes them early.
"""

import asyncio
import contextlib
import gc
import socket
from collections.abc import Sequence
from typing import Any, get_args

from harness_host.builtin.budget import Meter
from harness_host.builtin.factory import load_agent
from harness_host.builtin.turn import BuiltinTurn
from harness_host.model.http.dial import dial
from harness_host.model.http.route import plan_route
from harness_host.model.loopback_stub import LoopbackStub
from harness_host.model.types import Model
from harness_host.supervisor_client import SupervisorClient
from hotbed.processes.child import ChildProcess
from hotbed.processes.threads import new_event_loop
from hotbed.protocol.channel import Channel
from hotbed.protocol.context import Context
from hotbed.protocol.frames import LoadHarness, RunHarness, StartTurn, TurnConfig, WorkspacePrompt
from hotbed.protocol.records import AssistantMessage, Exchange, Text, UserMessage
from hotbed.settings.declared import TurnSettings
from hotbed.settings.fingerprints import FileFingerprints
from hotbed.settings.profile import Api, Endpoint, Profile

QUIET_S = 0.02  # a new standby is often wanted at once, and that should not wait behind a warm-up
_ROUNDS_TO_SPECIALISE = 9
_DIAL_LIMIT_S = 0.02  # a firewall may drop even these packets
_HISTORY = (
    UserMessage("earlier", 0, (Text("Hello."),)),
    Exchange("earlier", 1, AssistantMessage("earlier", 1, (Text("Hello."),))),
)


class _NoProcesses:
    def start(self, argv: Sequence[str], **options: Any) -> ChildProcess:
        raise OSError("a warm-up runs no tool")

    async def announced(self, pid: int) -> None: ...


def warm_up_before_forking() -> None:
    """Fills the caches and specialises the bytecode once, where each child would otherwise do it again."""
    "".encode("idna")  # every look-up of a host imports this codec
    with contextlib.suppress(Exception), contextlib.closing(new_event_loop()) as loop:
        for _ in range(_ROUNDS_TO_SPECIALISE):
            loop.run_until_complete(warm_up_dialling())
            for api in get_args(Api):
                loop.run_until_complete(warm_up(api))


async def warm_up_dialling() -> None:
    """To a port of its own, which nothing is sent to."""
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        endpoint = Endpoint("loopback", "stub", "openai", url, context_window=0)
        async with asyncio.timeout(_DIAL_LIMIT_S):
            (await dial(plan_route(endpoint, "/", {}), "", "")).reset()


async def warm_up(api: Api) -> None:
    with contextlib.closing(LoopbackStub(api)) as stub:
        await _run_turn(stub.model())
    gc.collect(1)  # so that the real turn allocates from pages that this one has already copied


async def _run_turn(model: Model) -> None:
    profile = Profile(TurnSettings(max_retries=0))
    load = LoadHarness(
        TurnConfig("warm-up", "/", "/", "/", profile, {}),
        WorkspacePrompt("", "", (), FileFingerprints()),
        Context(kept=[*_HISTORY]),
    )
    start = RunHarness(StartTurn("warm-up", (Text("Ready?"),), 0, 0), None, {"harness_load": 0}, 0, 0)
    near, far = socket.socketpair()
    with far, contextlib.closing(Channel(near, lambda _: None, lambda: None)) as nowhere:
        supervisor = SupervisorClient(nowhere)
        runtime = load_agent(load, supervisor, _NoProcesses(), Meter(supervisor), model=model)
        with contextlib.closing(runtime):
            await runtime.conversation.client.connect()  # as a primed turn finds it
            await BuiltinTurn(start, runtime, 0).answer()
