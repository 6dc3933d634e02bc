"""A stand-in for the model server, on a socket pair, with one canned reply."""

import asyncio
import socket

from harness_host.model.http.connection import Connection
from hotbed.protocol.records import Call

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


class Understudy:
    """Both the server and the listener: it answers when it hears that the request was sent."""

    def __init__(self, events: tuple[str, ...]) -> None:
        body = "".join(f"data: {event}\n\n" for event in events).encode()
        self._response = b"%b%x\r\n%b\r\n0\r\n\r\n" % (_HEAD, len(body), body)
        self._near, self._far = socket.socketpair()

    async def dial(self) -> Connection:
        _, connection = await asyncio.get_running_loop().create_connection(Connection, sock=self._near)
        return connection

    def close(self) -> None:
        self._far.close()
        self._near.close()

    def on_sent(self) -> None:
        self._far.sendall(self._response)

    def on_output(self) -> None: ...

    def on_text(self, delta: str) -> None: ...

    def on_thinking(self, delta: str) -> None: ...

    def on_call(self, call: Call) -> None: ...

    async def ready(self) -> None: ...
