"""Listing the sessions' jobs, showing their output and stopping them."""

import contextlib

from aiohttp import web

from hotbed.errors import HotbedError
from hotbed.protocol.jobs import JobInfo, JobList, JobOutput
from supervisor.api.grant import grant_of
from supervisor.api.route import Route, get, post
from supervisor.api.session_routes import SESSION
from supervisor.jobs.job import Job
from supervisor.state import DaemonState

_JOB = SESSION + "/jobs/{job_id}"


class JobRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._sessions, self._jobs = daemon.sessions, daemon.jobs

    def table(self) -> list[Route]:
        return [
            get(f"{SESSION}/jobs", self.of_session, "List a session's jobs", scope="read"),
            get(f"{_JOB}/output", self.output, "Show the end of a job's output", scope="read"),
            post(f"{_JOB}/stop", self.stop, "Stop a job", scope="run"),
            get("/v1/jobs", self.all, "List every session's jobs", scope="read"),
        ]

    async def all(self, request: web.Request) -> JobList:
        grant, shown = grant_of(request), []
        for job in self._jobs.all():
            with contextlib.suppress(HotbedError):
                await grant.require_session(job.info.session_id)
                shown.append(await job.describe())
        return JobList(shown)

    async def of_session(self, request: web.Request) -> JobList:
        session = await self._sessions.get(request.match_info["session_id"])
        return JobList([await job.describe() for job in self._jobs.of(session.id)])

    async def output(self, request: web.Request) -> JobOutput:
        return (await self._job(request)).log()

    async def stop(self, request: web.Request) -> JobInfo:
        job = await self._job(request)
        await job.stop("stopped")
        return job.info

    async def _job(self, request: web.Request) -> Job:
        session = await self._sessions.get(request.match_info["session_id"])
        try:
            job_id = int(request.match_info["job_id"])
        except ValueError:
            raise HotbedError("job_not_found", "A job's id is a number. See `hotbed ps`.") from None
        return self._jobs.find(session.id, job_id)
