"""A schedule's run: a new session with one turn, which fails with the reason if it cannot start."""

import asyncio
import os
from time import monotonic_ns

import msgspec

from hotbed.errors import HotbedError
from hotbed.policy.ceiling import require_workspace
from hotbed.protocol import api
from hotbed.protocol.events import RunCompleted, RunFailed, decode_payload, now
from hotbed.protocol.records import SessionSettings, StoredEvent
from hotbed.protocol.schedules import ScheduleRun
from supervisor.access.allowed import require_repository
from supervisor.sessions.configuration import configuration_records
from supervisor.sessions.session import LiveSession
from supervisor.state import DaemonState
from supervisor.store.index import title_from
from supervisor.store.rows import SessionRow, StoredState, TurnRow
from supervisor.store.schedule_table import Definition, StoredRun
from supervisor.turns.state import TurnState
from supervisor.turns.turn import LiveTurn

_KEY = "schedule"  # the idempotency key of a run's turn
_PASSING = ("storage_failed", "queue_full", "out_of_descriptors", "shutting_down")
_NEEDS_A_KEY = ("no_key", "no_model")
KEY_ADVICE = (
    "A schedule stores no key, and its runs have only the daemon's. Save one with `hotbed login`, "
    "or run `hotbed service install` in a shell that has it."
)


class SessionRuns:
    def __init__(self, daemon: DaemonState) -> None:
        self._daemon = daemon

    async def ready(self) -> None:
        await self._daemon.recovery.require()

    async def submit(self, definition: Definition, session_id: str) -> None:
        daemon = self._daemon
        prompt = api.NewTurn(text=definition.text, ceiling=definition.ceiling, idempotency_key=_KEY)
        prompt.output_schema = definition.output_schema
        try:
            caller = self.caller_of(definition)
            prompt.settings, prompt.env = caller.settings, caller.env
            session = await self._existing(session_id) or await self._create(definition, session_id, caller)
            await self._give_title(session, definition)
            turn = await daemon.intake.prompt(session, prompt, monotonic_ns())
        except HotbedError as error:
            if error.type in _PASSING:
                raise
            session = await self._existing(session_id) or await self._create_bare(definition, session_id)
            await self._give_title(session, definition)
            turn = await daemon.intake.failed(session, prompt, explained(error))
        if isinstance(turn, LiveTurn):
            await turn.require_stored_prompt(can_answer=False)

    def ending(self, session_id: str) -> asyncio.Future[None] | None:
        turn = self._live_turn(session_id)
        return turn.state.reached(TurnState.DONE) if turn and turn.row.state != StoredState.DONE else None

    def under_way(self, definition: Definition) -> StoredRun | None:
        folder_of = self._daemon.worktrees.worktrees.folder_of
        for turn in self._daemon.turns:
            row = turn.session.stored.row
            is_run = turn.row.idempotency_key == _KEY and row.metadata.get("schedule") == definition.name
            is_here = folder_of(row.workspace) == folder_of(definition.workspace)
            if is_run and is_here and self.ending(row.session_id):
                return StoredRun(row.session_id, row.created_at, is_submitted=True)
        return None

    def caller_of(self, definition: Definition) -> api.Caller:
        """Raises HotbedError."""
        workspaces = self._daemon.profiles.workspaces
        env = definition.env and workspaces.over_own_variables(definition.workspace, definition.env)
        workspaces.require_addresses(definition.workspace, env or {}, definition.address_digests)
        return api.Caller(settings=definition.settings, env=env, ceiling=definition.ceiling)

    def described(self, run: StoredRun) -> ScheduleRun:
        live = self._live_turn(run.session_id)
        row = live.row if live else self._daemon.database.turn_with_key(run.session_id, _KEY)
        if live and live.approvals.pending:
            state, error = "waiting", None
        elif row is None:
            state, error = "removed" if run.is_submitted else "running", None
        else:
            state, error = _outcome_of(row)
        return ScheduleRun(run.session_id, run.started_at, state, error)

    def _live_turn(self, session_id: str) -> LiveTurn | None:
        turns = self._daemon.turns.in_session(session_id)
        return next((turn for turn in turns if turn.row.idempotency_key == _KEY), None)

    async def _existing(self, session_id: str) -> LiveSession | None:
        try:
            return await self._daemon.sessions.get(session_id)
        except HotbedError as error:
            if error.type != "session_not_found":
                raise
            return None

    async def _create(self, definition: Definition, session_id: str, caller: api.Caller) -> LiveSession:
        workspace = definition.workspace
        if not os.path.isdir(workspace):
            raise HotbedError("workspace_not_found", f"The schedule's folder {workspace} no longer exists.")
        if ceiling := definition.ceiling:  # again, since the folder may have been replaced
            require_workspace(ceiling, workspace)
            if definition.worktree:
                require_repository(ceiling, workspace)
        body = _new_session(definition, session_id)
        body.agent = definition.agent
        body.settings, body.env, body.ceiling = caller.settings, caller.env, caller.ceiling
        if definition.worktree:
            return await self._daemon.worktrees.create_session(os.path.realpath(workspace), body)
        return await self._daemon.control.create(os.path.realpath(workspace), body)

    async def _create_bare(self, definition: Definition, session_id: str) -> LiveSession:
        """Only to hold a failure, so it reads no config and needs no folder."""
        row = SessionRow(session_id, definition.workspace, now(), now())
        records = configuration_records(_new_session(definition, session_id))
        for record in records:
            row.configure(record)
        session = self._daemon.sessions.create(row)
        await self._daemon.sessions.store(session, records)
        return session

    async def _give_title(self, session: LiveSession, definition: Definition) -> None:
        if not session.stored.row.title:
            title = title_from(f"{definition.name}: {definition.text.strip()}")
            await self._daemon.sessions.change(session, SessionSettings(title=title))


def metadata_of(definition: Definition) -> dict[str, object]:
    return definition.metadata | {"schedule": definition.name}


def explained(error: HotbedError) -> HotbedError:
    return HotbedError(error.type, f"{error.message} {KEY_ADVICE}") if error.type in _NEEDS_A_KEY else error


def _new_session(definition: Definition, session_id: str) -> api.NewSession:
    return api.NewSession(
        workspace=definition.workspace, session_id=session_id, metadata=metadata_of(definition)
    )


def _outcome_of(row: TurnRow) -> tuple[str, str | None]:
    if row.terminal is None:
        return "running", None
    event = msgspec.json.decode(row.terminal, type=StoredEvent)
    outcome = decode_payload(event.event_type, event.payload)
    if isinstance(outcome, RunCompleted):
        return outcome.status, None
    return "failed", outcome.message if isinstance(outcome, RunFailed) else None
