"""Pausing between two steps, where the log has all that the next daemon needs to go on with the turn."""

from harness_host.builtin.run import AgentRun
from hotbed.protocol.frames import Pause, RequestPause, Resume
from hotbed.protocol.records import Text

_PROCESSES_ENDED = "Hotbed was restarted, which ended the processes that your earlier commands left running."


def ask_to_pause(run: AgentRun, pause: Pause) -> None:
    run.pause_wanted = True
    if pause.break_off and run.only_streams and run.task is not None:
        run.only_streams, run.broken_off = False, True
        run.task.cancel()


async def pause_if_asked(run: AgentRun) -> None:
    """Returns if the supervisor has this runner go on after all."""
    if run.pause_wanted:
        run.pause_wanted = False
        request = RequestPause(run.resume_point(), run.runtime.shell.has_processes())
        with run.budget.paused():
            await run.reporter.supervisor.ask(request)


def go_on_after_handover(run: AgentRun, resume: Resume) -> None:
    run.budget.carry_over(resume.point)
    run.skip_to(resume.point.step + 1)
    if resume.lost_processes:
        run.tell((Text(_PROCESSES_ENDED),))
