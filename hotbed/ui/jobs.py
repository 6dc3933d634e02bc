"""Jobs as lines of text, for `hotbed ps`, `hotbed run` and the chat."""

from collections.abc import Sequence

from hotbed.client.connection import Document
from hotbed.client.replies import read_reply
from hotbed.protocol.jobs import JobInfo, JobOutput
from hotbed.ui.terminal import in_columns

_COMMAND_SHOWN = 200  # characters


def job_table(jobs: Sequence[JobInfo], *, with_sessions: bool = True) -> list[str]:
    if not jobs:
        return ["No jobs are running."]
    rows: list[tuple[str, ...]] = [("JOB", "SESSION", "STATE", "PORTS", "COMMAND")]
    rows += [(str(job.id), job.session_id, _state(job), _ports(job) or "-", _command(job)) for job in jobs]
    if not with_sessions:
        rows = [(job, *rest) for job, _, *rest in rows]
    return in_columns(rows)


def left_running(document: Document) -> str:
    job = read_reply(document, JobInfo)
    return f"Left running{_where(job)}: {_command(job)} (job {job.id}; `hotbed ps stop {job.id}` ends it)"


def ended_with_daemon(job: JobInfo) -> str:
    return f"Job {job.id}{_where(job)} no longer runs, and is not started again: {_command(job)}"


def output_text(output: JobOutput) -> str:
    gap = f"[{output.dropped_bytes} bytes of earlier output dropped]\n" if output.dropped_bytes else ""
    return gap + output.output.removesuffix("\n")


def _state(job: JobInfo) -> str:
    if job.end_reason == "exited" and job.exit_code is not None:
        return f"exited {job.exit_code}" if job.exit_code >= 0 else f"signal {-job.exit_code}"
    return (job.end_reason or "running").replace("_", " ")


def _where(job: JobInfo) -> str:
    return f" on port {_ports(job)}" if job.ports else ""


def _ports(job: JobInfo) -> str:
    return ",".join(map(str, job.ports))


def _command(job: JobInfo) -> str:
    line = " ".join(job.command.split())
    return line if len(line) <= _COMMAND_SHOWN else f"{line[:_COMMAND_SHOWN]}…"
