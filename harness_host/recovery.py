"""After a reply that failed: compact, fall back or wait, then tell the model where things stand."""

import asyncio

from harness_host.compaction import Compactor
from harness_host.model.types import Failure, Reply
from harness_host.reporter import Reporter
from harness_host.retries import Retries
from harness_host.scheduler import Step
from harness_host.workbench import Workbench
from hotbed.errors import HotbedError
from hotbed.protocol.context import call_outcomes

_CUT_SHORT = Failure(
    "model_error", "The model reached its output limit in the middle of a tool call.", True, 0
)
_UNKNOWN = "A tool call's outcome is unknown, so side effects may have happened. Check before going on."


def failure_of(reply: Reply) -> Failure | None:
    return reply.failure or (_CUT_SHORT if reply.unfinished_calls else None)


class Recovery:
    def __init__(self, workbench: Workbench, reporter: Reporter, compactor: Compactor) -> None:
        self._workbench, self._reporter, self._compactor = workbench, reporter, compactor
        self._retries = Retries(workbench.profile.settings.max_retries)
        self._overflowed = False

    def reset(self) -> None:
        """A reply came whole, so the next failure is a first one again."""
        self._retries.used, self._overflowed = 0, False

    async def after(self, failure: Failure, reply: Reply, step: Step) -> str:
        """Returns what to tell the model, if any of its reply was kept. Raises HotbedError to give up."""
        calls = call_outcomes([step.draft]) + [
            {"call_id": call.id, "tool_name": call.name, "outcome": "not_started"}
            for call in reply.unfinished_calls
        ]
        if any(call["outcome"] == "unknown" for call in calls):
            raise HotbedError("side_effects_unknown", f"{failure.message} {_UNKNOWN}")
        await self._remedy(failure, calls)
        return "" if step.draft.message is None else _resumption(calls, too_long=reply.stop == "length")

    async def _remedy(self, failure: Failure, calls: list[dict[str, str]]) -> None:
        conversation, fallback = self._workbench.conversation, self._workbench.profile.fallback_model
        if failure.type == "context_overflow" and not self._overflowed:
            self._overflowed = True
            await self._compactor.after_overflow(failure.message)
        elif failure.type == "overloaded" and fallback and fallback != conversation.endpoint:
            conversation.switch_to(fallback)
            self._reporter.emit("model_fallback", {"model": fallback.label, "message": failure.message})
        else:
            delay = self._retries.delay_after(failure)
            details = {"attempt": self._retries.used, "delay_ms": round(delay * 1000), "tool_calls": calls}
            self._reporter.emit("model_retry", {"type": failure.type, "message": failure.message, **details})
            await asyncio.sleep(delay)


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
