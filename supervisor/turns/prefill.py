"""Decides, after a hint, whether a session's standby has the server read the conversation ahead of the prompt.

A local server is taken to cache one conversation, which is all that Ollama does by default. A provider caches
each session's apart.
"""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import structlog

from cache.lru import LruCache
from hotbed.protocol.events import RunCompleted
from hotbed.protocol.frames import BILLED_PREFILL_DELAY_S, PrefillEnded, StartPrefill, StopPrefill
from hotbed.protocol.records import Usage
from hotbed.settings.addresses import server_of
from hotbed.settings.prices import cost_usd, is_free
from hotbed.settings.profile import Endpoint
from supervisor.model_servers import ollama
from supervisor.profiles.resolved import Resolved
from supervisor.profiles.resolver import Profiles
from supervisor.runners.handle import Runner
from supervisor.runners.pool import Pool
from supervisor.runners.standby import Standby
from supervisor.sessions.session import LiveSession
from supervisor.store.errors import STORAGE_ERRORS
from supervisor.telemetry.recorder import CACHE_LIFETIME_S
from supervisor.telemetry.ttft import PrefillReport, Timing
from supervisor.turns.ledger import Ledger
from supervisor.turns.state import StateMachine, TurnState

log = structlog.get_logger()
_SERVERS_KEPT = 64


class _Cached(NamedTuple):
    """What a server last read for a session."""

    endpoint: Endpoint
    compactions: int
    at: float  # on the wall clock, which goes on while the machine sleeps
    by_prefill: bool


@dataclass
class _Session:
    cached: _Cached | None = None
    report: PrefillReport = field(default_factory=PrefillReport)  # for its next turn
    task: asyncio.Task[None] | None = None


@dataclass
class _LocalServer:
    last_session_id: str = ""
    turns: set[StateMachine] = field(default_factory=set)  # until they close, since a compaction may follow
    prefilling: Runner | None = None

    @property
    def busy(self) -> bool:
        return bool(self.turns or self.prefilling)


class Prefiller:
    def __init__(self, profiles: Profiles, pool: Pool, ledger: Ledger) -> None:
        self._profiles, self._pool, self._ledger = profiles, pool, ledger
        self._sessions = WeakKeyDictionary[LiveSession, _Session]()
        self._servers = LruCache[str, _LocalServer](_SERVERS_KEPT)

    def hint(self, session: LiveSession) -> None:
        """It may come every few seconds."""
        if session.resolved is None or session.pending_turns:
            return
        resolved = session.next_arm(session.resolved)
        settings, served = resolved.profile.settings, resolved.served.get("model")
        if served and settings.prefill and (served.free or settings.prefill_billed):
            known = self._sessions.setdefault(session, _Session())
            if known.task is None or known.task.done():
                server = self._server(served.endpoint) if served.free else None
                known.task = asyncio.create_task(self._prefill_if_cold(session, known, server))

    def note_request(
        self, session: LiveSession, resolved: Resolved, runner: Runner, state: StateMachine
    ) -> None:
        """For a turn of any kind, once its runner has it."""
        for served in resolved.served.values():
            if served.free:
                _give_way(self._server(served.endpoint), session, runner, state)

    def note_turn(
        self, session: LiveSession, resolved: Resolved, state: StateMachine, timing: Timing
    ) -> None:
        """For one of the conversation, which reports the prefill and leaves the cache warm."""
        main = resolved.served.get("model")
        if main and (main.free or resolved.profile.settings.prefill_billed):
            known = self._sessions.setdefault(session, _Session())
            if timing.prefill is None:  # or it has gone on in a new runner
                timing.prefill, known.report = known.report, PrefillReport()
                timing.prefill.note_prompt()

            def note_cached(_: object) -> None:
                answered = isinstance(state.outcome, RunCompleted) and timing.delivered_ns
                known.cached = _cached_now(session, main.endpoint, by_prefill=False) if answered else None

            state.reached(TurnState.ENDING).add_done_callback(note_cached)

    def _server(self, endpoint: Endpoint) -> _LocalServer:
        name = server_of(endpoint.base_url)
        server = self._servers.get(name) or _LocalServer()
        self._servers.put(name, server)
        return server

    async def _prefill_if_cold(
        self, session: LiveSession, known: _Session, server: _LocalServer | None
    ) -> None:
        report = known.report
        rates = (
            {} if server or not session.resolved else await self._profiles.models.rates_of(session.resolved)
        )
        if server and not await self._prepare(server, session, known):
            report.note_skipped("busy")
            return
        if session.resolved is None or session.pending_turns or report is not known.report:
            return
        profile = session.next_arm(session.resolved).profile
        standby = self._pool.standby_for(session, profile)
        if standby is None or profile.model is None:
            return
        its_rates = rates.get(profile.model.label, ())
        if not (server or self._ledger.allows(session.stored, profile.settings, its_rates)):
            return
        if _is_warm(session, known.cached, profile.model, standby, server):
            report.note_skipped("warm")
            return
        report.outcome, standby.prefilled = "running", True
        known.cached = cached = _cached_now(
            session, profile.model, by_prefill=True
        )  # so a failure is not repeated
        ended = await _run_on(standby.runner, session, server)
        if ended.outcome == "stopped" and known.cached is cached:
            known.cached = None
        report.note_end(ended)
        _log_end(session, ended, billed=server is None)
        # A runner that went before it could report may have sent the request.
        is_lost = not _has_reported(standby.runner) and time.time() - cached.at > BILLED_PREFILL_DELAY_S
        if server is None and (ended.usage or is_lost):
            usage, label = ended.usage or Usage(), profile.model.label
            cost = (
                None
                if is_lost and not is_free(its_rates)
                else cost_usd(its_rates, usage, profile.model.cache_ttl)
            )
            with contextlib.suppress(*STORAGE_ERRORS):  # the next write takes it along
                await self._ledger.charge_between_turns(session.stored, label, usage, cost)

    async def _prepare(self, server: _LocalServer, session: LiveSession, known: _Session) -> bool:
        """False if the server is in use. Loading a model may unload another, so that must wait too."""
        if server.turns and all(turn.ended for turn in server.turns):
            await asyncio.wait([turn.reached(TurnState.CLOSED) for turn in server.turns])
        resolved = session.resolved
        if server.busy or resolved is None or (model := resolved.profile.model) is None:
            return False
        if resolved.provisional:
            await asyncio.wait([self._profiles.models.load_model(resolved)])
            if session.resolved:
                session.resolved = self._profiles.models.as_served(session.resolved)
                self._pool.prime_if_idle(session, imminent=True)
        elif model.api == "ollama" and known.report.outcome != "failed" and await ollama.is_unloaded(model):
            known.cached = None
        return not server.busy


def _log_end(session: LiveSession, ended: PrefillEnded, *, billed: bool) -> None:
    details: dict[str, object] = dict(ended.usage.counts()) if ended.usage else {}
    if ended.problem:
        details["problem"] = ended.problem
    log.info("prefill", session_id=session.id, outcome=ended.outcome, billed=billed, **details)


def _give_way(server: _LocalServer, session: LiveSession, runner: Runner, turn: StateMachine) -> None:
    """The turn would wait behind any prefill but its own, and none may start until it has closed."""
    if server.prefilling and server.prefilling is not runner:
        server.prefilling.send(StopPrefill())
    server.last_session_id = session.id
    server.turns.add(turn)
    turn.reached(TurnState.CLOSED).add_done_callback(lambda _: server.turns.discard(turn))


def _cached_now(session: LiveSession, endpoint: Endpoint, *, by_prefill: bool) -> _Cached:
    return _Cached(endpoint, session.stored.compactions, time.time(), by_prefill)


def _is_warm(
    session: LiveSession,
    cached: _Cached | None,
    endpoint: Endpoint,
    standby: Standby,
    server: _LocalServer | None,
) -> bool:
    if cached is None or (server and server.last_session_id != session.id):
        return False
    if cached.by_prefill and not standby.prefilled:  # it has been primed again, perhaps with other tools
        return False
    same = (cached.endpoint, cached.compactions) == (endpoint, session.stored.compactions)
    return same and time.time() - cached.at < CACHE_LIFETIME_S


def _has_reported(runner: Runner) -> bool:
    return runner.prefill_ended is not None and runner.prefill_ended.done()


async def _run_on(runner: Runner, session: LiveSession, server: _LocalServer | None) -> PrefillEnded:
    runner.prefill_ended = ended = asyncio.get_running_loop().create_future()
    runner.send(StartPrefill(billed=server is None))
    if server:
        server.prefilling, server.last_session_id = runner, session.id
    try:
        await asyncio.wait([ended, runner.gone], return_when=asyncio.FIRST_COMPLETED)
    finally:
        if server:
            server.prefilling = None
    return ended.result() if ended.done() else PrefillEnded("stopped")
