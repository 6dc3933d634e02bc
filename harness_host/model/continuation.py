"""Decides, for each request, whether the server can be relied on to have the conversation so far.

A reply's record says where the server keeps it, so every process decides from the log alone. The request body
offers a reply only if all that precedes it is byte for byte what led to it.

A gateway that drops `thread` would show the model the newest messages alone, and report no error. So there a
continuation's reply is read only if the token count that opens it is that of the whole conversation. Over a
WebSocket the count comes last, but the reply's opening may say that it continues nothing. Failing that, tool
calls wait for the count until one has been sound.
"""

import time
import urllib.parse
import zlib
from functools import cached_property
from typing import Literal

from msgspec.structs import replace

from harness_host.model import failures
from harness_host.model.formats.base import WireFormat
from harness_host.model.refusals import ServerRefusals
from harness_host.model.response import Response
from harness_host.model.types import ModelReply
from hotbed.protocol.records import KeptReply
from hotbed.protocol.relay import BUSY_STATUS
from hotbed.protocol.tokens import tokens_in
from hotbed.settings.vendors import is_own_host

FEATURE = "continuation"
THREAD_LIFETIME_S = 240.0  # Anthropic states none. Its cache, for comparison, lasts five minutes
_TYPING_S = 5.0  # from a hint to its prompt
_FAR_FEWER = 4  # times, which no tokenizer would explain
_LOST = (
    *("thread_not_found", "thread_already_continued", "thread_continue_in_flight"),
    *("thread_fingerprint_mismatch", "previous_response_not_found"),
)
_TOO_OLD = "websocket_connection_limit_reached"

IGNORED_WARNING = (
    "The server counted far fewer tokens than this conversation has, so the model may have seen only its newest "
    "messages. The conversation is sent whole from now on."
)

Outcome = Literal["", "off", "new", "continued", "lost", "unsupported", "unavailable"]
Remedy = Literal["resend", "reconnect", "stop"]


class Continuation:
    def __init__(
        self, wire: WireFormat, refusals: ServerRefusals, *, wanted: bool, switched_on: bool
    ) -> None:
        self.socket_id = ""  # of the WebSocket that was last connected to
        self.outcome: Outcome = ""
        self.holds_calls = False  # of the reply to the request that was last chosen
        self._wire, self._refusals = wire, refusals
        # One model of a server may lack it, or one of the extra fields may rule it out.
        kind = f"{wire.endpoint.model} {wire.endpoint.extra_body}".encode(errors="replace")
        self._feature = f"{FEATURE}-{zlib.crc32(kind):08x}"
        self._lost_id = ""
        self._lifetime_s = 0.0  # if this process has learned it
        self._losses = 0  # in a row
        self._has_asked = self._on_trial = self._is_proven = False
        if wanted and wire.endpoint.continuation and wire.kept_in:
            self.outcome = "off" if not switched_on else "unsupported" if self._feature in refusals else "new"
        wire.continuing = self.outcome == "new"

    @cached_property
    def _is_gateway(self) -> bool:
        endpoint = self._wire.endpoint
        return not is_own_host(endpoint.api, urllib.parse.urlsplit(endpoint.base_url).hostname or "")

    @property
    def over_websocket(self) -> bool:
        return self._wire.continuing and self._wire.kept_in == "websocket"

    def spares_upload(self, kept: KeptReply | None) -> bool:
        """Whether the next request will very likely hold only what is new."""
        if self._has_asked:
            return self._wire.continuing
        if kept is None or not self._is_usable(kept):
            return False
        return self.over_websocket or _age_s(kept) + _TYPING_S < kept.lifetime_s

    def choose(self, kept: KeptReply | None, *, is_uploaded: bool) -> KeptReply | None:
        """The reply to continue. One that may have expired is worth a try unless the whole is at the server."""
        self._has_asked, self.holds_calls = True, False
        if not self._wire.continuing:
            return None
        if kept and not self._lifetime_s:
            self._lifetime_s = kept.lifetime_s
        self._is_proven |= bool(kept and kept.proven)
        if kept and self._is_usable(kept) and not is_uploaded:
            self.outcome = "continued"
            return kept
        self.outcome = "lost" if kept else "new"
        return None

    def tokens_to_expect(self, sent_bytes: int, whole_tokens: int) -> int | None:
        """The least that the server must count for a continuation of that size. None if it must go whole.

        No text has more tokens than bytes, so a higher count proves that the server has added what it keeps.
        """
        if not self._is_gateway:
            return 0
        if self._is_proven:
            return whole_tokens // _FAR_FEWER
        if self.over_websocket:
            self.holds_calls = tokens_in(sent_bytes) * _FAR_FEWER <= whole_tokens  # or no count would tell
            return whole_tokens // _FAR_FEWER
        if sent_bytes * 2 <= whole_tokens:
            return max(sent_bytes, whole_tokens // _FAR_FEWER)
        self.outcome = "new"
        return None

    def remedy_for(self, response: Response, continued: KeptReply | None) -> Remedy | None:
        """None unless the request failed for the way in which it was sent. Then it has cost nothing."""
        failure = response.failure
        if not self._wire.continuing or failure is None or response.has_output:
            return None
        if response.ignored_continuation:
            return self.stop("unsupported")
        if self.over_websocket:
            if response.status == BUSY_STATUS:
                return self.stop("unavailable")
            if failure.code == _TOO_OLD or (not response.status and failure.type != "stream_idle_timeout"):
                return self._after_closed_websocket()
        elif failure.code not in _LOST and failures.blames_threads(failure):
            return self.stop("unsupported")
        if continued and (failure.code in _LOST or failure.unexplained or failure.type == "model_not_found"):
            return self._after_loss(continued, expired=failure.code == "thread_not_found")
        return None

    def stop(self, outcome: Outcome) -> Remedy:
        """Every later request is sent whole, over HTTP."""
        self.outcome, self._wire.continuing = outcome, False
        if outcome == "unsupported":
            self._refusals.add(self._feature)
        return "stop"

    def stop_on_trial(self) -> Remedy:
        """The WebSocket failed. If HTTP then works, the network is not to blame, and that is remembered."""
        self._on_trial = True
        return self.stop("unavailable")

    def noted(
        self, reply: ModelReply, reply_id: str, fingerprint: str, continued: KeptReply | None
    ) -> ModelReply:
        """`reply`, with what is needed to continue it."""
        if self._on_trial and reply.failure is None:
            self._refusals.add(self._feature)
        self._on_trial = False
        if not (self._wire.continuing and reply.stop == "end" and reply_id):
            return reply
        if continued or self.over_websocket:
            self._losses = 0
        if self.over_websocket:
            self._is_proven |= self.holds_calls and reply.message.usage is not None
            kept = KeptReply(reply_id, fingerprint, socket_id=self.socket_id, proven=self._is_proven)
        else:
            lifetime_s = self._lifetime_s or THREAD_LIFETIME_S
            if continued:
                self._is_proven = self._is_gateway
                self._lifetime_s = lifetime_s = max(lifetime_s, min(_age_s(continued), THREAD_LIFETIME_S))
            at = round(time.time(), 3)
            kept = KeptReply(reply_id, fingerprint, at, round(lifetime_s, 3), proven=self._is_proven)
        return replace(reply, message=replace(reply.message, kept=kept))

    def _is_usable(self, kept: KeptReply) -> bool:
        return self._wire.continuing and kept.id != self._lost_id and kept.socket_id == self.socket_id

    def _after_closed_websocket(self) -> Remedy:
        self._losses += 1
        return "reconnect" if self._losses == 1 else self.stop_on_trial()

    def _after_loss(self, continued: KeptReply, *, expired: bool) -> Remedy:
        self._lost_id = continued.id
        if expired:
            self._losses += 1
            self._lifetime_s = max(min(self._lifetime_s, _age_s(continued) / 2), 0.001)
        # A gateway that spreads requests over several accounts would lose every thread.
        return self.stop("lost") if expired and self._losses > 1 else "resend"


def seems_ignored(reply: ModelReply, estimated_tokens: int) -> bool:
    """Whether a continuation's reply counts too few tokens. A WebSocket gives the count only at the end."""
    usage = reply.message.usage
    return usage is not None and 0 < usage.input_tokens < estimated_tokens / _FAR_FEWER


def _age_s(kept: KeptReply) -> float:
    return time.time() - kept.at
