"""One turn on an ACP agent: wait for its session, prompt it, and end with one terminal event."""

import asyncio
import copy
import sys
from collections.abc import Awaitable
from time import monotonic_ns, time
from typing import Any

from harness_host.acp.agent_call import AgentCall
from harness_host.acp.approvals import effects_of, option_for
from harness_host.acp.handover import handover
from harness_host.acp.messages import PermissionParams, ReportedTokens, Stopped
from harness_host.acp.opencode_usage import opencode_usage
from harness_host.acp.pi_session import PiSession
from harness_host.acp.session import CANCELLED, AcpSession
from harness_host.acp.update_translator import UpdateTranslator
from harness_host.harness import announce_end, announce_start, explain_failure, stages_us
from harness_host.output_schema import OutputCheck
from harness_host.reporter import Reporter
from harness_host.supervisor_client import SupervisorClient
from harness_host.tools.base import ToolError
from hotbed.errors import HotbedError
from hotbed.policy.effects import Effect, RunHarnessTool
from hotbed.protocol.events import Rule, RunCompleted, RunStarted, TerminalPayload, ToolCall
from hotbed.protocol.frames import CheckCost, PrepareWrite, RequestResult, RunHarness, Steer, Sync, TurnKind
from hotbed.protocol.records import AgentSession, Text

_CANCEL_WAIT_S = 0.8  # with the wait for its exit, still short of the supervisor's patience
_LIMITS = {"max_tokens": "max_output_tokens", "max_turn_requests": "max_steps"}


class AcpTurn:
    def __init__(
        self,
        start: RunHarness,
        session: AcpSession,
        supervisor: SupervisorClient,
        received_ns: int,
        *,
        primed: bool,
    ) -> None:
        self._received_ns = received_ns
        self._start, self._session, self._program, self._primed = start, session, session.program, primed
        self._config, self._supervisor = session.load.config, supervisor
        self._reporter = Reporter(supervisor, self._config.session_id, start.turn.input_id)
        self._context = session.context
        self._translator = UpdateTranslator(
            self._reporter,
            self._config.profile,
            self._context,
            stored=start.turn.kind is not TurnKind.SIDE_QUESTION,
        )
        self._cancelled = asyncio.get_running_loop().create_future()
        self._turn_approved = self._at_cost_limit = self._is_uncharged = False
        self._translator.on_total_cost = self._note_total_cost
        schema = start.turn.output_schema
        self._check = None if schema is None else OutputCheck(schema, self._reporter)
        self._approvals: dict[int | str, asyncio.Task[None]] = {}

    def cancel(self) -> None:
        if not self._cancelled.done():
            self._cancelled.set_result(None)

    def steer(self, steer: Steer) -> None:
        """ACP has no way to, so the input runs as the next turn."""

    async def run(self) -> None:
        terminal = await self._outcome()
        self._session.stop_listening()
        self._withdraw_approvals()
        self._session.opening.cancel()
        translator = self._translator
        translator.finish()
        self._count_prompt(None)
        if self._program.noise and isinstance(terminal, RunCompleted):
            self._reporter.warn(
                f"The harness printed text that is not ACP, which was skipped: {self._program.noise!r}"
            )
        if isinstance(terminal, RunCompleted):
            terminal.context = translator.context
        self._reporter.report_timing()
        await self._program.close()
        announce_end(self._reporter, terminal, translator.steps)
        await self._supervisor.channel.drained()

    async def _outcome(self) -> TerminalPayload:
        try:
            prepared = await self._unless_cancelled(self._prepare())
            while prepared and (stopped := await self._prompt()):
                if self._is_final(ending := self._ending(stopped)):
                    return ending
            return (
                RunCompleted("limit", {}, "max_cost")
                if self._at_cost_limit
                else RunCompleted("cancelled", {})
            )
        except Exception as error:
            return explain_failure(error, self._config.profile, self._supervisor)

    def _is_final(self, ending: RunCompleted) -> bool:
        """If the answer does not match the turn's schema, the next prompt is its correction."""
        if self._check is None or ending.status != "success":
            return True
        if correction := self._check.correction_for(self._translator.take_answer()):
            self._translator.add_message(correction)
            self._prompt_blocks = [{"type": "text", "text": correction}]
            return False
        ending.output = self._check.output
        return True

    async def _unless_cancelled(self, work: Awaitable[object]) -> bool:
        task = asyncio.ensure_future(work)
        either: list[asyncio.Future[Any]] = [task, self._cancelled]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._cancelled.done():
            task.cancel()
            return False
        task.result()
        return True

    async def _prepare(self) -> None:
        session, stages = self._session, self._start.stages
        failure = await session.opening
        loaded_ns = max(self._received_ns, session.initialized_ns)
        stages["harness_load"] += loaded_ns - self._start.sent_ns
        self._reporter.start_clock(stages, loaded_ns)
        if failure:
            raise failure
        opened_ns = monotonic_ns()
        self._translator.confined = self._program.sandbox is not None and sys.platform == "linux"
        self._announce()  # only now, so that the first-event watchdog covers the agent's start
        self._prompt_blocks = self._blocks()
        earlier = session.load.context.agent_session
        if session.resumed and earlier:
            self._translator.spending.total_usd = earlier.cost_usd
        if not session.resumed:
            self._translator.record(
                AgentSession(self._reporter.input_id, 0, self._config.session_id, session.id)
            )
        self._supervisor.send(PrepareWrite())  # not awaited: the files are read while its model thinks
        # The agent may run a tool without asking, so the prompt must be on disk before it hears of it.
        await self._supervisor.ask(Sync())
        self._reporter.timed.setup = {
            "agent_session": opened_ns - loaded_ns,
            "sync": monotonic_ns() - opened_ns,
        }

    def _announce(self) -> None:
        start, profile = self._start, self._config.profile
        started = RunStarted(
            harness=self._program.name,
            harness_in_process=False,
            runner_pid=start.runner_pid,
            harness_pid=self._program.pid,
            model=profile.model_label,
            scripted=False,
            permission_mode=profile.settings.permission_mode,
            primed=self._primed,
            resumed=self._session.resumed,
            stages_us=stages_us(start),
        )
        announce_start(self._reporter, started, (start.warning, *self._session.warnings))

    async def _prompt(self) -> Stopped | None:
        session = self._session
        harness = self._config.profile.harness
        assert harness
        if (
            self._config.profile.settings.max_cost_usd is not None
            and (await self._check_cost()).at_cost_limit
        ):
            self._at_cost_limit = True
            return None
        silent = self._program.sandbox and self._context.policy.approves_changes and not harness.harness.asks
        if silent and not self._turn_approved and not await self._unless_cancelled(self._ask_for_turn()):
            return None
        self._pi = PiSession(harness, session.id) if harness.kind == "pi" else None
        self._prompted_at, self._is_uncharged = time(), True
        self._translator.spending.begin_prompt()
        self._reporter.on_sent()
        answer = asyncio.create_task(session.prompt(self._prompt_blocks, self))
        if await self._unless_cancelled(asyncio.shield(answer)):
            return answer.result()
        self._program.send(method="session/cancel", params={"sessionId": session.id})
        self._withdraw_approvals()
        await asyncio.wait([answer], timeout=_CANCEL_WAIT_S)
        stopped = answer.result() if answer.done() and not answer.exception() else None
        if self._at_cost_limit and stopped and stopped.stop_reason == "end_turn":  # it was finishing anyway
            return stopped
        answer.cancel()
        return None

    def _blocks(self) -> list[dict[str, str]]:
        session = self._session
        earlier = "" if session.resumed else handover(session.load.context)
        blocks = []
        instruction = self._check.instruction if self._check else ""
        for block in (Text(earlier), *self._start.turn.content, Text(instruction)):
            if isinstance(block, Text):
                blocks += [{"type": "text", "text": block.text}] if block.text else []
            elif (session.capabilities.prompt_capabilities or {}).get("image"):
                blocks.append({"type": "image", "mimeType": block.media_type, "data": block.data})
            else:
                raise HotbedError("bad_request", f"The harness {self._program.name} does not take images.")
        return blocks

    def _count_prompt(self, stopped: Stopped | None) -> str | None:
        """Charges the last prompt, unless that is done. Returns the error that the harness has kept to itself."""
        harness, spending, error = (
            self._config.profile.harness,
            self._translator.spending,
            self._translator.error,
        )
        if not self._is_uncharged:
            return error
        self._is_uncharged = False
        replies: list[tuple[ReportedTokens, float]] = []
        if self._pi:
            replies, error = self._pi.outcome()
        elif harness and harness.kind == "opencode":
            replies = opencode_usage(harness, self._session.id, self._prompted_at)
        for tokens, cost_usd in () if spending.has_tokens else replies:
            spending.add_tokens(tokens, cost_usd)
        if stopped and stopped.usage and not spending.has_tokens:
            spending.add_tokens(stopped.usage)
        spending.charge("whole" if stopped and stopped.stop_reason != "cancelled" else "cut_short")
        return error

    def _note_total_cost(self, total_usd: float) -> None:
        harness, spending = self._config.profile.harness, self._translator.spending
        if harness and harness.kind in ("opencode", "pi"):  # their own records also have their sub-agents
            return
        if spending.note_total(total_usd):
            session_id, agent_id = self._config.session_id, self._session.id
            self._translator.record(AgentSession(self._reporter.input_id, 0, session_id, agent_id, total_usd))
            if self._config.profile.settings.max_cost_usd is not None:
                spending.charge()
                self._check_cost().add_done_callback(self._stop_if_at_limit)

    def _check_cost(self) -> asyncio.Future[RequestResult]:
        return self._supervisor.ask(CheckCost(self._config.profile.model_label))

    def _stop_if_at_limit(self, checked: asyncio.Future[RequestResult]) -> None:
        if not (checked.cancelled() or self._cancelled.done()) and checked.result().at_cost_limit:
            self._at_cost_limit = True
            self.cancel()

    def _ending(self, stopped: Stopped) -> RunCompleted:
        error = self._count_prompt(stopped)
        match stopped.stop_reason:
            case "end_turn" if error is not None:
                raise HotbedError(
                    "harness_refused", f"The harness {self._program.name} failed: {error.strip()}"
                )
            case "end_turn":
                return RunCompleted("success", {})
            case "cancelled":
                return RunCompleted("cancelled", {})
            case reason if reason in _LIMITS:
                return RunCompleted("limit", {}, _LIMITS[reason])
        problem = f"The harness {self._program.name} stopped with the reason {stopped.stop_reason!r}."
        raise HotbedError("harness_refused", problem)

    def on_update(self, update: dict[str, object]) -> None:
        self._translator.take(update)
        self._hold_writes()

    def on_permission(self, request_id: int | str, request: PermissionParams) -> None:
        if self._cancelled.done():
            self._program.send(id=request_id, result=CANCELLED)
            return
        call = self._translator.track(request.tool_call)
        call.asked = True
        self._translator.announce(call)
        self._approvals[request_id] = asyncio.create_task(self._answer(request_id, request, call))

    async def _answer(self, request_id: int | str, request: PermissionParams, call: AgentCall) -> None:
        lasting = self._context.policy.is_unrestricted
        option = option_for(request.options, allow=True, lasting=lasting)
        try:
            if option is None:
                raise ToolError("The harness offers no way to allow this only once.")
            await self._get_approval(call)
        except ToolError as denial:
            call.refusal = f"Permission denied: {denial}"
            option = option_for(request.options, allow=False, lasting=lasting)
        self._approvals.pop(request_id, None)
        chosen = option and {"outcome": {"outcome": "selected", "optionId": option.option_id}}
        self._program.send(id=request_id, result=chosen or CANCELLED)

    async def _get_approval(self, call: AgentCall) -> None:
        effects = effects_of(call.state, self._context, sandboxed=self._program.sandbox is not None)
        await self._authorize(call.started(), effects)
        call.approved = True
        self._hold_writes()
        await self._supervisor.ask(PrepareWrite())  # its intent too

    async def _authorize(self, call: ToolCall, effects: list[Effect]) -> None:
        async def approve(reason: str, rules: list[Rule]) -> None:
            if denial := await self._reporter.request_approval(call, reason, rules):
                raise ToolError(denial)

        context = copy.copy(self._context)  # since several calls may be asking
        context.approve, context.check_rules = approve, self._reporter.check_rules
        await context.authorize(*effects)

    async def _ask_for_turn(self) -> None:
        """In `ask` mode, an agent that never asks needs one approval for all that it does in the turn."""
        title = f"Let the harness {self._program.name} change the workspace in this turn without asking again"
        call = ToolCall("started", "", self._program.name, {})
        try:
            await self._authorize(call, [RunHarnessTool(title, read_only=False, sandboxed=True)])
        except ToolError:
            self._reporter.warn(f"The harness {self._program.name} cannot change the workspace in this turn.")
        else:
            self._turn_approved = True
            self._hold_writes()

    def _hold_writes(self) -> None:
        """In `ask` mode, the workspace is writable only while something that was approved runs."""
        if self._program.sandbox and self._context.policy.approves_changes:
            self._program.sandbox.hold_writes(
                not (self._turn_approved or self._translator.runs_approved_call)
            )

    def _withdraw_approvals(self) -> None:
        while self._approvals:
            request_id, task = self._approvals.popitem()
            task.cancel()
            self._program.send(id=request_id, result=CANCELLED)
