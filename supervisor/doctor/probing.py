"""Runs the harness's probe, which is a program because the supervisor never imports the harness."""

import msgspec

from hotbed.protocol.doctor import Check, Probe
from supervisor.processes.children import Children
from supervisor.processes.question import ask_program

_TIMEOUT_S = 30


async def run_probe(children: Children, probe: Probe) -> list[Check]:
    try:
        return await ask_program(children, "harness_host.probe", probe, list[Check], _TIMEOUT_S)
    except (OSError, msgspec.DecodeError):
        fix = "See `hotbed logs`. After an upgrade, run `hotbed service install` or `hotbed stop`."
        return [
            Check("daemon", "fail", "The program that checks the model and the sandbox gave no answer.", fix)
        ]
