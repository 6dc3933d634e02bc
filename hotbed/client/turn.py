"""A turn as a client follows it. The turn goes on when its stream breaks, so the stream is resumed."""

import contextlib
import json
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from hotbed.client.connection import DaemonConnection, Document, encoded, request
from hotbed.client.pool import ABSENT, ConnectionPool
from hotbed.client.requests import query, session_path
from hotbed.errors import HotbedError

if TYPE_CHECKING:
    from hotbed.client.tools import ToolRunner

STREAM = "Accept: text/event-stream\r\n"
RESUME_LIMIT_S = 10.0
_RETRY_S = 0.05
_TERMINAL = ("run_completed", "run_failed")
_NEW_MESSAGE = ("tool_call", "steered", "output_rejected")
_decode = json.JSONDecoder().raw_decode


class Event(NamedTuple):
    session_id: str
    input_id: str
    sequence: int
    event_type: str
    timestamp: str
    payload: dict[str, Any]


class PermissionRequest(NamedTuple):
    request_id: str
    call_id: str
    tool_name: str
    tool_args: dict[str, Any]
    reason: str
    rules: list[dict[str, Any]] | None = None  # what an answer with `remember` would store
    question: dict[str, Any] | None = None  # `text` and `choices`, if the agent asks one
    diff: dict[str, Any] | None = None  # what a `write` or an `edit` would change


Remember = Literal["session", "project", "always"]


class Decision(NamedTuple):
    """An answer that says more than yes or no."""

    allow: bool
    remember: Remember | None = None
    message: str | None = None  # for the model: with a denial, or the answer to a question


class Result(NamedTuple):
    text: str  # what the model said after its last tool call
    status: Literal["success", "cancelled", "limit"]
    usage: dict[str, int]


OnPermission = Callable[[PermissionRequest], bool | Decision | Awaitable[bool | Decision]]


async def send_answer(
    pool: ConnectionPool, session_id: str, request_id: str, decision: Decision, keys: Document, *, start: bool
) -> None:
    """`keys` are the caller's environment and MCP servers, which a daemon no longer has after a restart."""
    given = {name: value for name, value in decision._asdict().items() if value is not None}
    target = session_path(session_id, "permissions", request_id)
    await pool.call("POST", target, encoded(given | keys), start=start)


async def bring_credentials(
    pool: ConnectionPool, session_id: str, input_id: str, keys: Document, *, start: bool
) -> None:
    """For a turn that another daemon may have taken over."""
    target = session_path(session_id, "turns", input_id, "credentials")
    try:
        await pool.call("POST", target, encoded(keys), start=start, repeatable=True)
    except HotbedError as error:
        if error.type not in ("not_found", "forbidden"):  # an older daemon, or a token that may only read
            raise


class AsyncTurn:
    """An iterator over the turn's events, up to its terminal one. Leaving early does not cancel the turn."""

    def __init__(
        self,
        pool: ConnectionPool,
        session_id: str,
        on_permission: OnPermission | None,
        *,
        can_answer: bool,
        keys: Document,
        tools: "ToolRunner | None" = None,
    ) -> None:
        self.session_id = session_id
        self.input_id = ""
        self.terminal: Event | None = None  # once it has been read
        self._pool, self._on_permission, self._can_answer = pool, on_permission, can_answer
        self._keys, self._tools = keys, tools
        self._unserved: Document | None = None
        self._as_output: Callable[[object], Any] | None = None
        self._connection: DaemonConnection | None = None
        self._submission = self._partial = b""
        self._arrived: deque[bytes] = deque()  # parsed one by one, so that none waits for those behind it
        self._sequence = 0
        self._was_cut_off = False  # by the daemon
        self._needs_next_daemon = False  # a stopping one has taken its prompt, or handed it over
        self._unanswered: Document | None = None
        self._asked: set[str] = set()
        self._said: list[str] = []

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self.terminal:
            raise StopAsyncIteration
        if self._unanswered:
            await self._ask(self._unanswered)
        if self._tools and self._unserved:  # after the caller has seen the request's event
            payload, self._unserved = self._unserved, None
            await self._tools.start(self.session_id, self.input_id, payload)
        if not self._arrived:
            await self._receive()
        event = Event._make(map(_decode(self._arrived.popleft().decode())[0].get, Event._fields))
        self._sequence = event.sequence
        if event.event_type == "output_delta":
            self._said.append(event.payload["delta"])
        else:
            await self._note(event)
        return event

    async def text(self) -> AsyncIterator[str]:
        """The answer as it is written. Raises HotbedError if the turn fails, and logs a warning at a limit."""
        async for event in self:
            if event.event_type == "output_delta":
                yield event.payload["delta"]
        await self._after_text()

    async def wait(self) -> Result:
        """Reads to the end. Raises HotbedError if the turn fails."""
        while not self.terminal:
            await anext(self)
        payload = self.terminal.payload
        if self.terminal.event_type == "run_failed":
            raise HotbedError(payload["type"], payload["message"])
        return Result("".join(self._said), payload["status"], payload["usage"])

    async def output(self) -> Any:
        """Reads to the end, and gives the answer that `output_schema` asked for. Raises HotbedError without one."""
        status = (await self.wait()).status
        assert self.terminal
        payload = self.terminal.payload
        if "output" not in payload:
            causes = {
                "success": "had no output_schema",
                "limit": f"stopped at its limit {payload.get('reason')}",
            }
            raise HotbedError(
                "no_output", f"The turn has no output: it {causes.get(status, 'was cancelled')}."
            )
        return self._as_output(payload["output"]) if self._as_output else payload["output"]

    async def cancel(self) -> None:
        """The turn then ends with the status `cancelled`, unless it had ended already."""
        body = encoded({"input_id": self.input_id})
        await self._pool.call("POST", session_path(self.session_id, "cancel"), body, start=False)

    async def answer(
        self, request_id: str, *, allow: bool, remember: Remember | None = None, message: str | None = None
    ) -> None:
        """Settle a permission request, unless another client or the turn's end has done so."""
        decision = Decision(allow, remember, message)
        try:
            await send_answer(self._pool, self.session_id, request_id, decision, self._keys, start=False)
        except HotbedError as error:
            if error.type != "request_not_found":
                raise

    def close(self) -> None:
        """Stop listening. Reading on takes the stream up where it was left."""
        if self._connection:
            self._connection.close()
        self._connection, self._partial = None, b""
        self._arrived.clear()

    async def _begin(self, submission: bytes = b"", input_id: str = "") -> Self:
        """Send a request that makes the turn, or else follow the turn with that id."""
        self._submission, self.input_id = submission, input_id
        with contextlib.suppress(ConnectionError):  # its idempotency key makes it safe to send again
            self._connection = await self._pool.open(self._request(), repeatable=True)
            self._needs_next_daemon = bool(submission) and self._connection.is_stopping
        if not input_id:
            await self._receive()
            self.input_id, self._submission = _decode(self._arrived[0].decode())[0]["input_id"], b""
        return self

    def _request(self) -> bytes:
        if self._submission:
            return self._submission
        target = session_path(self.session_id, "turns", self.input_id, "events")
        headers = f"{STREAM}Last-Event-ID: {self._sequence}\r\n"
        return request("GET", target + query(can_answer=self._can_answer), b"", headers)

    async def _receive(self) -> None:
        while not self._arrived:
            self._connection = self._connection or await self._reopen()
            try:
                piece = await self._connection.read_some()
            except ConnectionError:
                piece = b""
            except BaseException:  # a timeout or a Ctrl-C may have come in the middle of a chunk
                self.close()
                raise
            if piece:
                *lines, self._partial = (self._partial + piece).split(b"\n")
                self._arrived.extend([line[6:] for line in lines if line.startswith(b"data: ")])
            else:
                self.close()
                self._was_cut_off = True
                await self._pool.waiting.sleep(_RETRY_S)

    async def _reopen(self) -> DaemonConnection:
        """Waits for the daemon to come back. Someone may have stopped it, so only a turn that it left starts one."""
        deadline = time.monotonic() + RESUME_LIMIT_S
        while time.monotonic() < deadline:
            try:
                if self._was_cut_off and self.input_id:
                    start = self._needs_next_daemon
                    await bring_credentials(
                        self._pool, self.session_id, self.input_id, self._keys, start=start
                    )
                    self._was_cut_off = False
                return await self._pool.open(self._request(), start=self._needs_next_daemon)
            except (HotbedError, ConnectionError) as error:
                if isinstance(error, HotbedError) and error.type not in ABSENT:
                    raise
            await self._pool.waiting.sleep(_RETRY_S)
        raise HotbedError(
            "daemon_lost",
            "The daemon went away. When it next starts, it runs this turn if it was queued or handed over, "
            "keeps it in `hotbed inbox` if it waits for a person, and otherwise closes it as interrupted.",
        )

    async def _after_text(self) -> None:
        """Text that just ends looks like a finished answer."""
        if (await self.wait()).status == "limit" and self.terminal:
            import logging

            warning = "The turn %s stopped at its limit %s, so its answer is unfinished."
            logging.getLogger("hotbed").warning(warning, self.input_id, self.terminal.payload.get("reason"))

    async def _note(self, event: Event) -> None:
        if event.event_type in _NEW_MESSAGE:
            self._said.clear()
        elif event.event_type == "permission_request" and event.payload["request_id"] not in self._asked:
            self._asked.add(event.payload["request_id"])  # after a crash, one may be announced again
            self._unanswered = event.payload
        elif event.event_type in ("run_claimed", "run_suspended", "run_resumed"):
            self._needs_next_daemon = event.payload.get("reason") == "handover"
        elif event.event_type == "tool_request":
            self._unserved = event.payload
        elif event.event_type in _TERMINAL:
            self.terminal, connection, self._connection = event, self._connection, None
            if connection:
                with contextlib.suppress(ConnectionError):
                    await connection.read_rest()
                    self._pool.keep(connection)

    async def _ask(self, payload: Document) -> None:
        """After the caller has seen the request's event. If the callback raises, the answer is no."""
        self._unanswered = None
        asked = PermissionRequest._make(map(payload.get, PermissionRequest._fields))
        settled = any(asked.request_id.encode() in later for later in self._arrived)  # as in a replay
        if self._on_permission is None or settled:
            return
        decision = Decision(False)
        try:
            returned = self._on_permission(asked)
            given = await returned if isinstance(returned, Awaitable) else returned
            decision = given if isinstance(given, Decision) else Decision(bool(given))
            # A plain yes answers nothing, except that it takes the default of an MCP server's question.
            if asked.question and not decision.message and "server" not in asked.question:
                decision = Decision(False)
        finally:
            await self.answer(asked.request_id, **decision._asdict())
