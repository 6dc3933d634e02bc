"""Runs a whole turn against a stand-in model while nobody waits.

A forked process pays a page fault for each page that it first touches. This takes them early.
"""

import contextlib
import socket

from msgspec.structs import replace

from harness_host.processes import ToolProcesses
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

_MODEL = Endpoint("rehearsal", "rehearsal", "openai", "http://rehearsal.invalid", context_window=1 << 20)


async def rehearse(api: Api, processes: ToolProcesses) -> None:
    profile = Profile(TurnSettings(max_retries=0), replace(_MODEL, api=api))
    load = Load(Scope("rehearsal", "/", "/", "/", profile, {}), Plan("", "", (), Inputs()), Context())
    start = Start(Begin("rehearsal", (Text("Ready?"),), 0, 0), None, {"harness_load": 0}, 0, 0)
    near, far = socket.socketpair()
    with far, contextlib.closing(Channel(near, lambda _: None, lambda: None)) as nowhere:
        workbench = Workbench(load, Uplink(nowhere), processes)
        with contextlib.closing(workbench), workbench.conversation.client.understudied():
            await Turn(start, workbench, 0).answer()
