"""Keeps the search index level with the logs, in a thread of its own and only after turns have ended."""

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from hotbed.content.words import has_words
from hotbed.errors import HotbedError
from hotbed.settings.home import Home
from supervisor.sessions.session import LiveSession
from supervisor.store.database import Database
from supervisor.store.errors import is_damaged, storage_failure
from supervisor.store.search_index import SearchIndex, SearchMatch, discard_index
from supervisor.store.session_filter import SessionFilter

T = TypeVar("T")
_DELAY_S = 5.0
_BATCH = 500
_MOST_TERMS = 32


class SessionSearch:
    def __init__(self, home: Home, database: Database) -> None:
        self._home, self._database = home, database
        self._thread = ThreadPoolExecutor(1, "search")
        self._index: SearchIndex | None = None  # only that thread uses it
        self._stale: dict[str, None] = {}  # the ids of sessions to read again, in order
        self._compared = False  # with all the logs, which the first search does
        self._updating = asyncio.Lock()
        self._later: asyncio.Task[None] | None = None

    def note(self, session: LiveSession) -> None:
        """Its log may have grown."""
        if session.indexed_to != session.stored.journal.end:
            session.indexed_to = session.stored.journal.end
            self._mark_stale(session.id)

    def compare_again(self) -> None:
        """Logs have changed behind the daemon's back."""
        self._compared = False

    async def forget(self, session_id: str) -> None:
        """Once its log is gone. Should this fail, the session is still never listed, and is tried again."""
        if os.path.exists(self._home.search_index):
            self._mark_stale(session_id)
            with contextlib.suppress(HotbedError):
                await self._use(lambda index: index.update([session_id]))

    async def find(self, text: str, chosen: SessionFilter, skip: int, limit: int) -> list[SearchMatch]:
        """Raises HotbedError."""
        terms = [term for term in dict.fromkeys(text.split()) if has_words(term)]
        if len(terms) > _MOST_TERMS:
            raise HotbedError("bad_request", f"A search takes at most {_MOST_TERMS} words.")
        if not terms:
            return []
        among = self._database.session_ids_in(chosen) if chosen != SessionFilter() else None
        while True:  # again only if the index turns out to be damaged
            if self._stale or self._updating.locked() or not self._compared:
                await asyncio.shield(self._update(compare=True))
            found = await self._use(lambda index: index.find(terms, among, skip, limit))
            if self._compared:
                return found

    def _mark_stale(self, session_id: str) -> None:
        self._stale[session_id] = None
        self._later = self._later or asyncio.create_task(self._update_later())

    async def _update_later(self) -> None:
        await asyncio.sleep(_DELAY_S)
        self._later = None
        with contextlib.suppress(HotbedError):  # a search tries again, and has someone to tell
            await self._update(compare=False)
            await self._use(SearchIndex.purge)

    async def _update(self, *, compare: bool) -> None:
        async with self._updating:
            if compare and not self._compared:
                indexed = await self._use(SearchIndex.log_ends)
                logs = self._database.log_ends_by_use()
                differing = [name for name in indexed | logs if indexed.get(name, 0) != logs.get(name, 0)]
                self._stale, self._compared = dict.fromkeys(differing) | self._stale, True
            while batch := list(self._stale)[:_BATCH]:
                for session_id in batch:
                    del self._stale[session_id]
                try:
                    await self._use(lambda index: index.update(batch))
                except HotbedError:
                    self._stale |= dict.fromkeys(batch)
                    raise

    async def _use(self, work: Callable[[SearchIndex], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._in_thread, work)
        except (sqlite3.Error, OSError) as error:
            raise storage_failure(error, "") from None
        except RuntimeError as error:
            raise HotbedError("not_ready", f"The search index cannot be used now: {error}.") from None

    def _in_thread(self, work: Callable[[SearchIndex], T]) -> T:
        try:
            self._index = self._index or SearchIndex(self._home)
            return work(self._index)
        except sqlite3.DatabaseError as error:
            if not is_damaged(error):
                raise
        if self._index is not None:
            self._index.close()
        self._index, self._compared = None, False
        discard_index(self._home)
        self._index = SearchIndex(self._home)
        return work(self._index)
