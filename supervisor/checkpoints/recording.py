"""One turn's checkpoint in the making.

While only file tools run, just their files are read, before and after each call. The first call that could
write anywhere has the workspace scanned, and a second scan at the turn's end finds what changed.
"""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import Iterable
from functools import cached_property, partial

import structlog

from hotbed.failpoints import failpoint
from hotbed.policy.policy import mode_in_force
from hotbed.protocol.frames import PrepareWrite
from hotbed.sandbox.paths import is_within
from hotbed.settings.declared import TurnSettings
from supervisor.checkpoints.attribution import Span, add_change, is_shared
from supervisor.checkpoints.ignoring import is_ignored
from supervisor.checkpoints.repository import CHECKPOINT_ERRORS, Checkpoints, Workspace
from supervisor.checkpoints.scan import CLOCK_TICK_NS
from supervisor.checkpoints.states import ABSENT, Change, FileState, state_at
from supervisor.checkpoints.store import Checkpoint, CheckpointStore, Phase
from supervisor.store.rows import SessionRow

log = structlog.get_logger()
_FIRST_COPY_AFTER_S = 0.25
_SCAN_WAIT_S = 10


class Recording:
    """No method raises: a turn goes on without its checkpoint, which then says what it lacks."""

    def __init__(
        self, checkpoints: Checkpoints, session: SessionRow, input_id: str, settings: TurnSettings
    ) -> None:
        session_id, workspace = session.session_id, session.workspace
        self._checkpoints, self._folder = checkpoints, workspace
        self._checkpoint = Checkpoint(input_id, session_id, workspace, time.time_ns(), Phase.WRITING)
        self._spans: dict[str, Span] = {}  # of the running calls
        self._unsettled: dict[str, list[bytes]] = {}  # the paths whose new state each call owes
        self._order = asyncio.Lock()
        self._used = self._scan_tried = False
        self._racing = False  # the first scan is under way, and the harness does not wait for it
        self._enabled = settings.checkpoints and mode_in_force(settings) != "read-only"
        self._first_copy: asyncio.TimerHandle | None = None

    @cached_property
    def _workspace(self) -> Workspace:
        return self._checkpoints.workspace(self._folder)

    def start_timer(self) -> None:
        """Only the first scan of a workspace reads every file, so that one starts while the model thinks."""
        self._first_copy = asyncio.get_running_loop().call_later(
            _FIRST_COPY_AFTER_S, lambda: self._checkpoints.spawn(self._copy_if_new())
        )

    async def prepare(self, request: PrepareWrite) -> str:
        """Returns once the call may write, with a warning if what it changes cannot be recorded."""
        async with self._order:
            if not self._enabled or request.paths == ():
                return ""
            self._racing = not request.request_id
            noted, paths = self._checkpoint.note, None
            if request.paths is not None:
                paths = [self._relative(path) for path in request.paths]
            try:
                await self._record_before(request.call_id, paths)
            except CHECKPOINT_ERRORS as error:
                self._note(f"Some changes to files were not recorded: {error}.")
            self._racing = False
            self._open_span(request.call_id, paths)
            return "" if noted or not request.request_id else self._checkpoint.note

    def note_activity(self) -> None:
        """A call has started, or a file has changed."""
        if self._racing:
            self._note(
                "The harness began its work before the workspace had been read, so changes may be missing."
            )

    def note_wait(self) -> None:
        """A person was asked. The next command must not hide what they have changed meanwhile."""
        if self._checkpoint.phase == Phase.WATCHING:
            self._scan_tried = False

    def call_ended(self, call_id: str) -> None:
        if span := self._spans.pop(call_id, None):
            span.end_ns = time.time_ns()
            self._checkpoints.beat()
        if call_id in self._unsettled:
            self._checkpoints.spawn(self._record_after(self._unsettled.pop(call_id)))

    async def close(self) -> None:
        """A long scan goes on in the background, once the clock can tell later changes from the turn's."""
        if self._first_copy:
            self._first_copy.cancel()
        was_enabled, self._enabled = self._enabled, False
        if was_enabled and self._used:
            for call_id in list(self._spans):
                self.call_ended(call_id)
            closing = self._checkpoints.spawn(self._finish())
            self._workspace.add_closing(closing)
            await asyncio.wait([closing], timeout=CLOCK_TICK_NS / 1e9)

    async def _copy_if_new(self) -> None:
        with contextlib.suppress(*CHECKPOINT_ERRORS):  # the first command tries again, and tells
            if self._enabled and not await self._checkpoints.use(
                lambda store: store.has_workspace(self._workspace.path)
            ):
                async with self._workspace.scanning:
                    await self._checkpoints.scan(self._workspace)
                await self._checkpoints.prune_if_due()

    async def _record_before(self, call_id: str, paths: list[bytes] | None) -> None:
        if not self._used:
            self._used = True
            await self._workspace.settled()
            # A turn that was suspended has one already.
            if earlier := await self._checkpoints.use(lambda store: store.checkpoint(self._checkpoint.id)):
                self._note(earlier.note)
        if paths is None and not self._scan_tried:
            self._scan_tried = True
            await self._watch()
        elif paths is not None:
            if self._checkpoint.phase == Phase.WATCHING:  # the scan will find the others
                await self._checkpoints.use(partial(self._mark_shared, paths))
                paths = list(filter(os.path.isabs, paths))
            if paths:
                self._unsettled[call_id] = await self._checkpoints.use(
                    lambda store: self._save_before(store, paths), synced=True
                )

    async def _watch(self) -> None:
        wanted = True

        async def scan() -> None:
            async with self._workspace.scanning:
                began_ns = time.time_ns() - CLOCK_TICK_NS
                if await self._checkpoints.scan(self._workspace) > self._checkpoint.began_ns:
                    self.note_activity()
                if wanted and self._checkpoint.phase != Phase.WATCHING:
                    self._checkpoint = self._checkpoint._replace(phase=Phase.WATCHING, began_ns=began_ns)
                    self._workspace.watching[self._checkpoint.id] = self._checkpoint

        try:
            await asyncio.wait_for(asyncio.shield(self._checkpoints.spawn(scan())), _SCAN_WAIT_S)
        except CHECKPOINT_ERRORS as error:
            wanted, reason = False, str(error) or f"reading it takes over {_SCAN_WAIT_S} s"
            self._note(f"Undo cannot take back what commands change in this workspace: {reason}.")
        owed = [path for paths in self._unsettled.values() for path in paths]
        self._unsettled.clear()
        await self._checkpoints.use(lambda store: self._save(store, owed), synced=True)

    def _mark_shared(self, paths: list[bytes], store: CheckpointStore) -> None:
        """The call is about to hide any change that someone else has made since the scan."""
        for path in itertools.filterfalse(os.path.isabs, paths):
            state, at_ns = state_at(self._workspace.path, path)
            if is_shared(self._checkpoint, self._workspace.spans, Change(path, state, state), at_ns):
                self._save_before(store, [path])
                add_change(store, self._checkpoint.id, Change(path, state, state, shared=True))

    def _save_before(self, store: CheckpointStore, paths: list[bytes]) -> list[bytes]:
        """Returns the paths that are recorded, which include the folders that the call will make."""
        workspace, recorded = self._workspace.path, []
        for path in paths:
            if os.path.isabs(path) or is_ignored(workspace, path):
                state = FileState(left_out="outside_workspace" if os.path.isabs(path) else "ignored")
                store.save_change(self._checkpoint.id, Change(path, state, state))
                continue
            state, _ = state_at(workspace, path, store.keep)
            while path:
                add_change(store, self._checkpoint.id, Change(path, state, None))
                recorded.append(path)
                path = os.path.dirname(path)
                if path and (state := state_at(workspace, path)[0]) != ABSENT:
                    break
        store.save(self._checkpoint)
        return recorded

    async def _record_after(self, paths: list[bytes]) -> None:
        async with self._order:
            with contextlib.suppress(*CHECKPOINT_ERRORS):  # `finish` tries again
                await self._checkpoints.use(lambda store: self._save(store, paths))

    def _save(self, store: CheckpointStore, written: Iterable[bytes]) -> None:
        changes = (store.change(self._checkpoint.id, path) for path in written)
        _settle(store, self._checkpoint, filter(None, changes), time.time_ns())
        store.save(self._checkpoint)

    async def _finish(self) -> None:
        async with self._order:
            for call_id in list(self._spans):
                self.call_ended(call_id)
            await finish(self._checkpoints, self._workspace, self._checkpoint, time.time_ns())

    def _open_span(self, call_id: str, paths: list[bytes] | None) -> None:
        if span := self._spans.get(call_id):  # a hook runs as part of the call
            span.paths = None
            return
        named = None if paths is None else frozenset(paths)
        self._spans[call_id] = Span(self._checkpoint.id, named, time.time_ns() - CLOCK_TICK_NS)
        self._workspace.spans.append(self._spans[call_id])
        self._checkpoints.beat()

    def _relative(self, path: str) -> bytes:
        """One outside the workspace stays absolute."""
        root = self._workspace.path
        return os.fsencode(os.path.relpath(path, root) if is_within(path, root) else path)

    def _note(self, note: str) -> None:
        self._checkpoint = self._checkpoint._replace(note=self._checkpoint.note or note)


async def finish(checkpoints: Checkpoints, workspace: Workspace, checkpoint: Checkpoint, end_ns: int) -> None:
    """Records how a turn, which could write until `end_ns`, left the files. It does not raise."""
    failpoint("checkpoints.turn_ended")
    if checkpoint.phase == Phase.WATCHING:
        async with workspace.scanning:
            try:
                await checkpoints.scan(workspace, checkpoint.began_ns + CLOCK_TICK_NS // 2)
            except CHECKPOINT_ERRORS as error:
                checkpoint = checkpoint._replace(note=f"Not all that commands changed was recorded: {error}.")
            del workspace.watching[checkpoint.id]
    workspace.forget_ended_spans()

    def save(store: CheckpointStore) -> None:
        _settle(store, checkpoint, store.changes(checkpoint.id), end_ns)
        store.save(checkpoint._replace(phase=Phase.DONE))

    try:
        await checkpoints.use(save, synced=True)
    except CHECKPOINT_ERRORS as error:
        log.warning("checkpoint_not_stored", input_id=checkpoint.id, error=str(error))
    checkpoints.spawn(checkpoints.prune_if_due())


def _settle(store: CheckpointStore, checkpoint: Checkpoint, changes: Iterable[Change], end_ns: int) -> None:
    for change in (change for change in changes if change.after is None):
        after, at_ns = state_at(checkpoint.workspace, change.path, store.keep)
        late = at_ns > end_ns and not after.is_folder
        store.save_change(checkpoint.id, change._replace(after=after, shared=change.shared or late))
