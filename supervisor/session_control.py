"""Changes to a session that also concern its turns, its standby runners or its MCP servers."""

import asyncio
import contextlib

from msgspec import UNSET, structs

from cache import verify
from hotbed.errors import HotbedError
from hotbed.protocol import api
from hotbed.protocol.checkpoints import RewindSession, Rewound
from hotbed.protocol.events import now
from hotbed.protocol.records import ConfigurationRecord, SessionSettings
from hotbed.settings.ceiling import Ceiling
from hotbed.settings.declared import PermissionMode
from hotbed.settings.harnesses import BUILT_IN
from supervisor.profiles.agents import check_configuration, require_built_in
from supervisor.profiles.harnesses import no_plan_mode
from supervisor.rewinding import Rewinding
from supervisor.sessions.configuration import configuration_records
from supervisor.sessions.repository import Sessions, new_id
from supervisor.sessions.session import LiveSession
from supervisor.store.rows import SessionRow, StoredState, TurnRow
from supervisor.turns.context import TurnDependencies
from supervisor.turns.live import LiveTurns

_STANDBY_EXIT_S = 5.0


class SessionControl:
    """Every method may raise HotbedError. What is shielded goes on if its caller is cancelled."""

    def __init__(self, parts: TurnDependencies, sessions: Sessions, turns: LiveTurns) -> None:
        self._sessions, self._turns = sessions, turns
        self._profiles = parts.profiles
        self._pool, self._sidecar = parts.pool, parts.sidecar
        self._prefiller = parts.prefiller
        self._checkpoints, self._jobs = parts.checkpoints, parts.jobs

    async def create(self, workspace: str, body: api.NewSession) -> LiveSession:
        created = now()
        row = SessionRow(
            body.session_id or new_id(),
            workspace,
            created,
            created,
            body.model,
            body.permission_mode,
            harness=body.harness or "",
        )
        configuration = (
            self._checked(row, body, body.ceiling) if body.agent or body.caller_tools or body.metadata else []
        )
        for record in configuration:
            row.configure(record)
        session = self._sessions.create(row)
        try:
            session.stored.keep(SessionSettings(max_permission_mode=self._starting_mode(workspace, body)))
            await self._prime(session, body)
        except HotbedError as error:
            # A missing key or model is for the turn to report, since its caller may bring one.
            if error.type in ("bad_setting", "bad_request", "unknown_agent"):
                self._sessions.abandon(session)
                raise
        harness = session.resolved.profile.settings.harness if session.resolved else BUILT_IN
        session.stored.pin_harness(harness)
        await self._sessions.store(session, configuration)
        return session

    async def change(self, session: LiveSession, change: SessionSettings) -> None:
        if change.plan and (harness := session.stored.row.harness) != BUILT_IN:
            raise no_plan_mode(harness)
        if change.model:
            env = session.resolved.env if session.resolved else None
            model = await self._profiles.workspaces.full_model_name(
                session.stored.row.workspace, change.model, env
            )
            change = structs.replace(change, model=model)
        if change != SessionSettings():
            await asyncio.shield(self._sessions.change(session, change))

    async def configure(
        self, session: LiveSession, change: api.ChangeSession, ceiling: Ceiling | None
    ) -> None:
        """Its agent, its caller's tools and its metadata. Turns that it has accepted keep what they had."""
        if records := self._checked(session.stored.row, change, ceiling):
            await asyncio.shield(self._sessions.configure(session, records))
            if session.resolved:
                # Priming starts MCP servers, so it stays under a ceiling as a turn would.
                caller = api.Caller(ceiling=ceiling or session.resolved.profile.ceiling)
                session.resolved.fill_in(caller)
                with contextlib.suppress(HotbedError):  # which is for the next turn to report
                    await self._prime(session, caller)

    async def move(self, session: LiveSession, workspace: str) -> None:
        if workspace != session.stored.row.workspace:
            await self.stop_writers(session)
            await self._jobs.stop_session(session.id, "moved")
        await self.stop_writers(session)  # a turn may have come while the jobs stopped
        session.resolved = None  # its settings and trust were those of the old folder
        await asyncio.shield(self._sessions.change(session, SessionSettings(workspace=workspace)))

    async def forget_changes(self, workspace: str) -> None:
        await self._checkpoints.forget_changes(workspace)

    async def prewarm(self, session: LiveSession, caller: api.Caller) -> str | None:
        """Returns the model that the turn would use, unless another harness picks that."""
        if session.resolved:
            session.resolved.fill_in(caller)
        await session.stored.open_if_cold()
        await self._prime(session, caller)
        self._pool.expect_prompt(session)
        self._prefiller.hint(session)
        return (session.resolved.profile.settings.model or None) if session.resolved else None

    async def fork(self, source: LiveSession, session_id: str | None, before: str | None) -> LiveSession:
        """Copies the conversation up to the turn `before`, or else up to any running turn."""
        if before is None:
            rows = (turn.row for turn in self._turns.of(source) if turn.in_conversation)
            until = next((row.log_offset for row in rows if row.state == StoredState.RUNNING), None)
        else:
            turn = self._turns.find(source, before)
            row = turn if isinstance(turn, TurnRow) else turn.row
            if row.aside or row.state == StoredState.QUEUED:
                raise HotbedError("bad_request", f"The turn {before} is not part of the conversation.")
            until = row.log_offset
        return await asyncio.shield(self._sessions.fork(source, session_id or new_id(), until))

    async def verify(self, session: LiveSession, *, repair: bool) -> verify.Report:
        if repair:
            await self.stop_writers(session)
        return await asyncio.shield(self._sessions.verify(session, repair=repair))

    async def rewind(self, session: LiveSession, request: RewindSession, ceiling: Ceiling | None) -> Rewound:
        await self.stop_writers(session)
        rewound = await asyncio.shield(Rewinding(self._checkpoints, session, ceiling).rewind(request))
        self._pool.prime_if_idle(session)
        await self._sessions.announce_change(session)
        return rewound

    async def remove(self, session: LiveSession) -> None:
        await self.stop_writers(session, retry_writes=False)
        self._pool.relay.forget(session.id)
        await asyncio.shield(self._remove(session))
        await self._checkpoints.remove_session(session.stored.row)
        self._turns.trimmer.soon(always=True)

    async def set_trust(self, workspace: str, digest: str | None) -> None:
        """Whatever was started or primed on the old terms ends now, not at the folder's next turn."""
        for folder in await self._profiles.set_trust(workspace, digest):
            for session in self._sessions.open_in(folder):
                session.resolved = None
                self._pool.discard(session)
            self._sidecar.retire_all_in(folder)

    async def _remove(self, session: LiveSession) -> None:
        await self._sessions.remove(session)
        await self._jobs.remove_session(session.id)

    def _checked(
        self, row: SessionRow, body: api.NewSession | api.ChangeSession, ceiling: Ceiling | None
    ) -> list[ConfigurationRecord]:
        if body.agent is not UNSET or body.caller_tools is not UNSET:
            agent = row.agent if body.agent is UNSET else body.agent
            check_configuration(agent, row.caller_tools if body.caller_tools is UNSET else body.caller_tools)
        if body.agent or body.caller_tools:
            require_built_in(row.harness or BUILT_IN)
        if body.agent:
            self._profiles.workspaces.agents_in(row.workspace, ceiling).check(body.agent)
        return configuration_records(body)

    def _starting_mode(self, workspace: str, body: api.NewSession) -> PermissionMode | None:
        """None if the caller brought nothing to go by. The first turn then decides."""
        if body.permission_mode or (body.env is None and not body.settings):
            return body.permission_mode
        return self._profiles.workspaces.settings_in(workspace, body, body.agent).permission_mode

    async def _prime(self, session: LiveSession, caller: api.Caller) -> None:
        resolved = await self._profiles.resolve(session.stored, caller, session.resolved)
        self._sessions.note_caller(session, resolved)
        self._sidecar.want(resolved.sources)
        self._pool.prime_if_idle(session, imminent=True)

    async def stop_writers(self, session: LiveSession, *, retry_writes: bool = True) -> None:
        """Stop whatever follows finished turns, so that nothing writes to the log."""
        await self._turns.close_ended(session, retry_writes=retry_writes)
        session.stored.require_idle()
        standbys = [standby.runner for standby in self._pool.standbys() if standby.session is session]
        self._pool.discard(session)
        for runner in standbys:  # one that is still priming would make the spill folder again
            runner.kill()
        if standbys:
            await asyncio.wait([runner.gone for runner in standbys], timeout=_STANDBY_EXIT_S)
