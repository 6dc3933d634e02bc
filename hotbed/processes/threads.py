"""An event loop whose background work waits out a limit on threads, such as `ulimit -u`."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

import uvloop

P = ParamSpec("P")
T = TypeVar("T")
RETRY_S = 0.05


def can_start_thread() -> bool:
    """Processes count against the same limits, so this also says whether a fork would work."""
    try:
        threading.Thread(daemon=True).start()
    except RuntimeError:
        return False
    return True


def new_event_loop() -> uvloop.Loop:
    return _Loop()


class _Loop(uvloop.Loop):
    _has_executor = False

    # uvloop's stubs and asyncio's disagree on this method, so no signature fits both.
    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        if not self._has_executor:  # only now, since a runner's first token seldom needs one
            self._has_executor = True
            self.set_default_executor(_RetryingExecutor(self))
        return super().run_in_executor(executor, func, *args)

    async def getaddrinfo(self, host: Any, port: Any, **options: int) -> Any:
        """libuv's own resolver aborts the process if its threads cannot start."""
        with contextlib.suppress(socket.gaierror):  # an address needs no look-up, and so no thread
            numeric = options | {"flags": options.get("flags", 0) | socket.AI_NUMERICHOST}
            return socket.getaddrinfo(host, port, **numeric)
        return await asyncio.to_thread(socket.getaddrinfo, host, port, **options)


class _RetryingExecutor(ThreadPoolExecutor):
    """The standard one raises if it cannot add a thread, and may then run the work all the same."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._loop = loop

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        result: Future[T] = Future()
        taken = threading.Lock()

        def run_once() -> None:
            if taken.acquire(blocking=False) and result.set_running_or_notify_cancel():
                try:
                    result.set_result(function(*args, **kwargs))
                except BaseException as error:
                    result.set_exception(error)

        self._offer(run_once, taken)
        return result

    def _offer(self, work: Callable[[], None], taken: threading.Lock) -> None:
        try:
            if not taken.locked():
                super().submit(work)
        except RuntimeError:
            self._loop.call_later(RETRY_S, self._offer, work, taken)
