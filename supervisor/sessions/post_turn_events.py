"""The events that follow a turn's terminal one, kept so that a session's stream can resume among them.

They may come at any time during later turns, so they have an order of their own: the time at which they came.
"""

import asyncio
import time

from supervisor.sessions.feed import EncodedEvent
from supervisor.store.database import Database, save_post_turn_event
from supervisor.store.rows import PostTurnRow

_PAGE = 100
_MOST_UNSTORED = 100  # on a full disk


class PostTurnEvents:
    def __init__(self, session_id: str, database: Database) -> None:
        self._session_id, self._database = session_id, database
        self._unstored: dict[int, PostTurnRow] = {}
        self._latest_us = 0

    def now_us(self) -> int:
        """Later events have a greater `at_us`."""
        self._latest_us = max(time.time_ns() // 1000, self._latest_us + 1)
        return self._latest_us

    def add(self, input_id: str, event: EncodedEvent) -> None:
        row = PostTurnRow(
            self._session_id, self.now_us(), input_id, event.sequence, event.event_type, event.json
        )
        self._unstored[row.at_us] = row
        written = self._database.write(save_post_turn_event(row))
        written.add_done_callback(lambda done: self._on_written(done, row))

    def after(self, at_us: int) -> list[PostTurnRow]:
        """The next few, oldest first."""
        stored = self._database.post_turn_events(self._session_id, at_us, _PAGE)
        found = self._unstored | {row.at_us: row for row in stored}
        return [found[at] for at in sorted(found) if at > at_us][:_PAGE]

    def _on_written(self, written: asyncio.Future[None], row: PostTurnRow) -> None:
        if written.exception() is None or len(self._unstored) > _MOST_UNSTORED:
            del self._unstored[row.at_us]
