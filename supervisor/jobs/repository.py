"""Every session's jobs: starting them, finding them, and ending them with their session."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Collection, Container

from hotbed.content.redaction import redact
from hotbed.errors import HotbedError
from hotbed.protocol.events import now
from hotbed.protocol.frames import StartJob
from hotbed.protocol.jobs import EndReason, JobInfo, JobSummary
from hotbed.settings.declared import DaemonSettings
from hotbed.settings.home import Home
from supervisor.jobs.job import Job
from supervisor.jobs.process import JobProcess
from supervisor.jobs.records import JobRecords
from supervisor.processes.children import Children

MOST_IN_SESSION, MOST_IN_ALL = 16, 64  # that run
_ENDED_KEPT = 16  # in a session
_OUTPUTS_KEPT = 32  # of ended jobs, in all
_COMMAND_KEPT = 2000  # characters


class Jobs:
    def __init__(
        self,
        home: Home,
        settings: DaemonSettings,
        children: Children,
        sessions_in_use: Callable[[], Container[str]],
    ) -> None:
        self._home, self._children, self._sessions_in_use = home, children, sessions_in_use
        self._idle_s = settings.job_idle_ms / 1000
        self._records = JobRecords(home.jobs)
        self._by_session: dict[str, dict[int, Job]] = {}
        self._running = Counter[str]()  # by session, with those that are starting
        self._ended: deque[Job] = deque()  # those that have their output
        self._idle_timers: dict[str, asyncio.TimerHandle] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        for record in sorted(self._records.load(), key=lambda record: record.info.started_at):
            if record.info.running:
                record.info.running, record.info.end_reason = False, "daemon_ended"
            self._add(Job(record.info, record.rights))

    @property
    def has_processes(self) -> bool:
        return bool(self._running)

    def of(self, session_id: str) -> list[Job]:
        return list(self._by_session.get(session_id, {}).values())

    def all(self) -> list[Job]:
        return [job for jobs in self._by_session.values() for job in jobs.values()]

    def find(self, session_id: str, job_id: int) -> Job:
        jobs = self._by_session.get(session_id, {})
        if job_id not in jobs:
            known = ", ".join(map(str, jobs)) or "none"
            raise HotbedError("job_not_found", f"There is no job {job_id}. This session has: {known}.")
        return jobs[job_id]

    def summary(self, session_id: str) -> JobSummary:
        if session_id in self._by_session and self._ended_unnoticed(session_id):
            return "ended"
        return "running" if session_id in self._running else "none"

    def take_ended(self, session_id: str) -> list[JobInfo]:
        ended = self._ended_unnoticed(session_id)
        for job in ended:
            self.note_end_known(job)
        return [job.info for job in ended]

    def _ended_unnoticed(self, session_id: str) -> list[Job]:
        return [job for job in self.of(session_id) if not job.info.running and not job.end_is_known]

    def note_end_known(self, job: Job) -> None:
        job.end_is_known = True
        self._records.erase(job.info)

    async def start(
        self, session_id: str, workspace: str, request: StartJob, secrets: Collection[str]
    ) -> Job:
        """Raises HotbedError, or what `JobProcess.start` does."""
        if self._running[session_id] >= MOST_IN_SESSION or self._running.total() >= MOST_IN_ALL:
            raise HotbedError(
                "too_many_jobs",
                f"At most {MOST_IN_SESSION} jobs run in a session, and {MOST_IN_ALL} in all. Stop one first.",
            )
        process = JobProcess(self._children)
        self._running[session_id] += 1
        try:
            await process.start(request, workspace, self._home.jobs)
        except BaseException:
            self._count_out(session_id)
            raise
        # The id is a pid, so one that the model remembers from a fork or an old turn names no new job.
        command = redact(request.command, secrets)[:_COMMAND_KEPT]
        job = Job(JobInfo(process.leader.pid, session_id, command, now(), request.terminal), request.rights)
        job.follow(process, secrets, self._on_end)
        self._add(job)
        self._records.save(job.info, job.rights)
        self.note_use(session_id)
        return job

    def note_use(self, session_id: str) -> None:
        """The session's idle time starts again."""
        if timer := self._idle_timers.pop(session_id, None):
            timer.cancel()
        if self._idle_s and session_id in self._running:
            loop = asyncio.get_running_loop()
            self._idle_timers[session_id] = loop.call_later(self._idle_s, self._on_idle, session_id)

    async def stop_session(self, session_id: str, reason: EndReason) -> None:
        await asyncio.gather(*(job.stop(reason) for job in self.of(session_id)))

    async def remove_session(self, session_id: str) -> None:
        await self.stop_session(session_id, "stopped")
        for job in self.of(session_id):
            self._forget(job)

    async def close(self) -> None:
        await asyncio.gather(*(job.stop("daemon_ended") for job in self.all()))

    def _add(self, job: Job) -> None:
        self._by_session.setdefault(job.info.session_id, {})[job.info.id] = job

    def _forget(self, job: Job) -> None:
        jobs = self._by_session.get(job.info.session_id, {})
        job.forget_output()
        if jobs.get(job.info.id) is job:
            del jobs[job.info.id]
            self._records.erase(job.info)
            if not jobs:
                del self._by_session[job.info.session_id]

    def _count_out(self, session_id: str) -> None:
        self._running -= Counter([session_id])
        if session_id not in self._running:
            self.note_use(session_id)

    def _on_end(self, job: Job) -> None:
        session_id = job.info.session_id
        self._count_out(session_id)
        if not job.end_is_known:
            self._records.save(job.info, job.rights)
        ended = [other for other in self.of(session_id) if not other.info.running and other is not job]
        for old in ended[: 1 - _ENDED_KEPT]:
            self._forget(old)
        self._ended.append(job)
        if len(self._ended) > _OUTPUTS_KEPT:
            old = self._ended.popleft()
            old.forget_output()
            if old.end_is_known:
                self._forget(old)

    def _on_idle(self, session_id: str) -> None:
        if session_id in self._sessions_in_use():
            self.note_use(session_id)
            return
        task = asyncio.create_task(self.stop_session(session_id, "idle"))
        self._stopping.add(task)
        task.add_done_callback(self._stopping.discard)
