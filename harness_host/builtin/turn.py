"""One turn in the harness: start, run the agent, end with one terminal event, then tidy up."""

import asyncio
import os
from collections import Counter
from time import monotonic_ns

import msgspec

from harness_host.builtin.agent import AgentRuntime
from harness_host.builtin.budget import Budget, CostLimitReached
from harness_host.builtin.executor.resumed_step import finish_step
from harness_host.builtin.hooks import HookInput, Hooks
from harness_host.builtin.loop import run_agent
from harness_host.builtin.pausing import ask_to_pause, go_on_after_handover
from harness_host.builtin.run import AgentRun
from harness_host.builtin.slash_commands import started_command
from harness_host.builtin.typed_answer import run_until_valid
from harness_host.harness import announce_end, announce_start, explain_failure, stages_us
from harness_host.output_schema import OutputCheck
from harness_host.reporter import Reporter
from hotbed.failpoints import failpoint
from hotbed.policy.policy import mode_in_force
from hotbed.processes.groups import end_descendants, end_detached
from hotbed.protocol.context import with_note
from hotbed.protocol.events import (
    CallReport,
    ContextUse,
    PlanProposed,
    RunCompleted,
    RunFailed,
    RunStarted,
    SessionTitled,
    TerminalPayload,
)
from hotbed.protocol.frames import Pause, RunHarness, Steer, TurnKind
from hotbed.protocol.records import Image, Note, StepKey, UserMessage, text_of

_TITLE = "Give this request a title of at most six words. Reply with the title alone."


class BuiltinTurn:
    def __init__(self, start: RunHarness, runtime: AgentRuntime, received_ns: int) -> None:
        self._start, self._request, self._runtime = start, start.turn, runtime
        self._reporter = Reporter(runtime.supervisor, runtime.config.session_id, start.turn.input_id)
        self._budget = Budget(runtime.profile.settings, runtime.meter)
        self._hooks = Hooks(runtime, self._reporter)
        self._run = AgentRun(
            runtime,
            self._reporter,
            self._budget,
            self._hooks,
            stored=start.turn.kind is not TurnKind.SIDE_QUESTION,
        )
        schema = start.turn.output_schema
        self._check = None if schema is None else OutputCheck(schema, self._reporter)
        self._has_prompt = start.turn.kind is not TurnKind.COMPACTION
        self._cancellable: asyncio.Task[None] | None = None
        self._cancelled = False
        self._owes_end_hooks = bool(self._hooks) and start.turn.kind is TurnKind.PROMPT
        self._ended_as: HookInput = {}
        start.stages["harness_load"] += received_ns - start.sent_ns
        self._reporter.start_clock(start.stages, received_ns)
        runtime.shell.jobs.may_have_jobs = start.turn.jobs != "none"
        if start.turn.within_cost:
            runtime.meter.allowed_model = runtime.agent.model.label
        if start.turn.env is not None:
            runtime.tool_context.env = start.turn.env

    def cancel(self) -> None:
        if self._cancellable is not None and not self._cancelled:
            self._cancellable.cancel()
        self._cancelled = True

    def steer(self, steer: Steer) -> None:
        self._run.steering.append(steer)

    def pause(self, pause: Pause) -> None:
        ask_to_pause(self._run, pause)

    async def run(self) -> None:
        answered = await self.answer()
        tasks = [self._late_end_hooks, self._end_processes]
        if answered:
            tasks += [self._compact, self._title]
        for task in tasks:
            try:
                await task()
            except CostLimitReached:
                pass  # the session can do without a title
            except Exception as error:
                self._runtime.supervisor.log_error("error_after_turn", error)

    async def answer(self) -> bool:
        """Up to the terminal event. Returns whether the model had its say."""
        self._reporter.announce_soon(self._announce)
        terminal, budget = await self._outcome(), self._budget
        if self._owes_end_hooks:
            self._ended_as = _hook_input(terminal)
        self._reporter.timed.usage = budget.first_usage
        self._reporter.report_timing()
        if isinstance(terminal, RunCompleted) and self._run.stored:
            terminal.context = ContextUse(
                self._runtime.conversation.tokens, self._runtime.conversation.window
            )
        announce_end(self._reporter, terminal, budget.steps)
        await self._runtime.supervisor.channel.drained()
        return isinstance(terminal, RunCompleted) and terminal.status != "cancelled"

    def _announce(self) -> None:
        start, runtime = self._start, self._runtime
        started = RunStarted(
            harness_in_process=start.runner_pid == os.getpid(),
            runner_pid=start.runner_pid,
            harness_pid=os.getpid(),
            model=runtime.agent.model.label,
            scripted=runtime.profile.scripted,
            permission_mode=mode_in_force(runtime.profile.settings),
            plan=runtime.profile.settings.plan or None,
            primed=start.load is None,
            stages_us=stages_us(start),
        )
        warnings = () if start.turn.resume else (start.warning, *runtime.workspace_prompt.warnings)
        announce_start(self._reporter, started, warnings)

    async def _outcome(self) -> TerminalPayload:
        self._cancellable = asyncio.current_task()
        try:
            if self._cancelled:
                raise asyncio.CancelledError
            return await (self._converse() if self._has_prompt else self._compact_on_request())
        except asyncio.CancelledError:
            if self._cancellable is not None:
                self._cancellable.uncancel()
            return RunCompleted("cancelled", {})
        except CostLimitReached:
            return RunCompleted("limit", {}, "max_cost")
        except Exception as error:
            failure = explain_failure(error, self._runtime.profile, self._runtime.supervisor)
            return _with_effects(failure, self._run.calls) if failure.type == "refused" else failure
        finally:
            self._cancellable = None
            self._runtime.conversation.client.abandon_upload()

    async def _converse(self) -> RunCompleted:
        if (resume := self._request.resume) and resume.at != "prompt":
            await self._runtime.discover_tools(self._reporter)
            if resume.at == "calls":
                await finish_step(self._run, resume)
            else:
                go_on_after_handover(self._run, resume)
        else:
            if resume:  # the log has the prompt, without the note that goes with it
                self._runtime.conversation.take_back(StepKey(self._request.input_id, 0))
            await self._add_prompt()
        if not self._run.stored:
            self._runtime.conversation.client.stop_continuing()
        ending = await (run_until_valid(self._run, self._check) if self._check else run_agent(self._run))
        if self._runtime.profile.settings.plan and self._run.stored and not ending.limit:
            self._reporter.emit(PlanProposed(ending.text))
        completed = RunCompleted("limit" if ending.limit else "success", {}, ending.limit)
        if self._check and not ending.limit:
            completed.output = self._check.output
        await self._end_hooks(_hook_input(completed) | {"text": ending.text})
        return completed

    async def _compact_on_request(self) -> RunCompleted:
        await self._runtime.prefill.join(self._reporter)
        await self._runtime.meter.require_room(self._runtime.agent.model.label)
        await self._run.compactor.on_request(text_of(self._request.content))
        return RunCompleted("success", {})

    async def _add_prompt(self) -> None:
        runtime, conversation = self._runtime, self._runtime.conversation
        if runtime.workspace_prompt.git is None:
            asked_ns = monotonic_ns()
            await runtime.learn_git()
            self._reporter.timed.setup = {"git_context": monotonic_ns() - asked_ns}
        await runtime.discover_tools(self._reporter)
        await runtime.prefill.join(self._reporter)
        prompt = UserMessage(self._request.input_id, 0, self._request.content)
        note = runtime.note()
        if command := await started_command(runtime, self._reporter, prompt.content):
            note = f"{note}\n\n{command}"
        if self._check:
            note = f"{note}\n\n{self._check.instruction}"
        if self._request.jobs == "ended" and self._run.stored:
            note = f"{note}\n\n{await runtime.shell.jobs.take_notice()}"
        from_servers = await runtime.referenced(prompt.content, self._reporter) if runtime.profile.mcp else ()
        if from_servers:
            note = f"{note}\n\n{text_of(from_servers)}"
        if command or from_servers or self._check or note != conversation.context.note:
            self._reporter.record(Note(prompt.input_id, 0, note))
            prompt = with_note(prompt, note)
        conversation.add(prompt)
        if from_servers and (images := tuple(block for block in from_servers if isinstance(block, Image))):
            self._run.tell(images)  # a note holds only text

    async def _end_hooks(self, details: HookInput) -> None:
        if self._owes_end_hooks:
            self._owes_end_hooks = False
            await self._hooks.run("turn_end", details)

    async def _late_end_hooks(self) -> None:
        """A failure or a cancellation is reported first, since it should wait for nothing."""
        await self._end_hooks({"status": "failed", "text": "", **self._ended_as})

    async def _end_processes(self) -> None:
        """The model's go first: the session's next turn may start while a background hook still runs."""
        try:
            end_detached()
            await asyncio.gather(*self._hooks.background)
        finally:
            self._runtime.shell.close()
            end_descendants()

    async def _compact(self) -> None:
        failpoint("harness.compaction", self._runtime.supervisor.channel)
        if await self._runtime.meter.has_room(self._runtime.conversation.model.label):
            await self._run.compactor.after_turn()

    async def _title(self) -> None:
        if (
            self._has_prompt
            and self._request.wants_title
            and (summarise := self._runtime.tool_context.summarise)
        ):
            answer = await summarise(_TITLE, text_of(self._request.content)[:2000])
            title = answer.splitlines()[0].strip("\"'#* ")[:80]
            self._reporter.emit(SessionTitled(title))


def _hook_input(terminal: TerminalPayload) -> HookInput:
    fields: HookInput = msgspec.to_builtins(terminal)
    fields.pop("usage", None)  # not counted yet
    return fields


def _with_effects(refusal: RunFailed, calls: list[CallReport]) -> RunFailed:
    """The model forgets a refused turn, so the user has to know what it did."""
    message = f"{refusal.message} This turn is left out of the conversation from here on."
    if started := Counter(call.tool_name for call in calls if call.outcome != "not_started"):
        listed = ", ".join(f"{name} ({count})" for name, count in started.items())
        message += f" These calls had already started, and what they did is not undone: {listed}."
    return RunFailed(refusal.type, message, tool_calls=calls)
