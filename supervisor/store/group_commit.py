"""Writes that arrive while the disk is busy share its next sync."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class GroupCommit(Generic[T]):
    """Calls `write` in a worker thread, with one batch at a time and in order."""

    def __init__(self, write: Callable[[list[T]], None]) -> None:
        self._write = write
        self.on_written: Callable[[], None] | None = None
        self._batch: list[T] = []
        self._next: asyncio.Future[None] | None = None
        self._writing = False

    @property
    def idle(self) -> bool:
        return self._next is None and not self._writing

    def submit(self, *items: T) -> asyncio.Future[None]:
        """The future is shared by the batch, so await it through `asyncio.shield`, or not at all."""
        self._batch += items
        if self._next is None:
            loop = asyncio.get_running_loop()
            self._next = loop.create_future()
            if not self._writing:
                loop.call_soon(self._start)
        return self._next

    def _start(self) -> None:
        batch, written, self._batch, self._next = self._batch, self._next, [], None
        assert written is not None
        self._writing = True
        work = written.get_loop().run_in_executor(None, self._write, batch)
        work.add_done_callback(lambda _: self._finish(written, work.exception()))

    def _finish(self, written: asyncio.Future[None], error: BaseException | None) -> None:
        self._writing = False
        if error is None:
            written.set_result(None)
            if self.on_written:
                self.on_written()
        else:
            written.set_exception(error)
            written.exception()  # or asyncio would log it when nobody waits
        if self._next is not None:
            self._start()
