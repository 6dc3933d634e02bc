"""The socket on which harnesses fetch catalogues and call tools."""

import asyncio
import contextlib
import hmac
import socket
from collections.abc import Awaitable, Callable

import msgspec

from hotbed.protocol.channel import Channel
from hotbed.protocol.sidecar import (
    TOKEN_BYTES,
    Abandon,
    Elicited,
    Fetch,
    FromHarness,
    ServerRequest,
    SidecarAnswer,
    Unavailable,
)
from sidecar_mcp.context import SidecarContext
from sidecar_mcp.requester import Requester
from sidecar_mcp.server import Server

_GREETING_S = 5.0
_decode = msgspec.json.Decoder(FromHarness).decode
Find = Callable[[str], Awaitable[Server | None]]


async def accept_callers(listener: socket.socket, token: str, find: Find, context: SidecarContext) -> None:
    async def admit(sock: socket.socket) -> None:
        if hmac.compare_digest(await _greeting(sock), f"{token}\n".encode()):
            HarnessConnection(sock, find, context)
        else:
            sock.close()

    listener.setblocking(False)
    while True:
        try:
            context.start(admit((await asyncio.get_running_loop().sock_accept(listener))[0]))
        except OSError:  # out of descriptors, for now
            await asyncio.sleep(0.1)


async def _greeting(sock: socket.socket) -> bytes:
    """A sandboxed command may be able to reach the socket, so nothing more is read from a stranger."""
    received, size = b"", TOKEN_BYTES + 1
    with contextlib.suppress(OSError):
        async with asyncio.timeout(_GREETING_S):
            while len(received) < size:
                if not (more := await asyncio.get_running_loop().sock_recv(sock, size - len(received))):
                    break
                received += more
    return received


class HarnessConnection:
    def __init__(self, sock: socket.socket, find: Find, context: SidecarContext) -> None:
        self._find, self._context = find, context
        self._open: dict[int, tuple[asyncio.Task[None], Requester]] = {}
        self._channel = Channel(sock, self._receive, self._on_close)

    def _receive(self, line: bytes) -> None:
        request = _decode(line)
        if isinstance(request, Abandon):
            self._abandon(request.request_id)
        elif not isinstance(request, Elicited):
            requester = Requester(self, request.request_id, self._channel.send)
            self._open[request.request_id] = asyncio.create_task(self._answer(request, requester)), requester
        elif request.request_id in self._open:
            self._open[request.request_id][1].answer(request)

    def _abandon(self, request_id: int) -> None:
        if request_id in self._open:
            task, requester = self._open.pop(request_id)
            task.cancel()
            requester.finish(answered=False)

    async def _answer(self, request: Fetch | ServerRequest, requester: Requester) -> None:
        answer: SidecarAnswer
        if (server := await self._find(request.key)) is None:
            answer = Unavailable("its config has changed since this turn was sent")
        elif isinstance(request, Fetch):
            answer = await server.catalogue(request)
        else:
            answer = await server.answer(request, requester)
        answer.request_id = request.request_id
        self._channel.send(answer, at_once=True)
        if self._open.pop(request.request_id, None):
            requester.finish(answered=True)

    def _on_close(self) -> None:
        for request_id in list(self._open):
            self._abandon(request_id)
