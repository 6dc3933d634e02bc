"""Getting a turn onto a runner, with its prompt stored.

A turn with nothing to wait for goes to its runner first, and is stored while the model thinks. Any other turn is
stored first.
"""

import asyncio

import msgspec
import structlog

from hotbed.errors import HotbedError
from hotbed.protocol.frames import Resume
from supervisor.profiles.resolved import Resolved
from supervisor.turns.context import TurnContext, TurnDependencies
from supervisor.turns.earlier_caller import EarlierCaller
from supervisor.turns.process_limit import wait_for_process_limit
from supervisor.turns.request import StoredRequest
from supervisor.turns.run import Run
from supervisor.turns.state import TurnState
from supervisor.turns.writer import STORE_AFTER_S, failure

log = structlog.get_logger()


class TurnStarter:
    def __init__(self, parts: TurnDependencies, turn: TurnContext, resolved: Resolved | None) -> None:
        self.resolved = resolved  # for a turn that was found at a restart, None until it starts
        self.earlier_caller: EarlierCaller | None = None  # for such a turn
        self.run: Run | None = None
        self.steers: list[tuple[TurnContext, Resolved]] = []  # for each of its runners to be offered
        self._resume: Resume | None = None
        self._pinned = False
        self._parts, self._turn, self._state, self._writer = parts, turn, turn.state, turn.writer

    def start_if_ready(self) -> None:
        admitted = self._state.current is TurnState.ADMITTED
        settled = self.resolved is not None and not self.resolved.provisional
        if admitted and settled and self._turn.in_conversation and self._turn.session.stored.ready:
            self._join_conversation()
            self._send_to_runner()

    async def store_prompt(self) -> None:
        """Raises HotbedError."""
        if self.resolved is None:  # the last daemon stored it
            return
        if self.run is not None:
            await self._writer.wait_until_store_is_due()
        request = StoredRequest.of(self._turn.kind, self._writer.content, self.resolved)
        request.output_schema = self._turn.output_schema
        await self._writer.store_prompt(msgspec.json.encode(request))
        if self.run is not None:
            self._log_start()

    async def start(self) -> None:
        """For an admitted turn. Returns once it has a runner or has ended. Raises HotbedError."""
        if self._state.current is TurnState.ADMITTED:
            await self._start_late()
        while self._state.current is TurnState.STARTING:  # its runner could not be forked
            await wait_for_process_limit(self._state)
            self._send_to_runner()

    async def resume(self, resume: Resume) -> None:
        """For a turn that was suspended. Raises HotbedError."""
        assert self.resolved is not None
        self._resume = resume
        await self._load_model(self.resolved)
        self._pin_log()
        self._send_to_runner()
        await self.start()

    def offer_steers(self) -> None:
        self.steers = [(steer, resolved) for steer, resolved in self.steers if not steer.state.ended]
        for steer, resolved in self.steers:
            if self.run is not None and not self.run.holds(steer.input_id):
                self.run.offer(steer, resolved.profile)

    def unpin_log(self) -> None:
        if self._pinned:
            self._pinned = False
            self._parts.reader.unpin(self._writer.journal.path)

    async def _start_late(self) -> None:
        """The database has this turn as waiting, so it must hear first, or a crash would run the turn twice."""
        stored, profiles = self._turn.session.stored, self._parts.profiles
        try:
            if not stored.ready:  # without this wait, the save below shares the previous turn's last sync
                await stored.open()
        finally:
            self._join_conversation()
        if self.earlier_caller is not None:
            request = StoredRequest.from_row(self._writer.row)
            self.resolved = await self.earlier_caller.resolve(request, stored, profiles)
        assert self.resolved is not None
        await self._writer.save()
        self._turn.timing.end_queue_stage()
        await self._load_model(self.resolved)
        self._send_to_runner()
        asyncio.get_running_loop().call_later(STORE_AFTER_S, self._log_start)

    async def _load_model(self, resolved: Resolved) -> None:
        """Ollama tells its own window only once it has loaded the model, which the turn needs anyway."""
        if resolved.provisional and not self._state.ended:
            await self._state.wait_unless_ended(self._parts.profiles.models.load_model(resolved))
            self.resolved = self._parts.profiles.models.as_served(resolved)

    def _pin_log(self) -> None:
        if self._turn.in_conversation:
            self._pinned = True
            self._parts.reader.pin(self._writer.journal.path)

    def _join_conversation(self) -> None:
        """From here on, the turn is part of its log."""
        if not self._state.ended:
            self._state.move(TurnState.STARTING)
            self._pin_log()
            self._writer.mark_start()
            self._writer.owe_prompt()

    def _send_to_runner(self) -> None:
        if self._state.ended:
            return
        assert self.resolved is not None
        turn, parts = self._turn, self._parts
        try:
            self.run = Run(parts, turn, self.resolved, self._resume)
        except BlockingIOError:
            log.warning("runner_awaits_process_limit", session_id=turn.session.id, input_id=turn.input_id)
        except OSError as error:
            not_started = HotbedError("runner_not_started", f"A runner could not be started: {error}.")
            self._state.end(failure(not_started))
        except HotbedError as error:
            self._state.end(failure(error))
        else:
            self._state.move(TurnState.RUNNING)
            parts.prefiller.note_request(turn.session, self.resolved, self.run.runner, self._state)
            if turn.in_conversation:
                parts.prefiller.note_turn(turn.session, self.resolved, self._state, turn.timing)
            if self._resume:
                self.offer_steers()

    def _log_start(self) -> None:
        """So that the log shows the turn has begun, even to a database that is restored from before."""
        if not self._state.ended:
            self._writer.write()
