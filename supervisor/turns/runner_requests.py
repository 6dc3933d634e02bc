"""What a runner asks and waits for: a sync, a person's approval, or the right to compact."""

import asyncio

from hotbed.errors import HotbedError
from hotbed.protocol.events import TurnWarning
from hotbed.protocol.frames import (
    CheckRules,
    ClaimCompaction,
    FindSubAgent,
    FindWindows,
    PrepareWrite,
    ReleaseCompaction,
    RequestApproval,
    RequestResult,
    RequestTool,
    RunnerRequest,
    StartJob,
    TakeEndedJobs,
    UseJob,
    WithdrawQuestion,
)
from supervisor.checkpoints.recording import Recording
from supervisor.profiles.resolved import Resolved
from supervisor.sessions.feed import TurnFeed
from supervisor.turns.approvals import TURN_OVER
from supervisor.turns.caller_tools import ask_caller
from supervisor.turns.compactions import CompactionClaim
from supervisor.turns.context import TurnContext, TurnDependencies
from supervisor.turns.job_requests import JobRequests
from supervisor.turns.watchdog import Watchdog


class RunnerRequests:
    def __init__(
        self,
        parts: TurnDependencies,
        turn: TurnContext,
        resolved: Resolved,
        watchdog: Watchdog,
        recording: Recording,
        jobs: JobRequests,
        steers_taken: list[TurnFeed],
    ) -> None:
        self._profiles, self._resolved = parts.profiles, resolved
        self._rules, self._jobs = parts.rules, jobs
        self._steers_taken = steers_taken
        self._turn, self._writer, self._watchdog, self._pool = turn, turn.writer, watchdog, parts.pool
        self._recording = recording
        self._compaction = CompactionClaim(turn.session.stored, turn.writer)

    async def answer(self, request: RunnerRequest) -> RequestResult | None:
        """None if the prompt could not be stored, since nothing may follow from it. Raises HotbedError."""
        result = RequestResult(request.request_id)
        if await self._writer.prompt_failure():
            return None
        match request:
            case RequestApproval():
                result.refusal, result.message = await self._ask_for_approval(request)
            case WithdrawQuestion():
                self._turn.approvals.withdraw_question(request.call_id)
            case RequestTool():
                await self._sync()
                result.caller_result = await ask_caller(self._turn, request.request)
            case FindSubAgent():
                try:
                    stored = self._turn.session.stored
                    result.sub_agent = await self._profiles.sub_agent(stored, self._resolved, request.name)
                except HotbedError as error:
                    result.refusal = error.message
            case CheckRules():
                row = self._turn.session.stored.row
                result.ruled = self._rules.verdict(row.session_id, row.workspace, request.subjects)
            case StartJob() | UseJob() | TakeEndedJobs():
                return await self._jobs.answer(request)
            case FindWindows():
                result.windows = await self._profiles.models.late_windows(self._resolved)
            case ClaimCompaction():
                result.refusal, result.compaction = await self._compaction.claim(request)
            case ReleaseCompaction():
                result.refusal = await self._compaction.settle(request.compaction)
                self._pool.refresh(self._turn.session)
            case PrepareWrite():
                warning, _ = await asyncio.gather(self._recording.prepare(request), self._sync())
                if warning and not self._turn.state.ended:
                    self._writer.publish(TurnWarning(warning))
            case _:
                await self._sync()
        return result

    async def close(self) -> None:
        await self._compaction.close()
        await self._jobs.close()

    async def _sync(self) -> None:
        await self._writer.sync()
        for steer in self._steers_taken:  # a restart would run one that is still queued, and repeat this
            await steer.ended()

    async def _ask_for_approval(self, asked: RequestApproval) -> tuple[str | None, str | None]:
        if self._turn.state.ended:
            return TURN_OVER, None
        with self._watchdog.paused():
            answer = await self._turn.approvals.ask(asked.request, asked.point)
        self._recording.note_wait()
        return answer.refusal, answer.message
