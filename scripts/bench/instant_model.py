"""A model that adds as little as it can: replies encoded ahead of time, on blocking sockets.

It reads the whole request before it answers, as a real one must, but parses it only on the two APIs where
it may continue a conversation: Anthropic's, and the Responses WebSocket.
It has a process of its own, so that it shares no interpreter lock with the client's stopwatch.
"""

import multiprocessing
import socket
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from multiprocessing.connection import Connection as Pipe
from typing import Any, NamedTuple

import orjson

from hotbed.scripted import Reply, chat, messages, responses
from hotbed.scripted.continuation import Json, Refusal, ResponseChain, Threads, continues
from hotbed.scripted.reply import ServedReply
from hotbed.scripted.stream import Stream, data_in
from scripts.bench.connection import LAST_CHUNK
from scripts.bench.server_side import ServerWebSocket, receive_request

MARK = "[scripted]"
ANSWER = Reply(f"{MARK} Done.")
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_LARGEST_REQUEST = 4 << 20
_BUFFERS = 16


class Served(NamedTuple):
    received_ns: int  # the request's last byte was read
    answered_ns: int  # the reply's last write began
    size: int  # of the body that was sent
    body: bytes  # empty unless it was asked for; with all that a continuation stands for
    continued: bool
    websocket: bool


class InstantModel:
    def __init__(self, control: Pipe) -> None:
        self._control = control
        self.port: int = control.recv()
        self.url = f"http://127.0.0.1:{self.port}"

    def script(self, replies: Sequence[Reply] = (), keep_bodies: bool = False) -> None:
        """Forget what was served. The next requests get these replies, and later ones get `ANSWER`."""
        self._call("script", replies, keep_bodies)

    def served(self) -> list[Served]:
        """Without refused continuations, and without requests that ask for no output."""
        return list(self._call("served"))

    def keep_threads_for(self, lifetime_s: float) -> None:
        """How long each later reply over Anthropic's API can be continued."""
        self._call("keep_threads_for", lifetime_s)

    def expire(self) -> None:
        """Forget every thread, and close every WebSocket."""
        self._call("expire")

    def _call(self, method: str, *arguments: object) -> Any:
        self._control.send((method, *arguments))
        return self._control.recv()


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


class _Scripted(NamedTuple):
    reply: Reply
    as_chat: _Encoded


def _writes(stream: Stream) -> list[bytes]:
    """One for each part, as from a real server. The first carries the opening and the last the closing."""
    writes = list(stream.parts) or [b""]
    writes[0] = stream.opening + writes[0]
    writes[-1] += stream.closing
    return writes


def _over_http(answer: ServedReply, wire: Callable[[ServedReply], Stream]) -> _Encoded:
    writes = [b"%x\r\n%b\r\n" % (len(write), write) for write in _writes(wire(answer))]
    writes[0] = _HEAD + writes[0]
    writes[-1] += LAST_CHUNK
    return _Encoded(writes, answer.reply.pace_s)


def _error(status: int, document: object) -> bytes:
    body = orjson.dumps(document)
    head = b"HTTP/1.1 %d Refused\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return head % (status, len(body)) + body


class _Server:
    def __init__(self) -> None:
        self._served: list[Served] = []
        self._numbers = count(1)
        self._default = self._scripted(ANSWER)
        self._queued: deque[_Scripted] = deque()
        self._keep_bodies = False
        self._threads = Threads()
        self._thread_bytes: dict[str, int] = {}  # by reply, since a server counts what it keeps as input
        self._websockets: set[socket.socket] = set()
        # Fresh memory costs page faults, which would count against the side that opens more connections.
        self._buffers = [bytearray(b" ") * _LARGEST_REQUEST for _ in range(_BUFFERS)]

    def script(self, replies: Sequence[Reply], keep_bodies: bool) -> None:
        self._queued = deque(map(self._scripted, replies))
        self._keep_bodies = keep_bodies
        self._served = []

    def served(self) -> list[Served]:
        return self._served

    def keep_threads_for(self, lifetime_s: float) -> None:
        self._threads.lifetime_s = lifetime_s

    def expire(self) -> None:
        self._threads.expire()
        for client in list(self._websockets):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def accept(self, listener: socket.socket) -> None:
        while True:
            client, _ = listener.accept()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._converse, args=(client,), daemon=True).start()

    def _scripted(self, reply: Reply) -> _Scripted:
        return _Scripted(reply, _over_http(self._numbered(reply), chat.stream))

    def _numbered(self, reply: Reply) -> ServedReply:
        return ServedReply(reply, next(self._numbers), request_bytes=4000)

    def _next(self) -> _Scripted:
        return self._queued.popleft() if self._queued else self._default

    def _converse(self, client: socket.socket) -> None:
        buffer = self._buffers.pop() if self._buffers else bytearray(_LARGEST_REQUEST)
        with client, suppress(ConnectionError):
            while True:
                head, body = receive_request(client, buffer)
                received_ns = time.monotonic_ns()
                if head.startswith(b"GET /v1/responses"):
                    self._converse_over_websocket(client, head)
                elif not head.startswith(b"POST "):  # codex asks for a list of models
                    client.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                elif head.startswith(b"POST /v1/messages"):
                    self._answer_in_thread(client, head, body, received_ns)
                elif head.startswith(b"POST /v1/responses"):
                    encoded = _over_http(self._numbered(self._next().reply), responses.stream)
                    self._send(client, encoded, received_ns, body)
                else:
                    self._send(client, self._next().as_chat, received_ns, body)
        self._buffers.append(buffer)

    def _answer_in_thread(
        self, client: socket.socket, head: bytes, body: memoryview, received_ns: int
    ) -> None:
        text = zlib.decompress(body, wbits=31) if b"content-encoding: gzip" in head.lower() else body
        try:
            whole = self._threads.resolve(sent := orjson.loads(text), head.decode())
        except Refusal as refusal:
            client.sendall(_error(refusal.status, messages.error(refusal.status, refusal.fields)))
            return
        size = len(text) + self._thread_bytes.pop(sent.get("thread", {}).get("previous_message_id"), 0)
        # pi takes another name for a fallback model, whose replies are not kept.
        answer = replace(self._numbered(self._next().reply), model=whole["model"], request_bytes=size)
        self._threads.keep(whole, answer)
        self._thread_bytes[messages.id_of(answer)] = size
        self._send(client, _over_http(answer, messages.stream), received_ns, body, whole)

    def _converse_over_websocket(self, client: socket.socket, head: bytes) -> None:
        """Until it raises ConnectionError."""
        websocket, chain = ServerWebSocket(client, head), ResponseChain()
        self._websockets.add(client)
        kept_bytes = 0
        try:
            while True:
                kept_bytes = self._answer_in_chain(client, websocket, chain, kept_bytes)
        finally:
            self._websockets.remove(client)

    def _answer_in_chain(
        self, client: socket.socket, websocket: ServerWebSocket, chain: ResponseChain, kept_bytes: int
    ) -> int:
        """Returns the size of the conversation that the connection keeps, which a server counts as input."""
        body = websocket.receive()
        received_ns = time.monotonic_ns()
        try:
            whole = chain.resolve(sent := orjson.loads(body))
        except Refusal as refusal:
            error = responses.error_event(refusal.status, refusal.fields)
            client.sendall(websocket.framed([orjson.dumps(error)]))
            return kept_bytes
        generates = whole.get("generate", True)
        size = kept_bytes + len(orjson.dumps(sent["input"])) if continues(whole) else len(body)
        answer = replace(self._numbered(self._next().reply if generates else Reply()), request_bytes=size)
        chain.keep(whole, answer)
        writes = [websocket.framed(data_in(write)) for write in _writes(responses.stream(answer))]
        if generates:
            self._send(client, _Encoded(writes, answer.reply.pace_s), received_ns, body, whole)
        else:
            client.sendall(b"".join(writes))
        return size

    def _send(
        self,
        client: socket.socket,
        encoded: _Encoded,
        received_ns: int,
        body: bytes | memoryview,
        whole: Json | None = None,
    ) -> None:
        writes, pace_s = encoded
        websocket, kept = client in self._websockets, b""
        continued = whole is not None and continues(whole)
        if self._keep_bodies:
            kept = orjson.dumps(whole) if whole else bytes(body)
        for number, write in enumerate(writes, 1):
            if pace_s:
                time.sleep(max(received_ns / 1e9 + number * pace_s - time.monotonic(), 0))
            if number == len(writes):
                self._served.append(
                    Served(received_ns, time.monotonic_ns(), len(body), kept, continued, websocket)
                )
            client.sendall(write)


def _serve(control: Pipe) -> None:
    server, listener = _Server(), socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=server.accept, args=(listener,), daemon=True).start()
    control.send(listener.getsockname()[1])
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            method, *arguments = control.recv()
            control.send(getattr(server, method)(*arguments))
