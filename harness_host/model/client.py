"""A model behind an HTTP API, and one conversation with it: the request so far, and one attempt at a time."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

from msgspec.structs import replace

from harness_host.model import failures
from harness_host.model.completion import SilentListener
from harness_host.model.compression import RequestCompression
from harness_host.model.continuation import FEATURE as CONTINUATION
from harness_host.model.continuation import IGNORED_WARNING, Continuation, Remedy, seems_ignored
from harness_host.model.early_upload import FEATURE as EARLY_UPLOAD
from harness_host.model.early_upload import HOLD_S, EarlyUpload, Prefix, may_be_refusal
from harness_host.model.formats import FORMATS
from harness_host.model.http.connection import HttpConnection
from harness_host.model.http.dial import dial
from harness_host.model.http.framing import framed
from harness_host.model.http.keep_alive import KeptConnection
from harness_host.model.http.route import BadRoute, HttpRoute, plan_route
from harness_host.model.prefill import PrefillResponse, prefill_body
from harness_host.model.refusals import RefusedFields, ServerRefusals
from harness_host.model.relay import NoWebSockets, RelayAccess, dial_relay
from harness_host.model.request_body import EncodedBody, RequestBody
from harness_host.model.response import Response
from harness_host.model.types import ModelReply, ReplyListener, ToolDefinition, UsageMeter
from hotbed.protocol.records import KeptReply, Step, StepKey, UserMessage
from hotbed.settings.addresses import with_version
from hotbed.settings.declared import TurnSettings
from hotbed.settings.profile import Endpoint


@dataclass(frozen=True)
class HttpModel:
    endpoint: Endpoint
    settings: TurnSettings
    cache_key: str = ""  # the session's id, for APIs that route a request to its cache by one
    meter: UsageMeter | None = None
    dial: Callable[[], Awaitable[HttpConnection]] | None = None  # in place of the network
    refusals_folder: str = ""  # where what a server has refused is kept for later turns
    relay: RelayAccess | None = None  # without it, no WebSocket is used

    @property
    def label(self) -> str:
        return self.endpoint.label

    @property
    def context_window(self) -> int:
        return self.endpoint.context_window

    def client(
        self, system: str, tools: Sequence[ToolDefinition], *, continuing: bool = False
    ) -> "HttpModelClient":
        return HttpModelClient(self, system, tools, continuing)


class HttpModelClient:
    def __init__(
        self, model: HttpModel, system: str, tools: Sequence[ToolDefinition], continuing: bool
    ) -> None:
        self._meter = model.meter
        self._key: StepKey | None = None  # of the request under way
        self._endpoint = model.endpoint
        self._idle_timeout_s = model.settings.stream_idle_timeout_ms / 1000
        self._wire = FORMATS[model.endpoint.api](model.endpoint, model.settings.thinking, model.cache_key)
        self._refusals = ServerRefusals(model.refusals_folder, model.endpoint)
        self._refused_fields = RefusedFields(self._refusals, self._wire)
        self._relay = model.relay
        wanted = continuing and (model.relay is not None or self._wire.kept_in != "websocket")
        self._continuation = Continuation(
            self._wire, self._refusals, wanted=wanted, switched_on=model.settings.continuation
        )
        # A WebSocket has a compression of its own.
        encoding = "" if self._continuation.over_websocket else model.endpoint.compress
        self._compression = RequestCompression(encoding, self._refusals)
        self._body = RequestBody(self._wire, system, tools)
        self._connection = KeptConnection(model.dial or self._dial)
        spare = KeptConnection(model.dial or self._dial)
        self._early_upload = EarlyUpload(
            self._next_prefix, self._connection, spare, self._compression, self._refusals
        )
        self._uploads_early, self._uploads_next = model.settings.early_upload, False
        self._expected_until = 0.0  # when the latest hint of a prompt lapses
        self._least_tokens = 0  # that the server must count for the request under way
        self._plan_head()
        self._renew_token()

    @property
    def size(self) -> int:
        return self._body.size

    @property
    def estimated_tokens(self) -> int:
        return self._body.estimated_tokens

    @property
    def connected(self) -> bool:
        return self._connection.connected

    def extend(self, steps: Iterable[Step]) -> None:
        self._body.extend(steps)

    def clear(self) -> None:
        self._early_upload.abandon()
        self._body.clear()

    async def connect(self) -> None:
        if not self.connected and isinstance(await self._connection.open(), NoWebSockets):
            if self._continuation.over_websocket:  # unless another caller has been here
                self._apply(self._continuation.stop("unsupported"))
            await self._connection.open()

    def upload_early(self) -> None:
        if self._uploads_early:
            self._renew_token()
            self._expected_until = monotonic() + HOLD_S
            self._early_upload.start()

    def abandon_upload(self) -> None:
        self._expected_until = 0.0
        self._early_upload.abandon()

    def hold_to(self, schema: dict[str, Any]) -> None:
        self._wire.output_format = self._wire.format_for(schema)
        if self._wire.output_format:
            self._early_upload.abandon()
            self._body.refresh_options()

    def stop_continuing(self) -> None:
        if self._wire.continuing:
            self._apply(self._continuation.stop(""))

    async def prefill(self, *, billed: bool) -> ModelReply | None:
        body = prefill_body(self._wire, self._body.body(None, False), billed=billed)
        if body is None:
            return None
        self._renew_token()
        response = PrefillResponse(self._wire, SilentListener())
        connection = await self._connection.open()
        if isinstance(connection, HttpConnection):
            connection.send(framed(self._head, [body], len(body), self._compression.encoding), lambda: None)
            connection.deliver_to(response)
            await response.read_from(connection, self._idle_timeout_s)
        else:
            response.failure = failures.unreachable(self._endpoint, connection)
        return response.reply(StepKey("", 0), "")

    async def stream(
        self,
        key: StepKey,
        listener: ReplyListener,
        *,
        extra: UserMessage | None = None,
        forbid_tools: bool = False,
        upload_next: bool = False,
    ) -> ModelReply:
        """Ask for the next reply. `extra` is sent last and not kept. Retrying is up to the caller.

        The request goes out again, and `on_sent` with it, only when a kept connection proves dead, when the
        base URL lacks its /v1, or when the server refuses a continuation or something that the request can do without.
        """
        if self._meter and self._meter.limited:
            await self._meter.require_room(self._endpoint.label)
        self._key = key
        self._uploads_next, self._expected_until = upload_next and self._uploads_early, 0.0
        self._renew_token()
        while True:  # each round leaves out something more
            for warning in self._body.take_warnings():
                listener.on_warning(warning)
            try:
                if self._continuation.over_websocket and not self.connected:
                    await self._connect_websocket()
                body, continued = self._next_body(extra, forbid_tools, listener)
                response = await self._post(self._head, body, listener)
                if _not_found(response) and not self._wire.continuing:
                    response = await self._post_with_version(body, listener) or response
            except BaseException:
                self.close()  # which tells the server to stop generating
                raise
            if self._compression.stop_if_blamed(response, body.size):
                self._early_upload.abandon()
            elif remedy := self._continuation.remedy_for(response, continued):
                self._apply(remedy)
            elif not self._leave_out_what_was_refused(response, listener):
                reply = response.reply(key, body.binding)
                if not response.failure:
                    self._refused_fields.note_success()
                over_websocket = self._continuation.over_websocket
                if continued and over_websocket and seems_ignored(reply, self.estimated_tokens):
                    listener.on_warning(IGNORED_WARNING)
                    self._apply(self._continuation.stop("unsupported"))
                return self._continuation.noted(reply, response.reply_id, body.fingerprint, continued)

    def close(self) -> None:
        self._early_upload.close()
        self._connection.close()

    async def _connect_websocket(self) -> None:
        """Before the body is chosen, since a new WebSocket has nothing to continue."""
        for _ in range(2):  # one dropped handshake is no reason to do without for an hour
            await self.connect()
            if self.connected or not self._continuation.over_websocket:
                return
        self._apply(self._continuation.stop_on_trial())

    def _on_websocket_closed(self, connection: HttpConnection) -> None:
        """The conversation went with it, so a prompt that is being typed needs an early upload after all."""
        if self._connection.holds(connection) and monotonic() < self._expected_until:
            self._early_upload.start()

    def _next_body(
        self, extra: UserMessage | None, forbid_tools: bool, listener: ReplyListener
    ) -> tuple[EncodedBody, KeptReply | None]:
        """It comes with the reply that it continues, if any."""
        whole, kept = self._body.body(extra, forbid_tools), None if extra or forbid_tools else self._body.kept
        continued = self._continuation.choose(kept, is_uploaded=self._early_upload.is_holding)
        body, self._least_tokens = whole, 0
        if continued:
            short = self._body.continuing(whole)
            if (least := self._continuation.tokens_to_expect(short.size, self.estimated_tokens)) is None:
                continued = None
            else:
                body, self._least_tokens = short, least
        if self._continuation.outcome:
            listener.on_outcome(CONTINUATION, self._continuation.outcome)
        return body, continued

    def _apply(self, remedy: Remedy) -> None:
        if remedy != "resend" and self._wire.kept_in == "websocket":
            self.close()
        if remedy == "stop":
            self._early_upload.abandon()
            self._plan_head()
            self._body.refresh_options()

    def _renew_token(self) -> None:
        """The supervisor keeps a cloud's token fresh in a file. If that is gone, the server's refusal says so."""
        if not self._endpoint.token_file:
            return
        with contextlib.suppress(OSError), open(self._endpoint.token_file, encoding="utf-8") as file:
            if (token := file.read()) != self._endpoint.key:
                self._wire.endpoint = self._endpoint = replace(self._endpoint, key=token)
                self._plan_head()

    def _plan_head(self) -> None:
        self._head = b""
        self._planned: HttpRoute | None = None
        with contextlib.suppress(BadRoute):  # dialling meets it again, and reports it
            self._planned = self._route()
            self._head = self._planned.head

    async def _post_with_version(self, body: EncodedBody, listener: ReplyListener) -> Response | None:
        """The base URL may lack its /v1, which only the server can tell."""
        base_url = with_version(self._endpoint.base_url)
        if self._endpoint.api not in ("openai", "openai-responses") or base_url == self._endpoint.base_url:
            return None
        endpoint = replace(self._endpoint, base_url=base_url)
        head = plan_route(endpoint, self._wire.request_path, self._wire.headers()).head
        response = await self._post(head, body, listener)
        if not _not_found(response):
            self._head = head
        return response

    async def _post(self, head: bytes, body: EncodedBody, listener: ReplyListener) -> Response:
        early = self._early_upload
        held = early.finish(head, body.pieces)
        early.report_to(listener)
        if held is None:
            return await self._post_whole(head, body, listener)
        response = await self._exchange(*held, listener)
        was_closed = not self._connection.holds(held[0])
        if was_closed or not may_be_refusal(response):
            return response
        self._connection.close()
        early.abandon()
        listener.on_outcome(EARLY_UPLOAD, "refused")
        self._uploads_next = False
        whole = await self._post_whole(head, body, listener)
        if whole.status and whole.status != response.status:
            early.note_refusal()
        return whole

    def _next_prefix(self) -> Prefix | None:
        """What may be uploaded early, if anything."""
        may_connect = self._continuation.over_websocket and not self.connected
        if self._continuation.spares_upload(None if may_connect else self._body.kept):
            return None
        return Prefix(self._head, self._body.prefix) if self._head else None

    async def _post_whole(self, head: bytes, body: EncodedBody, listener: ReplyListener) -> Response:
        request = framed(head, body.pieces, body.size, self._compression.encoding)
        if kept := await self._connection.kept():
            response = await self._exchange(kept, request, listener)
            died_unnoticed = response.hung_up and not kept.answered and self._connection.holds(kept)
            if not died_unnoticed:
                return response
        opened = await self._connection.open()
        if isinstance(opened, HttpConnection):
            return await self._exchange(opened, request, listener)
        response = Response(self._wire, listener)
        response.failure = failures.unreachable(self._endpoint, opened)
        return response

    async def _exchange(
        self, connection: HttpConnection, request: list[bytes], listener: ReplyListener
    ) -> Response:
        connection.send(request, listener.on_sent)  # first, so that the rest is done while the server works
        listener.on_bytes_sent(sum(map(len, request)))
        meter, number = self._meter, self._meter.next_request() if self._meter else 0
        on_usage = partial(meter.add, number, self._endpoint) if meter else None
        response = Response(
            self._wire,
            listener,
            on_usage,
            self._body.markup_hints,
            self._least_tokens,
            holds_calls=self._continuation.holds_calls,
        )
        connection.deliver_to(response)
        if self._uploads_next:
            self._early_upload.start_behind(connection, response)
        try:
            await response.read_from(connection, self._idle_timeout_s)
        finally:
            if meter and (end := response.billing):
                meter.end(number, self._endpoint, self._key, end)
        if response.failure and connection.in_response:
            connection.close()
        connection.release()
        if self._uploads_next and not response.failure:
            self._early_upload.start()  # again, if the reply outlasted the hold
        return response

    def _leave_out_what_was_refused(self, response: Response, listener: ReplyListener) -> bool:
        """False if the request has nothing that the failure blames."""
        failure = response.failure
        if failure is None or response.has_output:
            return False
        if self._wire.output_format and failures.may_blame_output_format(failure):
            self._wire.output_format = {}
            self._body.refresh_options()
            return True
        said = failures.without_model_name(failure)
        if failure.unexplained and (
            self._wire.thinking.adapt_to(said) or self._refused_fields.leave_out_named(said)
        ):
            self._body.refresh_options()
            return True
        if failures.blames_amount_of_images(failure) and self._body.halve_images():
            return True
        dropped = next(filter(self._body.drop, failures.content_blamed_by(failure)), None)
        if dropped == "images":
            listener.on_warning(f"The model does not see the images, which were left out: {failure.message}")
        return dropped is not None

    def _route(self) -> HttpRoute:
        return plan_route(self._endpoint, self._wire.request_path, self._wire.headers())

    async def _dial(self) -> HttpConnection:
        if self._relay and self._continuation.over_websocket:
            connection, self._continuation.socket_id = await dial_relay(
                self._relay, self._endpoint, self._route()
            )
            connection.on_closed = partial(self._on_websocket_closed, connection)
            return connection
        return await dial(self._planned or self._route(), self._endpoint.ca_file, self._endpoint.ca_dir)


def _not_found(response: Response) -> bool:
    return (
        not response.has_output
        and response.failure is not None
        and response.failure.type == "model_not_found"
    )
