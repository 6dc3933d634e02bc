"""The database's table of schedules. Reading and writing may raise sqlite3.Error."""

from typing import Any

import msgspec
from msgspec import Struct

from hotbed.settings.agents import AgentDefinition
from hotbed.settings.ceiling import Ceiling
from supervisor.store.database import Database


class Definition(Struct):
    """What a schedule runs, and when. It never changes."""

    name: str
    cron: str
    time_zone: str
    text: str
    workspace: str
    created_at: str
    worktree: bool = False
    agent: str | AgentDefinition | None = None
    metadata: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    output_schema: dict[str, Any] | None = None
    env: dict[str, str] | None = None  # holds no secret
    ceiling: Ceiling | None = None
    token: str | None = None
    address_digests: dict[str, str] = {}  # by variable, of the addresses that `env` had to leave out


class StoredRun(Struct):
    session_id: str
    started_at: str
    is_submitted: bool = False  # until then, it is owed


class ScheduleProgress(Struct):
    """How far a schedule has come. Times are Unix times."""

    home: str  # the state folder in which it runs. In a copy at another path it is paused
    checked_at: float  # nothing is owed for times up to this
    due_at: float | None  # None while it is paused, or if no time is left
    served: list[float] = []  # the latest times that had a run, for when the clock is set back
    last_run: StoredRun | None = None
    paused: bool = False
    from_backup: bool = False  # kept in a column, which a backup sets


_decode_definition = msgspec.json.Decoder(Definition).decode
_decode_progress = msgspec.json.Decoder(ScheduleProgress).decode


class ScheduleTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def tokens_by_name(self) -> dict[str, str | None]:
        return dict(self._database.read("SELECT name, token FROM schedules ORDER BY name"))

    def definition(self, name: str) -> Definition | None:
        found = self._database.read("SELECT definition FROM schedules WHERE name = ?", name)
        return _decode_definition(found[0][0]) if found else None

    def progress(self, name: str) -> ScheduleProgress | None:
        found = self._database.read("SELECT progress, from_backup FROM schedules WHERE name = ?", name)
        if not found:
            return None
        progress = _decode_progress(found[0][0])
        progress.from_backup = bool(found[0][1])
        return progress

    async def insert(self, definition: Definition, progress: ScheduleProgress) -> None:
        """Does nothing if its token has been revoked meanwhile."""
        query = (
            "INSERT INTO schedules (name, token, definition, progress) SELECT ?, ?, ?, ? "
            "WHERE ? IS NULL OR ? IN (SELECT name FROM tokens)"
        )
        token, documents = definition.token, map(msgspec.json.encode, (definition, progress))
        await self._database.write((query, (definition.name, token, *documents, token, token)))

    async def save(self, name: str, progress: ScheduleProgress) -> None:
        query = "UPDATE schedules SET progress = ?, from_backup = 0 WHERE name = ?"
        await self._database.write((query, (msgspec.json.encode(progress), name)))

    async def delete(self, name: str) -> None:
        await self._database.write(("DELETE FROM schedules WHERE name = ?", (name,)))
