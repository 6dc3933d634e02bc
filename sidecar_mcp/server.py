"""One source in one workspace: its catalogue, its calls, and when it starts, refreshes and stops."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator

import msgspec

from hotbed.backoff import backoff_s
from hotbed.protocol import sidecar
from hotbed.protocol.records import Text
from hotbed.protocol.sidecar import Changed, Health, Listed, Redefined, Returned, SidecarAnswer, Unavailable
from hotbed.protocol.tool_spec import PromptSpec, ToolCatalogue, ToolSpec
from hotbed.settings.sources import Source
from sidecar_mcp.connection import NotSent, SourceConnection, SourceError
from sidecar_mcp.connector import Connector
from sidecar_mcp.context import SidecarContext
from sidecar_mcp.requester import Requester, current_requester

KEPT_FRESH_S = 4 * 3600  # after its last use
_REFRESH_AT = 0.75  # of a catalogue's life
_FETCH_ROUNDS = 3
_LEAST_PAUSE_S = 0.25  # between fetches that nobody waits for
_FIRST_RETRY_S, _LAST_RETRY_S = 5.0, 300.0


class Server:
    def __init__(self, source: Source, context: SidecarContext) -> None:
        self.source, self._context = source, context
        self.connector = Connector(source, context, self.invalidate)
        self.retired = False
        self._loop = asyncio.get_running_loop()
        self.size = len(msgspec.json.encode(source))
        self._catalogue: ToolCatalogue | None = None  # only while it runs: otherwise it is on disk
        self._tools: dict[str, ToolSpec] = {}  # the catalogue's, by name
        self._needs_login = False
        self._tool_count: int | None = None
        self._fetching: asyncio.Task[SourceConnection] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._error, self._failures, self._invalidations, self._users = "", 0, 0, 0
        # By the wall clock, as the cache goes, so that a laptop's sleep counts.
        self._used_at, self._began_at, self._fetched_at, self._due_at = time.time(), 0.0, 0.0, 0.0

    def forgettable(self, *, crowded: bool) -> bool:
        return self.retired and not self._users and (crowded or time.time() - self._used_at > KEPT_FRESH_S)

    def want(self, source: Source) -> None:
        if source.ttl_s != self.source.ttl_s:
            self._due_at = 0
        self.source, self.retired, self._used_at = source, False, time.time()
        if not self._error and not self.connector.current:
            self._fetch()
        self._schedule()

    def retire(self) -> None:
        """A turn that is under way may still call it, as it keeps all of its settings."""
        self.retired = True
        self.invalidate()

    def invalidate(self) -> None:
        """The one path for every change: a notice, an edit, a login, a connect or a disconnect."""
        self._invalidations += 1
        self._use(None)
        self._tool_count, self._error, self._failures = None, "", 0
        self._due_at = self._began_at + _LEAST_PAUSE_S
        invalidate(self.source.rules.key, self._context)
        self._schedule()

    async def catalogue(self, request: sidecar.Fetch) -> Listed | Unavailable:
        """For a turn that found none in the cache."""
        wait_s, patient = request.wait_s, request.patient
        self._context.counters["turn_waits"] += 1
        self._context.on_change()
        if self._error and not patient:
            return Unavailable(self._error)
        stale = self._catalogue is None or not 0 <= time.time() - self._fetched_at < self.source.ttl_s
        if stale or request.afresh:
            fetching = self._fetch(renew=stale)
            left_s = wait_s if patient else self._began_at + wait_s - time.time()
            await asyncio.wait([fetching], timeout=max(left_s, 0))
            if not fetching.done():
                return Unavailable("it is still starting, or has yet to list its tools")
            if self._error:
                return Unavailable(self._error)
        elif self._cached() is None:  # someone has damaged or removed the file
            self._fetch()
        return Unavailable("it was stopped") if self._catalogue is None else Listed(self._catalogue)

    async def prompts(self) -> tuple[PromptSpec, ...]:
        """From the cache if it can be, so that a list of commands does not wait for the server to start."""
        if self._catalogue is None:
            with contextlib.suppress(msgspec.DecodeError):
                return msgspec.json.decode(self._cached() or b"", type=ToolCatalogue).prompts
            if not self._error:
                await self.check()
        return self._catalogue.prompts if self._catalogue else ()

    async def check(self) -> None:
        """Lists its tools now. `health` has the outcome."""
        with self.in_use():
            await asyncio.wait([self._fetch()])

    async def answer(self, request: sidecar.ServerRequest, requester: Requester) -> SidecarAnswer:
        with self.in_use():
            try:
                return await self._answer(request, requester)
            except NotSent:  # on a connection that turned out to be dead
                try:
                    return await self._answer(request, requester)
                except NotSent as error:
                    return Unavailable(str(error))

    def health(self) -> Health:
        source, connection = self.source, self.connector.current
        state: sidecar.State = "ready" if connection and self._catalogue else "stopped"
        if self._error or (state == "stopped" and self._is_fetching):
            state = "failed" if self._error else "starting"
        health = Health(source.rules.name, state, source.address.transport, source.origin, source.workspace)
        health.tools, health.error = self._tool_count, self._error
        health.needs_login = self._needs_login and bool(self._error)
        if connection:
            health.protocol, health.pid = connection.protocol, connection.pid
        return health

    def stop(self) -> None:
        if self._fetching is not None:
            self._fetching.cancel()
        self.connector.disconnect()
        self._use(None)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            self._used_at = time.time()
            self._loop.call_soon(self._schedule)

    def _use(self, catalogue: ToolCatalogue | None) -> None:
        self._catalogue = catalogue
        self._tools = {tool.name: tool for tool in catalogue.tools} if catalogue else {}

    async def _answer(self, request: sidecar.ServerRequest, requester: Requester) -> SidecarAnswer:
        connection = self.connector.current
        if connection is None or not connection.verified or self._catalogue is None:
            await asyncio.wait([fetching := self._fetch()])  # which cancelling this call leaves running
            if fetching.cancelled() or fetching.exception() or self._catalogue is None:
                return Unavailable(self._error or "it was stopped")
            connection = fetching.result()
        if not connection.usable:
            raise NotSent("it closed the connection")
        if isinstance(request, sidecar.Invoke):
            tool = self._tools.get(request.tool)
            if tool is None or tool.digest != request.digest:
                return Redefined(tool)
            self._context.counters["calls"] += 1
            self._context.on_change()
        return await self._send(connection, request, requester)

    async def _send(
        self, connection: SourceConnection, request: sidecar.ServerRequest, requester: Requester
    ) -> SidecarAnswer:
        connection.requesters.append(requester)
        current_requester.set(requester)
        try:
            async with asyncio.timeout(request.timeout_s) as requester.clock:
                return await connection.answer(request, requester)
        except NotSent:
            raise
        except Exception as error:
            late = isinstance(error, TimeoutError)
            reason = f"no answer came in {request.timeout_s:g} s" if late else self._context.explain(error)
            if not isinstance(request, sidecar.Invoke):
                return Unavailable(reason)
            return Returned(
                (Text(f"The call failed: {reason.rstrip('.')}. {sidecar.UNKNOWN_OUTCOME}"),), True
            )
        finally:
            requester.clock = None
            connection.requesters.remove(requester)
            if not connection.usable:
                connection.drop()

    @property
    def _is_fetching(self) -> bool:
        return self._fetching is not None and not self._fetching.done()

    def _fetch(self, *, renew: bool = True) -> asyncio.Task[SourceConnection]:
        """Without `renew`, a turn that has the cache off does not pay for writing it."""
        if self._fetching is None or self._fetching.done():
            self._began_at = time.time()
            self._fetching = self._context.start(self._fetch_or_fail(renew))
            self._fetching.add_done_callback(lambda _: self._schedule())
            self._context.on_change()
        return self._fetching

    async def _fetch_or_fail(self, renew: bool) -> SourceConnection:
        """A failure leaves the cache as it was."""
        self._context.counters["fetches"] += 1
        try:
            connection = await self._list_and_store(renew)
        except Exception as error:
            self._context.counters["fetch_failures"] += 1
            self._error, self._failures = self._context.explain(error), self._failures + 1
            self._needs_login = isinstance(error, SourceError) and error.needs_login
            self._due_at = time.time() + backoff_s(self._failures, _FIRST_RETRY_S, _LAST_RETRY_S)
            self._context.log("mcp_server_failed", self.source.rules.name, self._error)
            raise
        finally:
            self._context.on_change()
        self._error, self._failures = "", 0
        if renew:
            self._fetched_at = time.time()
            self._due_at = self._fetched_at + max(self.source.ttl_s * _REFRESH_AT or math.inf, _LEAST_PAUSE_S)
        return connection

    async def _list_and_store(self, renew: bool) -> SourceConnection:
        """A list that an invalidation overtook is fetched again, and in the end used without being cached."""
        for attempt in range(_FETCH_ROUNDS):
            connection = await self.connector.connection()
            invalidations, epoch = self._invalidations, await self._begin() if renew else None
            connection.verified, self._tool_count = True, None
            self._use(None)
            try:
                async with asyncio.timeout(sidecar.LIST_TIMEOUT_S):
                    catalogue = await connection.catalogue()
            except NotSent:  # the server has restarted, and forgotten the connection
                if attempt:
                    raise
                continue
            except TimeoutError:
                connection.drop()
                raise SourceError(
                    f"it did not list its tools within {sidecar.LIST_TIMEOUT_S:.0f} s"
                ) from None
            if (
                await self._store(epoch, msgspec.json.encode(catalogue))
                and invalidations == self._invalidations
            ):
                break
        self._use(catalogue)
        self._tool_count = len(self._tools)
        return connection

    async def _begin(self) -> str | None:
        with contextlib.suppress(OSError):
            if self.source.ttl_s and not self.retired:
                return await asyncio.to_thread(self._context.cache.begin, self.source.rules.key)
        return None

    async def _store(self, epoch: str | None, content: bytes) -> bool:
        """False if the entry was invalidated meanwhile. Tools work on where the cache cannot be written."""
        key, before = self.source.rules.key, self._cached()
        try:
            if epoch is not None and not await asyncio.to_thread(
                self._context.cache.store, key, epoch, content
            ):
                return False
        except OSError as error:
            self._context.log("mcp_catalogue_not_cached", self.source.rules.name, str(error))
            epoch = None
        if before == content:
            self._context.counters["unchanged_fetches"] += 1
        elif epoch is not None:
            self._context.counters["catalogue_writes"] += 1
            self._context.send(Changed(key))
        elif before is not None:
            self._due_at = 0
            invalidate(key, self._context)
        return True

    def _cached(self) -> bytes | None:
        return self._context.cache.read(self.source.rules.key, self.source.ttl_s or math.inf).content

    def _schedule(self) -> None:
        """Does what is due, and sets the timer for what is next."""
        if self._timer is not None:
            self._timer.cancel()
        now, due_times = time.time(), []
        if self._is_fetching and not self.retired:
            return
        if not self.retired and now - self._used_at < (self.source.idle_s if self._error else KEPT_FRESH_S):
            if now >= self._due_at:
                self._fetch()
                return
            due_times.append(self._due_at)
        if not self._users:
            if self.retired or now >= (idle_at := self._used_at + self.source.idle_s):
                self.stop()
            else:
                due_times.append(idle_at)
        if due_times:  # timers stand still while a laptop sleeps, so look at the clock now and then
            self._timer = self._loop.call_later(min(min(due_times) - now + 0.002, 60), self._schedule)


def invalidate(key: str, context: SidecarContext) -> None:
    context.counters["invalidations"] += 1
    try:
        context.cache.invalidate(key)
    except OSError as error:
        context.log("mcp_catalogue_not_removed", "", str(error))
    context.send(Changed(key))
    context.on_change()
