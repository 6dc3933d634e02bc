"""Keeps up with what happens to the session without this chat: other clients' turns, and the footer's figures."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

from hotbed.client.client import AsyncClient
from hotbed.client.connection import NoDaemon
from hotbed.client.feed import AsyncFeed
from hotbed.client.session import AsyncSession
from hotbed.errors import HotbedError
from hotbed.ui import items
from hotbed.ui.chat.footer import SessionFacts, branch_of, context_tokens
from hotbed.ui.chat.turns import FollowedTurns
from hotbed.ui.costs import shown_cost
from hotbed.ui.history import HistoryReducer

_WATCHED = (
    "input_stored",
    "run_completed",
    "run_failed",
    "session_changed",
    "auto_compaction_end",
    "session_titled",
)
_POLL_S = 3.0  # while a turn or a job runs
_LAST_STEP_RECORDS, _TURN_RECORDS = 12, 200
_PROMPT_TRIES, _PROMPT_PAUSE_S = 10, 0.05  # a turn's first events can come before its prompt is in the log

Request = Callable[[], Awaitable[None]]


class Watch:
    def __init__(
        self,
        client: AsyncClient,
        turns: FollowedTurns,
        status: SessionFacts,
        refresh: Callable[[], None],
        request: Callable[[Request], None],
        read_settings: Request,
    ) -> None:
        self._client, self._turns, self._status, self._refresh = client, turns, status, refresh
        self._request, self._read_settings = request, read_settings
        self._tasks: list[asyncio.Task[None]] = []
        self._session: AsyncSession | None = None
        self._is_stale = asyncio.Event()
        self._may_be_rewound = False

    async def start(self, session: AsyncSession, workspace: str) -> None:
        feed = await self._client.events(sessions=[session.id], types=_WATCHED, deltas=False)
        self._session = session
        following, counting = self._follow(session, feed), self._keep_figures(session, workspace)
        self._tasks = [asyncio.create_task(following), asyncio.create_task(counting)]

    def stop(self) -> None:
        self._session = None
        for task in self._tasks:
            task.cancel()

    def update_figures(self) -> None:
        self._is_stale.set()

    async def _follow(self, session: AsyncSession, feed: AsyncFeed) -> None:
        with contextlib.closing(feed), contextlib.suppress(HotbedError, OSError):  # a request will say why
            async for event in feed:
                if event.event_type == "input_stored":
                    self._request(partial(self._attach, session, event.input_id))
                    continue
                if event.event_type == "session_changed":
                    self._may_be_rewound = True
                    self._request(self._read_settings)
                elif event.event_type == "auto_compaction_end":
                    self._status.tokens = event.payload.get("tokens") or self._status.tokens
                self.update_figures()

    async def _attach(self, session: AsyncSession, input_id: str) -> None:
        """It comes after any request that is sending a turn, so the chat's own turns are known by now."""
        if session is self._session and input_id not in self._turns.known:
            turn = await session.attach(input_id)
            self._turns.add_from_elsewhere(turn, partial(_prompt_of, session, input_id))

    async def _keep_figures(self, session: AsyncSession, workspace: str) -> None:
        while True:
            self._is_stale.clear()
            if not self._client.url:
                self._status.branch = await asyncio.to_thread(branch_of, workspace)
            with contextlib.suppress(HotbedError, OSError):
                await self._read_figures(session)
            self._refresh()
            while not self._is_stale.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._is_stale.wait(), _POLL_S)
                if self._turns or self._status.jobs:
                    break

    async def _read_figures(self, session: AsyncSession) -> None:
        status = self._status
        try:
            jobs = await session.jobs(autostart=False)  # first, so that a daemon that was stopped stays so
        except NoDaemon:
            status.jobs = 0  # they have ended with it
            return
        status.jobs = sum(job["running"] for job in jobs)
        usage = (await session.info()).get("usage", {})
        status.cost = shown_cost(usage) if usage.get("requests") else ""
        if self._may_be_rewound or self._turns.holds_session:
            self._may_be_rewound = False
            records = [record async for record in session.history(last=_LAST_STEP_RECORDS)]
            status.tokens = context_tokens(records, status.tokens)


async def _prompt_of(session: AsyncSession, input_id: str) -> str | None:
    for _ in range(_PROMPT_TRIES):
        async for record in session.history(last=_TURN_RECORDS):
            if record["type"] == "user" and record["input_id"] == input_id:
                return next(i.text for i in HistoryReducer().reduce(record) if isinstance(i, items.UserText))
        await asyncio.sleep(_PROMPT_PAUSE_S)
    return None
