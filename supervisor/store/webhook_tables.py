"""The database's tables for webhooks. Reading and writing may raise sqlite3.Error.

While a webhook exists, a trigger adds a *notice* in the very write that marks a turn as done. Each notice then becomes
a *delivery* for every webhook that wants it. So no crash comes between a turn's end and its report.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from supervisor.store.database import Database, Statement

MOST_PENDING, MOST_FINISHED = 10_000, 1000  # for each webhook
_NOTICES_AT_ONCE, _FAILURES_SHOWN = 100, 10
_DROPPED = f"It was dropped, since {MOST_PENDING} later messages were waiting."


class WebhookNotice(NamedTuple):
    number: int
    session_id: str
    input_id: str
    aside: int
    event: bytes  # a StoredEvent: the terminal one, or a permission request
    workspace: str
    title: str
    metadata_json: str | None


class Delivery(NamedTuple):
    webhook: str
    message_id: str
    type: str
    body: bytes | None  # None once it has arrived or is given up
    created_at: float
    retry_at: float | None  # likewise
    attempts: int = 0
    error: str | None = None


_COLUMNS = ", ".join(Delivery._fields)


class WebhookTables:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def set_names(self, names: Collection[str]) -> None:
        """Of the webhooks that exist. What was kept for any other goes."""
        if set(names) != {name for (name,) in self._database.read("SELECT name FROM webhooks")}:
            await self._database.write(
                ("DELETE FROM webhooks", ()),
                *(("INSERT INTO webhooks VALUES (?)", (name,)) for name in names),
                ("DELETE FROM webhook_deliveries WHERE webhook NOT IN (SELECT name FROM webhooks)", ()),
                ("DELETE FROM webhook_notices WHERE NOT EXISTS (SELECT 1 FROM webhooks)", ()),
            )

    def notices(self) -> list[WebhookNotice]:
        query = f"SELECT {', '.join(WebhookNotice._fields)} FROM webhook_notices ORDER BY number LIMIT ?"
        return list(map(WebhookNotice._make, self._database.read(query, _NOTICES_AT_ONCE)))

    async def replace_notices(self, through: int, deliveries: Collection[Delivery]) -> None:
        """A message that a webhook has had is left out."""
        insert = (
            f"INSERT OR IGNORE INTO webhook_deliveries ({_COLUMNS}) "
            f"SELECT {', '.join('?' * len(Delivery._fields))} WHERE ? IN (SELECT name FROM webhooks)"
        )
        await self._database.write(
            *((insert, (*delivery, delivery.webhook)) for delivery in deliveries),
            *(each for name in {delivery.webhook for delivery in deliveries} for each in _trim(name)),
            ("DELETE FROM webhook_notices WHERE number <= ?", (through,)),
        )

    def soonest(self, webhook: str, limit: int) -> list[Delivery]:
        return self._select("retry_at NOT NULL ORDER BY retry_at LIMIT ?", webhook, limit)

    def failures(self, webhook: str) -> list[Delivery]:
        return self._select("error NOT NULL ORDER BY number DESC LIMIT ?", webhook, _FAILURES_SHOWN)

    def counts(self, webhook: str) -> tuple[int, int, int]:
        """Those that wait, have arrived, and were given up."""
        query = (
            "SELECT count(retry_at), total(retry_at IS NULL AND error IS NULL), "
            "total(retry_at IS NULL AND error NOT NULL) FROM webhook_deliveries WHERE webhook = ?"
        )
        pending, delivered, failed = self._database.read(query, webhook)[0]
        return pending, int(delivered), int(failed)

    async def save_attempts(self, webhook: str, attempted: Iterable[Delivery]) -> None:
        query = (
            "UPDATE webhook_deliveries SET body = CASE WHEN ? THEN body END, retry_at = ?, attempts = ?, error = ? "
            "WHERE webhook = ? AND message_id = ? AND retry_at NOT NULL"
        )
        updates = (
            (
                query,
                (
                    each.retry_at is not None,
                    each.retry_at,
                    each.attempts,
                    each.error,
                    webhook,
                    each.message_id,
                ),
            )
            for each in attempted
        )
        await self._database.write(*updates, *_trim(webhook))

    async def retry_by(self, webhook: str, time: float) -> None:
        query = "UPDATE webhook_deliveries SET retry_at = ? WHERE webhook = ? AND retry_at > ?"
        await self._database.write((query, (time, webhook, time)))

    def _select(self, rest: str, webhook: str, *values: object) -> list[Delivery]:
        query = f"SELECT {_COLUMNS} FROM webhook_deliveries WHERE webhook = ? AND {rest}"
        return list(map(Delivery._make, self._database.read(query, webhook, *values)))


def _trim(webhook: str) -> list[Statement]:
    oldest = (
        "number IN (SELECT number FROM webhook_deliveries WHERE webhook = ? AND retry_at {} "
        "ORDER BY number DESC LIMIT -1 OFFSET ?)"
    )
    drop = "UPDATE webhook_deliveries SET body = NULL, retry_at = NULL, error = ?"
    return [
        (f"{drop} WHERE {oldest.format('NOT NULL')}", (_DROPPED, webhook, MOST_PENDING)),
        (f"DELETE FROM webhook_deliveries WHERE {oldest.format('IS NULL')}", (webhook, MOST_FINISHED)),
    ]
