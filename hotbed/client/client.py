"""The client's entry point: sessions, new and old."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self, Unpack

from hotbed.client.connection import Document, encoded
from hotbed.client.pool import ConnectionPool
from hotbed.client.requests import caller, query, schedule_path, session_filters
from hotbed.client.session import AsyncSession, Options, SessionOptions
from hotbed.client.waiting import OnLoop, Waiting
from hotbed.errors import HotbedError
from hotbed.settings.home import Home

if TYPE_CHECKING:
    from hotbed.client.feed import AsyncFeed
    from hotbed.client.schedules import ScheduleOptions

Folder = str | os.PathLike[str]


class AsyncClient:
    """`env` stands in for this process's environment, which a session otherwise copies as it is opened.
    `home` stands in for HB_HOME. With `autostart`, a request that finds no daemon starts one.

    `url`, `token` and `ca_file` stand in for HB_URL, HB_TOKEN and HB_CA_FILE, which name a remote daemon."""

    def __init__(
        self,
        *,
        home: Folder | None = None,
        env: Mapping[str, str] | None = None,
        autostart: bool = True,
        url: str | None = None,
        token: str | None = None,
        ca_file: Folder | None = None,
    ) -> None:
        self._env = os.environ if env is None else env
        self.home, daemon_env, names_home = Home.from_environment(), None, bool(home)
        if home := home or (env or {}).get("HB_HOME", "").strip():
            folder = os.path.abspath(os.path.expanduser(home))
            self.home, daemon_env = Home(folder, folder), {**self._env, "HB_HOME": folder}
        remote = None
        self.url = url or (None if names_home else self._variable("HB_URL")) or None
        if self.url:
            from hotbed.client.remote import Remote

            remote = Remote(self.url, os.fspath(ca_file or self._variable("HB_CA_FILE")) or None)
            token = token or self._variable("HB_TOKEN")
        if remote or token is not None:
            token = _checked_token(token or "")
        self._pool = ConnectionPool(
            self.home,
            self._waiting(),
            autostart=autostart,
            daemon_env=daemon_env,
            remote=remote,
            token=token or "",
        )

    def folder(self, path: Folder) -> str:
        """That path as the daemon knows it. For a remote daemon, it must be absolute."""
        return self._pool.folder(path)

    async def workspace(self, path: Folder = ".") -> str:
        """For a remote daemon, `.` is HB_WORKSPACE, or else the token's only folder."""
        if not (self.url and os.fspath(path) == "."):
            return self.folder(path)
        if named := self._variable("HB_WORKSPACE"):
            return self.folder(named)
        match await self.call("GET", "/v1/token"):
            case {"ceiling": {"folders": [str(only)]}}:
                return only
        raise HotbedError("bad_request", "Name a folder on the remote daemon's machine, with HB_WORKSPACE.")

    async def session(
        self,
        session_id: str | None = None,
        *,
        workspace: Folder = ".",
        worktree: bool = False,
        **options: Unpack[SessionOptions],
    ) -> AsyncSession:
        """A new session in that folder, or the one with that id if it exists.

        With `worktree`, a new one works in a new git worktree of the folder's repository.
        """
        if session_id == "":
            raise HotbedError("bad_request", "The session id is empty.")
        session = AsyncSession(self._pool, session_id or "", self._env, options)
        await session._create(await self.workspace(workspace), worktree=worktree)
        return session

    async def resume(
        self, session_id: str | None = None, *, workspace: Folder = ".", **options: Unpack[SessionOptions]
    ) -> AsyncSession:
        """The session with that id, which must exist, or else that folder's latest."""
        found = await self._latest(workspace) if session_id is None else session_id
        session = AsyncSession(self._pool, found, self._env, options)
        if session_id is not None:
            await session.info()
        await session._store_configuration()
        return session

    async def sessions(
        self,
        *,
        workspace: Folder | None = None,
        limit: int = 50,
        agent: str | None = None,
        metadata: Mapping[str, object] | None = None,
    ) -> list[Document]:
        """Most recently used first. With `metadata`, only those that have all of its values."""
        folder = None if workspace is None else await self.workspace(workspace)
        filters = query(workspace=folder, limit=limit, **session_filters(agent, metadata or {}))
        return list((await self.call("GET", "/v1/sessions" + filters))["sessions"])

    async def usage(
        self,
        by: str = "day",
        *,
        since: str | None = None,
        until: str | None = None,
        workspace: Folder | None = None,
        session_id: str | None = None,
        limit: int = 1000,
    ) -> Document:
        """Tokens and dollars by `day`, `model`, `session`, `folder` or `agent`."""
        folder = None if workspace is None else await self.workspace(workspace)
        filters = query(by=by, since=since, until=until, workspace=folder, session_id=session_id, limit=limit)
        return await self.call("GET", "/v1/usage" + filters)

    async def search(self, words: str, *, workspace: Folder | None = None, limit: int = 50) -> list[Document]:
        """The sessions in which all those words were said, each with a `snippet`."""
        folder = None if workspace is None else await self.workspace(workspace)
        found = await self.call("GET", "/v1/sessions" + query(q=words, workspace=folder, limit=limit))
        return list(found["sessions"])

    async def effective_settings(
        self, *, workspace: Folder = ".", agent: str | None = None, **options: Unpack[Options]
    ) -> Document:
        """The mode, the model and the rest that a new session in that folder would get."""
        unnamed = AsyncSession(self._pool, "", self._env, options)
        named = {"agent": agent} if agent else {}
        return await unnamed._effective_settings(workspace=await self.workspace(workspace), **named)

    async def models(self, *, workspace: Folder = ".", provider: str | None = None) -> Document:
        """The `models` that a session in that folder can use, the `default` one, and their `providers`."""
        fields = {"workspace": await self.workspace(workspace), "provider": provider}
        brought = caller({}, self._env) if self._pool.brings_env else {}
        return await self.call("POST", "/v1/models", brought | fields)

    async def approvals(self) -> list[Document]:
        """The permission requests and questions that wait for a person, oldest first."""
        return list((await self.call("GET", "/v1/approvals"))["approvals"])

    async def jobs(self) -> list[Document]:
        """Every session's background jobs."""
        return list((await self._pool.call("GET", "/v1/jobs"))["jobs"])

    async def inbox(self) -> list[Document]:
        """The sessions that wait, run or have finished unseen. `state` says which."""
        return list((await self.call("GET", "/v1/inbox"))["sessions"])

    async def add_schedule(
        self, cron: str, text: str, *, workspace: Folder = ".", **options: Unpack["ScheduleOptions"]
    ) -> Document:
        """Have the daemon run that prompt at those times, with its own keys. Mind the reply's `warnings`."""
        from hotbed.client.schedules import schedule_fields

        fields = schedule_fields(options, self._env, brings_env=self._pool.brings_env)
        fields |= {"cron": cron, "text": text, "workspace": await self.workspace(workspace)}
        return await self.call("POST", "/v1/schedules", fields)

    async def schedules(self) -> list[Document]:
        return list((await self.call("GET", "/v1/schedules"))["schedules"])

    async def run_schedule(self, name: str) -> Document:
        """Start a run now. The reply has its `session_id`."""
        return await self.call("POST", schedule_path(name, "run"))

    async def pause_schedule(self, name: str) -> Document:
        return await self.call("PATCH", schedule_path(name), {"paused": True})

    async def resume_schedule(self, name: str) -> Document:
        return await self.call("PATCH", schedule_path(name), {"paused": False})

    async def remove_schedule(self, name: str) -> None:
        await self.call("DELETE", schedule_path(name))

    async def events(
        self,
        *,
        sessions: Sequence[str] = (),
        workspace: Folder | None = None,
        types: Sequence[str] = (),
        deltas: bool = True,
        after: int | None = None,
    ) -> "AsyncFeed":
        """Every session's events and changes of state: from now, or `after` a position of an earlier feed."""
        from hotbed.client.feed import AsyncFeed

        filters = query(
            session_id=_joined(sessions),
            workspace=None if workspace is None else await self.workspace(workspace),
            event_type=_joined(types),
            deltas=deltas,
        )
        feed = AsyncFeed(self._pool, "/v1/events" + filters, after)
        await feed._connect(start=True)
        return feed

    async def call(self, method: str, target: str, body: Document | None = None) -> Document:
        """Any route of the HTTP API that answers with JSON."""
        return await self._pool.call(method, target, encoded(body))

    def close(self) -> None:
        """Close the connections that are kept. The daemon and its turns go on."""
        self._pool.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _variable(self, name: str) -> str:
        return self._env.get(name, "").strip()

    def _waiting(self) -> Waiting:
        return OnLoop()

    async def _latest(self, workspace: Folder) -> str:
        if not (recent := await self.sessions(workspace=workspace, limit=20)):
            folder = await self.workspace(workspace)
            raise HotbedError("session_not_found", f"There is no session to continue in {folder}.")
        return str(next((session for session in recent if session["turns"]), recent[0])["session_id"])


def _joined(names: Sequence[str]) -> str | None:
    return (names if isinstance(names, str) else ",".join(names)) or None


def _checked_token(token: str) -> str:
    """It goes into a header."""
    if not (token := token.strip()):
        raise HotbedError(
            "bad_setting", "This daemon needs a token. Set HB_TOKEN to one from `hotbed token create`."
        )
    if not (token.isascii() and token.isprintable()):
        raise HotbedError("bad_setting", "The token has characters that no token has.")
    return token
