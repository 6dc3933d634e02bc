"""Sends one webhook's deliveries until each arrives or is given up. No other webhook, and no turn, waits for it."""

import asyncio
import contextlib
import random
import sqlite3
import time
from collections.abc import Callable, Mapping

import msgspec
import structlog

from hotbed.backoff import backoff_s
from hotbed.protocol.events import now
from hotbed.protocol.webhooks import Message
from supervisor.sessions.repository import new_id
from supervisor.store.webhook_tables import Delivery, WebhookTables
from supervisor.webhooks.endpoints import Webhook
from supervisor.webhooks.request import RequestFailure, post

log = structlog.get_logger()
_AT_ONCE = 8
_FIRST_RETRY_S, _LONGEST_RETRY_S = 1.0, 900.0
_LONGEST_PAUSE_S = 60.0
_GIVE_UP_AFTER_S, _LEAST_ATTEMPTS = 3 * 86400, 10  # the latter for a machine that was off for that long


class Sender:
    def __init__(self, webhook: Webhook, tables: WebhookTables, env: Callable[[], Mapping[str, str]]) -> None:
        self.webhook, self._tables, self._env = webhook, tables, env
        self._failed_rounds = 0
        self._paused_until = 0.0  # on the monotonic clock
        self._woken, self._is_finishing = asyncio.Event(), False
        self.task = asyncio.create_task(self._run())

    def wake(self) -> None:
        self._woken.set()

    def finish(self) -> None:
        """Its task ends once nothing is due, or at once if the receiver is failing."""
        self._is_finishing = True
        if self._failed_rounds:
            self.task.cancel()
        self.wake()

    async def test(self) -> RequestFailure | None:
        """One attempt. If it arrives, so may those that wait, and they are tried at once."""
        message = Message("webhook.test", now(), {"webhook": self.webhook.name})
        failure = await post(self.webhook, f"msg_{new_id()}", msgspec.json.encode(message), self._env())
        if failure is None:
            await self._tables.retry_by(self.webhook.name, time.time())
            self._failed_rounds, self._paused_until = 0, 0.0
            self.wake()
        return failure

    async def _run(self) -> None:
        while True:
            self._woken.clear()
            try:
                wait_s = await self._send_due()
            except sqlite3.Error as error:
                log.warning("webhook_not_stored", webhook=self.webhook.name, error=str(error))
                wait_s = self._pause()
            except Exception:  # or no later message would be sent
                log.exception("webhook_crashed", webhook=self.webhook.name)
                wait_s = self._pause()
            if wait_s == 0:
                continue
            if self._is_finishing:
                return
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), wait_s)

    async def _send_due(self) -> float | None:
        """Returns how soon to look again."""
        if (pause_s := self._paused_until - time.monotonic()) > 0:
            return pause_s
        name, started = self.webhook.name, time.time()
        if not (waiting := self._tables.soonest(name, _AT_ONCE)):
            return None
        if not (due := [each for each in waiting if (each.retry_at or 0) <= started]):
            wait_s = (waiting[0].retry_at or 0) - started
            if wait_s > _LONGEST_RETRY_S:  # the clock was set back
                await self._tables.retry_by(name, started)
                return 0
            return min(wait_s, _LONGEST_PAUSE_S)
        attempted = await asyncio.gather(*map(self._attempt, due))
        await self._tables.save_attempts(name, attempted)
        if all(each.error for each in attempted):
            return self._pause()
        self._failed_rounds = 0
        return 0

    def _pause(self) -> float:
        """So that a dead receiver costs a few attempts a minute, however many messages wait."""
        self._failed_rounds += 1
        pause_s = backoff_s(self._failed_rounds, _FIRST_RETRY_S / 2, _LONGEST_PAUSE_S)
        self._paused_until = time.monotonic() + pause_s
        return pause_s

    async def _attempt(self, delivery: Delivery) -> Delivery:
        failure = await post(self.webhook, delivery.message_id, delivery.body or b"", self._env())
        attempts = delivery.attempts + 1
        if failure is None:
            return delivery._replace(attempts=attempts, retry_at=None, error=None)
        is_old = time.time() > delivery.created_at + _GIVE_UP_AFTER_S and attempts >= _LEAST_ATTEMPTS
        wait_s = backoff_s(attempts, _FIRST_RETRY_S, _LONGEST_RETRY_S) * random.uniform(0.75, 1)
        wait_s = min(max(wait_s, failure.retry_after_s), _LONGEST_RETRY_S)
        retry_at = None if failure.is_final or is_old else time.time() + wait_s
        if attempts == 1 or retry_at is None:
            event = "webhook_failed" if retry_at else "webhook_given_up"
            log.warning(event, webhook=self.webhook.name, message_id=delivery.message_id, error=failure.error)
        return delivery._replace(attempts=attempts, retry_at=retry_at, error=failure.error)
