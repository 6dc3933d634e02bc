"""The client's two ways to wait: by blocking, and on asyncio's loop."""

import socket
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
_READ_BYTES = 64 << 10


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through `Blocking`. It never suspends, so it needs no event loop."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    work.close()
    raise TypeError("A callback that awaits needs hotbed.AsyncClient.")


class Blocking:
    timeout: float | None = None

    async def send(self, sock: socket.socket, data: bytes) -> None:
        sock.sendall(data)

    async def receive(self, sock: socket.socket) -> bytes:
        return sock.recv(_READ_BYTES)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run(self, slow: Callable[[], None]) -> None:
        slow()

    async def start(self, work: Coroutine[Any, Any, None]) -> None:
        await work

    async def call(self, function: Callable[[], Any]) -> Any:
        """Sync or async. Only its result tells which, since a decorator may have wrapped it."""
        if not isinstance(returned := function(), Coroutine):
            return returned
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as thread:  # this one may have a loop running already, as in a notebook
            return thread.submit(asyncio.run, returned).result()


class OnLoop:
    timeout: float | None = 0

    def __init__(self) -> None:
        import asyncio  # it takes longer to import than the rest of `hotbed run`

        self._asyncio = asyncio
        self._started: set[object] = set()  # the loop holds its tasks only weakly

    async def send(self, sock: socket.socket, data: bytes) -> None:
        await self._asyncio.get_running_loop().sock_sendall(sock, data)

    async def receive(self, sock: socket.socket) -> bytes:
        return await self._asyncio.get_running_loop().sock_recv(sock, _READ_BYTES)

    async def sleep(self, seconds: float) -> None:
        await self._asyncio.sleep(seconds)

    async def run(self, slow: Callable[[], None]) -> None:
        await self._asyncio.to_thread(slow)

    async def start(self, work: Coroutine[Any, Any, None]) -> None:
        """It goes on beside the caller."""
        task = self._asyncio.create_task(work)
        self._started.add(task)
        task.add_done_callback(self._started.discard)

    async def call(self, function: Callable[[], Any]) -> Any:
        import inspect

        is_async = inspect.iscoroutinefunction(function)
        returned = function() if is_async else await self._asyncio.to_thread(function)
        return await returned if isinstance(returned, Coroutine) else returned


Waiting = Blocking | OnLoop
