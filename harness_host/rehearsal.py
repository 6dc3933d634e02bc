"""Runs a whole turn against a stand-in model while nobody waits.

A forked process pays a page fault for each page that it first touches. This takes them early.
"""

import asyncio
import contextlib
import socket
from collections.abc import Sequence
from typing import Any, get_args

import uvloop
from msgspec.structs import replace

from harness_host.turn import Turn
from harness_host.uplink import Uplink
from harness_host.workbench import Workbench
from hotbed.protocol.channel import Channel
from hotbed.protocol.context import Context
from hotbed.protocol.frames import Begin, Load, Plan, Scope, Start
from hotbed.protocol.records import Text
from hotbed.settings.declared import TurnSettings
from hotbed.settings.inputs import Inputs
from hotbed.settings.profile import Api, Endpoint, Profile

_ROUNDS_TO_SPECIALISE = 4
_MODEL = Endpoint("rehearsal", "rehearsal", "openai", "http://rehearsal.invalid", context_window=1 << 20)


class _NoProcesses:
    def spawn(self, argv: Sequence[str], **options: Any) -> tuple[int, asyncio.Future[int]]:
        raise OSError("a rehearsal runs no tool")

    async def announced(self, pid: int) -> None: ...


def rehearse_before_forking() -> None:
    """Fills the caches and specialises the bytecode once, where each child would otherwise do it again."""
    "".encode("idna")  # every look-up of a host imports this codec
    with contextlib.suppress(Exception), contextlib.closing(uvloop.new_event_loop()) as loop:
        for api in get_args(Api) * _ROUNDS_TO_SPECIALISE:
            loop.run_until_complete(rehearse(api))


async def rehearse(api: Api) -> None:
    profile = Profile(TurnSettings(max_retries=0), replace(_MODEL, api=api))
    load = Load(Scope("rehearsal", "/", "/", "/", profile, {}), Plan("", "", (), Inputs()), Context())
    start = Start(Begin("rehearsal", (Text("Ready?"),), 0, 0), None, {"harness_load": 0}, 0, 0)
    near, far = socket.socketpair()
    with far, contextlib.closing(Channel(near, lambda _: None, lambda: None)) as nowhere:
        workbench = Workbench(load, Uplink(nowhere), _NoProcesses())
        with contextlib.closing(workbench), workbench.conversation.client.understudied():
            await Turn(start, workbench, 0).answer()
