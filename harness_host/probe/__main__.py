"""Reads one Probe from a socket, and answers with its checks."""

import asyncio
import socket
import sys

import msgspec
import uvloop

from harness_host.probe.model import check_endpoint
from harness_host.probe.sandbox import check_sandbox
from hotbed.processes.lifetime import require_build
from hotbed.protocol.doctor import Check, Probe


async def _examine(probe: Probe) -> list[Check]:
    results = await asyncio.gather(*map(check_endpoint, probe.endpoints), check_sandbox(probe))
    return [check for checks in results for check in checks]


def main(build: str, descriptor: str) -> None:
    require_build(build)
    with socket.socket(fileno=int(descriptor)) as sock, sock.makefile("rb") as requests:
        sock.set_inheritable(False)
        probe = msgspec.json.decode(requests.readline(), type=Probe)
        sock.sendall(msgspec.json.encode(uvloop.run(_examine(probe))))


main(*sys.argv[1:])
