"""A task's workflow. With one for each task, no history grows with the batch."""

import asyncio
from datetime import timedelta

import msgspec
from temporalio import exceptions, workflow
from temporalio.common import RetryPolicy

from hotbed.batch.fleet.messages import ACTIVITY, WORKFLOW, Assignment, Outcome, is_contained

MOST_ATTEMPTS = 5
_LONGEST = timedelta(days=30)  # Temporal wants a limit. The turn and the check have their own


@workflow.defn(name=WORKFLOW, sandboxed=False)
class TaskWorkflow:
    """It ends as cancelled only if the task may start afresh, since only then may its id be used again."""

    def __init__(self) -> None:
        self._is_cancelled = False

    @workflow.run
    async def run(self, payload: bytes) -> bytes:
        try:
            assignment = Assignment.decoded(payload)
        except msgspec.DecodeError as error:
            raise exceptions.ApplicationError(f"This worker cannot read the task: {error}") from None
        for _ in range(MOST_ATTEMPTS):
            outcome = await self._attempt(assignment)
            if outcome.ending == "finished":
                break
            if not outcome.is_contained:
                outcome.ending = "cancelled" if self._is_cancelled else "lost"
                break
            if self._is_cancelled:
                raise asyncio.CancelledError
        return outcome.encoded()

    async def _attempt(self, assignment: Assignment) -> Outcome:
        activity = workflow.start_activity(
            ACTIVITY,
            assignment.encoded(),
            start_to_close_timeout=_LONGEST,
            heartbeat_timeout=timedelta(seconds=assignment.heartbeat_timeout_s),
            retry_policy=RetryPolicy(maximum_attempts=1),  # Temporal cannot know what may be repeated
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        try:
            await workflow.wait([activity])
        except asyncio.CancelledError:
            self._is_cancelled = True
            activity.cancel()
        try:
            return Outcome.decoded(await activity)
        except asyncio.CancelledError:  # before it was scheduled
            return Outcome("cancelled", is_contained=True)
        except exceptions.ActivityError as error:
            return _outcome_of(error.cause, assignment)


def _outcome_of(cause: BaseException | None, assignment: Assignment) -> Outcome:
    match cause:
        case exceptions.CancelledError():  # before any worker took it, since a worker gives an outcome
            return Outcome("cancelled", is_contained=True)
        case exceptions.TimeoutError():
            # Its heartbeats say whether the worker's ceiling contained it.
            contained = is_contained(assignment.task) or list(cause.last_heartbeat_details) == [True]
            return Outcome("lost", contained, "its worker stopped answering")
    return Outcome("lost", is_contained(assignment.task), f"its worker failed ({cause})")
