"""A model that adds as little as it can: replies encoded ahead of time, on blocking sockets.

It reads the whole request before it answers, as a real one must, but never parses the body.
It has a process of its own, so that it shares no interpreter lock with the client's stopwatch.
"""

import multiprocessing
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection as Pipe
from typing import NamedTuple

from hotbed.scripted import Reply, chat, responses
from hotbed.scripted.reply import Answer
from hotbed.scripted.stream import Stream
from scripts.bench.connection import HEAD_END, LAST_CHUNK, content_length

MARK = "[scripted]"
ANSWER = Reply(f"{MARK} Done.")
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_LARGEST_REQUEST = 4 << 20
_BUFFERS = 16


class Served(NamedTuple):
    received_ns: int  # the request's last byte was read
    answered_ns: int  # the reply's last write began
    size: int
    body: bytes  # empty unless it was asked for


class InstantModel:
    def __init__(self, control: Pipe) -> None:
        self._control = control
        self.port: int = control.recv()
        self.url = f"http://127.0.0.1:{self.port}"

    def script(self, replies: Sequence[Reply] = (), keep_bodies: bool = False) -> None:
        """Forget what was served. The next requests get these replies, and later ones get `ANSWER`."""
        self._control.send((replies, keep_bodies))
        self._control.recv()

    def served(self) -> list[Served]:
        self._control.send(None)
        return list(self._control.recv())


@contextmanager
def instant_model() -> Iterator[InstantModel]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs,))
    with theirs:
        process.start()
    try:
        with ours:
            yield InstantModel(ours)
    finally:
        process.join()


class _Encoded(NamedTuple):
    writes: list[bytes]
    pace_s: float


def _encode(reply: Reply, number: int, wire: Callable[[Answer], Stream] = chat.stream) -> _Encoded:
    """One write for each part, as from a real server. The first carries the head and the last the ending."""
    stream = wire(Answer(reply, number, request_bytes=4000))
    writes = [_chunk(part) for part in stream.parts]
    writes[0] = _HEAD + _chunk(stream.opening) + writes[0]
    writes[-1] += _chunk(stream.closing) + LAST_CHUNK
    return _Encoded(writes, reply.pace_s)


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


class _Server:
    def __init__(self) -> None:
        self.served: list[Served] = []
        self._default = _encode(ANSWER, 0)
        self._for_responses = _encode(ANSWER, 0, responses.stream)
        self._queued: deque[_Encoded] = deque()
        self._keep_bodies = False
        # Fresh memory costs page faults, which would count against the side that opens more connections.
        self._buffers = [bytearray(b" ") * _LARGEST_REQUEST for _ in range(_BUFFERS)]

    def script(self, replies: Sequence[Reply], keep_bodies: bool) -> None:
        self._queued = deque(_encode(reply, number) for number, reply in enumerate(replies, 1))
        self._keep_bodies = keep_bodies
        self.served = []

    def accept(self, listener: socket.socket) -> None:
        while True:
            client, _ = listener.accept()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._converse, args=(client,), daemon=True).start()

    def _converse(self, client: socket.socket) -> None:
        buffer = self._buffers.pop() if self._buffers else bytearray(_LARGEST_REQUEST)
        with client, suppress(ConnectionError):
            while True:
                body = _receive(client, buffer)
                if buffer.startswith(b"GET "):  # codex asks for a list of models
                    client.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                    continue
                usual = self._for_responses if buffer.startswith(b"POST /v1/responses") else self._default
                self._answer(client, body, usual)
        self._buffers.append(buffer)

    def _answer(self, client: socket.socket, body: memoryview, usual: _Encoded) -> None:
        received_ns = time.monotonic_ns()
        writes, pace_s = self._queued.popleft() if self._queued else usual
        kept = bytes(body) if self._keep_bodies else b""
        for number, write in enumerate(writes, 1):
            if pace_s:
                time.sleep(max(received_ns / 1e9 + number * pace_s - time.monotonic(), 0))
            if number == len(writes):
                self.served.append(Served(received_ns, time.monotonic_ns(), len(body), kept))
            client.sendall(write)


def _receive(client: socket.socket, buffer: bytearray) -> memoryview:
    view, filled = memoryview(buffer), 0
    while (head_end := buffer.find(HEAD_END, 0, filled)) < 0:
        filled += _read_some(client, view[filled:])
    length = 0 if buffer.startswith(b"GET ") else content_length(buffer[:head_end])
    if length is None:
        raise ValueError("the instant model needs a Content-Length")
    start = head_end + len(HEAD_END)
    while filled < start + length:
        filled += _read_some(client, view[filled:])
    return view[start:filled]


def _read_some(client: socket.socket, into: memoryview) -> int:
    if size := client.recv_into(into):
        return size
    raise ConnectionError


def _serve(control: Pipe) -> None:
    server, listener = _Server(), socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=server.accept, args=(listener,), daemon=True).start()
    control.send(listener.getsockname()[1])
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if order := control.recv():
                server.script(*order)
            control.send(server.served)
