"""JSON-RPC with the editor, a message to a line.

The protocol's SDK takes four times as long to import as all the rest, and an editor waits for that each
time that it opens. So it is only the other side in the tests.
"""

import asyncio
import contextlib
import os
import sys
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, TypeVar

import msgspec

from hotbed.content.text import load_foreign_json
from hotbed.protocol import json_rpc
from hotbed.protocol.json_rpc import Envelope
from hotbed.protocol.pending import PendingRequests

T = TypeVar("T")
Json = dict[str, Any]
Handler = Callable[[str, object], Awaitable[Json | None]]  # takes a method and its params; raises RpcFailure

_LINE_BYTES = 64 << 20
_CANCEL = "$/cancel_request"
_FLUSH_S = 2
_encode_lines = msgspec.json.Encoder().encode_lines


class RpcFailure(Exception):
    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.error = {"code": code, "message": message} | ({} if data is None else {"data": data})


class EditorConnection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._pending = PendingRequests[Envelope]()
        self._handling: dict[asyncio.Task[None], int | str | None] = {}  # with the ids of their requests

    async def serve(self, handler: Handler) -> None:
        """Until the editor closes its end. Each message has a task of its own, started in order."""
        try:
            while message := await self._receive():
                if message.method == _CANCEL:
                    self._cancel(message.params)
                elif message.method:
                    task = asyncio.create_task(self._handle(message, handler))
                    self._handling[task] = message.id
                    task.add_done_callback(self._handling.pop)
                else:
                    self._pending.answer(message.id, message)
        finally:
            await asyncio.sleep(0)  # a task that was cancelled before it began would not answer
            for task in self._handling:
                task.cancel()
            await asyncio.gather(*self._handling, return_exceptions=True)

    async def request(self, method: str, params: Json, reply_type: type[T]) -> T:
        """Raises RpcFailure, also for a reply of another shape. Cancelling it withdraws the request."""
        request_id, answer = self._pending.add()
        self._write({"id": request_id, "method": method, "params": params})
        try:
            reply = await answer
        except asyncio.CancelledError:
            self._write({"method": _CANCEL, "params": {"requestId": request_id}})
            raise
        if reply.error:
            raise RpcFailure(reply.error.code, reply.error.message)
        return converted(reply.result, reply_type)

    async def notify(self, method: str, each_params: Iterable[Json]) -> None:
        """In one write. Raises ConnectionError."""
        if self._writer.is_closing():
            raise ConnectionError("The editor has closed the connection.")
        self._write(*({"method": method, "params": params} for params in each_params))
        await self._writer.drain()

    async def _receive(self) -> Envelope | None:
        while True:
            try:
                line = await self._reader.readline()
                if not line or line.strip():
                    return msgspec.convert(load_foreign_json(line), Envelope) if line else None
            except ConnectionError:
                return None
            except msgspec.ValidationError as error:
                self._refuse(None, RpcFailure(json_rpc.INVALID_REQUEST, f"Not a JSON-RPC message: {error}"))
            except ValueError as error:
                problem = f"Not a line of JSON of up to {_LINE_BYTES >> 20} MiB: {error}"
                self._refuse(None, RpcFailure(json_rpc.PARSE_ERROR, problem))

    async def _handle(self, message: Envelope, handler: Handler) -> None:
        try:
            result = await handler(message.method, message.params)
        except RpcFailure as refusal:
            failure = refusal
        except asyncio.CancelledError:
            failure = RpcFailure(json_rpc.REQUEST_CANCELLED, "The request was cancelled.")
        except Exception as error:
            if not isinstance(error, ConnectionError):
                traceback.print_exc()
            failure = RpcFailure(json_rpc.INTERNAL_ERROR, f"{type(error).__name__}: {error}")
        else:
            if message.id is not None:
                self._write({"id": message.id, "result": result or {}})
            return
        if message.id is not None:
            self._refuse(message.id, failure)

    def _cancel(self, params: object) -> None:
        for task, request_id in self._handling.items():
            if isinstance(params, dict) and request_id is not None and request_id == params.get("requestId"):
                asyncio.get_running_loop().call_soon(task.cancel)  # once it has begun

    def _refuse(self, request_id: int | str | None, failure: RpcFailure) -> None:
        self._write({"id": request_id, "error": failure.error})

    def _write(self, *messages: Json) -> None:
        if messages and not self._writer.is_closing():
            self._writer.write(_encode_lines([{"jsonrpc": "2.0", **message} for message in messages]))


def converted(fields: object, message_type: type[T]) -> T:
    try:
        return msgspec.convert({} if fields is None else fields, message_type)
    except msgspec.ValidationError as error:
        raise RpcFailure(json_rpc.INVALID_PARAMS, str(error)) from None


@contextlib.asynccontextmanager
async def on_standard_streams() -> AsyncIterator[EditorConnection]:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(_LINE_BYTES)
    was_blocking = {stream: os.get_blocking(stream.fileno()) for stream in (sys.stdin, sys.stdout)}
    # Copies, which the transports close.
    source, sink = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    reading, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), source)
    writing, flow = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), sink
    )
    writer = asyncio.StreamWriter(writing, flow, None, loop)
    try:
        yield EditorConnection(reader, writer)
    finally:
        reading.close()
        writer.close()
        with contextlib.suppress(ConnectionError, TimeoutError):
            await asyncio.wait_for(writer.wait_closed(), _FLUSH_S)
        for stream, blocking in was_blocking.items():  # a terminal is shared with the shell
            os.set_blocking(stream.fileno(), blocking)
