"""`/ps`."""

from hotbed.client.replies import read_reply
from hotbed.errors import HotbedError
from hotbed.protocol.jobs import JobInfo, JobOutput
from hotbed.ui.chat.menu import Choice
from hotbed.ui.chat.session import ChatSession
from hotbed.ui.jobs import job_table, output_text


async def ps(chat: ChatSession, argument: str) -> None:
    match argument.split():
        case []:
            chat.tell("\n".join(job_table(await _jobs(chat), with_sessions=False)))
        case ["logs", job] if job.isdecimal():
            output = output_text(read_reply(await chat.session.job_output(int(job)), JobOutput))
            chat.tell(output or f"Job {job} has printed nothing.")
        case ["stop", job] if job.isdecimal():
            await chat.session.stop_job(int(job))
            chat.tell(f"Job {job} is stopped.")
            chat.watch.update_figures()
        case _:
            raise HotbedError(
                "bad_request", "Use /ps, /ps logs JOB or /ps stop JOB, where JOB is a job's number."
            )


async def actions(chat: ChatSession) -> list[Choice]:
    return [
        Choice(f"{action} {job.id}", f"{action} {job.id}", job.command)
        for job in await _jobs(chat)
        for action in (("logs", "stop") if job.running else ("logs",))
    ]


async def _jobs(chat: ChatSession) -> list[JobInfo]:
    return [read_reply(job, JobInfo) for job in await chat.session.jobs()]
