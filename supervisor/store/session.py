"""A session as it is stored: its row in the database, its logs, and the index between them."""

import asyncio
import contextlib
from collections.abc import Sequence

import msgspec
import structlog

from hotbed.errors import HotbedError
from hotbed.protocol.events import Todo
from hotbed.protocol.frames import LiveRange
from hotbed.protocol.records import Compaction, ConfigurationRecord, SessionSettings
from hotbed.protocol.usage import Tally
from hotbed.settings.home import Home
from supervisor.store.charges import save_charge
from supervisor.store.database import Database, Statement, locate_turn, mark_seen, save_session
from supervisor.store.errors import STORAGE_ERRORS, storage_failure
from supervisor.store.index import LogIndex, first_turns_mode, todos_in
from supervisor.store.journal import Journal
from supervisor.store.rows import SessionRow, position

log = structlog.get_logger()


class StoredSession:
    def __init__(self, row: SessionRow, home: Home, database: Database, *, is_new: bool = False) -> None:
        self.id, self.row = row.session_id, row
        self._header = row.header()
        self.journal = Journal(home.session_log(self.id), self._header, position(row.end_offset, row.end_seq))
        self.asides = Journal(home.asides_log(self.id), self._header, None)
        self.revision = 0  # changes whenever the live context may have
        self.compactions = 0  # since it was opened
        self.writers = 0  # the turns that may still write to its logs
        self.compacting = asyncio.Lock()
        self.last_compaction: Compaction | None = None  # for runners that began before it
        self.maintenance = asyncio.Lock()
        self.deleted = False
        self.spent = Tally() if is_new else None  # None until the ledger has read it
        self.is_renamed = bool(row.title and not row.turns)  # before its first turn, or since it was opened
        self._database = database
        self._is_new = is_new
        self._greatest_key, self._has_read_greatest_key = "", is_new

    @property
    def ready(self) -> bool:
        """Whether `live_range` can be trusted without opening the log."""
        if self.maintenance.locked() or self.deleted:
            return False
        return (self._is_new and not self.row.turns) or self.journal.settled

    def pin_harness(self, name: str) -> None:
        """For a new session, whose log has no header yet."""
        self.row.harness = self._header["harness"] = name

    def keep(self, change: SessionSettings) -> None:
        """The caller sees to it that the row is saved and the log is synced."""
        before = self.row.settings
        self.row.apply(change)
        self.is_renamed |= bool(change.title)
        if self.row.settings == before and not change.title:
            return
        self._header |= self.row.header()
        if self.has_log:
            written = self.journal.append(msgspec.json.encode(change))
            written.add_done_callback(lambda done: done.exception())  # the next write tries it again

    async def configure(self, records: Sequence[ConfigurationRecord]) -> None:
        """They take effect once the log has them. The caller saves the row. Raises what storage does."""
        await asyncio.gather(
            *(self.journal.append(msgspec.json.encode(each), retry=False) for each in records)
        )
        for record in records:
            self.row.configure(record)

    async def reindex_configured_as(self, wanted: SessionRow) -> None:
        """For a log that was copied in part, or repaired, and so may lack the latest configuration."""
        wanted = msgspec.structs.replace(wanted)
        self.row.agent_json = self.row.caller_tools_json = self.row.metadata_json = None
        try:
            await self.reindex()
        finally:
            missing = self.row.changes_to(wanted)
            for record in missing:  # even after a failure, since another agent may have more rights
                self.row.configure(record)
        if missing:
            await self.configure(missing)
            await self._database.write(self.saved())

    @property
    def has_log(self) -> bool:
        """Or is about to: its header may be on its way to the disk."""
        return bool(self.journal.end or self.row.turns or self.writers or self.maintenance.locked())

    async def recall_mode(self) -> None:
        """A session that was stored without a limit began in the mode of its first turn."""
        if self.row.turns and not self.row.max_permission_mode:
            mode = self.row.permission_mode or await asyncio.to_thread(first_turns_mode, self.journal.path)
            self.row.apply(SessionSettings(max_permission_mode=mode))

    async def mark_seen(self) -> None:
        """On a full disk it stays in the inbox, which is no reason to fail a read."""
        if self.row.unseen and not self.deleted:
            self.row.unseen = None
            with contextlib.suppress(*STORAGE_ERRORS):
                await self._database.write(mark_seen(self.id))

    def use_index(self, row: SessionRow) -> None:
        """The database has caught up with the log."""
        self.row, self.journal.end = row, position(row.end_offset, row.end_seq)
        self.spent, self._has_read_greatest_key = None, False
        self.revision += 1

    def add_writer(self) -> None:
        self.writers += 1

    def remove_writer(self) -> None:
        self.writers -= 1
        if not self.writers:
            self.last_compaction = None  # it may carry images, and the next runner reads it from the log

    def live_range(self) -> LiveRange | None:
        end = self.journal.end
        return (
            LiveRange(self.journal.path, self.row.live_offset, self.row.live_seq, end.offset) if end else None
        )

    async def todos(self) -> tuple[Todo, ...]:
        """Raises HotbedError."""
        await self.open_if_cold()
        try:
            return await asyncio.to_thread(todos_in, live) if (live := self.live_range()) else ()
        except STORAGE_ERRORS as error:
            raise storage_failure(error, self.id) from None

    async def open(self) -> None:
        """Raises HotbedError if the log cannot be read or written."""
        async with self.maintenance:
            if self.deleted:
                raise HotbedError("session_not_found", f"The session {self.id} has been removed.")
            try:
                before, known = self.journal.end, len(self.journal.losses)
                await self.journal.sync()
                for loss in self.journal.losses[known:]:  # now, since no turn may follow to tell
                    log.warning("log_tail_lost", session_id=self.id, detail=f"The log {loss}.")
                if self.journal.needs_index:
                    await self.reindex()
            except STORAGE_ERRORS as error:
                raise storage_failure(error, self.id) from None
            if self.journal.end != before:
                self.revision += 1

    async def open_if_cold(self) -> None:
        """While a turn is under way, the next one opens the log when it starts."""
        if not self.writers and not self.ready:
            await self.open()

    def require_idle(self) -> None:
        """Check this with `maintenance` held: a turn may have come in during the wait for it."""
        if self.writers:
            raise HotbedError("session_busy", f"The session {self.id} has a turn under way. Cancel it first.")

    def raise_greatest_key(self, key: str) -> bool:
        """Returns whether that idempotency key sorts after every earlier one, and so is surely new.

        The client's own keys rise, which spares their turns a query.
        """
        if not self._has_read_greatest_key:
            self._greatest_key = max(self._greatest_key, self._database.greatest_key(self.id))
            self._has_read_greatest_key = True
        earlier, self._greatest_key = self._greatest_key, max(self._greatest_key, key)
        return key > earlier

    def take_warnings(self) -> list[str]:
        losses, self.journal.losses = self.journal.losses, []
        return [f"The session's log {loss}." for loss in losses]

    async def reindex(self) -> None:
        index = await asyncio.to_thread(LogIndex, self.journal.path, self.id)
        index.update(self.row)
        self.journal.end = self.journal.end or index.end
        self.journal.needs_index, self.last_compaction = False, None
        self.revision += 1
        turns, charges = map(locate_turn, index.turns.values()), map(save_charge, index.charges)
        # Before the write, which goes on even if this is cancelled.
        self.raise_greatest_key(
            max((turn.idempotency_key or "" for turn in index.turns.values()), default="")
        )
        await self._database.write(save_session(self.row), *turns, *charges)
        self.spent = None

    async def advance_to(self, compaction: Compaction) -> None:
        """Once that record is in the log."""
        self.last_compaction = compaction
        self.compactions += 1
        await self.find_live_context()

    async def find_live_context(self) -> None:
        """After a record that may have moved its start."""
        self.revision += 1
        start = position(self.row.live_offset, self.row.live_seq)
        if live := (await asyncio.to_thread(LogIndex, self.journal.path, self.id, start)).live:
            self.row.live_offset, self.row.live_seq = live.offset, live.seq
        await self._database.write(self.saved())

    def saved(self) -> Statement:
        if (end := self.journal.end) and not self.journal.needs_index:
            self.row.end_offset, self.row.end_seq = end.offset, end.seq
        return save_session(self.row)
