"""The daemon's webhooks: adding and removing them, and handing each its messages."""

import asyncio
import contextlib
import sqlite3
import time
from datetime import UTC, datetime

import msgspec
import structlog

from hotbed.errors import HotbedError
from hotbed.protocol.webhooks import DeliveryFailure, WebhookInfo
from hotbed.settings.home import Home
from supervisor.profiles.resolver import Profiles
from supervisor.store.database import Database
from supervisor.store.webhook_tables import Delivery, WebhookNotice, WebhookTables
from supervisor.webhooks.endpoints import SECRET_PREFIX, Webhook, read_webhooks, save_webhooks
from supervisor.webhooks.messages import message_of
from supervisor.webhooks.sender import Sender

log = structlog.get_logger()
_MOST_WEBHOOKS = 16
_RETRY_S, _FINISH_S = 1.0, 1.0


class Webhooks:
    """Its public methods may raise HotbedError, OSError or sqlite3.Error. Shield those that write."""

    def __init__(self, home: Home, database: Database, profiles: Profiles) -> None:
        self._path, self._database, self._profiles = home.webhooks, database, profiles
        self._tables = WebhookTables(database)
        self._found = read_webhooks(self._path)
        self._senders: dict[str, Sender] = {}
        self._changing, self._written = asyncio.Lock(), asyncio.Event()
        self._dispatcher: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Before the last daemon's turns are closed, so that they are reported."""
        with contextlib.suppress(sqlite3.Error):  # on a full disk, the dispatcher tries again
            await self._tables.set_names([webhook.name for webhook in self._found])
        for webhook in self._found:
            self._start(webhook)

    async def close(self, *, finish: bool) -> None:
        """With `finish`, working receivers get a moment for the last turns. The rest waits for the next daemon."""
        if self._dispatcher is None:
            return
        self._dispatcher.cancel()
        tasks = [sender.task for sender in self._senders.values()]
        if finish and tasks:
            with contextlib.suppress(sqlite3.Error):
                await self._dispatch()
            for sender in self._senders.values():
                sender.finish()
            await asyncio.wait(tasks, timeout=_FINISH_S)
        for task in tasks:
            task.cancel()
        await asyncio.wait([self._dispatcher, *tasks])

    def names(self) -> list[str]:
        return sorted(self._senders)

    def sender(self, name: str) -> Sender:
        if name not in self._senders:
            raise HotbedError(
                "webhook_not_found", f"There is no webhook {name!r}. See `hotbed webhook list`."
            )
        return self._senders[name]

    def described(self, name: str) -> WebhookInfo:
        webhook, failures = self.sender(name).webhook, list(map(_as_failure, self._tables.failures(name)))
        return WebhookInfo(
            name, webhook.origin, webhook.types, webhook.created_at, *self._tables.counts(name), failures
        )

    async def add(self, webhook: Webhook) -> None:
        async with self._changing:
            if webhook.name in self._senders:
                raise HotbedError("webhook_exists", f"There is already a webhook {webhook.name!r}.")
            if len(self._senders) >= _MOST_WEBHOOKS:
                raise HotbedError("bad_request", f"A daemon has at most {_MOST_WEBHOOKS} webhooks.")
            webhooks = [*(sender.webhook for sender in self._senders.values()), webhook]
            await self._tables.set_names([each.name for each in webhooks])
            try:
                await asyncio.to_thread(save_webhooks, self._path, webhooks)
            except OSError:
                await self._tables.set_names(self._senders)
                raise
            self._start(webhook)

    async def remove(self, name: str) -> None:
        async with self._changing:
            removed = self.sender(name)
            others = [sender.webhook for sender in self._senders.values() if sender is not removed]
            await asyncio.to_thread(save_webhooks, self._path, others)
            self._senders.pop(name).task.cancel()
            await self._tables.set_names(self._senders)
            if not self._senders:
                self._database.watch(None)

    def _start(self, webhook: Webhook) -> None:
        self._profiles.conceal({webhook.secret, webhook.secret.removeprefix(SECRET_PREFIX)})
        self._senders[webhook.name] = Sender(webhook, self._tables, self._profiles.own_variables)
        self._database.watch(self._written.set)
        self._dispatcher = self._dispatcher or asyncio.create_task(self._keep_dispatching())

    async def _keep_dispatching(self) -> None:
        while True:
            self._written.clear()
            try:
                await self._dispatch()
            except sqlite3.Error:  # the notices stay, and the disk's state is reported elsewhere
                await asyncio.sleep(_RETRY_S)
            else:
                await self._written.wait()

    async def _dispatch(self) -> None:
        async with self._changing:
            await self._tables.set_names(self._senders)
            while notices := self._tables.notices():
                deliveries = [delivery for notice in notices for delivery in self._deliveries_of(notice)]
                await self._tables.replace_notices(notices[-1].number, deliveries)
                for sender in self._senders.values():
                    sender.wake()

    def _deliveries_of(self, notice: WebhookNotice) -> list[Delivery]:
        try:
            found = message_of(notice)
        except (ValueError, RecursionError) as error:  # one damaged row must not hold up the rest
            log.error("webhook_notice_damaged", session_id=notice.session_id, error=str(error))
            return []
        if found is None:
            return []
        (message_id, message), made_at = found, time.time()
        body = msgspec.json.encode(message)
        wanting = (name for name, sender in self._senders.items() if message.type in sender.webhook.types)
        return [Delivery(name, message_id, message.type, body, made_at, made_at) for name in wanting]


def _as_failure(delivery: Delivery) -> DeliveryFailure:
    retry_at = datetime.fromtimestamp(delivery.retry_at, UTC).isoformat() if delivery.retry_at else None
    return DeliveryFailure(
        delivery.message_id, delivery.type, delivery.attempts, delivery.error or "", retry_at
    )
