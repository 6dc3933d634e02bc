"""A task's session: one turn, and a further one each time that a crash or a rate limit cuts it short.

Each turn has a fixed idempotency key. So a rerun sends them all again, and the daemon replays those that it has had.
"""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import msgspec

from hotbed.backoff import backoff_s
from hotbed.batch.daemon_link import DaemonLink
from hotbed.batch.results import TaskError, TaskResult
from hotbed.batch.tasks import Task
from hotbed.client.session import AsyncSession
from hotbed.client.turn import Event
from hotbed.protocol.events import LIVE_TEXT, now

GO_ON = (
    "Your work was interrupted. Go on with the task from where it stopped, and do not repeat what is done. "
    "If you do not know whether a step took effect, look before you take it again."
)
_CRASHES = ("interrupted", "credentials_lost", "runner_died", "runner_not_started", "build_mismatch")
_BUSY = ("rate_limited", "overloaded")
_MOST_FURTHER_TURNS = 3  # in one run of the command


@dataclass
class _Turn:
    terminal: Event
    answer: str
    made_calls: bool

    @property
    def failure(self) -> str | None:
        return self.terminal.payload["type"] if self.terminal.event_type == "run_failed" else None


@dataclass
class TaskConversation:
    daemon: DaemonLink
    session: AsyncSession
    task: Task
    log: BinaryIO
    on_rate_limit: Callable[[float], None]  # gets the seconds until the next try
    made_calls: bool = False

    async def run(self) -> TaskResult:
        """Raises HotbedError if the daemon refuses a turn."""
        began, further = now(), 0
        for number in itertools.count(1):
            turn = await self.daemon.persist(partial(self._follow, number, self.log.tell()))
            self.made_calls |= turn.made_calls
            is_cut_short = turn.failure in (*_CRASHES, *_BUSY)
            if turn.terminal.timestamp < began:  # an earlier command's, which cancels its turns as it stops
                if is_cut_short or turn.terminal.payload.get("status") == "cancelled":
                    continue
            elif is_cut_short and further < _MOST_FURTHER_TURNS:
                further += 1
                if turn.failure in _BUSY:
                    self.on_rate_limit(delay_s := backoff_s(further, 1, 30))
                    await asyncio.sleep(delay_s)
                continue
            break
        return self._result_of(turn)

    async def _follow(self, number: int, log_offset: int) -> _Turn:
        self.log.truncate(self.log.seek(log_offset))  # a second try gets the events from the first again
        turn = await self.session.send(
            GO_ON if self.made_calls else self.task.prompt,
            idempotency_key=f"turn-{number}",
            output_schema=self.task.output_schema,
        )
        made_calls = False
        try:
            async for event in turn:
                if event.event_type not in LIVE_TEXT:
                    self.log.write(msgspec.json.encode(event._asdict()) + b"\n")
                made_calls |= event.event_type == "tool_call" or bool(event.payload.get("tool_calls"))
                if event.event_type == "model_retry" and event.payload["type"] in _BUSY:
                    self.on_rate_limit(event.payload["delay_ms"] / 1000)
        finally:
            turn.close()
        assert turn.terminal
        answer = "" if turn.terminal.event_type == "run_failed" else (await turn.wait()).text
        return _Turn(turn.terminal, answer, made_calls)

    def _result_of(self, turn: _Turn) -> TaskResult:
        payload = turn.terminal.payload
        result = TaskResult(self.task.id, payload.get("status", "failed"), answer=turn.answer)
        result.output = payload.get("output")
        if turn.failure:
            result.error = TaskError(turn.failure, payload["message"])
        elif result.status == "limit":
            result.error = TaskError(payload["reason"], f"It stopped at its limit {payload['reason']}.")
        return result
