"""The state of one agent at work on one prompt, which the loop, the executor and recovery share."""

import asyncio
from collections import deque

from harness_host.builtin.agent import AgentRuntime
from harness_host.builtin.budget import Budget
from harness_host.builtin.context.compaction import Compactor
from harness_host.builtin.hooks import Hooks
from harness_host.builtin.slash_commands import started_command
from harness_host.model.types import Failure
from harness_host.reporter import Reporter
from hotbed.errors import HotbedError
from hotbed.protocol.context import Draft
from hotbed.protocol.events import CallReport, Steered
from hotbed.protocol.frames import Steer
from hotbed.protocol.records import Content, ResumePoint, StepKey, Text, UserMessage, Withdrawal, text_of

BROKEN_OFF = Failure("stream_interrupted", "The reply was broken off for a restart.", True, 0)


class AgentRun:
    def __init__(
        self, runtime: AgentRuntime, reporter: Reporter, budget: Budget, hooks: Hooks, *, stored: bool
    ) -> None:
        """`stored` is for the session's own context, and not a sub-agent's or a side question's."""
        self.runtime, self.conversation = runtime, runtime.conversation
        self.reporter, self.budget, self.hooks = reporter, budget, hooks
        self.compactor = Compactor(runtime.conversation, reporter, stored=stored)
        self.steering: deque[Steer] = deque()
        self.calls: list[CallReport] = []
        self.task: asyncio.Task[object] | None = None  # the loop's, which a sub-agent's refusal cancels
        self.refusal: HotbedError | None = None
        self.stored, self._steps = stored, 0
        self.pause_wanted = False
        # Of the step under way.
        self.only_streams = self.broken_off = False  # a reply with no call yet can be given up for a pause
        self.draft = Draft(StepKey(reporter.input_id, 0))
        self.reply_ended = asyncio.Event()
        self.reply_is_whole = False

    def skip_to(self, step: int) -> None:
        """So that the next key is that step's."""
        self._steps = step - 1

    def resume_point(self) -> ResumePoint:
        budget = self.budget
        return ResumePoint(self.reporter.input_id, self._steps, budget.steps, budget.usage, budget.elapsed_ms)

    def next_key(self) -> StepKey:
        self._steps += 1
        return StepKey(self.reporter.input_id, self._steps)

    def tell(self, content: Content) -> None:
        """Add a message in the user's role."""
        key = self.next_key()
        message = UserMessage(key.input_id, key.step, content)
        self.reporter.record(message)
        self.conversation.add(message)

    async def take_steering(self) -> None:
        while self.steering:
            steer = self.steering.popleft()
            command = await started_command(self.runtime, self.reporter, steer.content)
            try:
                added = (
                    (Text(command),)
                    if command
                    else await self.runtime.referenced(steer.content, self.reporter)
                )
            except HotbedError as error:  # the turn's own work goes on
                self.reporter.warn(error.message)
                added = (Text(f"The user's command failed: {error.message}"),)
            self.tell((*added, *steer.content))
            self.reporter.emit(Steered(steer.input_id, text_of(steer.content)))

    def withdraw(self, refusal: HotbedError) -> None:
        """At once, since a turn that stayed in the context would get every later one refused too."""
        self.refusal = refusal
        if self.stored:
            self.reporter.record(Withdrawal(self.reporter.input_id, 0))
