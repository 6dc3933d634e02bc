"""The harness's own connection to the sidecar. It opens when first needed, and again after a restart."""

import asyncio
import socket
from collections.abc import Callable

import msgspec

from hotbed.processes.unix_socket import at_short_path
from hotbed.protocol.channel import Channel
from hotbed.protocol.pending import PendingRequests
from hotbed.protocol.sidecar import (
    Abandon,
    Elicit,
    Elicited,
    Fetch,
    Interim,
    ServerRequest,
    SidecarAnswer,
    ToCaller,
    Unavailable,
)

_decode = msgspec.json.Decoder(ToCaller).decode
OnInterim = Callable[[Interim], None]


class SidecarLink:
    def __init__(self, path: str, token: str) -> None:
        self._path, self._token = path, token
        self._channel: Channel | None = None
        self._pending = PendingRequests[SidecarAnswer | None]()
        self._listeners: dict[int, tuple[OnInterim, asyncio.Timeout]] = {}

    async def ask(
        self, request: Fetch | ServerRequest, timeout_s: float, on_interim: OnInterim | None = None
    ) -> SidecarAnswer | None:
        """None if it was sent and no answer came. Without `on_interim`, a server's question gets no answer."""
        try:
            channel = self._channel or self._open()
        except OSError as error:
            return Unavailable(f"the sidecar cannot be reached ({error.strerror})")
        request.request_id, answer = self._pending.add()
        channel.send(request, at_once=True)
        try:
            async with asyncio.timeout(timeout_s) as clock:
                if on_interim:
                    self._listeners[request.request_id] = on_interim, clock
                return await answer
        except TimeoutError:
            return None
        finally:
            self._listeners.pop(request.request_id, None)
            if answer.cancelled() and not channel.closed:
                channel.send(Abandon(request_id=request.request_id), at_once=True)

    def tell(self, answer: Elicited) -> None:
        if self._channel is not None:
            self._channel.send(answer)

    def close(self) -> None:
        if self._channel is not None:
            self._channel.close()

    def _open(self) -> Channel:
        """The supervisor holds the listening socket, so this succeeds at once even while the sidecar starts."""
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.setblocking(False)
            at_short_path(self._path, sock.connect)
        except OSError:
            sock.close()
            raise
        self._channel = Channel(sock, self._receive, self._on_close)
        self._channel.send_line(self._token.encode())
        return self._channel

    def _receive(self, line: bytes) -> None:
        frame = _decode(line)
        if not isinstance(frame, Interim):
            self._pending.answer(frame.request_id, frame)
        elif frame.request_id in self._listeners:
            on_interim, clock = self._listeners[frame.request_id]
            if isinstance(frame, Elicit) and not clock.expired():
                clock.reschedule(None)  # a person may take any time; the sidecar still times the server
            on_interim(frame)
        elif isinstance(frame, Elicit):
            self.tell(Elicited(frame.number, request_id=frame.request_id))

    def _on_close(self) -> None:
        self._channel = None
        self._pending.answer_all(None)
