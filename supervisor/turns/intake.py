"""From a client's request to a turn in the queue."""

import base64
from collections.abc import Awaitable, Callable
from time import monotonic_ns

import msgspec

from hotbed.content.schemas import Schema
from hotbed.errors import HotbedError
from hotbed.protocol.api import NewTurn
from hotbed.protocol.events import TurnWarning, now
from hotbed.protocol.frames import TurnKind
from hotbed.protocol.records import Content, Image, SessionSettings, Text
from hotbed.settings.harnesses import BUILT_IN
from supervisor.profiles.exposure import exposure_of
from supervisor.sessions.repository import Sessions, new_id
from supervisor.sessions.session import LiveSession
from supervisor.store.rows import TurnRow
from supervisor.turns.context import TurnDependencies
from supervisor.turns.live import LiveTurns
from supervisor.turns.request import StoredRequest
from supervisor.turns.turn import LiveTurn

Accept = Callable[[LiveSession, NewTurn, int], Awaitable[LiveTurn | TurnRow]]
_BEHIND_A_REQUEST = "This turn is queued behind one that waits for a person. Answer that in `hotbed inbox`."


class Intake:
    """Each method returns the new turn, or the earlier one with the same idempotency key."""

    def __init__(self, parts: TurnDependencies, sessions: Sessions, turns: LiveTurns) -> None:
        self._parts, self._sessions, self._turns = parts, sessions, turns

    async def prompt(self, session: LiveSession, body: NewTurn, received_ns: int) -> LiveTurn | TurnRow:
        kind = TurnKind.SIDE_QUESTION if body.aside else TurnKind.PROMPT
        return await self._accept(session, body, kind, received_ns)

    async def steer(self, session: LiveSession, body: NewTurn, received_ns: int) -> LiveTurn | TurnRow:
        """A steer is a queued turn, and as safe as one, that the running turn is asked to take in."""
        if earlier := self._turns.with_key(session, body.idempotency_key):
            return earlier
        if (running := self._turns.current(session)) is None:
            raise HotbedError(
                "no_running_turn", "No turn is running in this session. Send this as a turn instead."
            )
        if body.output_schema is not None:
            raise HotbedError(
                "bad_request", "A steer has no answer of its own, so it takes no `output_schema`."
            )
        if running.resolved:
            running.resolved.fill_in(body)
        return await self._accept(session, body, TurnKind.PROMPT, received_ns, steer_target=running)

    async def compaction(self, session: LiveSession, body: NewTurn, received_ns: int) -> LiveTurn | TurnRow:
        """It is queued, followed and cancelled like any other turn."""
        if (harness := session.stored.row.harness) != BUILT_IN:
            raise HotbedError(
                "bad_request", f"The harness {harness} keeps its own context, and compacts it itself."
            )
        return await self._accept(session, body, TurnKind.COMPACTION, received_ns)

    async def failed(self, session: LiveSession, body: NewTurn, error: HotbedError) -> LiveTurn | TurnRow:
        """For a prompt that was refused with nobody there to be told: a turn that ends with that error."""
        await session.stored.open()
        if earlier := self._turns.with_key(session, body.idempotency_key):
            return earlier
        row = TurnRow(session.id, new_id(), now(), idempotency_key=body.idempotency_key)
        request = StoredRequest(_content_of(body), ceiling=body.ceiling)  # with no credentials, it cannot run
        turn = LiveTurn(self._parts, session, row, request.kind, request.content, None, monotonic_ns())
        await turn.writer.store_prompt(msgspec.json.encode(request))
        turn.fail(error)
        self._turns.submit(turn)
        await turn.writer.feed.ended()
        return turn

    async def _accept(
        self,
        session: LiveSession,
        body: NewTurn,
        kind: TurnKind,
        received_ns: int,
        steer_target: LiveTurn | None = None,
    ) -> LiveTurn | TurnRow:
        """Waits only for a cold session's log, a cloud's token or a model server's answer."""
        stored, key, aside = session.stored, body.idempotency_key, kind is TurnKind.SIDE_QUESTION
        content = () if kind is TurnKind.COMPACTION and not body.text else _content_of(body)
        _expand_shorthands(body)
        if body.output_schema is not None:
            check_schema(body.output_schema)
        try:
            resolved = await self._parts.profiles.resolve(stored, body, session.resolved)
            await stored.open_if_cold()
        except HotbedError:
            if earlier := self._turns.with_key(session, key):
                return earlier
            raise
        # After the waits, since a retry may have overtaken this request.
        if earlier := self._turns.with_key(session, key):
            return earlier
        self._parts.queue.require_room()
        if stored.deleted:
            raise HotbedError("session_not_found", f"The session {session.id} has been removed.")
        row = TurnRow(session.id, new_id(), "", aside=aside, idempotency_key=key)  # dated below
        drawn = session.take_arm(resolved)
        turn = LiveTurn(self._parts, session, row, kind, content, drawn, received_ns, body.output_schema)
        turn.steer_target = steer_target
        begins = turn.is_first or not (aside or stored.row.max_permission_mode)
        if begins and not stored.row.permission_mode:
            settings = drawn.profile.settings
            exposure = exposure_of(settings) if turn.is_first else None
            stored.keep(SessionSettings(max_permission_mode=settings.permission_mode, exposure=exposure))
        if drawn.profile.asks_user and not aside:
            stored.keep(SessionSettings(asks_user=True))
        if kind is TurnKind.PROMPT and (drawn.profile.settings.plan or "plan" in body.settings):
            stored.keep(SessionSettings(plan=drawn.profile.settings.plan))
        ahead = None if aside or steer_target or not session.pending_turns else self._turns.current(session)
        self._turns.submit(turn)
        row.created_at = now()  # which the runner need not wait for
        if ahead and ahead.approvals.pending and not ahead.approvals.attended:
            turn.writer.publish(TurnWarning(_BEHIND_A_REQUEST))
        if not aside:
            self._sessions.note_caller(session, resolved)
            session.cached = drawn.profile.settings.session_cache
            for watcher in session.watchers:
                watcher.add(turn.input_id)
        return turn


def _content_of(body: NewTurn) -> Content:
    if not body.text.strip() and not body.images:
        raise HotbedError("bad_request", "`text` is empty.")
    images = (Image(image.media_type, base64.b64encode(image.data).decode()) for image in body.images)
    return (Text(body.text), *images)


def check_schema(schema: dict[str, object]) -> None:
    try:
        Schema(schema)
    except ValueError as error:
        raise HotbedError("bad_schema", f"`output_schema` is not a usable JSON Schema: {error}.") from None


def _expand_shorthands(body: NewTurn) -> None:
    if body.plan is not None:
        body.settings = body.settings | {"plan": body.plan}
    if body.model or body.permission_mode or body.approvals:
        chosen = {"model": body.model, "permission_mode": body.permission_mode, "approvals": body.approvals}
        body.settings = body.settings | {name: value for name, value in chosen.items() if value}
