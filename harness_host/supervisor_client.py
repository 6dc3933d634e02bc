"""The harness's one way up to the supervisor."""

import asyncio
import traceback
from typing import Any

from hotbed.failpoints import failpoint
from hotbed.protocol.channel import Channel
from hotbed.protocol.frames import ChannelFrame, Log, RequestResult, RunnerRequest
from hotbed.protocol.pending import PendingRequests


class SupervisorClient:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._pending: PendingRequests[RequestResult] = PendingRequests()

    def send(self, frame: ChannelFrame) -> None:
        self.channel.send(frame)
        failpoint("harness.frame_sent", frame, self.channel)

    def ask(self, request: RunnerRequest) -> asyncio.Future[RequestResult]:
        request.request_id, answer = self._pending.add()
        self.channel.send(request, at_once=True)
        return answer

    def answer(self, frame: RequestResult) -> None:
        self._pending.answer(frame.request_id, frame)

    def log_error(self, event: str, error: BaseException, **fields: Any) -> None:
        self.send(Log("error", event, {"exception": "".join(traceback.format_exception(error)), **fields}))
