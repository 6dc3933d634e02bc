"""Finding, listing, reading, creating, forking, checking and removing sessions."""

import asyncio
import contextlib
import functools
import os
import re
import shutil
import weakref
from collections.abc import Sequence

import msgspec

from cache import verify
from cache.log import LogError, Position
from cache.lru import LruCache
from cache.resident import ResidentReader
from hotbed.errors import HotbedError
from hotbed.protocol.api import SESSION_ID, HistoryQuery
from hotbed.protocol.events import SessionChanged, now
from hotbed.protocol.records import ConfigurationRecord, SessionSettings
from hotbed.protocol.replies import HistoryPage
from hotbed.settings.home import Home
from supervisor.profiles.resolved import Resolved
from supervisor.sessions.feed_batches import CREATING, REMOVING
from supervisor.sessions.global_feed import GlobalFeed
from supervisor.sessions.search import SessionSearch
from supervisor.sessions.session import LiveSession
from supervisor.store.catch_up import Indexed, catch_up, sessions_out_of_step, unfinished_by_session
from supervisor.store.database import Database
from supervisor.store.errors import STORAGE_ERRORS, storage_failure
from supervisor.store.fork import copy_session
from supervisor.store.history import read_page
from supervisor.store.rows import SessionRow, TurnRow
from supervisor.store.session import StoredSession
from supervisor.store.session_filter import SessionFilter

_KEPT_OPEN, _KEPT_OPEN_BYTES = 256, 16 << 20
_CATCH_UP_BATCH = 200
_END_OF_TIME = "~"  # sorts after every timestamp


def new_id() -> str:
    return os.urandom(8).hex()


def no_such_session(session_id: str) -> HotbedError:
    return HotbedError(
        "session_not_found", f"There is no session {session_id!r}. See `hotbed sessions list`."
    )


class Sessions:
    def __init__(self, home: Home, database: Database, reader: ResidentReader, feed: GlobalFeed) -> None:
        self._feed = feed
        self._home, self._database, self._reader = home, database, reader
        # One object for each session that anything still refers to; the recent ones are held here.
        self._open: weakref.WeakValueDictionary[str, LiveSession] = weakref.WeakValueDictionary()
        self._recent = LruCache[str, LiveSession](_KEPT_OPEN, _KEPT_OPEN_BYTES)
        self.search = SessionSearch(home, database)
        self._indexing = asyncio.Lock()  # or a session that is removed meanwhile would be indexed again

    async def get(self, session_id: str) -> LiveSession:
        if session := self._find(session_id):
            return session
        if re.fullmatch(SESSION_ID, session_id) and os.path.exists(self._home.session_log(session_id)):
            await self._catch_up([session_id], {})
        if session := self._find(session_id):
            return session
        raise no_such_session(session_id)

    def page(
        self, chosen: SessionFilter, cursor: str | None, limit: int
    ) -> tuple[list[SessionRow], str | None]:
        """Most recently updated first, with the cursor of the next page."""
        updated_at, _, session_id = (cursor or _END_OF_TIME).partition("/")
        rows = self._database.sessions(chosen, (updated_at, session_id), limit + 1)
        page = rows[:limit]
        return page, f"{page[-1].updated_at}/{page[-1].session_id}" if len(rows) > limit else None

    async def found(
        self, words: str, chosen: SessionFilter, cursor: str | None, limit: int
    ) -> tuple[list[tuple[SessionRow, str]], str | None]:
        """The sessions in which those words were said, each with a snippet, and the cursor of the next page."""
        if not re.fullmatch(r"[0-9]{0,9}", cursor or ""):
            raise HotbedError("bad_request", "`cursor` must be the `next` of the same search.")
        for session in list(self._open.values()):
            self.search.note(session)
        skip = int(cursor or 0)
        matches = await self.search.find(words, chosen, skip, limit + 1)
        rows = self._database.sessions_named([match.session_id for match in matches])
        page = [(rows[name], snippet) for name, snippet in matches[:limit] if name in rows]
        return page, str(skip + limit) if len(matches) > limit else None

    async def history(self, session: LiveSession, query: HistoryQuery) -> HistoryPage:
        path = session.stored.journal.path
        if not os.path.exists(path):
            await session.stored.open()
        try:
            read = functools.partial(self._reader.read, path, session.cached)
            return await asyncio.to_thread(read_page, read, query.limit, query.after, query.before)
        except (OSError, LogError) as error:
            raise storage_failure(error, session.id) from None

    def open_in(self, workspace: str) -> list[LiveSession]:
        return [session for session in self._open.values() if session.stored.row.workspace == workspace]

    def create(self, row: SessionRow) -> LiveSession:
        """Usable at once, so that priming overlaps `store`."""
        self.require_free(row.session_id)
        self._feed.expect_creation(row.session_id)
        return self._keep(row, is_new=True)

    def note_caller(self, session: LiveSession, resolved: Resolved) -> None:
        """Keeps what the session's latest caller brought, to prime with."""
        if session.resolved is not resolved and not session.stored.deleted:
            session.resolved = resolved
            held = resolved.env, resolved.tool_env, resolved.settings, resolved.mcp_servers, resolved.profile
            self._recent.put(session.id, session, len(msgspec.json.encode(held)))

    def abandon(self, session: LiveSession) -> None:
        session.stored.deleted = True
        for watcher in session.watchers:
            watcher.close()
        self._feed.forget(session.id, CREATING)
        self._recent.discard(session.id)
        self._open.pop(session.id.lower(), None)

    async def store(self, session: LiveSession, configuration: Sequence[ConfigurationRecord] = ()) -> None:
        """With a `configuration`, its log begins now and not at its first turn."""
        try:
            if configuration:
                async with session.stored.maintenance:
                    await session.stored.configure(configuration)
            await self._database.write(session.stored.saved())
        except Exception as error:
            with contextlib.suppress(OSError):  # or a restart would list it
                await self._remove_files(session)
            self.abandon(session)
            raise storage_failure(error, session.id) from None
        self._feed.note_creation(session)

    async def change(self, session: LiveSession, change: SessionSettings) -> None:
        await session.stored.recall_mode()
        if change.title and not session.stored.has_log:  # the header has no title, so it needs a record
            await session.stored.open()
        session.stored.keep(change)
        if session.stored.has_log:
            await session.stored.open()
        try:
            if not session.stored.deleted:
                await self._database.write(session.stored.saved())
        except STORAGE_ERRORS as error:
            raise storage_failure(error, session.id) from None
        await self.announce_change(session)

    async def configure(self, session: LiveSession, records: Sequence[ConfigurationRecord]) -> None:
        stored = session.stored
        await stored.open()
        try:
            async with stored.maintenance:
                if stored.deleted:
                    raise HotbedError("session_not_found", f"The session {session.id} has been removed.")
                await stored.configure(records)
                await self._database.write(stored.saved())
        except STORAGE_ERRORS as error:
            raise storage_failure(error, session.id) from None
        await self.announce_change(session)

    async def announce_change(self, session: LiveSession) -> None:
        if not session.stored.deleted:
            self._feed.note_change(session, SessionChanged())
            await self._feed.flush()

    async def fork(self, source: LiveSession, session_id: str, until: int | None) -> LiveSession:
        """A new session with the source's records up to that byte, or all of them."""
        await source.stored.open()
        await source.stored.recall_mode()
        self.require_free(session_id)
        old = source.stored.row
        row = SessionRow(session_id, old.workspace, now(), now(), old.model, old.permission_mode, source.id)
        row.harness, row.max_permission_mode = old.harness, old.max_permission_mode
        row.exposure, row.planning = old.exposure, old.planning
        row.asks_user = old.asks_user
        for record in row.changes_to(old):
            row.configure(record)
        assert source.stored.journal.end is not None
        end = source.stored.journal.end.offset if until is None else until
        session = self._keep(row)
        self._feed.expect_creation(session_id)
        try:
            async with session.stored.maintenance:
                await asyncio.to_thread(copy_session, self._home, source.id, row, end)
                if source.stored.deleted:
                    raise HotbedError("session_not_found", f"The session {source.id} has been removed.")
                await session.stored.reindex_configured_as(old)
        except (*STORAGE_ERRORS, HotbedError) as error:
            with contextlib.suppress(OSError):  # or the half-made fork would be listed after a restart
                await self._remove_files(session)
            self.abandon(session)
            raise error if isinstance(error, HotbedError) else storage_failure(error, source.id) from None
        self._feed.note_creation(session)
        self.search.note(session)
        return session

    async def verify(self, session: LiveSession, *, repair: bool) -> verify.Report:
        path = session.stored.journal.path
        if not session.stored.journal.end and not os.path.exists(path):
            return verify.Report(ok=True)
        async with session.stored.maintenance:
            try:
                session.stored.journal.require_file()
                known = session.stored.journal.end
                if not repair:
                    return _with_lost_end(await asyncio.to_thread(verify.verify, path), known)
                session.stored.require_idle()
                report = await asyncio.to_thread(verify.repair, path, session.stored.row.header())
                session.stored.journal.forget_file()
                await session.stored.reindex_configured_as(session.stored.row)
                return _with_lost_end(report, known)
            except STORAGE_ERRORS as error:
                raise storage_failure(error, session.id) from None

    async def remove(self, session: LiveSession) -> None:
        async with session.stored.maintenance:
            session.stored.require_idle()
            session.stored.deleted = True
            try:
                await self._feed.expect_removal(session)
                async with self._indexing:
                    await self._remove_files(session)
                    await self._database.remove_session(session.id)
                await self._feed.note_removal(session.id, session.stored.row.workspace)
                await self.search.forget(session.id)
            except OSError as error:
                raise storage_failure(error, session.id) from None
            finally:
                self._feed.forget(session.id, REMOVING)
                self._reader.forget(session.stored.journal.path)
                self.abandon(session)

    async def require_writable(self) -> None:
        try:
            await self._database.require_writable()
        except STORAGE_ERRORS as error:
            raise storage_failure(error, "") from None

    async def catch_up(self) -> None:
        """Where the database and the logs differ, the logs win. Raises HotbedError."""
        await self.require_writable()
        unfinished = unfinished_by_session(self._database)
        out_of_step = await asyncio.to_thread(sessions_out_of_step, self._home, self._database.log_ends())
        names = sorted(out_of_step | unfinished.keys())
        for start in range(0, len(names), _CATCH_UP_BATCH):
            await self._catch_up(names[start : start + _CATCH_UP_BATCH], unfinished)

    async def _catch_up(self, session_ids: list[str], unfinished: dict[str, list[TurnRow]]) -> None:
        async with self._indexing:
            known = {name: self._indexed(name, unfinished.get(name, [])) for name in session_ids}
            updates = await asyncio.to_thread(lambda: [catch_up(self._home, *item) for item in known.items()])
            try:
                await self._database.write(*(each for update in updates for each in update.statements))
            except STORAGE_ERRORS as error:
                raise storage_failure(error, "") from None
        for name, update in zip(known, updates, strict=True):
            self.search.compare_again()
            session = self._open.get(name.lower())  # as when the start had to wait for disk space
            if session and not session.stored.writers:
                if update.row:
                    session.stored.use_index(update.row)
                else:
                    self.abandon(session)

    def _indexed(self, session_id: str, unfinished: list[TurnRow]) -> Indexed | None:
        row = self._database.session(session_id)
        return Indexed(row, unfinished, self._database.input_ids(session_id)) if row else None

    async def _remove_files(self, session: LiveSession) -> None:
        for folder in (
            os.path.join(self._home.spill, session.id),
            os.path.dirname(session.stored.journal.path),
        ):
            with contextlib.suppress(FileNotFoundError):
                await asyncio.to_thread(shutil.rmtree, folder)

    def _find(self, session_id: str) -> LiveSession | None:
        if session := self._open.get(session_id.lower()):
            return session
        row = self._database.session(session_id)
        return self._keep(row) if row else None

    def require_free(self, session_id: str) -> None:
        if self._find(session_id) or os.path.exists(self._home.session_log(session_id)):
            raise HotbedError("session_exists", f"There is already a session {session_id!r}.")

    def _keep(self, row: SessionRow, *, is_new: bool = False) -> LiveSession:
        stored = StoredSession(row, self._home, self._database, is_new=is_new)
        session = LiveSession(stored, self._database, self._feed.note_seen)
        session.indexed_to = session.stored.journal.end
        self._open[row.session_id.lower()] = session
        self._recent.put(session.id, session, 0)
        return session


def _with_lost_end(report: verify.Report, known: Position | None) -> verify.Report:
    """A log that was cut between two frames looks sound, except to one who knows where it ended."""
    if report.ok and known and report.records < known.seq - 1:
        report.ok, report.missing = False, [verify.SeqRange(report.records + 1, known.seq - 1)]
    return report
