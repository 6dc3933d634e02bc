"""One model reply as it streams. Each call starts as soon as it is complete and its turn has come.

Concurrent calls wait only for the last exclusive one. An exclusive call waits for everything before it.
"""

import asyncio

from msgspec.structs import replace

from harness_host.builtin.executor.calls import ToolExecutor
from harness_host.builtin.run import BROKEN_OFF, AgentRun
from harness_host.model.types import ModelReply, UnfinishedCall
from harness_host.tools.caller import RemoteTool
from harness_host.tools.live_text import LiveText, UnfinishedArguments
from harness_host.tools.output import OutputBudget
from harness_host.tools.shell.bash import Bash
from hotbed.content.text import well_formed
from hotbed.errors import HotbedError
from hotbed.protocol.context import Draft, call_outcomes
from hotbed.protocol.events import OutputDelta, ThinkingDelta, ToolInput
from hotbed.protocol.records import AssistantMessage, Call, Exchange, Text, Thinking

MAX_AT_ONCE = 16
CANCEL_WAIT_S = 1.5
_PREPARE_SHELL_AFTER_S = 0.05  # of output, so that neither the first tokens nor a short reply compete with it
_RECENT_STEPS = 20


class RunningStep:
    _live_input: LiveText | None = None  # of the call that was begun last
    _calls_begun = 0
    _shell_timer: asyncio.TimerHandle | None = None

    def __init__(self, run: AgentRun, executor: ToolExecutor) -> None:
        self._run, reporter = run, run.reporter
        self.key = run.next_key()
        self.draft = run.draft = Draft(self.key)
        run.reply_ended.clear()
        self.calls: list[Call] = []
        self.on_sent, self.on_output = reporter.on_sent, reporter.on_output
        self.on_bytes_sent, self.on_outcome = reporter.on_bytes_sent, reporter.on_outcome
        self.on_progress, self.on_warning = reporter.on_progress, reporter.warn
        self._executor, self._reporter = executor, reporter
        self._text: list[str] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._barrier: list[asyncio.Task[None]] = []
        self._since_barrier: list[asyncio.Task[None]] = []
        self._dispatching = True

    async def take(self) -> ModelReply:
        """Returns once the reply and its calls have ended. A refusal stops them as a cancellation does."""
        run = self._run
        try:
            return await self._stream()
        except asyncio.CancelledError:
            if run.refusal is None and not run.broken_off:
                raise
        assert run.task is not None
        is_cancelled_too, run.broken_off = run.task.uncancel(), False
        if run.refusal is None:
            if is_cancelled_too:
                raise asyncio.CancelledError
            return ModelReply(AssistantMessage(self.key.input_id, self.key.step, ()), "failed", BROKEN_OFF)
        await run.compactor.undo()
        raise run.refusal

    def on_text(self, delta: str) -> None:
        self._reporter.delta(OutputDelta(delta))
        self._text.append(delta)
        if self._shell_timer is None:
            self._prepare_shell_soon()

    def on_thinking(self, delta: str) -> None:
        self._reporter.delta(ThinkingDelta(delta))
        if self._shell_timer is None:
            self._prepare_shell_soon()

    def on_call_begun(self, call: UnfinishedCall) -> None:
        runtime, arguments = self._run.runtime, UnfinishedArguments(call)
        if call.name == Bash.name and call.name in runtime.tools:
            runtime.shell.prepare()
        elif isinstance(tool := runtime.tools.get(call.name), RemoteTool):
            tool.expect_call()
        self._executor.notices.prepare()
        self._end_live_input()
        self._calls_begun += 1
        self._live_input = LiveText(
            arguments.last_value,
            lambda line, text: self._reporter.emit(
                ToolInput(well_formed(call.name), line, text, arguments.path)
            ),
            runtime.profile.secrets,
        )

    def on_call(self, call: Call) -> None:
        if not self.calls:
            self._budget: OutputBudget = self._executor.new_budget()
            self._slots = asyncio.Semaphore(MAX_AT_ONCE)
        self.calls.append(call)
        if len(self.calls) == self._calls_begun:
            self._end_live_input()
        self._run.only_streams = False
        call = self._executor.with_real_name(call)
        if self._executor.is_concurrent(call):
            task = asyncio.create_task(self._execute(call, after=self._barrier))
            self._since_barrier.append(task)
        else:
            task = asyncio.create_task(self._execute(call, after=self._barrier + self._since_barrier))
            self._barrier, self._since_barrier = [task], []
        self._tasks.append(task)

    async def ready(self) -> None:
        if self._reporter.supervisor.channel.blocked:
            await self._reporter.supervisor.channel.drained()

    def _prepare_shell_soon(self) -> None:
        self._shell_timer = asyncio.get_running_loop().call_later(_PREPARE_SHELL_AFTER_S, self._prepare_shell)

    def _prepare_shell(self) -> None:
        """Where commands have run lately, the next is likely, and some servers send a call all at once."""
        recent = self._run.conversation.context.kept[-_RECENT_STEPS:]
        blocks = (block for step in recent if isinstance(step, Exchange) for block in step.reply.content)
        if any(isinstance(block, Call) and block.name == Bash.name for block in blocks):
            self._run.runtime.shell.prepare()

    def _end_live_input(self) -> None:
        if self._live_input:
            self._live_input.close()

    async def _stream(self) -> ModelReply:
        run = self._run
        try:
            reply = await self._receive()
            run.reply_is_whole = reply.failure is None
            run.reply_ended.set()
            if reply.failure and reply.failure.type == "refused":
                run.withdraw(HotbedError("refused", reply.failure.message))
                raise asyncio.CancelledError
            await self._finish(dispatch_more=reply.failure is None)
            return reply
        except asyncio.CancelledError:
            await self._abandon()
            raise
        finally:
            run.calls += call_outcomes([self.draft])
            if self.draft.message is not None:
                run.conversation.add(self.draft.exchange())

    async def _receive(self) -> ModelReply:
        run = self._run
        run.only_streams = True
        try:
            reply = await run.conversation.client.stream(self.key, self, upload_next=run.stored)
        finally:
            self._end_live_input()
            if self._shell_timer:
                self._shell_timer.cancel()
            run.only_streams = False
        only_thought = all(isinstance(block, Thinking) for block in reply.message.content)
        if not (reply.failure and only_thought):
            run.budget.count_step(reply.message.usage)
            message = replace(reply.message, boundary=run.conversation.context.boundary)
            self._record(run.runtime.with_servers(message))
        return reply

    def _record(self, message: AssistantMessage) -> None:
        self.draft.add(message)
        self._reporter.record(message)

    async def _finish(self, *, dispatch_more: bool) -> None:
        """After a broken stream, calls that have started run to their end, and the others never start."""
        self._dispatching = dispatch_more
        if self._tasks:
            await asyncio.wait(self._tasks)
        for task in self._tasks:
            task.result()
        self._executor.check_workspace()

    async def _abandon(self) -> None:
        """Keep what was said, stop what is running, and ignore whatever outlasts the wait."""
        self._dispatching = False
        said = [Text("".join(self._text))] if self._text else []
        if self.draft.message is None and (said or self.calls):
            self._record(AssistantMessage(self.key.input_id, self.key.step, (*said, *self.calls)))
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=CANCEL_WAIT_S)
        self._executor.ignore_late_results()

    async def _execute(self, call: Call, after: list[asyncio.Task[None]]) -> None:
        if after:
            await asyncio.wait(after)
        async with self._slots:
            if self._dispatching and not self._run.broken_off:
                await self._executor.execute(call, self.draft, self._budget)
