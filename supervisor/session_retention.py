"""Removes the sessions that have had no turn for `HB_SESSION_TTL_MS`, as `hotbed sessions rm` would."""

import asyncio
import sqlite3
from datetime import UTC, datetime

import structlog

from hotbed.errors import HotbedError
from supervisor.sessions.session import LiveSession
from supervisor.state import DaemonState
from supervisor.store.session_filter import SessionFilter
from supervisor.telemetry.retention import oldest_kept

log = structlog.get_logger()
_LEAST_EVERY_S, _MOST_EVERY_S = 1, 3600
_PAGE = 200


async def remove_old_sessions(daemon: DaemonState) -> None:
    """At the start, and then hourly, or as often as a shorter retention needs."""
    while ttl_ms := daemon.settings.session_ttl_ms:
        try:
            await daemon.recovery.require()  # or a session with a queued turn would look idle
            if removed := await _remove_before(
                daemon, datetime.fromtimestamp(oldest_kept(ttl_ms), UTC).isoformat()
            ):
                log.info("sessions_expired", sessions=removed)
        except (HotbedError, sqlite3.Error) as error:
            log.warning("retention_failed", error=str(error))
        await asyncio.sleep(min(max(ttl_ms / 1000, _LEAST_EVERY_S), _MOST_EVERY_S))


async def _remove_before(daemon: DaemonState, oldest: str) -> int:
    removed, cursor = 0, (oldest, "")
    while rows := daemon.database.sessions(SessionFilter(), cursor, _PAGE):
        cursor = rows[-1].updated_at, rows[-1].session_id
        for row in rows:
            await asyncio.sleep(0)  # sessions that are kept involve no other wait
            try:
                session = await daemon.sessions.get(row.session_id)
                if _has_expired(daemon, session, oldest):
                    await asyncio.shield(daemon.worktrees.before_removing(session))
                if _has_expired(daemon, session, oldest):  # a turn may have come meanwhile
                    await daemon.control.remove(session)
                    removed += 1
            except HotbedError as error:  # such as for unmerged work
                log.info("expired_session_kept", session_id=row.session_id, reason=error.message)
    return removed


def _has_expired(daemon: DaemonState, session: LiveSession, oldest: str) -> bool:
    in_use = daemon.turns.of(session) or any(job.info.running for job in daemon.jobs.of(session.id))
    return session.stored.row.updated_at < oldest and not in_use
