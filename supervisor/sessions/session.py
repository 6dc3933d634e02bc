"""A session that is in use: what the daemon holds of it in memory, beside what is stored."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator

from cache.log import Position
from supervisor.profiles.resolved import Resolved
from supervisor.sessions.feed import EncodedEvent, Watcher
from supervisor.sessions.post_turn_events import PostTurnEvents
from supervisor.sessions.tool_requests import ToolRequests
from supervisor.store.database import Database
from supervisor.store.session import StoredSession
from supervisor.telemetry.recorder import PromptCacheHistory


class LiveSession:
    def __init__(
        self, stored: StoredSession, database: Database, on_seen: Callable[["LiveSession"], None]
    ) -> None:
        self.id, self.stored = stored.id, stored
        self.pending_turns: set[str] = set()  # the ids of those that wait or run, side questions apart
        self.watchers: set[Watcher] = set()
        self.post_turn_events = PostTurnEvents(stored.id, database)
        self.followers = 0  # clients that are reading one of its turns
        self.indexed_to: Position | None = None  # where its log ended when the search index was last told
        self.resolved: Resolved | None = None  # what its last caller asked for, to prime with
        self.cached: bool | None = None  # its last turn's HB_SESSION_CACHE
        self.standby_lost = ""  # why the pool let go of its standby, until a turn has reported it
        self.prompt_cache = PromptCacheHistory()
        self._next_arm = ""
        self._on_seen = on_seen

    @functools.cached_property
    def tool_requests(self) -> ToolRequests:
        return ToolRequests()

    def add_post_turn_event(self, input_id: str, event: EncodedEvent) -> None:
        self.post_turn_events.add(input_id, event)
        for watcher in self.watchers:
            watcher.has_post_turn.set()

    async def mark_seen(self) -> None:
        if self.stored.row.unseen and not self.stored.deleted:
            self._on_seen(self)
            await self.stored.mark_seen()

    @contextlib.contextmanager
    def followed(self) -> Iterator[None]:
        self.followers += 1
        try:
            yield
        finally:
            self.followers -= 1

    def next_arm(self, resolved: Resolved) -> Resolved:
        """The arm of its next turn. A hint draws it early, since a prefill would help whichever arm came next."""
        if not resolved.arms:
            return resolved
        hinted = next((arm for arm in resolved.arms if arm.arm == self._next_arm), None)
        drawn = hinted or random.choice(resolved.arms)
        self._next_arm = drawn.arm
        return drawn

    def take_arm(self, resolved: Resolved) -> Resolved:
        drawn, self._next_arm = self.next_arm(resolved), ""
        return drawn
