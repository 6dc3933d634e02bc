"""The agent loop: ask the model, run its calls as they arrive, and go on until it stops calling."""

import asyncio
from typing import NamedTuple

from harness_host.builtin.budget import Limit
from harness_host.builtin.executor.calls import ToolExecutor
from harness_host.builtin.executor.scheduler import RunningStep
from harness_host.builtin.pausing import pause_if_asked
from harness_host.builtin.recovery import Recovery, failure_of
from harness_host.builtin.repetition import WARNING, Repetition
from harness_host.builtin.run import AgentRun
from hotbed.protocol.records import Text, text_of


class Ending(NamedTuple):
    text: str
    limit: Limit | None = None


async def run_agent(run: AgentRun) -> Ending:
    """Raises HotbedError when the model cannot be got to answer."""
    run.task = asyncio.current_task()
    executor, recovery = ToolExecutor(run), Recovery(run)
    repetition = Repetition(run.runtime.tool_context.spill_folder)
    while True:
        if run.steering:
            repetition.reset()
        if limit := repetition.exceeded() or await run.budget.exceeded(run.conversation.model.label):
            return Ending("", limit)
        await run.take_steering()
        await pause_if_asked(run)
        run.runtime.refresh_tools()
        await run.compactor.make_room()

        step = RunningStep(run, executor)
        reply = await step.take()
        if failure := failure_of(reply):
            await recovery.after(failure, reply, step.draft)
            continue
        recovery.reset()

        if step.calls and repetition.add(step.draft):
            run.reporter.warn("The model keeps repeating the same calls, and has been told so.")
            run.tell((Text(WARNING),))
        if step.calls or run.steering:
            continue
        text = text_of(reply.message.content)
        if reply.stop == "length":
            return Ending(text, "max_output_tokens")
        if text.strip():
            return Ending(text)
        recovery.after_empty_reply()
