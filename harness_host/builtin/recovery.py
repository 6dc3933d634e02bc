"""After a reply that failed: compact, fall back or wait, then tell the model where things stand."""

import asyncio

from harness_host.builtin.context.pruning import has_long_results
from harness_host.builtin.run import BROKEN_OFF, AgentRun
from harness_host.model.retries import Retries
from harness_host.model.types import Failure, ModelReply
from hotbed.errors import HotbedError
from hotbed.protocol.context import Draft, call_outcomes
from hotbed.protocol.events import CallReport, ModelFallback, ModelRetry
from hotbed.protocol.records import Text

_CUT_SHORT = Failure(
    "model_error", "The model reached its output limit in the middle of a tool call.", True, 0
)
_UNKNOWN = "A tool call's outcome is unknown, so side effects may have happened. Check before going on."
_SHORTENED = "Those results did not fit your context window and were shortened. Ask for less at a time."
_EMPTY_REPLY = "Your last reply was empty. Go on with the task, or give your answer."
_MAX_OVERFLOWS = 3  # in a row; each one lowers the window that the next compaction aims at


def failure_of(reply: ModelReply) -> Failure | None:
    return reply.failure or (_CUT_SHORT if reply.unfinished_calls else None)


class Recovery:
    def __init__(self, run: AgentRun) -> None:
        self._run, self._reporter, self._compactor = run, run.reporter, run.compactor
        self._retries = Retries(run.runtime.profile.settings.max_retries)
        self._overflows = 0
        self._is_empty = self._was_empty = False  # the latest whole reply, and the one before

    def reset(self) -> None:
        """A reply came whole, so the next failure is a first one again."""
        self._retries.used, self._overflows = 0, 0
        self._is_empty, self._was_empty = False, self._is_empty

    def after_empty_reply(self) -> None:
        """Raises HotbedError for the second in a row."""
        if self._was_empty:
            label = self._run.conversation.model.label
            raise HotbedError("empty_reply", f"{label} gave an empty reply twice. The job may be unfinished.")
        self._is_empty = True
        self._reporter.warn("The model ended its reply without any text, and is asked again.")
        self._run.tell((Text(_EMPTY_REPLY),))

    async def after(self, failure: Failure, reply: ModelReply, draft: Draft) -> None:
        """Raises HotbedError to give up."""
        calls = call_outcomes([draft]) + [
            CallReport(call.id, call.name, "not_started") for call in reply.unfinished_calls
        ]
        if any(call.outcome == "unknown" for call in calls):
            raise HotbedError("side_effects_unknown", f"{failure.message} {_UNKNOWN}")
        if failure is BROKEN_OFF:  # no fault of the model's, so it uses up no retry
            self._reporter.emit(ModelRetry(failure.type, failure.message, 1, 0, calls))
        elif reply.stop == "window" and self._overflows < _MAX_OVERFLOWS:
            self._overflows += 1
            await self._compactor.after_overflow(failure.message)  # if it fails, the next request may yet fit
        elif await self._is_overflow(failure):
            await self._make_room(failure)
        else:
            await self._remedy(failure, calls)
        if failure.correction:
            self._run.tell((Text(failure.correction),))
        elif draft.message is not None:
            self._run.tell((Text(_resumption(calls, too_long=reply.stop == "length")),))

    async def _is_overflow(self, failure: Failure) -> bool:
        if self._overflows == _MAX_OVERFLOWS:
            return False
        conversation = self._run.conversation
        return await self._compactor.overflows.confirm(
            failure, conversation.client, conversation.context.steps
        )

    async def _make_room(self, failure: Failure) -> None:
        conversation, again = self._run.conversation, self._overflows > 0
        self._overflows += 1
        error: HotbedError | None = HotbedError("context_overflow", failure.message)
        if not again or conversation.tokens > conversation.window:
            error = await self._compactor.after_overflow(failure.message)
        if (error or again) and has_long_results(conversation.context.kept[-1]):
            self._run.tell((Text(_SHORTENED),))  # a compaction spares only the last step, which this now is
            error = await self._compactor.after_overflow(failure.message)
        if error:
            raise error

    async def _remedy(self, failure: Failure, calls: list[CallReport]) -> None:
        conversation, fallback = self._run.conversation, self._run.runtime.agent.fallback_model
        if failure.type == "overloaded" and fallback and fallback != conversation.model:
            conversation.switch_to(fallback)
            self._reporter.emit(ModelFallback(fallback.label, failure.message))
        else:
            delay = self._retries.delay_after(failure)
            attempt, delay_ms = self._retries.used, round(delay * 1000)
            self._reporter.emit(ModelRetry(failure.type, failure.message, attempt, delay_ms, calls))
            await asyncio.sleep(delay)


def _resumption(calls: list[CallReport], *, too_long: bool) -> str:
    lines = [
        "Your last reply hit the output limit, so work in smaller pieces."
        if too_long
        else "Your last reply broke off."
    ]
    for outcome, meaning in (
        ("confirmed", "Confirmed, so do not repeat"),
        ("not_started", "Never dispatched, so call again if still needed"),
    ):
        if ids := [f"{call.call_id} ({call.tool_name})" for call in calls if call.outcome == outcome]:
            lines.append(f"{meaning}: {', '.join(ids)}.")
    return "\n".join([*lines, "Continue from where it stopped."])
