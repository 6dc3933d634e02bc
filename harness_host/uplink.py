"""The harness's one way up to the supervisor."""

import asyncio
import itertools
import traceback
from typing import Any

from hotbed.protocol.channel import Channel
from hotbed.protocol.frames import Answer, Frame, Log, Question


class Uplink:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._tickets = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Answer]] = {}

    def send(self, frame: Frame) -> None:
        self.channel.send(frame)

    def ask(self, question: Question) -> asyncio.Future[Answer]:
        question.ticket = next(self._tickets)
        answer = self._waiting[question.ticket] = asyncio.get_running_loop().create_future()
        self.channel.send(question)
        self.channel.flush()
        return answer

    def answer(self, frame: Answer) -> None:
        waiting = self._waiting.pop(frame.ticket)
        if not waiting.done():
            waiting.set_result(frame)

    def log_error(self, event: str, error: BaseException, **fields: Any) -> None:
        self.send(Log("error", event, {"exception": "".join(traceback.format_exception(error)), **fields}))
