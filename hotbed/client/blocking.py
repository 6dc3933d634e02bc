"""The client without `await`. Each method runs its namesake in the async class, which documents it."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from hotbed.client.client import AsyncClient, Folder
from hotbed.client.connection import Document
from hotbed.client.pool import is_from_running_daemon, is_up
from hotbed.client.session import AsyncSession, Options, OutputSchema, SessionOptions, StoredOptions
from hotbed.client.turn import AsyncTurn, Event, Remember, Result
from hotbed.client.waiting import Blocking, Waiting, finish
from hotbed.errors import HotbedError

if TYPE_CHECKING:
    from hotbed.client.feed import AsyncFeed
    from hotbed.client.schedules import ScheduleOptions

T = TypeVar("T")


async def _next(items: AsyncIterator[T]) -> T | None:
    return await anext(items, None)


def _each(items: AsyncIterator[T]) -> Iterator[T]:
    while (item := finish(_next(items))) is not None:
        yield item


class Turn:
    def __init__(self, turn: AsyncTurn) -> None:
        self._turn = turn
        self.session_id, self.input_id = turn.session_id, turn.input_id

    @property
    def terminal(self) -> Event | None:
        return self._turn.terminal

    def __iter__(self) -> Iterator[Event]:
        return _each(self._turn)

    def text(self) -> Iterator[str]:
        # Not through the async generator, which would enlist with any event loop that is running.
        yield from (event.payload["delta"] for event in self if event.event_type == "output_delta")
        finish(self._turn._after_text())

    def wait(self) -> Result:
        return finish(self._turn.wait())

    def output(self) -> Any:
        return finish(self._turn.output())

    def cancel(self) -> None:
        finish(self._turn.cancel())

    def answer(
        self, request_id: str, *, allow: bool, remember: Remember | None = None, message: str | None = None
    ) -> None:
        finish(self._turn.answer(request_id, allow=allow, remember=remember, message=message))

    def close(self) -> None:
        self._turn.close()


class Feed:
    def __init__(self, feed: "AsyncFeed") -> None:
        self._feed = feed

    @property
    def position(self) -> int:
        return self._feed.position

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        return finish(self._feed.__anext__())

    def close(self) -> None:
        self._feed.close()


class Session:
    def __init__(self, session: AsyncSession) -> None:
        self._session = session
        self.id = session.id

    def configure(self, **options: Unpack[Options]) -> None:
        self._session.configure(**options)

    def send(
        self,
        text: str,
        *,
        images: Sequence[bytes] = (),
        aside: bool = False,
        plan: bool | None = None,
        idempotency_key: str | None = None,
        output_schema: OutputSchema | None = None,
    ) -> Turn:
        sending = self._session.send(
            text,
            images=images,
            aside=aside,
            plan=plan,
            idempotency_key=idempotency_key,
            output_schema=output_schema,
        )
        return Turn(finish(sending))

    def submit(
        self,
        text: str,
        *,
        images: Sequence[bytes] = (),
        plan: bool | None = None,
        idempotency_key: str | None = None,
        output_schema: OutputSchema | None = None,
    ) -> str:
        return finish(
            self._session.submit(
                text, images=images, plan=plan, idempotency_key=idempotency_key, output_schema=output_schema
            )
        )

    def ask(self, text: str, answer_type: type[T], *, images: Sequence[bytes] = ()) -> T:
        return finish(self._session.ask(text, answer_type, images=images))

    def tool_requests(self) -> list[Document]:
        return finish(self._session.tool_requests())

    def answer(
        self, request_id: str, *, allow: bool, remember: Remember | None = None, message: str | None = None
    ) -> None:
        finish(self._session.answer(request_id, allow=allow, remember=remember, message=message))

    def steer(self, text: str, *, images: Sequence[bytes] = (), idempotency_key: str | None = None) -> Turn:
        return Turn(finish(self._session.steer(text, images=images, idempotency_key=idempotency_key)))

    def accept_plan(self, remarks: str = "") -> Turn:
        return Turn(finish(self._session.accept_plan(remarks)))

    def compact(self, instructions: str = "") -> Turn:
        return Turn(finish(self._session.compact(instructions)))

    def commands(self) -> list[Document]:
        return finish(self._session.commands())

    def todos(self) -> list[Document]:
        return finish(self._session.todos())

    def attach(self, input_id: str) -> Turn:
        return Turn(finish(self._session.attach(input_id)))

    def prewarm(self, *, autostart: bool = True) -> str | None:
        return finish(self._session.prewarm(autostart=autostart))

    def effective_settings(self) -> Document:
        return finish(self._session.effective_settings())

    def keep(
        self,
        *,
        model: str | None = None,
        max_permission_mode: str | None = None,
        plan: bool | None = None,
        **configuration: Unpack[StoredOptions],
    ) -> Document:
        return finish(
            self._session.keep(
                model=model, max_permission_mode=max_permission_mode, plan=plan, **configuration
            )
        )

    def resources(self) -> list[Document]:
        return finish(self._session.resources())

    def rename(self, title: str) -> Document:
        return finish(self._session.rename(title))

    def fork(self, *, before: str | None = None) -> "Session":
        return Session(finish(self._session.fork(before=before)))

    def diff(self, input_id: str | None = None) -> Document:
        return finish(self._session.diff(input_id))

    def jobs(self, *, autostart: bool = True) -> list[Document]:
        return finish(self._session.jobs(autostart=autostart))

    def job_output(self, job_id: int) -> Document:
        return finish(self._session.job_output(job_id))

    def stop_job(self, job_id: int) -> Document:
        return finish(self._session.stop_job(job_id))

    def prompts(self) -> list[Document]:
        return finish(self._session.prompts())

    def rewind(
        self, before: str | None = None, *, files: bool = True, conversation: bool = True, force: bool = False
    ) -> Document:
        return finish(self._session.rewind(before, files=files, conversation=conversation, force=force))

    def undo(self) -> Document:
        return finish(self._session.undo())

    def redo(self, *, force: bool = False) -> Document:
        return finish(self._session.redo(force=force))

    def move(self, workspace: Folder) -> Document:
        return finish(self._session.move(workspace))

    def merge_worktree(self) -> Document:
        return finish(self._session.merge_worktree())

    def discard_worktree(self) -> Document:
        return finish(self._session.discard_worktree())

    def info(self) -> Document:
        return finish(self._session.info())

    def history(self, *, last: int | None = None) -> Iterator[Document]:
        return _each(self._session.history(last=last))

    def remove(self) -> None:
        finish(self._session.remove())

    def remove_if_unused(self) -> None:
        finish(self._session.remove_if_unused())


class _BlockingClient(AsyncClient):
    def _waiting(self) -> Waiting:
        return Blocking()


class Client:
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
        self._client = _BlockingClient(
            home=home, env=env, autostart=autostart, url=url, token=token, ca_file=ca_file
        )
        self.home, self.url = self._client.home, self._client.url

    def folder(self, path: Folder) -> str:
        return self._client.folder(path)

    def workspace(self, path: Folder = ".") -> str:
        return finish(self._client.workspace(path))

    def session(
        self,
        session_id: str | None = None,
        *,
        workspace: Folder = ".",
        worktree: bool = False,
        **options: Unpack[SessionOptions],
    ) -> Session:
        return Session(
            finish(self._client.session(session_id, workspace=workspace, worktree=worktree, **options))
        )

    def resume(
        self, session_id: str | None = None, *, workspace: Folder = ".", **options: Unpack[SessionOptions]
    ) -> Session:
        return Session(finish(self._client.resume(session_id, workspace=workspace, **options)))

    def sessions(
        self,
        *,
        workspace: Folder | None = None,
        limit: int = 50,
        agent: str | None = None,
        metadata: Mapping[str, object] | None = None,
    ) -> list[Document]:
        return finish(self._client.sessions(workspace=workspace, limit=limit, agent=agent, metadata=metadata))

    def usage(
        self,
        by: str = "day",
        *,
        since: str | None = None,
        until: str | None = None,
        workspace: Folder | None = None,
        session_id: str | None = None,
        limit: int = 1000,
    ) -> Document:
        return finish(
            self._client.usage(
                by, since=since, until=until, workspace=workspace, session_id=session_id, limit=limit
            )
        )

    def search(self, words: str, *, workspace: Folder | None = None, limit: int = 50) -> list[Document]:
        return finish(self._client.search(words, workspace=workspace, limit=limit))

    def effective_settings(
        self, *, workspace: Folder = ".", agent: str | None = None, **options: Unpack[Options]
    ) -> Document:
        return finish(self._client.effective_settings(workspace=workspace, agent=agent, **options))

    def models(self, *, workspace: Folder = ".", provider: str | None = None) -> Document:
        return finish(self._client.models(workspace=workspace, provider=provider))

    def approvals(self) -> list[Document]:
        return finish(self._client.approvals())

    def jobs(self) -> list[Document]:
        return finish(self._client.jobs())

    def inbox(self) -> list[Document]:
        return finish(self._client.inbox())

    def add_schedule(
        self, cron: str, text: str, *, workspace: Folder = ".", **options: Unpack["ScheduleOptions"]
    ) -> Document:
        return finish(self._client.add_schedule(cron, text, workspace=workspace, **options))

    def schedules(self) -> list[Document]:
        return finish(self._client.schedules())

    def run_schedule(self, name: str) -> Document:
        return finish(self._client.run_schedule(name))

    def pause_schedule(self, name: str) -> Document:
        return finish(self._client.pause_schedule(name))

    def resume_schedule(self, name: str) -> Document:
        return finish(self._client.resume_schedule(name))

    def remove_schedule(self, name: str) -> None:
        finish(self._client.remove_schedule(name))

    def events(
        self,
        *,
        sessions: Sequence[str] = (),
        workspace: Folder | None = None,
        types: Sequence[str] = (),
        deltas: bool = True,
        after: int | None = None,
    ) -> Feed:
        following = self._client.events(
            sessions=sessions, workspace=workspace, types=types, deltas=deltas, after=after
        )
        return Feed(finish(following))

    def call(self, method: str, target: str, body: Document | None = None) -> Document:
        return finish(self._client.call(method, target, body))

    def is_up(self) -> bool:
        """Whether a daemon answers and is not stopping. It starts none."""
        if not self.url:
            return is_up(self.home)
        try:
            self.call("GET", "/healthz")
        except (HotbedError, ConnectionError) as error:
            return is_from_running_daemon(error)
        return True

    def close(self) -> None:
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
