"""Where each request to a model is charged to its session: the log, the database and the metrics."""

import asyncio
import os

import msgspec

from hotbed.protocol.events import now
from hotbed.protocol.records import Charge, Usage
from hotbed.protocol.usage import Tally
from hotbed.settings.declared import TurnSettings
from hotbed.settings.prices import Rates, is_free
from supervisor.store.database import Database, save_asides_end
from supervisor.store.session import StoredSession
from supervisor.telemetry.totals import Totals

INLINE_AGENT = "(inline)"


class Ledger:
    def __init__(self, database: Database, totals: Totals) -> None:
        self._database, self._totals = database, totals

    def charge(
        self,
        session: StoredSession,
        input_id: str,
        model: str,
        usage: Usage,
        cost_usd: float | None,
        *,
        partial: bool = False,
    ) -> Charge:
        """The caller writes it to one of the session's logs."""
        agent = session.row.agent
        name = agent if isinstance(agent, str) else "" if agent is None else INLINE_AGENT
        charge = Charge(
            os.urandom(8).hex(), session.id, input_id, now(), model, usage, cost_usd, partial, name
        )
        self._totals.add_charge(charge)
        if session.spent is not None:
            session.spent += Tally.of(charge)
        if not session.deleted:
            self._database.add_charge(charge)
        return charge

    async def charge_between_turns(
        self, session: StoredSession, model: str, usage: Usage, cost_usd: float | None
    ) -> None:
        """It goes to the log of side questions, so that no standby's context changes. Raises what storage does."""
        charge = self.charge(session, "", model, usage, cost_usd)
        if not session.deleted:
            await asyncio.shield(session.asides.append(msgspec.json.encode(charge)))
        if session.asides.end and not session.deleted:
            await self._database.write(save_asides_end(session.id, session.asides.end.offset))

    def spent(self, session: StoredSession) -> Tally:
        """It is kept in memory, since a turn under a limit needs it before its first request."""
        if session.spent is None:
            session.spent = sum(self._database.tallies(session.id).values(), Tally())
        return session.spent

    def allows(self, session: StoredSession, settings: TurnSettings, rates: Rates) -> bool:
        """Whether the session's limit is sure to leave room for a request at those rates."""
        if settings.max_cost_usd is None or is_free(rates):
            return True
        return bool(rates) and not has_reached(self.spent(session), settings.max_cost_usd)


def has_reached(spent: Tally, limit_usd: float) -> bool:
    return spent.counts()["known_cost_usd"] >= limit_usd  # which is rounded, so that ten cents make a dime
