"""One tool call: prepare, get approval, record the intent, run, finalise. A failure is a result."""

import asyncio
import contextlib
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from harness_host.builtin.executor.asking import ask_person
from harness_host.builtin.executor.notices import WorkspaceNotices
from harness_host.builtin.executor.writes import unsaved_text_kept, write_request
from harness_host.builtin.hooks import HookInput
from harness_host.builtin.run import AgentRun
from harness_host.model.images import fitted_content
from harness_host.tools.base import Action, Observed, ToolError, UnknownOutcome, check_workspace
from harness_host.tools.live_text import LiveText
from harness_host.tools.mcp.on_demand import unwrapped
from harness_host.tools.output import OutputBudget
from harness_host.tools.shell.outcome import with_remark
from harness_host.tools.similar_names import no_such_tool, tool_named
from hotbed.content.text import load_foreign_json, well_formed
from hotbed.errors import HotbedError
from hotbed.failpoints import failpoint
from hotbed.protocol.context import MISSING_RESULT, Draft
from hotbed.protocol.events import CallDiff, Question, Rule, TodosChanged, ToolCall, ToolOutput, ToolRequested
from hotbed.protocol.frames import CallerResult, RequestResult, RequestTool, Resume, Subject, WithdrawQuestion
from hotbed.protocol.records import Call, Content, Intent, Text, ToolResult, text_of
from hotbed.settings.agents import CallerTool

# Tools are made before there is a turn, so this is how one finds the run that has called it.
current_call: ContextVar[tuple[Call, AgentRun]] = ContextVar("current_call")
_preview: ContextVar[Callable[[], CallDiff | None] | None] = ContextVar("preview", default=None)


def _arguments(call: Call) -> dict[str, Any]:
    try:
        arguments = load_foreign_json(call.arguments.strip() or "{}")
    except ValueError as error:
        raise ToolError(f"The arguments are not valid JSON: {error}. Call the tool again.") from None
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object. Call the tool again.")
    return arguments


def _started(call: Call) -> ToolCall:
    try:
        arguments: object = _arguments(call)
    except ToolError:
        arguments = call.arguments
    name, arguments = unwrapped(call.name, arguments)
    return ToolCall("started", call.id, name, arguments)


def _hook_input(call: ToolCall) -> HookInput:
    return {"call_id": call.call_id, "tool_name": call.tool_name, "tool_args": call.tool_args}


async def check_rules(subjects: tuple[Subject, ...]) -> bool | None:
    return await current_call.get()[1].reporter.check_rules(subjects)


async def approve(reason: str, rules: list[Rule]) -> None:
    """Ask a person about the current call. Raises ToolError if it is denied."""
    call, run = current_call.get()
    request = run.reporter.permission_request(_started(call), reason, rules)
    if preview := _preview.get():
        request.diff = await asyncio.to_thread(preview)
    if denial := (await ask_person(run, request)).refusal:
        raise ToolError(f"Permission denied: {denial} It was needed because: {reason}")


async def ask_question(question: Question) -> str:
    """Put the current call's question to a person. Raises ToolError if there is no answer."""
    call, run = current_call.get()
    request = run.reporter.permission_request(_started(call), question.text, [])
    result = await ask_person(run, replace(request, question=question))
    if result.message:
        return f"The user answered: {result.message}"
    raise ToolError("The user gave no answer. Go on as you judge best, and say what you assumed.")


async def ask_for_server(question: Question) -> RequestResult:
    """Put an MCP server's question to a person. Cancelling this withdraws it."""
    call, run = current_call.get()
    request = run.reporter.permission_request(_started(call), question.text, [])
    try:
        return await ask_person(run, replace(request, question=question))
    except asyncio.CancelledError:
        run.reporter.supervisor.send(WithdrawQuestion(call.id))
        raise


async def ask_caller(tool: CallerTool, arguments: dict[str, Any]) -> CallerResult | None:
    """Have the session's caller run the current call. None if no result came in time."""
    call, run = current_call.get()
    request = ToolRequested(
        "", call.id, tool.name, arguments, tool.timeout_ms, parent_call_id=run.reporter.parent_call_id
    )
    return (await run.reporter.supervisor.ask(RequestTool(request))).caller_result


@dataclass
class _Progress:
    """How far a call has come, so that a cancellation keeps what there is."""

    observed: Observed = field(default_factory=Observed)
    action: Action | None = None
    content: Content | None = None
    failed: bool = False
    interrupted: bool = False

    def end(self, output: Content | str, *, failed: bool) -> Content:
        self.content = (Text(output),) if isinstance(output, str) else output
        self.failed = failed
        return self.content

    def keep_output(self) -> None:
        if self.content is None and self.observed.output and (output := self.observed.output()):
            self.end(with_remark(output, MISSING_RESULT["unknown"]), failed=True)
            self.interrupted = True


class ToolExecutor:
    def __init__(self, run: AgentRun, resume: Resume | None = None) -> None:
        """With `resume`, it is for the calls of that one step."""
        self._agent_run, self._resume = run, resume
        self._runtime, self._reporter, self._hooks = run.runtime, run.reporter, run.hooks
        self._listening = True

    @cached_property
    def notices(self) -> WorkspaceNotices:
        return WorkspaceNotices(self._agent_run)

    def new_budget(self) -> OutputBudget:
        return OutputBudget(self._runtime.tool_context, self._runtime.conversation.window)

    def ignore_late_results(self) -> None:
        self._listening = False

    def check_workspace(self) -> None:
        check_workspace(self._runtime.tool_context.workspace)

    def with_real_name(self, call: Call) -> Call:
        """Before anything else, since scheduling, hooks and approvals go by the name."""
        return replace(call, name=tool_named(call.name, self._runtime.tools))

    def is_concurrent(self, call: Call) -> bool:
        try:
            return self._runtime.tools[call.name].is_concurrent(_arguments(call))
        except (KeyError, ToolError):
            return False

    async def execute(self, call: Call, draft: Draft, budget: OutputBudget) -> None:
        current_call.set((call, self._agent_run))
        started, progress = _started(call), _Progress()
        if not (self._resume and call.id in self._resume.announced):
            self._reporter.emit(started)
        try:
            await self._run(call, started, draft, progress)
        except asyncio.CancelledError:
            progress.keep_output()
            raise
        except Exception as error:
            self._reporter.supervisor.log_error("tool_crashed", error, tool=call.name)
        finally:
            if progress.content is None:
                # No result is recorded, so the model is told the call's outcome as far as it is known.
                self._completed(started, MISSING_RESULT[draft.outcome(call)], failed=True)
            else:
                result = self._result(call, draft, budget, progress)
                if self._listening:
                    draft.add(result)
                    self._reporter.record(result)
                self._completed(started, text_of(result.content), failed=result.is_error, diff=result.diff)
                if self._listening and result.todos is not None:
                    self._reporter.emit(TodosChanged(list(result.todos)))

    def _result(self, call: Call, draft: Draft, budget: OutputBudget, progress: _Progress) -> ToolResult:
        whole = fitted_content(self._redacted(progress.content or ()), self._reporter.warn)
        action = progress.action
        content = (
            budget.fit_log(whole, failed=progress.failed)
            if action and action.prints_log
            else budget.fit(whole)
        )
        seen = progress.observed.seen if text_of(content) == well_formed(text_of(whole)) else ()
        if action and not progress.failed:  # clients show the last line of a failure as its cause
            content += tuple(self.notices.take(action))
        key, observed = draft.key, progress.observed
        return ToolResult(
            key.input_id,
            key.step,
            call.id,
            content,
            progress.failed,
            seen,
            progress.interrupted,
            observed.diff,
            observed.todos,
        )

    async def _run(self, call: Call, started: ToolCall, draft: Draft, progress: _Progress) -> None:
        try:
            await self.notices.before_call()
            self.check_workspace()
            progress.action = action = await self._prepare(call, started)
            self.check_workspace()  # a person or a hook may have taken long
        except (ToolError, HotbedError) as error:
            progress.end(str(error), failed=True)
            return
        if action.records_intent:
            intent = Intent(draft.key.input_id, draft.key.step, call)
            draft.add(intent)
            self._reporter.record(intent)
        try:
            async with unsaved_text_kept(self._runtime.tool_context, started, action):
                if action.side_effects:
                    await self._reporter.supervisor.ask(write_request(started, action))
                progress.observed = action.observed
                failpoint("harness.tool_running", call.name)
                live_output = self._live_output(call, action.observed)
                with contextlib.closing(live_output), self._reporter.supervisor.channel.corked():
                    content = progress.end(await action.run(), failed=False)
        except (ToolError, HotbedError) as error:
            content = progress.end(str(error), failed=True)
            progress.interrupted = isinstance(error, UnknownOutcome)
        if self._hooks:
            details = {"result": text_of(self._redacted(content)), "error": progress.failed}
            complaints = await self._hooks.run("after_tool", _hook_input(started) | details)
            progress.content = content = (*content, *map(Text, complaints))
        if self._agent_run.stored and (notice := await self._runtime.shell.jobs.take_notice()):
            progress.content = (*content, Text(notice))

    def _live_output(self, call: Call, observed: Observed) -> LiveText:
        return LiveText(
            lambda: observed.recent_output() if observed.recent_output else (0, ""),
            lambda line, text: self._reporter.emit(ToolOutput(call.id, line, text)),
            self._runtime.profile.secrets,
        )

    async def _prepare(self, call: Call, started: ToolCall) -> Action:
        tools = self._runtime.tools
        if self._resume and call.id in self._resume.denied:  # whatever the policy says by now
            await approve(self._resume.denied[call.id], [])
        if call.name not in tools:
            raise ToolError(no_such_tool(call.name, tools))
        arguments = _arguments(call)
        if self._hooks and (complaints := await self._hooks.run("before_tool", _hook_input(started))):
            raise ToolError("\n".join(["The call was not run.", *complaints]))
        action = tools[call.name].prepare(arguments)
        _preview.set(action.preview)
        await self._runtime.tool_context.authorize(*action.effects)
        return action

    def _redacted(self, content: Content) -> Content:
        redact = self._runtime.profile.redact
        return tuple(Text(redact(block.text)) if isinstance(block, Text) else block for block in content)

    def _completed(
        self, started: ToolCall, result: str, *, failed: bool, diff: CallDiff | None = None
    ) -> None:
        if self._listening:
            self._reporter.emit(replace(started, phase="completed", result=result, error=failed, diff=diff))
