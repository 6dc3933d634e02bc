"""Showing what a turn did to files, and taking turns back.

A rewind stores its plan, then logs its record, and only then touches a file. So after a crash it has either
not happened, or can be finished.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator, Sequence

import msgspec

from hotbed.errors import HotbedError
from hotbed.failpoints import failpoint
from hotbed.protocol.checkpoints import Conflict, Prompt, PromptList, RewindSession, Rewound, TurnDiff
from hotbed.protocol.records import Rewind
from hotbed.settings.ceiling import Ceiling
from supervisor.access.writable import writable_under
from supervisor.checkpoints.attribution import Span
from supervisor.checkpoints.patches import changed_files, left_out_of, shown
from supervisor.checkpoints.repository import Checkpoints
from supervisor.checkpoints.restore import Plan, carry_out, plan_reversal
from supervisor.checkpoints.scan import CLOCK_TICK_NS
from supervisor.checkpoints.store import Checkpoint, CheckpointStore, Phase
from supervisor.sessions.repository import new_id
from supervisor.sessions.session import LiveSession
from supervisor.store.errors import STORAGE_ERRORS, storage_failure
from supervisor.store.timeline import PastTurn, Timeline

_UNFINISHED = "The turn's checkpoint is not complete yet, so it may lack the latest changes."
_PAST_CEILING = "this token's ceiling does not let it write there"


class Rewinding:
    """Every method may raise HotbedError."""

    def __init__(
        self, checkpoints: Checkpoints, session: LiveSession, ceiling: Ceiling | None = None
    ) -> None:
        self._ceiling = ceiling
        self._checkpoints, self._session, self._stored = checkpoints, session, session.stored
        self._workspace = checkpoints.workspace(session.stored.row.workspace)

    async def prompts(self) -> PromptList:
        with self._explained():
            return PromptList(_prompts((await self._timeline()).conversation))

    async def diff(self, input_id: str | None) -> TurnDiff:
        with self._explained():
            timeline = await self._timeline()
            if input_id is None and not timeline.conversation:
                return TurnDiff(None, [], [], [])
            chosen = timeline.conversation[-1].input_id if input_id is None else input_id
            if chosen not in timeline.turns:
                raise HotbedError("turn_not_found", f"The session {self._session.id} has no turn {chosen!r}.")

            def read(store: CheckpointStore) -> TurnDiff:
                changes = store.changes(chosen)
                files = changed_files(store, changes)
                return TurnDiff(chosen, files, left_out_of(changes), _notes(store, [chosen]))

            await self._workspace.settled()
            return await self._checkpoints.use(read)

    async def rewind(self, request: RewindSession) -> Rewound:
        if not (request.files or request.conversation):
            raise HotbedError("bad_request", "A rewind takes back files, the conversation or both.")
        if request.redo and (request.before or not (request.files and request.conversation)):
            raise HotbedError(
                "bad_request", "A redo reverses the last rewind whole, so it takes only `force`."
            )
        await self._stored.open()
        async with self._stored.maintenance:
            self._stored.require_idle()
            with self._explained():
                timeline = await self._timeline()
                record, reversed_ids = await asyncio.to_thread(
                    _redo if request.redo else _undo, timeline, request
                )
                plan, notes = await self._plan(record, reversed_ids, force=request.force)
                failpoint("checkpoints.rewind_planned")
                await self._log(record)
                failpoint("checkpoints.rewind_logged")
                conflicts = plan.conflicts | await self._restore(record, plan)
        return Rewound(
            redo=record.redo,
            turns=_prompts([timeline.turns[input_id] for input_id in record.turns]),
            restored=sorted(shown(change.path) for change in plan.changes if change.path not in conflicts),
            conflicts=[Conflict(shown(path), reason) for path, reason in sorted(conflicts.items())],
            left_out=left_out_of(plan.left_out),
            notes=notes,
        )

    async def _plan(self, record: Rewind, ids: Sequence[str], *, force: bool) -> tuple[Plan, list[str]]:
        """The plan is stored as a checkpoint of its own, which a redo takes back."""
        if not ids:
            return Plan(), []
        if not os.path.isdir(self._workspace.path):
            raise HotbedError(
                "workspace_not_found", f"The workspace {self._workspace.path} no longer exists."
            )

        def store_plan(store: CheckpointStore) -> tuple[Plan, list[str]]:
            plan = plan_reversal(store, self._workspace.path, ids[::-1], force=force)
            self._hold_to_ceiling(plan)
            if plan.changes:
                store.save(self._checkpoint_of(record))
            for change in plan.changes:
                store.save_change(record.id, change)
            return plan, _notes(store, ids)

        await self._workspace.settled()
        return await self._checkpoints.use(store_plan, synced=True)

    def _hold_to_ceiling(self, plan: Plan) -> None:
        """The changes may be those of a wider turn, or have been made in another workspace."""
        if self._ceiling:
            may_write = writable_under(self._ceiling, self._workspace.path, self._checkpoints.home)
            plan.conflicts |= {each.path: _PAST_CEILING for each in plan.changes if not may_write(each.path)}
            plan.changes = [each for each in plan.changes if each.path not in plan.conflicts]

    async def _log(self, record: Rewind) -> None:
        await self._stored.journal.append(msgspec.json.encode(record), retry=False)
        with contextlib.suppress(*STORAGE_ERRORS):  # the log has it, and the index catches up at a start
            await self._stored.find_live_context()

    async def _restore(self, record: Rewind, plan: Plan) -> dict[bytes, str]:
        if not plan.changes:
            return {}
        span = Span(
            record.id, frozenset(change.path for change in plan.changes), time.time_ns() - CLOCK_TICK_NS
        )
        self._workspace.spans.append(span)  # or another session's running command would be credited with it
        try:
            checkpoint = self._checkpoint_of(record)
            return await self._checkpoints.use(lambda store: carry_out(store, checkpoint), synced=True)
        finally:
            span.end_ns = time.time_ns()
            self._workspace.forget_ended_spans()

    def _checkpoint_of(self, record: Rewind) -> Checkpoint:
        return Checkpoint(record.id, self._session.id, self._workspace.path, time.time_ns(), Phase.RESTORING)

    async def _timeline(self) -> Timeline:
        return await asyncio.to_thread(Timeline, self._stored.journal.path)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except STORAGE_ERRORS as error:
            raise storage_failure(error, self._session.id) from None


def _undo(timeline: Timeline, request: RewindSession) -> tuple[Rewind, Sequence[str]]:
    """The record, and the checkpoints to take back."""
    standing = [turn.input_id for turn in timeline.conversation if request.conversation or turn.files_stand]
    if request.before is None and not standing:
        raise HotbedError("nothing_to_undo", "The session has no turn to take back.")
    first = timeline.turns.get(standing[-1] if request.before is None else request.before)
    if first is None or (request.conversation and not first.in_conversation):
        raise HotbedError("turn_not_found", f"The conversation has no turn {request.before!r}.")
    later = timeline.since(first.input_id)
    turns = tuple(turn.input_id for turn in later if turn.in_conversation and request.conversation)
    files = tuple(turn.input_id for turn in later if turn.files_stand and request.files)
    context = timeline.context_at(first.offset) if turns else None
    return Rewind(new_id(), turns, files, context=context), files


def _redo(timeline: Timeline, _: RewindSession) -> tuple[Rewind, Sequence[str]]:
    if not timeline.redoable:
        raise HotbedError("nothing_to_redo", "Nothing has been taken back since the session's latest prompt.")
    undone, offset = timeline.redoable[-1]
    context = timeline.context_at(offset) if undone.turns else None
    return Rewind(new_id(), undone.turns, undone.files, True, context), [undone.id] if undone.files else []


def _notes(store: CheckpointStore, ids: Sequence[str]) -> list[str]:
    checkpoints = filter(None, map(store.checkpoint, ids))
    notes = (each.note or ("" if each.phase == Phase.DONE else _UNFINISHED) for each in checkpoints)
    return list(dict.fromkeys(filter(None, notes)))


def _prompts(turns: Sequence[PastTurn]) -> list[Prompt]:
    return [Prompt(turn.input_id, turn.text) for turn in turns]
