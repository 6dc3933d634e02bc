"""The outcomes that the supervisor gives a turn itself: cancelled, interrupted, or its runner died."""

from hotbed.errors import HotbedError
from hotbed.processes.reaper import describe_exit
from hotbed.protocol import frames
from hotbed.protocol.events import RunCompleted
from supervisor.store.rows import SEQUENCE_JUMP
from supervisor.turns.approvals import TURN_OVER, resolution
from supervisor.turns.context import TurnContext

CANCELLED = RunCompleted("cancelled", {})
INTERRUPTED = HotbedError("interrupted", "The daemon stopped during this turn, which was not run again.")


def runner_death(status: int | None) -> HotbedError:
    if status == frames.EXIT_GRACE_OVER:
        return HotbedError(
            "interrupted", "The runner was told to stop, and the turn outlasted the grace period."
        )
    if status == frames.EXIT_OTHER_BUILD:
        return HotbedError(
            "build_mismatch",
            "Hotbed was upgraded under the running daemon. "
            "Run `hotbed restart` or `hotbed stop`, and send this again.",
        )
    how = describe_exit(128 - status if status and status > 128 else status)
    return HotbedError(
        "runner_died",
        f"The turn's process {how} before it finished. The session is intact: send the next prompt, "
        "and see `hotbed logs` if it happens again.",
    )


async def resume_events(turn: TurnContext) -> None:
    """For a turn that was running when the daemon stopped: go on from the last event that the log has."""
    writer = turn.writer
    try:
        await turn.session.stored.open()
        logged = await writer.read_back()
    except HotbedError:
        writer.feed.skip_to(SEQUENCE_JUMP)
        writer.owe_prompt()
        raise
    if logged.terminal:
        writer.end_as_logged(logged.terminal)
        return
    writer.feed.skip_to(logged.last_sequence + SEQUENCE_JUMP)
    if not logged.has_prompt:
        writer.owe_prompt()
    if not logged.acknowledged:
        writer.acknowledge()
    for request_id in logged.unresolved:
        writer.publish(resolution(request_id, TURN_OVER))
