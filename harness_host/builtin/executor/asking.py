"""Waiting for a person on behalf of a call, and telling the supervisor whether the turn needs its runner meanwhile."""

import asyncio

from harness_host.builtin.run import AgentRun
from hotbed.protocol.events import PermissionRequested
from hotbed.protocol.frames import Idle, RequestApproval, RequestResult
from hotbed.protocol.records import ResumePoint

_LOOK_AGAIN_S = 1.0


async def ask_person(run: AgentRun, request: PermissionRequested) -> RequestResult:
    if run.runtime.profile.settings.approvals != "wait":
        return await run.reporter.supervisor.ask(RequestApproval(request))
    point = await _resume_point(run, request.call_id)
    with run.budget.paused():
        answer = run.reporter.supervisor.ask(RequestApproval(request, point))
        if point is None:
            return await answer
        watching = asyncio.create_task(_report_once_idle(run))
        try:
            return await answer
        finally:
            watching.cancel()


async def _resume_point(run: AgentRun, call_id: str) -> ResumePoint | None:
    """None unless another runner could take over: the log must have the whole reply, and no intent for this call."""
    draft = run.draft
    if not run.stored or call_id in draft.started:
        return None
    await run.reply_ended.wait()
    return run.resume_point() if run.reply_is_whole else None


async def _report_once_idle(run: AgentRun) -> None:
    """What earlier commands left running would end with this runner."""
    while run.runtime.shell.has_processes():
        await asyncio.sleep(_LOOK_AGAIN_S)
    run.reporter.supervisor.send(Idle())
