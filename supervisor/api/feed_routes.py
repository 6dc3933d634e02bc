"""The stream of every session's events."""

import contextlib
import functools
import os

from aiohttp import web

from hotbed.errors import HotbedError
from hotbed.protocol import api
from hotbed.protocol.events import PAYLOAD_TYPES
from hotbed.sandbox.paths import is_within
from supervisor.api.grant import Grant, grant_of
from supervisor.api.replies import read_query
from supervisor.api.route import Route, get
from supervisor.api.sse import KEEP_ALIVE, EventStream, number_in_id
from supervisor.sessions.feed_batches import DELTAS
from supervisor.sessions.global_feed import GlobalFeed
from supervisor.state import DaemonState
from supervisor.store.feed_store import FeedRow, RowKind

_END = b"\n\n"  # of an event


class FeedRoutes:
    def __init__(self, daemon: DaemonState) -> None:
        self._daemon, self._feed = daemon, daemon.feed

    def table(self) -> list[Route]:
        return [
            get(
                "/v1/events",
                self.follow,
                "Follow every session",
                scope="read",
                query=api.FeedQuery,
                streams=True,
            )
        ]

    async def follow(self, request: web.Request) -> web.StreamResponse:
        query, feed = read_query(request, api.FeedQuery), self._feed
        wanted = _Filter(query, grant_of(request))
        last_id = request.headers.get("Last-Event-ID")
        after = number_in_id(last_id) if last_id else query.after
        with feed.followed():
            await feed.flush()  # what has happened already is not to be sent as new
            if after:
                feed.require_kept(after)
            reader = _Reader(feed, wanted, feed.position if after is None else after or feed.oldest())
            headers = {"Hotbed-Position": str(reader.position)}
            stream = EventStream(request, self._daemon.keep_alives, headers, reader.keep_alive)
            async with stream:
                await reader.send_to(stream)
        return stream.response


class _Filter:
    def __init__(self, query: api.FeedQuery, grant: Grant) -> None:
        self._sees = functools.lru_cache(1024)(grant.sees) if grant.ceiling else None
        self._sessions = {name.lower() for name in _listed(query.session_id)}
        if query.workspace is not None and (not os.path.isabs(query.workspace) or "\0" in query.workspace):
            raise HotbedError(
                "bad_request", f"The workspace must be an absolute path, not {query.workspace!r}."
            )
        self._workspace = query.workspace and os.path.realpath(query.workspace)
        types = _listed(query.event_type)
        if unknown := types - PAYLOAD_TYPES.keys():
            raise HotbedError("bad_request", f"There is no event_type {min(unknown)!r}.")
        types = (types or set(PAYLOAD_TYPES)) - (set() if query.deltas else DELTAS)
        self._wants_deltas = bool(types & DELTAS)
        self._lines = None if types == set(PAYLOAD_TYPES) else {f"event: {name}".encode() for name in types}

    def frames(self, row: FeedRow) -> bytes:
        if self._sessions and row.session_id.lower() not in self._sessions:
            return b""
        if self._workspace and not is_within(row.folder, self._workspace):
            return b""
        if self._sees and not self._sees(row.folder):
            return b""
        if self._lines is None:
            return row.frames
        if row.kind == RowKind.DELTAS and not self._wants_deltas:
            return b""
        events = row.frames.split(_END)[:-1]
        return b"".join([event + _END for event in events if event.split(b"\n", 2)[1] in self._lines])


class _Reader:
    def __init__(self, feed: GlobalFeed, wanted: _Filter, position: int) -> None:
        self._feed, self._wanted = feed, wanted
        self.position = self._told = position

    async def send_to(self, stream: EventStream) -> None:
        """If the reader falls too far behind, its stream ends, and its next request is refused with the reason."""
        with contextlib.suppress(HotbedError):
            while not (self._feed.ending and self.position == self._feed.position):
                rows, reached = await self._feed.rows_after(self.position)
                if rows:
                    rows[0] = _part_after(rows[0], self.position)
                frames = b"".join(map(self._wanted.frames, rows))
                self.position = reached
                if frames:
                    self._told = int(frames.rpartition(b"\nevent: ")[0].rpartition(b"id: ")[2])
                    del rows  # the write may wait for ever
                    await stream.write(frames)

    def keep_alive(self) -> bytes:
        """With an id if events were filtered out, so that the client's position does not expire."""
        if self._told == self.position:
            return KEEP_ALIVE
        self._told = self.position
        return b"id: %d\n%b" % (self.position, KEEP_ALIVE)


def _part_after(row: FeedRow, position: int) -> FeedRow:
    start = row.frames.find(b"%bid: %d\n" % (_END, position + 1))
    return row if start < 0 else row._replace(frames=row.frames[start + len(_END) :])


def _listed(text: str | None) -> set[str]:
    return {name.strip() for name in (text or "").split(",")} - {""}
