"""How turns come to be: from a client's request, or from the queue's database after a restart."""

import base64
from time import monotonic_ns

import msgspec

from hotbed.errors import HotbedError
from hotbed.protocol.api import NewTurn
from hotbed.protocol.events import now
from hotbed.protocol.records import Image, Text
from supervisor.store.rows import TurnRow
from supervisor.store.session import Session
from supervisor.store.sessions import new_id
from supervisor.turns.request import StoredRequest
from supervisor.turns.services import Services
from supervisor.turns.turn import Turn


async def accept(
    services: Services, session: Session, body: NewTurn, received_ns: int, *, compact: bool = False
) -> Turn | TurnRow:
    """The new turn, or the earlier one with the same idempotency key. Waits only if the session is cold."""
    if not body.text.strip() and not body.images and not compact:
        raise HotbedError("bad_request", "`text` is empty.")
    if earlier := _with_key(services, session, body.idempotency_key):
        return earlier
    resolved = await services.profiles.resolve(session, body)
    if not session.turns and not session.ready:
        await session.open()
    if earlier := _with_key(services, session, body.idempotency_key):  # a retry may have overtaken this one
        return earlier
    services.queue.require_room()
    if session.deleted:
        raise HotbedError("session_not_found", f"The session {session.id} has been removed.")
    images = (Image(image.media_type, base64.b64encode(image.data).decode()) for image in body.images)
    row = TurnRow(session.id, new_id(), now(), aside=body.aside, idempotency_key=body.idempotency_key)
    drawn = resolved.draw()
    turn = Turn(services, session, row, () if compact else (Text(body.text), *images), drawn, received_ns)
    turn.submit()
    if not body.aside:
        session.resolved, session.cached = resolved, drawn.profile.settings.session_cache
        for watcher in session.watchers:
            watcher.add(turn.input_id)
    return turn


def _with_key(services: Services, session: Session, key: str | None) -> Turn | TurnRow | None:
    if key is None:
        return None
    live = (turn for turn in session.turns.values() if turn.row.idempotency_key == key)
    return next(live, None) or services.database.turn_with_key(session.id, key)


async def recover(services: Services) -> None:
    """Queued turns run, and those that had started are closed, each in its session's order."""
    for row in services.database.unfinished_turns():
        session = await services.sessions.get(row.session_id)
        content = msgspec.json.decode(row.request or b"{}", type=StoredRequest).content
        row.aside = bool(row.aside)
        Turn(services, session, row, content, None, monotonic_ns()).submit()
