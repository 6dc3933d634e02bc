"""A turn on its runner: send the request, take what comes up, and notice when nothing does."""

import asyncio
import contextlib
import functools
from collections.abc import Coroutine
from time import monotonic_ns

import msgspec

from hotbed.errors import HotbedError
from hotbed.policy.policy import narrowed_to_read_only
from hotbed.processes.reaper import describe_exit
from hotbed.processes.threads import can_start_thread
from hotbed.protocol import events, frames
from hotbed.protocol.frames import EventFrame, FromRunner, StartTurn, TurnKind
from hotbed.protocol.records import Handover, ResumePoint, Usage
from hotbed.settings.profile import Profile
from supervisor.checkpoints.recording import Recording
from supervisor.profiles.resolved import Resolved
from supervisor.runners.handle import Runner
from supervisor.runners.pool import Claim
from supervisor.runners.successor import Successor
from supervisor.turns import post_turn
from supervisor.turns.context import TurnContext, TurnDependencies
from supervisor.turns.endings import CANCELLED, runner_death
from supervisor.turns.job_requests import JobRequests
from supervisor.turns.pause import StepPause
from supervisor.turns.process_limit import wait_for_process_limit
from supervisor.turns.run_events import RunEvents
from supervisor.turns.runner_requests import RunnerRequests
from supervisor.turns.spending import Spending
from supervisor.turns.state import TurnState
from supervisor.turns.watchdog import Watchdog
from supervisor.turns.writer import STORE_AFTER_S, failure

_CANCEL_WAIT_S = 2.0
_UNWRITTEN_LIMIT = 4 << 20  # past this the runner is not read until the disk has caught up


class Run:
    handover: Handover | None = None  # once the turn has been left to the next daemon
    ended_by_harness = _retried = _cancelling = _suspended = _idle = False
    _pause: StepPause | None = None
    _timeout: HotbedError | None = None

    def __init__(
        self, parts: TurnDependencies, turn: TurnContext, resolved: Resolved, resume: frames.Resume | None
    ) -> None:
        self._parts, self._pool, self._resolved, self._resume = parts, parts.pool, resolved, resume
        self._turn, self._state, self._writer = turn, turn.state, turn.writer
        aside = turn.kind is TurnKind.SIDE_QUESTION
        self._profile = narrowed_to_read_only(resolved.profile) if aside else resolved.profile
        sidecar_reused = self._profile.mcp is not None and parts.sidecar.ready
        parts.sidecar.want(resolved.sources)  # first, or the harness could find no socket
        self._send_request(claim := self._pool.take(turn.session, self._profile, aside=aside))
        # The runner is at work; the rest can take its time.
        settings = self._profile.settings
        self.usage = resume.point.usage if resume else Usage()
        turn.approvals.use_settings(settings)
        turn.approvals.on_overdue = self._suspend_if_idle
        self._tasks: set[asyncio.Task[None]] = set()
        self._watchdog = Watchdog(settings, self._time_out, resume.point.elapsed_ms if resume else 0)
        self._recording = Recording(parts.checkpoints, turn.session.stored.row, turn.input_id, settings)
        self._successor = Successor(
            self._pool, turn.session, back_to_back=not (claim.was_ready or turn.is_first)
        )
        self.events = RunEvents(turn, self._pool, self._recording, resume, sidecar_reused)
        # Later, since they would compete with the first token on a small machine.
        self._timers_due = asyncio.get_running_loop().call_later(STORE_AFTER_S, self._start_timers)
        self._ending = turn.state.reached(TurnState.ENDING)
        self._ending.add_done_callback(self._stop_timers)
        # The log of a resumed turn ends in a step that is not whole.
        if turn.in_conversation and not resume and settings.standby:
            turn.state.reached(TurnState.DONE).add_done_callback(
                lambda _: parts.pool.catch_up(turn.session, turn_over=True)
            )
        else:
            self._successor.stop()
        turn.timing.scripted = self._profile.scripted
        if resume:
            return
        self._writer.publish(events.RunClaimed(turn.timing.start))
        for warning in (*resolved.warnings, *turn.session.stored.take_warnings()):
            self._writer.publish(events.TurnWarning(warning))

    @property
    def runner(self) -> Runner:
        return self._runner

    @functools.cached_property
    def spending(self) -> Spending:
        return Spending(self._turn, self._resolved, self._parts.ledger, self._parts.profiles)

    @functools.cached_property
    def _requests(self) -> RunnerRequests:
        jobs = JobRequests(self._parts.jobs, self._turn, self._profile.secrets)
        steers = self.events.steers_taken
        return RunnerRequests(
            self._parts, self._turn, self._resolved, self._watchdog, self._recording, jobs, steers
        )

    async def settle_spending(self) -> None:
        """For a turn that has ended. Returns once all that it has spent is charged."""
        if not (self.ended_by_harness or self._suspended):
            self.spending.cut_off(awaits_model=self.events.awaits_model)
        await self.spending.settle()

    def kill(self) -> None:
        self._runner.kill()

    def cancel(self) -> None:
        if not self._cancelling and not self._state.ended:
            self._cancelling = True
            self._runner.send(frames.Cancel())
            asyncio.get_running_loop().call_later(_CANCEL_WAIT_S, self._force_cancel)

    def offer(self, steer: TurnContext, profile: Profile) -> None:
        """A steer with another mode, model or ceiling has to be a turn of its own."""
        ours, settings = self._profile.settings, profile.settings
        if profile.ceiling != self._profile.ceiling:
            return
        if (ours.permission_mode, ours.model, ours.plan) == (
            settings.permission_mode,
            settings.model,
            settings.plan,
        ):
            self.events.offered[steer.input_id] = steer
            self._runner.send(frames.Steer(steer.input_id, steer.writer.content))

    def holds(self, steer_id: str) -> bool:
        return steer_id in self.events.offered and not self._state.ended

    async def close_checkpoint(self) -> None:
        await self._recording.close()

    @property
    def only_waits(self) -> bool:
        """Every call under way waits for an answer that another runner could take."""
        return 0 < self.events.running_calls == self._turn.approvals.stored_count

    def pause_timeouts(self) -> contextlib.AbstractContextManager[None]:
        return self._watchdog.paused()

    def suspend(self) -> bool:
        """Give up this runner, if the turn waits for a person and can go on from its log."""
        approvals = self._turn.approvals
        if self._state.ended or self._suspended or self._cancelling or not approvals.stored_count:
            return False
        self._give_up_runner()
        if approvals.resume_point and approvals.resume_point.usage != self.usage:  # a sub-agent went on
            approvals.resume_point = msgspec.structs.replace(approvals.resume_point, usage=self.usage)
            self._writer.write(msgspec.json.encode(approvals.resume_point))
        self._state.move(TurnState.SUSPENDED)
        return True

    @property
    def pause(self) -> StepPause:
        if self._pause is None or self._pause.runner is not self._runner:
            self._pause = StepPause(self._runner, self._watchdog)
        return self._pause

    @property
    def can_pause(self) -> bool:
        """Only a prompt has steps in the conversation, and only the built-in harness can go on from them."""
        is_over = self._state.ended or self._suspended or self._cancelling
        return self._turn.kind is TurnKind.PROMPT and not (is_over or self._profile.harness)

    @property
    def may_break_off(self) -> bool:
        return self.can_pause and not (self.events.running_calls or self.pause.break_asked)

    def hand_over(self) -> bool:
        """Leave the turn to the next daemon, if it is paused."""
        if not (self.can_pause and (paused := self.pause.reached)):
            return False
        self._leave(Handover(self._turn.input_id, paused.point, lost_processes=paused.has_processes))
        return True

    def _leave(self, handover: Handover) -> None:
        self._give_up_runner()
        self.handover = handover
        self._state.move(TurnState.SUSPENDED)

    def _start_timers(self) -> None:
        self._successor.start_timer()
        self._recording.start_timer()
        self._watchdog.start_timer()

    def _stop_timers(self, _: object = None) -> None:
        self._timers_due.cancel()
        self._successor.stop()
        self._watchdog.stop()

    def _give_up_runner(self) -> None:
        self._suspended = True
        self._stop_timers()
        self.kill()
        self.spending.cut_off(awaits_model=self.events.running_tasks > 0)
        for task in self._tasks:
            task.cancel()
        self._turn.approvals.detach_runner()

    async def close(self) -> None:
        """After the terminal event, the runner may still compact the session or give it a title."""
        self.events.offered.clear()
        await asyncio.wait([self._runner.gone], timeout=post_turn.LIMIT_S)
        await self.release_runner()
        await post_turn.store(self._turn, self._pool)

    async def release_runner(self) -> None:
        self._ending.cancel()  # or the turn's state would keep this object alive
        self.kill()
        await self._runner.gone
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._requests.close()
        await self.spending.close()

    def _send_request(self, claim: Claim) -> None:
        turn, env, sent_ns = self._turn, self._resolved.tool_env, monotonic_ns()
        self._runner = runner = claim.runner
        primed = claim.start == "primed"
        runner.send(
            StartTurn(
                input_id=turn.input_id,
                content=self._writer.content,
                sent_ns=sent_ns,
                grace_ms=self._pool.daemon_settings.harness_in_process_grace_ms,
                prime=None if primed else self._pool.priming_for(turn.session, self._profile, env),
                env=env if primed and claim.env is not env else None,
                wants_title=turn.is_first,
                kind=turn.kind,
                output_schema=turn.output_schema,
                resume=self._resume,
                jobs=self._parts.jobs.summary(turn.session.id),
                within_cost=self._profile.settings.max_cost_usd is not None and self._is_within_cost(),
            )
        )
        runner.on_frame = self._on_frame
        runner.serves = {"session_id": turn.session.id, "input_id": turn.input_id}
        runner.gone.add_done_callback(self._on_gone)
        if not self._resume:
            turn.timing.start, turn.timing.miss = claim.start, claim.miss

    def _is_within_cost(self) -> bool:
        main = self._resolved.served.get("model")
        return bool(
            main and self._parts.ledger.allows(self._turn.session.stored, self._profile.settings, main.rates)
        )

    # What the runner sends.

    def _on_frame(self, frame: FromRunner) -> None:
        timing = self._turn.timing
        match frame:
            case _ if self._suspended:
                return
            case EventFrame() if not self._state.ended:
                self._on_event(frame)
            case EventFrame() if self.ended_by_harness:
                self._spawn(post_turn.publish(self._turn, frame))
            case frames.TurnCompleted() | frames.TurnFailed():
                self._on_ended(frame.outcome)
            case frames.Append() if not self._state.ended:
                self._writer.write(bytes(frame.record))
                self._successor.note_record()
                if timing.steps:
                    timing.steps.note_record(frame.record)
            case frames.Timed() if not self._resume:
                timing.harness = frame
            case frames.Spent():
                self.usage += frame.usage
                self.spending.add(frame)
            case frames.CheckCost():
                self._spawn(self._check_cost(frame))
            case frames.Progress():
                self._watchdog.progress()
            case frames.Idle():
                self._idle = True
                self._suspend_if_idle()
            case frames.BootstrapFailed():
                self._fail(HotbedError(frame.type, frame.message))
            case frames.PromptCompiled():
                self._pool.keep_workspace_prompt(self._turn.session, self._profile, frame.workspace_prompt)
            case frames.RequestPause():
                self.pause.note_reached(frame)
            case frames.RunnerRequest():
                if isinstance(frame, frames.RequestApproval) and frame.point:
                    self._idle = False
                self._writer.store_now()
                self._spawn(self._answer(frame))
        if self._writer.journal.pending_bytes > _UNWRITTEN_LIMIT:
            self._runner.channel.pause_reading()
            self._spawn(self._resume_once_written())

    def _on_event(self, frame: EventFrame) -> None:
        match self.events.publish(frame):
            case "first_output":
                self._runner.channel.defer_rest()  # the first token goes to the client first
                asyncio.get_running_loop().call_soon(self._successor.note_first_output)
            case "logged":
                self._suspend_if_idle()
        self._watchdog.progress()

    def _suspend_if_idle(self) -> None:
        if self._idle and self._turn.approvals.overdue and self.only_waits:
            self.suspend()

    def _on_ended(self, outcome: events.TerminalPayload) -> None:
        if self._timeout:
            self._fail(self._timeout)
        elif not self._state.ended:
            self.ended_by_harness = True
            self._state.end(outcome)

    async def _answer(self, request: frames.RunnerRequest) -> None:
        try:
            if (result := await self._requests.answer(request)) and request.request_id:
                if (agent := result.sub_agent) and agent.model and agent.rates:
                    self.spending.rates[agent.model.label] = agent.rates
                self._runner.send(result)
        except HotbedError as error:
            self._fail(error)
            self.kill()

    async def _check_cost(self, request: frames.CheckCost) -> None:
        self._runner.send(await self.spending.check(request))

    async def _resume_once_written(self) -> None:
        with contextlib.suppress(HotbedError):
            await self._writer.sync()
        self._runner.channel.resume_reading()

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    # When the runner is silent, slow or dead.

    def _fail(self, error: HotbedError) -> None:
        self._kill_and_end(failure(error))

    def _force_cancel(self) -> None:
        self._kill_and_end(failure(self._timeout) if self._timeout else CANCELLED)

    def _kill_and_end(self, outcome: events.TerminalPayload) -> None:
        if not self._state.ended:
            self.kill()
            self._state.end(outcome)

    def _time_out(self, error: HotbedError) -> None:
        """Running calls are cancelled first, so that what they have printed is kept."""
        if not self.events.running_calls:
            self._fail(error)
        elif not self._cancelling:
            self._timeout = error
            self.cancel()

    def _on_gone(self, gone: asyncio.Future[int | None]) -> None:
        status = gone.result()
        if self._suspended or self.suspend():
            return
        if self._state.ended:
            if status and not self._runner.killed:
                self._runner.log.warning("runner_died_after_turn", how=describe_exit(status))
        elif self._cancelling:
            self._force_cancel()
        elif (
            status == frames.EXIT_OTHER_BUILD and not self.events.heard and self._turn.kind is TurnKind.PROMPT
        ):
            self._spawn(self._leave_to_next_build())
        elif not self.events.heard and not can_start_thread():
            self._runner.log.warning("runner_awaits_process_limit")
            self._spawn(self._retry_once_allowed(status))
        elif self._may_retry():
            self._retry(status)
        else:
            self._fail(runner_death(status))

    async def _leave_to_next_build(self) -> None:
        """The runner has done nothing, so the next daemon takes the turn up where this one did."""
        with self._watchdog.paused():
            is_awaited = await self._runner.is_awaited_by_next_build()
        resume = self._resume or frames.Resume(
            ResumePoint(self._turn.input_id, 0, 0, Usage(), 0), at="prompt"
        )
        if self._cancelling:
            self._force_cancel()
        elif not is_awaited:
            self._fail(runner_death(frames.EXIT_OTHER_BUILD))
        elif not self._state.ended:
            point = None if resume.at == "calls" else resume.point  # the log has the calls that wait
            self._leave(Handover(self._turn.input_id, point, resume.at != "prompt", resume.lost_processes))

    async def _retry_once_allowed(self, status: int | None) -> None:
        try:
            await wait_for_process_limit(self._state)
        except HotbedError as error:
            self._fail(error)
        if self._cancelling:
            self._force_cancel()
        elif not self._state.ended:
            self._retry(status)

    def _retry(self, status: int | None) -> None:
        self._retried = True
        try:
            self._send_request(self._pool.take_new(self._profile.settings, "standby_died"))
        except OSError:
            self._fail(runner_death(status))

    def _may_retry(self) -> bool:
        """It may have been dead before it was chosen. Nothing has happened yet, so nothing is repeated."""
        unproven = self._runner.launch.standby or self._runner.pid is None
        return unproven and not self.events.heard and not self._retried
