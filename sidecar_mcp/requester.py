"""Whoever waits for a server's answer: they hear of its progress, and are asked its questions."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Any

from hotbed.protocol.sidecar import Elicit, ElicitationEnded, Elicited, Progressed, ToCaller

_PROGRESS_PAUSE_S = 0.05
_PROGRESS_CHARACTERS = 500
_SINGLING_OUT_S = 10.0


class Requester:
    def __init__(self, harness: object, request_id: int, send: Callable[[ToCaller], None]) -> None:
        self.harness = harness  # the same for all of one agent's requests
        self.clock: asyncio.Timeout | None = None  # which stands still while a person is asked
        self.finished: asyncio.Future[bool] = asyncio.get_running_loop().create_future()  # true if answered
        self._request_id, self._send = request_id, send
        self._asking = asyncio.Lock()
        self._answer: asyncio.Future[Elicited] | None = None
        self._elicitations = 0
        self._progress: tuple[float, float | None, str | None] | None = None  # the latest, until it is sent

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        if self._progress is None:
            asyncio.get_running_loop().call_later(_PROGRESS_PAUSE_S, self._send_progress)
        self._progress = done, total, message

    def _send_progress(self) -> None:
        if self._progress and not self.finished.done():
            (done, total, message), self._progress = self._progress, None
            count = "/".join(
                str(round(each, 2)).removesuffix(".0") for each in (done, total) if each is not None
            )
            text = " ".join([f"[{count}]", *(message or "")[:_PROGRESS_CHARACTERS].split()])
            self._send(Progressed(text, request_id=self._request_id))

    async def elicit(self, message: str, schema: dict[str, Any], url: str = "") -> Elicited:
        async with self._asking:
            if self.finished.done():
                return Elicited()
            self._elicitations += 1
            self._answer = asyncio.get_running_loop().create_future()
            self._send(Elicit(self._elicitations, message, schema, url, request_id=self._request_id))
            try:
                with self._clock_stopped():
                    return await self._answer
            except asyncio.CancelledError:  # the server has stopped waiting
                self._send(ElicitationEnded(request_id=self._request_id))
                raise

    def answer(self, answer: Elicited) -> None:
        if self._answer and not self._answer.done() and answer.number == self._elicitations:
            self._answer.set_result(answer)

    def finish(self, *, answered: bool) -> None:
        self.finished.set_result(answered)
        self.answer(Elicited(self._elicitations))

    @contextlib.contextmanager
    def _clock_stopped(self) -> Iterator[None]:
        clock, loop = self.clock, asyncio.get_running_loop()
        if clock is None or clock.expired():
            yield
            return
        left_s = (clock.when() or 0) - loop.time()
        clock.reschedule(None)
        try:
            yield
        finally:
            if clock is self.clock:
                clock.reschedule(loop.time() + left_s)


current_requester: ContextVar[Requester | None] = ContextVar("current_requester", default=None)


async def requester_to_ask(waiting: Collection[Requester]) -> Requester | None:
    """Whose request a server's question belongs to, or None if that cannot be told.

    An older server on stdio does not say. But the request that asks cannot finish before it is answered, so
    those of other sessions are ruled out as they finish.
    """
    if known := current_requester.get():
        return known
    candidates = {requester.finished: requester for requester in waiting}
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_SINGLING_OUT_S):
            while len({requester.harness for requester in candidates.values()}) > 1:
                ended, _ = await asyncio.wait(candidates, return_when="FIRST_COMPLETED")
                if not all(each.result() for each in ended):
                    return None  # one was given up, and may have been the one that asks
                candidates = {end: requester for end, requester in candidates.items() if end not in ended}
            return next(iter(candidates.values()), None)
    return None
