"""The rest of a step that an earlier runner left when its turn was suspended."""

import asyncio

from harness_host.builtin.executor.calls import ToolExecutor
from harness_host.builtin.executor.scheduler import RunningStep
from harness_host.builtin.run import AgentRun
from harness_host.model.types import ModelReply
from hotbed.errors import HotbedError
from hotbed.protocol.frames import Resume
from hotbed.protocol.records import Exchange, StepKey


async def finish_step(run: AgentRun, resume: Resume) -> None:
    """Raises HotbedError."""
    run.task = asyncio.current_task()
    run.budget.carry_over(resume.point)
    run.skip_to(resume.point.step)
    await _ResumedStep(run, ToolExecutor(run, resume), resume).take()


class _ResumedStep(RunningStep):
    """Its reply comes from the log, not from the model."""

    def __init__(self, run: AgentRun, executor: ToolExecutor, resume: Resume) -> None:
        super().__init__(run, executor)
        self._resume = resume

    async def _receive(self) -> ModelReply:
        point, not_started = self._resume.point, self._resume.not_started
        logged = self._run.conversation.take_back(StepKey(point.input_id, point.step))
        if not isinstance(logged, Exchange):
            raise HotbedError(
                "session_damaged", "The log no longer ends with the reply that this turn waited in."
            )
        self.draft.add(logged.reply)
        for result in logged.results:
            if result.call_id not in not_started:
                self.draft.add(result)
        for call in self.draft.calls():
            if call.id in not_started:
                self.on_call(call)
        return ModelReply(logged.reply, "end")
