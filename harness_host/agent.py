"""The agent loop: ask the model, run its calls as they arrive, and go on until it stops calling."""

import asyncio
from collections import deque
from typing import NamedTuple

from msgspec.structs import replace

from harness_host.compaction import Compactor
from harness_host.hooks import Hooks
from harness_host.limits import Allowance
from harness_host.model.types import Failure, Reply
from harness_host.notes import compose_note
from harness_host.reporter import NestedReporter, Reporter
from harness_host.retries import Retries
from harness_host.scheduler import Step
from harness_host.toolbox import Toolbox, current_call
from harness_host.tools.base import Action, ToolError
from harness_host.tools.task import Delegation
from harness_host.workbench import Workbench
from hotbed.errors import HotbedError
from hotbed.protocol.context import Context, call_outcomes
from hotbed.protocol.frames import Load, Steer
from hotbed.protocol.records import Content, StepKey, Text, Thinking, UserMessage, text_of

_CUT_SHORT = Failure(
    "model_error", "The model reached its output limit in the middle of a tool call.", True, 0
)
_SUB_AGENT = (
    "You are a sub-agent. Only your last message reaches the agent that sent you, so make it a full report."
)


class Ending(NamedTuple):
    text: str = ""
    limit: str = ""  # the one that ended the turn, if any did


class Agent:
    def __init__(
        self, workbench: Workbench, reporter: Reporter, allowance: Allowance, hooks: Hooks, *, stored: bool
    ) -> None:
        self.steering: deque[Steer] = deque()
        self.compactor = Compactor(workbench.conversation, reporter, stored=stored)
        self._workbench, self._conversation = workbench, workbench.conversation
        self._reporter, self._allowance, self._hooks = reporter, allowance, hooks
        self._toolbox = Toolbox(workbench, reporter, hooks)
        self._retries = Retries(workbench.profile.settings.max_retries)
        self._overflowed = False
        self._steps = 0
        workbench.approve, workbench.delegate = self._toolbox.approve, self._delegate

    async def run(self) -> Ending:
        """Raises HotbedError when the model cannot be got to answer."""
        while not (limit := self._allowance.exceeded()):
            self._take_steering()
            if self._workbench.outside:
                self._workbench.outside.adopt_changes()
            await self.compactor.make_room()
            step = Step(self._next_key(), self._toolbox, self._reporter)
            reply = await self._take(step)
            if failure := reply.failure or (_CUT_SHORT if reply.unfinished_calls else None):
                await self._recover(failure, reply, step)
                continue
            self._retries.used, self._overflowed = 0, False
            if not step.calls and not self.steering:
                self._explain_silence(reply)
                return Ending(
                    text_of(reply.message.content), "max_output_tokens" if reply.stop == "length" else ""
                )
        return Ending(limit=limit)

    async def _take(self, step: Step) -> Reply:
        try:
            reply = await self._conversation.client.stream(step.key, step)
            if reply.failure is None or not all(
                isinstance(block, Thinking) for block in reply.message.content
            ):
                self._allowance.spend(reply.message.usage)
                step.record(replace(reply.message, boundary=self._conversation.context.boundary))
            await step.finish(dispatch_more=reply.failure is None)
            return reply
        except asyncio.CancelledError:
            await step.abandon()
            raise
        finally:
            if step.draft.message is not None:
                self._conversation.add(step.draft.exchange())

    def _explain_silence(self, reply: Reply) -> None:
        if reply.stop == "refusal":
            self._reporter.emit("warning", {"message": "The model or its provider declined to go on."})
        elif reply.stop == "end" and not text_of(reply.message.content).strip():
            self._reporter.emit("warning", {"message": "The model ended its reply without any text."})

    async def _recover(self, failure: Failure, reply: Reply, step: Step) -> None:
        calls = call_outcomes([step.draft]) + [
            {"call_id": call.id, "tool_name": call.name, "outcome": "not_started"}
            for call in reply.unfinished_calls
        ]
        if any(call["outcome"] == "unknown" for call in calls):
            message = (
                "A tool call's outcome is unknown, so side effects may have happened. Check before going on."
            )
            raise HotbedError("side_effects_unknown", f"{failure.message} {message}")
        fallback = self._workbench.profile.fallback_model
        if failure.type == "context_overflow" and not self._overflowed:
            self._overflowed = True
            await self.compactor.after_overflow(failure.message)
        elif failure.type == "overloaded" and fallback and fallback != self._conversation.endpoint:
            self._conversation.switch_to(fallback)
            self._reporter.emit("model_fallback", {"model": fallback.label, "message": failure.message})
        else:
            delay = self._retries.delay_after(failure)
            details = {"attempt": self._retries.used, "delay_ms": round(delay * 1000), "tool_calls": calls}
            self._reporter.emit("model_retry", {"type": failure.type, "message": failure.message, **details})
            await asyncio.sleep(delay)
        if step.draft.message is not None:
            self._tell((Text(_resumption(calls, too_long=reply.stop == "length")),))

    def _take_steering(self) -> None:
        while self.steering:
            steer = self.steering.popleft()
            self._tell(steer.content)
            self._reporter.emit("steered", {"input_id": steer.input_id, "text": text_of(steer.content)})

    def _tell(self, content: Content) -> None:
        key = self._next_key()
        message = UserMessage(key.input_id, key.step, content)
        self._reporter.record(message)
        self._conversation.add(message)

    def _next_key(self) -> StepKey:
        self._steps += 1
        return StepKey(self._reporter.input_id, self._steps)

    def _delegate(self, call: Delegation) -> Action:
        return Action(lambda: self._run_sub_agent(call), side_effects=not call.read_only)

    async def _run_sub_agent(self, call: Delegation) -> str:
        parent = self._workbench
        profile = parent.profile.read_only() if call.read_only else parent.profile
        profile = replace(profile, model=profile.fast_model or profile.model)
        reporter = NestedReporter(self._reporter, current_call.get().id)
        briefing = (compose_note(parent.plan, profile.settings.permission_mode), _SUB_AGENT, call.prompt)
        context = Context(kept=[UserMessage(reporter.input_id, 0, tuple(map(Text, briefing)))])
        load = Load(
            replace(parent.scope, profile=profile, env=dict(parent.context.env)), parent.plan, context
        )
        load.tool_lists = parent.outside.lists if parent.outside else {}
        workbench = Workbench(load, parent.uplink, parent.processes, parent.depth + 1)
        try:
            ending = await Agent(workbench, reporter, self._allowance, self._hooks, stored=False).run()
        except HotbedError as error:
            raise ToolError(f"The sub-agent failed, perhaps after changing things: {error.message}") from None
        finally:
            workbench.close()
        return f"{ending.text}\n(The sub-agent stopped at {ending.limit}.)" if ending.limit else ending.text


def _resumption(calls: list[dict[str, str]], *, too_long: bool) -> str:
    lines = [
        "Your last reply hit the output limit, so work in smaller pieces."
        if too_long
        else "Your last reply broke off."
    ]
    for outcome, meaning in (
        ("confirmed", "Confirmed, so do not repeat"),
        ("not_started", "Never dispatched, so call again if still needed"),
    ):
        if ids := [
            f"{call['call_id']} ({call['tool_name']})" for call in calls if call["outcome"] == outcome
        ]:
            lines.append(f"{meaning}: {', '.join(ids)}.")
    return "\n".join([*lines, "Continue from where it stopped."])
