"""Reads the response to one request into a `ModelReply`."""

import contextlib
import json
import time
from collections.abc import Callable
from typing import Any

import msgspec

from harness_host.model import failures
from harness_host.model.draft import ReplyDraft, ReplyTooLarge
from harness_host.model.formats.base import ReportedError, WireFormat
from harness_host.model.http.connection import HttpConnection
from harness_host.model.http.decompression import Decompressor, Undecodable
from harness_host.model.http.splitters import MAX_EVENT_BYTES, EventSplitter, EventTooLarge, LineSplitter
from harness_host.model.markup import NO_HINTS, UNOPENED_THINKING, MarkupHints
from harness_host.model.types import Failure, ModelReply, ReplyListener
from hotbed.protocol.frames import RequestEnd
from hotbed.protocol.records import AssistantMessage, StepKey, Usage

USAGE_WAIT_S = 1.0  # after the finish reason, for a server that neither ends the stream nor sends more
MAX_STREAM_BYTES = 256 * 2**20  # a token takes some 300 bytes on the wire
_MAX_DOCUMENT_BYTES = 64 * 1024


class Response:
    def __init__(
        self,
        wire: WireFormat,
        listener: ReplyListener,
        on_usage: Callable[[Usage], None] | None = None,
        markup: MarkupHints = NO_HINTS,
        least_tokens: int = 0,
        *,
        holds_calls: bool = False,
    ) -> None:
        """`least_tokens` is for a continuation that the server may ignore.

        A reply that opens with a lower count of input, or says that it continues nothing, fails before it has
        any output. With `holds_calls`, one that ends with a lower count fails before any of its calls starts.
        """
        self._least_tokens = least_tokens
        self.ignored_continuation = False
        self.failure: Failure | None = None
        self.hung_up = False
        self._endpoint = wire.endpoint
        self._listener = listener
        self._draft = ReplyDraft(listener, on_usage, markup)
        self._draft.holds_calls = holds_calls
        self._decoder = wire.decoder(self._draft)
        self._events: EventSplitter | LineSplitter = EventSplitter()
        self._decompressor: Decompressor | None = None
        self._streamed = 0
        self._thinking_events = 0
        self.status = 0
        self._headers: dict[bytes, bytes] = {}
        self._document: bytearray | None = None  # the body, when it is not an event stream

    @property
    def over(self) -> bool:
        return self._draft.ended or self.hung_up or self.failure is not None

    @property
    def has_output(self) -> bool:
        return self._draft.outputs > 0

    @property
    def billing(self) -> RequestEnd | None:
        """For one that is no longer read. None if the server has turned it down, which costs nothing."""
        usage = self._draft.usage
        is_counted = usage is not None and bool(usage.input_tokens or usage.output_tokens)
        if self._draft.stop and not self.failure:
            return "whole" if is_counted else "uncounted" if self.over else "cut_short"
        if self.has_output or not self.over:
            return "whole" if is_counted and self._draft.stop else "cut_short"
        return "whole" if usage else None

    @property
    def reply_id(self) -> str:
        return self._draft.id

    @property
    def _filled_window(self) -> bool:
        """Ollama gives one reason for a full window and for the output limit."""
        usage, window = self._draft.usage, self._endpoint.num_ctx
        return usage is not None and 0 < window <= usage.input_tokens + usage.output_tokens

    @property
    def _progress(self) -> tuple[object, ...]:
        return self._draft.outputs, self._thinking_events, self._draft.stop

    async def read_from(self, connection: HttpConnection, idle_timeout_s: float) -> None:
        """Only time spent waiting for the server counts as idle, on a clock that stops during a suspend."""
        idle_s = 0.0
        while True:
            limit_s = USAGE_WAIT_S if self._draft.stop else idle_timeout_s
            if limit_s and idle_s >= limit_s:
                self._give_up(failures.silent(self._endpoint, limit_s))
                connection.close()
                return
            progress, shown, began = self._progress, self._draft.shown, time.monotonic()
            await connection.read(limit_s - idle_s if limit_s else None)
            if self.over:
                return
            stalled = progress == self._progress
            idle_s = idle_s + time.monotonic() - began if stalled else 0.0
            if not stalled and shown == self._draft.shown and not self._draft.stop:
                self._listener.on_progress()
            await self._listener.ready()

    def reply(self, key: StepKey, binding: str) -> ModelReply:
        with contextlib.suppress(ValueError, RecursionError):  # replay data too deep to store is left out
            self._decoder.finish()
        stop = "refusal" if self._draft.refusal else None if self.failure else self._draft.stop
        if stop == "length" and self._filled_window:
            stop = "window"
        content, unfinished = self._draft.finish(properly=stop == "end")
        if self._draft.has_unopened_thinking:
            binding += UNOPENED_THINKING
        message = AssistantMessage(
            key.input_id, key.step, content, self._endpoint.label, binding, self._draft.usage
        )
        if stop == "refusal":
            explanation = "".join(self._draft.refusal)
            return ModelReply(message, stop, failures.refused(self._endpoint, explanation), unfinished)
        if stop == "window":
            return ModelReply(message, stop, failures.window_filled(self._endpoint), unfinished)
        if stop in ("end", "length") and self._draft.has_unparsed_call:
            return ModelReply(message, "failed", failures.unparsed_call(self._endpoint), unfinished)
        if stop:
            return ModelReply(message, stop, None, unfinished)
        failure = self.failure or failures.interrupted(self._endpoint, "it gave no finish reason")
        return ModelReply(message, "failed", failure, unfinished)

    def on_head(self, status: int, headers: dict[bytes, bytes]) -> None:
        self.status, self._headers = status, headers
        kind = headers.get(b"content-type", b"")
        if status == 200 and b"ndjson" in kind:
            self._events = LineSplitter()
        elif status != 200 or b"json" in kind or b"html" in kind:
            self._document = bytearray()
        encoding = headers.get(b"content-encoding", b"").decode(errors="replace").strip().lower()
        if encoding not in ("", "identity", "none", "utf-8"):  # the last two are servers' mistakes
            self._decompressor = Decompressor(encoding)

    def on_body(self, chunk: bytes) -> None:
        if self._decompressor is None or self.over:
            self._read_body(chunk)
            return
        try:
            for piece in self._decompressor.feed(chunk):
                self._read_body(piece)
                if self.over:
                    break
        except Undecodable as sent:
            if self.status == 200:
                self._document = None
            elif self._document is not None:
                self._document += f"it sent {sent}".encode()
            self._give_up(failures.undecodable(self._endpoint, str(sent)))

    def _read_body(self, chunk: bytes) -> None:
        if self.over:
            return
        if self._document is None:
            self._read_events(chunk)
            return
        self._document += chunk
        if len(self._document) > _MAX_DOCUMENT_BYTES:
            self._give_up(failures.interrupted(self._endpoint, "its answer is too long"))

    def on_end(self, problem: str | None) -> None:
        self._read_body(b"\n\n")  # the last event may lack its blank line
        if not self.over:
            self._give_up(failures.interrupted(self._endpoint, problem or "it gave no finish reason"))
        self.hung_up = True

    def _give_up(self, failure: Failure) -> None:
        """Nothing more will be read. That is no failure once the reply has its finish reason."""
        if self._document is not None:
            body = bytes(self._document[:_MAX_DOCUMENT_BYTES])
            self.failure = failures.from_response(self._endpoint, self.status, self._headers, body)
        elif self._draft.stop:
            self._draft.ended = True
        else:
            self.failure = failure

    def _read_events(self, chunk: bytes) -> None:
        self._streamed += len(chunk)
        try:
            if self._streamed > MAX_STREAM_BYTES:
                raise ReplyTooLarge(f"{MAX_STREAM_BYTES >> 20} MiB of events")
            for data in self._events.feed(chunk):
                self._read_event(data.strip())
                if self.over:
                    break
        except EventTooLarge:
            self.failure = failures.too_large(self._endpoint, "an event", f"{MAX_EVENT_BYTES >> 20} MiB")
        except ReplyTooLarge as limit:
            self.failure = failures.too_large(self._endpoint, "a reply", str(limit))

    def _read_event(self, data: bytes) -> None:
        if not data.startswith(b"{"):  # the end mark, or some server's idea of a ping
            self._draft.ended = data == b"[DONE]"
            return
        try:
            event = _parse(data)
            if event.get("error") or event.get("type") == "error" or event.get("object") == "error":
                raise ReportedError(event)
            self._decoder.feed(event)
            self._thinking_events += self._draft.is_thinking
            if self._least_tokens:
                self._check_continuation()
        except ReportedError as error:
            self.failure = failures.from_event(self._endpoint, error.event)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            # Skipping it could splice a call's arguments into something that the model never wrote.
            self._give_up(failures.interrupted(self._endpoint, "it sent a malformed event"))

    def _check_continuation(self) -> None:
        draft = self._draft
        counted = draft.usage.input_tokens if draft.usage else 0
        if draft.continues_nothing:
            self.ignored_continuation = True
        elif draft.ended:
            self.ignored_continuation = draft.has_held_calls and 0 < counted < self._least_tokens
        elif draft.id:
            self.ignored_continuation = counted < self._least_tokens
        else:
            return
        self._least_tokens = 0
        if self.ignored_continuation:
            self.failure = failures.interrupted(self._endpoint, "it read only a part of the conversation")


def _parse(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:  # perhaps half of a surrogate pair, which the next delta completes
        return json.loads(data.decode(errors="replace"), strict=False)
