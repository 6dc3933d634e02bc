"""From a turn's outcome to its terminal event: fill it in, store it, publish it and record its times."""

import contextlib

import msgspec
import structlog
from msgspec.structs import replace

from hotbed.errors import HotbedError
from hotbed.protocol.context import call_outcomes
from hotbed.protocol.events import FirstTokenTimes, RunCompleted, RunFailed, TerminalPayload
from hotbed.protocol.fold import LoggedTurn
from hotbed.protocol.frames import TurnKind
from hotbed.protocol.records import Usage, text_of
from hotbed.protocol.usage import summed
from supervisor.profiles.resolved import Resolved
from supervisor.store.rows import StoredState
from supervisor.telemetry.recorder import Recorder
from supervisor.telemetry.ttft import FinishedTurn, Timing
from supervisor.turns.context import TurnContext, TurnDependencies
from supervisor.turns.run import Run

log = structlog.get_logger()


async def publish(
    parts: TurnDependencies, turn: TurnContext, resolved: Resolved | None, run: Run | None
) -> None:
    if run is not None:
        await run.settle_spending()
        await run.close_checkpoint()
    outcome = await turn.writer.end(await _filled_in(parts, turn, run))
    if not (isinstance(outcome, RunCompleted) and outcome.steered_into):
        _record(parts.recorder, turn, resolved, outcome)
        if turn.kind is TurnKind.PROMPT:
            turn.session.stored.row.unseen = None if turn.session.followers else _news_of(outcome)
    if isinstance(outcome, RunFailed):
        log.warning("turn_failed", session_id=turn.session.id, input_id=turn.input_id, type=outcome.type)
        if resolved:  # the server may have another window now, or no longer have the model
            parts.profiles.models.ask_servers_again(resolved)
            if resolved.models.discovered:
                turn.session.resolved = None


def _news_of(outcome: TerminalPayload) -> str | None:
    """Whoever cancels a turn knows of its end."""
    if isinstance(outcome, RunFailed):
        return "failed"
    return None if outcome.status == "cancelled" else outcome.status


async def _filled_in(parts: TurnDependencies, turn: TurnContext, run: Run | None) -> TerminalPayload:
    outcome, writer = turn.state.outcome, turn.writer
    assert outcome is not None
    if writer.row.state == StoredState.QUEUED:  # it never joined the conversation, so its prompt is kept here
        writer.mark_start()
        return replace(outcome, text="" if turn.kind is TurnKind.COMPACTION else text_of(writer.content))
    if isinstance(outcome, RunFailed) and not (run and run.ended_by_harness):
        with contextlib.suppress(HotbedError):  # what the harness had no chance to report
            logged = await writer.read_back()
            outcome = replace(outcome, tool_calls=call_outcomes(logged.replies))
            if run is None and not turn.approvals.resume_point:
                _charge_what_was_lost(parts, turn, logged)
    else:
        outcome = _with_first_token_times(outcome, turn.timing)
    return replace(outcome, usage=summed(parts.database.tallies(turn.session.id, turn.input_id)))


def _charge_what_was_lost(parts: TurnDependencies, turn: TurnContext, logged: LoggedTurn) -> None:
    """The last daemon stopped during this turn. Unless a call was running then, a request was."""
    if not logged.model:  # no harness had begun it
        return
    running = {call.tool_name for call in call_outcomes(logged.replies[-1:]) if call.outcome == "unknown"}
    # A daemon from before there were charges has left only its replies' tokens.
    uncharged = Usage() if parts.database.tallies(turn.session.id, turn.input_id) else logged.usage
    if uncharged.input_tokens or not running or "task" in running:
        charge = parts.ledger.charge(turn.session.stored, turn.input_id, logged.model, uncharged, None)
        turn.writer.write(msgspec.json.encode(charge))


def _with_first_token_times(outcome: TerminalPayload, timing: Timing) -> TerminalPayload:
    if (total := timing.total_ns()) and (model := timing.all_stages().get("model_ttft")):
        return replace(outcome, ttft_us=FirstTokenTimes(total // 1000, model // 1000))
    return outcome


def _record(
    recorder: Recorder, turn: TurnContext, resolved: Resolved | None, outcome: TerminalPayload
) -> None:
    session, timing = turn.session, turn.timing
    model, arm = (resolved.profile.model_label, resolved.arm) if resolved else ("", "")
    timing.arm = timing.arm or arm  # the last daemon may have drawn it
    if turn.in_conversation:
        timing.cache_lost = session.prompt_cache.why_lost(timing, model, session.stored.compactions)
    turn.writer.row.ttft = recorder.record(FinishedTurn(session.id, turn.input_id, model, timing, outcome))
